"""Annealing to and from the posterior, where it has too many dimensions for a swarm of particles.

A run from the Gaussian underestimates the log evidence, and a run back from a posterior draw
overestimates it by about as much (Grosse, Ghahramani and Adams, 2015), so the two are averaged.
"""

import math

import numpy as np

from bayes_stpca._progress import Progress
from bayes_stpca._runtime import checkpoint, parallel_map
from bayes_stpca.inference.marginal_likelihood.moves import Evaluate, Stage, moved

_PAIRS = 4  # Of runs.
_TEMPERATURES = 160


def anneal(
    at: Evaluate, draws: np.ndarray, step: float, rng: np.random.Generator, progress: Progress
) -> tuple[float, float]:
    """The log normaliser and its error, from (S, D) white posterior draws and their step size.

    It is the integral, over the temperature, of the mean log ratio of posterior to proposal.
    """
    ends = draws[np.linspace(0, len(draws) - 1, _PAIRS).astype(int)]
    # Dense at both ends, where either distribution has parts that the other lacks.
    rising = np.sin(np.linspace(0, math.pi / 2, _TEMPERATURES)) ** 2

    def run(item: tuple[np.ndarray, np.ndarray, np.random.Generator]) -> np.ndarray:
        starts, temperatures, stream = item
        particles = at(starts)
        ratios = []
        for temperature in temperatures:
            checkpoint()
            particles = moved(at, particles, Stage(temperature, step), stream)[0]
            ratios.append(particles.ratios)
            progress.advance()
        return np.trapezoid(ratios, temperatures, axis=0)

    progress.stage("Annealing", 2 * _TEMPERATURES)
    starts = (rng.standard_normal(ends.shape), ends)
    forth, back = parallel_map(run, zip(starts, (rising, rising[::-1]), rng.spawn(2), strict=True))
    runs = np.array([forth, -back])
    scatter = math.sqrt(runs.var(1, ddof=1).mean() / runs.size)
    # The lags cancel only to first order, so a quarter of their gap counts as error too.
    return float(runs.mean()), math.hypot(scatter, np.ptp(runs.mean(1)) / 4)
