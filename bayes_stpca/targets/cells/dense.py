"""StPCA's missing cells, integrated out with dense matrices. It is exact, and for small data.

Given the scores, a level's cells are Gaussian with the precision

    Q = (P − Σ aⱼaⱼᵀ) ⊗ N⁻¹ + Σ aⱼaⱼᵀ ⊗ (N + sⱼK)⁻¹,

where P is the noise's precision between samples and aⱼ is a principal direction of the scores. So
the integral over the missing cells m is the complete density at any fill X, times
(2π)^(M/2) |Qₘₘ|^(−1/2) exp(½ gᵀQₘₘ⁻¹g) with g = (QX)ₘ.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

from bayes_stpca._arrays import Array, Namespace
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.kernels import Kernel
from bayes_stpca.models.levels import Level
from bayes_stpca.targets.cells.marginal import Completed, MarginalTarget, white
from bayes_stpca.targets.cells.samples import SampleSpace
from bayes_stpca.targets.charts.coordinates import Coordinates, Point
from bayes_stpca.targets.stpca.likelihood import Block, Problem, variances


def cost(problem: Problem) -> float:
    """About the operations in one factorisation of everything."""
    is_missing = problem.observations.is_missing
    return sum(
        (problem.k + 1.0) * len(block.sites) ** 3 + float(is_missing[:, block.positions].sum()) ** 3
        for block in problem.blocks
    )


class _DenseDirections(NamedTuple):
    """The scores, as every level's precision needs them."""

    s: Array  # (k,)
    axes: Array  # (k, k)
    weighted: Array  # (N, k) the aⱼ.
    rest: Array  # (N, N) P − Σ aⱼaⱼᵀ.

    @classmethod
    def of(cls, point: Point, space: SampleSpace, xp: Namespace) -> "_DenseDirections":
        weights = 1 / space.scales(point, xp)
        scores = space.scores(point)
        tilted = weights[:, None] * space.free
        precision = xp.diag(weights) - tilted @ xp.linalg.inv(space.free.T @ tilted) @ tilted.T
        s, axes = xp.linalg.eigh(scores.T @ precision @ scores)
        weighted = precision @ scores @ (axes / xp.sqrt(s))
        return cls(s, axes, weighted, precision - weighted @ weighted.T)


class _LevelConditional(NamedTuple):
    """One level at one point."""

    log_likelihood: Array  # Of its observed cells, but for the noise scales' determinant.
    root: Array  # Qₘₘ's lower Cholesky factor.
    pull: Array  # root⁻¹ g.
    signal: Array  # K
    inverses: list[Array]  # Of N, and of each N + sⱼK.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _DenseLevel:
    centred: Array  # (N, features), with any fill.
    of_sample: Array  # (M, N) and (M, features) indicators, whose products beat XLA's scatters.
    of_feature: Array
    points: Array
    same: Array  # Whether two features share a category.
    nugget_ratio: Array
    level: Level = field(metadata={"static": True})
    kernel: Kernel = field(metadata={"static": True})  # With its numbers blanked.
    names: tuple[str, ...] = field(metadata={"static": True})

    @classmethod
    def of(cls, block: Block, observations: Observations) -> "_DenseLevel":
        centred = (observations.values - observations.offset)[:, block.positions]
        cells = np.nonzero(observations.is_missing[:, block.positions])
        sites = block.sites
        indicators = (np.eye(size)[at] for size, at in zip(centred.shape, cells, strict=True))
        blank = block.kernel.with_values(dict.fromkeys(block.kernel.hyperparameters(), 1.0))
        same = sites.category[:, None] == sites.category
        ratio = block.nugget_ratio
        return cls(centred, *indicators, sites.points, same, ratio, block.level, blank, sites.names)  # type: ignore[call-arg, arg-type]

    def given(
        self, point: Point, directions: _DenseDirections, n: int, xp: Namespace
    ) -> _LevelConditional:
        """With n contrasts."""
        linalg = (scipy if xp is np else jax.scipy).linalg
        d = self.centred.shape[1]
        shape = self.level.own(point.values, self.kernel.shape_parameters())
        correlation = self.kernel.correlation(shape, self.names, xp)
        eye = xp.eye(d)
        r = correlation.between(self.points, self.points) * self.same if correlation else eye
        v = variances(point.values, self.level, self.nugget_ratio)
        signal = v.signal * r + v.nugget * eye
        noise = v.smooth * r + v.noise * eye
        terms = [(noise, directions.rest, n - len(directions.s))] + [
            (noise + s * signal, xp.outer(a, a), 1)
            for s, a in zip(directions.s, directions.weighted.T, strict=True)
        ]
        half_logdet = product = block = 0.0
        inverses = []
        for covariance, between, count in terms:
            lower = xp.linalg.cholesky(covariance)
            inverses.append(inverse := linalg.cho_solve((lower, True), eye))
            half_logdet += count * xp.log(xp.diag(lower)).sum()
            product += between @ self.centred @ inverse
            block += (self.of_sample @ between @ self.of_sample.T) * (
                self.of_feature @ inverse @ self.of_feature.T
            )
        root = xp.linalg.cholesky(block)
        slope = (self.of_sample @ product * self.of_feature).sum(1)
        pull = linalg.solve_triangular(root, slope, lower=True)
        constant = (n * d - len(slope)) * math.log(2 * math.pi)
        squares = xp.sum(product * self.centred) - pull @ pull
        total = -0.5 * (constant + squares) - half_logdet - xp.log(xp.diag(root)).sum()
        return _LevelConditional(total, root, pull, signal, inverses)


class DenseDensity(NamedTuple):
    """The joint density of the observed cells, the scores and the hyper-parameters."""

    coordinates: Coordinates
    space: SampleSpace
    levels: tuple[_DenseLevel, ...]

    def __call__(self, x: jax.Array) -> jax.Array:
        point = self.coordinates.unpack(x, jnp)
        directions = _DenseDirections.of(point, self.space, jnp)
        n = self.space.lift.shape[1]
        total = self.coordinates.log_prior(point)
        for level in self.levels:
            total += level.given(point, directions, n, jnp).log_likelihood
            total -= level.centred.shape[1] * point.weighted.logdet / 2
        return total


@dataclass(frozen=True, eq=False)
class DenseTarget(MarginalTarget):
    """With the loadings and the missing cells integrated out."""

    blocks: tuple[Block, ...]

    @cached_property
    def density(self) -> DenseDensity:  # type: ignore[override]
        return jax.device_put(self._plain)

    def complete(self, point: Point, rng: np.random.Generator | None) -> Completed:
        _, space, levels = self._plain
        directions = _DenseDirections.of(point, space, np)
        is_missing = self.observations.is_missing
        filled = np.empty(is_missing.shape)
        columns = np.empty((len(directions.s), len(is_missing.T)))
        for block, level in zip(self.blocks, levels, strict=True):
            _, root, pull, signal, inverses = level.given(
                point, directions, space.lift.shape[1], np
            )
            steps = np.linalg.solve(root.T, white(rng, pull.shape) - pull)
            completed = level.centred + level.of_sample.T * steps @ level.of_feature
            filled[:, block.positions] = completed
            for j, (s, inverse) in enumerate(zip(directions.s, inverses[1:], strict=True)):
                gain = np.sqrt(s) * signal @ inverse
                sizes, axes = np.linalg.eigh(
                    signal - np.sqrt(s) * gain @ signal
                )  # May be singular.
                spread = axes @ (np.sqrt(sizes.clip(0)) * white(rng, sizes.shape))
                columns[j, block.positions] = (
                    gain @ (directions.weighted[:, j] @ completed) + spread
                )
        return Completed(directions.axes @ columns, filled[is_missing], {})

    @cached_property
    def _plain(self) -> DenseDensity:
        levels = tuple(_DenseLevel.of(block, self.observations) for block in self.blocks)
        return DenseDensity(self.coordinates, SampleSpace.of(self.observations, self.frame), levels)
