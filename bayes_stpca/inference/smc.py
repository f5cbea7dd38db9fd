"""Tempered sequential Monte Carlo by BlackJAX, from a Gaussian fitted to the posterior."""

import math
from functools import partial
from typing import Any, NamedTuple

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from blackjax.smc import extend_params, resampling

from bayes_stpca._runtime import Progress, checkpoint, compiled, parallel_map, random_key
from bayes_stpca.inference.bridge import log_normal, log_ratio
from bayes_stpca.inference.geometry import Geometry
from bayes_stpca.models.target import Density

_PARTICLES = 96
_RUNS, _MAX_RUNS = 8, 48  # Independent runs give the error; more follow while they are cheap.
_ENOUGH_ERROR = 0.04
_CHEAP_WORK = 5e7  # Gradients times coordinates.
_MAX_STAGES = 200
_MOVES, _TRAVEL, _MAX_LEAPS = 2, 1.5, 30  # Each move goes about this many sds.
_ACCEPTANCE = 0.75


class Tempering(NamedTuple):
    """An estimate from independent runs."""

    log_evidence: float
    error: float
    finished: bool  # Every run reached the posterior.


class _Run(NamedTuple):
    log_evidence: float
    work: float
    step: float  # The step size at its end.


def temper(
    density: Density, proposal: Geometry, rng: np.random.Generator, progress: Progress
) -> Tempering:
    """Average the evidence over runs, whose spread is the only honest measure of their error."""
    progress.stage("Tempering")
    run = partial(_run, density, jax.device_put(proposal))
    # The first run compiles and finds the step size, with which the others start.
    step = run(0.8 * len(proposal.centre) ** -0.25, rng).step
    runs: list[_Run] = []
    while len(runs) < _MAX_RUNS:
        runs += parallel_map(partial(run, step), rng.spawn(_RUNS))
        estimates, work, _ = np.transpose(runs)
        if not np.isfinite(estimates).all():
            return Tempering(math.nan, math.inf, False)
        error = estimates.std(ddof=1) / math.sqrt(len(runs))
        if error < _ENOUGH_ERROR or work.sum() > _CHEAP_WORK:
            break
    mean = scipy.special.logsumexp(estimates) - math.log(len(runs))
    return Tempering(mean + proposal.log_volume, error, True)


def _run(density: Density, proposal: Geometry, step: float, rng: np.random.Generator) -> _Run:
    particles = rng.standard_normal((_PARTICLES, len(proposal.centre)))
    state = blackjax.smc.tempered.TemperedSMCState(
        particles, np.full(_PARTICLES, 1 / _PARTICLES), np.float64(0)
    )
    log_evidence = work = 0.0
    for _ in range(_MAX_STAGES):
        checkpoint()
        leaps = min(math.ceil(_TRAVEL / step), _MAX_LEAPS)
        state, found = _stage(density, proposal, random_key(rng), state, np.float64(step), leaps)
        increment, acceptance, temperature = np.asarray(found)
        log_evidence, work = log_evidence + increment, work + _MOVES * leaps * particles.size
        step = min(step * math.exp(acceptance - _ACCEPTANCE), 0.8)
        if temperature >= 1 - 1e-12 or not np.isfinite(log_evidence):
            return _Run(log_evidence, work, step)
    return _Run(math.nan, work, step)


@compiled
def _stage(
    density: Density, proposal: Geometry, key: jax.Array, state: Any, step: jax.Array, leaps: int
) -> tuple[Any, jax.Array]:
    metric = jnp.ones(len(proposal.centre))
    sampler = blackjax.adaptive_tempered_smc(
        log_normal,
        partial(log_ratio, density, proposal),
        partial(
            blackjax.hmc.build_kernel(), inverse_mass_matrix=metric, num_integration_steps=leaps
        ),
        blackjax.hmc.init,
        extend_params({"step_size": step}),
        resampling.systematic,
        target_ess=0.7,
        num_mcmc_steps=_MOVES,
    )
    state, info = sampler.step(key, state)
    acceptance = info.update_info.acceptance_rate.mean()
    return state, jnp.array([info.log_likelihood_increment, acceptance, state.tempering_param])
