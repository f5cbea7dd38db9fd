"""Posterior predictive checks: quiet on a correct model, and naming the cause on a wrong one."""

import numpy as np
import pandas as pd
import pytest
import scipy.signal
import scipy.stats
import xarray as xr

import bayes_stpca as bs
from bayes_stpca import kernels
from bayes_stpca.data.features import Features, labelled
from bayes_stpca.diagnostics.residuals import ResidualMeter
from bayes_stpca.results.spread import score_spread
from tests.cases import INPUTS, traces


def checks(data, model=None):
    return bs.check_model(bs.laplace(model or bs.StPCA(2), data, draws=100, progress=False))


def advice(table, statistic):
    assert not table["passed"][statistic]
    return table["advice"][statistic]


def white(*shape):
    return np.random.default_rng(100).normal(size=shape)


def sensors():
    values = traces().values.reshape(12, 3, 10)
    coords = {"sensor": ["CO", "NO2", "VOC"], "time": np.arange(10.0)}
    return xr.DataArray(values, coords, ("sample", "sensor", "time"))


def test_a_correct_model_passes_and_a_saved_fit_agrees(tmp_path):
    fit = bs.laplace(bs.StPCA(2), traces(), draws=100, progress=False)
    table = bs.check_model(fit)
    assert list(table)[:5] == ["observed", "low", "high", "passed", "advice"]
    assert not table["matters"].any()
    assert table["passed"].dtype == bool
    assert table["passed"].all()
    assert set(table["advice"]) == {""}
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(bs.check_model(bs.load(tmp_path / "fit.nc")), table)
    assert not bs.check_model(fit, seed=1).equals(table)


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_units_change_nothing(factor):
    tables = [checks(traces(strengths=()) * f, bs.StPCA(0)) for f in (1, factor)]
    pd.testing.assert_frame_equal(*tables, rtol=1e-6)


def test_correlated_noise():
    data = traces(noise=0) + 0.3 * scipy.signal.lfilter([1], [1, -0.7], white(12, 30))
    assert "smooth_noise=True" in advice(checks(data), "correlation along time")


@pytest.mark.parametrize(("correlation", "matters"), [(0.05, False), (0.6, True)])
def test_a_misfit_has_a_size_and_an_option(correlation, matters):
    data = scipy.signal.lfilter([1], [1, -correlation], white(100, 200))
    row = checks(data, bs.StPCA(0)).loc["correlation along feature"]
    assert (row["passed"], row["matters"], row["option"]) == (False, matters, "smooth_noise")
    # By this much the sd of a long mean exceeds that of white noise.
    assert row["factor"] == pytest.approx(np.sqrt((1 + correlation) / (1 - correlation)), rel=0.03)


@pytest.mark.filterwarnings("ignore:The value")
def test_an_option_that_is_in_use_is_not_advised():
    data = traces(strengths=(), noise=0) + np.random.default_rng(100).standard_t(1, (12, 30))
    models = bs.StPCA(0), bs.StPCA(0, scale="noise")
    options = [checks(data, model)["option"]["noisiest feature"] for model in models]
    assert options == ["scale", "transformation"]


def test_too_few_components():
    table = checks(traces(strengths=(2, 2, 2)))
    assert "too few components" in advice(table, "largest residual eigenvalue")


def test_a_noisy_feature():
    data = traces()
    data[:, 29] += 1.6 * white(12)
    assert "time 10 " in advice(checks(data), "noisiest feature")


def test_a_flat_feature():
    data = traces()
    data[:, 0] = 1.0 + 1e-3 * data[:, 0]  # One that is wholly constant would be masked.
    assert "time 0 " in advice(checks(data), "quietest feature")


def test_a_noisy_sensor():
    data = sensors()
    data[:, 1] += 0.8 * white(12, 10)
    assert advice(checks(data), "variance ratio by sensor").startswith("The noise of sensor NO2")


@pytest.mark.parametrize(("sd", "statistic"), [(1, "noisiest sample"), (10, "largest leverage")])
def test_an_outlying_sample_even_if_it_takes_a_component(sd, statistic):
    data = traces()
    data[3] += sd * white(30)
    assert advice(checks(data), statistic).startswith("Sample s3 is outlying")


def test_heavy_tails():
    data = traces(noise=0) + 0.2 * np.random.default_rng(100).standard_t(2, (12, 30))
    assert "heavy tails" in advice(checks(data), "kurtosis")


def test_unequal_components_fail_a_check_that_changes_no_conclusion():
    with np.load(INPUTS / "unequal_components.npz") as file:
        fit = bs.laplace(bs.StPCA(3, kernels.Independent()), file["X"], draws=100, progress=False)
    table = bs.check_model(fit)
    assert list(table.index[~table["passed"]]) == ["spread of the scores"]
    assert "unequal_components=True" in advice(table, "spread of the scores")
    assert not table["matters"].any()
    assert table["observed"]["spread of the scores"] == pytest.approx((1.62 / 0.24) ** 2, rel=0.2)


@pytest.mark.parametrize(("count", "k"), [(4, 2), (12, 2), (12, 10), (60, 3), (200, 6)])
def test_standard_normal_scores_rarely_pass_the_limit_of_their_spread(count, k):
    scores = white(20_000, count, k)
    first = xr.Dataset({"scores": (("draw", "sample", "component"), scores[:1])})
    scores -= scores.mean(1, keepdims=True)
    eigenvalues = np.linalg.eigvalsh(scores.mT @ scores)
    beyond = eigenvalues[:, -1] / eigenvalues[:, 0] > score_spread(bs.StPCA(k), first).limit
    assert beyond.mean() < 0.002  # The other checks leave 0.005.


def test_neighbours_stop_at_gaps_masks_and_levels():
    coords = {"sensor": ["a", "b"], "time": [2.0, 0, 1, 3, 10, 11]}
    data = xr.DataArray(white(3, 2, 6), coords, ("sample", "sensor", "time"))
    data[:, 1, 2] = np.nan
    features = Features.of(data)
    sites, pairs = features.sites, ResidualMeter(features).neighbours["time"]
    found = {(sites.category[i], *sites.points[[i, j], 0]) for i, j in pairs.T}
    assert found == {(0, 0, 1), (0, 1, 2), (0, 2, 3), (0, 10, 11), (1, 2, 3), (1, 10, 11)}


def test_scattered_points_pair_with_their_nearest():
    data = labelled(white(3, 4), [[0, 0], [5, 5], [0, 1], [5, 7]])
    (pairs,) = ResidualMeter(Features.of(data)).neighbours.values()
    assert pairs.T.tolist() == [[0, 2], [1, 3]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "method", "count"),
    [
        (bs.StPCA(0), "collapsed", 100),
        (bs.StPCA(2), "nuts", 20),
        (bs.StPCA(2), "collapsed", 100),
        (bs.StPCA(2), "block", 100),
        (bs.StPCA(2, smooth_noise=True), "collapsed", 20),
        (bs.GsPPCA(2), "nuts", 20),
        (bs.GsPPCA(2), "collapsed", 100),
        ("SpStPCA", "nonsmooth", 20),
    ],
    ids=lambda value: type(value).__name__ if isinstance(value, bs.StPCA | bs.GsPPCA) else None,
)
def test_data_from_the_model_rarely_fail(model, method, count):
    if model == "SpStPCA":
        model = bs.SpStPCA(2, kernels.Matern(length=2.0, nugget=0.01, signal_variance=1.0))
    failed = []
    for seed in range(count):
        data = bs.simulate(model, like=traces(), seed=seed)["X"]
        if method == "nuts":
            fit = bs.nuts(model, data, chains=1, draws=200, progress=False)
        else:
            fit = bs.laplace(model, data, variant=method, draws=50, progress=False)
        table = bs.check_model(fit, seed=seed)
        failed += [] if table["passed"].all() else [(seed, *table.index[~table["passed"]])]
    print(f"{len(failed)} of {count} failed: {failed}")
    assert len(failed) <= scipy.stats.binom.isf(0.005, count, 0.01), failed
