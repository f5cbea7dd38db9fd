"""gsPPCA's density with the loadings and the inclusion pattern summed out.

Given the scores V, a column of X is ω·N(0, aVVᵀ + σ²I) + (1 − ω)·N(0, σ²I).
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from bayes_stpca.models.coordinates import ChartedScores, Coordinates
from bayes_stpca.models.gsppca.pilot import find_modes, mixture
from bayes_stpca.models.priors import Parameters
from bayes_stpca.models.target import Draws, Job, Target, Targets, batches, split


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MixtureDensity:
    """The joint density of the data, the scores and the hyper-parameters."""

    coordinates: Coordinates
    rows: Any  # The data in the chart's basis.
    total: Any  # ‖X‖²
    size: Any  # nd

    def __call__(self, x: jax.Array) -> jax.Array:
        parameters, chart, _ = self.coordinates
        scalars, z = jnp.split(x, [len(parameters)])
        scores, values = chart.scores(z, jnp), parameters.values(scalars, jnp)
        log_ratios = _condition(scores, values, self.rows, jnp)[0]
        noise = values["noise_variance"]
        likelihood = mixture(log_ratios, values["inclusion_rate"], jnp)[0].sum()
        likelihood -= 0.5 * (self.size * jnp.log(2 * math.pi * noise) + self.total / noise)
        return likelihood + self.coordinates.log_prior(scalars, z, scores)


def _condition(scores: Any, values: Mapping[str, Any], rows: Any, xp: Any) -> tuple[Any, Any, Any]:
    """By feature: the log likelihood ratio of inclusion, and loadings as root·(mean + white)."""
    variance, noise = (
        xp.asarray(values[k])[..., None, None] for k in ("loading_variance", "noise_variance")
    )
    lower = xp.linalg.cholesky(xp.eye(scores.shape[-1]) + variance / noise * (scores.mT @ scores))
    root = xp.sqrt(variance) * xp.linalg.inv(lower).mT
    means = (scores[..., : len(rows), :] @ root / noise).mT @ rows
    logdet = xp.log(xp.diagonal(lower, axis1=-2, axis2=-1)).sum(-1, keepdims=True)
    return (means**2).sum(-2) / 2 - logdet, root, means


def mixture_targets(rows: np.ndarray, k: int, parameters: Parameters) -> Targets:
    """Search for the modes, and chart the scores around each."""
    modes = find_modes(rows, k, parameters)
    targets: list[Target] = [
        MixtureTarget(parameters, x, frame, frame.anchors, share, frame.basis.T @ rows)
        for (x, _, frame, _), share in modes.shares()
    ]
    return Targets(targets, modes.names, modes.problems)


@dataclass(frozen=True, eq=False)
class MixtureTarget(ChartedScores, Target):  # type: ignore[override]
    """The posterior of the scores and the hyper-parameters."""

    rows: np.ndarray  # The data in the chart's basis.

    @cached_property
    def density(self) -> MixtureDensity:  # type: ignore[override]
        size = np.float64(len(self.frame.basis) * self.rows.shape[1])
        total = np.sum(self.rows**2)
        return jax.device_put(MixtureDensity(self.coordinates, self.rows, total, size))

    def centre(self, mode: np.ndarray) -> Draws:
        return next(self._complete(mode[None], None))

    def estimate(self, centre: Draws) -> Draws:
        """The features that are more likely in than out, with exact zeros for the others."""
        probability = centre.by_feature["inclusion_probability"][:, None]
        return centre._replace(
            loadings=centre.loadings * (probability > 0.5) / probability.clip(0.5)
        )

    def jobs(self, points: np.ndarray) -> list[Job]:
        parts = split(np.arange(len(points)))
        return [Job(part, partial(self._complete, points[part])) for part in parts]

    def _complete(self, points: np.ndarray, rng: np.random.Generator | None) -> Iterator[Draws]:
        for part in batches(len(points), len(self.frame.norms) * self.rows.shape[1]):
            scores, values = self.scores(points[part]), self.values(points[part])
            log_ratios, root, means = _condition(scores, values, self.rows, np)
            odds = mixture(log_ratios, np.asarray(values["inclusion_rate"])[..., None])[1]
            included = probability = scipy.special.expit(odds)
            if rng is not None:
                included = rng.random(probability.shape) < probability
                means += rng.standard_normal(means.shape)
            loadings = root @ means * included[:, None]
            yield Draws(
                values, self.to_rows(scores, rng), loadings, {"inclusion_probability": probability}
            )
