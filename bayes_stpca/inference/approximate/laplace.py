"""MAP and the Laplace approximation."""

import time
from typing import Any

import numpy as np
import scipy.special

from bayes_stpca._errors import InputError, require_choice, require_count
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import generator, numerics
from bayes_stpca.inference.approximate.importance import MIN_DRAWS, Importance, log_densities
from bayes_stpca.inference.geometry import Preconditioned, precondition
from bayes_stpca.inference.memory import require_memory
from bayes_stpca.inference.mode import MANY, find_mode
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.inference.review import reviewed
from bayes_stpca.inference.sampling.augmentation import gaussian_sweeps
from bayes_stpca.inference.sampling.mixture import Weights, placed_jobs
from bayes_stpca.models.base import Model, require_model
from bayes_stpca.published.variants import variants
from bayes_stpca.results.fit import Fit
from bayes_stpca.targets.base import (
    MAX_COST,
    Approximation,
    Augmented,
    Target,
)
from bayes_stpca.targets.cells.paths import require_integrable
from bayes_stpca.targets.search.modes import MIN_MASS

DRAWS = 1000


def laplace(
    model: Model,
    data: Any,
    *,
    locations: Any = None,
    variant: str | None = None,
    corrected: bool = False,
    draws: int = DRAWS,
    seed: int = 0,
    progress: bool = True,
) -> Fit:
    """Approximate the posterior by a Gaussian at its mode.

    Parameters
    ----------
    model, data, locations, seed, progress
        As for `nuts`.
    variant
        "collapsed", the default, approximates what is left once the loadings are integrated out
        and the rotation is removed. "block" is the thesis's method for StPCA: one Gaussian for
        each column of the loadings, with the kernel tuned and then held. SpStPCA has only its own
        variant, "nonsmooth", which is its default.
    corrected
        Resample the collapsed variant's draws by Pareto-smoothed importance sampling, and estimate
        the evidence so. The fit is flagged if its `pareto_k` is over 0.7.
    draws
        From the Gaussian.

    Returns
    -------
    A `Fit` with the layout that `nuts` gives, and one chain.

    Raises
    ------
    InputError
        If the model lacks the variant, or the variant cannot be corrected.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> data = np.random.default_rng(0).normal(size=(12, 30))
    >>> bs.laplace(bs.StPCA(0), data, corrected=True, progress=False).method
    'laplace (collapsed), corrected'
    """
    variant = resolve_variant(require_model(model), variant)
    draws = require_count("draws", draws)
    seed = require_count("seed", seed, minimum=0)
    require_choice("corrected", corrected, (True, False))
    if corrected and variants(model)[variant]:
        raise InputError(
            f"The {variant!r} variant holds some unknowns at a point, so it has no density to "
            "correct: use the collapsed variant if the model has one, or variational."
        )
    with numerics(), Progress(progress) as bar:
        posterior = Posterior.of(model, data, locations)
        return approximate(posterior, variant, draws, seed, bar, corrected=corrected)


def resolve_variant(model: Model, variant: str | None) -> str:
    """The variant that a user's choice means for this model."""
    names = list(variants(model))
    if variant is None:
        return names[0]
    if variant in names:
        return variant
    message = (
        f"variant must be {' or '.join(map(repr, names))} for this {type(model).__name__}, not "
        f"{variant!r}: leave variant out."
    )
    if variant == "block":
        message += (
            " 'block' is the published method, for StPCA with a component and none of the options "
            "that the thesis lacks, such as smooth_noise or robust."
        )
    raise InputError(message)


def approximate(
    posterior: Posterior,
    variant: str,
    draws: int,
    seed: int,
    progress: Progress,
    *,
    corrected: bool = False,
) -> Fit:
    """`laplace` on a posterior."""
    began = time.perf_counter()
    rng = generator(seed, "laplace")
    require_memory(posterior.model, posterior.observations, draws)
    if published := variants(posterior.model)[variant]:
        posterior.observations.require_complete(f"The {variant} variant", "leave variant out")
        approximation = published(posterior.observations, draws, progress)
        importance = None
    else:
        if corrected:
            require_integrable(posterior.model, posterior.observations)
        posterior = posterior.within(MAX_COST, progress)
        approximation, importance = _at_modes(posterior, draws, rng, progress, corrected)
    # A Laplace fit is judged by its mode, so a high k-hat counts only against its correction.
    doubts = importance.problems(corrected=corrected) if importance else []
    figures: dict[str, object] = {"log_evidence": float(approximation.log_evidence)}
    if importance:
        figures |= importance.attributes(with_evidence=corrected)
    if importance and not corrected:
        figures["stray_draws"] = importance.stray_draws
    method = f"laplace ({variant})"
    settings: dict[str, object] = {"variant": variant, "draws": draws, "seed": seed}
    problems = list(approximation.problems)
    notes = list(approximation.notes)
    if corrected:
        method += ", corrected"
        settings["corrected"] = True
        problems += doubts
    else:
        notes += doubts
    fit = posterior.fit(
        posterior.collect(
            approximation.mode, approximation.mode, approximation.jobs, (1, draws), rng, progress
        ),
        method=method,
        settings=settings,
        problems=problems,
        notes=notes,
        table_error=float(approximation.table_error),
        **figures,
    )
    fit.idata.attrs["seconds"] = time.perf_counter() - began
    return fit


def _at_modes(
    posterior: Posterior, draws: int, rng: np.random.Generator, progress: Progress, corrected: bool
) -> tuple[Approximation, Importance | None]:
    """A Gaussian at each mode, weighted by its own evidence, and its importance ratios."""
    targets, names, unfound = posterior.targets(progress)
    at_modes = [_gaussian(target, progress) for target in targets]
    log_evidences = [one.mode.log_evidence for one in at_modes]
    weights = Weights(names, scipy.special.softmax(log_evidences))
    problems = list(unfound)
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
    target, mode, _, _ = at_modes[weights.values.argmax()]
    centre = target.estimate(target.centre(mode.point))
    if isinstance(target, Augmented):
        jobs = gaussian_sweeps(target, mode, draws, rng, progress)
        return Approximation(centre, jobs, np.nan, problems, at_modes[0].table_error), None
    chosen = weights.choose(draws, rng)
    is_judged = corrected or draws >= MIN_DRAWS
    points = np.empty((draws, len(targets[0].start)))
    log_ratios = np.empty(draws)
    table_error = max(one.table_error for one in important)
    for i in np.unique(chosen):
        (target, mode, _, _) = at_modes[i]
        is_of_mode = chosen == i
        white = rng.standard_normal((is_of_mode.sum(), len(mode.free)))
        points[is_of_mode] = mode.displaced(white)
        if corrected:
            target, error = _serving(target, points[is_of_mode], progress)
            table_error = max(table_error, error)
        if is_judged:
            log_proposal = mode.log_density - mode.log_evidence - (white**2).sum(1) / 2
            log_ratios[is_of_mode] = (
                log_densities(target.density, points[is_of_mode]) - log_proposal
            )
            log_ratios[is_of_mode] -= np.log(is_of_mode.mean())
    importance = Importance.of(log_ratios) if is_judged else None
    if importance and corrected:
        taken = importance.resample(rng)
        points = points[taken]
        chosen = chosen[taken]
    jobs = [
        job
        for i in np.unique(chosen)
        for job in placed_jobs(at_modes[i].target, points[chosen == i], np.flatnonzero(chosen == i))
    ]
    approximation = Approximation(
        centre,
        jobs,
        scipy.special.logsumexp(log_evidences),
        problems,
        table_error,
        tuple(weights.notes),
    )
    return approximation, importance


def _gaussian(target: Target, progress: Progress) -> Preconditioned:
    """With every component anchored, and the whole curvature."""
    at_mode = precondition(target.anchored(), 0.2, progress)
    if len(at_mode.mode.free) <= MANY:
        return at_mode
    return at_mode._replace(mode=find_mode(at_mode.target, at_mode.mode.point, exact=True))


def _serving(target: Target, points: np.ndarray, progress: Progress) -> tuple[Target, float]:
    """The target with a table that is right at these points, and the error that is left."""
    review = reviewed(target, lambda _: points, progress)
    return review.subject, review.error
