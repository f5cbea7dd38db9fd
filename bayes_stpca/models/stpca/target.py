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
from bayes_stpca.models.coordinates import ChartedScores, Coordinates
from bayes_stpca.models.modes import Pilot, Share
from bayes_stpca.models.stpca import direct
from bayes_stpca.models.stpca.likelihood import (
    Problem,
    log_likelihood,
    principal,
    solved_forms,
    taus,
    variances,
)
from bayes_stpca.models.stpca.pilot import find_modes
from bayes_stpca.models.target import (
    TABLE_TOLERANCE,
    Draws,
    Job,
    Review,
    Target,
    Targets,
    batches,
    split,
)
from bayes_stpca.solvers.base import Forms, Smoother
from bayes_stpca.solvers.table import Table, Window, tabulate, tau_coordinate

_MAX_TABLE_NUMBERS = 2**28
_MAX_SHAPE_NODES, _MAX_AXIS_NODES = 1500, 600
# Beyond these rows, a table that serves all of its window is too large to read in every gradient.
_FOCUSED_ROWS, _PLACES, _LEAST_TOLERANCE = 40, 64, 1e-4
_AFFORDABLE_SIDE = 100  # Up to this, the direct formula takes over from a table that fails.
_TAU_GROWTH = 1.4  # Of its nodes in a refinement, which cuts the error some hundredfold.
_ROUNDING_ERROR = 1.0  # Nats. A smaller error that refinement leaves is R's own rounding.
_MAX_MARGIN = 4.0  # Around the draws, on the log scale.
_SHAPE_STEP = 0.02  # For each parameter. Draws whose log shapes are closer share a factorisation.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CollapsedDensity:
    """The joint density of the data, the scores and the hyper-parameters."""

    coordinates: Coordinates
    source: Table | direct.Direct
    gram: Any  # XXᵀ in the basis.
    size: Any  # n and d.
    nugget_ratio: Any
    shape: tuple[int, ...] = field(metadata={"static": True})
    smooth: bool = field(metadata={"static": True})

    def __call__(self, x: jax.Array) -> jax.Array:
        scalars, z = jnp.split(x, [len(self.coordinates.parameters)])
        scores = self.coordinates.chart.scores(z, jnp)
        s, directions, _ = principal(scores, len(self.gram), jnp)
        v = variances(self.coordinates.parameters.values(scalars, jnp), self.nugget_ratio)
        shape = jnp.array([scalars[i] for i in self.shape])
        forms = self.source.forms(shape, taus(v, s, self.smooth, jnp), directions)
        fixed = jax.lax.stop_gradient(directions)  # One product gives the value and the gradient.
        unexplained = jnp.trace(self.gram) - jnp.sum((2 * directions - fixed) * (self.gram @ fixed))
        likelihood = log_likelihood(v, s, forms, unexplained, self.size, jnp)[0] - forms.outside
        return likelihood + self.coordinates.log_prior(scalars, z, scores)


def collapsed_targets(problem: Problem, progress: Progress) -> Targets:
    """Search for the modes, and tabulate around each."""
    if len(problem.shape) > direct.MAX_TABULATED and direct.side(problem) > direct.MAX_SIDE:
        raise InputError(
            f"With more than {direct.MAX_SIDE:,} features, at most {direct.MAX_TABULATED} of the "
            f"kernel's shape parameters can be free, not {len(problem.shape)}: fix some."
        )
    modes = find_modes(problem, progress)
    targets = [_around(pilot, share, problem, progress) for pilot, share in modes.shares()]
    return Targets(targets, modes.names, modes.problems)


def _around(pilot: Pilot, share: Share, problem: Problem, progress: Progress) -> Target:
    x, shape_sd, frame = pilot.x, pilot.sd[problem.shape], pilot.frame
    target = CollapsedTarget(problem.parameters, x, frame, frame.anchors, share, problem)
    if direct.is_cheaper(problem):
        return target
    rng = np.random.default_rng(0)
    points = target.start + target.scale * rng.standard_normal((64, len(target.start)))
    points = np.array([target.randomise(point, rng) for point in points])
    points[:, : len(x)] = x
    taus_seen = target._table_coordinates(points)[1]
    radius = np.minimum(7.5 * shape_sd, 6 * shape_sd + 1)
    low = np.append(x[problem.shape] - radius, taus_seen.min() - 1.5 - 2 * radius.sum())
    high = np.append(x[problem.shape] + radius, taus_seen.max() + 1.5 + min(2 * radius.sum(), 4))
    if target.weak and low[-1] < high[-1] / 3:  # A surplus component's τ trails off towards zero.
        low[-1] = 0.0
    return target._tabulated(Window.over(low, high, target.rows.shape[1]), points, progress)


@dataclass(frozen=True, eq=False)
class CollapsedTarget(ChartedScores, Target):  # type: ignore[override]
    """The posterior with the loadings integrated out."""

    problem: Problem
    window: Window | None = None
    table: Table | None = None
    tails: np.ndarray | None = None  # The table's estimated error along each axis.
    is_final: bool = False  # Refining the table has stopped helping.

    @cached_property
    def rows(self) -> np.ndarray:
        """The data in the chart's basis."""
        return self.frame.basis.T @ self.problem.observations.rows

    @cached_property
    def density(self) -> CollapsedDensity:  # type: ignore[override]
        problem = self.problem
        density = CollapsedDensity(
            self.coordinates,
            self.table or direct.Direct.of(problem, self.rows),
            self.rows @ self.rows.T,
            np.array(problem.observations.rows.shape, dtype=float),
            problem.nugget_ratio,
            tuple(problem.shape.tolist()),
            problem.smooth,
        )
        return jax.device_put(density)

    def review(self, points: np.ndarray, progress: Progress) -> Review:
        if self.window is None:
            return Review(0.0)
        shapes, log_taus = self._table_coordinates(points)
        lowest = np.append(shapes.min(0), log_taus.min())
        highest = np.append(shapes.max(0), log_taus.max())
        sd = np.append(shapes.std(0), log_taus.std(0).max())
        sd = sd.clip(max=_MAX_MARGIN)
        low, high = self.window.low, self.window.high
        if np.any(np.maximum(lowest - sd / 2, np.append(-np.inf * sd[:-1], 0)) < low) or np.any(
            highest + sd / 2 > high
        ):
            margin = np.minimum(4 * sd, 2 * sd + 1).clip(max=_MAX_MARGIN) + 0.01
            margin[-1] += 1
            moved = self.window.moved(lowest - margin, highest + margin, self.rows.shape[1])
            return Review(np.inf, self._tabulated(moved, points, progress))

        spread = np.linspace(0, len(points) - 1, 6).astype(int)
        probes = np.unique([*_extremes(shapes, log_taus), *spread])
        error = self._largest_error(points[probes])
        if error < TABLE_TOLERANCE / 3 or self.is_final:
            return Review(error)
        return Review(error, self._refined(points, probes, error, progress))

    def _refined(
        self, points: np.ndarray, probes: np.ndarray, error: float, progress: Progress
    ) -> "CollapsedTarget":
        """With a table that serves the probes, or as good a one as can be had."""
        assert self.window is not None and self.tails is not None
        counts, tolerance = self.window.nodes, self.window.tolerance
        growth = np.append(np.full(len(counts) - 1, 2), _TAU_GROWTH)
        nodes = (np.where(self.tails > self.tails.max() / 10, growth, 1) * counts).astype(int)
        if (
            nodes.prod() * len(self.rows) ** 2 / 2 > _MAX_TABLE_NUMBERS
            or nodes[:-1].prod() > _MAX_SHAPE_NODES
            or nodes.max() > _MAX_AXIS_NODES
        ):
            if direct.side(self.problem) <= _AFFORDABLE_SIDE and len(self.problem.shape):
                return replace(self, window=None, table=None)
            if not self._is_focused or tolerance < _LEAST_TOLERANCE:
                return replace(self, is_final=True)
            nodes = np.array(counts)  # The bases may still gain from these points.
        window = self.window._replace(nodes=tuple(nodes.tolist()), tolerance=tolerance / 10)
        finer = self._tabulated(window, points, progress)
        left = finer._largest_error(points[probes])
        if left < TABLE_TOLERANCE / 3:
            return finer
        if error / 2 < left < _ROUNDING_ERROR and tolerance < 10 * _LEAST_TOLERANCE:
            return replace(finer, is_final=True)
        return finer._refined(points, probes, left, progress)

    def _largest_error(self, points: np.ndarray) -> float:
        return float(np.max(list(parallel_map(self._error, points))))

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

    def _tabulated(
        self, window: Window, points: np.ndarray, progress: Progress
    ) -> "CollapsedTarget":
        directions = principal(self.scores(points), len(self.rows))[1]
        noise = float(self.problem.variances(self.guess).noise[0])
        places = self._places(window, points) if self._is_focused else None
        table, tails = tabulate(
            self.problem.solver, self.rows, window, directions, noise, progress, places
        )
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
        plain = Forms.of(*solved_forms(solver, self.rows, directions, at, problem.smooth), len(s))
        tabulated = jax.device_get(_evaluate(self.density.source, x[problem.shape], at, directions))
        size = problem.observations.rows.shape
        exact, fast = (log_likelihood(v, s, forms, 0.0, size)[0] for forms in (plain, tabulated))
        return float(abs(exact - fast) + solver.neglected * at.sum())


def _extremes(shapes: np.ndarray, log_taus: np.ndarray) -> np.ndarray:
    """The positions of the points that lie furthest out along some axis of the window."""
    bounds = np.column_stack([shapes, log_taus.min(1), log_taus.max(1)])
    return np.append(bounds.argmin(0), bounds.argmax(0))


@compiled
def _evaluate(table: Table, *arguments: jax.Array) -> Forms:
    return table.forms(*arguments)
