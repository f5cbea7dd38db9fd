"""Annealing to and from the posterior, where it has too many dimensions for a swarm of particles.

A run from the Gaussian underestimates the log evidence, and a run back from a posterior draw
overestimates it by about as much (Grosse, Ghahramani and Adams, 2015), so the two are averaged.
"""

import math
from typing import Any

import blackjax
import jax
import numpy as np

from bayes_stpca._progress import Progress
from bayes_stpca._runtime import checkpoint, compiled, parallel_map, random_key
from bayes_stpca.inference.geometry import Geometry
from bayes_stpca.inference.marginal_likelihood.bridge import log_normal, log_ratio
from bayes_stpca.targets.base import Density

_PAIRS = 4  # Of runs.
_TEMPERATURES = 160
_TRAVEL = 1.3
_MAX_LEAPS = 24


def anneal(
    density: Density,
    proposal: Geometry,
    draws: np.ndarray,
    step: float,
    rng: np.random.Generator,
    progress: Progress,
) -> tuple[float, float]:
    """The log evidence and its error, from (S, D) posterior draws and their sampler's step size."""
    ends = proposal.inverse(draws[np.linspace(0, len(draws) - 1, _PAIRS).astype(int)])
    starts = np.concatenate([rng.standard_normal(ends.shape), ends])
    # Dense at both ends, where either distribution has parts that the other lacks.
    rising = np.sin(np.linspace(0, math.pi / 2, _TEMPERATURES)) ** 2
    leaps = min(math.ceil(_TRAVEL / step), _MAX_LEAPS)
    on_device = jax.device_put(proposal)

    def run(item: tuple[int, np.random.Generator]) -> float:
        (index, stream) = item
        ratios = []
        y = starts[index]
        temperatures = rising if index < _PAIRS else rising[::-1]
        for temperature in temperatures:
            checkpoint()
            y, ratio = _move(density, on_device, random_key(stream), y, temperature, step, leaps)
            ratios.append(float(ratio))
            progress.advance()
        return float(np.trapezoid(ratios, temperatures)) * (1 if index < _PAIRS else -1)

    progress.stage("Annealing", len(starts) * _TEMPERATURES)
    found = np.reshape([*parallel_map(run, enumerate(rng.spawn(len(starts))))], (2, _PAIRS))
    # The lags cancel only to first order, so a quarter of their gap counts as error too.
    error = math.hypot(
        math.sqrt(found.var(1, ddof=1).mean() / found.size), np.ptp(found.mean(1)) / 4
    )
    return float(found.mean()) + proposal.log_volume, error


@compiled
def _move(
    density: Density,
    proposal: Geometry,
    key: jax.Array,
    y: Any,
    temperature: Any,
    step: Any,
    leaps: Any,
) -> tuple[Any, jax.Array]:
    def tempered(point: Any) -> jax.Array:
        return log_normal(point) + temperature * log_ratio(density, proposal, point)

    sampler = blackjax.hmc(tempered, step, jax.numpy.ones(len(y)), leaps)
    y = sampler.step(key, sampler.init(y))[0].position
    return y, log_ratio(density, proposal, y)
