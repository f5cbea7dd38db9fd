"""The brute-force references in `exact/`, and what any exact sampler's fit must share with them."""

import json
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
import pytest
import xarray as xr

import bayes_stpca as bs
from bayes_stpca import kernels

HEAVY_TAILED = ("length", "signal_variance")
_RENAMED = ("component_variance", "loading_eigenvalue")  # The files mean those of WᵀW.
_OPTIONS = {"smooth_noise": True, "unequal_components": True, "robust": True, "by": "sensor"}


def options_case(name):
    """Its model, its data, and the file's content."""
    case = json.loads((Path(__file__).parent / "exact" / f"options_{name}.json").read_text())
    priors = {
        key: dist.LogNormal(*prior["LogNormal"]) if isinstance(prior, dict) else prior
        for key, prior in case["priors"].items()
    }
    kernel = kernels.Matern(**{k: priors.pop(k) for k in ("signal_variance", "length", "nugget")})
    options = {key: value for key, value in _OPTIONS.items() if case.get(key)}
    values, effects = np.array(case["X"], float), case.get("effects", {})
    coords = {"sensor": list("ab")[: values.shape[1]], "t": case["locations"]}
    coords |= {name: ("sample", column) for name, column in effects.items()}
    model = bs.StPCA(case["n_components"], kernel, effects=list(effects), **options, **priors)
    return model, xr.DataArray(values, coords, ("sample", "sensor", "t")), case


def assert_matches_options(fit, case):
    posterior = fit.idata["posterior"].to_dataset()
    assert fit.reliable, fit.problems
    for name, right in case["posterior"].items():
        if name == "signal":
            draws = posterior["mean"] + xr.dot(
                posterior.scores, posterior.loadings, dim="component"
            )
            draws = draws.transpose("chain", "draw", "sample", ...)
        else:
            draws = np.log(posterior[name.removeprefix("log ").replace(*_RENAMED)])
        mean, sd = (np.ravel(right[key]) for key in ("mean", "sd"))
        assert np.abs((draws.values.mean((0, 1)).ravel() - mean) / sd).max() < 0.15, name
        np.testing.assert_allclose(draws.values.std((0, 1)).ravel(), sd, rtol=0.15, err_msg=name)
    assert bs.evidence(fit, progress=False).log_evidence == pytest.approx(
        case["log_evidence"], abs=0.2 + 2 * case["log_evidence_error"]
    )


def _plain_quantities(fit, case):
    """The fit's draws and the file's references, under the same names."""
    posterior = fit.idata["posterior"].to_dataset()
    w = posterior["loadings"]
    posterior["covariance"] = w.dot(w.rename(t="u"), dim="component")
    posterior["signal"] = posterior["scores"].dot(w, dim="component") + posterior["mean"]
    return posterior, {name.replace(*_RENAMED): one for name, one in case["posterior"].items()}


def assert_matches_plain(fit, case):
    assert fit.reliable, fit.problems
    posterior, references = _plain_quantities(fit, case)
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


def assert_means(fit, case, allowed):
    """Within so many sds of a brute-force reference."""
    posterior, references = _plain_quantities(fit, case)
    for name, reference in references.items():
        gap = np.abs(posterior[name].mean(("chain", "draw")).values - reference["mean"])
        assert np.all(gap <= allowed * np.array(reference["sd"]) + 1e-4), name
