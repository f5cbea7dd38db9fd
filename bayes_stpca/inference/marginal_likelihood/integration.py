"""The integral of one target, by the method that suits its draws, and the sum over targets."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.special

from bayes_stpca._progress import Progress
from bayes_stpca.inference.geometry import Geometry
from bayes_stpca.inference.marginal_likelihood.annealing import anneal
from bayes_stpca.inference.marginal_likelihood.bridge import MIN_OVERLAP, Evaluated, cross_bridge
from bayes_stpca.inference.marginal_likelihood.moves import Particles
from bayes_stpca.inference.marginal_likelihood.smc import temper
from bayes_stpca.inference.sampling.sampler import Run
from bayes_stpca.results.evidence import Evidence
from bayes_stpca.targets.base import Density, Target
from bayes_stpca.targets.search.optimisation import evaluate_all

MAX_DRAWS = 4000
_MAX_SMC_SIZE = 5000  # Coordinates.
_MIN_DRAWS = 8  # A chain; with fewer there are no halves to bridge.


def total(parts: list[Evidence]) -> Evidence:
    """The sum of independent estimates."""
    logs, errors = np.transpose([(part.log_evidence, part.error) for part in parts])
    return Evidence(
        float(scipy.special.logsumexp(logs)),
        float(np.linalg.norm(np.nan_to_num(scipy.special.softmax(logs), nan=1.0) * errors)),
        parts[logs.argmax()].method,
        tuple(dict.fromkeys(problem for part in parts for problem in part.problems)),
    )


def integrate_run(run: Run, method: str, rng: np.random.Generator, progress: Progress) -> Evidence:
    """`integrate`, from a sampler's own points."""
    points = run.points[:, :: math.ceil(2 * len(run.flat_points) / MAX_DRAWS)].astype(float)
    step = float(run.statistics()["step_size"].mean())
    chains = run.chains
    return integrate(chains.target, chains.geometry, points, step, method, rng, progress)


def integrate(
    target: Target,
    geometry: Geometry,
    points: np.ndarray,
    step: float,
    method: str,
    rng: np.random.Generator,
    progress: Progress,
) -> Evidence:
    """From (chain, draw, D) points of the target, and the step size that drew them."""
    estimate = _integrate(target, geometry, points, step, method, rng, progress)
    shift, error = target.correction(points.reshape(-1, points.shape[-1]), progress)
    return replace(
        estimate,
        log_evidence=estimate.log_evidence + shift,
        error=math.hypot(estimate.error, error),
    )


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
    if method in ("auto", "bridge"):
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
    proposal = draws.proposal(geometry)
    at = partial(Particles.at, density, proposal)
    size = points.shape[-1]
    if size > _MAX_SMC_SIZE or method == "annealing":
        white = proposal.inverse(points.reshape(-1, size))
        log_evidence, error = anneal(at, white, step, rng, progress)
        return Evidence(log_evidence + proposal.log_volume, error, "annealing")
    progress.stage("Tempering")
    log_evidence, error, problems = temper(at, size, draws.log_ratios(proposal), rng)
    return Evidence(log_evidence + proposal.log_volume, error, "smc", problems)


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
