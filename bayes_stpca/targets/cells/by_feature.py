"""Missing cells where features are independent given the scores: each simply leaves them out.

A feature is then a regression of its observed cells on the free columns and the scores. That is
exact at any size, and serves gsPPCA, PPCA and white noise alone.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from bayes_stpca._arrays import Array, Namespace
from bayes_stpca.models.parts import Values
from bayes_stpca.targets.cells.marginal import Completed, MarginalTarget, white
from bayes_stpca.targets.cells.samples import SampleSpace
from bayes_stpca.targets.charts.coordinates import Coordinates, Point


class FeaturePrior(Protocol):
    """A pytree that says how independent features are distributed."""

    def variances(self, values: Values, xp: Namespace) -> tuple[Array, Array]:
        """Of a loading and of the noise: scalars, or one for each feature."""

    def mixed(self, log_ratios: Array, values: Values, xp: Namespace) -> tuple[Array, Array]:
        """By feature: its log density over the noise's, and the log odds that it has loadings."""

    def variables(self, probability: np.ndarray) -> dict[str, np.ndarray]:
        """What a draw reports, given those probabilities."""


class _Regressions(NamedTuple):
    """Of all features at once, which lie along the last axis."""

    as_noise: Array  # (d,) log densities without loadings.
    log_ratios: Array  # (d,) what loadings add to them.
    factor: list[Array]  # The rows of each Cholesky factor, from the diagonal on, with the data.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ByFeatureDensity:
    """The joint density of the observed cells, the scores and the hyper-parameters."""

    coordinates: Coordinates
    space: SampleSpace
    prior: FeaturePrior
    is_seen: Array  # (N, d) ones and zeros.
    centred: Array  # (N, d), and zero where missing.
    k: int = field(metadata={"static": True})

    def __call__(self, x: jax.Array) -> jax.Array:
        point = self.coordinates.unpack(x, jnp)
        as_noise, log_ratios, _ = self.regress(point, jnp)
        likelihood = as_noise + self.prior.mixed(log_ratios, point.values, jnp)[0]
        return likelihood.sum() + self.coordinates.log_prior(point)

    def regress(self, point: Point, xp: Namespace) -> _Regressions:
        """By elimination on whole rows of features, as LAPACK is slow on many small matrices."""
        (signal, noise) = self.prior.variances(point.values, xp)
        scales = self.space.scales(point, xp)
        columns = xp.hstack([self.space.free, self.space.scores(point)])
        p = self.space.free.shape[1]
        weighted = columns.T / scales
        is_score = np.arange(p + self.k) >= p
        # A loading is its prior sd times a standard normal, and a free coefficient has no prior.
        sds = xp.where(is_score[:, None], xp.sqrt(signal) if self.k else 1.0, 1.0) / xp.sqrt(noise)
        pulls = weighted @ self.centred * sds / xp.sqrt(noise)
        factor: list[Array] = []
        for i in range(p + self.k):
            products = weighted[i] * columns.T[i:] @ self.is_seen * sds[i] * sds[i:]
            row = xp.vstack([products[:1] + 1.0 * is_score[i], products[1:], pulls[i : i + 1]])
            for j, earlier in enumerate(factor):
                row = row - earlier[i - j] * earlier[i - j :]
            factor.append(row / xp.sqrt(row[0]))
        gains = [row[-1] ** 2 / 2 - xp.log(row[0]) for row in factor]
        squares = (1 / scales) @ self.centred**2
        logs = xp.log(scales) @ self.is_seen
        count = self.is_seen.sum(0)
        constant = (count - p) * math.log(2 * math.pi) + count * xp.log(noise) + logs
        as_noise = sum(gains[:p], -0.5 * (constant + squares / noise))
        return _Regressions(as_noise, sum(gains[p:], 0 * count), factor)


@dataclass(frozen=True, eq=False)
class ByFeatureTarget(MarginalTarget):
    """With the loadings, any inclusion pattern and the missing cells summed out."""

    prior: FeaturePrior

    @cached_property
    def density(self) -> ByFeatureDensity:  # type: ignore[override]
        return jax.device_put(self._plain)

    def complete(self, point: Point, rng: np.random.Generator | None) -> Completed:
        space = self._plain.space
        (_, log_ratios, factor) = self._plain.regress(point, np)
        (signal, noise) = self.prior.variances(point.values, np)
        p = space.free.shape[1]
        odds = self.prior.mixed(log_ratios, point.values, np)[1]
        included = probability = scipy.special.expit(odds)
        if rng is not None:
            included = rng.random(len(odds)) < probability
        coefficients = white(rng, (len(factor), len(odds)))
        for i, row in reversed([*enumerate(factor)]):
            if i == p - 1:
                coefficients[p:] *= included
            coefficients[i] = (
                coefficients[i] + row[-1] - (row[1:-1] * coefficients[i + 1 :]).sum(0)
            ) / row[0]
        loadings = np.sqrt(signal) * coefficients[p:] * (1 if p else included)
        sample, feature = self._cells
        fitted = space.free @ coefficients[:p] + space.scores(point) @ loadings
        variances = space.scales(point, np)[sample] * (noise + 0 * probability)[feature]
        cells = fitted[sample, feature] + np.sqrt(variances) * white(rng, sample.shape)
        return Completed(loadings, cells, self.prior.variables(probability))

    @cached_property
    def _cells(self) -> tuple[np.ndarray, ...]:
        return np.nonzero(self.observations.is_missing)

    @cached_property
    def _plain(self) -> ByFeatureDensity:
        observations = self.observations
        k = len(self.frame.norms)
        is_seen = 1.0 - observations.is_missing
        space = SampleSpace.of(observations, self.frame)
        centred = (observations.values - observations.offset) * is_seen
        return ByFeatureDensity(self.coordinates, space, self.prior, is_seen, centred, k)
