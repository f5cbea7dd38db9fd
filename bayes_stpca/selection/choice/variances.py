"""StPCA's hyper-parameters at their mode, given the directions of the scores.

In the kernel's basis a direction with squared scores s has the variance s·loading + noise in each
bin, and all other directions have the noise's. So sums of squares by bin are all that is needed.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayes_stpca.selection.choice.basis import KernelBasis
from bayes_stpca.selection.choice.quick_priors import QuickPriors

_SIZE_SPREAD = 4.0  # Of log s: wide, as with unequal components.
_LONGEST_STEP = 2.0
_SETTLED = 0.01  # A fall in deviance, per sample.


class Squares(NamedTuple):
    """Sums of squares by level and bin: along each of k directions, and last along all others."""

    sums: np.ndarray  # (k + 1, levels, bins)
    counts: np.ndarray  # Their degrees of freedom.

    def deviance(self, variance: np.ndarray) -> np.ndarray:
        """(k + 1, levels) values of −2 log likelihood."""
        return (self.counts * np.log(variance) + self.sums / variance).sum(-1)


@dataclass(frozen=True, eq=False)
class QuickEstimates:
    """A point in the hyper-parameters, with the centres and the sds of their prior."""

    basis: KernelBasis
    smooth_noise: bool
    x: np.ndarray  # (levels, 4 + axes): the log variances, and the lengths.
    centre: np.ndarray
    spreads: np.ndarray
    sizes: np.ndarray  # (k,) s.
    rows: int

    @classmethod
    def at_prior(
        cls, basis: KernelBasis, priors: QuickPriors, variance: np.ndarray, rows: int, k: int
    ) -> "QuickEstimates":
        """The prior's centre, for data with this variance in each level."""
        centre = priors.centres + priors.is_relative * np.log(variance)[:, None]
        sizes = np.full(k, float(rows))
        return cls(basis, priors.smooth_noise, centre, centre, priors.spreads, sizes, rows)

    def by_bin(self) -> tuple[np.ndarray, np.ndarray]:
        """The (levels, bins) variances of the noise and of the loadings."""
        white, smooth, signal, nugget = self._terms()[0]
        return white + smooth, signal + nugget

    def improved(self, squares: Squares, steps: int) -> "QuickEstimates":
        """After some steps of Fisher scoring, in turn for the components and for the levels."""
        point = self
        for _ in range(steps):
            last = point
            point = point.resized(squares).stepped(squares)
            if (last.loss(squares) - point.loss(squares)).sum() < _SETTLED * self.rows:
                break
        return point

    def equalised_sizes(self, squares: Squares) -> np.ndarray:
        """s up to a factor, if the scores are standard normal as in the published model."""
        sizes = self.sizes
        for _ in range(50):
            slope, information = replace(self, sizes=sizes).size_scores(squares)
            relative = sizes / sizes.mean()
            slope += self.rows / 2 * (1 - relative)
            information += self.rows / 2 * np.maximum(relative, 1)
            sizes = sizes * np.exp(np.clip(slope / information, -1, 1))
        return sizes

    def _terms(self) -> tuple[np.ndarray, np.ndarray]:
        """The four variances' (4, levels, bins) parts, and the slopes of log R."""
        spectrum, slopes = self.basis.spectrum(self.x[:, 4:])
        flat = np.ones_like(spectrum)
        shapes = np.array([flat, spectrum * self.smooth_noise, spectrum, flat])
        return np.exp(self.x[:, :4].T)[..., None] * shapes, slopes

    @property
    def _multipliers(self) -> np.ndarray:
        return np.append(self.sizes, 0.0)[:, None, None]

    def loss(self, squares: Squares) -> np.ndarray:
        """Each level's −2 log posterior."""
        noise, loading = self.by_bin()
        penalty = (((self.x - self.centre) / self.spreads) ** 2).sum(1)
        return squares.deviance(noise + self._multipliers * loading).sum(0) + penalty

    def size_scores(self, squares: Squares) -> tuple[np.ndarray, np.ndarray]:
        """The log likelihood's slope in each log s, and its information."""
        noise, loading = self.by_bin()
        signal = self.sizes[:, None, None] * loading
        share = signal / (signal + noise)
        counts = squares.counts[:-1]
        excess = squares.sums[:-1] / (signal + noise) - counts
        return (share * excess).sum((1, 2)) / 2, (share**2 * counts).sum((1, 2)) / 2

    def resized(self, squares: Squares) -> "QuickEstimates":
        """After one step in s."""
        slope, information = self.size_scores(squares)
        slope -= np.log(self.sizes / self.rows) / _SIZE_SPREAD**2
        # Scoring in s itself, which is exact where the signal dwarfs the noise.
        factor = 1 + slope / (information + 1 / _SIZE_SPREAD**2)
        return replace(self, sizes=self.sizes * factor.clip(0.1, 100))

    def stepped(self, squares: Squares) -> "QuickEstimates":
        """After one step for each level, damped until it does no harm."""
        (white, smooth, signal, nugget), slopes = self._terms()
        s = self._multipliers
        parts = np.stack(np.broadcast_arrays(white, smooth, s * signal, s * nugget), -1)
        variance = parts.sum(-1)
        by_length = (smooth + s * signal)[..., None] * slopes.mT
        jacobian = np.concatenate([parts, by_length], -1) / variance[..., None]
        excess = squares.sums / variance - squares.counts
        slope = (excess[..., None, :] @ jacobian).sum(0)[:, 0] / 2
        slope -= (self.x - self.centre) / self.spreads**2
        information = (jacobian.mT @ (squares.counts[..., None] * jacobian)).sum(0) / 2
        information += self.spreads[..., None] ** -2 * np.eye(slope.shape[1])
        # A length at the end of its range stays there, and must not steer the others.
        lengths = self.x[:, 4:]
        outwards = slope[:, 4:] > 0
        levels, axes = np.nonzero(np.where(outwards, lengths >= 1, lengths <= 0))
        information[levels, 4 + axes, 4 + axes] *= 1e9

        best = self.x.copy()
        loss = self.loss(squares)
        pending = np.ones(len(best), dtype=bool)
        for damping in (0.0, 1e-3, 3e-2, 1.0, 30.0):
            ridge = damping * information.trace(0, 1, 2).clip(max=squares.counts.sum((0, 2)))
            damped = information + ridge[:, None, None] * np.eye(slope.shape[1])
            step = np.linalg.solve(damped, slope[..., None])[..., 0]
            x = self.x + step / np.maximum(np.abs(step).max(1, keepdims=True) / _LONGEST_STEP, 1)
            x[:, 4:] = x[:, 4:].clip(0, 1)
            better = pending & (replace(self, x=x).loss(squares) <= loss + 1e-3)
            best[better] = x[better]
            pending &= ~better
            if not pending.any():
                break
        return replace(self, x=best)
