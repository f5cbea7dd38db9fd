"""The saved form of a fit: netCDF, with its description as JSON in the root's attributes."""

import json
import os
from functools import cache
from importlib.metadata import version
from pathlib import Path

import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca._files import atomic

FORMAT = "bayes-stpca fit"
FORMAT_VERSION = 1
_GROUPS = {"posterior", "feature_summary", "mode", "observed_data", "constant_data"}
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
    with atomic(target) as temporary:
        tree.to_netcdf(temporary, engine="h5netcdf")


def read_tree(path: str | os.PathLike[str]) -> xr.DataTree:
    """Read a saved fit into memory."""
    source = Path(path).expanduser()
    if not source.is_file():
        raise InputError(f"{source} is not a file: give the path of a saved fit.")
    try:
        tree = xr.load_datatree(source, engine="h5netcdf", decode_timedelta=False)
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
    return tree
