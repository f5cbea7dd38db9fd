"""StPCA's fast density, the table that it checks, and the exact draws of the loadings."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayes_stpca._errors import InputError
from bayes_stpca._runtime import Progress, compiled, parallel_map
from bayes_stpca.models.chart import Chart, ChartedScores
from bayes_stpca.models.priors import Parameters
from bayes_stpca.models.stpca.likelihood import (
    Problem,
    direct_forms,
    log_likelihood,
    principal,
    taus,
    variances,
)
from bayes_stpca.models.stpca.pilot import find_pilot
from bayes_stpca.models.target import TABLE_TOLERANCE, Draws, Job, Review, Target, batches, split
from bayes_stpca.solvers.base import Smoother
from bayes_stpca.solvers.table import Forms, Table, Window, tabulate, tau_coordinate

MAX_TABULATED = 3  # Free shape parameters. More need the direct formula in every gradient.
MAX_DIRECT_FEATURES = 1000
_MAX_TABLE_NUMBERS = 2**28
_MAX_SHAPE_NODES, _MAX_AXIS_NODES = 1500, 600
# Beyond these rows, a table that serves all of its window is too large to read in every gradient.
_FOCUSED_ROWS, _PLACES, _LEAST_TOLERANCE = 40, 64, 1e-4
_MAX_MARGIN = 4.0  # Around the draws, on the log scale.
_SHAPE_STEP = 0.02  # For each parameter. Draws whose log shapes are closer share a factorisation.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CollapsedDensity:
    """The joint density of the data, the scores and the hyper-parameters."""

    parameters: Parameters
    chart: Chart
    forms: Any  # (shape, taus, directions) to Forms.
    gram: Any  # XXᵀ in the basis.
    size: Any  # n and d.
    nugget_ratio: Any
    shape: tuple[int, ...] = field(metadata={"static": True})
    smooth: bool = field(metadata={"static": True})

    def __call__(self, x: jax.Array) -> jax.Array:
        scalars, z = jnp.split(x, [len(self.parameters)])
        scores = self.chart.scores(z, jnp)
        s, directions, _ = principal(scores, len(self.gram), jnp)
        v = variances(self.parameters.values(scalars, jnp), self.nugget_ratio)
        shape = jnp.array([scalars[i] for i in self.shape])
        forms = self.forms(shape, taus(v, s, self.smooth, jnp), directions)
        fixed = jax.lax.stop_gradient(directions)  # One product gives the value and the gradient.
        unexplained = jnp.trace(self.gram) - jnp.sum((2 * directions - fixed) * (self.gram @ fixed))
        likelihood = log_likelihood(v, s, forms, unexplained, self.size, jnp)[0] - forms.outside
        return likelihood + self.chart.log_prior(z, scores) + self.parameters.log_prior(scalars)


def collapsed_target(problem: Problem, progress: Progress) -> Target:
    """Run the pilot, and tabulate around what it finds."""
    if len(problem.shape) > MAX_TABULATED and len(problem.observations.sites) > MAX_DIRECT_FEATURES:
        raise InputError(
            f"With more than {MAX_DIRECT_FEATURES:,} features, at most {MAX_TABULATED} of the "
            f"kernel's shape parameters can be free, not {len(problem.shape)}: fix some."
        )
    progress.stage("Finding the mode")
    x, shape_sd, frame = find_pilot(problem)
    target = CollapsedTarget(problem.parameters, x, frame, frame.anchors, problem, progress)
    if len(problem.shape) > MAX_TABULATED:
        return target
    rng = np.random.default_rng(0)
    points = target.start + target.scale * rng.standard_normal((64, len(target.start)))
    points = np.array([target.scatter(point, rng) for point in points])
    points[:, : len(x)] = x
    taus_seen = target._table_coordinates(points)[1]
    radius = np.minimum(7.5 * shape_sd, 6 * shape_sd + 1)
    low = np.append(x[problem.shape] - radius, taus_seen.min() - 1.5 - 2 * radius.sum())
    high = np.append(x[problem.shape] + radius, taus_seen.max() + 1.5 + min(2 * radius.sum(), 4))
    if target.weak and low[-1] < high[-1] / 3:  # A surplus component's τ trails off towards zero.
        low[-1] = 0.0
    return target._tabulated(Window.over(low, high, target.rows.shape[1]), points)


@dataclass(frozen=True, eq=False)
class CollapsedTarget(ChartedScores, Target):  # type: ignore[override]
    """The posterior with the loadings integrated out."""

    problem: Problem
    progress: Progress
    window: Window | None = None
    table: Table | None = None
    tails: np.ndarray | None = None  # The table's estimated error along each axis.

    @cached_property
    def rows(self) -> np.ndarray:
        """The data in the chart's basis."""
        return self.frame.basis.T @ self.problem.observations.rows

    @cached_property
    def density(self) -> CollapsedDensity:  # type: ignore[override]
        problem = self.problem
        if self.table is None:
            forms = jax.tree_util.Partial(_dense_forms(problem), self.rows)
        else:
            forms = jax.tree_util.Partial(Table.forms, self.table)
        density = CollapsedDensity(
            self.parameters,
            self.chart,
            forms,
            self.rows @ self.rows.T,
            np.array(problem.observations.rows.shape, dtype=float),
            problem.nugget_ratio,
            tuple(problem.shape.tolist()),
            problem.smooth,
        )
        return jax.device_put(density)

    def review(self, points: np.ndarray) -> Review:
        if self.window is None:
            return Review(0.0)
        shapes, log_taus = self._table_coordinates(points)
        lowest = np.append(shapes.min(0), log_taus.min())
        highest = np.append(shapes.max(0), log_taus.max())
        sd = np.append(shapes.std(0), log_taus.std(0).max())
        sd = sd.clip(max=_MAX_MARGIN)
        low, high, counts, tolerance = self.window
        if np.any(np.maximum(lowest - sd / 2, np.append(-np.inf * sd[:-1], 0)) < low) or np.any(
            highest + sd / 2 > high
        ):
            margin = np.minimum(4 * sd, 2 * sd + 1).clip(max=_MAX_MARGIN) + 0.01
            margin[-1] += 1
            moved = self.window.moved(lowest - margin, highest + margin, self.rows.shape[1])
            return Review(np.inf, self._tabulated(moved, points))

        spread = np.linspace(0, len(points) - 1, 6).astype(int)
        probes = np.unique([*_extremes(shapes, log_taus), *spread])
        error = float(np.max(list(parallel_map(self._error, points[probes]))))
        if error < TABLE_TOLERANCE / 3:
            return Review(error)
        assert self.tails is not None
        nodes = np.where(self.tails > self.tails.max() / 10, 2 * np.array(counts) - 1, counts)
        numbers = nodes.prod() * len(self.rows) ** 2 / 2
        if (
            numbers > _MAX_TABLE_NUMBERS
            or nodes[:-1].prod() > _MAX_SHAPE_NODES
            or nodes.max() > _MAX_AXIS_NODES
        ):
            if not self._is_focused or tolerance < _LEAST_TOLERANCE:
                return Review(error)
            nodes = np.array(counts)  # The bases may still gain from these points.
        return Review(
            error, self._tabulated(Window(low, high, tuple(nodes.tolist()), tolerance / 10), points)
        )

    def centre(self, mode: np.ndarray) -> Draws:
        return next(self._complete(mode[None], None))

    def jobs(self, points: np.ndarray) -> list[Job]:
        shapes = points[:, self.problem.shape]
        count = shapes.shape[1]
        step = np.maximum(_SHAPE_STEP * count, shapes.std(0) / (10 if count == 1 else 3))
        group = np.unique(np.round(shapes / step), axis=0, return_inverse=True)[1].ravel()
        members = np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group))[:-1])
        parts = [part for indices in members for part in split(indices)]
        return [Job(part, partial(self._complete, points[part])) for part in parts]

    def _complete(self, points: np.ndarray, rng: np.random.Generator | None) -> Iterator[Draws]:
        solver = self.problem.solver(points[:, self.problem.shape].mean(0))
        smoother, noise_solver = solver.smoother(self.rows), solver if self.problem.smooth else None
        for part in batches(len(points), self.problem.k * self.rows.shape[1]):
            scores = self.scores(points[part])
            loadings = self._loadings(points[part], scores, smoother, rng)
            yield Draws(
                self.values(points[part]), self.to_rows(scores, rng), loadings, {}, noise_solver
            )

    def _loadings(
        self, points: np.ndarray, scores: np.ndarray, smoother: Smoother, rng: Any
    ) -> np.ndarray:
        (r, d), k = self.rows.shape, self.problem.k
        if not k:
            return np.zeros((len(points), 0, d))
        s, directions, axes = principal(scores, r)
        v = self.problem.variances(np.repeat(points[:, : len(self.guess)], k, axis=0))
        columns = smoother(directions.mT.reshape(-1, r), s.reshape(-1, 1), v, rng)
        return axes @ columns.reshape(-1, k, d)

    def _table_coordinates(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        s = principal(self.scores(points), len(self.rows))[0]
        found = taus(self.problem.variances(points[:, : len(self.guess)]), s, self.problem.smooth)
        found = found if found.size else np.zeros((len(points), 1))
        return points[:, self.problem.shape], tau_coordinate(found, self.rows.shape[1])

    def _tabulated(self, window: Window, points: np.ndarray) -> "CollapsedTarget":
        self.progress.stage("Tabulating the likelihood")
        directions = principal(self.scores(points), len(self.rows))[1]
        noise = float(self.problem.variances(self.guess).noise[0])
        places = self._places(window, points) if self._is_focused else None
        table, tails = tabulate(self.problem.solver, self.rows, window, directions, noise, places)
        return replace(self, window=window, table=table, tails=tails)

    @property
    def _is_focused(self) -> bool:
        return len(self.rows) > _FOCUSED_ROWS and self.problem.k > 0

    def _places(self, window: Window, points: np.ndarray) -> np.ndarray:
        """Where each τ may go in the window: around the points, and at their extremes."""
        rng, (shapes, log_taus) = np.random.default_rng(0), self._table_coordinates(points)
        radius, ends = (window.high - window.low)[:-1] / 2, _extremes(shapes, log_taus)
        some = np.linspace(0, len(points) - 1, _PLACES).astype(int)
        shape_sd = np.sqrt((radius**2 / 16 - shapes.var(0)).clip(0))
        tau_sd = np.full(log_taus.shape[1], 0.1 + radius.sum() / 2)
        # Weak components push each other's sizes apart, as a Wishart's eigenvalues do.
        tau_sd[: self.weak] += 2 * np.sqrt(self.weak / len(self.rows))
        shapes, log_taus = (
            np.vstack([at[ends], at[some] + sd * rng.standard_normal(at[some].shape)])
            for at, sd in ((shapes, shape_sd), (log_taus, tau_sd))
        )
        return np.dstack([shapes[:, None].repeat(log_taus.shape[1], 1), log_taus])

    def _error(self, point: np.ndarray) -> float:
        """How far the table is from the direct formula at one point."""
        problem, x = self.problem, point[: len(self.guess)]
        s, directions, _ = principal(self.scores(point), len(self.rows))
        v = problem.variances(x)
        at, solver = taus(v, s, problem.smooth), problem.solver(x[problem.shape])
        direct = direct_forms(solver, self.rows, directions, at, problem.smooth)
        tabulated = jax.device_get(_evaluate(self.density.forms, x[problem.shape], at, directions))
        size = problem.observations.rows.shape
        exact, fast = (log_likelihood(v, s, forms, 0.0, size)[0] for forms in (direct, tabulated))
        return float(abs(exact - fast) + solver.neglected * at.sum())


def _extremes(shapes: np.ndarray, log_taus: np.ndarray) -> np.ndarray:
    """The positions of the points that lie furthest out along some axis of the window."""
    bounds = np.column_stack([shapes, log_taus.min(1), log_taus.max(1)])
    return np.append(bounds.argmin(0), bounds.argmax(0))


@compiled
def _evaluate(forms: Any, *arguments: jax.Array) -> Forms:
    return forms(*arguments)


def _dense_forms(problem: Problem) -> Any:
    """The direct formula in JAX, for a kernel with too many shape parameters to tabulate."""
    parameters, sites = problem.parameters, problem.observations.sites

    def forms(rows: jax.Array, shape: jax.Array, at: jax.Array, directions: jax.Array) -> Forms:
        values = parameters.values(jnp.asarray(parameters.centre).at[problem.shape].set(shape), jnp)
        correlation = problem.kernel._correlation(values, sites, jnp)
        assert correlation is not None
        matrix = correlation.matrix(sites)

        def whiten(tau: jax.Array) -> tuple[jax.Array, jax.Array]:
            root = jnp.linalg.cholesky(jnp.eye(len(sites)) + tau * matrix)
            logdet = 2 * jnp.log(jnp.diag(root)).sum()
            return logdet, jax.scipy.linalg.solve_triangular(root, rows.T, lower=True)

        # A loop, as batched LAPACK calls from several chains at once can deadlock XLA's threads.
        logdet, whitened = jax.lax.map(whiten, at)
        return Forms(logdet, (whitened**2).sum((1, 2)), ((whitened @ directions) ** 2).sum(1))

    return forms
