"""The variance that the components hold, against PCA and against its definition."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import bayes_stpca as bs
from bayes_stpca.results import layout
from bayes_stpca.results.recovery import with_component_variance
from bayes_stpca.results.variances import Variation
from tests.cases import traces


def held(scores, loadings):
    """By the definition, for (N, k) scores and (d, k) loadings."""
    covariance = loadings @ np.atleast_2d(np.cov(scores.T)) @ loadings.T
    return np.linalg.eigvalsh(covariance)[::-1][: scores.shape[1]]


@given(st.integers(1, 8), st.integers(1, 4), st.integers(4, 9), st.integers(0, 99))
def test_the_small_matrices_give_the_eigenvalues_of_the_large_ones(n, k, d, seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(n, k))
    loadings = rng.normal(size=(k, d))
    variation = Variation.of(rows[None], loadings[None])
    signal = rows @ loadings
    expected = np.linalg.eigvalsh(signal.T @ signal / n)[::-1][:k]
    np.testing.assert_allclose(variation.by_rank()["component_variance"][0], expected, atol=1e-9)
    total = expected.sum() + 2.0
    assert variation.shares(np.array([2.0])).sum() == pytest.approx(expected.sum() / total)


def test_a_fit_holds_both_sizes(exact):
    draw = exact.idata["posterior"].to_dataset().isel(chain=1, draw=7)
    loadings = draw["loadings"].values
    np.testing.assert_allclose(draw["component_variance"], held(draw["scores"].values, loadings))
    np.testing.assert_allclose(draw["loading_eigenvalue"], np.linalg.svd(loadings)[1] ** 2)


@pytest.mark.parametrize("count", [2, 5, 40])
def test_a_simulation_holds_both_sizes(count):
    truth = bs.simulate(bs.StPCA(3), like=traces(), n_samples=count)
    loadings = truth["loadings"].values
    expected = held(truth["scores"].values, loadings)
    np.testing.assert_allclose(truth["component_variance"], expected, atol=1e-9)
    np.testing.assert_allclose(truth["loading_eigenvalue"], np.linalg.svd(loadings)[1] ** 2)


@pytest.mark.parametrize("method", [bs.laplace, bs.nuts])
def test_components_that_differ_a_hundredfold_have_the_variances_of_pca(method):
    data = traces(strengths=(12.0, 0.8), noise=0.1)
    eigenvalues = np.linalg.eigvalsh(np.cov(data.values.T))[::-1][:2]
    assert eigenvalues[0] > 100 * eigenvalues[1]
    posterior = method(bs.StPCA(2), data, progress=False).idata["posterior"]
    means = posterior["component_variance"].mean(("chain", "draw"))
    np.testing.assert_allclose(means, eigenvalues, rtol=0.05)


def in_format_1(fit, stride):
    groups = {name: group.to_dataset() for name, group in fit.idata.children.items()}
    for name in ("posterior", "mode"):
        group = groups[name].drop_vars("component_variance")
        groups[name] = group.rename(loading_eigenvalue="component_variance")
    if stride > 1:
        large = ["loadings", "mean"]
        groups["feature_draws"] = groups["posterior"][large].isel(draw=slice(None, None, stride))
        groups["posterior"] = groups["posterior"].drop_vars(large)
    return xr.DataTree.from_dict(groups)


@pytest.mark.parametrize(("stride", "tolerance"), [(1, 1e-9), (7, 0.05)])
def test_the_variances_of_a_fit_in_format_1_are_recovered(exact, stride, tolerance):
    tree = with_component_variance(exact.model, exact.observations, in_format_1(exact, stride))
    for name in ("posterior", "mode"):
        recovered = layout.by_rank(exact.model, tree[name].to_dataset())
        for key, true in layout.by_rank(exact.model, exact.idata[name].to_dataset()).items():
            assert np.sqrt(np.mean((recovered[key] / true - 1) ** 2)) < tolerance, key
    np.testing.assert_allclose(
        tree["posterior"]["component_variance"].sum("rank"),
        exact.idata["posterior"]["component_variance"].sum("rank"),
    )


@pytest.mark.slow
def test_three_components_of_40_samples_have_the_variances_of_pca():
    data = traces(n=40, d=100, strengths=(4.8, 0.6, 0.18), noise=0.1)
    eigenvalues = np.linalg.eigvalsh(np.cov(data.values.T))[::-1][:3]
    fit = bs.nuts(bs.StPCA(3), data, progress=False)
    means = fit.idata["posterior"]["component_variance"].mean(("chain", "draw"))
    assert fit.reliable
    np.testing.assert_allclose(means, eigenvalues, rtol=0.15)
