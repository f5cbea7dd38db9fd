"""Coordinates for anchored components that turn with the weak ones.

The data fix the span of the scores, so a column of the chart's B is tightly bound, except along the
weak columns C, where only the priors hold it. That loose direction moves as C does, which no fixed
metric can follow. For a component with strength S, squared scores v and loadings with f effective
degrees of freedom, the column's covariance is about I/S + C(v(fI + CᵀC))⁻¹Cᵀ. Stretching it along
C by the root of that ratio leaves coordinates that are independent of C.
"""

from typing import NamedTuple

import numpy as np

from bayes_stpca._arrays import Array, Namespace


class Stretch(NamedTuple):
    """The map for each column of B. Its numbers change the speed, and no integral."""

    is_weak: Array  # (k,)
    gains: Array  # (k,) S/v, or zero for a weak component.
    freedom: Array  # (k,) f

    @classmethod
    def of(cls, strengths: np.ndarray, norms: np.ndarray, n: int, c: int) -> "Stretch":
        """From a `Frame`'s fields, with n rows and c components anchored."""
        k = len(norms)
        # What a component gains along a direction of mere noise.
        freedom = (strengths[:, k:].sum(1) / max(n - k, 1)).clip(1)
        is_weak = np.arange(k) >= c
        gains = (np.diag(strengths) - freedom).clip(0) / norms
        return cls(is_weak, np.where(is_weak, 0.0, gains), freedom)

    def forward(self, unscaled: Array, scores: Array, xp: Namespace = np) -> Array:
        """The (..., m, k) block [I 0; B C] with B stretched. `scores` give C its true size."""
        axes, rates, factors = self._along(scores, xp)
        return unscaled + axes @ (rates / (factors + 1) * (axes.mT @ unscaled))

    def inverse(self, unscaled: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """`forward` undone."""
        axes, rates, factors = self._along(scores, np)
        return unscaled - axes @ (rates / (factors + 1) / factors * (axes.mT @ unscaled))

    def log_jacobian(self, scores: Array, xp: Namespace = np) -> Array:
        """Of `forward`, at one point."""
        return xp.log(self._along(scores, xp)[2]).sum()

    def _along(self, scores: Array, xp: Namespace) -> tuple[Array, Array, Array]:
        """C's principal axes at their lengths √s; by axis and column, (κ² − 1)/s and factors κ."""
        weak = scores * self.is_weak
        k = len(self.is_weak)
        # The anchors' places get distinct eigenvalues, as a tie would have no gradient.
        s, turn = xp.linalg.eigh(weak.mT @ weak - np.diag(1.0 + np.arange(k)) * ~self.is_weak)
        s = xp.maximum(s, 0)[..., None]
        rates = self.gains / (self.freedom + s)
        return weak @ turn, rates, xp.sqrt(1 + rates * s)
