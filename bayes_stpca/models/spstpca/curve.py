"""The normaliser Z(t) of SpStPCA's prior as a curve, which NumPy and JAX can both read."""

from typing import NamedTuple

import numpy as np

from bayes_stpca._arrays import Array, Namespace

GRID = np.linspace(-32.0, 16.0, 1537)  # Of log t. Below it Z is 1.


class Curve(NamedTuple):
    """log Z and the log of the variational γ, with their slopes, on a fine grid of log t."""

    values: Array  # (grid, 2)
    slopes: Array

    def at(self, log_t: Array, xp: Namespace = np) -> tuple[Array, Array]:
        """Cubic Hermite interpolation, continued straight beyond the grid."""
        step = GRID[1] - GRID[0]
        inside = xp.clip(log_t, GRID[0], GRID[-1])
        i = xp.minimum((inside - GRID[0]) // step, len(GRID) - 2).astype(int)
        u = ((inside - GRID[0]) / step - i)[..., None]
        values = xp.asarray(self.values)
        slopes = xp.asarray(self.slopes)
        rise = values[i + 1] - values[i]
        left = step * slopes[i]
        right = step * slopes[i + 1]
        cubic = values[i] + u * (rise + (1 - u) * ((1 - u) * (left - rise) - u * (right - rise)))
        cubic += (log_t - inside)[..., None] * slopes[i]
        return cubic[..., 0], cubic[..., 1]
