"""Where chains start: around each mode that the search finds, or at another fit's draws."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.special
import xarray as xr

from bayes_stpca._progress import Progress
from bayes_stpca.data.features import Features
from bayes_stpca.data.observations import Observations
from bayes_stpca.inference.gibbs.grids import Grids
from bayes_stpca.inference.gibbs.state import State
from bayes_stpca.models.draws import Draws
from bayes_stpca.results import layout
from bayes_stpca.results.fit import Fit
from bayes_stpca.targets.search.modes import MIN_MASS, Pilot
from bayes_stpca.targets.stpca.likelihood import Problem
from bayes_stpca.targets.stpca.pilot import find_modes

_BLIND = 2
_SDS_APART = 2.0
_FARTHEST = 0.5  # The most that a hyper-parameter's coordinate is displaced by, as an sd.
_SCORE_NOISE = 0.3  # Against the scores' own size.
_SCALE_NOISE = 0.3


class Start(NamedTuple):
    """Of one chain."""

    state: State
    cells: np.ndarray | None  # (M,) in the model's units; None for the data's rough fill.


class Starts(NamedTuple):
    """Of all chains. There may be more than were asked for, which the warm-up chooses from."""

    each: list[Start]
    sds: np.ndarray  # (h,) a guess at the posterior's.
    peaks: np.ndarray  # (m, h) of the modes that the search gave any weight.
    modes: list[str]
    problems: tuple[str, ...]

    def are_all_visited(self, points: np.ndarray) -> bool:
        """Whether each chain's (chain, draw, h) points come nearest to each peak at some time.

        Chains that had all fallen into one mode would agree, and so R-hat cannot tell this.
        """
        if len(self.peaks) < 2:
            return True
        distances = (((points[:, :, None] - self.peaks) / self.sds) ** 2).sum(-1)
        is_nearest = distances == distances.min(-1, keepdims=True)
        return bool(is_nearest.any(1).all())


def around_modes(
    problem: Problem, grids: Grids, chains: int, rng: np.random.Generator, progress: Progress
) -> Starts:
    """A start at each mode's peak, two blind ones, and others scattered around the peaks.

    A blind start has random scores and equal noise scales, and so may reach a mode that the search
    has missed. The list is in the order in which chains should be kept.
    """
    modes = find_modes(_on_whole_grids(problem, grids), progress)
    pilots = modes.pilots
    states = [_at_peak(problem, pilot) for pilot in pilots]
    for _ in range(_BLIND if problem.k else 0):
        state = _at_peak(problem, pilots[0])
        state.scores = state.scores.std() * rng.standard_normal(state.scores.shape)
        state.log_scales = np.zeros(len(state.scores))
        states.append(state)
    for i in range(len(pilots), chains):
        states.append(_at_peak(problem, pilots[i % len(pilots)]))
        _scatter(states[-1], pilots[i % len(pilots)].sd, problem.model.robust, rng)
    each = [Start(state, None) for state in states]
    weights = scipy.special.softmax([pilot.log_mass for pilot in pilots])
    peaks = np.array([pilot.x for pilot in pilots])[weights > MIN_MASS]
    return Starts(each, modes.pilots[0].sd, peaks, modes.names, modes.problems)


def from_fit(problem: Problem, fit: Fit, chains: int) -> Starts:
    """At draws of a fit of the same data, by a model that has the same variables.

    A hyper-parameter whose draw its prior here rules out starts at that prior's centre.
    """
    flat = fit.flat_draws(with_loadings=fit.observations.has_gaps)
    parameters = problem.parameters
    points = np.zeros((len(flat), len(parameters)))
    for i, name in enumerate(parameters.names):
        points[:, i] = parameters.coordinate(name, flat.values.get(name, np.nan))
    is_plausible = np.abs(np.median(points, 0) - parameters.centre) < 12 * parameters.spread
    points = np.where(is_plausible, points, parameters.centre)
    taken = np.linspace(0, len(flat) - 1, chains + 1).astype(int)[1:]
    variables = {name: values[taken] for name, values in flat.variables.items()}
    empty = np.zeros((chains, problem.k, 0))
    scores = fit.model.score_prior.sampled(Draws({}, flat.scores[taken], empty, variables)).scores
    each = []
    for draw, own_scores in zip(taken, scores, strict=True):
        state = State(points[draw], own_scores, np.log(flat.noise_scales[draw]))
        each.append(Start(state, flat.cells[draw] if layout.MISSING in flat.group else None))
    return Starts(
        each, np.where(is_plausible, points.std(0), parameters.spread), points[:0], [], ()
    )


def _on_whole_grids(problem: Problem, grids: Grids) -> Problem:
    """With masked features filled as the chains start them, since a mask slows the search down."""
    if not any(level.is_filled for level in grids.levels):
        return problem
    given = problem.observations
    coords = layout.sample_coordinates(given.data)
    data = xr.DataArray(np.hstack(grids.values), coords, ("sample", "feature"))
    scale = np.ones(data.shape[1])
    blocks = [
        replace(level.block, positions=span, sites=level.sites)
        for level, span in zip(grids.levels, grids.spans, strict=True)
    ]
    observations = Observations(data, Features.of(data), scale, given.center, given.adjust)
    return replace(problem, observations=observations, blocks=tuple(blocks))


def _at_peak(problem: Problem, pilot: Pilot) -> State:
    frame = pilot.frame
    design = problem.observations.design
    scores = design.to_samples(frame.to_rows[:, : problem.k] * np.sqrt(frame.norms))
    scales = frame.whitening.scales if frame.whitening else np.ones(len(design.data))
    return State(pilot.x.copy(), scores, np.log(scales))


def _scatter(state: State, sds: np.ndarray, is_robust: bool, rng: np.random.Generator) -> None:
    state.x = state.x + np.minimum(_SDS_APART * sds, _FARTHEST) * rng.standard_normal(len(sds))
    noise = state.scores.std(0) * rng.standard_normal(state.scores.shape)
    state.scores = state.scores + _SCORE_NOISE * noise
    if is_robust:
        state.log_scales = state.log_scales + _SCALE_NOISE * rng.standard_normal(len(noise))
