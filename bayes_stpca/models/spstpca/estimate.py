"""SpStPCA's MAP and Laplace approximation, at fixed values of a and b."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayes_stpca.data.observations import Observations
from bayes_stpca.models.priors import Parameters
from bayes_stpca.models.spstpca.descent import (
    SparseMode,
    SparseProblem,
    find_map,
    map_path,
    score_means,
)
from bayes_stpca.models.spstpca.nonsmooth import laplace_at
from bayes_stpca.models.spstpca.normaliser import Normaliser
from bayes_stpca.models.spstpca.prior import Column
from bayes_stpca.models.target import Approximation, Draws, Job, batches, split
from bayes_stpca.solvers.spectral import Spectral

_PATH = (
    16.0,
    8.0,
    4.0,
    2.0,
    1.0,
)  # Multiples of b. The posterior has many modes, and a path finds a good one.


class Found(NamedTuple):
    """A MAP estimate, with what it was found for."""

    problem: SparseProblem
    mode: SparseMode
    values: Mapping[str, Any]

    def draws(self) -> Draws:
        """The estimate as one draw."""
        values = {**self.values, "noise_variance": self.mode.noise_variance}
        return Draws(values, score_means(self.problem, self.mode)[None], self.mode.loadings[None])


def problem_at(
    rows: np.ndarray, column: Column, parameters: Parameters, values: Mapping[str, float]
) -> SparseProblem:
    """The posterior of the loadings and the noise, with the other hyper-parameters held."""
    covariance = Spectral(values["signal_variance"] * column.eigenvalues, column.basis)
    is_free = "noise_variance" in parameters.names
    prior = partial(parameters.log_density, "noise_variance") if is_free else None
    return SparseProblem(rows, covariance, values["l1_scale"], prior)


def first_noise(observations: Observations, parameters: Parameters, k: int) -> float:
    """PPCA's noise variance, as far as its prior allows."""
    n, d = observations.rows.shape
    guess = max(observations.spectrum[k:].sum() / (n * (d - k)), 1e-13 * observations.variance)
    return float(parameters.values(parameters.near({"noise_variance": guess}))["noise_variance"])


def by_path(observations: Observations, column: Column, parameters: Parameters, k: int) -> Found:
    """The MAP at the end of a warm-started path, where a and b are both fixed."""
    problem = problem_at(observations.rows, column, parameters, parameters.fixed)
    scales = problem.l1_scale * np.array(_PATH)
    path = map_path(problem, scales, k, first_noise(observations, parameters, k))
    return Found(problem, path[-1], parameters.fixed)


def from_centre(rows: np.ndarray, column: Column, parameters: Parameters, centre: Draws) -> Found:
    """The MAP next to the variational mean, at its a and b."""
    values = {name: float(np.ravel(value)[0]) for name, value in centre.values.items()}
    problem = problem_at(rows, column, parameters, values)
    return Found(problem, find_map(problem, centre.loadings[0], values["noise_variance"]), values)


def sharpen(rows: np.ndarray, column: Column, parameters: Parameters, centre: Draws) -> Draws:
    """`from_centre`, as a draw."""
    return from_centre(rows, column, parameters, centre).draws()


def approximation(found: Found, normaliser: Normaliser, draws: int) -> Approximation:
    """The Laplace approximation at a mode with zeros, given a and b."""
    laplace, loadings = laplace_at(found.problem, found.mode), found.mode.loadings
    log_t = np.float64(
        math.log(found.values["signal_variance"]) / 2 - math.log(found.problem.l1_scale)
    )
    log_z = normaliser.reaching(log_t).curve.at(log_t)[0]

    def run(count: int, rng: np.random.Generator) -> Iterator[Draws]:
        for part in batches(count, loadings.size):
            drawn, noise, scores = laplace.draw(rng, part.stop - part.start)
            yield Draws({**found.values, "noise_variance": noise}, scores, drawn)

    jobs = [Job(part, partial(run, len(part))) for part in split(np.arange(draws))]
    log_evidence = laplace.log_evidence - len(loadings) * log_z
    return Approximation(found.draws(), jobs, log_evidence, laplace.problems)
