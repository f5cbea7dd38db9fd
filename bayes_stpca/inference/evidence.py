"""The evidence of a fit."""

import math

import numpy as np
import scipy.special

from bayes_stpca._errors import require_choice
from bayes_stpca._fork import require_jax
from bayes_stpca._runtime import Progress, generator, numerics
from bayes_stpca.inference.bridge import MIN_OVERLAP, Evaluated, cross_bridge
from bayes_stpca.inference.geometry import Geometry, Settled
from bayes_stpca.inference.nuts import prepare_target
from bayes_stpca.models import priors
from bayes_stpca.models.ascent import evaluate_all
from bayes_stpca.models.target import TABLE_TOLERANCE, Density, Draws, Target
from bayes_stpca.results import layout
from bayes_stpca.results.evidence import Evidence
from bayes_stpca.results.fit import Fit, require_fit
from bayes_stpca.results.verdict import table_problems

MAX_ERROR = 1.0  # Nats.
_MAX_DRAWS = 4000
_MAX_SMC_SIZE = 5000  # Coordinates.
_MIN_DRAWS = 8  # A chain; with fewer there are no halves to bridge.


def evidence(fit: Fit, *, method: str = "auto", seed: int = 0, progress: bool = True) -> Evidence:
    """The log marginal likelihood of a fit's model, with its error and verdict.

    Parameters
    ----------
    fit
        A Laplace fit gives its own, approximate, evidence.
    method
        "bridge" sampling, tempered "smc", or "auto": bridge sampling where its proposal overlaps
        the posterior well, SMC where it does not, and quadrature in up to two dimensions. Beyond
        5,000 dimensions, as for SpStPCA on a whole scan, annealing takes the place of SMC.
    """
    require_choice("method", method, ("auto", "bridge", "smc"))
    with numerics(), Progress(progress) as bar:
        return estimate_evidence(require_fit(fit), method, generator(seed, "evidence"), bar)


def estimate_evidence(
    fit: Fit,
    method: str,
    rng: np.random.Generator,
    progress: Progress,
    settled: Settled | None = None,
) -> Evidence:
    """`evidence`, with the fit's target if that is still at hand."""
    if fit.method != "nuts":
        return Evidence(
            float(fit.idata.attrs["log_evidence"]), 0.0, fit.method, tuple(fit.problems)
        )
    require_jax()
    for name, prior in fit.model._hyperparameters().items():
        priors.require_proper(name, prior, "The evidence is not defined")
    target, _, geometry, _ = settled or prepare_target(fit.model, fit._observations, progress)
    progress.stage("Estimating the evidence")
    points = _locate(fit, target, rng)
    for _ in range(4):
        table_error, better, _ = target.review(points.reshape(-1, points.shape[-1]))
        if better is None or table_error < TABLE_TOLERANCE:
            break
        target = better
    step = float(fit.idata["sample_stats"]["step_size"].mean())
    found = _integrate(target, geometry, points, step, method, rng, progress)

    error = math.hypot(found.error, target.log_density_error)
    problems = [f"The fit is not reliable. {problem}" for problem in fit.problems]
    problems += [*table_problems(table_error), *found.problems]
    if not (found.problems or error <= MAX_ERROR):
        problems.append(
            f"The Monte Carlo error, {error:.1f} nats, is over {MAX_ERROR:g}: rely only on Bayes "
            "factors that are many times as large, or use fewer components."
        )
    return Evidence(float(found.log_evidence), error, found.method, tuple(problems))


def _integrate(
    target: Target,
    geometry: Geometry,
    points: np.ndarray,
    step: float,
    method: str,
    rng: np.random.Generator,
    progress: Progress,
) -> Evidence:
    density = target.density
    if points.shape[1] < _MIN_DRAWS:
        problem = f"{points.shape[1]} draws a chain are too few for an estimate: take more."
        return Evidence(math.nan, math.inf, "bridge" if method == "auto" else method, (problem,))
    draws = Evaluated(points, *evaluate_all(density, points))
    if method == "auto" and points.shape[-1] <= 2:
        fine, coarse = (_quadrature(density, draws.proposal(geometry), n) for n in (40, 30))
        return Evidence(fine, abs(fine - coarse), "quadrature")
    if method != "smc":
        log_evidence, error, overlap = cross_bridge(density, geometry, draws, rng)
        # Weak components leave a posterior with corners that a slight overlap can miss.
        needed = MIN_OVERLAP * (3 if target.weak else 1)
        if overlap >= needed:
            return Evidence(log_evidence, error, "bridge")
        if method == "bridge":
            problem = (
                f"The proposal overlaps the posterior by only {overlap:.2g} ({needed:g} is "
                f"needed), with {draws.values.size} draws in {points.shape[-1]} dimensions: take "
                "more draws, or use method='smc'."
            )
            return Evidence(log_evidence, error, "bridge", (problem,))
    # Importing BlackJAX starts JAX, after which a forked worker could no longer use it.
    from bayes_stpca.inference.annealing import anneal
    from bayes_stpca.inference.smc import temper

    if points.shape[-1] > _MAX_SMC_SIZE:
        flat = points.reshape(-1, points.shape[-1])
        return Evidence(
            *anneal(density, draws.proposal(geometry), flat, step, rng, progress), "annealing"
        )
    log_evidence, error, finished = temper(density, draws.proposal(geometry), rng, progress)
    problem = "Tempering did not reach the posterior: take more draws, or use fewer components."
    return Evidence(log_evidence, error, "smc", () if finished else (problem,))


def _locate(fit: Fit, target: Target, rng: np.random.Generator) -> np.ndarray:
    """The fit's draws as (chain, draw, D) points, so that a loaded fit serves as a fresh one."""
    observations, k = fit._observations, fit.model.n_components
    group = (
        layout.with_loadings(fit.idata)
        if target.needs_loadings
        else fit.idata["posterior"].to_dataset()
    )
    chains = group.sizes["chain"]
    group = group.isel(draw=slice(None, None, math.ceil(chains * group.sizes["draw"] / _MAX_DRAWS)))
    count = chains * group.sizes["draw"]
    values = {name: v.ravel() for name, v in layout.hyperparameter_values(fit.model, group).items()}
    shape = (count, len(observations.data), k)
    scores = group["scores"].values.reshape(shape) if k else np.zeros(shape)
    loadings = np.zeros((count, k, 0))
    if target.needs_loadings:
        loadings = layout.flat_loadings(group, observations.features).reshape(count, k, -1)
    points = target.locate(Draws(values, observations.to_rows(scores), loadings), rng)
    return points.reshape(chains, -1, points.shape[-1])


def _quadrature(density: Density, geometry: Geometry, order: int) -> float:
    """Gauss-Hermite, in the coordinates that make the posterior nearly standard normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(order)
    grid = np.indices([order] * len(geometry.centre)).reshape(len(geometry.centre), -1).T
    points, log_slopes = geometry.forward(nodes[grid])
    terms = (
        evaluate_all(density, points)[0]
        + log_slopes
        + (np.log(weights) + nodes**2 / 2)[grid].sum(1)
    )
    return float(scipy.special.logsumexp(terms)) + geometry.log_volume
