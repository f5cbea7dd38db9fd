"""Values between the points of an axis, for resampling and for alignment."""

import math

import numpy as np
import xarray as xr
from scipy.interpolate import make_interp_spline

from bayes_stpca.data.axes import (
    GAP_RATIO,
    Axes,
    inside,
    is_numeric,
    numeric_dims,
    stretches,
    usual_step,
)
from bayes_stpca.data.censoring import require_uncensored
from bayes_stpca.data.formats.options import option

BLURRED_BY_RESAMPLING = (
    f"which interpolation would blur: leave out {option('resample')}, and give files on one axis"
)
_BRIDGED_STEPS = 5  # The longest hole that is interpolated across, in usual steps.
_DEGREE = 3


def resample(data: xr.DataArray, axes: Axes) -> xr.DataArray:
    """The data at the locations in `axes`. Categorical dimensions are left as they are."""
    for dim in numeric_dims(data):
        locations = data[dim].values
        target = axes[dim]
        if not is_numeric(target) or np.array_equal(locations, target):
            continue
        require_uncensored(data, data.attrs.get("source", "The data"), BLURRED_BY_RESAMPLING)
        axis = data.get_axis_num(dim)
        lines = np.moveaxis(data.values, axis, -1)
        order = np.argsort(locations)
        nearest = order[_nearest(locations[order], target)]
        values = np.where(
            np.isnan(lines[..., nearest]), np.nan, interpolate(lines, locations, target)
        )
        data = data.isel({dim: nearest}).copy(data=np.moveaxis(values, -1, axis))
        data = data.assign_coords({dim: (dim, target, data[dim].attrs)})
    return data


def covered(locations: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Which targets lie between locations, and so neither past its ends nor in a gap."""
    is_covered = np.zeros(len(target), dtype=bool)
    for stretch in unbroken(locations):
        is_covered |= inside(target, (locations[stretch[0]], locations[stretch[-1]]))
    return is_covered


def unbroken(locations: np.ndarray) -> list[np.ndarray]:
    """The positions of the locations in rising order, split where a gap is too long to bridge."""
    return stretches(locations, _BRIDGED_STEPS * usual_step(locations))


def interpolate(lines: np.ndarray, locations: np.ndarray, target: np.ndarray) -> np.ndarray:
    """(..., d) lines at m targets: (..., m), each from the nearest unbroken stretch."""
    parts = unbroken(locations)
    part_of = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    nearest_part = part_of[_nearest(np.sort(locations), target)]
    values = np.empty((*lines.shape[:-1], len(target)))
    for number in np.unique(nearest_part):
        part = parts[number]
        wanted = nearest_part == number
        values[..., wanted] = interpolate_stretch(lines[..., part], locations[part], target[wanted])
    return values


def interpolate_stretch(lines: np.ndarray, locations: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Values on a rising axis without gaps, by a spline. NaN cells are bridged first.

    Past an end a line stays at the median of its last points, a third as many as are needed.
    Repeating the very last would repeat its noise, which a fit takes for a component.
    """
    if len(locations) == 1:
        return np.repeat(lines, len(target), axis=-1)
    ratios = np.diff(locations)[1:] / np.diff(locations)[:-1]
    # A spline magnifies the noise where a long step follows a short one.
    is_regular = len(locations) > _DEGREE and max(ratios.max(), 1 / ratios.min()) <= GAP_RATIO
    lines = _bridged(lines, locations)
    spline = make_interp_spline(locations, lines, k=_DEGREE if is_regular else 1, axis=-1)
    values = spline(target.clip(locations[0], locations[-1]))
    for is_past, inwards in (
        (target < locations[0], lines),
        (target > locations[-1], lines[..., ::-1]),
    ):
        if is_past.any():
            last = inwards[..., : math.ceil(is_past.sum() / 3)]
            values[..., is_past] = np.median(last, axis=-1, keepdims=True)
    return values


def _bridged(lines: np.ndarray, locations: np.ndarray) -> np.ndarray:
    filled = np.array(lines, dtype=float).reshape(-1, len(locations))
    is_known = np.isfinite(filled)
    for row in np.flatnonzero(~is_known.all(axis=1)):
        known = is_known[row]
        filled[row] = (
            np.interp(locations, locations[known], filled[row, known]) if known.any() else 0
        )
    return filled.reshape(lines.shape)


def _nearest(rising: np.ndarray, target: np.ndarray) -> np.ndarray:
    return np.searchsorted((rising[1:] + rising[:-1]) / 2, target)
