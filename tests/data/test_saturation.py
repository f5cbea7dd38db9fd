import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import bayes_stpca as bs
from bayes_stpca.data.censoring import censored_sides
from bayes_stpca.data.preparation import apply_preparation
from bayes_stpca.data.saturation import censor_detected


def peaks(seed=0, n=20):
    """Three sensors with a peak each, on a baseline of 2."""
    rng = np.random.default_rng(seed)
    time = np.arange(60.0)
    heights = rng.uniform(5, 15, (n, 3, 1))
    values = 2 + heights * np.exp(-(((time - 30) / 9) ** 2)) + rng.normal(0, 0.1, (n, 3, 60))
    return xr.DataArray(values, {"sample": np.arange(n), "sensor": list("abc"), "time": time})


@pytest.mark.parametrize("side", [-1, 1])
def test_each_sensor_gets_its_own_limit_and_new_samples_get_it_too(side):
    ceilings = xr.DataArray([11, np.inf, 13], {"sensor": list("abc")})
    raw = peaks()
    data, (note,) = censor_detected(side * raw.clip(max=ceilings))
    assert_array_equal(censored_sides(data), side * (raw >= ceilings))
    assert f"{side * 11} (a)" in note
    assert f"{side * 13} (c)" in note
    assert f"{int((raw >= ceilings).sum())} cells" in note

    new = peaks(1, 3)[:, ::-1]
    prepared = apply_preparation(data.attrs["preparation"], side * new).sel(sensor=new["sensor"])
    assert_array_equal(censored_sides(prepared), side * (new >= ceilings[::-1]))


def test_a_ceiling_with_noise_is_censored_from_just_under_it():
    raw = peaks()
    noise = np.random.default_rng(1).normal(0, 0.01, raw.shape)
    data, _ = censor_detected(raw.clip(max=11) + noise)
    is_censored = censored_sides(data) == 1
    assert is_censored[raw >= 11].all()
    assert (raw.values[is_censored] > 10.8).all()


def test_a_converter_s_ceiling_is_found_in_whole_numbers():
    raw = (80 * peaks()).round()
    data, _ = censor_detected(raw.clip(max=1023))
    assert_array_equal(censored_sides(data), raw >= 1023)


def test_half_the_limit_in_place_of_a_reading_stands_for_the_whole_limit():
    raw = peaks()
    data, _ = censor_detected(raw.where(raw > 3, 1.5))
    assert_array_equal(censored_sides(data), -1 * (raw <= 3))
    assert 3 <= data.min() < 3.1


def test_zeros_are_a_detection_limit_only_for_a_logarithm():
    raw = peaks()
    zeros = raw.where(raw > 3, 0)
    assert censor_detected(zeros)[1] == []
    data, (note,) = censor_detected(zeros, "log")
    assert_array_equal(censored_sides(data), -1 * (raw <= 3))
    assert 3 <= data.min() < 3.1
    assert f"{int((raw <= 3).sum()):,} zeros" in note


def test_named_features_each_have_their_own_detection_limit():
    sizes = np.geomspace(1, 1e4, 12)
    values = sizes * np.random.default_rng(0).lognormal(0, 0.5, (40, 12))
    names = [f"compound {i}" for i in range(12)]
    raw = xr.DataArray(values, {"sample": np.arange(40), "feature": names})
    data, _ = censor_detected(raw.where(raw > 0.7 * sizes, 0), "log")
    assert_array_equal(censored_sides(data), -1 * (raw <= 0.7 * sizes))
    assert (data.min("sample") / sizes).values == pytest.approx(0.8, abs=0.1)


def test_zeros_that_the_readings_run_down_to_are_no_detection_limit():
    for data in (peaks() - 2).clip(0), (peaks() - 2).clip(0).round():
        assert censor_detected(data, "log")[1] == []


HARMLESS = {
    "as they are": lambda data: data,
    "whole numbers": lambda data: data.round(),
    "one decimal": lambda data: data.round(1),
    "a constant feature": lambda data: data.where(data["time"] != 30, 20.0),
    "a stuck sensor": lambda data: data.where((data["sample"] > 1) | (data["sensor"] != "a"), 1.0),
    "a code": lambda data: data.where((data["sample"] > 2) | (data["time"] > 5), 9999.0),
    "by the sample's peak": lambda data: data / data.max(["sensor", "time"]),
    "by the trace's peak": lambda data: 100 * data / data.max("time"),
    "by the feature's range": lambda data: (data - data.min("sample")) / np.ptp(data.values, 0),
    "by area": lambda data: bs.prepare(data, normalise="area"),
}


@pytest.mark.parametrize("change", HARMLESS)
@settings(max_examples=6)
@given(seed=st.integers(0, 10**6), n=st.integers(3, 30))
def test_unsaturated_data_are_left_alone(change, seed, n):
    data = HARMLESS[change](peaks(seed, n))
    same, notes = censor_detected(data)
    assert same is data
    assert notes == []


def test_samples_that_were_prepared_with_the_training_samples_get_the_limit():
    prepared = bs.prepare(peaks().clip(max=11), min_sd=0.1)
    data, _ = censor_detected(prepared)
    xr.testing.assert_identical(apply_preparation(data.attrs["preparation"], prepared), data)


def test_of_the_real_sets_only_the_ion_currents_saturate(shared):
    sets = {path.stem: bs.read(path) for path in (shared / "data").glob("*.npz")}
    assert [name for name in sets if censor_detected(sets[name])[1]] == ["dms_ionvision"]
    scans = sets["dms_ionvision"]
    sides = censored_sides(censor_detected(scans)[0])
    assert_array_equal(sides[abs(scans) > 524], np.sign(scans.values[abs(scans) > 524]))
    assert not sides[abs(scans) < 520].any()
