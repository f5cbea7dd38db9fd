"""A first look at StPCA's posterior: near each joint mode of all the hyper-parameters.

It uses the direct formula, since a table can only be placed once the mode is known. With the
directions of the scores held, a shape costs one factorisation, and all else is then cheap.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
import scipy.interpolate

from bayes_stpca._errors import InputError
from bayes_stpca._runtime import Progress, parallel_map
from bayes_stpca.models.chart import Frame, frame_from, row_basis
from bayes_stpca.models.modes import MAX_MODES, NEGLIGIBLE, SEPARATION, Modes, Pilot, separation
from bayes_stpca.models.newton import maximise
from bayes_stpca.models.stpca import scan
from bayes_stpca.models.stpca.likelihood import Problem, log_likelihood, solved_forms, taus
from bayes_stpca.solvers.base import Forms, Solver

_FEW_FEATURES = 300  # Up to these, a second scan of each shape parameter costs nothing.
_MAX_CLIMBS = 4 * MAX_MODES  # From one scan.
_WIDER = 4.0  # Nats by which a mode may be lower than another, and yet as heavy.
_LOW_RISE = 2.0  # Nats.
_LEAST_SD = 0.1  # Of a variance: given the shape it is known better than it really is.
_TAU_REACH = 3.0  # How far log τ may move on one spline.


class _State(NamedTuple):
    value: float
    x: np.ndarray
    log_norms: np.ndarray  # The eigenvalues of VᵀV, in the order of the directions.
    directions: Any = None  # (n, k), orthonormal.
    sd: Any = None  # Of the hyper-parameters other than the shape, given that.


def find_modes(problem: Problem, progress: Progress) -> Modes:
    """Scan the shape over its prior, try other starts, and climb from whatever may matter."""
    search, parameters = _Search(problem, progress), problem.parameters
    first = search.first_state()
    search.explore(search.scan(first, parameters.index(problem.kernel.length_names())))
    if not search.summits:
        raise InputError("The kernel gives no valid covariance matrix at these locations.")
    if problem.shape.tolist() != parameters.index(problem.kernel.length_names())[:1].tolist():
        for i in problem.shape[:, None]:
            search.explore(search.scan(search.best, i))
            if len(problem.observations.sites) <= _FEW_FEATURES:
                search.explore(search.scan(first, i))
    search.explore(search.other_starts(first))
    pilots = [pilot for state, pilot in search.summits if not search.is_shoulder(state, pilot)]
    return Modes.among(pilots, parameters, dict.fromkeys(search.problems))


class _Search:
    def __init__(self, problem: Problem, progress: Progress) -> None:
        self.progress = progress
        self.summits: list[tuple[_State, Pilot]] = []
        self.problems: list[str] = []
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

    @property
    def best(self) -> _State:
        """The highest summit so far."""
        return max(self.summits, key=lambda summit: summit[0].value)[0]

    def scan(self, origin: _State, moving: np.ndarray) -> list[tuple[float, _State]]:
        """The peaks as some coordinates cross their priors together, each with its `bound`."""
        problem, parameters = self.problem, self.problem.parameters
        if not len(moving):
            return [(np.inf, self.adapt(origin))]
        points = scan.sketch_points(problem.observations.sites.points)

        def at(step: float) -> np.ndarray:
            x = origin.x.copy()
            x[moving] = parameters.centre[moving] + step * parameters.spread[moving].clip(max=3)
            return x

        def sketch(step: float) -> np.ndarray:
            correlation = problem.correlation(at(step)[problem.shape])
            return correlation.between(*points) if correlation else np.ones(1)

        line = scan.resolved(sketch)
        if not line.is_resolved:
            self.problems.append(
                f"The kernel changes too quickly with {parameters.names[moving[0]]} to search all "
                "of its prior, so a heavier mode may have been missed: give it a narrower prior."
            )
        self.progress.stage("Searching for modes", len(line.steps))
        states = []
        for state in parallel_map(self.adapt, (origin._replace(x=at(s)) for s in line.steps)):
            states.append(state)
            self.progress.advance()
        if np.isfinite(origin.value):  # A summit, which hides the peak that leads to it.
            place = sum(state.x[moving[0]] < origin.x[moving[0]] for state in states)
            states.insert(place, origin)
        peaks = scan.peaks(np.array([state.value for state in states]))
        return [(bound, states[i]) for i, bound in peaks if states[i] is not origin]

    def other_starts(self, first: _State) -> list[tuple[float, _State]]:
        """With rough loadings, which the nugget explains, and with another last component."""
        problem, best, starts = self.problem, self.best, []
        parameters, k = problem.parameters, problem.k
        if "nugget" in parameters.names and len(problem.shape):
            size, nugget = (
                parameters.values(first.x)["signal_variance"],
                parameters.index(["nugget"]),
            )
            for origin in (first, best):
                x = origin.x.copy()
                x[nugget] = parameters.near({"nugget": size / 2})[nugget]
                starts.append(self.adapt(origin._replace(x=x)))
            # A start that slid back to the best summit's nugget has found nothing new.
            starts = [s for s in starts if s.x[nugget] > best.x[nugget] + 1]
        if 0 < k < len(self.gram):
            solver = problem.solver(best.x[problem.shape])
            basis = self.frame(best, solver).basis
            swapped = best._replace(directions=np.column_stack([basis[:, : k - 1], basis[:, k]]))
            state = self.tune_variances(swapped, solver, 0.2)
            # Its own shape gains it no more than the loss of a tenth of a nat for each feature.
            if len(problem.shape) and state.value > best.value - self.rows.shape[1] / 10 - 30:
                state = self.tune_shape(state)[0]
            starts.append(state)
        return [(state.value + _WIDER, state) for state in starts]

    def is_shoulder(self, state: _State, pilot: Pilot) -> bool:
        """Whether a summit is only a low rise along another's nugget, which NUTS crosses freely."""
        nugget = self.problem.parameters.index(["nugget"])
        for other, beside in self.summits if len(nugget) else ():
            x = pilot.x.copy()
            x[nugget] = other.x[nugget]
            is_low = state.x[nugget] > other.x[nugget] + 1 and state.value < other.value + _LOW_RISE
            if is_low and separation(pilot._replace(x=x), beside) < SEPARATION / 2:
                return True
        return False

    def explore(self, starts: list[tuple[float, _State]]) -> None:
        """Climb from each start whose bound lets it rival the best summit."""
        for bound, start in sorted(starts, key=lambda item: -item[0])[:_MAX_CLIMBS]:
            rivals = not self.summits or bound > self.best.value - NEGLIGIBLE - _WIDER
            if rivals and np.isfinite(start.value):
                self.summits.append(self.optimise(start))

    def optimise(self, state: _State) -> tuple[_State, Pilot]:
        """Alternate between the directions and the hyper-parameters."""
        problem, shape_sd = self.problem, np.zeros(0)
        self.progress.stage("Finding the mode")
        for _ in range(6):
            solver, before = problem.solver(state.x[problem.shape]), state.value
            state = self.redirect(state, solver)
            if state.value < before + 0.5 and len(shape_sd) == len(problem.shape):
                break
            if len(problem.shape):
                state, shape_sd = self.tune_shape(state)
        frame, sd = (
            self.frame(state, problem.solver(state.x[problem.shape])),
            np.empty(len(state.x)),
        )
        sd[problem.shape] = shape_sd
        sd[self.scalars] = np.minimum(state.sd, problem.parameters.spread[self.scalars])
        log_mass = state.value + np.log(sd).sum() + frame.log_volume
        sd[self.scalars] = sd[self.scalars].clip(_LEAST_SD)
        return state, Pilot(state.x, sd, frame, log_mass)

    def adapt(self, state: _State) -> _State:
        """The best directions and variances at the state's shape."""
        try:
            solver = self.problem.solver(state.x[self.problem.shape])
        except InputError:  # Too large to factorise at this length, but perhaps not at the best.
            if np.array_equal(state.x, self.first_state().x):
                raise
            return state._replace(value=-np.inf)
        with np.errstate(all="ignore"):
            try:
                directions = self.frame(state, solver).basis[:, : self.problem.k]
                return self.tune_variances(state._replace(directions=directions), solver, 0.2)
            except np.linalg.LinAlgError:  # A custom kernel that is no covariance at this shape.
                return state._replace(value=-np.inf)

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
        unexplained = np.sum((self.rows - directions @ (directions.T @ self.rows)) ** 2)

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
            forms = Forms.of(found[..., 0] - 1, found[..., 1], found[..., 2:], k)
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
                h, rest, quadratic = solved_forms(
                    solver, self.rows, directions, np.exp(knots), problem.smooth
                )
                table = np.log(np.column_stack([h + 1, rest, quadratic]).clip(1e-300))
            valid = np.isfinite(table).all(1)
            if valid.sum() < 6:
                return state._replace(value=-np.inf)
            knots = knots[valid]
            spline = scipy.interpolate.make_interp_spline(knots, table[valid], k=5)
            peak = maximise(objective, point, step=2e-3, tolerance=tolerance)
            point, reached = peak.x, log_taus(peak.x[None])
            if np.all((reached > low + 0.5) & (reached < high - 0.5)):
                break
        sd = np.sqrt(np.diag(peak.covariance)[k:])
        return _State(peak.value, unpack(point[None])[0][0], point[:k], directions, sd)


def _cheapest_axes(costs: np.ndarray) -> np.ndarray:
    """The orthonormal u that minimise Σ uᵢᵀ costs[i] uᵢ, by Jacobi's rotations."""
    axes = np.eye(len(costs))
    for i, j in 2 * list(itertools.combinations(range(len(costs)), 2)):
        pair = axes[:, [i, j]]
        axes[:, [i, j]] = pair @ np.linalg.eigh(pair.T @ (costs[i] - costs[j]) @ pair)[1]
    return axes
