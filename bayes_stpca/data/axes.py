"""Ranges and gaps of an axis, and matching one axis to another."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.formats.options import key, listing, option

Range = tuple[float | None, float | None]
Ranges = Mapping[str, Range]
Axes = Mapping[str, np.ndarray]

OPEN: Range = (None, None)
# A step this many times as long as the steps beside it is a gap.
GAP_RATIO = 3


def numeric_dims(data: xr.DataArray) -> list[str]:
    """The feature dimensions that are axes, unlike categories and lists of scattered points."""
    scattered = {
        coordinate.dims[0]
        for name, coordinate in data.coords.items()
        if coordinate.ndim == 1 and name != coordinate.dims[0]
    }
    return [
        str(dim)
        for dim in data.dims
        if dim != "sample" and is_numeric(data[dim].values)
        if dim in data.coords or dim not in scattered
    ]


def locations_of(data: xr.DataArray, dim: str, step: str, source: str) -> np.ndarray:
    """The locations along `dim`, which the option `step` has named."""
    if dim not in (dims := numeric_dims(data)):
        remedy = f"give {option(step)} one of {listing(dims)}" if dims else f"leave out {step}"
        raise InputError(f"{source} has no numeric dimension {dim!r}: {remedy}.")
    return data[dim].values


def stretches(locations: np.ndarray, least_gap: float = 0.0) -> list[np.ndarray]:
    """The positions of the locations in rising order, split at each gap over `least_gap`."""
    order = np.argsort(locations)
    steps = np.diff(locations[order])
    beside = np.maximum(np.r_[0, steps][:-1], np.r_[steps, 0][1:])
    is_gap = (steps > GAP_RATIO * beside) & (beside > 0) & (steps > least_gap)
    return np.split(order, np.flatnonzero(is_gap) + 1)


def usual_step(locations: np.ndarray) -> float:
    """The median distance between neighbours; infinite for a single location."""
    steps = np.diff(np.sort(locations))
    return float(np.median(steps)) if steps.size else math.inf


def inside(locations: np.ndarray, bounds: Range, margin: float = 0.0) -> np.ndarray:
    """Which locations lie in a range, ends included."""
    low, high = bounds
    # So that the end 0.3 takes in the location 0.1 + 0.2.
    margin += 1e-12 * np.abs(locations).max(initial=0)
    is_inside = np.ones(len(locations), dtype=bool)
    if low is not None:
        is_inside &= locations >= low - margin
    if high is not None:
        is_inside &= locations <= high + margin
    return is_inside


def crop_to(data: xr.DataArray, ranges: Ranges, source: str, step: str = "crop") -> xr.DataArray:
    """The part of the data inside the ranges, ends included."""
    for dim, bounds in ranges.items():
        locations = locations_of(data, dim, step, source)
        is_inside = inside(locations, bounds)
        if not is_inside.any():
            raise InputError(
                f"{source}: {dim} has {extent(locations)}, none inside the range of "
                f"{option(step)}; give one that overlaps."
            )
        data = data.isel({dim: is_inside})
    return data


def match_axes(
    data: xr.DataArray, axes: Axes, window: Ranges, source: str, reference: str
) -> xr.DataArray:
    """Put data on `axes`, from which its own may differ by less than half a step.

    Locations outside `window` are dropped. Any other that is left over is an error.
    """
    require_dims(data, axes, source, reference)
    for dim, target in axes.items():
        locations = data[dim].values
        if is_numeric(locations) and is_numeric(target):
            positions = _nearest(locations, target, window.get(dim, OPEN))
        else:
            positions = _same_levels(locations, target)
        if positions is None:
            raise InputError(
                f"{source} has {dim} at {extent(locations)}, but {reference} has {extent(target)}: "
                f"{_remedy(locations, target)}."
            )
        data = data.isel({dim: positions})
        if dim in data.coords:
            data = data.assign_coords({dim: (dim, target, data[dim].attrs)})
    return data.transpose(..., *axes)


def require_dims(data: xr.DataArray, axes: Axes, source: str, reference: str) -> None:
    """Refuse data whose feature dimensions are not those of `axes`."""
    dims = [dim for dim in data.dims if dim != "sample"]
    if set(dims) != set(axes):
        raise InputError(
            f"{source} has the dimensions ({listing(dims)}), but {reference} has "
            f"({listing(axes)}): give samples of one kind."
        )


def is_numeric(values: np.ndarray) -> bool:
    return values.dtype.kind in "iuf"


def extent(values: np.ndarray) -> str:
    """An axis in a few words, for a message."""
    if is_numeric(values):
        return f"{len(values)} points from {values.min():.7g} to {values.max():.7g}"
    return f"{len(values)} levels ({listing(values, 12)})"


def _nearest(locations: np.ndarray, target: np.ndarray, bounds: Range) -> np.ndarray | None:
    """Where each target lies among `locations`, or None if one is missing or one is left over."""
    half_step = usual_step(target if len(target) > 1 else locations) / 2
    order = np.argsort(locations)
    positions = order[np.searchsorted((locations[order][1:] + locations[order][:-1]) / 2, target)]
    # A location within half a step of the window's edge may fall on either side of it.
    left_over = inside(np.delete(locations, positions), bounds, margin=-half_step)
    is_close = np.abs(locations[positions] - target) < half_step
    is_one_to_one = len(np.unique(positions)) == len(target) and not left_over.any()
    return positions if is_close.all() and is_one_to_one else None


def _same_levels(locations: np.ndarray, target: np.ndarray) -> np.ndarray | None:
    for spelling in (str, key):
        levels = list(map(spelling, locations))
        wanted = list(map(spelling, target))
        if sorted(levels) == sorted(wanted) and len(set(levels)) == len(levels):
            return pd.Index(levels).get_indexer(wanted)
    return None


def _remedy(locations: np.ndarray, target: np.ndarray) -> str:
    """What would make two axes that differ agree. Cropping is named only where it would."""
    if not (is_numeric(locations) and is_numeric(target)):
        return f"choose those that all share with {option('columns')}"
    shared = (max(locations.min(), target.min()), min(locations.max(), target.max()))
    kept = target[inside(target, shared)]
    if not kept.size:
        return "they share no range, so count each axis from the same origin or drop the sample"
    resampling = f"read all with {option('resample')}"
    if _nearest(locations, kept, shared) is None:
        return f"their points do not line up, so {resampling}"
    return (
        f"keep a range that all share with {option('crop')}, pad the shorter with "
        f"{option('missing')}, or {resampling}"
    )
