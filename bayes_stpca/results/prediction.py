"""Scores, signal and density of samples, given each kept draw of the loadings.

A sample is taken to be new in every respect: its subject, batch and class are unseen, so its scores
are standard normal a priori, and its noise scale is integrated out. So are its missing cells, and
its censored ones within their bounds.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from bayes_stpca._runtime import Result, parallel_map
from bayes_stpca.data.censoring import censored_sides
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.base import Model
from bayes_stpca.models.levels import Level
from bayes_stpca.models.noise import Covariance
from bayes_stpca.results.bounds.chunks import WIDTH, Chunks
from bayes_stpca.results.bounds.propagation import Bounded, Terms
from bayes_stpca.results.draws import FlatDraws
from bayes_stpca.results.projection import Projection
from bayes_stpca.solvers.base import Solver
from bayes_stpca.solvers.sharing import group_shapes
from bayes_stpca.targets.base import batches
from bayes_stpca.targets.cells.conditional import GapNoise

# Any but the plainest model is worked out one draw at a time, so fewer are used: by the features.
_SINGLE_DRAWS = ((100, 1000), (math.inf, 120))
_REFACTORISED = 20_000  # Features with gaps times all features, up to which each draw has its own.


class _Batch(NamedTuple):
    values: np.ndarray  # (m, d) in the model's units, with any gaps filled.
    columns: np.ndarray  # (m, p) of the mean and of what is adjusted for.
    gaps: GapNoise | None  # Of the missing and the censored cells.
    bounds: tuple[Chunks, Terms] | None = None  # With the terms from which each draw starts.


class Predictor:
    """Applies a fit's draws to samples that have the training data's features."""

    def __init__(
        self,
        model: Model,
        observations: Observations,
        tree: xr.DataTree,
        most: float = math.inf,
        chunk_width: int = WIDTH,
    ) -> None:
        self._chunk_width = chunk_width
        self.model = model
        self.observations = observations
        d = len(observations.scale)
        is_plain = model.noise.is_plain and model.is_exchangeable and not model.adjust
        self._is_plain = is_plain and not observations.has_gaps
        if not self._is_plain:
            most = min(most, next(count for size, count in _SINGLE_DRAWS if d <= size))
        self.draws = FlatDraws.of(model, observations, tree, most)
        self._last: tuple[xr.DataArray, _Batch] | None = None  # Factorising gaps is dear.

    def noise(self, draw: int) -> Covariance:
        """One draw's noise. With several levels, draws of nearly one shape share their solvers."""
        solvers = [[solver(groups[draw])] for groups, solver in self._shared_solvers]
        values = self.draws.values_at(draw)
        return self.model.noise.covariance(values, self.observations.features, solvers)

    def over_draws(
        self, data: xr.DataArray, use: Callable[[Projection], Result], *, own_means: bool
    ) -> Iterator[Result]:
        """Apply `use` to the samples, about each draw's mean or with the mean integrated out."""
        (count, k, d) = self.draws.loadings.shape
        samples = self._samples(data)
        if self._is_plain and samples.gaps is None:
            project = partial(
                self._project_plain, samples.values - self.observations.offset, own_means
            )
            parts = batches(count, (k + 1) * max(d, len(data)))
        else:
            project = partial(self._project_one, samples, own_means)
            parts = (slice(i, i + 1) for i in range(count))
        return parallel_map(lambda part: use(project(part)), parts)

    def log_density(self, data: xr.DataArray, *, own_means: bool) -> np.ndarray:
        """(draws, m) log densities in the data's units, with the probability of any bounds."""
        observations = self.observations
        given = self.observations.features.flatten(data.values)
        slopes = observations.transformation.log_slope(given) - np.log(observations.scale)
        jacobian = slopes.sum(1, where=~np.isnan(given) & (self._sides(data) == 0))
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
            means = given.conditional().means
            loadings = self.draws.loadings[given.part]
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

    def cells(self, data: xr.DataArray, rng: np.random.Generator | None) -> np.ndarray:
        """(draws, M) hidden cells in the model's units; without `rng`, each draw's means.

        The cells of a sample that has censored ones are each drawn from their own marginal.
        """
        samples = self._samples(data)
        count = len(self.draws)
        streams = [None] * count if rng is None else rng.spawn(count)
        return np.array(
            [*parallel_map(lambda i: self._cells(samples, i, streams[i]), range(count))]
        )

    def unknown_counts(self, data: xr.DataArray) -> np.ndarray:
        """(m,) hidden cells, less the number of observed ones that their bounds are worth."""
        samples = self._samples(data)
        known = np.zeros(len(data))
        if samples.gaps is None:
            return known
        if bounded := self._project_bounded(samples, True, slice(0, 1))[1]:
            bounded.count_known(known)
        return samples.gaps.is_missing.sum(1) - known

    def _cells(self, samples: _Batch, i: int, rng: np.random.Generator | None) -> np.ndarray:
        given, bounded = self._project_bounded(samples, True, slice(i, i + 1))
        noise = self.noise(i)
        conditional = given.conditional()
        gaps = self._gaps_at(samples, noise)
        scores = conditional.means
        scales = np.ones(given.distance.shape)
        if rng is not None:
            uniform = rng.random(scales.shape)
            scores = conditional.draw(rng.standard_normal(scores.shape), uniform)
            scales = conditional.noise_scale(uniform)
        residuals = samples.values - given.baselines[0] - scores[0] @ self.draws.loadings[i]
        cells = samples.values[gaps.is_missing]
        if bounded is None or bounded.count < gaps.is_missing.any(1).sum():
            cells += gaps.steps(residuals, noise, scales[0], rng)
        if bounded is not None:
            bounded.fill(cells, scales[0], rng)
        return cells

    def _sides(self, data: xr.DataArray) -> np.ndarray:
        return self.observations.features.flatten(censored_sides(data))

    def _samples(self, data: xr.DataArray) -> _Batch:
        """With any gaps filled as the first draw expects them to be."""
        observations = self.observations
        _ = self._shared_solvers
        values = observations.to_model_units(observations.features.flatten(data.values))
        columns = observations.design.columns_of(data)
        sides = self._sides(data)
        is_missing = np.isnan(values) | (sides != 0)
        if not is_missing.any():
            return _Batch(values, columns, None)
        if self._last is None or self._last[0] is not data:
            gaps = GapNoise.of(is_missing, self.noise(0), observations.sites.category)
            samples = _Batch(np.where(is_missing, observations.offset, values), columns, gaps)
            samples.values[is_missing] = self._cells(samples, 0, None)
            if sides.any():
                chunks = Chunks.of(gaps, sides, values, self._chunk_width)
                samples = samples._replace(bounds=(chunks, Terms.flat(chunks)))
                first = self._project_bounded(samples, True, slice(0, 1))[1]
                assert first is not None
                samples = samples._replace(bounds=(chunks, first.terms))
            self._last = data, samples
        return self._last[1]

    def _gaps_at(self, samples: _Batch, noise: Covariance) -> GapNoise:
        """Large data fix the noise so well that the first draw's factors serve for all."""
        assert samples.gaps is not None
        is_missing = samples.gaps.is_missing
        if noise.is_white or is_missing.any(0).sum() * is_missing.shape[1] <= _REFACTORISED:
            return GapNoise.of(is_missing, noise, self.observations.sites.category)
        return samples.gaps

    def _project_plain(self, centred: np.ndarray, own_means: bool, part: slice) -> Projection:
        """Many draws at once, with no (B, m, d) array."""
        observations = self.observations
        loadings = self.draws.loadings[part]
        (count, k, d) = loadings.shape
        noise = self.draws.values["noise_variance"][part, None, None]
        shifts = (self.draws.means[part] - observations.offset) * own_means
        projected = (loadings.reshape(-1, d) @ centred.T).reshape(count, k, len(centred))
        squares = (centred**2).sum(1) - 2 * shifts @ centred.T + (shifts**2).sum(1)[:, None]
        extra = (observations.center and not own_means) / len(observations.data)
        return Projection(
            part,
            (observations.offset + shifts)[:, None],
            (loadings @ loadings.mT / noise)[:, None],
            (projected - loadings @ shifts[..., None]).mT / noise,
            squares / noise[:, 0],
            d * np.log(2 * math.pi * noise[:, 0]),
            np.array([[d]]),
            spread=0.0,
            extra_noise=extra,
            extra_variance=extra,
        )

    def _project_one(self, samples: _Batch, own_means: bool, part: slice) -> Projection:
        return self._project_bounded(samples, own_means, part)[0]

    def _project_bounded(
        self, samples: _Batch, own_means: bool, part: slice
    ) -> tuple[Projection, Bounded | None]:
        """Under one draw, with the posterior of the censored samples' cells."""
        draws = self.draws
        i = part.start
        design = self.observations.design
        columns = samples.columns
        loadings = draws.loadings[i]
        scores = draws.scores[i]
        extra_noise = 0.0
        extra_variance = 0.0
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
            baselines = columns @ (weights @ draws.data_at(i) - weights @ scores @ loadings)
        residuals = samples.values - baselines
        (k, d) = loadings.shape
        noise = self.noise(i)
        solved, logdet = noise.precision(np.vstack([loadings, residuals]))
        whole = Projection(
            part,
            baselines[None],
            (loadings @ solved[:k].T)[None, None],
            (solved[k:] @ loadings.T)[None],
            (residuals * solved[k:]).sum(1)[None],
            np.array([[logdet + d * math.log(2 * math.pi)]]),
            np.array([[d]]),
            np.full((1, 1), self.model.noise.scales.new_spread(draws.values_at(i))),
            extra_noise,
            extra_variance,
        )
        if samples.gaps is None:
            return whole, None
        gaps = self._gaps_at(samples, noise)
        (sample, feature) = np.nonzero(gaps.is_missing)
        white = gaps.whiten(np.column_stack([solved[:k, feature].T, solved[k + sample, feature]]))
        observed = whole.without(gaps, white)
        if samples.bounds is None:
            return observed, None
        # Given the observed cells, the hidden ones have the mean a + Bz at the scores z.
        lines = gaps.whiten(white, transposed=True)
        lines[:, k] = samples.values[gaps.is_missing] - lines[:, k]
        chunks, start = samples.bounds
        bounded = Bounded.solve(observed, chunks.under(gaps), chunks.gather(lines), start)
        return bounded.added_to(observed), bounded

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
