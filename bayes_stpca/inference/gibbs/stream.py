"""The chains' sweeps as the draws that a fit collects, so that no more is held than it keeps."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayes_stpca._progress import Progress
from bayes_stpca._runtime import checkpoint
from bayes_stpca.inference.gibbs.chain import Chain, Shared, Snapshot
from bayes_stpca.inference.gibbs.levels import lattice_errors
from bayes_stpca.inference.gibbs.warmup import for_each, is_threaded
from bayes_stpca.models.draws import Draws
from bayes_stpca.models.scales import NOISE_SCALE
from bayes_stpca.results import statistics
from bayes_stpca.results.alignment import alignments
from bayes_stpca.results.collection import move_to_front
from bayes_stpca.targets.base import Job, batches

_PROBE_EVERY = 25  # Draws.
_TRIAL_KEPT = 50  # Of a chain's draws, for the centre.


class Stream:
    """`length` draws from each chain, with `sweeps` from one to the next on average."""

    def __init__(self, chains: list[Chain], length: int, sweeps: float, progress: Progress) -> None:
        self.shape = (len(chains), length)
        self.log_densities = np.empty(self.shape)
        self.points = np.empty((*self.shape, len(chains[0].state.x)))
        self.sweeps = sweeps
        self._chains = chains
        self._first = 0  # The first draw that is still to be made.
        self._progress = progress
        self._curvatures: list[list[np.ndarray]] = [[] for _ in chains]
        for chain in chains:
            for counts in chain.cell_moves:
                counts[:] = 0

    @property
    def remaining(self) -> int:
        """The number of draws that the jobs make."""
        return self.shape[0] * (self.shape[1] - self._first)

    def thin(self, factor: float, kept: np.ndarray) -> None:
        """After a run: keep one draw in `factor`, and make the rest as far apart as those."""
        move_to_front(self.log_densities, kept)
        move_to_front(self.points, kept)
        self._first = len(kept)
        self.sweeps *= factor

    def jobs(self) -> list[Job]:
        """Running them runs the chains."""
        count, length = self.shape
        numbers = np.arange(count)
        groups = numbers[:, None] if is_threaded(self._chains[0].shared) else [numbers]
        return [
            Job(
                (group[:, None] * length + np.arange(self._first, length)).ravel(),
                lambda _, group=group: (draws for i in group for draws in self._run(i)),  # type: ignore[misc]
            )
            for group in groups
        ]

    @property
    def lattice_error(self) -> float:
        """The largest of any shape parameter, in nats."""
        curvatures = np.concatenate(self._curvatures).mean(0)
        return float(lattice_errors(curvatures, self._chains[0].lattice.steps).max(initial=0.0))

    @property
    def fewest_cell_moves(self) -> float:
        """The least share of the sweeps in which a sample's hidden cells moved, in any chain."""
        least = [counts.min() for chain in self._chains for counts in chain.cell_moves]
        return float(min(least) / (self.shape[1] * self.sweeps)) if least else 1.0

    def _run(self, i: int) -> Iterator[Draws]:
        chain = self._chains[i]
        shared = chain.shared
        observations = shared.problem.observations
        numbers = shared.problem.k * len(observations.scale) + int(observations.is_missing.sum())
        for batch in batches(self.shape[1] - self._first, numbers):
            snapshots = []
            for draw in range(self._first, self.shape[1])[batch]:
                for _ in range(int(draw * self.sweeps), int((draw + 1) * self.sweeps)):
                    checkpoint()
                    chain.sweep()
                snapshots.append(chain.snapshot())
                self.log_densities[i, draw] = snapshots[-1].log_density
                self.points[i, draw] = snapshots[-1].x
                if draw % _PROBE_EVERY == 0:
                    self._curvatures[i].append(chain.probe())
                self._progress.advance()
            yield as_draws(shared, snapshots)


class Trial(NamedTuple):
    """What a short run shows."""

    centre: Draws  # The posterior's.
    slowness: float  # The sweeps that make an independent draw.
    r_hat: float  # The largest.


def trial(chains: list[Chain], length: int, progress: Progress) -> Trial:
    """Run each chain for `length` sweeps."""
    shared = chains[0].shared
    stride = -(-length // _TRIAL_KEPT)

    def run(chain: Chain) -> tuple[list[Snapshot], list[np.ndarray]]:
        kept = []
        traces = []
        for sweep in range(length):
            checkpoint()
            chain.sweep()
            snapshot = chain.snapshot()
            traces.append(_invariants(snapshot))
            if sweep % stride == 0:
                kept.append(snapshot)
            progress.advance()
        return kept, traces

    kept, traces = zip(*for_each(run, chains), strict=True)
    by_quantity = np.moveaxis(np.array(traces), -1, 0)
    sizes = sorted(map(statistics.effective_size, by_quantity))
    # So short a run gives noisy sizes, and the very least of many would be far too low.
    least = sizes[len(sizes) // 8]
    centre = _centre(shared, [one for chain in kept for one in chain])
    r_hat = np.nan_to_num(statistics.mixing(by_quantity)[0], nan=1.0).max()
    return Trial(centre, len(chains) * length / least, float(r_hat))


def as_draws(shared: Shared, snapshots: list[Snapshot]) -> Draws:
    """A batch in the form that every method hands to a fit."""
    problem = shared.problem
    variables = {}
    if problem.model.robust:
        variables[NOISE_SCALE.name] = np.exp([one.log_scales for one in snapshots])
    solvers = []
    if shared.grids.is_smooth:
        for i, level in enumerate(shared.grids.levels):
            solvers.append([level.solver(one.nodes[i]) for one in snapshots])
    return Draws(
        problem.parameters.values(np.array([one.x for one in snapshots])),
        problem.observations.design.to_rows(np.array([one.scores for one in snapshots])),
        np.array([one.loadings for one in snapshots]),
        variables,
        solvers,
        np.array([one.cells for one in snapshots]) if problem.observations.has_gaps else None,
    )


def _invariants(snapshot: Snapshot) -> np.ndarray:
    """Such quantities as the verdict will judge."""
    scores = snapshot.scores - snapshot.scores.mean(0)
    triangle = np.linalg.qr(scores, mode="r")
    signal = triangle @ snapshot.loadings
    variances = np.linalg.eigvalsh(signal @ signal.T)
    return np.concatenate([snapshot.x, np.log(variances.clip(1e-300)), [snapshot.log_density]])


def _centre(shared: Shared, snapshots: list[Snapshot]) -> Draws:
    """The mean of some draws, aligned to the likeliest."""
    top = max(snapshots, key=lambda one: one.log_density)
    loadings = np.array([one.loadings for one in snapshots])
    turns = alignments(loadings, top.loadings, rotates=True)
    mean = top._replace(
        x=np.median([one.x for one in snapshots], axis=0),
        scores=(np.array([one.scores for one in snapshots]) @ turns.mT).mean(0),
        log_scales=np.mean([one.log_scales for one in snapshots], axis=0),
        loadings=(turns @ loadings).mean(0),
    )
    if top.cells is not None:
        mean = mean._replace(cells=np.array([one.cells for one in snapshots]).mean(0))
    return as_draws(shared, [mean])
