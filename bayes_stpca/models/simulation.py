"""The one simulator of a model: from its priors, or from given loadings, to samples."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from bayes_stpca.data.observations import Observations
from bayes_stpca.models import priors
from bayes_stpca.models.base import Model


class Simulated(NamedTuple):
    """m samples with the truth behind them, in the model's units and about a mean of zero."""

    values: Mapping[str, float]  # Every hyper-parameter, by its flat name.
    loadings: np.ndarray  # (k, d)
    scores: np.ndarray  # (m, k)
    noise_scales: np.ndarray  # (m,)
    noise: np.ndarray  # (m, d), scaled by those.
    samples: xr.DataArray  # (m,) with the coordinates of the given samples that they stand for.
    contrasts: np.ndarray  # (n, k) the scores less what the mean and any adjustment would remove.

    @property
    def signal(self) -> np.ndarray:
        """(m, d) VWᵀ."""
        return self.scores @ self.loadings


def draw_prior(
    model: Model, observations: Observations, count: int, rng: np.random.Generator
) -> Simulated:
    """`count` samples from the priors of a resolved model."""
    values = priors.draw(model.hyperparameters(), rng)
    loadings = model.loading_prior.draw(values, observations.features, rng)
    loadings = model.score_prior.mix(loadings, rng)
    return draw_samples(model, observations, values, loadings, count, rng)


def draw_samples(
    model: Model,
    observations: Observations,
    values: Mapping[str, float],
    loadings: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> Simulated:
    """`count` samples given the hyper-parameters and the (k, d) loadings.

    The samples take their design from the given ones in turn, and every effect is drawn afresh.
    """
    total = len(observations.data)
    positions = np.arange(count) % total
    samples = observations.data.coords.to_dataset()["sample"]
    # The effects need the whole design: its first few samples may all be of one class.
    whole = samples.isel(sample=np.arange(max(count, total)) % total)
    scores = model.score_prior.draw(values, whole, rng)[:count]
    scales = model.noise.scales.draw(values, count, rng)
    covariance = model.noise.covariance(values, observations.features)
    noise = np.sqrt(scales)[:, None] * covariance.draw(rng, (count, loadings.shape[1]))
    contrasts = _contrasts(scores, observations.design.columns[positions])
    return Simulated(values, loadings, scores, scales, noise, whole[:count], contrasts)


def _contrasts(scores: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """(m, k) scores in an orthonormal basis of all that is orthogonal to the (m, p) columns."""
    if not columns.size:
        return scores
    axes, lengths, _ = np.linalg.svd(columns, full_matrices=False)
    axes = axes[:, lengths > 1e-8 * lengths[0]]
    # Householder's QR of both puts the rest of the scores, as a triangle, after the columns.
    p = axes.shape[1]
    triangle = np.linalg.qr(np.hstack([axes, scores])).R[p:, p:]
    return np.pad(triangle, ((0, len(scores) - p - len(triangle)), (0, 0)))
