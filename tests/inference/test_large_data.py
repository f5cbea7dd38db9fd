"""The short cuts that only large data take, against paths that take none of them."""

import numpy as np
import numpyro.distributions as dist
import pytest
import xarray as xr

import bayes_stpca as bs
from bayes_stpca import kernels
from bayes_stpca._progress import Progress
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.models.spstpca import normaliser
from tests.cases import exact_case


@pytest.mark.slow
def test_on_a_large_image_spstpca_without_its_l1_term_is_stpca():
    """Over 5,000 loadings bring float32, strides, the warm-up's depth cap and annealing."""
    kernel = kernels.SquaredExponential(signal_variance=1.0, length=4.0, nugget=0.1)
    like = xr.DataArray(np.zeros((8, 72, 70)), dims=("sample", "x", "y"))
    data = bs.simulate(bs.StPCA(1, kernel, noise_variance=1.0), like=like)["X"]
    kernel = kernels.SquaredExponential(
        signal_variance=dist.LogNormal(0.0, 0.3), length=4.0, nugget=0.1
    )
    options = {"chains": 2, "warmup": 100, "draws": 250, "progress": False}
    sparse = bs.nuts(bs.SpStPCA(1, kernel, l1_scale=1e9), data, **options)
    dense = bs.nuts(bs.StPCA(1, sparse.model.kernel), data, **options)

    found, expected = sparse.summary(), dense.summary()
    for name in (
        "noise_variance",
        "signal_variance",
        "component_variance[0]",
        "loading_eigenvalue[0]",
    ):
        own, other = found.loc[name], expected.loc[name]
        assert abs(own["mean"] - other["mean"]) < 4 * np.hypot(own["mcse_mean"], other["mcse_mean"])
        assert abs(own["sd"] - other["sd"]) < 4 * np.hypot(own["mcse_sd"], other["mcse_sd"])
    assert found["ess_bulk"].min() > 50  # Else those errors would allow anything.
    annealed = bs.evidence(sparse, method="smc", progress=False)
    bridged = bs.evidence(dense, progress=False)
    assert (annealed.method, bridged.method) == ("annealing", "bridge")
    assert annealed.error < 1
    assert abs(annealed.log_evidence - bridged.log_evidence) < 4 * annealed.error


@pytest.mark.slow
def test_a_normaliser_measured_in_batches_gives_the_exact_evidence(monkeypatch):
    monkeypatch.setattr(normaliser, "_LARGE_BASIS", 0)
    normaliser._normaliser.cache_clear()
    model, data, case = exact_case("spstpca_k2_b2")
    found = bs.evidence(bs.nuts(model, data, progress=False), progress=False)
    assert found.log_evidence == pytest.approx(case["log_evidence"], abs=0.15)


@pytest.mark.slow
def test_the_evidence_corrects_a_rough_normaliser(monkeypatch, request):
    measure = normaliser._measure

    def rough_unless_long(column, nodes, schedule, *rest):
        found = measure(column, nodes, schedule, *rest)
        is_long = schedule == normaliser._LONG
        return found if is_long else [(1.1 * slope, 0.1 * abs(slope)) for slope, _ in found]

    monkeypatch.setattr(normaliser, "_measure", rough_unless_long)
    normaliser._normaliser.cache_clear()
    request.addfinalizer(normaliser._normaliser.cache_clear)
    model, data, case = exact_case("spstpca_k2_b2")
    fit = bs.nuts(model, data, progress=False)

    def miss(tolerance):
        monkeypatch.setattr("bayes_stpca.targets.spstpca.target._NORMALISER_ERROR", tolerance)
        return abs(bs.evidence(fit, progress=False).log_evidence - case["log_evidence"])

    assert miss(0.03) < 0.15 < miss(np.inf)


@pytest.mark.slow
def test_on_a_long_axis_spstpca_without_its_l1_term_is_stpca():
    """There it samples in a cosine basis, whose prior differs from K₀ at the ends."""
    kernel = kernels.Matern(signal_variance=1.0, length=4.0, nugget=0.01)
    like = xr.DataArray(np.zeros((6, 2000)), dims=("sample", "x"))
    data = bs.simulate(bs.StPCA(1, kernel, noise_variance=9.0), like=like)["X"]
    sparse = bs.nuts(bs.SpStPCA(1, kernel, l1_scale=1e9), data, progress=False)
    dense = bs.nuts(bs.StPCA(1, sparse.model.kernel), data, progress=False)
    assert Posterior.behind(sparse).targets(Progress(False)).targets[0].edges is not None

    found, right = (fit.idata["feature_summary"] for fit in (sparse, dense))
    assert abs((found["loadings_mean"] - right["loadings_mean"]) / right["loadings_sd"]).max() < 0.2
    ratios = (found["loadings_sd"] / right["loadings_sd"]).values.ravel()
    np.testing.assert_allclose(ratios[[0, 1, -2, -1]], 1, atol=0.07)
