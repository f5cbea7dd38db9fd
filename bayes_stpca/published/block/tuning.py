"""The fixed point of the thesis's alternation between the MAP and the kernel's hyper-parameters.

There, the evidence at fixed (W, σ²) has no gradient in the hyper-parameters. That evidence needs
K⁻¹, and rises slowly because W constrains K. Each round here takes a Newton step on a stand-in with
the same gradient: the marginal likelihood of each column's Gaussian pseudo-data.
"""

from typing import NamedTuple

import numpy as np

from bayes_stpca._errors import InputError
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import parallel_map
from bayes_stpca.published.block.em import Estimate, Maximiser, PriorCovariance
from bayes_stpca.published.block.hessian import BlockHessian
from bayes_stpca.solvers.base import Solver
from bayes_stpca.solvers.choice import solver_for
from bayes_stpca.targets.search.newton import Batched, ascent, derivatives
from bayes_stpca.targets.stpca.likelihood import Problem, variances
from bayes_stpca.targets.stpca.pilot import find_modes

MAX_ROUNDS = 60
_TOLERANCE = 1e-7  # Nats that a further step may promise.
_STEP = 5e-4  # Of the finite differences.
_RADIUS = 1.5  # Of one step.
_STALE = 0.2  # The distance over which the curvature is taken to hold.
_SHAPE_REACH = 7.0  # How far a log may move from the pilot's value.
_VARIANCE_REACH = 20.0


class Tuned(NamedTuple):
    """A kernel's hyper-parameters, and the MAP there."""

    values: dict[str, float]
    estimate: Estimate
    hessian: BlockHessian
    converged: bool


def tune(problem: Problem, maximiser: Maximiser) -> Tuned:
    """Alternate to the fixed point. A kernel that is fixed needs only its MAP."""
    space = _Space(problem)
    y = space.start
    estimate = None
    converged = not space.names
    history: list[tuple[np.ndarray, np.ndarray]] = []
    promised = np.inf
    measured_at = y + np.inf
    for _ in range(MAX_ROUNDS if space.names else 0):
        covariance = space.covariance(y)
        estimate = maximiser.fit(covariance, estimate, 1e-8)
        objective = _stand_in(BlockHessian(maximiser, estimate, covariance), space)
        if np.abs(y - measured_at).max() > _STALE:
            _, gradient, curvature = derivatives(objective, y, _STEP)
            measured_at = y
        else:
            gradient = _gradient(objective, y)
        if not np.isfinite(gradient.sum() + curvature.sum()):
            break
        move = _bounded_ascent(gradient, curvature, y, space)
        before = promised
        promised = gradient @ move
        if converged := abs(promised) < _TOLERANCE:
            break
        share = _line_search(objective, y, move) if np.abs(move).max() > _STALE else 1.0
        if share < 1 or promised > 2 * before or np.abs(move).max() > _RADIUS / 2:
            history = []
        history = [*history[-len(y) :], (y, share * move)]
        leap = _anderson(history, curvature)
        if gradient @ (leap - y) <= 0:  # It aims at a point that repels the alternation.
            leap = y + 2 * share * move
            history = history[-1:]
        trials = np.clip([leap, y + share * move, y], space.low, space.high)
        y = next(filter(space.is_valid, trials))
    covariance = space.covariance(y)
    estimate = maximiser.fit(covariance, estimate)
    hessian = BlockHessian(maximiser, estimate, covariance)
    return Tuned(space.values(y), estimate, hessian, bool(converged))


def _stand_in(hessian: BlockHessian, space: "_Space") -> Batched:
    """The objective of one round, in which log|I + TD| is replaced by its tangent in T.

    The tangent has no pole, as the evidence has wherever a block becomes singular.
    """
    gammas = np.array([block.gamma for block in hessian.blocks])
    moments = np.array(
        [np.outer(b.pseudo_data, b.pseudo_data) - b.woodbury() for b in hessian.blocks]
    )
    d = hessian.basis.shape[1]

    def at_one_shape(points: np.ndarray) -> np.ndarray:
        covariances = [space.covariance(y) for y in points]
        if not all(covariance.is_valid for covariance in covariances):
            return np.full(len(points), np.nan)
        whites, taus = np.stack([covariance.factors(gammas) for covariance in covariances], 1)
        logdets, forms = covariances[0].solver.forms(hessian.basis, taus.ravel())
        squares = np.einsum("pjab,jab->pj", forms.reshape(-1, *moments.shape), moments)
        return -(d * np.log(whites) + logdets.reshape(taus.shape) + squares / whites).sum(1) / 2

    def objective(points: np.ndarray) -> np.ndarray:
        group = np.unique(points[:, space.is_shape], axis=0, return_inverse=True)[1].ravel()
        members = [group == i for i in range(group.max() + 1)]
        values = np.empty(len(points))
        parts = parallel_map(at_one_shape, [points[member] for member in members])
        for member, part in zip(members, parts, strict=True):
            values[member] = part
        return values

    return objective


class _Space:
    """The free hyper-parameters of the kernel, in coordinates where one is a large step.

    The nugget's is log(nugget + offset). The objective is smooth in that down to a nugget of zero,
    which is often the best, and which Newton's method would approach in its log by one each round.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        parameters = problem.parameters
        (self._block,) = problem.blocks
        self.names = [name for name in parameters.names if name != "noise_variance"]
        self._index = parameters.index(self.names)
        self._pilot = (
            find_modes(problem, Progress(False)).pilots[0].x if self.names else parameters.centre
        )
        self._last: tuple[bytes, Solver] | None = None
        self.is_shape = np.isin(self._index, self._block.shape)
        is_log = np.array([any(parameters.bounded[i]) for i in self._index], dtype=bool)
        self._unit = np.where(is_log, 1.0, parameters.spread[self._index])
        reach = np.where(self.is_shape, _SHAPE_REACH, _VARIANCE_REACH)
        self.start = self._pilot[self._index] / self._unit
        self.low = self.start - reach
        self.high = self.start + reach
        if "nugget" in self.names:
            self._place_nugget(self.names.index("nugget"))
        if not self.is_valid(self.start):
            raise InputError(
                "The kernel's covariance matrix is not positive semi-definite at these locations: "
                "raise the nugget, or use another function."
            )

    def _place_nugget(self, i: int) -> None:
        parameters = self._problem.parameters
        values = self._problem.parameters.values(self._pilot)
        low, high = parameters.bounds[self._index[i]]
        high = high if parameters.bounded[self._index[i]][1] else np.inf
        # At the fixed point γ ≤ (n + d)/σ², and only γ·nugget matters.
        self._offset = values["noise_variance"] / sum(self._problem.observations.rows.shape)
        self._least = low + 1e-10 * min(self._offset, high - low)
        solver = self._block.solver(self._pilot[self._block.shape])
        start = max(values["nugget"], self._least, -2 * values["signal_variance"] * solver.lowest)
        nuggets = np.array([self._least, min(start, high), high])
        self.low[i], self.start[i], self.high[i] = np.log(nuggets + self._offset)

    def values(self, y: np.ndarray) -> dict[str, float]:
        x = self._pilot.copy()
        x[self._index] = y * self._unit
        values = self._problem.parameters.values(x)
        if "nugget" in self.names:
            rise = np.expm1((y - self.low)[self.names.index("nugget")])
            values["nugget"] = self._least + (self._least + self._offset) * rise
        return {name: float(value) for name, value in values.items()}

    def covariance(self, y: np.ndarray) -> PriorCovariance:
        problem = self._problem
        values = self.values(y)
        sites = problem.observations.sites
        key = y[self.is_shape].tobytes()
        last = self._last
        if last is None or last[0] != key:
            last = key, solver_for(self._block.kernel.correlation(values, sites.names), sites)
            self._last = last
        v = variances(values, self._block.level, self._block.nugget_ratio)
        return PriorCovariance(last[1], v.signal, v.nugget)

    def is_valid(self, y: np.ndarray) -> bool:
        return self.covariance(y).is_valid


def _bounded_ascent(
    gradient: np.ndarray, curvature: np.ndarray, y: np.ndarray, space: _Space
) -> np.ndarray:
    """Newton's step, with each coordinate that would leave its bounds fixed at them."""
    move = np.zeros(len(y))
    free = np.ones(len(y), dtype=bool)
    while free.any():
        slope = gradient[free] + curvature[np.ix_(free, ~free)] @ move[~free]
        move[free] = ascent(slope, curvature[np.ix_(free, free)], _RADIUS)
        outside = free & ((y + move < space.low) | (y + move > space.high))
        if not outside.any():
            break
        move = np.clip(y + move, space.low, space.high) - y
        free &= ~outside
    return move


def _gradient(objective: Batched, y: np.ndarray) -> np.ndarray:
    steps = _STEP * np.eye(len(y))
    up, down = np.split(objective(y + np.vstack([steps, -steps])), 2)
    return (up - down) / (2 * _STEP)


def _line_search(objective: Batched, y: np.ndarray, move: np.ndarray) -> float:
    value = objective(y[None])[0]
    for share in (1.0, 0.4, 0.1):
        if objective((y + share * move)[None])[0] > value:
            return share
    return 0.02


def _anderson(history: list[tuple[np.ndarray, np.ndarray]], curvature: np.ndarray) -> np.ndarray:
    """The next point, from the mix of recent rounds whose moves most nearly cancel."""
    points, moves = np.stack(history, 1)
    plain = points[-1] + moves[-1]
    values, axes = np.linalg.eigh(curvature)
    metric = axes * np.sqrt(np.abs(values))
    mix = np.linalg.lstsq((np.diff(moves, axis=0) @ metric).T, moves[-1] @ metric, rcond=1e-6)[0]
    extra = -mix @ np.diff(points + moves, axis=0)
    return plain + extra / max(1.0, np.abs(extra).max() / _RADIUS)
