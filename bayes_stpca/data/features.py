"""Where the features lie, and the way between labelled arrays and flat rows."""

import json
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.censoring import censored_sides, has_censoring, with_sides
from bayes_stpca.data.columns import column_names
from bayes_stpca.data.formats.column_types import own_groups, subject_column, tidy_column
from bayes_stpca.data.netcdf import legal_name
from bayes_stpca.data.read import from_frame

# Names that results use for their own dimensions and variables.
_RESERVED = {"chain", "draw", "component", "rank", "dimension", "X", "scale", "scores", "loadings"}
_RESERVED |= {"mean", "length", "nugget", "alpha", "l1_scale", "inclusion_rate"}
_RESERVED |= {"loadings_mean", "loadings_sd", "sign_probability", "inclusion_probability"}
_RESERVED |= {f"{name}_variance" for name in ("noise", "smooth_noise", "signal", "loading")}
_RESERVED |= {"component_variance", "loading_eigenvalue", "explained_variance"}


class Grid(NamedTuple):
    """The smallest grid that holds a set of sites. Its first axis is the category."""

    axes: tuple[np.ndarray, ...]  # The rising locations along each numeric dimension.
    shape: tuple[int, ...]
    cells: np.ndarray  # Each site's flat position in the grid.

    @property
    def fill(self) -> float:
        """The share of the grid's cells that hold a site."""
        return len(self.cells) / float(np.prod(self.shape, dtype=float))


@dataclass(frozen=True, eq=False)
class Sites:
    """All that a kernel knows about the d unmasked features."""

    points: np.ndarray  # (d, q) locations.
    names: tuple[str, ...]  # Of the q coordinates.
    category: np.ndarray  # (d,) integers; features of different categories are independent.
    scattered: bool = False  # Given as points, not as the axes of a labelled grid.

    def __len__(self) -> int:
        return len(self.category)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sites) and self._content == other._content

    def __hash__(self) -> int:
        return hash(self._content)

    @cached_property
    def _content(self) -> tuple[Any, ...]:
        return self.points.tobytes(), self.names, self.category.tobytes(), self.scattered

    @cached_property
    def grid(self) -> Grid | None:
        """The enclosing grid; None if sites coincide or leave nearly all of it empty."""
        columns = [self.category, *self.points.T]
        levels, indices = zip(*(np.unique(c, return_inverse=True) for c in columns), strict=True)
        shape = tuple(len(level) for level in levels)
        if np.prod(shape, dtype=float) > 20 * len(self):
            return None
        cells = np.asarray(np.ravel_multi_index(indices, shape))
        return Grid(levels[1:], shape, cells) if len(np.unique(cells)) == len(self) else None


@dataclass(frozen=True, eq=False)
class Features:
    """The feature dimensions of a data set. `active` is False where a feature is masked."""

    active: xr.DataArray

    @classmethod
    def of(cls, data: xr.DataArray) -> "Features":
        """The features of a labelled array; those that are NaN in every sample are masked."""
        active = data.notnull().any("sample")
        active.attrs = {}
        return cls(active.assign_coords({name: data[name].variable for name in active.coords}))

    @property
    def dims(self) -> tuple[str, ...]:
        """The names of the feature dimensions."""
        return tuple(map(str, self.active.dims))

    def flatten(self, values: np.ndarray) -> np.ndarray:
        """(..., *feature shape) to (..., d)."""
        flat = values.reshape(*values.shape[: values.ndim - self.active.ndim], self.active.size)
        return flat if self.active.values.all() else flat[..., self.active.values.ravel()]

    def expand(self, rows: np.ndarray, *leading: str) -> xr.DataArray:
        """(..., d) to a labelled array with the dimensions `leading` first, NaN where masked."""
        if rows.shape[-1] < self.active.size:
            full = np.full((*rows.shape[:-1], self.active.size), np.nan)
            full[..., self.active.values.ravel()] = rows
            rows = full
        values = rows.reshape(*rows.shape[:-1], *self.active.shape)
        return xr.DataArray(values, dims=(*leading, *self.dims), coords=self.active.coords)

    @cached_property
    def sites(self) -> Sites:
        """Numeric coordinates as locations, and text ones as categories."""
        columns: dict[str, np.ndarray] = {}
        category = np.zeros(int(self.active.sum()), dtype=np.int64)
        for dim in self.dims:
            names = self.location_names(dim)
            columns |= {name: self.by_feature(self.active[name]).astype(float) for name in names}
            if not names:
                level = xr.DataArray(np.arange(self.active.sizes[dim]), dims=dim)
                category = category * level.size + self.by_feature(level)
        for name, column in columns.items():
            if not np.isfinite(column).all():
                raise InputError(f"The locations in {name!r} are not all finite numbers.")
        points = np.array([*columns.values()]).reshape(len(columns), len(category)).T
        scattered = any(name not in self.dims for name in columns)
        return Sites(points, tuple(columns), category, scattered)

    def location_names(self, dim: str) -> list[str]:
        """The coordinates that place the features along `dim`; none if it is categorical."""
        numeric = [
            str(name)
            for name, coordinate in self.active.coords.items()
            if coordinate.dims == (dim,) and coordinate.dtype.kind in "iuf"
        ]
        others = [name for name in numeric if name != dim]
        counts_up = np.array_equal(self.active[dim], np.arange(self.active.sizes[dim]))
        if others and (counts_up or dim not in numeric):
            return others
        return [dim] if dim in numeric else []

    def name(self, position: int | np.integer) -> str:
        """Where the unmasked feature at a flat position lies, in words."""
        cell = np.argwhere(self.active.values)[position]
        places = ((dim, self.active[dim].values[i]) for dim, i in zip(self.dims, cell, strict=True))
        return ", ".join(
            f"{dim} {at:g}" if isinstance(at, float) else f"{dim} {at}" for dim, at in places
        )

    def is_masked(self, dim: str) -> np.ndarray:
        """Whether all the features at each place along a dimension are masked."""
        return ~self.active.any([other for other in self.dims if other != dim]).values

    def by_feature(self, coordinate: xr.DataArray) -> np.ndarray:
        """(d,) values, from ones along some of the dimensions."""
        return self.flatten(coordinate.variable.set_dims(dict(self.active.sizes)).values)


def labelled(data: Any, locations: Any = None) -> xr.DataArray:
    """A float64 copy of any accepted form of data, `sample` first, with every coordinate set."""
    if isinstance(data, pd.DataFrame):
        data = from_frame(data)
        if locations is not None:  # They go with the columns as those were given.
            data = _without_column_order(data.sel(column_order(data)))
    elif isinstance(data, xr.Dataset):
        if "X" not in data:
            raise InputError(
                "The Dataset has no variable X: pass the variable that holds the data."
            )
        data = _without_column_order(data["X"])
    elif isinstance(data, xr.DataArray):
        data = _without_column_order(data)
    array = data if isinstance(data, xr.DataArray) else _from_array(data)
    if array.ndim < 2:
        raise InputError(f"The data need samples and features, but have the shape {array.shape}.")
    if array.dtype.kind not in "biuf":
        array = array.copy(data=_numbers(array.values))
    if "sample" not in array.dims:
        array = array.drop_vars("sample", errors="ignore").rename({array.dims[0]: "sample"})
    array = array.transpose("sample", ...).astype(np.float64).rename("X")
    sides = censored_sides(array) if has_censoring(array) else None
    if locations is not None:
        array = _place(array, locations)
    for dim in array.dims:
        values = array[dim].values
        if dim not in array.coords:
            array = array.assign_coords({dim: values})
        elif values.dtype.kind in "mM" and dim != "sample":
            seconds = (values - values.min()) / np.timedelta64(1, "s")
            array = array.assign_coords({dim: (dim, seconds, {"units": "s"})})
    array = _savable(_with_tidy_columns(array))
    return array if sides is None else with_sides(array, sides.reshape(array.shape))


def column_order(data: xr.DataArray) -> dict[Hashable, np.ndarray]:
    """The axis in the order of a DataFrame's columns, if sorting them changed it."""
    if "column_order" not in data.attrs:
        return {}
    return {data.dims[1]: np.array(json.loads(data.attrs["column_order"]))}


def saved_name(name: Hashable) -> str:
    """What a dimension is called in a fit."""
    return legal_name(name, _RESERVED)


def check_cells(data: xr.DataArray, active: xr.DataArray) -> None:
    """Refuse an infinite cell of an unmasked feature, and a sample with nothing observed."""
    if (bad := np.isinf(data.values) & active.values).any():
        cell = np.unravel_index(bad.argmax(), bad.shape)
        place = ", ".join(
            f"{dim} {data[dim].values[i]}" for dim, i in zip(data.dims, cell, strict=True)
        )
        raise InputError(
            f"The value at {place} is infinite: correct it, or make it NaN to mark it as missing."
        )
    is_empty = (np.isnan(data.values) | ~active.values).reshape(len(data), -1).all(1)
    if is_empty.any():
        raise InputError(
            f"Sample {data['sample'].values[is_empty.argmax()]} is NaN at every feature, so "
            "nothing of it was observed: drop that sample."
        )


def _with_tidy_columns(array: xr.DataArray) -> xr.DataArray:
    """With the columns that `read` has not seen treated as it would, though in their own types."""
    unread = [name for name in column_names(array) if "header" not in array[name].attrs]
    # A column of numbers may have been copied to the label since it was read.
    if "label" in column_names(array) and array["label"].dtype.kind in "iuf":
        unread.append("label")
    array = array.assign_coords({name: tidy_column(array[name]) for name in unread})
    subjects = None if "group" in array.coords else subject_column(array, unread)
    if subjects is None:
        return array
    groups = own_groups(array[subjects].variable, array["sample"].values)
    return array.assign_coords(group=("sample", groups.values, {"header": subjects}))


def _savable(array: xr.DataArray) -> xr.DataArray:
    """The array with only such names, coordinates and attributes as a netCDF file keeps."""

    def plain(attrs: dict[Any, Any]) -> dict[str, Any]:
        is_number = {k: isinstance(v, Real) and not isinstance(v, bool) for k, v in attrs.items()}
        return {str(k): v if is_number[k] else str(v) for k, v in attrs.items()}

    names: dict[Hashable, str] = {}
    for old in dict.fromkeys([*array.dims, *array.coords]):
        names[old] = legal_name(old, {*_RESERVED, *names.values()})
    name = names.__getitem__

    coords = {}
    for key, coordinate in array.coords.items():
        values = np.asarray(coordinate.values)
        if values.dtype.kind not in "biufM":
            values = np.reshape([str(item) for item in values.flat], values.shape)
        attrs = plain(coordinate.attrs)
        if coordinate.dims == ("sample",) and name(key) != key:
            attrs.setdefault("header", str(key))  # So that it still answers to its own name.
        if len(coordinate.dims) == 1:
            coords[name(key)] = (tuple(map(name, coordinate.dims)), values, attrs)
    dims = tuple(map(name, array.dims))
    return xr.DataArray(array.values, coords, dims, name="X", attrs=plain(array.attrs))


def _without_column_order(array: xr.DataArray) -> xr.DataArray:
    """A DataArray stands in its own order, whatever DataFrame it once came from."""
    array = array.copy(deep=False)
    array.attrs = {key: value for key, value in array.attrs.items() if key != "column_order"}
    return array


def _from_array(data: Any) -> xr.DataArray:
    if isinstance(data, str) or hasattr(data, "__fspath__"):
        raise InputError(f"The data are a path; open it first with read({str(data)!r}).")
    try:
        values = np.ma.filled(data.astype(float), np.nan) if np.ma.isMA(data) else np.asarray(data)
    except ValueError as error:
        raise InputError("The samples must all have the same number of features.") from error
    features = ["feature"] if values.ndim == 2 else [f"axis_{i}" for i in range(1, values.ndim)]
    return xr.DataArray(values, dims=["sample", *features][: values.ndim])


def _numbers(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "OUST":
        raise InputError(f"The data must be real numbers, not {values.dtype}.")
    numbers = np.empty(values.shape)
    for cell, value in np.ndenumerate(values):
        try:
            numbers[cell] = value
        except (TypeError, ValueError):
            raise InputError(
                f"The data must be numbers, but cell {list(cell)} holds the text {str(value)!r}."
            ) from None
    return numbers


def _place(array: xr.DataArray, locations: Any) -> xr.DataArray:
    """Put the features on one dimension, with `locations` as its coordinates."""
    points = _numbers(np.asarray(locations, dtype=object))
    points = points[:, None] if points.ndim == 1 else points
    d = int(np.prod(array.shape[1:]))
    if points.ndim != 2 or len(points) != d:
        raise InputError(
            f"locations must have one row for each of the {d} features, but has the shape "
            f"{np.shape(locations)}."
        )
    q = points.shape[1]
    names = ["location"] if q == 1 else [f"location_{i}" for i in range(q)]
    coords = {name: c for name, c in array.coords.items() if c.dims == ("sample",)}
    coords |= {name: ("feature", column) for name, column in zip(names, points.T, strict=True)}
    flat = array.values.reshape(len(array), d)
    return xr.DataArray(
        flat, dims=("sample", "feature"), coords=coords, attrs=array.attrs, name="X"
    )
