import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import bayes_stpca as bs
from bayes_stpca import kernels
from bayes_stpca.data.preparation import prepare
from bayes_stpca.results.alignment import alignments
from bayes_stpca.targets.charts.chart import rotations
from tests.cases import traces

QUICK = {"draws": 50, "progress": False}


def test_a_training_sample_alone_gets_its_training_score(exact):
    data, scores = traces(), exact.idata["posterior"]["scores"]
    for alone in (data[4], data[[4]], data.values[4], data[4].to_pandas()):
        found = exact.transform(alone)
        assert found.dims == ("sample", "component")
        np.testing.assert_allclose(found[0], scores[:, :, 4].mean(("chain", "draw")), atol=0.03)
    drawn = exact.transform(data[4], draws=True)
    assert drawn["label"].item() == "a"
    np.testing.assert_allclose(
        drawn.std(("chain", "draw"))[0], scores[:, :, 4].std(("chain", "draw")), rtol=0.05
    )


def test_denoising_gives_the_posterior_of_the_signal(exact):
    posterior = exact.idata["posterior"]
    signal = posterior["scores"].dot(posterior["loadings"], dim="component") + posterior["mean"]
    mean, sd = signal.mean(("chain", "draw")), signal.std(("chain", "draw"))
    assert abs((exact.denoise(traces()) - mean) / sd).max() < 0.1
    assert abs(exact.denoise(traces(), draws=True).std(("chain", "draw")) / sd - 1).max() < 0.1


@pytest.mark.parametrize("options", [{}, {"scale": "feature"}, {"smooth_noise": True}])
def test_the_predictive_density_is_the_plain_gaussian(options):
    data, new = traces(), traces(seed=1)[:3]
    fit = bs.laplace(bs.StPCA(2, kernels.Matern(nu=0.5, length=2.0), **options), data, **QUICK)
    draw, time = fit.idata["posterior"].to_dataset().isel(chain=0, draw=7), data["time"].values
    covariance = draw["loadings"].values @ draw["loadings"].values.T + draw[
        "noise_variance"
    ].item() * np.eye(30)
    covariance += float(draw.get("smooth_noise_variance", 0)) * np.exp(
        -abs(time[:, None] - time) / 2
    )
    scale = fit.idata["constant_data"]["scale"].values
    covariance *= np.outer(scale, scale)
    plain = scipy.stats.multivariate_normal(data.mean("sample"), covariance * 13 / 12).logpdf(new)
    by_draw = fit.log_predictive(new, draws=True)
    np.testing.assert_allclose(by_draw[:, 0, 7], plain)
    np.testing.assert_allclose(
        fit.log_predictive(new), np.log(np.exp(by_draw).mean(("chain", "draw")))
    )


def test_coordinates_are_matched_with_a_tolerance(exact):
    data = traces()
    close = data.assign_coords(time=data["time"] + 1e-6).isel(time=slice(None, None, -1)).T
    np.testing.assert_allclose(exact.transform(close), exact.transform(data))
    for other in (data.assign_coords(time=data["time"] * 2), data[:, 1:], data.values[:, 1:]):
        with pytest.raises(bs.InputError, match="time"):
            exact.transform(other)
    with pytest.raises(bs.InputError, match="NaN"):
        exact.transform(data * np.nan)


def test_new_samples_are_prepared_as_the_training_ones_were():
    raw = traces(d=60)
    prepared = prepare(raw, bin=2, baseline={"time": (0, 1)})
    fit = bs.laplace(bs.StPCA(2), prepared, **QUICK)
    for new in (raw, raw.values):
        np.testing.assert_allclose(fit.transform(new), fit.transform(prepared))


def test_a_fit_simulates_data_like_its_own(exact):
    new = bs.simulate(exact, n_samples=500)
    assert new["X"].dims == ("sample", "time")
    assert np.corrcoef(new["X"].var("sample"), traces().var("sample"))[0, 1] > 0.8


@given(st.integers(0, 2**32 - 1), st.integers(1, 5), st.booleans())
def test_alignment_undoes_any_symmetry(seed, k, rotates):
    rng = np.random.default_rng(seed)
    reference = rng.normal(size=(k, 12))
    turn = (
        rotations(rng, 1, k)
        if rotates
        else (np.eye(k)[rng.permutation(k)] * rng.choice([-1, 1], k))[None]
    )
    turned = turn @ reference
    np.testing.assert_allclose(
        (alignments(turned, reference, rotates) @ turned)[0], reference, atol=1e-9
    )
