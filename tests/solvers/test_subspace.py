"""Loadings that are drawn in a subspace, against dense algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayes_stpca.models.kernels import Matern, SquaredExponential
from bayes_stpca.solvers.base import Variances
from bayes_stpca.solvers.spectral import Spectral
from bayes_stpca.solvers.subspace import Subspace, SubspaceDraws, poles
from tests.solvers.cases import correlation_of, grid_sites

DRAWS = 4000
KERNELS = {"rough": Matern(0.5, length=3.0), "smooth": SquaredExponential(length=25.0)}


def problem(kernel, signal, nugget):
    """Six rows of 300 features, of which three hold components of very different sizes."""
    rng = np.random.default_rng(0)
    sites = grid_sites(300)
    solver = Spectral.dense(correlation_of(KERNELS[kernel], sites).matrix(sites))
    sizes = np.array([30.0, 1.0, 0.02])
    rows = rng.standard_normal((6, 300))
    rows[:3] += np.sqrt(sizes)[:, None] * solver.draw_sum(rng, signal, nugget, (3, 300))
    s = sizes * rng.lognormal(0, 0.3, (DRAWS, 3))
    weights = np.eye(3, 6) + 0.05 * rng.standard_normal((DRAWS, 3, 6))
    v = Variances(*(np.full((DRAWS, 1), each) for each in (signal, nugget, 1.0, 0.0)))
    return solver, rows, weights, s, v


def moments(solver, rows, weights, s, v):
    """Each draw's (B, k, m) conditional means and variances, in any spectral solver's basis."""
    prior = (v.signal * solver.eigenvalues + v.nugget)[:, None]
    gain = prior / (s[..., None] * prior + 1)
    return gain * np.sqrt(s)[..., None] * (weights @ solver.basis.rotate(rows)), gain


@pytest.fixture(
    params=[("rough", 1.0, 0.0), ("rough", 1e4, 10.0), ("smooth", 1.0, 0.1), ("smooth", 1e6, 0.0)],
    ids=str,
)
def given(request):
    return problem(*request.param)


def test_every_conditional_mean_lies_in_the_subspace(given):
    solver, rows, weights, s, v = given
    subspace = Subspace.around(rows, solver, poles(v.tau(s)))
    assert len(subspace.vectors) < 75
    assert_allclose(subspace.vectors @ subspace.vectors.T, np.eye(len(subspace.vectors)), atol=1e-9)
    prior = (v.signal * subspace.eigenvalues + v.nugget)[:, None]
    pulls = np.sqrt(s)[..., None] * (weights @ rows @ subspace.vectors.T)
    found = (prior / (s[..., None] * prior + 1) * pulls @ subspace.vectors).reshape(-1, 300)
    means, variances = (each.reshape(-1, 300) for each in moments(*given))
    errors = (found - solver.basis.restore(means)) / np.sqrt(solver.basis.diagonals(variances))
    assert np.abs(errors).max() < 0.02


def test_the_maps_and_the_gram_matrices_are_those_of_real_draws(given):
    solver = given[0]
    rng = np.random.default_rng(1)
    mixing = np.array([[0.6, 0.8, 0.0], [-0.8, 0.6, 0.0], [0.1, 0.0, 2.0]])
    projection, coordinates = SubspaceDraws.drawn(*given, rng)
    mean, square, _ = projection.sums(mixing @ coordinates) / DRAWS

    means, variances = moments(*given)
    mixed = solver.basis.restore((mixing @ means).reshape(-1, 300)).reshape(means.shape)
    sd = np.sqrt(mixed.var(0) + solver.basis.diagonals(mixing**2 @ variances.mean(0)))
    assert np.abs((mean - mixed.mean(0)) / sd).max() < 5 / np.sqrt(DRAWS)
    assert_allclose(np.sqrt(square - mean**2), sd, rtol=5 / np.sqrt(2 * DRAWS))

    real = means + np.sqrt(variances) * rng.standard_normal(means.shape)
    # Both share their conditional means, so what differs is the noise alone.
    ours, theirs = (
        np.einsum("bkm,bkm->bk", w, w) - (means**2).sum(-1) for w in (coordinates, real)
    )
    assert np.abs((ours.mean(0) - theirs.mean(0)) / theirs.std(0)).max() < 5 * np.sqrt(2 / DRAWS)
    assert_allclose(ours.std(0), theirs.std(0), rtol=0.08)
