"""gsPPCA's density with the loadings and the inclusion pattern summed out.

Given the scores V, a column of X is ω·N(0, aVVᵀ + σ²D) + (1 − ω)·N(0, σ²D).
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from bayes_stpca._arrays import Array, Namespace
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.base import Model
from bayes_stpca.models.draws import Draws
from bayes_stpca.models.gsppca.model import INCLUSION
from bayes_stpca.models.parts import Values
from bayes_stpca.models.priors import Parameters
from bayes_stpca.targets.base import Job, Target, Targets, batches, split
from bayes_stpca.targets.cells.by_feature import ByFeatureTarget
from bayes_stpca.targets.charts.coordinates import ChartedScores, Coordinates, Point, chart_around
from bayes_stpca.targets.gsppca.pilot import find_modes, mixture


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MixtureDensity:
    """The joint density of the data, the scores and the hyper-parameters."""

    coordinates: Coordinates
    rows: Array  # The data in the chart's basis.
    squares: Array  # Theirs, for each weight.
    size: Array  # n

    def __call__(self, x: jax.Array) -> jax.Array:
        point = self.coordinates.unpack(x, jnp)
        d = self.rows.shape[1]
        _, weights, removed, logdet = point.weighted
        noise = point.values["noise_variance"]
        log_ratios = _condition(point, self.rows, jnp)[0]
        likelihood = mixture(log_ratios, point.values["inclusion_rate"], jnp)[0].sum()
        total = weights @ self.squares - jnp.sum((removed.T @ self.rows) ** 2)
        likelihood -= 0.5 * (
            d * (self.size * jnp.log(2 * math.pi * noise) + logdet) + total / noise
        )
        return likelihood + self.coordinates.log_prior(point)


def _condition(point: Point, rows: Array, xp: Namespace) -> tuple[Array, Array, Array]:
    """By feature: the log likelihood ratio of inclusion, and loadings as root·(mean + white).

    With LLᵀ = I + (a/σ²)·VᵀPV, an included feature x has loadings with the (..., k, k) root
    √a·L⁻ᵀ and the (..., k, d) mean m = rootᵀVᵀPx/σ². Its (..., d) log ratio is ‖m‖²/2 − log|L|.
    """
    variance, noise = (
        xp.asarray(point.values[k])[..., None, None] for k in ("loading_variance", "noise_variance")
    )
    lower = xp.linalg.cholesky(xp.eye(point.scores.shape[-1]) + variance / noise * point.gram)
    root = xp.sqrt(variance) * xp.linalg.inv(lower).mT
    means = (point.weighted.scores[..., : len(rows), :] @ root / noise).mT @ rows
    logdet = xp.log(xp.diagonal(lower, axis1=-2, axis2=-1)).sum(-1, keepdims=True)
    return (means**2).sum(-2) / 2 - logdet, root, means


def mixture_targets(model: Model, observations: Observations) -> Targets:
    """Search for the modes, and chart the scores around each."""
    parameters = Parameters.of(model.hyperparameters())
    modes = find_modes(model, observations, parameters)
    targets: list[Target] = []
    for pilot, share in modes.shares():
        charted = chart_around(model, observations, parameters, pilot, share)
        if observations.has_gaps:
            targets.append(_MixtureWithGaps(*charted, observations, _MixedFeatures()))
        else:
            targets.append(MixtureTarget(*charted, pilot.frame.project(observations.rows)))
    return Targets(targets, modes.names, modes.problems)


@dataclass(frozen=True, eq=False)
class MixtureTarget(ChartedScores, Target):  # type: ignore[override]
    """The posterior of the scores and the hyper-parameters."""

    rows: np.ndarray  # The data in the chart's basis.

    @cached_property
    def density(self) -> MixtureDensity:  # type: ignore[override]
        squares = self.squares(self.rows)
        n = np.float64(len(self.frame.basis))
        return jax.device_put(MixtureDensity(self.coordinates, self.rows, squares, n))

    def centre(self, mode: np.ndarray) -> Draws:
        return next(self._complete(mode[None], None))

    def estimate(self, centre: Draws) -> Draws:
        return _selected(centre)

    def jobs(self, points: np.ndarray) -> list[Job]:
        parts = split(np.arange(len(points)))
        return [Job(part, partial(self._complete, points[part])) for part in parts]

    def _complete(self, points: np.ndarray, rng: np.random.Generator | None) -> Iterator[Draws]:
        for part in batches(len(points), len(self.frame.norms) * self.rows.shape[1]):
            point = self.coordinates.unpack(points[part].astype(float, copy=False))
            log_ratios, root, means = _condition(point, self.rows, np)
            odds = mixture(log_ratios, np.asarray(point.values["inclusion_rate"])[..., None])[1]
            probability = scipy.special.expit(odds)
            included = probability
            if rng is not None:
                included = rng.random(probability.shape) < probability
                means += rng.standard_normal(means.shape)
            draws = self.draws(point, root @ means * included[:, None], rng)
            yield draws._replace(variables={**draws.variables, INCLUSION.name: probability})


class _MixedFeatures(NamedTuple):
    """gsPPCA's `FeaturePrior`."""

    def variances(self, values: Values, xp: Namespace) -> tuple[Array, Array]:
        return values["loading_variance"], values["noise_variance"]

    def mixed(self, log_ratios: Array, values: Values, xp: Namespace) -> tuple[Array, Array]:
        return mixture(log_ratios, values["inclusion_rate"], xp)

    def variables(self, probability: np.ndarray) -> dict[str, np.ndarray]:
        return {INCLUSION.name: probability}


class _MixtureWithGaps(ByFeatureTarget):
    def estimate(self, centre: Draws) -> Draws:
        return _selected(centre)


def _selected(centre: Draws) -> Draws:
    """The features that are more likely in than out, with exact zeros for the others."""
    probability = centre.variables[INCLUSION.name][:, None]
    return centre._replace(loadings=centre.loadings * (probability > 0.5) / probability.clip(0.5))
