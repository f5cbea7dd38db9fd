"""The published gsPPCA algorithm: rank the variables by variational EM, then cut by evidence.

The relaxed model is x = diag(u) W y + ε, with y ~ N(0, I_d), W_kj ~ N(0, α⁻²), ε ~ N(0, σ²I) and
u in [0, 1]^p. There are three departures from the authors' R code: every update is an exact
coordinate ascent, the stopping rule does not depend on the data's units, and all sizes from 1 to p
are tried, not only d + 1 to p - 1.
"""

from typing import NamedTuple

import numpy as np

from bayes_stpca._errors import InputError, require_choice, require_count
from bayes_stpca.models.ppca import principal_axes
from bayes_stpca.published.vem.bessel import evidence_path

NOISE_ESTIMATORS = ("bias_corrected", "maximum_likelihood", "median")

_TOLERANCE = 1e-6  # gain of the bound in one iteration, in nats per entry of the data
_MAX_ITERATIONS = 5000
_SMALLEST_U = 1e-100  # zero is a fixed point that a variable could never leave


class RankedFeatures(NamedTuple):
    """The variables that gsPPCA selects, and how it came to them. The arrays are read-only."""

    selected: np.ndarray
    ranking: np.ndarray  # The features' indices by falling `u`. Constant features come last.
    u: np.ndarray  # Each feature's relaxed inclusion weight, of which only the order matters.
    sizes: np.ndarray  # With the next two, the `EvidencePath` over the features that vary.
    log_evidence: np.ndarray
    alpha: np.ndarray
    noise_variance: float  # Given to the features left out.
    iterations: int
    converged: bool  # The bound levelled off within the iterations allowed.


class Iterate(NamedTuple):
    """The variational EM's state, in the latent basis where every row of W has independent entries.

    The model is invariant to rotations of that basis, so each iteration may choose its own.
    """

    means: np.ndarray  # of W, p x d
    variances: np.ndarray  # of W, p x d
    unclipped_u: np.ndarray  # orders the variables that the bounds on u would tie
    precision: float  # α²
    noise_variance: float
    bound: float

    @property
    def u(self) -> np.ndarray:
        return np.clip(self.unclipped_u, _SMALLEST_U, 1)


def select_variables(
    centred: np.ndarray, n_components: int, *, noise: str = "bias_corrected"
) -> RankedFeatures:
    """Select the columns of `centred` (samples x features) that carry `n_components` components.

    `noise` names the estimator of the noise variance; see `estimate_noise`. Constant features are
    set aside first, and are never selected.
    """
    d = require_count("n_components", n_components)
    require_choice("noise", noise, NOISE_ESTIMATORS)
    centred = np.asarray(centred, dtype=float)
    if centred.ndim != 2 or centred.size == 0 or not np.isfinite(centred).all():
        raise InputError("The data must be a samples x features array of finite numbers.")
    varies = np.ptp(centred, axis=0) > 0
    x = centred[:, varies]
    pca = principal_axes(x)
    eigenvalues = pca.variances
    if d >= len(eigenvalues):
        raise InputError(
            f"n_components must be below the rank of the centred data, {len(eigenvalues)}, "
            f"so that some noise is left to estimate, not {d}."
        )

    noise_variance = estimate_noise(x, eigenvalues, d, noise)
    loadings = pca.loadings(d, noise_variance).T
    state, iterations, converged = _maximise_bound(x, initial_state(x, loadings, noise_variance))
    order = np.argsort(-state.unclipped_u, kind="stable")
    path = evidence_path(x[:, order], d, noise_variance)

    ranking = np.concatenate([np.flatnonzero(varies)[order], np.flatnonzero(~varies)])
    selected = np.zeros_like(varies)
    u = np.zeros(len(varies))
    selected[ranking[: path.sizes[path.log_evidence.argmax()]]] = True
    u[varies] = state.u
    for array in (selected, ranking, u, *path):
        array.setflags(write=False)
    return RankedFeatures(selected, ranking, u, *path, noise_variance, iterations, converged)


def estimate_noise(centred: np.ndarray, eigenvalues: np.ndarray, d: int, estimator: str) -> float:
    """Estimate the noise variance, given the `eigenvalues` of XᵀX/n.

    "maximum_likelihood" is PPCA's estimate, which is too low unless n is much larger than p.
    "bias_corrected" corrects it for a spiked covariance, and "median" is the median variance of
    the features.
    """
    if estimator == "median":
        return float(np.median(np.mean(centred**2, axis=0)))
    n, p = centred.shape
    estimate = float(eigenvalues[d:].sum() / (p - d))
    if estimator == "maximum_likelihood":
        return estimate
    ratio = p / n
    gaps = eigenvalues[:d] / estimate - (1 + ratio)
    spikes = (gaps + np.sqrt(np.maximum(gaps**2 - 4 * ratio, 0))) / 2
    # An eigenvalue within the noise's own spectrum gives a spike near or below zero, for which the
    # correction is unbounded or negative. No spike is taken below half the detection threshold.
    spikes = np.maximum(spikes, np.sqrt(ratio) / 2)
    return estimate * float(1 + ratio * (d + np.sum(1 / spikes)) / (p - d))


def initial_state(centred: np.ndarray, loadings: np.ndarray, noise_variance: float) -> Iterate:
    """The authors' start: PPCA's loadings, with every variable included."""
    p, d = loadings.shape
    precision = d / float(np.var(centred, ddof=1))
    variances = np.full((p, d), 1 / precision)
    return Iterate(loadings, variances, np.ones(p), precision, noise_variance, -np.inf)


def iterate(centred: np.ndarray, state: Iterate) -> Iterate:
    """Update the scores, the loadings, σ², α and u in turn. The bound cannot fall."""
    n, p = centred.shape
    d = state.means.shape[1]
    u = state.u
    noise = state.noise_variance

    weighted = u[:, None] * state.means
    gram = weighted.T @ weighted + np.diag(u**2 @ state.variances)
    score_covariance = np.linalg.inv(np.eye(d) + gram / noise)
    scores = centred @ weighted @ score_covariance / noise
    score_moments, basis = np.linalg.eigh(n * score_covariance + scores.T @ scores)
    projections = centred.T @ (scores @ basis)

    variances = 1 / (state.precision + np.outer(u**2 / noise, score_moments))
    means = (u / noise)[:, None] * variances * projections
    loading_moments = variances + means**2
    # The expected squared residual of variable k is ‖x_k‖² - 2 u_k linear_k + u_k² quadratic_k.
    linear = np.einsum("kj,kj->k", means, projections)
    quadratic = loading_moments @ score_moments
    total = np.einsum("ik,ik->", centred, centred)

    noise = float(total - 2 * u @ linear + u**2 @ quadratic) / (n * p)
    precision = d * p / float(loading_moments.sum())
    updated = Iterate(means, variances, linear / quadratic, precision, noise, np.nan)

    u = updated.u
    residual = total - 2 * u @ linear + u**2 @ quadratic
    likelihood = -(n * p * np.log(2 * np.pi * noise) + residual / noise) / 2
    scores_kl = (score_moments.sum() - n * d - n * np.linalg.slogdet(score_covariance)[1]) / 2
    loadings_kl = -np.log(precision * variances).sum() / 2  # the other terms cancel at this α
    return updated._replace(bound=float(likelihood - scores_kl - loadings_kl))


def _maximise_bound(centred: np.ndarray, state: Iterate) -> tuple[Iterate, int, bool]:
    for iteration in range(1, _MAX_ITERATIONS + 1):
        previous = state.bound
        state = iterate(centred, state)
        if state.bound - previous <= _TOLERANCE * centred.size:
            return state, iteration, True
    return state, _MAX_ITERATIONS, False
