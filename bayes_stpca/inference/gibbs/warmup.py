"""The warm-up: chains climb on a coarse lattice, stragglers rejoin, and the lattice is refined."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import cycle
from typing import NamedTuple, TypeVar

import numpy as np

from bayes_stpca._progress import Progress
from bayes_stpca._runtime import checkpoint, parallel_map
from bayes_stpca.inference.gibbs.chain import Chain, Pace, Shared
from bayes_stpca.inference.gibbs.grids import ChainData
from bayes_stpca.inference.gibbs.levels import rounded_steps
from bayes_stpca.inference.gibbs.starts import Starts

Result = TypeVar("Result")

_PROBE_EVERY = 5  # Sweeps.
_HOPELESS = 30.0  # Nats of mass below the best chain, with room for the estimate's own error.
_THREADED_CELLS = 4e5  # On fewer, threads mostly queue for Python's lock.


class _WarmupWindow(NamedTuple):
    share: float  # Of the warm-up.
    pace: Pace
    step_in_sds: float  # Of the lattice, at most.
    longest_step: float  # Which keeps a wide posterior's shape smooth.


_WINDOWS = (
    _WarmupWindow(0.1, Pace(0.3, is_exact=False), 2.0, 0.25),
    _WarmupWindow(0.2, Pace(0.2, is_exact=False), 2.0, 0.25),
    _WarmupWindow(0.3, Pace(0.1), 1.0, 0.125),
    _WarmupWindow(0.4, Pace(0.03), 0.5, 0.0625),
)


class _Standing(NamedTuple):
    """Of one chain in the second half of a window."""

    curvatures: np.ndarray  # (L, q)
    log_mass: float
    log_mass_sd: float


def for_each(function: Callable[[Chain], Result], chains: list[Chain]) -> Iterable[Result]:
    """On threads, if the data are large enough for those to gain."""
    return (
        parallel_map(function, chains) if is_threaded(chains[0].shared) else map(function, chains)
    )


def is_threaded(shared: Shared) -> bool:
    """Whether chains run side by side."""
    return shared.problem.observations.values.size > _THREADED_CELLS


def warmed_up(
    shared: Shared,
    starts: Starts,
    count: int,
    sweeps: int,
    rng: np.random.Generator,
    progress: Progress,
) -> tuple[list[Chain], float]:
    """`count` chains after so many sweeps, and the nats by which they outdid the first start."""
    sds = starts.sds[shared.hyper.shape_at]
    first_steps = rounded_steps(sds.clip(1e-6, _WINDOWS[0].longest_step))
    chains = []
    for (state, cells), stream in zip(starts.each, rng.spawn(len(starts.each)), strict=True):
        data = ChainData(shared.grids) if cells is None else shared.cells.data_with(cells)
        chains.append(Chain(shared, state, data, first_steps, stream))
    curvatures = np.mean([chain.probe(1.0) for chain in chains], axis=0)
    best = chains[0]
    gain = 0.0
    for window in _WINDOWS:
        sds = np.maximum(curvatures, 1e-6) ** -0.5
        steps = rounded_steps(np.minimum(window.step_in_sds * sds, window.longest_step))
        for chain in chains:
            chain.lattice.steps = steps
            chain.settle()
        best.become_reference()
        length = round(window.share * sweeps)
        if length < 2 * _PROBE_EVERY:
            continue
        standings = list(for_each(lambda c: _run(c, length, window.pace, progress), chains))  # noqa: B023
        best = chains[int(np.argmax([standing.log_mass for standing in standings]))]
        if window is not _WINDOWS[0]:
            gain += max(standing.log_mass for standing in standings) - standings[0].log_mass
            chains, standings = _selected(chains, standings, count)
        curvatures = np.mean([standing.curvatures for standing in standings], axis=0)
    return chains[:count], gain


def _run(chain: Chain, length: int, pace: Pace, progress: Progress) -> _Standing:
    curvatures: list[np.ndarray] = []
    masses = []
    for sweep in range(length):
        checkpoint()
        chain.sweep(pace)
        if sweep % _PROBE_EVERY == _PROBE_EVERY - 1:
            curvatures.append(chain.probe(1 / (1 + len(curvatures))))
            masses.append(chain.log_mass())
        progress.advance()
    later = slice(len(masses) // 2, None)
    return _Standing(
        np.mean(curvatures[later], 0), float(np.mean(masses[later])), float(np.std(masses[later]))
    )


def _selected(
    chains: list[Chain], standings: list[_Standing], count: int
) -> tuple[list[Chain], list[_Standing]]:
    """The first `count` chains that are in modes of any weight. Others join those, if too few."""
    top = max(standings, key=lambda standing: standing.log_mass)
    least = top.log_mass - _HOPELESS - 2 * top.log_mass_sd
    leaders = [i for i, standing in enumerate(standings) if not standing.log_mass < least]
    stragglers = [i for i in range(len(chains)) if i not in leaders]
    standings = list(standings)
    for i, leader in zip(stragglers[: max(count - len(leaders), 0)], cycle(leaders)):
        _join(chains[i], chains[leader])
        standings[i] = standings[leader]
    kept = (leaders + stragglers)[:count]
    return [chains[i] for i in kept], [standings[i] for i in kept]


def _join(chain: Chain, leader: Chain) -> None:
    """Move a chain to where another stands. Its own random stream soon parts the two."""
    chain.state = replace(leader.state)
    chain.lattice.ridges = leader.lattice.ridges.copy()
    for level, values in enumerate(leader.data.values):
        chain.data.replace(level, values)
    chain.settle()


def sweeps_in_all(starts: Starts, count: int, sweeps: int) -> int:
    """That `warmed_up` takes. Spare chains drop out after the second window."""
    spare = round(sum(window.share for window in _WINDOWS[:2]) * sweeps)
    return count * sweeps + (len(starts.each) - count) * spare
