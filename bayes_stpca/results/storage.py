"""The saved form of a fit: netCDF, with its description as JSON in the root's attributes."""

import json
import math
import os
from collections.abc import Hashable, Mapping
from functools import cache
from importlib.metadata import version
from numbers import Integral
from pathlib import Path

import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca._files import write_bytes
from bayes_stpca.data import netcdf
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.base import Model
from bayes_stpca.models.parts import FEATURES
from bayes_stpca.results import checksums
from bayes_stpca.results.collection import FEATURE_BUDGET

FORMAT = "bayes-stpca fit"
FORMAT_VERSION = 2
_GROUPS = {"posterior", "feature_summary", "mode", "observed_data", "constant_data"}
_JSON = {"model": dict, "settings": dict, "problems": list, "versions": dict}
_PACKAGES = ("bayes-stpca", "jax", "numpyro", "numpy", "scipy", "xarray", "arviz-stats")
# What HDF5, h5netcdf and xarray raise on a file whose structure is broken.
_UNREADABLE = (
    OSError,
    ValueError,
    LookupError,
    RuntimeError,
    TypeError,
    AttributeError,
    OverflowError,
)

_STRUCTURE_BYTES = 120_000  # HDF5's own, and the attributes.
_SAMPLER_STATISTICS = 12  # Numbers for each draw.
_LEAST_KEPT = 8  # Draws of the loadings, whatever their budget.
_SUMMARY_CHAINS = 8  # Allowed for, in a probability's means and errors by chain.
_TEXT_BYTES = 48  # HDF5's own, for each string.
_GROUPS_WITH_COORDINATES = 6


@cache
def stamp() -> dict[str, str | int]:
    """The attributes that say what wrote a fit."""
    versions = json.dumps({name: version(name) for name in _PACKAGES})
    return {"format": FORMAT, "format_version": FORMAT_VERSION, "versions": versions}


def saved_bytes(model: Model, observations: Observations, draws: int) -> int:
    """An upper bound on the size of a fit's file, and at most about twice that size.

    `model` is resolved, and `draws` is the number in all chains together.
    """
    count = len(observations.data)
    size = observations.features.active.size
    k = model.n_components
    sizes = {"sample": count}
    small = count * k + 3 * k + _SAMPLER_STATISTICS
    probabilities = 0
    for variable in model.variables():
        sizes |= {dim: len(labels) for dim, labels in variable.labels.items()}
        if FEATURES in variable.dims:
            probabilities += 1
        else:
            small += math.prod(sizes.get(dim, k) for dim in variable.dims)
    large = size * (k + 1 + probabilities) + int(observations.is_missing.sum())
    kept = min(draws, max(FEATURE_BUDGET // (8 * large), _LEAST_KEPT))
    summaries = size * (3 * k + 1 + (1 + 2 * _SUMMARY_CHAINS) * probabilities)
    numbers = (draws + 1) * small + (kept + 1) * large + summaries + count * size
    coordinates = sum(map(_coordinate_bytes, observations.data.coords.values()))
    described = sum(len(str(value).encode()) for value in observations.data.attrs.values())
    return _STRUCTURE_BYTES + 8 * numbers + _GROUPS_WITH_COORDINATES * coordinates + described


def write_tree(tree: xr.DataTree, path: str | os.PathLike[str]) -> None:
    """Write the whole file with its checksums, or leave what was there."""
    target = Path(path).expanduser()
    if not target.parent.is_dir() or target.is_dir():
        raise InputError(f"{target} cannot be written: give a file in a folder that exists.")
    file = netcdf.to_memory(tree)
    checksums.add_checksums(file)
    content = file.getbuffer()
    try:
        write_bytes(content, target)
    except OSError as error:
        raise OSError(
            error.errno,
            f"{target} could not be written ({error.strerror}), and any older file is unchanged: "
            f"save the fit again where there is room and permission for {len(content):,} bytes.",
        ) from error


def read_tree(path: str | os.PathLike[str]) -> xr.DataTree:
    """Read a saved fit into memory as it was written, and refuse one that is damaged."""
    source = Path(path).expanduser()
    if not source.is_file():
        raise InputError(f"{source} is not a file: give the path of a saved fit.")
    if checksums.has_broken_seal(source):
        raise _damaged(source, "the whole file")
    try:
        tree = netcdf.from_file(source)
        changed = checksums.changed_groups(source)
    except _UNREADABLE as error:
        raise InputError(
            f"{source} is truncated, damaged or not netCDF-4 ({' '.join(str(error).split())}): "
            "copy it again, or refit."
        ) from error
    written = tree.attrs.get("format_version")
    is_fit = tree.attrs.get("format") == FORMAT and isinstance(written, Integral)
    if is_fit and tree.attrs["format_version"] > FORMAT_VERSION:  # Its checksums may differ too.
        raise InputError(
            f"{source} has format version {written}, and this release reads "
            f"up to {FORMAT_VERSION}: upgrade bayes-stpca."
        )
    if changed:
        raise _damaged(source, ", ".join(name[1:] or "its description" for name in changed))
    if not is_fit:
        raise InputError(f"{source} is netCDF, but not a fit that bayes-stpca saved.")
    tree.attrs.pop(checksums.ATTRIBUTE, None)  # They are the file's, and not the fit's.
    if missing := _GROUPS - set(tree.children):
        raise InputError(f"{source} lacks the group {min(missing)}: copy it again, or refit.")
    _check_json(source, tree.attrs, _JSON)
    for data in tree["observed_data"].data_vars.values():
        if "preparation" in data.attrs:
            _check_json(source, data.attrs, {"preparation": dict})
    return tree


def _damaged(source: Path, parts: str) -> InputError:
    return InputError(
        f"{source} is damaged, or was edited after it was saved: the checksum fails for {parts}. "
        "Copy it again, or refit."
    )


def _check_json(source: Path, attrs: Mapping[Hashable, str], kinds: Mapping[str, type]) -> None:
    for name, kind in kinds.items():
        try:
            is_sound = isinstance(json.loads(attrs[name]), kind)
        except (KeyError, TypeError, ValueError, RecursionError):
            is_sound = False
        if not is_sound:
            raise InputError(f"{source} has a damaged description of its {name}: refit.")


def _coordinate_bytes(coordinate: xr.DataArray) -> int:
    values = coordinate.values
    if values.dtype.kind not in "OUS":
        return values.nbytes
    return sum(_TEXT_BYTES + len(str(text).encode()) for text in values.ravel())
