"""Data augmentation: a few draws given completed data, then the missing cells anew, and so on."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from bayes_stpca._progress import Progress
from bayes_stpca._runtime import checkpoint, parallel_map
from bayes_stpca.inference.geometry import Geometry
from bayes_stpca.inference.mode import Mode
from bayes_stpca.inference.sampling.chains import STATISTICS, Chains, Segment
from bayes_stpca.models.draws import Draws
from bayes_stpca.targets.base import Augmented, Job, Target
from bayes_stpca.targets.search.optimisation import optimise

SWEEP = 8  # Draws from one completion. They cost about as much as its table.
_BURN_IN = 10  # Sweeps.
_HEIGHTS = [STATISTICS.index("lp"), STATISTICS.index("energy")]


@dataclass(eq=False)
class _Sweeps:
    """One chain's completions, each with the points that were drawn from it."""

    cells: np.ndarray
    rng: np.random.Generator
    history: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)

    def run(self, first: Augmented, count: int, draw: Callable[[Target, int], np.ndarray]) -> None:
        """`draw` gives so many points from a completion's target."""
        for done in range(0, count, SWEEP):
            checkpoint()
            target = first.given(self.cells)
            points = draw(target, min(SWEEP, count - done))
            self.history.append((self.cells, points))
            self.cells = target.redraw(points[-1], self.rng)


def _jobs(first: Augmented, chains: list[_Sweeps]) -> list[Job]:
    """The work that completes the chains' points, end to end. With one shape, a sweep is a job."""

    def run(cells: np.ndarray, points: np.ndarray, rng: np.random.Generator) -> Iterator[Draws]:
        (job,) = first.given(cells, tabulated=False).jobs(points)
        return job.run(rng)

    sweeps = [sweep for chain in chains for sweep in chain.history]
    ends = np.cumsum([len(points) for _, points in sweeps])
    return [
        Job(np.arange(end - len(points), end), partial(run, cells, points))
        for end, (cells, points) in zip(ends, sweeps, strict=True)
    ]


class AugmentedChains(Chains):
    """NUTS within Gibbs. The chains adapt on the pilot's completion, and then each has its own."""

    def __init__(
        self,
        target: Augmented,
        geometry: Geometry,
        count: int,
        rng: np.random.Generator,
        progress: Progress,
        mode: Mode,
    ) -> None:
        super().__init__(target, geometry, count, rng, progress)
        self._mode = mode
        self._sweeps: list[_Sweeps] = []

    def warm_up(self, iterations: int, target_accept: float) -> None:
        super().warm_up(iterations, target_accept)
        streams = self._rng.spawn(len(self._points))
        self._sweeps = [_Sweeps(self._first.cells, stream) for stream in streams]
        self._sample(_BURN_IN * SWEEP, Progress(False))
        for chain in self._sweeps:
            chain.history.clear()

    def sample(self, draws: int, tolerated: float = math.inf) -> Segment:
        return self._sample(draws, self._progress)

    def jobs(self, points: np.ndarray) -> list[Job]:
        return _jobs(self._first, self._sweeps)

    @property
    def _first(self) -> Augmented:
        assert isinstance(self.target, Augmented)
        return self.target

    def _sample(self, draws: int, progress: Progress) -> Segment:
        def run_chain(i: int) -> list[Segment]:
            chain = self.alone(i, self._sweeps[i].rng, progress)
            segments = []

            def draw(target: Target, count: int) -> np.ndarray:
                chain.target = target
                segments.append(segment := Chains.sample(chain, count))
                # Each completion has another constant, which would pass for a jump in energy.
                segment.statistics[..., _HEIGHTS] += (
                    np.array([-1, 1]) * _peak(target, self._mode)[1]
                )
                return segment.positions[0]

            self._sweeps[i].run(self._first, draws, draw)
            return segments

        chains = list(parallel_map(run_chain, range(len(self._points))))
        by_chain = [map(np.hstack, zip(*segments, strict=True)) for segments in chains]
        joined = Segment(*map(np.vstack, zip(*by_chain, strict=True)))
        self._points = joined.positions[:, -1].astype(float)
        return joined


def gaussian_sweeps(
    first: Augmented, mode: Mode, draws: int, rng: np.random.Generator, progress: Progress
) -> list[Job]:
    """Laplace within Gibbs: each completion has its own mode, and the first's curvature."""

    def run_chain(item: tuple[int, np.random.Generator]) -> _Sweeps:
        count, stream = item

        def draw(target: Target, size: int) -> np.ndarray:
            white = stream.standard_normal((size, len(mode.free)))
            progress.advance(size)
            return mode._replace(point=_peak(target, mode)[0]).displaced(white)

        chain = _Sweeps(first.cells, stream)
        chain.run(first, _BURN_IN * SWEEP + count, draw)
        del chain.history[:_BURN_IN]
        return chain

    counts = [count for count in (draws - draws // 2, draws // 2) if count]
    progress.stage("Drawing the missing cells", draws + len(counts) * _BURN_IN * SWEEP)
    return _jobs(
        first, [*parallel_map(run_chain, zip(counts, rng.spawn(len(counts)), strict=True))]
    )


def _peak(target: Target, mode: Mode) -> tuple[np.ndarray, float]:
    """A completion's mode and its height, from another's."""
    return optimise(target.surrogate, mode.point, mode.free, mode.root)
