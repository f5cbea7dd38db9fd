"""MAP and the Laplace approximation."""

import time
import warnings
from functools import partial
from typing import Any

import numpy as np

from bayes_stpca._errors import InputError, require_count
from bayes_stpca._fork import require_jax
from bayes_stpca._runtime import Progress, generator, numerics
from bayes_stpca.data.anomalies import anomalies
from bayes_stpca.data.observations import Observations
from bayes_stpca.inference.geometry import settle
from bayes_stpca.inference.memory import require_memory
from bayes_stpca.models.base import Model, require_model
from bayes_stpca.models.target import Approximation
from bayes_stpca.published.variants import variants
from bayes_stpca.results import layout
from bayes_stpca.results.alignment import canonical
from bayes_stpca.results.collection import Collection
from bayes_stpca.results.fit import Fit, add_log_likelihood, assemble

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
        model, observations = model._prepare(data, locations)
        for caution in anomalies(observations) + model._cautions():
            warnings.warn(caution, stacklevel=2)
        return approximate(model, observations, variant, draws, seed, bar)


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
    model: Model,
    observations: Observations,
    variant: str,
    draws: int,
    seed: int,
    progress: Progress,
) -> Fit:
    """`laplace` for a resolved model."""
    began, rng = time.perf_counter(), generator(seed, "laplace")
    require_memory(model, observations, draws)
    if variant != "block":
        require_jax()
    method = variants(model)[variant] or partial(_at_mode, model, rng)
    found = method(observations, draws, progress)
    reference = canonical(found.mode.loadings[0], model._rotates)
    point = Collection.of_point(model, observations, reference, found.mode)
    collection = Collection(model, observations, reference, (1, draws)).run(
        found.jobs, rng, progress
    )
    fit = assemble(
        model,
        observations,
        layout.groups(model, observations, collection, point),
        method=f"laplace ({variant})",
        settings={"variant": variant, "draws": draws, "seed": seed},
        problems=list(found.problems),
        table_error=float(found.table_error),
        log_evidence=float(found.log_evidence),
    )
    add_log_likelihood(fit)
    fit.idata.attrs["seconds"] = time.perf_counter() - began
    return fit


def _at_mode(
    model: Model,
    rng: np.random.Generator,
    observations: Observations,
    draws: int,
    progress: Progress,
) -> Approximation:
    model._refuse_jeffreys()
    target, mode, _, error = settle(model._target(observations, progress).anchored(), reach=0.2)
    problems = list(target.problems)
    if not mode.converged:
        problems.append(
            "No mode with a negative curvature was found: use nuts, or fewer components."
        )
    if target.weak:
        problems.append(
            f"{target.weak} of the {model.n_components} components cannot be told from the next "
            "direction in the data, so the posterior is far from Gaussian and the evidence is too "
            "low: use nuts, or another number of components."
        )
    points = mode.displaced(rng.standard_normal((draws, len(mode.free))))
    estimate = target.estimate(target.centre(mode.point))
    return Approximation(estimate, target.jobs(points), mode.log_evidence, problems, error)
