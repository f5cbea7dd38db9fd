"""Transformations, and the scale of each feature's noise."""

import numpy as np
import pytest
import xarray as xr

import bayes_stpca as bs
from bayes_stpca.data.features import Features
from bayes_stpca.data.scaling import noise_sds
from bayes_stpca.data.transformation import NAMES, Transformation, choose_knee
from tests.cases import traces


@pytest.mark.parametrize("name", [None, *NAMES])
def test_the_inverse_and_the_slope_agree_with_the_function(name):
    function = Transformation(name, 2.0 if name == "asinh" else None)
    x = np.array([0.1, 3.0, 50.0, np.nan, 1.0 if name == "log" else -4.0])
    np.testing.assert_allclose(function.inverse(function.forward(x)), x)
    slope = (function.forward(x + 1e-6) - function.forward(x - 1e-6)) / 2e-6
    np.testing.assert_allclose(np.exp(function.log_slope(x)), slope, rtol=1e-6)


def test_a_zero_count_gets_the_roots_mean_slope_up_to_a_half():
    slopes = np.exp(Transformation("sqrt").log_slope(np.array([0.0, 1.0, 7.0])))
    assert slopes[0] == pytest.approx(np.sqrt(0.5) / 0.5)


@pytest.mark.parametrize(("name", "value"), [("log", 0.0), ("log", -1.0), ("sqrt", -1.0)])
def test_a_value_out_of_range_is_refused_with_its_place(name, value):
    data = abs(traces())
    data[2, 29] = value
    with pytest.raises(bs.InputError, match=rf"sample s2, time 10 is {value:g}.*'asinh'"):
        Transformation.of(name, None, data, Features.of(data))


def test_the_knee_is_found_in_any_units_and_despite_missing_cells():
    values = 5 * np.sinh(traces(n=40, d=100, noise=0.1).values - 2)
    knee = choose_knee(values)
    assert knee == pytest.approx(5, rel=0.4)
    assert choose_knee(1000 * values) == pytest.approx(1000 * knee)
    values[::7, ::9] = np.nan
    assert choose_knee(values) == pytest.approx(5, rel=0.5)


def test_noise_sds_follow_the_noise_and_not_the_signal_or_another_level():
    sds = np.outer([1, 100], np.geomspace(0.1, 0.5, 100))
    signal = traces(n=60, d=100, strengths=(500, 300), noise=0).values[:, None] - 3
    rows = signal + sds * np.random.default_rng(0).normal(size=(60, 2, 100))
    data = xr.DataArray(
        rows, {"sensor": ["a", "b"], "t": np.arange(100)}, ("sample", "sensor", "t")
    )
    found = noise_sds(rows.reshape(60, -1), Features.of(data))
    np.testing.assert_allclose(found, sds.ravel(), rtol=0.3)


def test_constant_features_get_a_positive_scale():
    data = traces()
    data[:, :10] = 1.0
    sds = noise_sds((data - data.mean("sample")).values, Features.of(data))
    assert sds.min() > 0.05 * np.median(sds)
