"""Labelled data through a netCDF file and back, with no name or value reinterpreted on the way."""

import io
import warnings
from collections.abc import Collection, Hashable
from pathlib import Path

import xarray as xr

# Attributes that xarray would act on when it reads them, or that HDF5 keeps for itself.
_ACTIVE = {"add_offset", "scale_factor", "missing_value", "calendar", "coordinates", "dtype", ""}
_ACTIVE |= {"bounds", "CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST"}
_ESCAPE = "literal:"


def legal_name(name: Hashable, taken: Collection[Hashable]) -> str:
    """A name that a file can hold, and that is none of those taken."""
    legal = str(name).replace("/", "∕").replace("\0", "")
    while legal in ("", ".") or legal in taken:
        legal += "_"
    return legal


def to_memory(tree: xr.DataTree) -> io.BytesIO:
    """The file's content. HDF5 is kept from the disk, as it crashes after a failed write."""
    buffer = io.BytesIO()
    groups = {node.path: _encode(node.to_dataset(inherit=False)) for node in tree.subtree}
    xr.DataTree.from_dict(groups).to_netcdf(buffer, engine="h5netcdf")
    return buffer


def from_file(path: Path) -> xr.DataTree:
    """Read a file that `to_memory` made."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", xr.SerializationWarning)
        tree = xr.load_datatree(path, engine="h5netcdf", decode_times=False, decode_timedelta=False)
    return xr.DataTree.from_dict(
        {node.path: _decode(node.to_dataset(inherit=False)) for node in tree.subtree}
    )


def _encode(group: xr.Dataset) -> xr.Dataset:
    group = group.drop_encoding().copy()
    for variable in group.variables.values():
        variable.attrs = {_escaped(key): value for key, value in variable.attrs.items()}
    return group.reset_coords([n for n in group.coords if _has_space(n) and n not in group.dims])


def _escaped(key: str) -> str:
    """An attribute's name in the file, where no reader acts on it."""
    if key in _ACTIVE or key.startswith(("_", _ESCAPE)):
        return _ESCAPE + key
    return key


def _decode(group: xr.Dataset) -> xr.Dataset:
    group = group.set_coords([name for name in group.data_vars if _has_space(name)])
    for name, coordinate in group.coords.items():
        # xarray marks the dates that it wrote by this calendar. An axis of features holds none.
        is_date = coordinate.attrs.get("calendar") == "proleptic_gregorian"
        if is_date and (name == "sample" or name not in group.dims):
            dates = xr.coders.CFDatetimeCoder().decode(coordinate.variable.to_base_variable())
            group = group.assign_coords({name: dates.load()})
    for variable in group.variables.values():
        variable.attrs = {key.removeprefix(_ESCAPE): item for key, item in variable.attrs.items()}
    return group


def _has_space(name: Hashable) -> bool:
    """A file lists a variable's coordinates with spaces between, so it cannot list this one."""
    return any(map(str.isspace, str(name)))
