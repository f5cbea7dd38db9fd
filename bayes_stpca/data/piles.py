"""Where readings pile up at an end of their range, as they do at a sensor's limit."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from bayes_stpca.data.axes import is_numeric, numeric_dims
from bayes_stpca.data.censoring import ABOVE, BELOW, censored_sides

_PILE = 5  # Times as many cells at an extreme as at any of the next values.
_FEWEST_CELLS = 8
_NEXT = 10  # The distinct values next to an extreme, which show how finely the readings fall there.
_BAND = 0.01  # Of the range, in which noise may scatter saturated readings.
_BANDS = 6
_LEAST_STEPS = 3  # Of a reading's resolution, by which other samples must clear the pile.


def level_dims(data: xr.DataArray) -> list[str]:
    """The dimensions of sensors, polarities or named features, each of which may have its limit."""
    axes = numeric_dims(data)
    if not axes and has_locations(data):
        return []
    return [str(dim) for dim in data.dims[1:] if dim not in axes]


def has_locations(data: xr.DataArray) -> bool:
    """Whether the features lie along an axis or at points."""
    by_feature = (c for c in data.coords.values() if c.dims and "sample" not in c.dims)
    return bool(numeric_dims(data)) or any(is_numeric(c.values) for c in by_feature)


def cells_by_level(data: xr.DataArray) -> np.ndarray:
    """(levels, N, features) with NaN in the cells that are censored already."""
    dims = level_dims(data)
    measured = data.copy(data=np.where(censored_sides(data) == 0, data.values, np.nan))
    cells = measured.transpose(*dims, ...).values
    return cells.reshape(int(np.prod(cells.shape[: len(dims)])), len(data), -1)


def by_level(data: xr.DataArray, values: np.ndarray) -> xr.DataArray:
    """(levels,) values, labelled."""
    dims = level_dims(data)
    shape = [data.sizes[dim] for dim in dims]
    return xr.DataArray(values.reshape(shape), {dim: data[dim].values for dim in dims}, dims)


def pile_limits(data: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    """By level, the limits at or beyond which cells lie in a plain pile; NaN where none does."""
    cells = cells_by_level(data)
    if _is_scaled_to_peak(data.values):
        none = by_level(data, np.full(len(cells), np.nan))
        return none, none
    if cells.shape[2] > _NEXT:  # A sensor that was stuck is no sign of a limit.
        cells[np.fmax.reduce(cells, axis=2) == np.fmin.reduce(cells, axis=2)] = np.nan
    pooled = cells.transpose(1, 0, 2).reshape(len(data), -1)
    limits = {}
    for side in BELOW, ABOVE:
        limits[side] = side * np.array([_ceiling(side * level) for level in cells])
        if len(cells) > 1 and np.isnan(limits[side]).all():  # No level may have enough by itself.
            limits[side][:] = side * _ceiling(side * pooled)
    for side, level, limit in list(_shared(cells, limits)):
        limits[side][level] = limit
    return by_level(data, limits[BELOW]), by_level(data, limits[ABOVE])


def _is_scaled_to_peak(values: np.ndarray) -> bool:
    """Whether each sample or each trace was divided by its highest reading."""
    for unit in 1, 100:
        is_unit = np.abs(values - unit) <= 1e-6 * unit
        counts = is_unit.reshape(len(values), -1).sum(1)
        if len(values) > 1 and counts.all() and np.median(counts) <= 2:
            return True
        if values.ndim > 2 and (is_unit.any(-1) | np.isnan(values).all(-1)).all():
            return True
    return False


def _shared(cells: np.ndarray, limits: dict[int, np.ndarray]) -> Iterator[tuple[int, int, float]]:
    """The side, level and limit where a level just reaches another's, or its mirror image.

    Sensors share their converter, and its range is often the same for both signs.
    """
    for pile_side, pile_limit in limits.items():
        for limit in np.unique(pile_limit[np.isfinite(pile_limit)]):
            peak = np.nanmax(pile_side * cells[pile_limit == limit])
            start = pile_side * limit
            for side in (BELOW, ABOVE) if start > 0 else (pile_side,):
                ends = np.fmax.reduce(side * cells, axis=(1, 2))
                is_reached = (ends >= start) & (ends <= 2 * peak - start)
                for level in np.flatnonzero(is_reached & np.isnan(limits[side])):
                    yield side, int(level), side * start


def _ceiling(cells: np.ndarray) -> float:
    """Where a pile at the top of (N, features) cells begins, or NaN."""
    if len(cells) > 1:  # A constant feature is no sign of a limit.
        cells = cells[:, np.fmax.reduce(cells) > np.fmin.reduce(cells)]
    values, counts = np.unique(cells[np.isfinite(cells)], return_counts=True)
    if len(values) <= _NEXT + 1:
        return np.nan
    if counts[-1] >= max(_PILE * counts[-6:-1].max(), _FEWEST_CELLS):
        return _exact_ceiling(cells, values)
    return _noisy_ceiling(cells, values)


def _exact_ceiling(cells: np.ndarray, values: np.ndarray) -> float:
    top = values[-1]
    second = values[-2]
    span = second - values[-2 - _NEXT]
    is_piled = cells == top
    if not _cuts_off(cells, is_piled, _LEAST_STEPS * np.diff(values).min()):
        return np.nan
    if top - second <= span:
        return top
    # A pile that stands apart is a code. At the bottom of positive readings it may be one for
    # "not detected", such as half the limit, and then the limit is where the readings begin.
    return np.nextafter(second, top) if top < 0 else np.nan


def _noisy_ceiling(cells: np.ndarray, values: np.ndarray) -> float:
    top = values[-1]
    band = _BAND * (top - values[0])
    if top - np.nanmedian(cells) < (top - values[0]) / 2:  # A baseline is a pile too.
        return np.nan
    if band < np.diff(values).min():  # The readings are too coarse to show one.
        return np.nan
    depths = (top - cells) / band
    first, *further = np.histogram(depths[depths < _BANDS], np.arange(_BANDS + 1))[0]
    is_piled = depths < 1
    if first < _PILE * max(*further, 2) or (is_piled.any(1).sum() < 2 and len(cells) > 1):
        return np.nan
    # Readings must climb to it: a group of values that stands apart is a level of the signal.
    if not np.any((depths >= 1) & (depths < 0.5 / _BAND)) or not _cuts_off(cells, is_piled, band):
        return np.nan
    # Any limit short of the ceiling is a true bound, so it is rounded for people to read.
    digits = 1 - int(np.floor(np.log10(band)))
    return round(top - band, digits)


def _cuts_off(cells: np.ndarray, is_piled: np.ndarray, clearance: float) -> bool:
    """Whether the pile hides variation, unlike one that scaling, padding or rounding has made."""
    for axis in 0, 1:  # Scaling to a range puts one cell of every sample or feature at its end.
        counts = is_piled.sum(axis)
        if len(counts) > 1 and counts.all() and counts.mean() <= 2:
            return False
    if is_piled.any(1).sum() == 1 and is_piled[:, [0, -1]].any():
        return False
    # Rounding piles up a flat baseline, but then the other samples are only a step away.
    others = cells[:, is_piled.any(0)][~is_piled[:, is_piled.any(0)]]
    others = others[np.isfinite(others)]
    if not others.size:
        return len(cells) == 1
    return bool(np.nanmax(cells) - np.median(others) > clearance)
