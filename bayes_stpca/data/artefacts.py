"""Marks of the instrument or of the export that a fit would take for signal."""

import numpy as np
import xarray as xr

from bayes_stpca.data.alignment import Profiles
from bayes_stpca.data.axes import numeric_dims
from bayes_stpca.data.censoring import censored_sides
from bayes_stpca.data.column_notes import column_notes, gaps_by_label
from bayes_stpca.data.columns import column_names
from bayes_stpca.data.formats.options import listing, option
from bayes_stpca.data.formats.patterns import is_evenly_spaced
from bayes_stpca.data.piles import has_locations, pile_limits
from bayes_stpca.data.record import Record
from bayes_stpca.data.sentinels import is_code

_STUCK = 10  # Equal neighbours in a row.
_SAMPLES_ALIGNED = 30
_LARGEST_SHIFT = 0.1  # Of an axis's range.
_JUMP = 3  # Times the largest step within a trace.
_MOST_SENSORS = 64


def artefacts(data: xr.DataArray, *, has_kernel: bool = True) -> list[str]:
    """A sentence on each kind of artefact in an array whose first dimension is `sample`."""
    record = Record.parse(data.attrs.get("preparation", "{}"))
    is_censored = censored_sides(data) != 0
    is_sentinel = _sentinel_cells(data.values) & ~is_censored
    notes = column_notes(data, {"label"} & set(column_names(data))) + gaps_by_label(data)
    notes += _sentinels(data, is_sentinel) + _duplicates(data, is_censored) + _joined_traces(data)
    data = data.where(~(is_sentinel | is_censored))
    is_saturated = _saturated_cells(data)
    notes += _saturation(data, is_saturated)
    if not record.align:  # Which pads the ends itself.
        notes += _stuck_stretches(data.where(~is_saturated))
    for dim in numeric_dims(data):
        notes += _clipped_shifts(data, dim, record) if dim in record.align else _shift(data, dim)
    notes += _dependence(data, record)
    if has_kernel:
        notes += _categories_only(data)
    return notes


def _sentinel_cells(values: np.ndarray) -> np.ndarray:
    """Well-known marks that lie far outside the other values of their feature."""
    is_mark = is_code(values)
    is_other = np.isfinite(values) & ~is_mark
    if not is_mark.any() or not is_other.any():
        return is_mark
    low = values.min(axis=0, where=is_other, initial=values[is_other].max())
    high = values.max(axis=0, where=is_other, initial=values[is_other].min())
    # A feature with too few other values to have a range is measured by all the data.
    has_range = is_other.sum(axis=0) > 2
    low = np.where(has_range, low, values[is_other].min())
    high = np.where(has_range, high, values[is_other].max())
    return is_mark & (np.maximum(low - values, values - high) > 3 * (high - low))


def _sentinels(data: xr.DataArray, is_mark: np.ndarray) -> list[str]:
    if not is_mark.any():
        return []
    marks = listing((f"{mark:.10g}" for mark in np.unique(data.values[is_mark])), 3)
    return [
        f"The sentinel value {marks}, which usually marks a missing or overflowed reading, is in "
        f"{_cells(data, is_mark)}: correct it, or list it in missing= (--missing-value)."
    ]


def _saturated_cells(data: xr.DataArray) -> np.ndarray:
    low, high = pile_limits(data)
    return ((data <= low) | (data >= high)).transpose(*data.dims).values


def _saturation(data: xr.DataArray, is_saturated: np.ndarray) -> list[str]:
    if not is_saturated.any():
        return []
    limit = data.values.flat[is_saturated.argmax()]
    return [
        f"The readings look saturated or clipped in {_cells(data, is_saturated)}, at {limit:.4g}: "
        f"that adds components and understates differences, so censor them with "
        f"{option('limits')}, as analyse does by itself unless they are zeros."
    ]


def _stuck_stretches(data: xr.DataArray) -> list[str]:
    """Runs of one value in a sample, where other samples move and ties are otherwise rare."""
    dims = [dim for dim in numeric_dims(data) if data.sizes[dim] >= _STUCK]
    if not dims:
        return []
    data = data.transpose(..., dims[-1])
    is_tied = data.values[..., 1:] == data.values[..., :-1]
    windows = np.lib.stride_tricks.sliding_window_view(is_tied, _STUCK - 1, axis=-1)
    is_start = windows.all(axis=-1)
    # Coarse readings tie by chance, and there only a whole trace counts.
    is_fine = np.mean(is_tied, axis=(0, -1), keepdims=True) < 0.2
    is_start &= is_fine | is_tied.all(axis=-1, keepdims=True)
    is_start &= ~is_start.all(axis=0) | (len(data) == 1)
    if not is_start.any():
        return []
    count = int(is_start.reshape(len(data), -1).any(axis=1).sum())
    return [
        f"The readings are constant over {_STUCK} points or more in {count:,} of {len(data):,} "
        f"samples, first at {_place(data, is_start)}: check for a stuck sensor or for padding."
    ]


def _duplicates(data: xr.DataArray, is_censored: np.ndarray) -> list[str]:
    """Equal samples, but for those that are so because nothing of them was measured."""
    data = data[~is_censored.reshape(len(data), -1).all(axis=1)]
    ids = data["sample"].values
    first = dict[bytes, int]()
    pairs = [
        f"{ids[row]} repeats {ids[earlier]}"
        for row, sample in enumerate(data.values)
        if (earlier := first.setdefault(sample.tobytes(), row)) != row
    ]
    if not pairs:
        return []
    return [
        f"Some samples are duplicates ({listing(pairs, 3)}), which makes the noise look smaller "
        "and the intervals narrower than they are: keep one of each."
    ]


def _joined_traces(data: xr.DataArray) -> list[str]:
    """One even axis whose mean jumps at equal distances, and nowhere else."""
    if data.ndim != 2 or not numeric_dims(data) or not is_evenly_spaced(data[data.dims[1]].values):
        return []
    size = data.shape[1]
    steps = np.nan_to_num(np.abs(np.diff(data.mean("sample").values)))
    for count in range(min(_MOST_SENSORS, size // 4), 1, -1):
        if size % count:
            continue
        is_joint = np.arange(1, size) % (size // count) == 0
        if np.mean(steps[is_joint] > _JUMP * steps[~is_joint].max()) > 0.5:
            return [
                f"The samples jump after every {size // count:,} points, as {count} sensors' "
                "traces do when they lie end to end, and the kernel would smooth across the "
                f"jumps: if that is so, read them with sensors={count} (--sensors {count})."
            ]
    return []


def _shift(data: xr.DataArray, dim: str) -> list[str]:
    """Samples that differ in shape far less once they are aligned."""
    if len(data) < 2 or data.sizes[dim] < 20 or not data.get_index(dim).is_unique:
        return []
    some = np.linspace(0, len(data) - 1, min(len(data), _SAMPLES_ALIGNED)).astype(int)
    profiles = Profiles.of(data[some], dim)
    largest = _LARGEST_SHIFT * float(np.ptp(data[dim].values))
    shifts, aligned = profiles.shifts(profiles.reference(largest), largest)
    as_given = profiles.correlations(profiles.lines.mean(axis=0), 0)[:, 0]
    before = np.mean(1 - as_given**2)
    after = np.mean(1 - aligned**2)
    if after > 0.3 or before < 2 * after or np.ptp(shifts) < profiles.step / 2:
        return []
    return [
        f"The samples look shifted along {dim}, by up to {np.abs(shifts).max():.2g}, which a fit "
        f"spends components on: unless the shift is what you study, use {option('align')}."
    ]


def _clipped_shifts(data: xr.DataArray, dim: str, record: Record) -> list[str]:
    shifts = data.coords.get(f"shift_{dim}")
    if shifts is None or not (is_clipped := np.abs(shifts.values) >= record.align[dim]).any():
        return []
    return [
        f"The shift along {dim} has reached its limit for sample "
        f"{listing(data['sample'].values[is_clipped], 3)}: if their peaks still lie apart, give "
        f"{option('align')} a larger one."
    ]


def _dependence(data: xr.DataArray, record: Record) -> list[str]:
    """With fewer features than samples, the direction that normalising empties is noticed."""
    features = int(np.isfinite(data.values).any(axis=0).sum())
    if record.normalise not in ("area", "snv") or features >= len(data):
        return []
    return [
        f"Normalising has made the {features} features linearly dependent, and with more samples "
        "than features the evidence then leans to too many components: keep k well below "
        f"{features}."
    ]


def _categories_only(data: xr.DataArray) -> list[str]:
    if has_locations(data):
        return []
    return [
        f"The features have names ({listing(data[data.dims[-1]].values, 3)}) and no locations, so "
        "the kernel has nothing to do and StPCA is PPCA: if they lie along an axis, make their "
        f"headers numbers, or give {option('sensors')} if they are traces end to end."
    ]


def _cells(data: xr.DataArray, is_marked: np.ndarray) -> str:
    count = int(is_marked.sum())
    counted = "the cell of" if count == 1 else f"{count:,} cells, first of"
    return f"{counted} {_place(data, is_marked)}"


def _place(data: xr.DataArray, is_marked: np.ndarray) -> str:
    cell = np.unravel_index(is_marked.argmax(), is_marked.shape)
    places = ((dim, data[dim].values[i]) for dim, i in zip(data.dims, cell, strict=True))
    return ", ".join(
        f"{dim} {at:g}" if isinstance(at, float) else f"{dim} {at}" for dim, at in places
    )
