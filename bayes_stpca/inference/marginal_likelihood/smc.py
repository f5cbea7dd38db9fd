"""Tempered sequential Monte Carlo, from a Gaussian fitted to the posterior.

It runs in NumPy on the density that is already compiled. BlackJAX's would compile it four times
more, which takes as long as the runs themselves.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.special

from bayes_stpca._progress import Progress
from bayes_stpca._runtime import parallel_map
from bayes_stpca.inference.geometry import Geometry
from bayes_stpca.inference.marginal_likelihood.bridge import log_normal
from bayes_stpca.targets.base import Density
from bayes_stpca.targets.search.optimisation import evaluate_all

_PARTICLES = 96
_RUNS, _MAX_RUNS = 8, 48  # Independent runs give the error; more follow while they are cheap.
_ENOUGH_ERROR = 0.02  # Runs that spread more are skewed, and a few may agree by chance.
_CHEAP_WORK = 3e6  # Gradients times coordinates.
_MAX_STAGES = 200
_MOVES, _TRAVEL, _MAX_LEAPS = 2, 1.5, 30  # Each move goes about this many sds.
_ACCEPTANCE, _FIRST_STEP, _GAIN = 0.75, 0.5, 1.5  # The pilot adapts the step to the first.
# Each particle scales the step at random. With one step for all, a particle where the density
# curves sharply never moves, and its copies take over the run.
_JITTER = 0.2, 1.5
_NO_DENSITY = -1e30  # Finite, so that a temperature of zero can multiply it.
_KEPT_ESS, _FINE_ESS = 0.7, 0.9  # The share of the particles that a stage's weights are worth.
_LARGE_ERROR = 0.5


class Tempering(NamedTuple):
    """An estimate from independent runs."""

    log_evidence: float
    error: float
    finished: bool  # Every run reached the posterior.


class _Stage(NamedTuple):
    temperature: float
    step: float

    @property
    def leaps(self) -> int:
        return min(math.ceil(_TRAVEL / self.step), _MAX_LEAPS)


class _Particles(NamedTuple):
    """White points, with the log ratio of the posterior to the proposal, and its gradient."""

    y: np.ndarray
    ratios: np.ndarray
    slopes: np.ndarray

    @classmethod
    def at(cls, density: Density, proposal: Geometry, y: np.ndarray) -> "_Particles":
        x, log_slopes = proposal.forward(y)
        values, gradients = evaluate_all(density, x)
        ratios = np.fmax(values + log_slopes - log_normal(y), _NO_DENSITY)
        return cls(y, ratios, proposal.pull_back(y, gradients) + y)

    def energies(self, temperature: float, momenta: np.ndarray) -> np.ndarray:
        return -log_normal(self.y) - log_normal(momenta) - temperature * self.ratios

    def taken(self, indices: np.ndarray) -> "_Particles":
        return _Particles(*(array[indices] for array in self))


_Evaluate = Callable[[np.ndarray], _Particles]


def temper(
    density: Density, proposal: Geometry, rng: np.random.Generator, progress: Progress
) -> Tempering:
    """Average the evidence over runs, whose spread is the only honest measure of their error."""
    progress.stage("Tempering")
    found = _refined(partial(_Particles.at, density, proposal), len(proposal.centre), rng)
    return found._replace(log_evidence=found.log_evidence + proposal.log_volume)


def _refined(at: _Evaluate, size: int, rng: np.random.Generator) -> Tempering:
    """A coarse schedule's estimate or, if its error is large, a fine one's.

    Where the posterior's tails are heavier than the proposal's, one particle may take a long
    stage's whole weight. Shorter stages prevent that, which more runs would not.
    """
    coarse = _estimate(at, size, _KEPT_ESS, rng)
    if not coarse.finished or coarse.error <= _LARGE_ERROR:
        return coarse
    fine = _estimate(at, size, _FINE_ESS, rng)
    if not fine.finished:
        return coarse
    # Particles that lag come out too low. Twice the stages halve that, so as much again is left.
    lag = max(fine.log_evidence - coarse.log_evidence, 0)
    return fine._replace(error=math.hypot(fine.error, lag))


def _estimate(at: _Evaluate, size: int, kept: float, rng: np.random.Generator) -> Tempering:
    schedule = _schedule(at, size, kept, rng)
    if not schedule:
        return Tempering(math.nan, math.inf, False)
    work = _MOVES * _PARTICLES * size * sum(stage.leaps for stage in schedule)
    runs: list[float] = []
    while len(runs) < _MAX_RUNS:
        runs += parallel_map(partial(_run, at, size, schedule), rng.spawn(_RUNS))
        if min(runs) < _NO_DENSITY / 1e10:
            return Tempering(math.nan, math.inf, False)
        error = _error(runs)
        if error < _ENOUGH_ERROR or len(runs) * work > _CHEAP_WORK:
            break
    return Tempering(scipy.special.logsumexp(runs) - math.log(len(runs)), error, True)


def _error(runs: list[float]) -> float:
    """The error of the log of the runs' mean, given their logs.

    The jackknife shows a run that outweighs the rest; the logs' spread shows runs that fall short.
    """
    count = len(runs)
    without_each = scipy.special.logsumexp(runs, b=1 - np.eye(count), axis=1)
    jackknife = np.std(without_each) * math.sqrt(count - 1)
    return float(max(jackknife, np.std(runs, ddof=1) / math.sqrt(count)))


def _schedule(at: _Evaluate, size: int, kept: float, rng: np.random.Generator) -> list[_Stage]:
    """The stages that a pilot run finds, or none if it does not reach the posterior.

    The other runs follow them, because a run that adapts to its own particles comes out too low.
    """
    particles = at(rng.standard_normal((_PARTICLES, size)))
    stage = _Stage(0.0, _FIRST_STEP)
    stages: list[_Stage] = []
    while len(stages) < _MAX_STAGES and particles.ratios.max() > _NO_DENSITY:
        rise = _rise(particles.ratios, 1 - stage.temperature, kept)
        stage = stage._replace(temperature=stage.temperature + rise)
        particles, acceptance = _moved(at, _resampled(particles, rise, rng), stage, rng)
        step = min(stage.step * math.exp(_GAIN * (acceptance - _ACCEPTANCE)), _FIRST_STEP)
        stages.append(stage := stage._replace(step=step))
        if stage.temperature >= 1 - 1e-12:
            return stages
    return []


def _rise(ratios: np.ndarray, room: float, kept: float) -> float:
    """The rise in temperature that keeps this share of the particles that have a density."""
    ratios = ratios[ratios > _NO_DENSITY]

    def surplus(log_rise: float) -> float:
        weights = scipy.special.softmax(math.exp(log_rise) * ratios)
        return 1 / (weights @ weights) - kept * len(ratios)

    most = math.log(room)
    return room if surplus(most) >= 0 else math.exp(scipy.optimize.brentq(surplus, -100, most))


def _run(at: _Evaluate, size: int, schedule: list[_Stage], rng: np.random.Generator) -> float:
    particles = at(rng.standard_normal((_PARTICLES, size)))
    log_evidence = 0.0
    rises = np.diff([stage.temperature for stage in schedule], prepend=0)
    for stage, rise in zip(schedule, rises, strict=True):
        log_evidence += scipy.special.logsumexp(rise * particles.ratios, b=1 / _PARTICLES)
        if stage is not schedule[-1]:
            particles = _moved(at, _resampled(particles, rise, rng), stage, rng)[0]
    return log_evidence


def _resampled(particles: _Particles, rise: float, rng: np.random.Generator) -> _Particles:
    """Systematically, by the weights that a rise in temperature gives."""
    bounds = scipy.special.softmax(rise * particles.ratios).cumsum()[:-1]
    places = (np.arange(_PARTICLES) + rng.random()) / _PARTICLES
    return particles.taken(np.searchsorted(bounds, places, side="right"))


def _moved(
    at: _Evaluate, particles: _Particles, stage: _Stage, rng: np.random.Generator
) -> tuple[_Particles, float]:
    """After HMC at the stage's temperature; and the acceptance rate.

    The proposal's part of the motion is an exact rotation, so only the ratio limits the step.
    """
    steps = stage.step * rng.uniform(*_JITTER, (_PARTICLES, 1))
    cos = np.cos(steps)
    sin = np.sin(steps)
    kick = stage.temperature * steps / 2
    chances = []
    for _ in range(_MOVES):
        end = particles
        momenta = rng.standard_normal(particles.y.shape)
        before = particles.energies(stage.temperature, momenta)
        with np.errstate(all="ignore"):  # A diverging particle is rejected.
            for _ in range(stage.leaps):
                momenta = momenta + kick * end.slopes
                end, momenta = at(cos * end.y + sin * momenta), cos * momenta - sin * end.y
                momenta += kick * end.slopes
            gains = before - end.energies(stage.temperature, momenta)
            chances.append(np.nan_to_num(np.exp(gains.clip(max=0))))
        both = _Particles(*map(np.concatenate, zip(particles, end, strict=True)))
        is_accepted = rng.random(_PARTICLES) < chances[-1]
        particles = both.taken(np.arange(_PARTICLES) + _PARTICLES * is_accepted)
    return particles, float(np.mean(chances))
