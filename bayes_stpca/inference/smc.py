"""Tempered sequential Monte Carlo by BlackJAX, from a Gaussian fitted to the posterior."""

import math
from functools import partial
from typing import Any, NamedTuple

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from blackjax.smc import ess, resampling, solver
from jax.custom_batching import sequential_vmap

from bayes_stpca._runtime import Progress, checkpoint, compiled, parallel_map, random_key
from bayes_stpca.inference.bridge import log_normal, log_ratio
from bayes_stpca.inference.geometry import Geometry
from bayes_stpca.models.target import Density

_PARTICLES = 96
_RUNS, _MAX_RUNS = 8, 48  # Independent runs give the error; more follow while they are cheap.
_ENOUGH_ERROR = 0.02  # Runs that spread more are skewed, and a few may agree by chance.
_CHEAP_WORK = 1e7  # Gradients times coordinates.
_MAX_STAGES = 200
_MOVES, _TRAVEL, _MAX_LEAPS = 2, 1.5, 30  # Each move goes about this many sds.
_ACCEPTANCE = 0.75
# Each particle scales the step at random. With one step for all, a particle where the density
# curves sharply never moves, and its copies take over the run.
_JITTER = 0.2, 1.5
_KEPT_ESS = 0.7  # The share of the particles that a stage's weights are worth.


class Tempering(NamedTuple):
    """An estimate from independent runs."""

    log_evidence: float
    error: float
    finished: bool  # Every run reached the posterior.


class _Stage(NamedTuple):
    temperature: float  # NaN leaves it to the particles.
    step: float

    @property
    def leaps(self) -> int:
        return min(math.ceil(_TRAVEL / self.step), _MAX_LEAPS)


def temper(
    density: Density, proposal: Geometry, rng: np.random.Generator, progress: Progress
) -> Tempering:
    """Average the evidence over runs, whose spread is the only honest measure of their error."""
    progress.stage("Tempering")
    on_device, size = jax.device_put(proposal), len(proposal.centre)
    schedule = _schedule(density, on_device, rng)
    if not schedule:
        return Tempering(math.nan, math.inf, False)
    work = _MOVES * _PARTICLES * size * sum(stage.leaps for stage in schedule)
    runs: list[float] = []
    while len(runs) < _MAX_RUNS:
        runs += parallel_map(partial(_run, density, on_device, schedule), rng.spawn(_RUNS))
        if not np.isfinite(runs).all():
            return Tempering(math.nan, math.inf, False)
        error = _error(runs)
        if error < _ENOUGH_ERROR or len(runs) * work > _CHEAP_WORK:
            break
    mean = scipy.special.logsumexp(runs) - math.log(len(runs))
    return Tempering(mean + proposal.log_volume, error, True)


def _error(runs: list[float]) -> float:
    """The error of the log of the runs' mean, given their logs.

    The jackknife shows a run that outweighs the rest; the logs' spread shows runs that fall short.
    """
    count = len(runs)
    without_each = scipy.special.logsumexp(runs, b=1 - np.eye(count), axis=1)
    jackknife = np.std(without_each) * math.sqrt(count - 1)
    return float(max(jackknife, np.std(runs, ddof=1) / math.sqrt(count)))


def _schedule(density: Density, proposal: Geometry, rng: np.random.Generator) -> list[_Stage]:
    """The stages that a pilot run finds, or none if it does not reach the posterior.

    The other runs follow them, because a run that adapts to its own particles comes out too low.
    """
    state, step, stages = _start(proposal, rng), 0.8 * len(proposal.centre) ** -0.25, []
    for _ in range(_MAX_STAGES):
        state, found = _advance(density, proposal, state, _Stage(math.nan, step), rng)
        increment, acceptance, temperature = found
        if not np.isfinite(increment):
            break
        step = min(step * math.exp(acceptance - _ACCEPTANCE), 0.8)
        stages.append(_Stage(temperature, step))
        if temperature >= 1 - 1e-12:
            return stages
    return []


def _run(
    density: Density, proposal: Geometry, schedule: list[_Stage], rng: np.random.Generator
) -> float:
    state, log_evidence = _start(proposal, rng), 0.0
    for stage in schedule:
        state, (increment, _, _) = _advance(density, proposal, state, stage, rng)
        log_evidence += increment
    return log_evidence


def _start(proposal: Geometry, rng: np.random.Generator) -> Any:
    particles = rng.standard_normal((_PARTICLES, len(proposal.centre)))
    weights = np.full(_PARTICLES, 1 / _PARTICLES)
    return blackjax.smc.tempered.TemperedSMCState(particles, weights, np.float64(0))


def _advance(
    density: Density, proposal: Geometry, state: Any, stage: _Stage, rng: np.random.Generator
) -> tuple[Any, np.ndarray]:
    """The next state; and the log evidence gained, the acceptance rate and the temperature."""
    checkpoint()
    state, found = _step(density, proposal, random_key(rng), state, np.array(stage), stage.leaps)
    return state, np.asarray(found)


@compiled
def _step(
    density: Density, proposal: Geometry, key: jax.Array, state: Any, stage: jax.Array, leaps: int
) -> tuple[Any, jax.Array]:
    (temperature, step), ratio = stage, partial(_looped_ratio, density, proposal)

    def adapted() -> jax.Array:
        room = 1 - state.tempering_param
        rise = ess.ess_solver(jax.vmap(ratio), state.particles, _KEPT_ESS, room, solver.dichotomy)
        return state.tempering_param + jnp.clip(rise, 0, room)

    key, jitter = jax.random.split(key)
    metric = jnp.ones(len(proposal.centre))
    sampler = blackjax.tempered_smc(
        log_normal,
        ratio,
        partial(
            blackjax.hmc.build_kernel(), inverse_mass_matrix=metric, num_integration_steps=leaps
        ),
        blackjax.hmc.init,
        {"step_size": step * jax.random.uniform(jitter, (_PARTICLES,), float, *_JITTER)},
        resampling.systematic,
        num_mcmc_steps=_MOVES,
    )
    temperature = jax.lax.cond(jnp.isnan(temperature), adapted, lambda: temperature)
    state, info = sampler.step(key, state, temperature)
    acceptance = info.update_info.acceptance_rate.mean()
    return state, jnp.array([info.log_likelihood_increment, acceptance, state.tempering_param])


@jax.custom_jvp
def _looped_ratio(density: Density, proposal: Geometry, y: jax.Array) -> jax.Array:
    """`log_ratio`, whose value and gradient in y are loops under `vmap`.

    A batched LAPACK call waits for XLA's threads while holding one, so two at once can deadlock.
    """
    return sequential_vmap(log_ratio)(density, proposal, y)


@_looped_ratio.defjvp
def _looped_slope(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    value, gradient = sequential_vmap(jax.value_and_grad(log_ratio, argnums=2))(*primals)
    return value, gradient @ tangents[-1]
