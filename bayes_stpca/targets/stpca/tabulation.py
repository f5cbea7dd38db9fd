"""One block's table: where it is placed, how it is checked, and when it is rebuilt."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import numpy as np

from bayes_stpca._progress import Progress
from bayes_stpca._runtime import compiled, parallel_map
from bayes_stpca.solvers.base import Forms
from bayes_stpca.solvers.table import FormsTable, Window, padded_like, tabulate, tau_coordinate
from bayes_stpca.targets.base import TABLE_TOLERANCE
from bayes_stpca.targets.stpca import direct
from bayes_stpca.targets.stpca.likelihood import Block, log_likelihood, taus

_MAX_TABLE_NUMBERS = 2**28
_MAX_SHAPE_NODES = 1500
_MAX_AXIS_NODES = 600
# Beyond these rows, a table that serves all of its window is too large to read in every gradient.
_FOCUSED_ROWS = 40
_PLACES = 64
_LEAST_TOLERANCE = 1e-4
_AFFORDABLE_SIDE = 100  # Up to this, the direct formula takes over from a table that fails.
_TAU_GROWTH = 1.4  # Of its nodes in a refinement, which cuts the error some hundredfold.
_ROUNDING_ERROR = 1.0  # Nats. A smaller error that refinement leaves is R's own rounding.
_RADIUS_SDS = 7.5  # A first window's half-width.
_REACHED = 0.95  # The share of that from which a point is at its edge.
_TOO_WIDE = 1.5
_TAU_EDGE = 0.1
_MAX_MARGIN = 4.0  # Around the draws, on the log scale.


class Visits(NamedTuple):
    """S points, as the likelihood reads them."""

    x: np.ndarray  # (S, h)
    s: np.ndarray  # (S, k)
    directions: np.ndarray  # (S, r, k + p)
    weights: np.ndarray  # (S, N or 1)


@dataclass(frozen=True, eq=False)
class Tabulation:
    """A block's data with their table. With no window, the direct formula serves instead."""

    block: Block
    rows: np.ndarray  # (r, features), in the chart's basis.
    lift: np.ndarray | None  # (N, r), to the rows that the weights weigh; None if all are equal.
    weak: int  # Components.
    window: Window | None = None
    table: FormsTable | None = None
    tails: np.ndarray = field(default_factory=lambda: np.zeros(0))  # Its likely error by axis.
    is_final: bool = False  # Refining the table has stopped helping.
    visits: Visits | None = None  # That the table was made for.

    def around(self, visits: Visits, sd: np.ndarray, progress: Progress) -> "Tabulation":
        """A first table, from points at the pilot's hyper-parameters and the pilot's sds."""
        shape = visits.x[0, self.block.shape]
        seen = self._coordinates(visits)[1]
        radius = np.minimum(_RADIUS_SDS * sd[self.block.shape], 6 * sd[self.block.shape] + 1)
        low = np.append(shape - radius, seen.min() - 1.5 - 2 * radius.sum())
        high = np.append(shape + radius, seen.max() + 1.5 + min(2 * radius.sum(), 4))
        if self.weak and low[-1] < high[-1] / 3:  # A surplus component's τ trails off towards zero.
            low[-1] = 0.0
        return self.over(Window.over(low, high, self.rows.shape[1]), visits, progress)

    def follow(self, visits: Visits, progress: Progress) -> "Tabulation":
        """Moved to the points if they are at the edge, and twice as wide if their one shape is."""
        if self.window is None:
            return self
        low = self.window.low[:-1]
        high = self.window.high[:-1]
        offsets = np.abs(visits.x[0, self.block.shape] - (low + high) / 2)
        is_inside = np.all(offsets < _REACHED * (high - low) / 2)
        sd = np.zeros(visits.x.shape[1])
        largest_tau = np.median(self._coordinates(visits)[1].max(1))
        if is_inside and largest_tau < self.window.high[-1] - _TAU_EDGE:
            return self
        sd[self.block.shape] = (high - low).clip(max=_MAX_MARGIN) / _RADIUS_SDS / (1 + is_inside)
        return self.around(visits, sd, progress)

    def narrowed(self, visits: Visits, sd: np.ndarray, progress: Progress) -> "Tabulation":
        """`around`, if the window is so much too wide that it would slow every gradient."""
        if self.window is None or not self._is_focused:
            return self
        radius = (self.window.high - self.window.low)[:-1] / 2
        is_wide = np.any(radius > _TOO_WIDE * _RADIUS_SDS * sd[self.block.shape])
        return self.around(visits, sd, progress) if is_wide else self

    def review(self, visits: Visits, progress: Progress) -> tuple[float, "Tabulation"]:
        """The largest error at these points, and a table that serves them better, or this one."""
        if self.window is None:
            return 0.0, self
        shapes, log_taus = self._coordinates(visits)
        if self.is_near_edge(visits):
            lowest, highest, sd = _extent(shapes, log_taus)
            margin = np.minimum(4 * sd, 2 * sd + 1).clip(max=_MAX_MARGIN) + 0.01
            margin[-1] += 1
            moved = self.window.moved(lowest - margin, highest + margin, self.rows.shape[1])
            return np.inf, self.over(moved, visits, progress)

        probes = _probes(shapes, log_taus)
        error = self.error(visits, probes)
        if error < TABLE_TOLERANCE / 3 or self.is_final:
            return error, self
        return error, self.refined(visits, probes, error, progress)

    def is_near_edge(self, visits: Visits) -> bool:
        """Whether the window may be cutting off the points' distribution."""
        assert self.window is not None
        lowest, highest, sd = _extent(*self._coordinates(visits))
        floor = np.append(np.full(len(sd) - 1, -np.inf), 0)  # τ = 0 is no edge.
        is_low = np.maximum(lowest - sd / 2, floor) < self.window.low
        return bool(is_low.any() or np.any(highest + sd / 2 > self.window.high))

    def error_within(self, visits: Visits) -> float:
        """The largest error at those of the points that the window holds."""
        assert self.window is not None
        shapes, log_taus = self._coordinates(visits)
        low = self.window.low
        high = self.window.high
        is_within = (np.column_stack([shapes, log_taus.min(1)]) >= low).all(1)
        is_within &= (np.column_stack([shapes, log_taus.max(1)]) <= high).all(1)
        at = np.flatnonzero(is_within)
        return self.error(visits, at[_probes(shapes[at], log_taus[at])]) if len(at) else 0.0

    def refined(
        self, visits: Visits, probes: np.ndarray, error: float, progress: Progress
    ) -> "Tabulation":
        """With a table that serves the probes, or as good a one as can be had."""
        assert self.window is not None
        counts = self.window.nodes
        tolerance = self.window.tolerance
        growth = np.append(np.full(len(counts) - 1, 2), _TAU_GROWTH)
        nodes = (np.where(self.tails > self.tails.max() / 10, growth, 1) * counts).astype(int)
        if (
            nodes.prod() * len(self.rows) ** 2 / 2 > _MAX_TABLE_NUMBERS
            or nodes[:-1].prod() > _MAX_SHAPE_NODES
            or nodes.max() > _MAX_AXIS_NODES
        ):
            if direct.can_serve(self.block, _AFFORDABLE_SIDE):
                return replace(self, window=None, table=None)
            if not self._is_focused or tolerance < _LEAST_TOLERANCE:
                return replace(self, is_final=True)
            nodes = np.array(counts)  # The bases may still gain from these points.
        window = self.window._replace(nodes=tuple(nodes.tolist()), tolerance=tolerance / 10)
        finer = self.over(window, visits, progress)
        left = finer.error(visits, probes)
        if left < TABLE_TOLERANCE / 3:
            return finer
        if error / 2 < left < _ROUNDING_ERROR and tolerance < 10 * _LEAST_TOLERANCE:
            return replace(finer, is_final=True)
        return finer.refined(visits, probes, left, progress)

    def over(self, window: Window, visits: Visits, progress: Progress) -> "Tabulation":
        """With a table of this window, made for directions like those of the points."""
        noise = float(np.median(self.block.variances(visits.x).noise))
        places = self._places(window, visits) if self._is_focused else None
        lift = self.lift if self.block.smooth else None  # White noise reads no trace.
        table, tails = tabulate(
            self.block.solver,
            self.rows,
            window,
            visits.directions,
            noise,
            progress,
            places,
            k=self.block.k,
            lift=lift,
        )
        return replace(self, window=window, table=table, tails=tails, visits=visits)

    def of_rows(self, rows: np.ndarray, *, tabulated: bool) -> "Tabulation":
        """For data much like these. Such tables get one size, so that they share a compilation."""
        bare = replace(self, rows=rows, table=None)
        if not (tabulated and self.window and self.visits and self.table):
            return bare
        tabulation = bare.over(self.window, self.visits, Progress(False))
        assert tabulation.table is not None
        return replace(tabulation, table=padded_like(tabulation.table, self.table))

    def error(self, visits: Visits, probes: np.ndarray) -> float:
        """How far the table is from the direct formula, at the worst of some of the points."""
        block = self.block
        table = jax.device_put(self.table)
        samples = self.rows if self.lift is None else self.lift @ self.rows

        def at_probe(i: int) -> float:
            x, s, directions, weights = (array[i] for array in visits)
            v = block.variances(x)
            solver = block.solver(x[block.shape])
            projected = directions.T @ self.rows
            at = taus(v, s, block.smooth)
            count = len(projected)
            h, g = solver.diagonal_forms(
                np.vstack([projected, samples]) if block.smooth else projected, at
            )
            rest = (g[:, count:] * weights).sum(1) - g[:, :count].sum(1) if block.smooth else h
            tabulated = jax.device_get(_evaluate(table, x[block.shape], at, directions, weights))
            exact, fast = (
                log_likelihood(v, s, forms, 0.0, self.rows.shape)[0]
                for forms in (Forms.of(h, rest, g, block.k), tabulated)
            )
            return float(abs(exact - fast) + solver.neglected * at.sum())

        return float(np.max(list(parallel_map(at_probe, probes))))

    @property
    def _is_focused(self) -> bool:
        return len(self.rows) > _FOCUSED_ROWS and self.block.k > 0

    def _coordinates(self, visits: Visits) -> tuple[np.ndarray, np.ndarray]:
        at = taus(self.block.variances(visits.x), visits.s, self.block.smooth)
        at = at if at.size else np.zeros((len(at), 1))
        return visits.x[:, self.block.shape], tau_coordinate(at, self.rows.shape[1])

    def _places(self, window: Window, visits: Visits) -> np.ndarray:
        """Where each τ may go in the window: around the points, and at their extremes."""
        rng = np.random.default_rng(0)
        shapes, log_taus = self._coordinates(visits)
        radius = (window.high - window.low)[:-1] / 2
        ends = _extremes(shapes, log_taus)
        some = np.linspace(0, len(shapes) - 1, _PLACES).astype(int)
        shape_sd = np.sqrt((radius**2 / 16 - shapes.var(0)).clip(0))
        tau_sd = np.full(log_taus.shape[1], 0.1 + radius.sum() / 2)
        # Weak components push each other's sizes apart, as a Wishart's eigenvalues do.
        tau_sd[: self.weak] += 2 * np.sqrt(self.weak / len(self.rows))
        shapes, log_taus = (
            np.vstack([at[ends], at[some] + sd * rng.standard_normal(at[some].shape)])
            for at, sd in ((shapes, shape_sd), (log_taus, tau_sd))
        )
        return np.dstack([shapes[:, None].repeat(log_taus.shape[1], 1), log_taus])


def _extent(shapes: np.ndarray, log_taus: np.ndarray) -> tuple[np.ndarray, ...]:
    """The points' least and greatest values along each axis of the window, and their sds."""
    sd = np.append(shapes.std(0), log_taus.std(0).max()).clip(max=_MAX_MARGIN)
    return np.append(shapes.min(0), log_taus.min()), np.append(shapes.max(0), log_taus.max()), sd


def _probes(shapes: np.ndarray, log_taus: np.ndarray) -> np.ndarray:
    """The positions of the points at which a table is checked."""
    spread = np.linspace(0, len(shapes) - 1, 6).astype(int)
    return np.unique([*_extremes(shapes, log_taus), *spread])


def _extremes(shapes: np.ndarray, log_taus: np.ndarray) -> np.ndarray:
    """The positions of the points that lie furthest out along some axis of the window."""
    bounds = np.column_stack([shapes, log_taus.min(1), log_taus.max(1)])
    return np.append(bounds.argmin(0), bounds.argmax(0))


@compiled
def _evaluate(table: FormsTable, *arguments: jax.Array) -> Forms:
    return table.forms(*arguments)
