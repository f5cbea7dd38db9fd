"""The thesis's Laplace approximation: Gaussians for σ² and for each column of W, at their MAP."""

import math
from collections.abc import Iterator
from functools import cache, partial

import numpy as np
import scipy.special

from bayes_stpca._progress import Progress
from bayes_stpca.data.observations import Observations
from bayes_stpca.models import ppca
from bayes_stpca.models.base import Model
from bayes_stpca.models.draws import Draws
from bayes_stpca.models.stpca.model import StPCA
from bayes_stpca.published.block.em import Maximiser
from bayes_stpca.published.block.noise_prior import NoisePrior
from bayes_stpca.published.block.tuning import Tuned, tune
from bayes_stpca.targets.base import Approximation, Approximator, Job, batches, split
from bayes_stpca.targets.stpca.likelihood import Problem

_VANISHED = 1e-8  # A column's squared norm over σ².


def variants(model: Model) -> dict[str, Approximator]:
    """This approximation by its name, if the model is the thesis's."""
    if isinstance(model, StPCA) and model.n_components and model.is_published:
        return {"block": partial(block_laplace, model)}
    return {}


def block_laplace(
    model: StPCA, observations: Observations, draws: int, progress: Progress
) -> Approximation:
    """Tune the kernel's free hyper-parameters, and approximate the posterior given them."""
    problem = Problem.of(model, observations)
    rows = observations.rows
    progress.stage("Finding the MAP")
    prior = NoisePrior(problem.parameters)
    maximiser = Maximiser(rows, problem.k, prior)
    tuned = tune(problem, maximiser)
    estimate = tuned.estimate
    hessian = tuned.hessian

    log_evidence = maximiser.log_joint(estimate) - sum(b.logdet for b in hessian.blocks) / 2
    noise_sd = abs(hessian.noise_curvature) ** -0.5 if prior.is_free else 0.0
    if prior.is_free:
        log_evidence += math.log(noise_sd * math.sqrt(2 * math.pi))

    # Dear in time and memory, and of no use to a caller who wants only the evidence.
    samplers = cache(lambda: [hessian.sampler(column) for column in range(problem.k)])

    def complete(loadings: np.ndarray, noise: np.ndarray, rng: np.random.Generator | None) -> Draws:
        values = tuned.values | {"noise_variance": noise if prior.is_free else estimate.noise}
        return Draws(values, ppca.scores(rows, loadings, noise, rng), loadings)

    def run(count: int, rng: np.random.Generator) -> Iterator[Draws]:
        for part in batches(count, problem.k * max(rows.shape)):
            size = part.stop - part.start
            loadings = np.stack([draw(rng, size) for draw in samplers()], 1)
            loadings += estimate.loadings
            yield complete(loadings, _draw_noise(estimate.noise, noise_sd, prior, rng, size), rng)

    parts = split(np.arange(draws)) if draws else []
    return Approximation(
        complete(estimate.loadings[None], np.array([estimate.noise]), None),
        [Job(part, partial(run, len(part))) for part in parts],
        float(log_evidence),
        _problems(tuned, prior),
        hessian.neglected,
    )


def _draw_noise(
    mode: float, sd: float, prior: NoisePrior, rng: np.random.Generator, count: int
) -> np.ndarray:
    """σ² from its Gaussian, cut to the prior's support."""
    if not prior.is_free:
        return np.full(count, mode)
    low, high = (scipy.special.ndtr((edge - mode) / sd) for edge in (prior.low, prior.high))
    draws = mode + sd * scipy.special.ndtri(rng.uniform(low, high, count))
    return draws.clip(prior.low, prior.high)


def _problems(tuned: Tuned, prior: NoisePrior) -> list[str]:
    problems = []
    if not tuned.converged:
        problems.append(
            "The tuning of the kernel reached no fixed point, as happens when the data hardly "
            "determine it: fix some of its hyper-parameters, or use fewer components."
        )
    if not tuned.estimate.converged:
        problems.append(
            "EM did not reach the MAP, as happens when the last component is about to vanish or "
            "ties with the next: change the number of components."
        )
    # Turning another column into one of zeros changes nothing, so that block is exactly singular.
    vanished = np.sum(tuned.estimate.loadings**2, 1) < _VANISHED * tuned.estimate.noise
    lowest = np.array([block.eigenvalues.min() for block in tuned.hessian.blocks])
    if indefinite := [str(j) for j in np.flatnonzero((lowest <= 0) | vanished & ~vanished[0])]:
        problems.append(
            f"The Hessian block of component {', '.join(indefinite)} is not positive definite, so "
            "the MAP is no strict maximum and has no Gaussian: use fewer components, or nuts."
        )
    at_edge = tuned.estimate.noise in (prior.low, prior.high)
    if prior.is_free and (at_edge or tuned.hessian.noise_curvature <= 0):
        problems.append(
            "The noise variance has no peak inside its prior's range, so no Gaussian describes "
            "it: widen that prior, or fix the noise variance."
        )
    return problems
