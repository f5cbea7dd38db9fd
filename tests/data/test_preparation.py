import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from bayes_stpca._errors import InputError
from bayes_stpca.data.preparation import apply_preparation, prepare

STEPS = {"baseline": {"time": (0, 1)}, "crop": {"time": (4, None)}, "bin": 2, "min_sd": 0}


def samples(seed=0, n=5):
    values = np.random.default_rng(seed).normal(size=(n, 2, 11))
    coords = {"sample": np.arange(n), "sensor": ["a", "b"], "time": np.arange(11.0)}
    return xr.DataArray(values, coords=coords)


def by_hand(values):
    values = values - values[..., :2].mean(axis=-1, keepdims=True)
    return (values[..., 4:10:2] + values[..., 5:10:2]) / 2


@pytest.fixture
def training():
    """Prepared samples whose second sensor is stuck, and so masked."""
    raw = samples()
    raw[:, 1] = 0.1
    return prepare(raw, **STEPS)


def test_the_steps_run_in_order(training):
    assert_allclose(training[:, 0], by_hand(samples().values)[:, 0])
    assert training[:, 1].isnull().all()
    assert_array_equal(training["time"], [4.5, 6.5, 8.5])


def test_new_samples_get_the_training_steps_and_mask(training):
    raw = samples(seed=1, n=1)
    jittered = raw.assign_coords(time=raw["time"] + 0.2).isel(sensor=[1, 0]).transpose()
    new = apply_preparation(training.attrs["preparation"], jittered)
    assert_allclose(new[:, 0], by_hand(raw.values)[:, 0])
    assert new[:, 1].isnull().all()
    assert_array_equal(new["time"], training["time"])


def test_prepared_samples_are_not_prepared_twice(training):
    for new in (training, training.drop_attrs()):
        xr.testing.assert_equal(apply_preparation(training.attrs["preparation"], new), training)


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (prepare(samples(), bin=3), "prepared differently"),
        (samples().isel(time=slice(9)), "from 0 to 8.*from 0 to 10"),
        (samples().rename(time="ppm"), r"\(sensor, ppm\).*\(sensor, time\)"),
        (samples().assign_coords(sensor=["a", "c"]), r"\(a, c\).*\(a, b\)"),
    ],
)
def test_other_samples_are_refused(training, new, message):
    with pytest.raises(InputError, match=message):
        apply_preparation(training.attrs["preparation"], new)


def test_no_bin_spans_a_gap():
    data = samples().assign_coords(time=[0, 1, 2, 3, 4, 50, 51, 52, 53, 54, 55])
    assert_array_equal(prepare(data, bin=2)["time"], [0.5, 2.5, 50.5, 52.5, 54.5])


def test_a_masked_feature_masks_its_bin():
    data = samples().where(lambda data: data["time"] != 3)
    assert_array_equal(prepare(data, bin=3).isnull().all(["sample", "sensor"]), [0, 1, 0])


def test_a_crop_includes_ends_that_are_rounded():
    data = samples().assign_coords(time=np.arange(11) * 0.1)
    assert prepare(data, crop={"time": (0.1, 0.3)}).sizes["time"] == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"crop": {"time": (20, 30)}}, "from 0 to 10, none inside"),
        ({"crop": {"sensor": (0, 1)}}, "no numeric dimension 'sensor'"),
        ({"crop": (0, 1)}, "a range for each dimension"),
        ({"baseline": {"ppm": (0, 1)}}, "--baseline"),
        ({"bin": 0}, "at least 1"),
        ({"bin": 12}, "too few"),
        ({"min_sd": -1}, "at least 0"),
        ({"min_sd": 100}, "no feature"),
    ],
)
def test_impossible_steps_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        prepare(samples(), **options)


@given(
    start=st.integers(0, 4),
    end=st.none() | st.integers(7, 12),
    size=st.integers(1, 4),
    baseline=st.sampled_from([None, {"time": (0, 2)}, {"time": (9, None)}]),
    min_sd=st.sampled_from([None, 0.4]),
    row=st.integers(0, 4),
)
def test_a_raw_training_sample_is_prepared_as_it_was(start, end, size, baseline, min_sd, row):
    data = prepare(
        samples(), crop={"time": (start, end)}, bin=size, baseline=baseline, min_sd=min_sd
    )
    again = apply_preparation(data.attrs["preparation"], samples()[[row]])
    xr.testing.assert_identical(again, data[[row]])
