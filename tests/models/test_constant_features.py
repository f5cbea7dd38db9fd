"""Constant features are masked, and come back wherever samples are returned."""

import numpy as np
import pytest
import xarray as xr

import bayes_stpca as bs
from tests.cases import traces

CONSTANTS = np.linspace(-2, 7, 15)


def with_constants(data):
    """With a third of the features constant, after the others."""
    time = np.linspace(11, 15, len(CONSTANTS))
    flat = data[:, : len(time)].copy(data=np.tile(CONSTANTS, (len(data), 1)))
    return xr.concat([data, flat.assign_coords(time=time)], "time")


@pytest.fixture(scope="module")
def fit():
    return bs.laplace(bs.StPCA(2), with_constants(traces()), draws=100, progress=False)


def test_constant_features_change_nothing(fit):
    without = bs.laplace(bs.StPCA(2), traces(), draws=100, progress=False)
    np.testing.assert_allclose(fit.summary()["mean"], without.summary()["mean"], rtol=1e-6)
    assert fit.mode["noise_variance"] == pytest.approx(0.4**2, rel=0.15)
    assert fit.mode["loadings"][30:].isnull().all()
    assert "15 features are constant, first at time 11, and so masked" in str(fit)


def test_new_samples_may_vary_at_a_masked_feature(fit):
    new = with_constants(traces(seed=1))
    moved = new.copy()
    moved[:, 30:] += 5.0
    np.testing.assert_array_equal(fit.transform(moved), fit.transform(new))
    np.testing.assert_array_equal(fit.log_predictive(moved), fit.log_predictive(new))


def test_the_constants_come_back(fit):
    new = with_constants(traces(seed=1))
    new[0, 30] = np.nan
    new[1, 31] = 50.0
    filled = fit.impute(new)
    np.testing.assert_array_equal(filled["mean"], new.fillna(CONSTANTS[0]))
    assert not filled["sd"].any()
    for samples in (bs.simulate(fit)["X"], fit.denoise(new)):
        np.testing.assert_array_equal(samples[:, 30:], np.tile(CONSTANTS, (12, 1)))


def test_gaps_and_rounding_hide_no_constant():
    data = with_constants(traces())
    data[2, 30] = np.nan
    data[3, 44] = np.nextafter(CONSTANTS[-1], 8)
    observations = bs.StPCA(1).observe(data)
    assert observations.values.shape == (12, 30)
    assert not observations.has_gaps


@pytest.mark.parametrize("scale", [None, "feature", "noise"])
def test_two_rounded_readings_that_agree_by_chance_are_no_constant(scale):
    data = traces().round(1)
    data[2:, 5] = np.nan
    data[1, 5] = data[0, 5]
    observations = bs.StPCA(1, scale=scale).observe(data)
    assert observations.features.active.all() and np.isfinite(observations.values).all()

    # So many such features are constant after all.
    padded = with_constants(data.fillna(0.0))
    padded[2:, 30:] = np.nan
    assert bs.StPCA(1, scale=scale).observe(padded).values.shape == (12, 30)


def test_constant_zeros_need_no_logarithm():
    data = np.exp(traces())
    data[:, :3] = 0.0
    assert np.isfinite(bs.StPCA(1, transformation="log").observe(data).values).all()


def test_a_saved_fit_keeps_its_own_mask_and_is_not_checked_again():
    data = with_constants(traces())
    data[3, 7] = -9999
    scale = xr.ones_like(data[0]).drop_vars(["sample", "label"]).where(data["time"] > 0)
    assert bs.StPCA(1).observe_again(data, scale).values.shape == (12, 44)


def test_a_grid_that_its_constants_make_too_dear_is_told_why():
    data = np.random.default_rng(0).normal(size=(4, 80, 80))
    data[:, :3, :3] = 0.0
    with pytest.raises(bs.InputError, match="9 masked features, which are constant or NaN"):
        bs.nuts(bs.SpStPCA(1), data, progress=False)
