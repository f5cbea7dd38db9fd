"""Scores, signal and density of samples, given each kept draw of the loadings."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bayes_stpca._runtime import parallel_map
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.base import Model
from bayes_stpca.models.noise import Noise
from bayes_stpca.models.target import batches
from bayes_stpca.results.layout import flat_loadings, hyperparameter_values, with_loadings

# Smooth noise is factorised anew for each draw, so fewer are used: by the number of features.
_SMOOTH_DRAWS = ((100, 1000), (math.inf, 120))


class Conditional(NamedTuple):
    """m samples given each of B draws, with the samples' scores integrated out."""

    part: slice  # Which draws.
    means: np.ndarray  # (B, m, k) of the scores.
    covariance: np.ndarray  # (B, k, k) of the scores.
    distance: np.ndarray  # (B, m) squared Mahalanobis distance of the samples.
    logdet: np.ndarray  # (B, 1) of their covariance.


class Predictor:
    """The draws that hold loadings, as flat arrays."""

    def __init__(
        self, model: Model, observations: Observations, tree: xr.DataTree, most: float = math.inf
    ) -> None:
        self.model, self.observations = model, observations
        features, d = observations.features, len(observations.scale)
        if not model.has_white_noise:
            most = min(most, next(count for size, count in _SMOOTH_DRAWS if d <= size))
        draws = with_loadings(tree)
        stride = max(math.ceil(draws.sizes["chain"] * draws.sizes["draw"] / most), 1)
        self.draws = draws = draws.isel(draw=slice(None, None, stride))
        self.shape = (draws.sizes["chain"], draws.sizes["draw"])
        self.count = math.prod(self.shape)
        self.values = {k: v.ravel() for k, v in hyperparameter_values(model, draws).items()}
        self.loadings = flat_loadings(draws, features).reshape(self.count, model.n_components, d)
        self.means = features.flatten(draws["mean"].values).reshape(self.count, d)

    def noise(self, draw: int) -> Noise:
        """The noise of one draw."""
        values = {name: float(value[draw]) for name, value in self.values.items()}
        return Noise.of(values, self.model.noise_solver(values, self.observations.sites))

    def over_draws(
        self, samples: np.ndarray, use: Callable[[Conditional], Any], *, own_means: bool
    ) -> Iterator[Any]:
        """Apply `use` to (m, d) scaled samples, about each draw's mean or the training mean."""
        centred, (_, k, d) = samples - self.observations.offset, self.loadings.shape
        if self.model.has_white_noise:
            parts = batches(self.count, (k + 1) * max(d, len(samples)))
        else:
            parts = (slice(i, i + 1) for i in range(self.count))
        return parallel_map(lambda part: use(self._condition(centred, part, own_means)), parts)

    def log_density(self, samples: np.ndarray, *, own_means: bool) -> np.ndarray:
        """(draws, m) log densities, in the data's units.

        Without `own_means` the mean is integrated out, which widens the covariance by 1 + 1/N.
        """
        observations, d = self.observations, samples.shape[1]
        width = 1 + (observations.center and not own_means) / len(observations.data)
        constant = d * math.log(2 * math.pi * width) + 2 * np.log(observations.scale).sum()

        def density(given: Conditional) -> np.ndarray:
            return -0.5 * (constant + given.logdet + given.distance / width)

        return np.concatenate([*self.over_draws(samples, density, own_means=own_means)])

    def mean_scores(self, samples: np.ndarray) -> np.ndarray:
        """(m, k) posterior means."""
        sums = self.over_draws(samples, lambda given: given.means.sum(0), own_means=False)
        return np.asarray(sum(sums)) / self.count

    def mean_signal(self, samples: np.ndarray) -> np.ndarray:
        """(m, d) posterior means of the samples without their noise."""

        def total(given: Conditional) -> np.ndarray:
            return np.tensordot(given.means, self.loadings[given.part], ((0, 2), (0, 1)))

        sums = self.over_draws(samples, total, own_means=False)
        return self.observations.offset + sum(sums) / self.count

    def draw_scores(self, samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """(draws, m, k), each to go with its draw's mean and loadings."""
        white = rng.standard_normal((self.count, len(samples), self.model.n_components))

        def draw(given: Conditional) -> np.ndarray:
            return given.means + white[given.part] @ np.linalg.cholesky(given.covariance).mT

        return np.concatenate([*self.over_draws(samples, draw, own_means=True)])

    def _condition(self, centred: np.ndarray, part: slice, own_means: bool) -> Conditional:
        loadings = self.loadings[part]
        count, k, d = loadings.shape
        shifts = (self.means[part] - self.observations.offset) * own_means
        if self.model.has_white_noise:
            noise = self.values["noise_variance"][part, None, None]
            gram, logdet = loadings @ loadings.mT / noise, d * np.log(noise[:, 0])
            projected = (loadings.reshape(-1, d) @ centred.T).reshape(count, k, len(centred))
            projected = (projected - loadings @ shifts[..., None]) / noise
            squares = (centred**2).sum(1) - 2 * shifts @ centred.T + (shifts**2).sum(1)[:, None]
            distance = squares / noise[:, 0]
        else:
            residuals = centred - shifts
            solved, logdet = self.noise(part.start).precision(np.vstack([loadings[0], residuals]))
            gram, projected = loadings @ solved[:k].T, loadings @ solved[k:].T
            distance = (residuals * solved[k:]).sum(1)[None]
        precision = np.eye(k) + gram
        covariance = np.linalg.inv(precision)
        means = covariance @ projected
        logdet = logdet + np.linalg.slogdet(precision)[1][:, None]
        return Conditional(
            part, means.mT, covariance, distance - (means * projected).sum(1), logdet
        )
