"""What the other samples' scores and the design say of one sample, before its data are seen.

With noise scales D and free columns A, the precision between samples is
Q = D⁻¹ − D⁻¹A(AᵀD⁻¹A)⁻¹AᵀD⁻¹. Sample i less what the others' regression on A expects of it is
r = (QX)ᵢ/Qᵢᵢ, and its scores likewise are u = (QV)ᵢ/Qᵢᵢ. Then r = Wu + noise at the scale 1/Qᵢᵢ,
and the others alone have the precision Q − QᵢQᵢᵀ/Qᵢᵢ.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.special

from bayes_stpca.models.draws import Draws
from bayes_stpca.results.draws import FlatDraws


class Others(NamedTuple):
    """P pairs of a draw and a sample. Scores are along the axes of the others' VᵀQV.

    A point holds u, and last the log noise scale if that is integrated out too.
    """

    axes: np.ndarray  # (P, k, k), in columns.
    sizes: np.ndarray  # (P, k) eigenvalues of the others' VᵀQV.
    start: np.ndarray  # (P, K) the draw's own point.
    noise_scale: np.ndarray  # (P,) the draw's own.
    extra_noise: np.ndarray  # (P,) that the others' regression adds to it.
    spread: np.ndarray  # (P,) prior sd of the log noise scale; zero if the scale is known.
    mean: np.ndarray  # (P, k) of u's prior.
    precision: np.ndarray  # (P, k, k) Λ of that prior.
    log_constant: np.ndarray  # (P,) of that prior.
    tail: int | None  # ν if it is a Student t, ∝ (1 + δᵀΛδ)^(−ν/2); None for a normal.

    def take(self, at: np.ndarray | slice) -> "Others":
        """Some of the pairs."""
        return Others(*(array[at] for array in self[:-1]), self.tail)  # type: ignore[call-arg, arg-type]

    @property
    def has_free_scale(self) -> bool:
        """Whether a point holds a log noise scale."""
        return self.start.shape[1] > self.sizes.shape[1]

    def split(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(P, n, K) points as (P, n, k) scores and the (P, n, 1) scale of r's noise."""
        k = self.sizes.shape[1]
        if self.has_free_scale:
            scale = np.exp(points[..., k:])
        else:
            scale = np.broadcast_to(self.noise_scale[:, None, None], (*points.shape[:2], 1))
        return points[..., :k], scale + self.extra_noise[:, None, None]

    def log_prior(self, points: np.ndarray) -> np.ndarray:
        """(P, n) of (P, n, K) points."""
        k = self.sizes.shape[1]
        offsets = points[..., :k] - self.mean[:, None]
        distance = np.einsum("pnk,pnk->pn", offsets @ self.precision, offsets)
        if self.tail is not None:
            distance = self.tail * np.log1p(distance)
        if self.has_free_scale:
            variance = self.spread[:, None] ** 2
            distance += points[..., k] ** 2 / variance + np.log(2 * math.pi * variance)
        return self.log_constant[:, None] - distance / 2

    def prior_slope(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (P, K) gradient of `log_prior` at a point, and a positive (P, K, K) curvature."""
        count, k = self.sizes.shape
        curvature = np.zeros((count, point.shape[1], point.shape[1]))
        offsets = point.copy()
        offsets[:, :k] -= self.mean
        curvature[:, :k, :k] = self.precision
        if self.tail is not None:
            distance = np.einsum("pa,pab,pb->p", offsets, curvature, offsets)
            curvature *= (self.tail / (1 + distance))[:, None, None]
        if self.has_free_scale:
            curvature[:, k, k] = self.spread**-2.0
        return -np.einsum("pab,pb->pa", curvature, offsets), curvature


@dataclass(frozen=True, eq=False)
class ScoreBatch:
    """The scores and noise scales at b of a fit's draws. Its pairs run over the samples first."""

    draws: FlatDraws
    at: np.ndarray  # (b,) positions among the draws.

    @cached_property
    def values(self) -> dict[str, np.ndarray]:
        """(b,) of every hyper-parameter."""
        return {name: value[self.at] for name, value in self.draws.values.items()}

    @cached_property
    def noise_scales(self) -> np.ndarray:
        """(b, N) D."""
        return self.draws.noise_scales[self.at]

    @cached_property
    def scores(self) -> np.ndarray:
        """(b, N, k) V, which takes over the components' sizes if those are unequal."""
        scores = self.draws.scores[self.at]
        no_loadings = np.zeros((len(scores), scores.shape[-1], 0))
        variables = {name: value[self.at] for name, value in self.draws.variables.items()}
        whole = Draws(self.values, scores, no_loadings, variables)
        return self.draws.model.score_prior.sampled(whole).scores

    @cached_property
    def removed(self) -> np.ndarray:
        """(b, N, p) F, where Q = D⁻¹ − FFᵀ."""
        columns = self.draws.observations.design.columns
        return _removed(columns, columns / self.noise_scales[..., None])

    @cached_property
    def diagonal(self) -> np.ndarray:
        """(b, N) Q's."""
        return 1 / self.noise_scales - (self.removed**2).sum(-1)

    @cached_property
    def weighted_scores(self) -> np.ndarray:
        """(b, N, k) QV."""
        return self.weigh(self.scores)

    def weigh(self, columns: np.ndarray) -> np.ndarray:
        """Q times (b, N, m) or (N, m)."""
        return columns / self.noise_scales[..., None] - self.removed @ (self.removed.mT @ columns)

    def rows(self, values: np.ndarray, samples: np.ndarray | slice) -> np.ndarray:
        """(P, k + 1, d) from (N, d) data, for some samples: the others' VᵀQX, and last r."""
        removed = self.removed[:, samples] @ (self.removed.mT @ values)
        weighted = values[samples] / self.noise_scales[:, samples, None] - removed
        residuals = (weighted / self.diagonal[:, samples, None])[:, :, None]
        projected = (self.weighted_scores.mT @ values)[:, None]
        without = projected - self.weighted_scores[:, samples, :, None] * residuals
        rows = np.concatenate([without, residuals], 2)
        return rows.reshape(-1, *rows.shape[2:])

    @cached_property
    def others(self) -> Others:
        """For every sample at each draw."""
        b, count, k = self.scores.shape
        model = self.draws.model
        residuals = self.weighted_scores / self.diagonal[..., None]
        sizes, axes = np.linalg.eigh(_gram_without(self.scores, self.weighted_scores, residuals))

        # The same algebra with the scores' residuals covariance Ω in place of D gives u's prior.
        solved, diagonal = self._prior_precision()
        surprise = solved / diagonal[..., None]
        tail = model.score_prior.tail_freedom(self.draws.observations.design.size)
        precision = diagonal[..., None, None] * np.eye(k)
        log_constant = k / 2 * np.log(diagonal / (2 * math.pi))
        if tail is not None:  # Σ is inverse Wishart given the others' scores.
            scatter = np.eye(k) + _gram_without(self.scores, solved, surprise)
            precision = axes.mT @ np.linalg.solve(scatter, precision @ axes)
            log_constant = (np.linalg.slogdet(precision)[1] - k * math.log(math.pi)) / 2
            log_constant += scipy.special.gammaln(tail / 2) - scipy.special.gammaln((tail - k) / 2)

        start = np.einsum("bia,biak->bik", residuals, axes)
        spread = np.broadcast_to(model.noise.scales.new_spread(self.values), b)
        if spread.any():
            start = np.concatenate([start, np.log(self.noise_scales)[..., None]], -1)
        by_pair = (
            axes,
            sizes.clip(0),
            start,
            self.noise_scales,
            1 / self.diagonal - self.noise_scales,
            spread[:, None].repeat(count, 1),
            np.einsum("bia,biak->bik", residuals - surprise, axes),
            precision,
            log_constant,
        )
        return Others(*(a.reshape(b * count, *a.shape[2:]) for a in by_pair), tail)  # type: ignore[call-arg, arg-type]

    def _prior_precision(self) -> tuple[np.ndarray, np.ndarray]:
        """PV and P's diagonal, as (b, N, k) and (b, N): P is Q with Ω in place of D."""
        observations = self.draws.observations
        b, count, k = self.scores.shape
        columns = observations.design.columns
        solved = np.concatenate([self.scores, np.broadcast_to(columns, (b, *columns.shape))], -1)
        diagonal = np.ones((b, count))
        covariance = self.draws.model.score_prior.effects.covariance(observations.data)
        if covariance is not None:
            for i, draw in enumerate(self.at):
                values = self.draws.values_at(draw)
                both = covariance.solve(values, np.hstack([solved[i], np.eye(count)]))
                solved[i] = both[:, :-count]
                diagonal[i] = both[:, -count:].diagonal()
        removed = _removed(columns, solved[..., k:])
        product = solved[..., :k] - removed @ (removed.mT @ self.scores)
        return product, diagonal - (removed**2).sum(-1)


def _removed(columns: np.ndarray, solved: np.ndarray) -> np.ndarray:
    """(b, N, p) F with FFᵀ = C⁻¹A(AᵀC⁻¹A)⁻¹AᵀC⁻¹, from A and C⁻¹A."""
    return solved @ np.linalg.inv(np.linalg.cholesky(columns.T @ solved)).mT


def _gram_without(scores: np.ndarray, weighted: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """(b, N, k, k) VᵀQV without each sample, from V, QV and the rows (QV)ᵢ/Qᵢᵢ."""
    return (scores.mT @ weighted)[:, None] - weighted[..., :, None] * residuals[..., None, :]
