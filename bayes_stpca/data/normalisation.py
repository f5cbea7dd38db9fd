"""Removing each sample's overall intensity: by area, probabilistic quotient, SNV or MSC.

The samples come first in `data`. PQN and MSC compare a sample with a reference, cell by cell, and
so can leave out missing and censored cells. The other two need every cell.
"""

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.censoring import censored_sides, require_uncensored
from bayes_stpca.data.formats.options import option

METHODS = {
    "area": "area",
    "pqn": "probabilistic quotient",
    "snv": "standard normal variate",
    "msc": "multiplicative scatter correction",
}
_NEED_EVERY_CELL = ("area", "snv")
# A total under this share of the sum of absolute values is what is left when signs cancel.
_LEAST_TOTAL = 0.01
_LEAST_UNCENSORED = 3  # Features of a reference.
_MOST_FILLING_ROUNDS = 100


def quotient_reference(data: xr.DataArray, source: str) -> np.ndarray:
    """(d,) median of the samples once each has unit area; zero where it is not to be used."""
    rows = _unit_area(_never_censored(data, source), source)
    reference = np.zeros(rows.shape[1])
    is_known = np.isfinite(rows).any(axis=0)
    median = np.median if np.isfinite(rows[:, is_known]).all() else np.nanmedian
    reference[is_known] = median(rows[:, is_known], axis=0)
    return reference


def scatter_reference(data: xr.DataArray, source: str) -> np.ndarray:
    """(d,) mean of the samples; NaN where it is not to be used."""
    all_rows = _rows(_never_censored(data, source))
    is_known = np.isfinite(all_rows).any(axis=0)
    rows = all_rows[:, is_known]
    mean = np.nanmean(rows, axis=0)
    is_missing = np.isnan(rows)
    if is_missing.any():
        # The mean would dip wherever an intense sample has a gap, so each one's line fills its own.
        for _ in range(_MOST_FILLING_ROUNDS):
            offset, slope = _lines_on(mean, rows)
            previous = mean
            mean = np.where(is_missing, offset + slope * mean, rows).mean(axis=0)
            if np.abs(mean - previous).max() <= 1e-8 * np.ptp(mean):
                break
    reference = np.full(len(is_known), np.nan)
    reference[is_known] = mean
    return reference


def normalised(data: xr.DataArray, method: str, reference: np.ndarray, source: str) -> xr.DataArray:
    """Each sample normalised over all its features. A censored cell's limit moves with it."""
    if method in _NEED_EVERY_CELL:
        require_uncensored(
            data, source, f"which would bias its {method} normalisation: use normalise='pqn'"
        )
    if method == "area":
        rows = _unit_area(data, source)
    elif method == "pqn":
        rows = _by_median_quotient(data, reference, source)
    elif method == "snv":
        rows = _standardised(data, source)
    else:
        rows = _scatter_corrected(data, reference, source)
    return data.copy(data=rows.reshape(data.shape))


def require_whole(data: xr.DataArray, is_active: np.ndarray, method: str | None) -> None:
    """Refuse gaps that would bias a sample's divisor."""
    has_gaps = (np.isnan(data.values) & is_active).reshape(len(data), -1).any(1)
    if method in _NEED_EVERY_CELL and has_gaps.any():
        raise InputError(
            f"Sample {data['sample'].values[has_gaps.argmax()]} has missing cells, which would "
            f"bias its {method} normalisation: use normalise='pqn', or drop the sample."
        )


def _unit_area(data: xr.DataArray, source: str) -> np.ndarray:
    rows = _rows(data)
    # Peaks that point down keep their sign.
    area = np.abs(np.nansum(rows, axis=1, keepdims=True))
    is_clear = area > _LEAST_TOTAL * np.nansum(np.abs(rows), axis=1, keepdims=True)
    _require(is_clear, data, source, "sums to about zero")
    return rows / area


def _by_median_quotient(data: xr.DataArray, reference: np.ndarray, source: str) -> np.ndarray:
    rows = _unit_area(data, source)
    # A zero is a peak that was not found, and says nothing of the dilution.
    is_usable = np.isfinite(_measured_rows(data)) & (rows != 0) & (reference != 0)
    dilution = np.zeros((len(rows), 1))
    for sample, cells in enumerate(is_usable):
        if cells.any():
            dilution[sample] = np.median(rows[sample, cells] / reference[cells])
    _require(dilution > 0, data, source, "has no positive median quotient to the reference")
    return rows / dilution


def _standardised(data: xr.DataArray, source: str) -> np.ndarray:
    rows = _rows(data)
    # Taken about one cell, the deviation of a flat sample is exactly zero.
    sd = np.nanstd(rows - np.nanmax(rows, axis=1, keepdims=True), axis=1, keepdims=True)
    _require(sd > 0, data, source, "is flat")
    return (rows - np.nanmean(rows, axis=1, keepdims=True)) / sd


def _scatter_corrected(data: xr.DataArray, reference: np.ndarray, source: str) -> np.ndarray:
    """(n, d) rows (x − a) / b, where a + b r is the least-squares line of x on the reference r."""
    offset, slope = _lines_on(reference, _measured_rows(data))
    _require(slope > 0, data, source, "does not rise and fall with the mean training sample")
    return (_rows(data) - offset) / slope


def _lines_on(reference: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(n, 1) offsets and slopes of (n, d) rows on the reference, over the cells that both have."""
    is_shared = np.isfinite(rows) & np.isfinite(reference)
    count = is_shared.sum(axis=1, keepdims=True).clip(1)
    row_means = np.sum(rows, axis=1, keepdims=True, where=is_shared) / count
    references = np.where(is_shared, reference, 0)
    reference_means = references.sum(axis=1, keepdims=True) / count
    deviations = np.where(is_shared, references - reference_means, 0)
    # Taken about one cell, the slope of a flat sample is exactly zero.
    highest = np.max(rows, axis=1, keepdims=True, where=is_shared, initial=-np.inf)
    covariance = np.sum(deviations * np.where(is_shared, rows - highest, 0), axis=1, keepdims=True)
    variance = np.sum(deviations**2, axis=1, keepdims=True)
    slope = np.divide(covariance, variance, out=np.zeros(variance.shape), where=variance > 0)
    return row_means - slope * reference_means, slope


def _never_censored(data: xr.DataArray, source: str) -> xr.DataArray:
    """The data, masked at each feature that is censored in any sample.

    Leaving out only the censored cells would keep a weak sample's highest ones, and overrate it.
    """
    is_censored = censored_sides(data).any(axis=0)
    if not is_censored.any():
        return data
    if np.sum(~is_censored & np.isfinite(data.values).any(axis=0)) < _LEAST_UNCENSORED:
        raise InputError(
            f"{source}: fewer than {_LEAST_UNCENSORED} features are censored in no sample, too "
            f"few to normalise by; leave out {option('normalise')}."
        )
    return data.copy(data=np.where(is_censored, np.nan, data.values))


def _rows(data: xr.DataArray) -> np.ndarray:
    return data.values.reshape(len(data), -1)


def _measured_rows(data: xr.DataArray) -> np.ndarray:
    """(n, d) rows with NaN at the censored cells."""
    return np.where(censored_sides(data) == 0, data.values, np.nan).reshape(len(data), -1)


def _require(is_usable: np.ndarray, data: xr.DataArray, source: str, fault: str) -> None:
    if not is_usable.all():
        raise InputError(
            f"{source}: sample {data['sample'].values[is_usable.argmin()]} {fault}, so it cannot "
            f"be normalised; drop it, or change or leave out {option('normalise')}."
        )
