"""MAP and the Laplace approximation."""

import time
import warnings
from typing import Any

import numpy as np
import scipy.special

from bayes_stpca._errors import InputError, require_count
from bayes_stpca._fork import require_jax
from bayes_stpca._runtime import Progress, generator, numerics
from bayes_stpca.inference.geometry import precondition
from bayes_stpca.inference.memory import require_memory
from bayes_stpca.inference.mixture import Weights, placed_jobs
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.models.base import Model, require_model
from bayes_stpca.models.modes import MIN_MASS
from bayes_stpca.models.target import Approximation
from bayes_stpca.published.variants import variants
from bayes_stpca.results.fit import Fit, add_log_likelihood

DRAWS = 1000


def laplace(
    model: Model,
    data: Any,
    *,
    locations: Any = None,
    variant: str | None = None,
    draws: int = DRAWS,
    seed: int = 0,
    progress: bool = True,
) -> Fit:
    """Approximate the posterior by a Gaussian at its mode.

    Parameters
    ----------
    model, data, locations
        As for `nuts`.
    variant
        "collapsed", the default, approximates what is left once the loadings are integrated out
        and the rotation is removed. "block" is the thesis's method for StPCA: one Gaussian for
        each column of the loadings, with the kernel tuned and then held. SpStPCA has only its own
        variant, "nonsmooth", which it also uses, with a warning, in place of "collapsed".

    Returns
    -------
    A `Fit` with the layout that `nuts` gives, and one chain.
    """
    asked, variant = variant, resolve_variant(require_model(model), variant)
    if asked not in (None, variant):
        warnings.warn(
            f"{type(model).__name__} has no {asked!r} variant, so its own, {variant!r}, is used: "
            "leave variant out.",
            stacklevel=2,
        )
    draws, seed = require_count("draws", draws), require_count("seed", seed, minimum=0)
    with numerics(), Progress(progress) as bar:
        return approximate(Posterior.of(model, data, locations), variant, draws, seed, bar)


def resolve_variant(model: Model, variant: str | None) -> str:
    """The variant that a user's choice means for this model."""
    names = list(variants(model))
    if variant in (None, "collapsed"):
        return names[0]
    if variant not in names:
        raise InputError(
            f"variant must be {' or '.join(map(repr, names))} for this model, not "
            f"{variant!r}; 'block' is for StPCA with white noise and at least one component."
        )
    return variant


def approximate(
    posterior: Posterior, variant: str, draws: int, seed: int, progress: Progress
) -> Fit:
    """`laplace` on a posterior."""
    began, rng = time.perf_counter(), generator(seed, "laplace")
    require_memory(posterior.model, posterior.observations, draws)
    if published := variants(posterior.model)[variant]:
        if variant != "block":  # It alone needs no JAX.
            require_jax()
        found = published(posterior.observations, draws, progress)
    else:
        found = _at_modes(posterior, draws, rng, progress)
    fit = posterior.fit(
        posterior.collect(found.mode, found.mode, found.jobs, (1, draws), rng, progress),
        method=f"laplace ({variant})",
        settings={"variant": variant, "draws": draws, "seed": seed},
        problems=list(found.problems),
        notes=list(found.notes),
        table_error=float(found.table_error),
        log_evidence=float(found.log_evidence),
    )
    add_log_likelihood(fit)
    fit.idata.attrs["seconds"] = time.perf_counter() - began
    return fit


def _at_modes(
    posterior: Posterior, draws: int, rng: np.random.Generator, progress: Progress
) -> Approximation:
    """A Gaussian at each mode, weighted by its own evidence."""
    targets, names, unfound = posterior.targets(progress)
    at_modes = [precondition(target.anchored(), 0.2, progress) for target in targets]
    log_evidences = [one.mode.log_evidence for one in at_modes]
    weights, problems = Weights(names, scipy.special.softmax(log_evidences)), list(unfound)
    important = [
        one for one, weight in zip(at_modes, weights.values, strict=True) if weight > MIN_MASS
    ]
    if not all(one.mode.converged for one in important):
        problems.append(
            "No mode with a negative curvature was found: use nuts, or fewer components."
        )
    if weak := max(one.target.weak for one in important):
        problems.append(
            f"{weak} of the {posterior.model.n_components} components cannot be told from the next "
            "direction in the data, so the posterior is far from Gaussian and the evidence is too "
            "low: use nuts, or another number of components."
        )
    chosen, jobs = weights.choose(draws, rng), []
    for i in np.unique(chosen):
        (target, mode, _, _), places = at_modes[i], np.flatnonzero(chosen == i)
        points = mode.displaced(rng.standard_normal((len(places), len(mode.free))))
        jobs += placed_jobs(target, points, places)
    target, mode, _, _ = at_modes[weights.values.argmax()]
    return Approximation(
        target.estimate(target.centre(mode.point)),
        jobs,
        scipy.special.logsumexp(log_evidences),
        problems,
        max(one.table_error for one in important),
        tuple(weights.notes),
    )
