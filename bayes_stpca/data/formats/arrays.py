"""NumPy, MATLAB and netCDF files. None is read through pickle."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.censoring import CENSORED, censored_sides, with_sides
from bayes_stpca.data.formats.files import ending, open_bytes, require_small_parts
from bayes_stpca.data.formats.headers import SPECTRAL_NAME, is_axis_name
from bayes_stpca.data.formats.matlab import Arrays, load_matlab
from bayes_stpca.data.formats.netcdf_files import (
    NETCDF,
    decoded_texts,
    load_netcdf,
    with_dates,
    with_plain_attributes,
)
from bayes_stpca.data.formats.options import ROLES, Options, key, listing, option
from bayes_stpca.data.formats.patterns import is_ordered

ARRAYS = (".npy", ".npz", ".mat", *NETCDF)
# A .npz or .mat file has no place for units. These names of axes imply them, as time does not.
UNITS = {"ppm": "ppm", "separation_voltage": "V", "compensation_voltage": "V"}
# Fewer numbers than this may well be in order by chance.
_LEAST_UNNAMED_AXIS = 8


def read_array(path: Path, options: Options) -> xr.DataArray:
    """The samples in an array file."""
    options.allow_only((*ROLES, "axes", "variable", "transpose"), path.name, "an array")
    if ending(path) in NETCDF:
        options.allow_only((*ROLES, "variable", "transpose"), path.name, "netCDF")
        with _loading(path):
            dataset = load_netcdf(path)
        data = _from_dataset(path.name, dataset, options)
    elif ending(path) == ".mat":
        data = _read_matlab(path, options)
    else:
        with _loading(path):
            arrays = _load_numpy(path)
        matrices = [name for name, array in arrays.items() if _is_matrix(array)]
        chosen = _choose(path.name, matrices, options.variable)
        data = _from_arrays(path.name, arrays.pop(chosen), arrays, options)
    return with_sides(data, censored_sides(data)) if CENSORED in data.coords else data


@contextmanager
def _loading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    # On damaged bytes these libraries raise errors of a dozen unrelated types.
    except Exception as error:
        raise InputError(
            f"{path.name} is truncated, is no {ending(path)} file, or holds pickled objects: save "
            "it again as plain arrays of numbers and text."
        ) from error


def _load_numpy(path: Path) -> Arrays:
    with open_bytes(path) as file:
        if is_zipfile(file):
            require_small_parts(file, path)
        file.seek(0)
        content = np.load(file, allow_pickle=False)
        return {"X": content} if isinstance(content, np.ndarray) else dict(content)


def _read_matlab(path: Path, options: Options) -> xr.DataArray:
    with _loading(path):
        arrays, notes = load_matlab(path)
    numeric = [name for name, array in arrays.items() if _is_matrix(array)]
    # MATLAB's vectors have two dimensions too. A row that is named as the data is one sample.
    matrices = [name for name in numeric if np.squeeze(arrays[name]).ndim > 1]
    named = options.variable or "X"
    sample_axis = -1 if options.transpose else 0
    is_one_sample = named in numeric and arrays[named].shape[sample_axis] == 1 < arrays[named].size
    if is_one_sample and named not in matrices and (options.variable or not matrices):
        matrices.append(named)
    if options.variable is None:
        # Beside a matrix of its own, a struct usually holds settings.
        matrices = [name for name in matrices if "." not in name] or matrices
    try:
        chosen = _choose(path.name, matrices, options.variable)
        data = _from_arrays(path.name, arrays[chosen], _beside(chosen, arrays), options)
    except InputError as error:
        if not notes:
            raise
        raise InputError(f"{str(error).removesuffix('.')}; note that {notes[0]}.") from error
    return data.assign_attrs(left_out="; ".join(notes)) if notes else data


def _beside(chosen: str, arrays: Arrays) -> Arrays:
    """The other arrays. Fields of the matrix's own struct or object go by their short names."""
    others = {name: array for name, array in arrays.items() if name != chosen}
    parent = chosen.rpartition(".")[0]
    for prefix in (f"{parent}.", f"{chosen}."):
        for name in [name for name in others if name.startswith(prefix)]:
            others[name.removeprefix(prefix)] = others[name]
    return others


def _from_arrays(source: str, values: np.ndarray, arrays: Arrays, options: Options) -> xr.DataArray:
    """Label the measurements with the other arrays of their file."""
    marks = arrays.get(CENSORED, np.array([]))
    is_marked = marks.shape == values.shape
    if options.transpose:
        values = np.moveaxis(values, -1, 0)
    roles = _role_variables(arrays) | options.roles
    dims = list(options.axes) or _texts(arrays.get("dims", np.array([]))).tolist()
    if len(dims) < values.ndim - 1 and len(dims) == sum(size > 1 for size in values.shape[1:]) > 0:
        values = values.reshape(len(values), *(size for size in values.shape[1:] if size > 1))
    if not dims:
        free = {name: array for name, array in arrays.items() if name not in roles.values()}
        dims = _found_dims(source, values.shape, free)
    elif len({*dims, "sample"}) != values.ndim or len(dims) != values.ndim - 1:
        raise InputError(
            f"{source}: the array has the shape {values.shape}, but its feature axes are named "
            f"{listing(dims)}; give {option('axes')} one name for each axis after the first."
        )

    coords: dict[str, Any] = {}
    for dim, size in zip(dims, values.shape[1:], strict=True):
        if dim in arrays:
            units = {"units": UNITS[dim]} if dim in UNITS else {}
            coords[dim] = (dim, _vector(source, arrays, dim, size, "locations"), units)
    for role, name in roles.items():
        _require_variable(source, arrays, name, role)
        coords |= _role_column(role, name, _vector(source, arrays, name, len(values), "samples"))
    if is_marked:
        marks = np.moveaxis(marks, -1, 0) if options.transpose else marks
        coords[CENSORED] = (("sample", *dims), marks.reshape(values.shape))

    # An array as long as an axis that lacks coordinates may as well be those.
    unnamed = [size for dim, size in zip(dims, values.shape[1:], strict=True) if dim not in coords]
    used = {"dims", "sample", *dims, *coords, *roles.values(), *_role_variables(arrays).values()}
    for name, array in arrays.items():
        is_by_sample = array.squeeze().shape == (len(values),) and len(values) not in unnamed
        if name not in used and "." not in name and is_by_sample and array.dtype.kind in "biufMSU":
            coords[name] = ("sample", _plain(array))
    return xr.DataArray(values, dims=("sample", *dims), coords=coords)


def _role_variables(arrays: Arrays) -> dict[str, str]:
    """The arrays that have a role by their names, in the singular or the plural."""
    plurals = {role: "batches" if role == "batch" else f"{role}s" for role in ROLES}
    return {role: name for role in ROLES for name in (role, plurals[role]) if name in arrays}


def _found_dims(source: str, shape: tuple[int, ...], arrays: Arrays) -> list[str]:
    """For each feature axis, the vector that holds its locations, or else a name of its own."""
    ordered = {
        name: array.size
        for name, array in arrays.items()
        if "." not in name and array.dtype.kind in "iuf" and array.squeeze().ndim == 1
        if is_ordered(array.ravel().astype(float))
    }
    dims = []
    for position, size in enumerate(shape[1:], start=1):
        fitting = [name for name in ordered if ordered[name] == size]
        if size == shape[0]:  # Such a vector may describe the samples, as `time` often does.
            fitting = list(filter(_is_spectral, fitting))
        named = [name for name in fitting if is_axis_name(name) or "axis" in key(name)]
        candidates = named or (fitting if size >= _LEAST_UNNAMED_AXIS else [])
        if len(candidates) > 1 or (candidates and shape[1:].count(size) > 1):
            raise InputError(
                f"{source}: the array has the shape {shape}, and it is not clear along which axis "
                f"{listing(candidates)} would lie; name each axis after the first with "
                f"{option('axes')}."
            )
        default = "feature" if len(shape) == 2 else f"axis_{position}"
        dims.append(candidates[0] if candidates else default)
    for name in filter(_is_spectral, ordered):
        if ordered[name] == shape[0] and not ordered.keys() & dims:
            raise InputError(
                f"{source}: {name!r} is as long as the first axis of the array, of the shape "
                f"{shape}; give {option('transpose')} if the samples come last, or else name the "
                f"other axes with {option('axes')}."
            )
    return dims


def _is_spectral(name: str) -> bool:
    return key(name) == "ppm" or bool(SPECTRAL_NAME.fullmatch(key(name)))


def _from_dataset(source: str, dataset: xr.Dataset, options: Options) -> xr.DataArray:
    if CENSORED in dataset.data_vars:
        dataset = dataset.set_coords(CENSORED)
    matrices = [str(name) for name, array in dataset.data_vars.items() if _is_matrix(array)]
    name = _choose(source, matrices, options.variable)
    dims = dataset[name].dims
    samples = "sample" if "sample" in dims else dims[-1 if options.transpose else 0]
    per_sample = [other for other in dataset.data_vars if dataset[other].dims == (samples,)]
    data = with_dates(dataset.set_coords(per_sample)[name].rename({samples: "sample"}), source)
    columns = {str(other): data[other] for other in data.coords if data[other].dims == ("sample",)}
    for role, other in options.roles.items():
        _require_variable(source, columns, other, role)
        data = data.assign_coords(_role_column(role, other, columns[other].values))
    return with_plain_attributes(data).transpose("sample", ...).rename(None)


def _is_matrix(array: np.ndarray | xr.DataArray) -> bool:
    return array.ndim > 1 and array.dtype.kind in "biuf"


def _choose(source: str, matrices: list[str], variable: str | None) -> str:
    """The name of the measurements: as the option says, the only matrix, or the only X."""
    matrices = [name for name in matrices if name != CENSORED]
    if not matrices:
        raise InputError(
            f"{source} holds no array of real numbers with two or more dimensions: save one with "
            "the samples first."
        )
    if variable in matrices:
        return str(variable)
    inside = [name for name in matrices if variable is None or name.startswith(f"{variable}.")]
    for candidates in (inside, [name for name in inside if name.rpartition(".")[2] == "X"]):
        if len(candidates) == 1:
            return candidates[0]
    raise InputError(
        f"{source} holds the numeric arrays {listing(matrices)}: name one of them with "
        f"{option('variable')}."
    )


def _role_column(role: str, name: str, vector: np.ndarray) -> dict[str, Any]:
    """The coordinate for a vector that has a role."""
    return {"sample" if role == "id" else role: ("sample", _texts(vector), {"header": name})}


def _require_variable(source: str, arrays: Mapping[str, Any], name: str, role: str) -> None:
    if name not in arrays:
        raise InputError(
            f"{source} has no variable {name!r}: give {option(role)} one of "
            f"{listing(arrays) or 'its vectors'}."
        )


def _vector(source: str, arrays: Arrays, name: str, size: int, what: str) -> np.ndarray:
    if arrays[name].size != size:
        raise InputError(
            f"{source}: {name!r} has length {arrays[name].size} for {size} {what}; correct it, or "
            f"give {option('transpose')} if the samples come last."
        )
    return _plain(arrays[name])


def _plain(vector: np.ndarray) -> np.ndarray:
    """A flat vector of numbers, dates, or text without the spaces with which MATLAB pads it."""
    return vector.ravel() if vector.dtype.kind in "biufM" else decoded_texts(vector.ravel())


def _texts(vector: np.ndarray) -> np.ndarray:
    """Names, with MATLAB's class 1.0 as '1'."""
    texts = decoded_texts(vector.ravel())
    if vector.dtype.kind == "f":
        return np.array(["" if text == "nan" else text.removesuffix(".0") for text in texts], str)
    return texts
