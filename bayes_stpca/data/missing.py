"""Missing cells before any model has seen them: their limits, observed sums, and a rough fill."""

import numpy as np

from bayes_stpca._errors import InputError
from bayes_stpca.data.features import Features
from bayes_stpca.data.scaling import pilot_residuals

MAX_MISSING = 200_000
_PASSES = 15
_SINGULAR = 1e-9  # A squared sine.


def require_few(count: int) -> None:
    """Refuse more missing cells than a fit can keep enough draws of."""
    if count > MAX_MISSING:
        raise InputError(
            f"{count:,} cells are missing or censored, and the limit is {MAX_MISSING:,}: bin or "
            "crop the data, or drop the samples that lack most."
        )


def require_estimable(columns: np.ndarray, is_missing: np.ndarray, features: Features) -> None:
    """Refuse a feature whose observed samples leave one of the (N, p) free columns open."""
    if columns.shape[1] < 2:  # One observed cell is enough for a mean.
        return
    is_open = np.linalg.eigvalsh(_grams(columns, is_missing)[1])[:, 0] < _SINGULAR
    if is_open.any():
        raise InputError(
            f"The feature at {features.name(int(is_open.argmax()))} is missing or censored in all "
            "samples of an adjusted level, so its offset there is unknown: mask the feature by "
            "making it NaN in every sample, or move that coordinate from adjust to effects."
        )


def observed_squares(columns: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By feature: the observed cells' sum of squares about the free columns, and its freedom."""
    is_missing = np.isnan(values)
    p = columns.shape[1]
    basis, grams = _grams(columns, is_missing)
    # Taken about one of its values, a constant feature is exactly zero.
    seen = np.where(is_missing, 0.0, values - np.nanmax(values, 0) * bool(p))
    fitted = basis @ np.linalg.solve(grams, (seen.T @ basis)[..., None])[..., 0].T
    freedom = (~is_missing).sum(0) - p
    return ((seen - fitted) ** 2).sum(0, where=~is_missing) * (freedom > 0), freedom


def rough_cells(values: np.ndarray) -> np.ndarray:
    """A start for the NaNs of (N, d) values: iterative PCA, and its residuals interpolated."""
    is_missing = np.isnan(values)
    top = np.nanmax(values, 0)
    mean = top + np.nanmean(values - top, 0)
    sd = np.nanstd(values - top, 0)
    filled = np.where(is_missing, 0.0, (values - mean) / np.where(sd > 0, sd, 1.0))
    for _ in range(_PASSES):
        residuals = pilot_residuals(filled - filled.mean(0))[0]
        filled -= residuals * is_missing
    for i in np.flatnonzero(is_missing.any(1)):
        gaps = np.flatnonzero(is_missing[i])
        seen = np.flatnonzero(~is_missing[i])
        filled[i, gaps] += np.interp(gaps, seen, residuals[i, seen])
    return (mean + sd * filled)[is_missing]


def _grams(columns: np.ndarray, is_missing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An orthonormal basis of the columns, and its (d, p, p) Gram matrices over observed cells."""
    basis = np.linalg.qr(columns)[0]
    return basis, np.tensordot(1.0 - is_missing.T, basis[:, :, None] * basis[:, None], 1)
