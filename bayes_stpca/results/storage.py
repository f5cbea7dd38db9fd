"""The saved form of a fit: netCDF, with its description as JSON in the root's attributes."""

import json
import os
from collections.abc import Hashable, Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path

import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca._files import write_bytes
from bayes_stpca.data import netcdf

FORMAT = "bayes-stpca fit"
FORMAT_VERSION = 1
_GROUPS = {"posterior", "feature_summary", "mode", "observed_data", "constant_data"}
_JSON = {"model": dict, "settings": dict, "problems": list, "versions": dict}
_PACKAGES = ("bayes-stpca", "jax", "numpyro", "numpy", "scipy", "xarray", "arviz-stats")


@cache
def stamp() -> dict[str, str | int]:
    """The attributes that say what wrote a fit."""
    versions = json.dumps({name: version(name) for name in _PACKAGES})
    return {"format": FORMAT, "format_version": FORMAT_VERSION, "versions": versions}


def write_tree(tree: xr.DataTree, path: str | os.PathLike[str]) -> None:
    """Write the whole file, or leave what was there."""
    target = Path(path).expanduser()
    if not target.parent.is_dir() or target.is_dir():
        raise InputError(f"{target} cannot be written: give a file in a folder that exists.")
    content = netcdf.to_bytes(tree)
    try:
        write_bytes(content, target)
    except OSError as error:
        raise OSError(
            error.errno,
            f"{target} could not be written ({error.strerror}), and any older file is unchanged: "
            f"save the fit again where there is room and permission for {len(content):,} bytes.",
        ) from error


def read_tree(path: str | os.PathLike[str]) -> xr.DataTree:
    """Read a saved fit into memory."""
    source = Path(path).expanduser()
    if not source.is_file():
        raise InputError(f"{source} is not a file: give the path of a saved fit.")
    try:
        tree = netcdf.from_file(source)
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise InputError(
            f"{source} is truncated, damaged or not netCDF-4 ({' '.join(str(error).split())}): "
            "copy it again, or refit."
        ) from error
    if tree.attrs.get("format") != FORMAT:
        raise InputError(f"{source} is netCDF, but not a fit that bayes-stpca saved.")
    if tree.attrs["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{source} has format version {tree.attrs['format_version']}, and this release reads "
            f"up to {FORMAT_VERSION}: upgrade bayes-stpca."
        )
    if missing := _GROUPS - set(tree.children):
        raise InputError(f"{source} lacks the group {min(missing)}: copy it again, or refit.")
    _check_json(source, tree.attrs, _JSON)
    for data in tree["observed_data"].data_vars.values():
        if "preparation" in data.attrs:
            _check_json(source, data.attrs, {"preparation": dict})
    return tree


def _check_json(source: Path, attrs: Mapping[Hashable, str], kinds: Mapping[str, type]) -> None:
    for name, kind in kinds.items():
        try:
            is_sound = isinstance(json.loads(attrs[name]), kind)
        except (KeyError, TypeError, ValueError, RecursionError):
            is_sound = False
        if not is_sound:
            raise InputError(f"{source} has a damaged description of its {name}: refit.")
