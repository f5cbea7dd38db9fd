"""Removing each sample's overall intensity: by area, by probabilistic quotient, or by SNV."""

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.formats.options import option

METHODS = {"area": "area", "pqn": "probabilistic quotient", "snv": "standard normal variate"}
# A total under this share of the sum of absolute values is what is left when signs cancel.
_LEAST_TOTAL = 0.01


def quotient_reference(data: xr.DataArray, source: str) -> np.ndarray:
    """The median of the samples once each has unit area, flat, and zero where masked."""
    rows = _unit_area(data, source)
    reference = np.zeros(rows.shape[1])
    is_known = np.isfinite(rows).any(axis=0)
    median = np.median if np.isfinite(rows[:, is_known]).all() else np.nanmedian
    reference[is_known] = median(rows[:, is_known], axis=0)
    return reference


def normalised(data: xr.DataArray, method: str, reference: np.ndarray, source: str) -> xr.DataArray:
    """Each sample, which comes first in `data`, normalised over all its features."""
    if method == "snv":
        rows = data.values.reshape(len(data), -1)
        # Taken about one cell, the deviation of a flat sample is exactly zero.
        sd = np.nanstd(rows - np.nanmax(rows, axis=1, keepdims=True), axis=1, keepdims=True)
        _require(sd > 0, data, source, "is flat")
        rows = (rows - np.nanmean(rows, axis=1, keepdims=True)) / sd
    else:
        rows = _unit_area(data, source)
    if method == "pqn":
        # A zero is a peak that was not found, and says nothing of the dilution.
        usable = np.isfinite(rows) & (rows != 0) & (reference != 0)
        quotients = (row[use] / reference[use] for row, use in zip(rows, usable, strict=True))
        dilution = np.array([[np.median(q) if q.size else 0] for q in quotients])
        _require(dilution > 0, data, source, "has no positive median quotient to the reference")
        rows = rows / dilution
    return data.copy(data=rows.reshape(data.shape))


def require_whole(data: xr.DataArray, is_active: np.ndarray, method: str | None) -> None:
    """Refuse gaps that would bias a sample's divisor. A median quotient does not mind them."""
    has_gaps = (np.isnan(data.values) & is_active).reshape(len(data), -1).any(1)
    if method in ("area", "snv") and has_gaps.any():
        raise InputError(
            f"Sample {data['sample'].values[has_gaps.argmax()]} has missing cells, which would "
            f"bias its {method} normalisation: use normalise='pqn', or drop the sample."
        )


def _unit_area(data: xr.DataArray, source: str) -> np.ndarray:
    rows = data.values.reshape(len(data), -1)
    # Peaks that point down keep their sign.
    area = np.abs(np.nansum(rows, axis=1, keepdims=True))
    is_clear = area > _LEAST_TOTAL * np.nansum(np.abs(rows), axis=1, keepdims=True)
    _require(is_clear, data, source, "sums to about zero")
    return rows / area


def _require(is_usable: np.ndarray, data: xr.DataArray, source: str, fault: str) -> None:
    if not is_usable.all():
        raise InputError(
            f"{source}: sample {data['sample'].values[is_usable.argmin()]} {fault}, so it cannot "
            f"be normalised; drop it, or change or leave out {option('normalise')}."
        )
