"""A first look at StPCA's posterior: near the joint mode of every hyper-parameter.

It uses the direct formula, since a table can only be placed once the mode is known. With the
directions of the scores held, a shape costs one factorisation, and all else is then cheap.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
import scipy.interpolate

from bayes_stpca._errors import InputError
from bayes_stpca._runtime import parallel_map
from bayes_stpca.models.chart import Frame, frame_from, row_basis
from bayes_stpca.models.newton import maximise
from bayes_stpca.models.stpca.likelihood import Problem, direct_forms, log_likelihood, taus
from bayes_stpca.solvers.base import Solver
from bayes_stpca.solvers.table import Forms

_SCAN = np.linspace(-3, 3, 9)  # Lengths to try, in prior sds.
_TAU_REACH = 3.0  # How far log τ may move on one spline.


class Pilot(NamedTuple):
    """Where the posterior lies."""

    x: np.ndarray  # The hyper-parameters' coordinates.
    shape_sd: np.ndarray
    frame: Frame


class _State(NamedTuple):
    value: float
    x: np.ndarray
    log_norms: np.ndarray  # The eigenvalues of VᵀV, in the order of the directions.
    directions: Any = None  # (n, k), orthonormal.


def find_pilot(problem: Problem) -> Pilot:
    """Scan the length, then alternate between the directions and the hyper-parameters."""
    search = _Search(problem)
    state, shape_sd = search.first_state(), np.zeros(0)
    lengths = problem.parameters.index(problem.kernel._lengths())
    starts = [state]
    for step in _SCAN if len(lengths) else ():
        x = state.x.copy()
        x[lengths] += step * problem.parameters.spread[lengths].clip(max=3)
        starts += [state._replace(x=x)] if step else []
    state = max(parallel_map(search.adapt, starts), key=lambda found: found.value)
    if state.value == -np.inf:
        raise InputError("The kernel gives no valid covariance matrix at these locations.")
    for _ in range(6):
        solver, before = problem.solver(state.x[problem.shape]), state.value
        state = search.redirect(state, solver)
        if state.value < before + 0.5 and len(shape_sd) == len(problem.shape):
            break
        if len(problem.shape):
            state, shape_sd = search.tune_shape(state)
    return Pilot(state.x, shape_sd, search.frame(state, problem.solver(state.x[problem.shape])))


class _Search:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.rows = problem, problem.observations.rows
        self.basis = row_basis(self.rows, problem.k)
        self.spanning = self.basis.T @ self.rows
        self.gram = self.spanning @ self.spanning.T
        self.scalars = np.setdiff1d(np.arange(len(problem.parameters)), problem.shape)

    def first_state(self) -> _State:
        """From PCA."""
        (n, d), k, spectrum = self.rows.shape, self.problem.k, self.problem.observations.spectrum
        noise = max(spectrum[k:].sum(), 1e-13 * spectrum.sum()) / ((n - k) * d)
        signal = spectrum[:k].sum() / (n * d * max(k, 1)) or 1.0
        guesses = {"noise_variance": noise, "smooth_noise_variance": noise / 2}
        x = self.problem.parameters.near(guesses | {"signal_variance": signal})
        return _State(-np.inf, x, np.log(spectrum[:k].clip(noise) / (signal * d)))

    def adapt(self, state: _State) -> _State:
        """The best directions and variances at the state's shape."""
        try:
            solver = self.problem.solver(state.x[self.problem.shape])
        except InputError:  # Too large to factorise at this length, but perhaps not at the best.
            if np.array_equal(state.x, self.first_state().x):
                raise
            return state
        with np.errstate(all="ignore"):
            try:
                directions = self.frame(state, solver).basis[:, : self.problem.k]
                return self.tune_variances(state._replace(directions=directions), solver, 0.2)
            except np.linalg.LinAlgError:  # A custom kernel that is no covariance at this shape.
                return state

    def frame(self, state: _State, solver: Solver) -> Frame:
        """The directions that gain most over pure noise."""
        v, s = self.problem.variances(state.x), np.sort(np.exp(state.log_norms))[::-1]
        _, g = solver.forms(self.spanning, taus(v, s, self.problem.smooth))
        as_noise = (g[-1] if self.problem.smooth else self.gram) / v.noise
        return frame_from(self.basis, s, as_noise - g[: len(s)] / v.white(s)[:, None, None])

    def redirect(self, state: _State, solver: Solver) -> _State:
        """The best span, and within it the best axes: a rough component wants large scores."""
        span = self.frame(state, solver).basis[:, : self.problem.k]
        left, _, right = np.linalg.svd(span.T @ state.directions)
        state = state._replace(directions=span @ left @ right)
        for _ in range(3):
            v, s = self.problem.variances(state.x), np.exp(state.log_norms)
            forms = solver.forms(state.directions.T @ self.rows, v.tau(s))[1]
            turned = state.directions @ _cheapest_axes(forms / v.white(s)[:, None, None])
            before, state = (
                state.value,
                self.tune_variances(state._replace(directions=turned), solver),
            )
            if state.value < before + 0.1:
                break
        return state

    def tune_shape(self, state: _State) -> tuple[_State, np.ndarray]:
        """Maximise the profile over the shape."""
        best = state

        def at_shape(shape: np.ndarray, start: _State) -> _State:
            x = start.x.copy()
            x[self.problem.shape] = shape
            return self.tune_variances(start._replace(x=x), self.problem.solver(shape))

        def profile(shapes: np.ndarray) -> np.ndarray:
            nonlocal best
            start = best
            found = list(parallel_map(lambda shape: at_shape(shape, start), shapes))
            best = max(best, *found, key=lambda item: item.value)
            return np.array([item.value for item in found])

        peak = maximise(profile, state.x[self.problem.shape], step=0.02, tolerance=0.1, radius=1.0)
        spread = self.problem.parameters.spread[self.problem.shape]
        return best, np.minimum(np.sqrt(np.diag(peak.covariance)), spread.clip(max=2))

    def tune_variances(self, state: _State, solver: Solver, tolerance: float = 1e-4) -> _State:
        """Maximise over the variances and the norms of the scores, on splines in log τ."""
        problem, k = self.problem, self.problem.k
        directions = state.directions
        unexplained = np.trace(self.gram) - np.sum((directions.T @ self.rows) ** 2)

        def unpack(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            x = np.tile(state.x, (len(points), 1))
            x[:, self.scalars] = points[:, k:]
            return x, np.exp(points[:, :k])

        def log_taus(points: np.ndarray) -> np.ndarray:
            x, s = unpack(points)
            return np.log(taus(problem.variances(x), s, problem.smooth))

        def objective(points: np.ndarray) -> np.ndarray:
            x, s = unpack(points)
            v = problem.variances(x)
            wanted = np.log(taus(v, s, problem.smooth))
            inside = wanted.clip(knots[0], knots[-1])
            found = np.exp(spline(inside))
            forms = Forms(found[..., 0] - 1, found[..., 1], found[..., 2:])
            value = log_likelihood(v, s, forms, unexplained, self.rows.shape)
            scores = (len(self.rows) * np.log(s) - s).sum(1) / 2
            wall = self.rows.size * ((wanted - inside) ** 2).sum(1)
            return value[:, 0] + scores + problem.parameters.rough_log_prior(x) - wall

        point = np.concatenate([state.log_norms, state.x[self.scalars]])
        for _ in range(6):
            current = log_taus(point[None])[0] if k or problem.smooth else np.zeros(1)
            low, high = np.floor(current.min() - _TAU_REACH), np.ceil(current.max() + _TAU_REACH)
            knots = np.arange(low, high + 0.5)
            with np.errstate(invalid="ignore"):
                h, trace, quadratic, _ = direct_forms(
                    solver, self.rows, directions, np.exp(knots), problem.smooth
                )
                table = np.log(np.column_stack([h + 1, trace, quadratic]).clip(1e-300))
            valid = np.isfinite(table).all(1)
            if valid.sum() < 6:
                return state._replace(value=-np.inf)
            knots = knots[valid]
            spline = scipy.interpolate.make_interp_spline(knots, table[valid], k=5)
            peak = maximise(objective, point, step=2e-3, tolerance=tolerance)
            point, reached = peak.x, log_taus(peak.x[None])
            if np.all((reached > low + 0.5) & (reached < high - 0.5)):
                break
        return _State(peak.value, unpack(point[None])[0][0], point[:k], directions)


def _cheapest_axes(costs: np.ndarray) -> np.ndarray:
    """The orthonormal u that minimise Σ uᵢᵀ costs[i] uᵢ, by Jacobi's rotations."""
    axes = np.eye(len(costs))
    for i, j in 2 * list(itertools.combinations(range(len(costs)), 2)):
        pair = axes[:, [i, j]]
        axes[:, [i, j]] = pair @ np.linalg.eigh(pair.T @ (costs[i] - costs[j]) @ pair)[1]
    return axes
