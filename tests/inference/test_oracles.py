"""Posteriors and evidences against small cases that were solved by brute force."""

import numpy as np
import pytest

import bayes_stpca as bs
from tests.cases import exact_case

CASES = [
    "stpca_k2",
    "stpca_k2_tall",
    "stpca_k2_smooth_noise",
    "gsppca_k2",
    "spstpca_k2_b0.5",
    *(
        pytest.param(name, marks=pytest.mark.slow)
        for name in ("stpca_k1", "stpca_k1_weak", "spstpca_k2_b2")
    ),
]
HEAVY_TAILED = ("length", "signal_variance")


@pytest.fixture(scope="module", params=CASES)
def solved(request):
    model, data, case = exact_case(request.param)
    return bs.nuts(model, data, progress=False), case


def test_the_posterior(solved):
    fit, case = solved
    assert fit.reliable, fit.problems
    posterior = fit.idata["posterior"].to_dataset()
    w = posterior["loadings"]
    posterior["covariance"] = w.dot(w.rename(t="u"), dim="component")
    posterior["signal"] = posterior["scores"].dot(w, dim="component") + posterior["mean"]
    # The files call the eigenvalues of WᵀW component_variance.
    references = dict(case["posterior"])
    references["loading_eigenvalue"] = references.pop("component_variance")
    for name, reference in references.items():
        mean, sd = (
            f(("chain", "draw")).values for f in (posterior[name].mean, posterior[name].std)
        )
        error = 3 * sd / np.sqrt(fit.diagnostics["ess_bulk"]) + 1e-4  # The files hold 4 decimals.
        assert np.all(
            np.abs(mean - reference["mean"]) <= 0.1 * np.array(reference["sd"]) + error
        ), name
        if name != "inclusion_probability":
            tolerance = 0.25 if name in HEAVY_TAILED else 0.15
            np.testing.assert_allclose(sd, reference["sd"], rtol=tolerance, err_msg=name)


@pytest.mark.parametrize("method", ["auto", pytest.param("smc", marks=pytest.mark.slow)])
def test_the_evidence(solved, method):
    fit, case = solved
    found = bs.evidence(fit, method=method, progress=False)
    assert found.reliable, found.problems
    assert found.log_evidence == pytest.approx(case["log_evidence"], abs=0.15)
