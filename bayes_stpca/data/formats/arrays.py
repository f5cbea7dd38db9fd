"""NumPy, MATLAB and netCDF files. None is read through pickle."""

import math
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import numpy as np
import xarray as xr
from scipy.io import loadmat, whosmat

from bayes_stpca._errors import InputError
from bayes_stpca.data.formats.files import (
    ending,
    open_bytes,
    require_small_parts,
    require_unpackable,
)
from bayes_stpca.data.formats.options import ROLES, Options, listing, option

NETCDF = (".nc", ".nc4", ".cdf", ".netcdf")
ARRAYS = (".npy", ".npz", ".mat", *NETCDF)
# A .npz or .mat file has no place for units. These names of axes imply them, as time does not.
UNITS = {"ppm": "ppm", "separation_voltage": "V", "compensation_voltage": "V"}


def read_array(path: Path, options: Options) -> xr.DataArray:
    """The samples in an array file."""
    options.allow_only((*ROLES, "axes", "variable", "transpose"), path.name, "an array")
    content = _load(path)
    if isinstance(content, xr.Dataset):
        options.allow_only((*ROLES, "variable", "transpose"), path.name, "netCDF")
        return _from_dataset(path.name, content, options)
    return _from_arrays(path.name, content, options)


def _load(path: Path) -> xr.Dataset | dict[str, np.ndarray]:
    suffix = ending(path)
    try:
        with open_bytes(path) as file:
            if suffix in NETCDF:
                source = path if path.suffix.lower() == suffix else file
                with xr.open_dataset(source, decode_times=False, decode_timedelta=False) as dataset:
                    require_unpackable(path, sum(map(_stored_size, dataset.variables.values())))
                    return dataset.load()
            if suffix == ".npz" and is_zipfile(file):
                require_small_parts(file, path)
            file.seek(0)
            if suffix == ".mat":
                require_unpackable(path, sum(_matlab_size(*entry[1:]) for entry in whosmat(file)))
                content = loadmat(file, simplify_cells=True)
                return {n: np.asarray(v) for n, v in content.items() if not n.startswith("__")}
            content = np.load(file, allow_pickle=False)
            return {"X": content} if isinstance(content, np.ndarray) else dict(content)
    except InputError:
        raise
    except NotImplementedError as error:
        raise InputError(f"{path.name} is a MATLAB 7.3 file: save it with -v7.") from error
    # On damaged bytes these libraries raise errors of a dozen unrelated types.
    except Exception as error:
        raise InputError(
            f"{path.name} is truncated, is no {suffix} file, or holds pickled objects: save it "
            "again as plain arrays of numbers and text."
        ) from error


def _stored_size(variable: xr.Variable) -> int:
    return variable.size * np.dtype(variable.encoding.get("dtype", variable.dtype)).itemsize


def _matlab_size(shape: tuple[int, ...], kind: str) -> int:
    is_numeric = kind in ("double", "single") or "int" in kind
    return math.prod(shape) * np.dtype(kind).itemsize if is_numeric else 0


def _from_arrays(source: str, arrays: dict[str, np.ndarray], options: Options) -> xr.DataArray:
    chosen = _choose(source, arrays, options.variable)
    values = arrays[chosen]
    if options.transpose:
        values = np.moveaxis(values, -1, 0)
    dims = list(options.axes) or _texts(arrays.get("dims", np.array([]))).tolist()
    coords: dict[str, Any] = {}
    if not dims:
        dims = ["feature"] if values.ndim == 2 else [f"axis_{i}" for i in range(1, values.ndim)]
    elif len({*dims, "sample"}) != values.ndim or len(dims) != values.ndim - 1:
        raise InputError(
            f"{source}: the array has the shape {values.shape}, but its feature axes are named "
            f"{listing(dims)}; give {option('axes')} one name for each axis after the first."
        )
    for dim, size in zip(dims, values.shape[1:], strict=True):
        if dim in arrays:
            units = {"units": UNITS[dim]} if dim in UNITS else {}
            coords[dim] = (dim, _vector(source, arrays, dim, size, "locations"), units)

    present = {role: name for role in ROLES for name in (role, f"{role}s") if name in arrays}
    if "batches" in arrays:
        present["batch"] = "batches"
    for role, name in (present | options.roles).items():
        _require_variable(source, arrays, name, role)
        vector = _vector(source, arrays, name, len(values), "samples")
        coords["sample" if role == "id" else role] = ("sample", _texts(vector))

    # An array as long as an axis that lacks coordinates may as well be those.
    unnamed = [size for dim, size in zip(dims, values.shape[1:], strict=True) if dim not in coords]
    used = {chosen, "dims", "sample", *dims, *coords, *present.values(), *options.roles.values()}
    for name, array in arrays.items():
        is_by_sample = array.squeeze().shape == (len(values),) and len(values) not in unnamed
        if name in used or not is_by_sample:
            continue
        if array.dtype.kind in "biufM":
            coords[name] = ("sample", array.ravel())
        elif all(isinstance(item, str | bytes) for item in array.flat):
            coords[name] = ("sample", _texts(array))
    return xr.DataArray(values, dims=("sample", *dims), coords=coords)


def _from_dataset(source: str, dataset: xr.Dataset, options: Options) -> xr.DataArray:
    name = _choose(source, dict(dataset.data_vars), options.variable)
    dims = dataset[name].dims
    samples = "sample" if "sample" in dims else dims[-1 if options.transpose else 0]
    per_sample = [other for other in dataset.data_vars if dataset[other].dims == (samples,)]
    data = dataset.set_coords(per_sample)[name].rename({samples: "sample"}).drop_encoding()
    vectors = {str(n): c.values for n, c in data.coords.items() if c.dims == ("sample",)}
    for role, other in options.roles.items():
        _require_variable(source, vectors, other, role)
        data.coords["sample" if role == "id" else role] = ("sample", _texts(vectors[other]))
    data = data.drop_vars([other for other in data.coords if data[other].ndim == 0])
    for holder in (data, *data.coords.values()):
        holder.attrs = {k: v for k, v in holder.attrs.items() if isinstance(v, str | Real)}
    return data.transpose("sample", ...).rename(None)


def _choose(source: str, arrays: Mapping[Any, Any], variable: str | None) -> str:
    """The name of the measurements: as the option says, X, or the only matrix."""
    matrices = [n for n, array in arrays.items() if array.ndim > 1 and array.dtype.kind in "biuf"]
    if not matrices:
        raise InputError(
            f"{source} holds no array of real numbers with two or more dimensions: save one with "
            "the samples first."
        )
    name = variable or (matrices[0] if len(matrices) == 1 else "X")
    if name not in matrices:
        raise InputError(
            f"{source} holds the numeric arrays {listing(matrices)}: name one of them with "
            f"{option('variable')}."
        )
    return name


def _require_variable(source: str, arrays: Mapping[str, Any], name: str, role: str) -> None:
    if name not in arrays:
        raise InputError(
            f"{source} has no variable {name!r}: give {option(role)} one of {listing(arrays)}."
        )


def _vector(
    source: str, arrays: dict[str, np.ndarray], name: str, size: int, what: str
) -> np.ndarray:
    vector = arrays[name].ravel()
    if len(vector) != size:
        raise InputError(
            f"{source}: {name!r} has length {len(vector)} for {size} {what}; correct it, or give "
            f"{option('transpose')} if the samples come last."
        )
    return vector if vector.dtype.kind in "iuf" else _texts(vector)


def _texts(vector: np.ndarray) -> np.ndarray:
    """Names without the spaces with which MATLAB pads them, and its class 1.0 as '1'."""
    texts = np.strings.strip(np.ravel(vector).astype(str))
    if vector.dtype.kind == "f":
        return np.array(["" if t == "nan" else t.removesuffix(".0") for t in texts], dtype=str)
    return texts
