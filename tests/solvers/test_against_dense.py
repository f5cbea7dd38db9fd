"""Every solver against plain linear algebra on the dense R."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from bayes_stpca.models.kernels import Matern, MelkumyanRamos, SquaredExponential
from bayes_stpca.solvers.base import Variances
from bayes_stpca.solvers.masked import MaskedStateSpace
from bayes_stpca.solvers.sparse import Banded, LowRank, narrowest_band
from bayes_stpca.solvers.spectral import Spectral
from bayes_stpca.solvers.statespace import StateSpace, is_diagonal
from tests.solvers.cases import (
    assert_gaussian,
    correlation_of,
    grid_sites,
    lengths,
    scattered_sites,
)

TAUS = np.array([0.0, 1e-3, 1.0, 1e4])
CLOSE = {"rtol": 1e-7, "atol": 1e-7}


def identity():
    return Spectral.identity(12), np.eye(12)


def dense(kernel, sites):
    matrix = correlation_of(kernel, sites).matrix(sites)
    return Spectral.dense(matrix), matrix


def kronecker(sites):
    correlation = correlation_of(Matern(length=lengths(sites)), sites)
    return Spectral.kronecker(correlation, sites.grid), correlation.matrix(sites)


def state_space(nu, sites, scale=1.0):
    correlation = correlation_of(Matern(nu, length=lengths(sites, scale)), sites)
    solver = StateSpace if is_diagonal(sites.grid) else MaskedStateSpace
    return solver(correlation, sites.grid), correlation.matrix(sites)


def banded(kernel, sites):
    correlation = correlation_of(kernel, sites)
    band = narrowest_band(correlation, sites)
    return Banded(correlation, sites, band), correlation.matrix(sites)


def low_rank(length, sites):
    correlation = correlation_of(SquaredExponential(length=length), sites)
    return LowRank.attempt(correlation, sites, len(sites) - 1), correlation.matrix(sites)


# The grids share their long axis and cross-section where they can, and so their compilations.
GRIDS = {
    "full": grid_sites(3, 8, shuffled=True),
    "gapped": grid_sites(8, 3, uneven=True),
    "masked": grid_sites(8, 6, categories=2, keep=0.7, uneven=True, shuffled=True),
    "categorical": grid_sites(8, categories=3, keep=0.8, uneven=True),
}
CASES = {
    "identity": identity,
    "dense": partial(dense, Matern(length=3.0), scattered_sites(20, categories=2)),
    "dense-singular": partial(dense, SquaredExponential(length=20.0), grid_sites(20)),
    "kronecker": partial(kronecker, grid_sites(4, 3, 2)),
    "kronecker-shuffled": partial(kronecker, grid_sites(4, 3, categories=2, shuffled=True)),
    "banded-compact": partial(banded, MelkumyanRamos(length=3.0), scattered_sites(30, 2, 2)),
    "banded-tapered": partial(banded, Matern(length=2.0, taper=4.0), grid_sites(3, 10, keep=0.8)),
    "banded-short": partial(banded, SquaredExponential(length=1.2), grid_sites(30)),
    "low-rank": partial(low_rank, 6.0, scattered_sites(40, 1, categories=2)),
    "state-line": partial(state_space, 1.5, grid_sites(20, uneven=True)),
    "state-masked-volume": partial(state_space, 1.5, grid_sites(2, 5, 2, categories=2, keep=0.7)),
    **{
        f"state-{name}-{nu}": partial(state_space, nu, sites)
        for name, sites in GRIDS.items()
        for nu in (0.5, 1.5, 2.5)
    },
}


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]()


def assert_solves(solver, matrix, tau, count=3):
    rows = np.random.default_rng(1).standard_normal((count, len(matrix)))
    shifted = np.eye(len(matrix)) + tau * matrix
    logdet, solve = solver.shifted(tau)
    assert_allclose(logdet, np.linalg.slogdet(shifted)[1], **CLOSE)
    assert_allclose(solve(rows), np.linalg.solve(shifted, rows.T).T, **CLOSE)


def test_shifted(case):
    for tau in TAUS:
        assert_solves(*case, tau)


def test_forms_and_their_diagonals(case):
    solver, matrix = case
    rows = np.random.default_rng(2).standard_normal((11, len(matrix)))
    shifted = np.eye(len(matrix)) + TAUS[:, None, None] * matrix
    logdet, expected = np.linalg.slogdet(shifted)[1], rows @ np.linalg.solve(shifted, rows.T)
    h, g = solver.forms(rows, TAUS)
    assert_allclose(h, logdet, **CLOSE)
    assert_allclose(g, expected, **CLOSE)
    h, diagonal = solver.diagonal_forms(rows, TAUS)
    assert_allclose(h, logdet, **CLOSE)
    assert_allclose(diagonal, np.einsum("tii->ti", expected), **CLOSE)


def test_the_diagonals_of_the_gains(case):
    solver, matrix = case
    if not solver.has_diagonals:
        with pytest.raises(NotImplementedError):
            solver.gain_diagonals(TAUS)
        return
    inverses = np.linalg.inv(np.eye(len(matrix)) + TAUS[:, None, None] * matrix)
    assert_allclose(solver.gain_diagonals(TAUS), 1 - np.einsum("tii->ti", inverses), **CLOSE)


def test_draws_have_the_covariance(case):
    solver, matrix = case
    rng, count, d = np.random.default_rng(3), 10_000, len(matrix)
    assert_gaussian(solver.draw(rng, count), 0.0, matrix)
    assert_gaussian(solver.draw_sum(rng, 2.0, 0.5, (count, d)), 0.0, 2 * matrix + 0.5 * np.eye(d))


def conditional(matrix, y, s, v):
    """The mean and covariance of w ~ N(0, K) given y = √s·w + noise."""
    eye = np.eye(len(matrix))
    prior = v.signal * matrix + v.nugget * eye
    gain = np.linalg.solve(s * prior + v.smooth * matrix + v.noise * eye, prior).T
    return np.sqrt(s) * gain @ y, prior - s * gain @ prior


@pytest.mark.parametrize("v", [Variances(1.3, 0.0, 0.7, 0.0), Variances(0.8, 0.2, 0.5, 0.3)])
def test_smoother(case, v):
    solver, matrix = case
    rng, count = np.random.default_rng(4), 10_000
    rows, weights = rng.standard_normal((3, len(matrix))), rng.standard_normal((2, 3))
    s, smooth = np.array([[0.4], [9.0]]), solver.smoother(rows)
    means = smooth(weights, s, Variances(*(np.full((2, 1), value) for value in v)), None)
    columns = Variances(*(np.full((2 * count, 1), value) for value in v))
    draws = smooth(np.tile(weights, (count, 1)), np.tile(s, (count, 1)), columns, rng)
    for i in range(2):
        mean, covariance = conditional(matrix, weights[i] @ rows, s[i, 0], v)
        assert_allclose(means[i], mean, **CLOSE)
        assert_gaussian(draws[i::2], mean, covariance)


@pytest.mark.parametrize("count", [1, 8, 9, 70])
@pytest.mark.parametrize("grid", ["full", "masked"])
def test_state_space_pads_any_number_of_rows(grid, count):
    assert_solves(*state_space(1.5, GRIDS[grid]), 2.0, count)


@given(
    nu=st.sampled_from([0.5, 1.5, 2.5]),
    grid=st.sampled_from(list(GRIDS)),
    log_length=st.floats(-8, 8),
    log_tau=st.floats(-10, 10),
)
def test_state_space_is_exact_at_any_length(nu, grid, log_length, log_tau):
    assert_solves(*state_space(nu, GRIDS[grid], np.exp(log_length)), np.exp(log_tau))


@given(seed=st.integers(0, 999), q=st.integers(1, 3), log_length=st.floats(-4, 4))
def test_the_band_leaves_nothing_out(seed, q, log_length):
    kernel = SquaredExponential(length=np.exp(log_length))
    assert_solves(*banded(kernel, scattered_sites(25, q, categories=2, seed=seed)), 100.0)


@given(seed=st.integers(0, 999), log_length=st.floats(1, 6))
def test_low_rank_bounds_its_own_error(seed, log_length):
    solver, matrix = low_rank(np.exp(log_length), scattered_sites(40, 1, seed=seed))
    tau = 1e6
    exact = np.linalg.slogdet(np.eye(40) + tau * matrix)[1]
    assert abs(solver.shifted(tau).logdet - exact) <= tau * solver.neglected + 1e-7


def test_low_rank_declines_a_short_length():
    assert low_rank(0.1, grid_sites(20))[0] is None


def test_a_truly_negative_eigenvalue_is_kept():
    matrix = np.array([[1.0, 1.1], [1.1, 1.0]])
    assert_solves(Spectral.dense(matrix), matrix, 2.0)
