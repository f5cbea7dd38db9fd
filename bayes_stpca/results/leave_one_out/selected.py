"""gsPPCA's features, each of which is a regression or else noise.

Given the other samples, a feature is included with the probability π. So its density is
π·N(uᵀm, cσ² + Σu²S) + (1 − π)·N(0, cσ²), with m and S as in `regression`.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.special

from bayes_stpca.results.draws import FlatDraws
from bayes_stpca.results.leave_one_out.others import Others, ScoreBatch
from bayes_stpca.results.leave_one_out.regression import PooledRegression, Pools

_MANY_FEATURES = 500  # With more, the integrand is nearly normal and each point is dear.
_CERTAIN = 1e4  # Log odds that stand for an inclusion rate of one.
_LINEAR = 36.0  # Beyond this, log(1 + eˣ) is x or 0 in float64.


class Selection(NamedTuple):
    """The integrand of P pairs. Its guide takes each feature's inclusion at the draw as known."""

    guide: PooledRegression
    rows: np.ndarray  # (P, k + 1, d) m, and last −r.
    log_odds: np.ndarray  # (P, 1, d) of π.
    log_exclusion: np.ndarray  # (P, 1) Σ log(1 − π).

    @property
    def others(self) -> Others:
        """With the prior."""
        return self.guide.others

    @property
    def width(self) -> int:
        """The numbers that one point of one pair needs."""
        return self.rows.shape[-1]

    def take(self, at: np.ndarray) -> "Selection":
        """Some of the pairs."""
        return Selection(
            self.guide.take(at), self.rows[at], self.log_odds[at], self.log_exclusion[at]
        )

    def log_likelihood(self, points: np.ndarray) -> np.ndarray:
        """(P, n) log densities of r at (P, n, K) points."""
        scores, scale = self.others.split(points)
        variances = self.guide.variances[..., :1]
        noise = (scale * variances[:, -1:])[..., 0]
        squares = (self.rows[:, -1:] ** 2).sum(-1)
        as_noise = -(self.width * np.log(2 * math.pi * noise) + squares / noise) / 2
        log_odds = self.log_odds + _log_ratios(self.rows, variances, scores, scale)
        return as_noise + self.log_exclusion + _softplus_sum(log_odds)


class SelectedFeatures:
    """The integrands of a gsPPCA fit."""

    def __init__(self, draws: FlatDraws, values: np.ndarray) -> None:
        """`values` are the (N, d) data in the model's units."""
        self._values = values
        self.is_dear = values.shape[1] > _MANY_FEATURES
        self.numbers_per_draw = values.size * (draws.model.n_components + 1)

    def integrand(self, batch: ScoreBatch) -> Selection:
        """For every sample at each of the batch's draws."""
        return self.integrand_of(batch, slice(None), batch.rows(self._values, slice(None)))

    def integrand_of(
        self, batch: ScoreBatch, samples: np.ndarray | slice, rows: np.ndarray
    ) -> Selection:
        """For some samples at the batch's only draw, from their own `ScoreBatch.rows`."""
        others = batch.others.take(samples)
        prior, noise, rate = (
            batch.values[name].repeat(len(rows) // len(batch.at))[:, None]
            for name in ("loading_variance", "noise_variance", "inclusion_rate")
        )
        gains = prior / (noise + others.sizes * prior)
        projected = others.axes.mT @ rows[:, :-1]
        means = gains[..., None] * projected
        shrunk = np.concatenate([means, -rows[:, -1:]], 1)
        logdet = np.log1p(others.sizes * prior / noise).sum(1, keepdims=True)
        log_odds = (np.einsum("pkd,pkd->pd", means, projected) / noise - logdet) / 2
        log_odds = (log_odds + scipy.special.logit(rate).clip(-_CERTAIN, _CERTAIN))[:, None]

        variances = np.column_stack([gains * noise, noise])[..., None]
        at_draw = _log_ratios(shrunk, variances, *others.split(others.start[:, None]))
        included = scipy.special.expit(log_odds + at_draw)
        inside = (rows * included) @ rows.mT
        count = included.sum(-1)
        pools = Pools(
            np.column_stack([count, rows.shape[-1] - count]),
            np.column_stack([prior, np.zeros(prior.shape)]),
            np.column_stack([noise, noise]),
            np.stack([inside, rows @ rows.mT - inside], -1),
        )
        return Selection(
            PooledRegression.of(others, pools), shrunk, log_odds, -_softplus_sum(log_odds)
        )


def _log_ratios(
    rows: np.ndarray, variances: np.ndarray, scores: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    """(P, n, d) of r's density if a feature is included, over that if it is not."""
    noise = scale * variances[:, -1:]
    variance = noise + scores**2 @ variances[:, :-1]
    weights = np.concatenate([scores, np.ones(scale.shape)], -1)
    terms = ((weights / np.sqrt(2 * variance)) @ rows) ** 2
    terms += np.log(variance / noise) / 2
    return np.subtract(rows[:, -1:] ** 2 * (0.5 / noise), terms, out=terms)


def _softplus_sum(values: np.ndarray) -> np.ndarray:
    """Σ log(1 + eˣ) over the last axis, several times quicker than by `logaddexp`."""
    clipped = values.clip(-_LINEAR, _LINEAR)
    beyond = np.maximum(values, clipped).sum(-1) - clipped.sum(-1)
    return beyond + np.log(1 + np.exp(clipped, out=clipped)).sum(-1)
