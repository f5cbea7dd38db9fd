"""The evidence of a fit."""

import json
import math
from dataclasses import replace

import numpy as np

from bayes_stpca._errors import require_choice
from bayes_stpca._fork import require_jax
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import generator, numerics
from bayes_stpca.data.censoring import has_censoring
from bayes_stpca.data.observations import Observations
from bayes_stpca.inference.geometry import Preconditioned
from bayes_stpca.inference.marginal_likelihood.integration import MAX_DRAWS, integrate, total
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.inference.review import reviewed
from bayes_stpca.inference.sampling.mixture import Mixture
from bayes_stpca.inference.sampling.sampler import Settings
from bayes_stpca.models import priors
from bayes_stpca.models.base import Model
from bayes_stpca.models.draws import Draws
from bayes_stpca.results.evidence import Evidence
from bayes_stpca.results.fit import Fit, require_fit
from bayes_stpca.results.verdict import table_problems
from bayes_stpca.targets.base import TOO_COSTLY, Target
from bayes_stpca.targets.cells.paths import CellPath, path_for

MAX_ERROR = 1.0  # Nats.


def evidence(fit: Fit, *, method: str = "auto", seed: int = 0, progress: bool = True) -> Evidence:
    """The log marginal likelihood of a fit's model, with its error and verdict.

    Parameters
    ----------
    fit
        A Laplace or variational fit gives its own, approximate, evidence. A corrected one, or one
        made with a `log_proposal`, gives the importance estimate. Other outside draws give NaN.
    method
        "bridge" sampling, tempered "smc", or "auto": bridge sampling where its proposal overlaps
        the posterior well, SMC where it does not, and quadrature in up to two dimensions. Beyond
        5,000 dimensions, as for SpStPCA on a whole scan, "annealing" takes the place of SMC.
    seed, progress
        As for `nuts`.

    Returns
    -------
    An `Evidence`. It is NaN, with the reason, where cells are censored or large data have gaps.

    Raises
    ------
    InputError
        If a prior is improper.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> data = np.random.default_rng(0).normal(size=(12, 30))
    >>> fit = bs.nuts(bs.StPCA(0), data, progress=False)
    >>> bs.evidence(fit, progress=False).method
    'quadrature'
    """
    require_choice("method", method, ("auto", "bridge", "smc", "annealing"))
    with numerics(), Progress(progress) as bar:
        return estimate_evidence(require_fit(fit), method, generator(seed, "evidence"), bar)


def estimate_evidence(
    fit: Fit,
    method: str,
    rng: np.random.Generator,
    progress: Progress,
) -> Evidence:
    """`evidence`, within a call that has its own random stream and progress."""
    if obstacle := evidence_obstacle(fit.model, fit.observations):
        return Evidence(math.nan, math.nan, fit.method, (obstacle,))
    if not fit.is_exact:
        return _own_evidence(fit)
    require_jax()
    for name, prior in fit.model.hyperparameters().items():
        priors.require_proper(name, prior, "The evidence is not defined")
    if method == "auto" and "evidence_of_modes" in fit.idata.attrs:
        estimate = Evidence(**json.loads(fit.idata.attrs["evidence_of_modes"]))
    elif len(modes := Posterior.behind(fit).modes(progress)) == 1:
        estimate = _from_draws(fit, modes[0], method, rng, progress)
    else:  # A light mode has too few of the fit's draws, so each is sampled afresh.
        sizes = fit.idata["posterior"].sizes
        mixture = Mixture(modes, Settings(sizes["chain"]), sizes["draw"], rng, progress)
        estimate = total(mixture.integrate(method))

    error = estimate.error
    problems = [f"The fit is not reliable. {problem}" for problem in fit.problems]
    problems += estimate.problems
    if not (estimate.problems or error <= MAX_ERROR):
        problems.append(
            f"The Monte Carlo error, {error:.1f} nats, is over {MAX_ERROR:g}: rely only on Bayes "
            "factors that are many times as large, or use fewer components."
        )
    return Evidence(float(estimate.log_evidence), error, estimate.method, tuple(problems))


def evidence_obstacle(model: Model, observations: Observations) -> str:
    """Why a resolved model has no evidence for these data, with the remedy; or nothing."""
    if has_censoring(observations.data):
        return (
            "Censored cells cannot be integrated out, so there is no evidence: compare "
            "models by compare_models(folds=)."
        )
    return TOO_COSTLY if path_for(model, observations) is CellPath.IN_TURNS else ""


def _own_evidence(fit: Fit) -> Evidence:
    """The one that came with an approximation."""
    attrs = fit.idata.attrs
    problems = tuple(fit.problems)
    if "log_evidence" not in attrs:
        problem = (
            "These draws came without their density, so they give no evidence: pass log_proposal "
            "to to_fit, or fit by nuts."
        )
        return Evidence(math.nan, math.nan, fit.method, (problem,))
    value = float(attrs["log_evidence"])
    if "log_evidence_error" in attrs:
        return Evidence(value, float(attrs["log_evidence_error"]), "importance sampling", problems)
    return Evidence(value, 0.0, fit.method, problems, approximate=True)


def _from_draws(
    fit: Fit, mode: Preconditioned, method: str, rng: np.random.Generator, progress: Progress
) -> Evidence:
    """The integral of the only mode."""
    points = _locate(fit, mode.target, rng)
    flat = points.reshape(-1, points.shape[-1])
    target, _, table_error, _ = reviewed(mode.target, lambda _: flat, progress)
    progress.stage("Estimating the evidence")
    step = _step_size(fit, points.shape[-1])
    estimate = integrate(target, mode.geometry, points, step, method, rng, progress)
    return replace(estimate, problems=(*table_problems(table_error), *estimate.problems))


def _step_size(fit: Fit, dimensions: int) -> float:
    """The fit's own; or, from a sampler that has none, one that suits a standard normal."""
    statistics = fit.idata["sample_stats"]
    if "step_size" in statistics:
        return float(statistics["step_size"].mean())
    return float(0.8 * dimensions**-0.25)


def _locate(fit: Fit, target: Target, rng: np.random.Generator) -> np.ndarray:
    """The fit's draws as (chain, draw, D) points, so that a loaded fit serves as a fresh one."""
    flat = fit.flat_draws(MAX_DRAWS, with_loadings=target.needs_loadings)
    empty = np.zeros((len(flat), fit.model.n_components, 0))
    rows = fit.observations.design.to_rows(flat.scores)
    draws = Draws(
        flat.values, rows, flat.loadings if target.needs_loadings else empty, flat.variables
    )
    points = target.locate(fit.model.score_prior.sampled(draws), rng)
    return points.reshape(*flat.shape, -1)
