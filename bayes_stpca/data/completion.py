"""Rough values for censored cells, before any model has seen them.

Their limits would not do: a flat stretch has no noise, and so passes for a component, for smooth
noise or for a quiet feature. So the values are drawn, noise included, by stochastic EM.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.ndimage
import scipy.special

from bayes_stpca.data.truncation import bounded_cells

_PASSES = 12  # At each rank.
_MOST_RANK = 8
_EDGE = 1.2  # Times the largest eigenvalue that white noise would have.
_WINDOW = 9  # Neighbouring features that pool their noise variances.
_MOST_CORRELATION = 0.98
_FIRST_SD = 0.1  # Of the data's own, for the draws that start the iteration.


class RoughCells(NamedTuple):
    """(N, d) arrays."""

    values: np.ndarray
    log_density: np.ndarray  # With which each censored cell was drawn, given the rest; else zero.


def rough_completion(recorded: np.ndarray, sides: np.ndarray) -> RoughCells:
    """For (N, d) values that have no NaN, and their limits in the cells that `sides` marks.

    The model is a PCA, plus noise that is autoregressive from one feature to the next. Its rank
    grows slowly, as a spare component would hold the cells at their limits. The result depends on
    the data alone.
    """
    chain = _StochasticEM(recorded, sides)
    most = min(_MOST_RANK, min(recorded.shape) // 3)
    rank = min(most, 1)
    while chain.run(rank, _PASSES) and rank < most:
        rank += 1
    chain.run(rank, 2 * _PASSES)
    return RoughCells(chain.values, chain.log_density)


class _StochasticEM:
    """The cells' draws, and the noise's sds that go with them."""

    def __init__(self, recorded: np.ndarray, sides: np.ndarray) -> None:
        self._recorded = recorded
        self._sides = sides
        self._rng = np.random.default_rng(0)
        d = recorded.shape[1]
        self._sds = np.full(d, _FIRST_SD * math.sqrt(recorded.var(0).mean() or 1.0))
        self._floor = 1e-6 * self._sds
        # Cells of one parity are independent, given the others.
        self._parities = [np.nonzero((sides != 0) & (np.arange(d) % 2 == odd)) for odd in (0, 1)]
        self.values = recorded + sides * self._sds * np.abs(self._rng.standard_normal(sides.shape))
        self.log_density = np.zeros(sides.shape)

    def run(self, rank: int, passes: int) -> bool:
        """Fit and draw in turn, and say whether a further component then stands out."""
        has_more = False
        for _ in range(passes):
            rows = (self.values - self.values.mean(0)) / self._sds
            residuals, leverage, has_more = _residuals(rows, rank)
            residuals *= self._sds
            # The signal follows a cell's own draw in part, for which the next draw makes up.
            variances = np.mean(residuals**2, 0) * (1 + leverage + (1 + rank) / len(rows))
            pooled = scipy.ndimage.uniform_filter1d(variances, _WINDOW).clip(0)
            self._sds = np.maximum(np.sqrt((variances + pooled) / 2), self._floor)
            self._draw(self.values - residuals, _correlation(residuals / self._sds))
        return has_more

    def _draw(self, signal: np.ndarray, rho: float) -> None:
        for at in self._parities:
            white = (self.values - signal) / self._sds
            neighbours = scipy.ndimage.convolve1d(white, [1, 0, 1], mode="mirror")[at]
            sds = self._sds[at[1]]
            means = signal[at] + sds * neighbours * rho / (1 + rho**2)
            sds = sds * math.sqrt((1 - rho**2) / (1 + rho**2))
            limits = self._recorded[at]
            self.values[at] = bounded_cells(means, sds, limits, self._sides[at], self._rng)
            mass = scipy.special.log_ndtr(self._sides[at] * (means - limits) / sds)
            deviance = ((self.values[at] - means) / sds) ** 2 + np.log(2 * math.pi * sds**2)
            self.log_density[at] = -deviance / 2 - mass


def _residuals(rows: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray, bool]:
    """What a PCA leaves, each feature's leverage, and whether a further component stands out."""
    (n, d) = rows.shape
    wide = rows if n <= d else rows.T
    sizes, axes = np.linalg.eigh(wide @ wide.T)
    rest = sizes[: len(sizes) - rank]
    edge = rest.sum() / ((n - 1 - rank) * (d - rank)) * (math.sqrt(n) + math.sqrt(d)) ** 2
    axes = axes[:, len(rest) :]
    if n <= d:
        axes = np.linalg.qr(rows.T @ axes)[0]
    return rows - rows @ axes @ axes.T, (axes**2).sum(1), bool(rest[-1] > _EDGE * edge)


def _correlation(residuals: np.ndarray) -> float:
    """Between neighbouring features."""
    total = np.sum(residuals**2)
    products = np.sum(residuals[:, 1:] * residuals[:, :-1])
    return float(np.clip(products / total, 0, _MOST_CORRELATION)) if total else 0.0
