import json

import numpy as np
import pytest

from bayes_stpca.models import ppca
from bayes_stpca.published.sparse.coordinate_descent import CoordinateDescent, lasso_for, sweep
from bayes_stpca.published.sparse.path import map_path
from bayes_stpca.solvers.spectral import Spectral
from bayes_stpca.targets.spstpca.descent import SparseProblem, descend, find_map
from bayes_stpca.targets.spstpca.lasso import DualAscent
from tests.targets.sparse_problems import fitted, jeffreys, low_rank, matern, matrix_of, simulated


def likelihood_slopes(rows, w, noise):
    """In W and in log σ², by the dense formulas."""
    inverse = np.linalg.inv(w.T @ w + noise * np.eye(w.shape[1]))
    outer = inverse @ rows.T @ rows @ inverse - len(rows) * inverse
    return w @ outer, 0.5 * noise * np.trace(outer)


def assert_stationary(problem, mode):
    w, rate = mode.loadings, 1 / problem.l1_scale
    slope, noise_slope = likelihood_slopes(problem.rows, w, mode.noise_variance)
    slope -= np.linalg.solve(matrix_of(problem.covariance), w.T).T
    assert mode.converged
    np.testing.assert_allclose(slope[w != 0], rate * np.sign(w[w != 0]), atol=1e-4)
    assert np.all(np.abs(slope[w == 0]) <= rate + 1e-4)
    if problem.noise_prior is jeffreys:
        assert noise_slope == pytest.approx(1, abs=1e-4)


def test_path_matches_the_reference(shared):
    stem = shared / "reference" / "spstpca_grid1d_se"
    confirmed = json.loads(stem.with_suffix(".json").read_text())["confirmed"]
    rows, t = np.loadtxt(f"{stem}_X.csv", delimiter=","), np.loadtxt(f"{stem}_locations.csv")
    covariance = np.exp(-0.5 * (np.subtract.outer(t, t) / 0.08) ** 2) + 0.1 * np.eye(len(t))
    problem = SparseProblem(rows - rows.mean(0), Spectral.dense(covariance), 1.0, jeffreys)
    path = map_path(problem, [np.inf, 1, 0.5, 0.15, 0.06], 3, 0.5)
    assert [np.sum(mode.loadings == 0) for mode in path] == [0, 10, 13, 32, 48]
    for mode, expected in zip(path, [confirmed["dense_map"], *confirmed["path"]], strict=True):
        w = np.transpose(expected["W"])
        signs = np.sign(np.sum(w * mode.loadings, 1, keepdims=True))
        np.testing.assert_allclose(signs * mode.loadings, w, atol=1e-5)
        assert mode.noise_variance == pytest.approx(expected["sigma2"], abs=1e-7)


def test_a_sweep_is_one_update_of_each_coordinate():
    rng = np.random.default_rng(0)
    root, c, w = rng.standard_normal((40, 45)), 10 * rng.standard_normal(40), rng.normal(size=40)
    q, expected = root @ root.T, w.copy()
    for i in range(40):
        pull = c[i] - q[i] @ expected + q[i, i] * expected[i]
        expected[i] = np.sign(pull) * max(abs(pull) - 15, 0) / q[i, i]
    assert 5 < np.count_nonzero(expected) < 35
    np.testing.assert_allclose(sweep(q, c, 15.0, w), expected, atol=1e-12)


@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize(
    "covariance",
    [
        matern(40),
        matern(40, nugget=1e-6, scale=4),
        matern(4, 6, categories=2, shuffled=True),
        Spectral.identity(30),
    ],
)
def test_both_methods_reach_the_same_stationary_point(covariance, k):
    problem = simulated(covariance, k=k)
    start = fitted(problem._replace(l1_scale=np.inf), k)
    first, second = (
        descend(problem, method(covariance, 1 / 0.3, start.loadings), *start[:2])
        for method in (CoordinateDescent, DualAscent)
    )
    assert_stationary(problem, first)
    assert second.converged
    assert 0 < np.count_nonzero(first.loadings) < first.loadings.size
    np.testing.assert_array_equal(first.loadings == 0, second.loadings == 0)
    np.testing.assert_allclose(first.loadings, second.loadings, atol=1e-5)


@pytest.mark.parametrize("b", [0.2, 1e4, np.inf])
def test_a_wide_grid_is_stationary(b):
    problem = simulated(matern(15, 20, categories=2, nugget=0.1), n=6, k=3, b=b)
    assert_stationary(problem, fitted(problem, 3))


def test_a_singular_covariance_is_the_limit_of_small_nuggets():
    singular = low_rank(40, 15)
    nearby = Spectral(singular.eigenvalues + 2e-7, singular.basis)
    problem = simulated(singular)
    exact, limit = fitted(problem), fitted(problem._replace(covariance=nearby))
    assert isinstance(lasso_for(singular, 1.0, exact.loadings), DualAscent)
    assert isinstance(lasso_for(nearby, 1.0, exact.loadings), CoordinateDescent)
    assert exact.converged
    assert np.any(exact.loadings == 0)
    np.testing.assert_allclose(exact.loadings, limit.loadings, atol=1e-4)
    np.testing.assert_allclose(singular.basis.rotate(exact.loadings)[:, :25], 0, atol=1e-6)


@pytest.mark.parametrize("covariance", [matern(20), matern(15, 20), low_rank(40, 15)])
def test_a_small_scale_zeroes_everything(covariance):
    problem = simulated(covariance, b=1e-4)
    mode = fitted(problem)
    assert mode.converged
    assert not mode.loadings.any()
    assert not ppca.scores(problem.rows, *mode[:2]).any()
    assert mode.noise_variance == pytest.approx(np.sum(problem.rows**2) / (problem.rows.size + 2))


@pytest.mark.parametrize(("n", "d", "k"), [(12, 20, 6), (60, 5, 2), (3, 20, 4)])
def test_surplus_components_and_a_fixed_noise_variance(n, d, k):
    problem = simulated(matern(d), n=n, noise_prior=None)
    mode = fitted(problem, k)
    assert_stationary(problem, mode)
    assert mode.noise_variance == 0.25


def test_the_noise_variance_stays_within_its_prior():
    problem = simulated(matern(20), noise_prior=lambda s: np.where((s > 1) & (s < 2), 0, -np.inf))
    mode = fitted(problem)
    assert_stationary(problem, mode)
    assert 1 < mode.noise_variance < 1.003


def test_units_do_not_matter():
    problem, unit = simulated(matern(10, 20)), 1e-6
    covariance = Spectral(problem.covariance.eigenvalues * unit**2, problem.covariance.basis)
    scaled = SparseProblem(problem.rows * unit, covariance, problem.l1_scale * unit, jeffreys)
    mode = fitted(problem)
    other = find_map(scaled, 1.2 * unit * mode.loadings, 2 * unit**2)
    np.testing.assert_allclose(other.loadings / unit, mode.loadings, atol=1e-5)


def test_score_means_are_the_regression_on_the_rows():
    problem = simulated(matern(20))
    mode = fitted(problem)
    w = mode.loadings
    expected = problem.rows @ np.linalg.solve(w.T @ w + mode.noise_variance * np.eye(20), w.T)
    np.testing.assert_allclose(ppca.scores(problem.rows, *mode[:2]), expected, atol=1e-10)
