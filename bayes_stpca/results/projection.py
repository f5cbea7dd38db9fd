"""What samples say of their scores and noise scales, given draws of everything else."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.special

from bayes_stpca._arrays import Array
from bayes_stpca.targets.cells.conditional import GapNoise

_NODES = np.linspace(-6, 6, 25)  # Of a log noise scale, in its posterior sds.


class Conditional(NamedTuple):
    """m samples given each of B draws. Their scores are a mixture of J normals, one for each node
    of the noise scale, and all are diagonal along the same axes."""

    log_density: np.ndarray  # (B, m), in the model's units.
    weights: np.ndarray  # (B, m, J)
    noise_scales: np.ndarray  # (B, m, J)
    centres: np.ndarray  # (B, m, J, k)
    variances: np.ndarray  # (B, m, J, k)
    axes: np.ndarray  # (B, m or 1, k, k)

    @property
    def means(self) -> np.ndarray:
        """(B, m, k) of the scores."""
        return _turned((self.weights[..., None] * self.centres).sum(2), self.axes.mT)

    def draw(self, white: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """(B, m, k) scores, from as many standard normals and (B, m) uniforms."""
        node = self._node(uniform)[..., None]
        centre, variance = (
            np.take_along_axis(np.broadcast_to(a, self.centres.shape), node, 2)[:, :, 0]
            for a in (self.centres, self.variances)
        )
        return _turned(centre + np.sqrt(variance) * white, self.axes.mT)

    def noise_scale(self, uniform: np.ndarray) -> np.ndarray:
        """The (B, m) noise scales that go with those scores."""
        return np.take_along_axis(self.noise_scales, self._node(uniform), 2)[..., 0]

    def _node(self, uniform: np.ndarray) -> np.ndarray:
        return (self.weights.cumsum(-1)[..., :-1] < uniform[..., None]).sum(-1, keepdims=True)


def _turned(rows: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """(B, m, k) rows times (B, m or 1, k, k) matrices."""
    return rows @ axes[:, 0] if axes.shape[1] == 1 else (rows[:, :, None] @ axes)[:, :, 0]


class Projection(NamedTuple):
    """All that m samples say of their scores under each of B draws, whatever the scores' prior.

    With r a sample less its baseline, and N the noise's covariance at a scale of one, both
    over the sample's observed cells.
    """

    part: slice  # Which draws.
    baselines: np.ndarray  # (B, m, d), or what broadcasts to it.
    gram: np.ndarray  # (B, m or 1, k, k) WᵀN⁻¹W.
    projected: np.ndarray  # (B, m, k) WᵀN⁻¹r.
    distance: np.ndarray  # (B, m) rᵀN⁻¹r.
    logdet: np.ndarray  # (B, m or 1) of 2πN.
    d: np.ndarray  # (m or 1, 1) observed cells, and what any bounds count for.
    spread: Array  # (B, 1) prior sd of a log noise scale, or zero.
    extra_noise: Array = 0.0  # (m,) that the baseline's uncertainty adds to the noise scale.
    extra_variance: Array = 0.0  # (m,) and to the scores' variance.

    def conditional(self, mean: Array = 0.0, variance: Array = 1.0) -> Conditional:
        """If the scores are N(mean, variance·I) a priori: (B, m, k) and (B, m), or broadcasting."""
        sizes, axes = np.linalg.eigh(self.gram)
        mean, along = (_turned(a + 0 * self.projected, axes) for a in (mean, self.projected))
        distance = self.distance - (mean * (2 * along - sizes * mean)).sum(-1)
        along = (along - sizes * mean)[:, :, None]
        sizes = sizes.clip(0)[:, :, None]
        prior = np.broadcast_to(variance + self.extra_variance, distance.shape)[..., None, None]
        extra = np.reshape(self.extra_noise, (-1, 1))

        def unexplained(noise: np.ndarray) -> np.ndarray:
            return distance[..., None] - (along**2 / (noise[..., None] / prior + sizes)).sum(-1)

        log_scales, log_weights = self._nodes(unexplained, extra)
        noise = np.exp(log_scales) + extra
        terms = log_weights - 0.5 * (
            self.logdet[..., None]
            + self.d * np.log(noise)
            + np.log1p(prior * sizes / noise[..., None]).sum(-1)
            + unexplained(noise) / noise
        )
        total = scipy.special.logsumexp(terms, axis=-1, keepdims=True)
        variances = 1 / (1 / prior + sizes / noise[..., None])
        centres = mean[:, :, None] + variances * along / noise[..., None]
        weights = np.exp(terms - total)
        return Conditional(total[..., 0], weights, np.exp(log_scales), centres, variances, axes)

    def without(self, gaps: GapNoise, white: np.ndarray) -> "Projection":
        """One draw's without the hidden cells, by Schur's complement.

        `white` is (M, k + 1): L⁻¹ times those cells of N⁻¹[W, r].
        """
        k = self.gram.shape[-1]
        lost = gaps.by_sample(white[:, :, None] * white[:, None])
        counts = gaps.is_missing.sum(1)
        return self._replace(
            gram=self.gram - lost[:, :k, :k],
            projected=self.projected - lost[:, k, :k],
            distance=self.distance - lost[:, k, k],
            logdet=self.logdet + gaps.by_sample(np.log(gaps.diagonal**2 / (2 * math.pi))),
            d=self.d - counts[:, None],
        )

    def _nodes(
        self, unexplained: Callable[[np.ndarray], np.ndarray], extra: np.ndarray
    ) -> tuple[np.ndarray, Array]:
        """The log noise scales to sum over, around their mode, and their log prior masses."""
        centre = np.zeros((*self.distance.shape, 1))
        if not np.any(self.spread):
            return centre, 0.0
        spread = self.spread[..., None]
        for _ in range(25):  # Newton's method, with the larger of two curvatures.
            noise = np.exp(centre) + extra
            share = np.exp(centre) / noise
            squares = unexplained(noise) / noise
            curvature = share / 2 * np.maximum(share * self.d, abs(squares - self.d)) + spread**-2
            step = (share * (squares - self.d) / 2 - centre / spread**2) / curvature
            centre = centre + step
            if np.abs(step * np.sqrt(curvature)).max() < 0.1:
                break
        nodes = centre + _NODES * curvature**-0.5
        width = np.diff(_NODES)[0] * curvature**-0.5
        return nodes, np.log(width / spread / math.sqrt(2 * math.pi)) - (nodes / spread) ** 2 / 2
