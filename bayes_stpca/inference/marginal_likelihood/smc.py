"""Tempered sequential Monte Carlo, from a Gaussian fitted to the posterior."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.special

from bayes_stpca._runtime import parallel_map
from bayes_stpca.inference.marginal_likelihood.moves import (
    NO_DENSITY,
    Evaluate,
    Particles,
    Stage,
    moved,
)

_PARTICLES = 96
_RUNS = 8  # Independent ones, which give the error.
_MAX_RUNS = 48  # More follow while they are cheap.
_ENOUGH_ERROR = 0.02  # Runs that spread more are skewed, and a few may agree by chance.
_CHEAP_WORK = 3e6  # Gradients times coordinates.
_MAX_STAGES = 200
_MOVES = 2  # At each stage.
_ACCEPTANCE = 0.75  # The pilot adapts the step to this.
_FIRST_STEP = 0.5
_GAIN = 1.5
_KEPT_ESS = 0.7  # The share of the particles that a stage's weights are worth.
_FINE_ESS = 0.9
_LARGE_ERROR = 0.5
_REACH = 0.75  # The quantile of the last particles' ratios that counts as reached.
_MAX_SHORTFALL = 0.3  # Nats. Chance alone gives about 0.1.


class Tempering(NamedTuple):
    """An estimate of the log normaliser of the ratio, from independent runs."""

    log_evidence: float
    error: float
    problems: tuple[str, ...] = ()


class _Passage(NamedTuple):
    log_evidence: float
    ratios: np.ndarray  # Of the last particles.
    weights: np.ndarray  # Theirs in the posterior, with a sum of one.


_UNFINISHED = Tempering(
    math.nan,
    math.inf,
    ("Tempering did not reach the posterior: take more draws, or use fewer components.",),
)


def temper(
    at: Evaluate, size: int, posterior_ratios: np.ndarray, rng: np.random.Generator
) -> Tempering:
    """A coarse schedule's estimate in `size` dimensions or, if that is in doubt, a fine one's.

    Where the posterior's tails are heavier than the proposal's, one particle may take a long
    stage's whole weight. Shorter stages prevent that, which more runs would not.
    `posterior_ratios` are those at the sampler's own draws, which the particles must reach.
    """
    coarse = _estimate(at, size, _KEPT_ESS, posterior_ratios, rng)
    if coarse is _UNFINISHED or (coarse.error <= _LARGE_ERROR and not coarse.problems):
        return coarse
    fine = _estimate(at, size, _FINE_ESS, posterior_ratios, rng)
    if fine is _UNFINISHED:
        return coarse
    # Particles that lag come out too low. Twice the stages halve that, so as much again is left.
    lag = max(fine.log_evidence - coarse.log_evidence, 0)
    return fine._replace(error=math.hypot(fine.error, lag))


def _estimate(
    at: Evaluate, size: int, kept: float, posterior_ratios: np.ndarray, rng: np.random.Generator
) -> Tempering:
    """The evidence averaged over runs."""
    schedule = _schedule(at, size, kept, rng)
    if not schedule:
        return _UNFINISHED
    work = _MOVES * _PARTICLES * size * sum(stage.leaps for stage in schedule)
    runs: list[_Passage] = []
    while len(runs) < _MAX_RUNS:
        runs += parallel_map(partial(_run, at, size, schedule), rng.spawn(_RUNS))
        logs = [run.log_evidence for run in runs]
        if min(logs) < NO_DENSITY / 1e10:
            return _UNFINISHED
        error = _error(logs)
        if error < _ENOUGH_ERROR or len(runs) * work > _CHEAP_WORK:
            break
    log_evidence = scipy.special.logsumexp(logs) - math.log(len(runs))
    shortfall = _shortfall(runs, posterior_ratios)
    if shortfall <= _MAX_SHORTFALL:
        return Tempering(log_evidence, error)
    problem = (
        "The tempered particles fell short of the sampler's draws, so the estimate is too low, "
        f"by {shortfall:.1f} nats or more: take more draws, or use fewer components."
    )
    return Tempering(log_evidence, math.hypot(error, shortfall), (problem,))


def _shortfall(runs: list[_Passage], posterior_ratios: np.ndarray) -> float:
    """The nats that the runs miss because they all lag alike, which their spread cannot show.

    They estimate the mass Z(A) of the region A that they reached, and Z = Z(A)/P(A). The sampler's
    draws give P(A). Particles lag towards low ratios, so A is all that lies below a quantile.
    """
    shares = scipy.special.softmax([run.log_evidence for run in runs])
    weights = np.concatenate([share * run.weights for share, run in zip(shares, runs, strict=True)])
    ratios = np.concatenate([run.ratios for run in runs])
    reached = np.quantile(ratios, _REACH, weights=weights, method="inverted_cdf")
    # A proposal that is exact leaves ratios that differ only by rounding.
    inside = np.sum(posterior_ratios <= reached + 1e-6)
    return math.log(_REACH * (posterior_ratios.size + 1) / (inside + 1))


def _error(runs: list[float]) -> float:
    """The error of the log of the runs' mean, given their logs.

    The jackknife shows a run that outweighs the rest; the logs' spread shows runs that fall short.
    """
    count = len(runs)
    without_each = scipy.special.logsumexp(runs, b=1 - np.eye(count), axis=1)
    jackknife = np.std(without_each) * math.sqrt(count - 1)
    return float(max(jackknife, np.std(runs, ddof=1) / math.sqrt(count)))


def _schedule(at: Evaluate, size: int, kept: float, rng: np.random.Generator) -> list[Stage]:
    """The stages that a pilot run finds, or none if it does not reach the posterior.

    The other runs follow them, because a run that adapts to its own particles comes out too low.
    """
    particles = at(rng.standard_normal((_PARTICLES, size)))
    stage = Stage(0.0, _FIRST_STEP)
    stages: list[Stage] = []
    while len(stages) < _MAX_STAGES and particles.ratios.max() > NO_DENSITY:
        rise = _rise(particles.ratios, 1 - stage.temperature, kept)
        stage = stage._replace(temperature=stage.temperature + rise)
        particles, acceptance = _moved(at, _resampled(particles, rise, rng), stage, rng)
        step = min(stage.step * math.exp(_GAIN * (acceptance - _ACCEPTANCE)), _FIRST_STEP)
        stage = stage._replace(step=step)
        stages.append(stage)
        if stage.temperature >= 1 - 1e-12:
            return stages
    return []


def _rise(ratios: np.ndarray, room: float, kept: float) -> float:
    """The rise in temperature that keeps this share of the particles that have a density."""
    ratios = ratios[ratios > NO_DENSITY]

    def surplus(log_rise: float) -> float:
        weights = scipy.special.softmax(math.exp(log_rise) * ratios)
        return 1 / (weights @ weights) - kept * len(ratios)

    most = math.log(room)
    return room if surplus(most) >= 0 else math.exp(scipy.optimize.brentq(surplus, -100, most))


def _resampled(particles: Particles, rise: float, rng: np.random.Generator) -> Particles:
    """Systematically, by the weights that a rise in temperature gives."""
    bounds = scipy.special.softmax(rise * particles.ratios).cumsum()[:-1]
    places = (np.arange(_PARTICLES) + rng.random()) / _PARTICLES
    return particles.taken(np.searchsorted(bounds, places, side="right"))


def _run(at: Evaluate, size: int, schedule: list[Stage], rng: np.random.Generator) -> _Passage:
    particles = at(rng.standard_normal((_PARTICLES, size)))
    log_evidence = 0.0
    rises = np.diff([stage.temperature for stage in schedule], prepend=0)
    for stage, rise in zip(schedule, rises, strict=True):
        log_evidence += scipy.special.logsumexp(rise * particles.ratios, b=1 / _PARTICLES)
        if stage is not schedule[-1]:
            particles = _moved(at, _resampled(particles, rise, rng), stage, rng)[0]
    return _Passage(log_evidence, particles.ratios, scipy.special.softmax(rise * particles.ratios))


def _moved(
    at: Evaluate, particles: Particles, stage: Stage, rng: np.random.Generator
) -> tuple[Particles, float]:
    """After a stage's moves; and their acceptance rate."""
    total = 0.0
    for _ in range(_MOVES):
        particles, acceptance = moved(at, particles, stage, rng)
        total += acceptance
    return particles, total / _MOVES
