"""Finding the features that never vary. They have no noise, and would hide that of the rest."""

import numpy as np
import scipy.special
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.censoring import censored_sides
from bayes_stpca.data.features import Features

_ROUNDING = 8 * np.finfo(float).eps  # Of a value's size.
_BEYOND_CHANCE = 0.01


def without_constants(measured: xr.DataArray, data: xr.DataArray) -> Features:
    """The features of the `measured` cells of the data, with the constant ones masked."""
    active = Features.of(measured).active
    low = np.fmin.reduce(data.values)
    high = np.fmax.reduce(data.values)
    is_flat = (high - low <= _ROUNDING * np.abs(high)) & ~censored_sides(data).any(0)
    varies = active.values & ~is_flat
    if not varies.any():
        raise InputError("The data are constant: every sample is the same, so nothing varies.")
    counts = np.isfinite(measured.values).sum(0)
    is_constant = is_flat & (counts > 1)
    # Rounded readings agree by chance where gaps leave few of them.
    if len(sizes := np.unique(counts[is_constant & (counts < len(data))])):
        tie = _tie_rate(measured.values[:, varies])
        for size in sizes:
            alike = counts == size
            expected = alike.sum() * tie ** (size - 1)
            if scipy.special.pdtrc((is_constant & alike).sum() - 1, expected) > _BEYOND_CHANCE:
                is_constant &= ~alike
    return Features(active.copy(data=active.values & ~is_constant))


def _tie_rate(values: np.ndarray) -> float:
    """How often two successive samples have the same reading, in (N, d) values with NaNs."""
    steps = np.diff(values, axis=0)
    return float((steps == 0).sum() / max(np.isfinite(steps).sum(), 1))
