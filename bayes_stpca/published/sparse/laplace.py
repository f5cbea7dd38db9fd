"""SpStPCA's Laplace approximation, at fixed values of a and b."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import jax
import numpy as np
import scipy.special
import scipy.stats

from bayes_stpca._fork import require_jax
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import generator
from bayes_stpca.data.observations import Observations
from bayes_stpca.models import priors
from bayes_stpca.models.base import Model
from bayes_stpca.models.draws import Draws
from bayes_stpca.models.priors import Parameters
from bayes_stpca.models.spstpca.model import SparseModel
from bayes_stpca.models.spstpca.normaliser import normaliser_for
from bayes_stpca.published.sparse.nonsmooth import laplace_at
from bayes_stpca.published.sparse.path import first_noise, map_path
from bayes_stpca.targets.base import Approximation, Approximator, Job, batches, split
from bayes_stpca.targets.build import targets_of
from bayes_stpca.targets.spstpca import estimate
from bayes_stpca.targets.spstpca.target import SparseTarget

# Multiples of b. The posterior has many modes, and a path finds a good one.
_PATH = np.array([16.0, 8.0, 4.0, 2.0, 1.0])
_TRIES = 4000


def variants(model: Model) -> dict[str, Approximator]:
    """This approximation by its name, if the model has an L1 term, whose kinks need it."""
    if isinstance(model, SparseModel) and model.n_components:
        return {"nonsmooth": partial(nonsmooth_laplace, model)}
    return {}


def nonsmooth_laplace(
    model: SparseModel, observations: Observations, draws: int, progress: Progress
) -> Approximation:
    """The approximation at a mode with zeros. A free a or b takes its variational value."""
    require_jax()
    rows = observations.rows
    k = model.n_components
    normaliser = normaliser_for(model.kernel, observations.sites)
    parameters = Parameters.of(model.hyperparameters())
    if {"signal_variance", "l1_scale"} & set(parameters.names):
        target = targets_of(model, observations, progress).targets[0]
        assert isinstance(target, SparseTarget)
        progress.stage("Finding the MAP")
        centre = target.centre(target.start)
        normaliser = target.normaliser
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

    effects, log_gain = _effects_given(model, observations, best.draws().scores[0])

    def run(count: int, rng: np.random.Generator) -> Iterator[Draws]:
        for part in batches(count, best.mode.loadings.size):
            drawn, noise, scores = laplace.draw(rng, part.stop - part.start)
            yield Draws(
                {**best.values, **effects(len(noise), rng), "noise_variance": noise}, scores, drawn
            )

    jobs = [Job(part, partial(run, len(part))) for part in split(np.arange(draws))]
    log_evidence = laplace.log_evidence - k * log_z + log_gain
    note = (
        "The published method has no effects, so its scores ignore them, and the effects are "
        "estimated from those scores afterwards."
    )
    notes = (note,) if model.score_prior.effects.names else ()
    return Approximation(best.draws(), jobs, log_evidence, laplace.problems, notes=notes)


def _effects_given(
    model: SparseModel, observations: Observations, scores: np.ndarray
) -> tuple[Callable[[int, np.random.Generator], dict[str, np.ndarray]], float]:
    """What draws the effects' hyper-parameters given the scores; and their gain in evidence.

    Draws from their priors are weighted by the scores' density, over its standard normal one.
    """
    prior = model.score_prior
    rng = generator(0, "effects")
    effect_priors = {
        name: p for variable in prior.variables() for name, p in variable.priors.items()
    }
    if not effect_priors:
        return lambda count, rng: {}, 0.0
    tries = [priors.draw(effect_priors, rng) for _ in range(_TRIES)]
    values = {name: np.array([one[name] for one in tries]) for name in effect_priors}
    density = prior.density(observations, np.eye(len(scores)))
    # Without a `jit` of its own, JAX would keep the loop's program for ever.
    loop = jax.jit(partial(jax.lax.map, lambda one: density(jax.numpy.asarray(scores), one)[0]))
    log_weights = np.asarray(loop(values))
    weights = scipy.special.softmax(log_weights)

    def draw(count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        taken = rng.choice(_TRIES, count, p=weights)
        return {name: drawn[taken] for name, drawn in values.items()}

    log_mean = scipy.special.logsumexp(log_weights) - math.log(_TRIES)
    return draw, float(log_mean - scipy.stats.norm.logpdf(scores).sum())
