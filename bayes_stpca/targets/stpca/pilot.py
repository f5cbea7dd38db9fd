"""The search for StPCA's modes: where to start from, and which starts are worth following."""

import numpy as np

from bayes_stpca._errors import InputError
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import parallel_map
from bayes_stpca.models.scales import Whitening, are_alike
from bayes_stpca.targets.charts.chart import orthonormal
from bayes_stpca.targets.search.modes import (
    MAX_MODES,
    NEGLIGIBLE,
    SEPARATION,
    Modes,
    Pilot,
    distinct,
    separation,
)
from bayes_stpca.targets.stpca import scan
from bayes_stpca.targets.stpca.likelihood import Problem
from bayes_stpca.targets.stpca.optimiser import Ascent, Optimiser, Solvers, standardised

_FEW_FEATURES = 300  # Up to these, a second scan of each shape parameter costs nothing.
_MAX_STARTS = 4 * MAX_MODES  # That are followed from one scan.
_WIDER = 4.0  # Nats by which a mode may be lower than another, and yet as heavy.
_LOW_RISE = 2.0  # Nats.
_EXCHANGED = 3  # Of the weakest components.
_MAX_EXCHANGES = 4
_SAME_SPAN = 0.9  # The cosine of the largest angle.
_LEAST_SD = 0.1  # Of a variance: given the shape it is known better than it really is.

Start = tuple[float, Ascent]  # With a generous bound on the height that it leads to.


def find_modes(problem: Problem, progress: Progress) -> Modes:
    """The distinct ones among `find_peaks`."""
    peaks, problems = find_peaks(problem, progress)
    return Modes.among([pilot for _, pilot in peaks], problem.parameters, problems)


def find_peaks(
    problem: Problem, progress: Progress
) -> tuple[list[tuple[Ascent, Pilot]], list[str]]:
    """Scan each shape over its prior, try other starts, and optimise from whatever may matter.

    It returns the peaks, and the reasons to fear that one was missed.
    """
    progress.stage("Searching for modes")
    search = _ModeSearch(problem, progress)
    observations = problem.observations
    whitening, *other_scales = problem.model.noise.scales.starts(
        observations.design, standardised(problem, observations.rows), problem.k
    )
    first = search.optimiser.first_state(whitening)
    search.scan_lengths(first)
    for i, block in enumerate(problem.blocks):
        if block.shape.tolist() != block.index(block.kernel.length_names())[:1].tolist():
            for axis in block.shape[:, None]:
                search.follow(search.scan(search.best, i, axis))
                if len(observations.sites) <= _FEW_FEATURES and len(problem.blocks) == 1:
                    search.follow(search.scan(first, i, axis))
        search.follow(search.with_rough_loadings(first, i))
    search.follow(search.with_another_component())
    if len(problem.blocks) > 1:
        search.exchange_components()
    for other in filter(None, other_scales):
        search.follow(search.with_other_scales(other))
    peaks = [peak for peak in search.peaks if not search.is_shoulder(*peak)]
    return peaks, list(dict.fromkeys(search.problems))


def pilot_from(
    problem: Problem,
    x: np.ndarray,
    scores: np.ndarray,
    whitening: Whitening | None,
    progress: Progress,
) -> Pilot:
    """The peak nearest to these hyper-parameters and (n, k) scores, at these very noise scales.

    The pilot fits a scale to what the components leave of a sample. So it cannot see that a sample
    which has a component to itself is far quieter than the rest, and would undo that finding.
    """
    search = _ModeSearch(problem, progress, holds_scales=True)
    first = search.optimiser.first_state(whitening)
    white = first.rows.basis.T @ (whitening.whiten(scores) if whitening else scores)
    directions, sizes, _ = np.linalg.svd(white, full_matrices=False)
    return search.peak(first._replace(x=x, log_norms=2 * np.log(sizes), directions=directions))[1]


class _ModeSearch:
    def __init__(self, problem: Problem, progress: Progress, *, holds_scales: bool = False) -> None:
        self.problem = problem
        self.progress = progress
        self.optimiser = Optimiser(problem, holds_scales=holds_scales)
        self.peaks: list[tuple[Ascent, Pilot]] = []
        self.problems: list[str] = []

    @property
    def best(self) -> Ascent:
        """The highest peak so far."""
        return max(self.peaks, key=lambda peak: peak[0].value)[0]

    def scan_lengths(self, first: Ascent) -> None:
        """Move each block's lengths together, and start from the best of every block at once."""
        blocks = self.problem.blocks
        lines = [
            self.scan(first, i, b.index(b.kernel.length_names())) for i, b in enumerate(blocks)
        ]
        if len(blocks) == 1:
            self.follow(lines[0])
        elif all(lines):
            tops = [max((state for _, state in line), key=lambda s: s.value) for line in lines]
            together = first._replace(x=first.x + sum(top.x - first.x for top in tops))
            self.peaks.append(self.peak(together))
            for i, (line, top) in enumerate(zip(lines, tops, strict=True)):
                for bound, state in line:
                    if state is not top and bound > top.value - NEGLIGIBLE - _WIDER:
                        moved = np.flatnonzero(state.x != first.x)
                        start = self.adapt(self.best.at(moved, state.x[moved]), i)
                        self.follow([(start.value + bound - state.value, start)])
        if not self.peaks:
            raise InputError("The kernel gives no valid covariance matrix at these locations.")

    def scan(self, origin: Ascent, i: int, moving: np.ndarray) -> list[Start]:
        """The peaks as some of a block's coordinates cross their priors together."""
        block = self.problem.blocks[i]
        parameters = self.problem.parameters
        if not len(moving):
            return [(np.inf, self.adapt(origin, i))]
        points = scan.sketch_points(block.sites.points)

        def at(step: float) -> Ascent:
            spread = parameters.spread[moving].clip(max=3)
            return origin.at(moving, parameters.centre[moving] + step * spread)

        def sketch(step: float) -> np.ndarray:
            correlation = block.correlation(at(step).x[block.shape])
            return correlation.between(*points) if correlation else np.ones(1)

        line = scan.resolved(sketch)
        if not line.is_resolved:
            self.problems.append(
                f"The kernel changes too quickly with {parameters.names[moving[0]]} to search all "
                "of its prior, so a heavier mode may have been missed: give it a narrower prior."
            )
        self.progress.stage("Searching for modes", len(line.steps))
        states = []
        for state in parallel_map(lambda step: self.adapt(at(step), i), line.steps):
            states.append(state)
            self.progress.advance()
        if np.isfinite(origin.value):  # A peak, which hides the try that leads to it.
            states.insert(sum(s.x[moving[0]] < origin.x[moving[0]] for s in states), origin)
        peaks = scan.peaks(np.array([state.value for state in states]))
        return [(bound, states[j]) for j, bound in peaks if states[j] is not origin]

    def with_rough_loadings(self, first: Ascent, i: int) -> list[Start]:
        """A large nugget explains them as well as a short length does."""
        block = self.problem.blocks[i]
        best = self.best
        parameters = self.problem.parameters
        nugget = block.index(["nugget"])
        if not (len(nugget) and len(block.shape)):
            return []
        large = parameters.near({block.level.key("nugget"): block.variances(first.x).signal[0] / 2})
        is_alone = len(self.problem.blocks) == 1
        origins = (first, best) if is_alone else (best,)
        tried = [self.adapt(origin.at(nugget, large[nugget]), i) for origin in origins]
        # A try that slid back has found nothing. Low rises in many blocks would multiply the modes.
        return [
            (state.value + _WIDER, state)
            for state in tried
            if state.x[nugget] > best.x[nugget] + 1
            if is_alone or state.value > best.value + _LOW_RISE
        ]

    def with_another_component(self) -> list[Start]:
        """The next best direction in place of the last component's."""
        best = self.best
        k = self.problem.k
        optimiser = self.optimiser
        if not 0 < k < len(best.directions):
            return []
        solvers = optimiser.solvers(best)
        swapped = np.delete(optimiser.best_axes(best, solvers, spare=1), k - 1, axis=1)
        state = optimiser.tune_variances(best._replace(directions=swapped), solvers, 0.2)
        if state.value > best.value - self._gain_of_shapes:
            for i in solvers:
                state = optimiser.tune_shape(state, i)
        return [(state.value + _WIDER, state)]

    def exchange_components(self) -> None:
        """Put the next best direction in the place of each weak component, for as long as it gains.

        A component may serve one level above all, whose variances and shape then suit it. Its rival
        looks far worse until those have been tuned to the rival in turn.
        """
        k = self.problem.k
        if not 0 < k < len(self.best.directions):
            return
        for _ in range(_MAX_EXCHANGES):
            best = self.best
            self._exchange(self.optimiser.best_axes(best, self.optimiser.solvers(best), 1)[:, -1])
            if self.best.value < best.value + NEGLIGIBLE:
                break
        # Where one spare direction rivals a component, the next may too.
        for count in range(2, MAX_MODES + 1):
            modes = distinct(pilot for _, pilot in self.peaks)
            if len(modes) < count:
                break
            self._exchange(self._unused_direction(modes))

    def _unused_direction(self, modes: list[Pilot]) -> np.ndarray:
        """Among the best directions, the one of which these modes' scores hold least."""
        best = self.best
        scores = np.hstack([mode.frame.to_rows[:, : self.problem.k] for mode in modes])
        whitening = best.rows.whitening
        used = best.rows.basis.T @ (whitening.whiten(scores) if whitening else scores)
        spare = min(len(modes), len(best.directions) - self.problem.k)
        axes = self.optimiser.best_axes(best, self.optimiser.solvers(best), spare)
        return axes @ np.linalg.svd(axes.T @ used)[0][:, -1]

    def _exchange(self, direction: np.ndarray) -> None:
        best = self.best
        solvers = self.optimiser.solvers(best)
        spare = orthonormal(np.column_stack([best.directions, direction]))[:, -1]
        weakest = np.argsort(best.log_norms)[:_EXCHANGED]
        rivals = (self._exchanged(best, solvers, j, spare) for j in weakest)
        self.follow([(rival.value + self._gain_of_shapes, rival) for rival in rivals if rival])

    def _exchanged(
        self, best: Ascent, solvers: Solvers, component: int, direction: np.ndarray
    ) -> Ascent | None:
        """None if it slides back."""
        optimiser = self.optimiser
        directions = best.directions.copy()
        directions[:, component] = direction
        state = optimiser.tune_variances(best._replace(directions=directions), solvers, 0.2)
        for _ in range(2):
            for i in solvers:
                state = optimiser.tune_shape(state, i)
            state = optimiser.redirect(state, optimiser.solvers(state))
            if np.linalg.svd(best.directions.T @ state.directions)[1].min() > _SAME_SPAN:
                return None
            if state.value > best.value:
                break
        return state

    def with_other_scales(self, whitening: Whitening) -> list[Start]:
        """An odd sample can take either a large noise scale or a component of its own."""
        best = self.best
        optimiser = self.optimiser
        solvers = optimiser.solvers(best)
        state = optimiser.rescale(
            optimiser.redirect(optimiser.under(best, whitening), solvers), solvers
        )
        assert state.rows.whitening and best.rows.whitening
        if are_alike(state.rows.whitening, best.rows.whitening):
            return []
        return [(state.value + self._gain_of_shapes, state)]

    def is_shoulder(self, state: Ascent, pilot: Pilot) -> bool:
        """Whether a peak is only a low rise along another's nugget, which NUTS crosses freely."""
        nugget = self.problem.parameters.index(["nugget"])
        if not len(nugget):
            return False
        for other, beside in self.peaks:
            is_low = state.x[nugget] > other.x[nugget] + 1 and state.value < other.value + _LOW_RISE
            level = pilot._replace(x=state.at(nugget, other.x[nugget]).x)
            if is_low and separation(level, beside) < SEPARATION / 2:
                return True
        return False

    def follow(self, starts: list[Start]) -> None:
        """Optimise from each start whose bound lets it rival the best peak."""
        for bound, start in sorted(starts, key=lambda item: -item[0])[:_MAX_STARTS]:
            rivals = not self.peaks or bound > self.best.value - NEGLIGIBLE - _WIDER
            if rivals and np.isfinite(start.value):
                self.peaks.append(self.peak(start))

    def adapt(self, state: Ascent, i: int) -> Ascent:
        """A block's best variances at the state's shape, and if it is alone the best directions."""
        block = self.problem.blocks[i]
        optimiser = self.optimiser
        try:
            solver = block.solver(state.x[block.shape])
        except InputError:  # Too large to factorise at this length, but perhaps not at the best.
            if np.allclose(state.x[block.shape], self.problem.parameters.centre[block.shape]):
                raise
            return state._replace(value=-np.inf)
        with np.errstate(all="ignore"):
            try:
                if len(self.problem.blocks) == 1:
                    state = state._replace(directions=optimiser.best_axes(state, {i: solver}))
                return optimiser.tune_block(state, i, solver, 0.2)
            except np.linalg.LinAlgError:  # A custom kernel that is no covariance at this shape.
                return state._replace(value=-np.inf)

    @property
    def _gain_of_shapes(self) -> float:
        """About the most that other scores can gain from shapes of their own, in nats."""
        return len(self.problem.observations.scale) / 10 + 30

    def peak(self, start: Ascent) -> tuple[Ascent, Pilot]:
        """The one that a start leads to."""
        self.progress.stage("Finding the mode")
        state = self.optimiser.optimise(start)
        frame = self.optimiser.frame(state, self.optimiser.solvers(state))
        shapes = np.concatenate([block.shape for block in self.problem.blocks])
        sd = np.where(np.isin(np.arange(len(state.x)), shapes), state.sd, state.sd.clip(_LEAST_SD))
        log_mass = state.value + np.log(state.sd).sum() + frame.log_volume
        return state, Pilot(state.x, sd, frame, log_mass)
