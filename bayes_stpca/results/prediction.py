"""Scores, signal and density of samples, given each kept draw of the loadings.

A sample is taken to be new in every respect: its subject, batch and class are unseen, so its scores
are standard normal a priori, and its noise scale is integrated out.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np
import scipy.special
import xarray as xr

from bayes_stpca._arrays import Array
from bayes_stpca._runtime import Result, parallel_map
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.base import Model
from bayes_stpca.models.levels import Level
from bayes_stpca.models.noise import Covariance
from bayes_stpca.models.target import batches
from bayes_stpca.results.draws import FlatDraws
from bayes_stpca.solvers.base import Solver
from bayes_stpca.solvers.sharing import group_shapes

# Any but the plainest model is worked out one draw at a time, so fewer are used: by the features.
_SINGLE_DRAWS = ((100, 1000), (math.inf, 120))
_NODES = np.linspace(-6, 6, 25)  # Of a log noise scale, in its posterior sds.


class Conditional(NamedTuple):
    """m samples given each of B draws. Their scores are a mixture of J normals, one for each node
    of the noise scale, and all are diagonal along the same axes."""

    log_density: np.ndarray  # (B, m), in the model's units.
    weights: np.ndarray  # (B, m, J)
    noise_scales: np.ndarray  # (B, m, J)
    centres: np.ndarray  # (B, m, J, k)
    variances: np.ndarray  # (B, m, J, k)
    axes: np.ndarray  # (B, k, k)

    @property
    def means(self) -> np.ndarray:
        """(B, m, k) of the scores."""
        return (self.weights[..., None] * self.centres).sum(2) @ self.axes.mT

    def draw(self, white: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """(B, m, k) scores, from as many standard normals and (B, m) uniforms."""
        node = (self.weights.cumsum(-1)[..., :-1] < uniform[..., None]).sum(-1)[..., None, None]
        centre, variance = (
            np.take_along_axis(np.broadcast_to(a, self.centres.shape), node, 2)[:, :, 0]
            for a in (self.centres, self.variances)
        )
        return (centre + np.sqrt(variance) * white) @ self.axes.mT


class Projection(NamedTuple):
    """All that m samples say of their scores under each of B draws, whatever the scores' prior.

    With r a sample less its baseline, and N the noise's covariance at a scale of one.
    """

    part: slice  # Which draws.
    baselines: np.ndarray  # (B, m, d), or what broadcasts to it.
    gram: np.ndarray  # (B, k, k) WᵀN⁻¹W.
    projected: np.ndarray  # (B, m, k) WᵀN⁻¹r.
    distance: np.ndarray  # (B, m) rᵀN⁻¹r.
    logdet: np.ndarray  # (B, 1) of 2πN.
    d: int
    spread: Array  # (B, 1) prior sd of a log noise scale, or zero.
    extra_noise: Array = 0.0  # (m,) that the baseline's uncertainty adds to the noise scale.
    extra_variance: Array = 0.0  # (m,) and to the scores' variance.

    def conditional(self, mean: Array = 0.0, variance: Array = 1.0) -> Conditional:
        """If the scores are N(mean, variance·I) a priori: (B, m, k) and (B, m), or broadcasting."""
        sizes, axes = np.linalg.eigh(self.gram)
        sizes, mean = sizes.clip(0)[:, None, None], (mean + np.zeros_like(self.projected)) @ axes
        along = self.projected @ axes
        distance = self.distance - (mean * (2 * along - sizes[:, 0] * mean)).sum(-1)
        along = (along - sizes[:, 0] * mean)[:, :, None]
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
            share, squares = np.exp(centre) / noise, unexplained(noise) / noise
            curvature = share / 2 * np.maximum(share * self.d, abs(squares - self.d)) + spread**-2
            step = (share * (squares - self.d) / 2 - centre / spread**2) / curvature
            centre = centre + step
            if np.abs(step * np.sqrt(curvature)).max() < 0.1:
                break
        nodes, width = centre + _NODES * curvature**-0.5, np.diff(_NODES)[0] * curvature**-0.5
        return nodes, np.log(width / spread / math.sqrt(2 * math.pi)) - (nodes / spread) ** 2 / 2


class Predictor:
    """Applies a fit's draws to samples that have the training data's features."""

    def __init__(
        self, model: Model, observations: Observations, tree: xr.DataTree, most: float = math.inf
    ) -> None:
        self.model, self.observations, d = model, observations, len(observations.scale)
        self._is_plain = model.noise.is_plain and model.is_exchangeable and not model.adjust
        if not self._is_plain:
            most = min(most, next(count for size, count in _SINGLE_DRAWS if d <= size))
        self.draws = FlatDraws.of(model, observations, tree, most)

    def noise(self, draw: int) -> Covariance:
        """One draw's noise. With several levels, draws of nearly one shape share their solvers."""
        solvers = [[solver(groups[draw])] for groups, solver in self._shared_solvers]
        values = self.draws.values_at(draw)
        return self.model.noise.covariance(values, self.observations.features, solvers)

    def over_draws(
        self, data: xr.DataArray, use: Callable[[Projection], Result], *, own_means: bool
    ) -> Iterator[Result]:
        """Apply `use` to the samples, about each draw's mean or with the mean integrated out."""
        observations, (count, k, d) = self.observations, self.draws.loadings.shape
        samples = observations.to_model_units(observations.features.flatten(data.values))
        if self._is_plain:
            project = partial(self._project_plain, samples - observations.offset, own_means)
            parts = batches(count, (k + 1) * max(d, len(samples)))
        else:
            columns, _ = observations.design.columns_of(data), self._shared_solvers
            project = partial(self._project_one, samples, columns, own_means)
            parts = (slice(i, i + 1) for i in range(count))
        return parallel_map(lambda part: use(project(part)), parts)

    def log_density(self, data: xr.DataArray, *, own_means: bool) -> np.ndarray:
        """(draws, m) log densities, in the data's units."""
        observations = self.observations
        slopes = observations.transformation.log_slope(observations.features.flatten(data.values))
        jacobian = slopes.sum(1) - np.log(observations.scale).sum()
        densities = self.over_draws(
            data, lambda p: p.conditional().log_density, own_means=own_means
        )
        return np.concatenate([*densities]) + jacobian

    def mean_scores(self, data: xr.DataArray) -> np.ndarray:
        """(m, k) posterior means."""
        sums = self.over_draws(data, lambda p: p.conditional().means.sum(0), own_means=False)
        return np.asarray(sum(sums)) / len(self.draws)

    def mean_signal(self, data: xr.DataArray) -> np.ndarray:
        """(m, d) posterior means of the samples without their noise, in the model's units."""

        def total(given: Projection) -> np.ndarray:
            means, loadings = given.conditional().means, self.draws.loadings[given.part]
            return given.baselines.sum(0) + np.tensordot(means, loadings, ((0, 2), (0, 1)))

        return np.asarray(sum(self.over_draws(data, total, own_means=False))) / len(self.draws)

    def draw(self, data: xr.DataArray, rng: np.random.Generator, *, signal: bool) -> np.ndarray:
        """(draws, m, k) scores, each to go with its draw's mean and loadings; or their signal."""
        white = rng.standard_normal((len(self.draws), len(data), self.model.n_components))
        uniform = rng.random(white.shape[:2])

        def draw(given: Projection) -> np.ndarray:
            scores = given.conditional().draw(white[given.part], uniform[given.part])
            return given.baselines + scores @ self.draws.loadings[given.part] if signal else scores

        return np.concatenate([*self.over_draws(data, draw, own_means=True)])

    def _project_plain(self, centred: np.ndarray, own_means: bool, part: slice) -> Projection:
        """Many draws at once, with no (B, m, d) array."""
        observations, loadings = self.observations, self.draws.loadings[part]
        (count, k, d), noise = loadings.shape, self.draws.values["noise_variance"][part, None, None]
        shifts = (self.draws.means[part] - observations.offset) * own_means
        projected = (loadings.reshape(-1, d) @ centred.T).reshape(count, k, len(centred))
        squares = (centred**2).sum(1) - 2 * shifts @ centred.T + (shifts**2).sum(1)[:, None]
        extra = (observations.center and not own_means) / len(observations.data)
        return Projection(
            part,
            (observations.offset + shifts)[:, None],
            loadings @ loadings.mT / noise,
            (projected - loadings @ shifts[..., None]).mT / noise,
            squares / noise[:, 0],
            d * np.log(2 * math.pi * noise[:, 0]),
            d,
            spread=0.0,
            extra_noise=extra,
            extra_variance=extra,
        )

    def _project_one(
        self, samples: np.ndarray, columns: np.ndarray, own_means: bool, part: slice
    ) -> Projection:
        draws, i, design = self.draws, part.start, self.observations.design
        loadings, scores, extra_noise, extra_variance = draws.loadings[i], draws.scores[i], 0.0, 0.0
        if own_means:
            baselines = draws.means[i][None]
            if self.model.adjust:
                baselines = baselines + columns[:, 1:] @ draws.adjustment(i)
        else:
            weights, covariance = design.regression(draws.noise_scales[i])
            extra_noise = (columns @ covariance * columns).sum(1)
            if self.model.score_prior.is_exchangeable:  # Then the scores' own mean integrates out.
                scores = design.to_samples(design.to_rows(scores))
                extra_variance = (
                    columns @ design.regression(np.ones(len(scores)))[1] * columns
                ).sum(1)
            baselines = columns @ (weights @ self.observations.values - weights @ scores @ loadings)
        residuals, (k, d) = samples - baselines, loadings.shape
        solved, logdet = self.noise(i).precision(np.vstack([loadings, residuals]))
        return Projection(
            part,
            baselines[None],
            (loadings @ solved[:k].T)[None],
            (solved[k:] @ loadings.T)[None],
            (residuals * solved[k:]).sum(1)[None],
            np.array([[logdet + d * math.log(2 * math.pi)]]),
            d,
            np.full((1, 1), self.model.noise.scales.new_spread(draws.values_at(i))),
            extra_noise,
            extra_variance,
        )

    @cached_property
    def _shared_solvers(self) -> list[tuple[np.ndarray, Callable[[int], Solver]]]:
        """By level: each draw's group of shapes, and a group's solver."""
        noise = self.model.noise
        if noise.is_white or not noise.levels.dim:
            return []
        return list(map(self._share, noise.levels.each))

    def _share(self, level: Level) -> tuple[np.ndarray, Callable[[int], Solver]]:
        shapes = {name: self.draws.values[name] for name in self.model.noise.shape_names(level)}
        logs = [np.log(v) if (v > 0).all() else v / (v.std() or 1) for v in shapes.values()]
        groups = group_shapes(np.reshape(logs, (len(logs), len(self.draws))).T)[0]

        @cache
        def solver(group: int) -> Solver:
            means = {name: values[groups == group].mean() for name, values in shapes.items()}
            return self.model.noise.solver(level, means, self.observations.features)

        return groups, solver
