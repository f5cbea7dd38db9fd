"""The cosine form of a covariance, against the dense matrix."""

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

from bayes_stpca.data.features import Sites
from bayes_stpca.models.kernels import Matern
from bayes_stpca.solvers import cosine
from bayes_stpca.solvers.choice import spectral_for
from bayes_stpca.solvers.cosine import CosineForm
from tests.solvers.cases import correlation_of, grid_sites

NUGGET = 1e-3
TWO_RUNS = np.append(np.arange(151.0), 400 + np.arange(120.0))


@pytest.fixture(autouse=True)
def _short_axes(monkeypatch):
    monkeypatch.setattr(cosine, "_SHORTEST", 250)


def form_of(kernel, sites):
    correlation = correlation_of(kernel, sites)
    exact = spectral_for(correlation, sites)
    matrix = correlation.matrix(sites) + NUGGET * np.eye(len(sites))
    return CosineForm.attempt(exact.eigenvalues + NUGGET, exact.basis), matrix


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5])
def test_with_its_edges_it_gives_the_true_density(nu):
    sites = Sites(TWO_RUNS[:, None], ("x",), np.zeros(len(TWO_RUNS), int))
    form, matrix = form_of(Matern(nu, length=2.0), sites)
    assert form.basis.ends == (0, 151, 271)
    rows = np.random.default_rng(0).normal(size=(3, 271)) @ np.linalg.cholesky(matrix).T
    coefficients = form.basis.rotate(rows)
    assert_allclose(form.basis.restore(jnp.asarray(coefficients)), rows, atol=1e-12)
    sds = np.sqrt(form.eigenvalues)
    plain = scipy.stats.norm.logpdf(coefficients, 0, sds).sum()
    right = scipy.stats.multivariate_normal(cov=matrix).logpdf(rows).sum()
    assert plain != pytest.approx(right, abs=0.01)
    assert plain + form.edges.log_ratio(coefficients / sds) == pytest.approx(right, abs=1e-6)


@pytest.mark.parametrize(
    ("length", "sites"),
    [
        (2.0, grid_sites(300, uneven=True)),
        (2.0, grid_sites(300, categories=2)),
        (2.0, grid_sites(220)),
        (400.0, grid_sites(300)),
    ],
    ids=["uneven", "two sensors", "short", "longer than the axis"],
)
def test_it_is_not_used_where_it_would_be_inexact_or_no_quicker(length, sites):
    assert form_of(Matern(length=length), sites)[0] is None
