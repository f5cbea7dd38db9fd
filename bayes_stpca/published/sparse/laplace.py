"""SpStPCA's Laplace approximation, at fixed values of a and b."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from bayes_stpca._runtime import Progress
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.priors import Parameters
from bayes_stpca.models.spstpca import estimate, shape
from bayes_stpca.models.spstpca.model import SpStPCA
from bayes_stpca.models.spstpca.target import SparseTarget
from bayes_stpca.models.target import Approximation, Draws, Job, batches, split
from bayes_stpca.published.sparse.nonsmooth import laplace_at
from bayes_stpca.published.sparse.path import first_noise, map_path

# Multiples of b. The posterior has many modes, and a path finds a good one.
_PATH = np.array([16.0, 8.0, 4.0, 2.0, 1.0])


def nonsmooth_laplace(
    model: SpStPCA, observations: Observations, draws: int, progress: Progress
) -> Approximation:
    """The approximation at a mode with zeros. A free a or b takes its variational value."""
    rows, k, normaliser = (
        observations.rows,
        model.n_components,
        shape.normaliser(model.kernel, observations.sites),
    )
    parameters = Parameters.of(model.hyperparameters())
    if {"signal_variance", "l1_scale"} & set(parameters.names):
        target = model.targets(observations, progress).targets[0]
        assert isinstance(target, SparseTarget)
        progress.stage("Finding the MAP")
        centre, normaliser = target.centre(target.start), target.normaliser
        best = estimate.from_centre(rows, normaliser.column, parameters, centre)
    else:
        progress.stage("Finding the MAP")
        problem = estimate.problem_at(rows, normaliser.column, parameters, parameters.fixed)
        noise = first_noise(observations, parameters, k)
        path = map_path(problem, problem.l1_scale * _PATH, k, noise)
        best = estimate.MapEstimate(problem, path[-1], parameters.fixed)
    laplace = laplace_at(best.problem, best.mode)
    log_t = np.float64(
        math.log(best.values["signal_variance"]) / 2 - math.log(best.problem.l1_scale)
    )
    log_z = normaliser.reaching(log_t).curve.at(log_t)[0]

    def run(count: int, rng: np.random.Generator) -> Iterator[Draws]:
        for part in batches(count, best.mode.loadings.size):
            drawn, noise, scores = laplace.draw(rng, part.stop - part.start)
            yield Draws({**best.values, "noise_variance": noise}, scores, drawn)

    jobs = [Job(part, partial(run, len(part))) for part in split(np.arange(draws))]
    return Approximation(best.draws(), jobs, laplace.log_evidence - k * log_z, laplace.problems)
