import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
import scipy.special
import scipy.stats

from bayes_stpca.published.sparse import constrained
from bayes_stpca.published.sparse.nonsmooth import laplace_at
from bayes_stpca.solvers.spectral import Spectral
from bayes_stpca.targets.spstpca.descent import SparseProblem, find_map
from tests.solvers.cases import assert_gaussian
from tests.targets.sparse_problems import fitted, low_rank, matern, matrix_of, simulated


def smooth_part(w, noise, rows, covariance):
    """The log joint density under Jeffreys's prior, without the L1 term."""
    density = jax.scipy.stats.multivariate_normal.logpdf
    zero, total = jnp.zeros(w.shape[1]), w.T @ w + noise * jnp.eye(w.shape[1])
    return density(rows, zero, total).sum() + density(w, zero, covariance).sum() - jnp.log(noise)


@jax.jit
def derivatives(*at):
    value, slope = jax.value_and_grad(smooth_part)(*at)
    return value, slope, jax.hessian(smooth_part)(*at), jax.hessian(smooth_part, 1)(*at)


def moment(order, pull, rate, curvature):
    curvature = max(curvature, 1e-6 * rate**2)  # Upward curvature has no integral, and is dropped.

    def integrand(z):
        return z**order * np.exp(pull * z - rate * abs(z) - 0.5 * curvature * z**2)

    edge = min(12 / np.sqrt(curvature), 40 / max(rate - abs(pull), 1e-12))
    return scipy.integrate.quad(integrand, -edge, edge, points=[0], epsabs=1e-13)[0]


def dense_laplace(problem, mode):
    """The evidence without its symmetry term, and each column's moments, by autodiff."""
    with jax.enable_x64(True):
        found = derivatives(*mode[:2], problem.rows, matrix_of(problem.covariance))
    value, slope, hessian, noise_hessian = map(np.asarray, found)
    rate, moments = 1 / problem.l1_scale, []
    evidence = value - rate * np.abs(mode.loadings).sum() + 0.5 * np.log(2 * np.pi / -noise_hessian)
    for i, w in enumerate(mode.loadings):
        h, on, off = -hessian[i, :, i], w != 0, w == 0
        covariance, follow = np.zeros(h.shape), np.eye(len(w))[:, off]
        covariance[np.ix_(on, on)] = np.linalg.inv(h[np.ix_(on, on)])
        follow -= covariance @ h[:, off]
        pairs = list(zip(slope[i, off], np.diag(follow.T @ h @ follow), strict=True))
        mass, first, second = (
            np.array([moment(p, g, rate, c) for g, c in pairs]) for p in range(3)
        )
        evidence += np.log(mass).sum() - 0.5 * np.linalg.slogdet(h[np.ix_(on, on)] / 2 / np.pi)[1]
        variance = second / mass - (first / mass) ** 2
        moments.append((w + follow @ (first / mass), covariance + follow * variance @ follow.T))
    return evidence, moments, (-noise_hessian) ** -0.5


@pytest.mark.parametrize(
    "covariance",
    [
        matern(24),
        matern(4, 3, categories=2, shuffled=True),
        matern(2, 4, 3),
        Spectral.dense(matrix_of(matern(4, 6))),
        Spectral.identity(24),
    ],
)
def test_evidence_and_draws_match_the_dense_formulas(covariance):
    problem = simulated(covariance, b=0.2)
    mode = fitted(problem)
    assert mode.loadings.any(1).all()
    assert not mode.loadings.all()
    approximation = laplace_at(problem, mode)
    evidence, moments, noise_sd = dense_laplace(problem, mode)
    assert approximation.log_evidence == pytest.approx(evidence + math.log(8), abs=1e-5)
    assert approximation.problems == []
    w, noise, _ = approximation.draw(np.random.default_rng(0), 40_000)
    assert noise.std() == pytest.approx(noise_sd, rel=0.03)
    for column, (mean, expected) in zip(w.transpose(1, 0, 2), moments, strict=True):
        white = np.linalg.solve(np.linalg.cholesky(expected), (column - mean).T)
        # Five standard errors of a Laplace variable's mean and variance.
        np.testing.assert_allclose(white.mean(1), 0, atol=5 / 200)
        np.testing.assert_allclose(np.cov(white), np.eye(24), atol=5 * 5**0.5 / 200)


def test_a_large_scale_gives_the_block_laplace():
    problem = simulated(matern(24), b=1e7)
    mode = fitted(problem)
    # However weak, the L1 term picks the rotation, and picks one that makes a loading zero.
    assert np.sum(mode.loadings == 0) <= 1
    smooth = mode._replace(loadings=mode.loadings + 1e-300)
    block = dense_laplace(problem._replace(l1_scale=np.inf), smooth)[0]
    for b in (1e7, np.inf):
        found = laplace_at(problem._replace(l1_scale=b), mode).log_evidence
        assert found == pytest.approx(block + math.log(8), abs=1e-4)


@pytest.mark.parametrize(("b", "zeros"), [(0.03, 1), (0.001, 2)])
def test_evidence_matches_quadrature(b, zeros):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((400, 2)) * [1.5, 0.5]
    covariance = np.array([[1.0, 0.5], [0.5, 1.0]])
    problem = SparseProblem(rows, Spectral.dense(covariance), b, None)
    noise = 0.25 if zeros == 1 else 2.0
    mode = find_map(problem, np.array([[1.0, 0.1]]), noise)
    assert np.sum(mode.loadings == 0) == zeros
    axis = np.sinh(np.linspace(-9, 9, 1201)) * 3e-4
    w = np.stack(np.meshgrid(axis * 2, axis), -1)
    total = noise + np.sum(w**2, -1)
    quadratic = (np.sum(rows**2) - np.sum(w @ (rows.T @ rows) * w, -1) / total) / noise
    log_joint = -0.5 * (400 * np.log(4 * np.pi**2 * noise * total) + quadratic)
    log_joint += scipy.stats.multivariate_normal(cov=covariance).logpdf(w) - np.abs(w).sum(-1) / b
    areas = np.outer(np.gradient(axis), np.gradient(axis * 2))
    exact = scipy.special.logsumexp(log_joint, b=areas)
    assert laplace_at(problem, mode).log_evidence == pytest.approx(exact, abs=0.02)


def test_zero_columns_have_fewer_mirror_images():
    problem = simulated(matern(24), b=0.1)
    start = fitted(problem._replace(l1_scale=1.0), 1)
    mode = find_map(problem, np.pad(start.loadings, ((0, 2), (0, 0))), 0.25)
    assert mode.loadings.any(1).tolist() == [True, False, False]
    expected = dense_laplace(problem, mode)[0] + math.log(2 * 3)
    assert laplace_at(problem, mode).log_evidence == pytest.approx(expected, abs=1e-5)


def test_a_singular_covariance_is_the_limit_of_small_nuggets():
    singular = low_rank(40, 15)
    problem = simulated(singular)
    nearby = problem._replace(covariance=Spectral(singular.eigenvalues + 1e-9, singular.basis))
    exact, limit = (laplace_at(p, fitted(p)) for p in (problem, nearby))
    assert exact.log_evidence == pytest.approx(limit.log_evidence, abs=1e-3)
    w = exact.draw(np.random.default_rng(0), 5)[0].reshape(-1, 40)
    np.testing.assert_allclose(singular.basis.rotate(w)[:, :25], 0, atol=1e-5)


def test_scores_follow_their_conditional():
    problem = simulated(matern(24), n=5, noise_prior=None)
    w, noise, scores = laplace_at(problem, fitted(problem)).draw(np.random.default_rng(0), 4000)
    assert np.all(noise == 0.25)
    precision = np.eye(2) + w @ w.transpose(0, 2, 1) / 0.25
    means = np.linalg.solve(precision, w @ problem.rows.T / 0.25).transpose(0, 2, 1)
    white = (scores - means) @ np.linalg.cholesky(precision)
    assert_gaussian(white.reshape(4000, -1), np.zeros(10), np.eye(10))


def test_runs_widen_until_exact_or_report_their_error(monkeypatch):
    problem = simulated(matern(8, 60, categories=2, nugget=1e-5, scale=3, shuffled=True), b=0.02)
    mode = fitted(problem)
    exact = laplace_at(problem, mode)
    monkeypatch.setattr(constrained, "_WIDTHS", (4, 16, 64))
    banded = laplace_at(problem, mode)
    assert banded.log_evidence != exact.log_evidence
    assert banded.log_evidence == pytest.approx(exact.log_evidence, abs=0.05)
    assert not any("too many zero" in problem for problem in banded.problems)
    monkeypatch.setattr(constrained, "_WIDTHS", (1,))
    narrow = laplace_at(problem, mode)
    assert abs(narrow.log_evidence - exact.log_evidence) > constrained.TOLERANCE
    assert "too many zero" in " ".join(narrow.problems)


def test_the_measured_error_is_the_true_one(monkeypatch):
    covariance, where = matern(8, 100), np.flatnonzero(np.arange(800) % 3)
    exact = constrained.GivenZeros(covariance, 2.0, where)
    monkeypatch.setattr(constrained, "_WIDTHS", (8,))
    banded = constrained.GivenZeros(covariance, 2.0, where)
    assert exact.error == 0
    assert banded.error == pytest.approx((banded.logdet - exact.logdet) / 2, rel=0.3)
    rows = np.random.default_rng(0).standard_normal((2, len(where)))
    np.testing.assert_allclose(banded.solve(rows), exact.solve(rows), atol=1e-7)


def test_problems_name_their_cause():
    def found(problem, mode):
        approximation = laplace_at(problem, mode)
        assert np.isfinite(approximation.log_evidence)
        assert all(np.isfinite(x).all() for x in approximation.draw(np.random.default_rng(0), 2))
        return " ".join(approximation.problems)

    problem = simulated(matern(24))
    assert "did not converge" in found(problem, fitted(problem)._replace(converged=False))
    weak = simulated(Spectral.identity(24), b=10.0)
    assert "curves upwards" in found(weak, find_map(weak, np.zeros((2, 24)), 0.25))
    bounded = problem._replace(noise_prior=lambda s: np.where((s > 1) & (s < 2), 0, -np.inf))
    assert "edge of its prior" in found(bounded, fitted(bounded))
    tied = simulated(low_rank(40, 15), b=1e-4)
    assert "ties them together" in found(tied, fitted(tied))
