"""Savitzky-Golay derivatives: those of a polynomial fitted to each point and its neighbours."""

import math

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.axes import extent, locations_of
from bayes_stpca.data.formats.options import option
from bayes_stpca.data.interpolation import unbroken

DEFAULT_WINDOW = 7  # Points.
_EVEN = 1e-6  # Steps that differ by less than this share are equal.


def least_window(order: int) -> int:
    """The fewest points, odd in number, that fix the polynomial."""
    return (_degree(order) + 1) | 1


def differentiated(
    data: xr.DataArray, dim: str, order: int, window: int, source: str
) -> xr.DataArray:
    """The derivative along `dim`, by the axis's own unit.

    Each line uses its own observed cells, and no window spans a long gap between them. A missing
    cell stays missing, and so become those of a stretch too short for the polynomial.
    """
    locations = locations_of(data, dim, "derivative", source).astype(float)
    arranged = data.transpose(..., dim)
    lines = arranged.values.reshape(-1, len(locations))
    derivatives = np.full(lines.shape, np.nan)

    rows_by_pattern: dict[bytes, list[int]] = {}
    for row, is_observed in enumerate(np.isfinite(lines)):
        rows_by_pattern.setdefault(is_observed.tobytes(), []).append(row)
    for rows in rows_by_pattern.values():
        observed = np.flatnonzero(np.isfinite(lines[rows[0]]))
        for stretch in unbroken(locations[observed]):
            if len(stretch) >= least_window(order):
                columns = observed[stretch]
                cells = np.ix_(rows, columns)
                derivatives[cells] = _filter(lines[cells], locations[columns], order, window)

    if np.isnan(derivatives).all():
        raise InputError(
            f"{source}: {dim} has {extent(locations)}, but a derivative of order {order} needs "
            f"{least_window(order)} in a row; leave out {option('derivative')}."
        )
    return arranged.copy(data=derivatives.reshape(arranged.shape)).transpose(*data.dims)


def _degree(order: int) -> int:
    return max(2, order)


def _filter(lines: np.ndarray, locations: np.ndarray, order: int, window: int) -> np.ndarray:
    """(m, d) derivatives of (m, d) lines at d rising locations without a gap."""
    # Importing scipy.signal takes longer than reading most files.
    from scipy.signal import savgol_filter

    longest_odd = (len(locations) - 1) | 1
    window = min(window, longest_odd)
    steps = np.diff(locations)
    if np.ptp(steps) <= _EVEN * steps.mean():
        return savgol_filter(lines, window, _degree(order), deriv=order, delta=steps.mean())
    return _uneven_filter(lines, locations, order, window)


def _uneven_filter(lines: np.ndarray, locations: np.ndarray, order: int, window: int) -> np.ndarray:
    """The same least squares where the steps differ, which SciPy's filter cannot take.

    With V the (window, degree + 1) powers of the neighbours' offsets from a point, in units of the
    window's span h, the neighbours' weights are order! / h^order times row `order` of (VᵀV)⁻¹Vᵀ.
    """
    count = len(locations)
    starts = (np.arange(count) - window // 2).clip(0, count - window)
    neighbours = starts[:, None] + np.arange(window)
    offsets = locations[neighbours] - locations[:, None]
    spans = np.ptp(offsets, axis=1, keepdims=True)
    powers = np.polynomial.polynomial.polyvander(offsets / spans, _degree(order))
    coefficients = np.linalg.solve(powers.mT @ powers, powers.mT)
    weights = math.factorial(order) * coefficients[:, order] / spans**order

    derivatives = np.zeros(lines.shape)
    for place in range(window):
        derivatives += weights[:, place] * lines[:, neighbours[:, place]]
    return derivatives
