import json

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import zscore

import bayes_stpca as bs
from bayes_stpca._errors import InputError
from bayes_stpca.data.preparation import apply_preparation, prepare
from tests.data.helpers import WIDTH, spectra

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
        ({"exclude": {"time": (2, 3)}}, "a list of ranges"),
        ({"exclude": {"time": [(None, 4), (5, None)]}}, "all inside"),
        ({"align": {"time": 0}}, "positive number"),
        ({"align": {"time": 6}}, "at most half"),
        ({"align": {"sensor": 1}}, "no numeric dimension 'sensor'"),
        ({"normalise": "max"}, "'area', 'pqn', 'snv'"),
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


@given(
    exclude=st.sampled_from([None, {"x": [(90, 100), (None, 5)]}]),
    align=st.sampled_from([None, {"x": 3 * WIDTH}]),
    size=st.sampled_from([None, 3]),
    normalise=st.sampled_from(["area", "pqn", "snv", "msc"]),
    row=st.integers(0, 5),
)
def test_each_sample_is_prepared_alone_given_the_references(exclude, align, size, normalise, row):
    raw = spectra(n=6)[0]
    data = prepare(raw, exclude=exclude, align=align, bin=size, normalise=normalise)
    xr.testing.assert_allclose(
        apply_preparation(data.attrs["preparation"], raw[[row]]), data[[row]], atol=1e-9
    )


def test_excluded_ranges_leave_gaps_and_count_in_no_area():
    raw = xr.DataArray([[1, 2, 50, 60, 5, 70], [4, 4, 80, 90, 8, 10]], dims=("sample", "ppm"))
    data = prepare(raw, exclude={"ppm": [(3, 2), (5, None)]}, normalise="area")
    assert_array_equal(data["ppm"], [0, 1, 4])
    assert_array_equal(data, [[1 / 8, 2 / 8, 5 / 8], [1 / 4, 1 / 4, 1 / 2]])


PEAKS = xr.DataArray(
    [[1, 4, 2.5, 0, 7], [3, 7, 6, 1, 13], [0.5, 9, 1, 0.25, 3], [2, 3, 8, 2, 5]],
    dims=("sample", "ppm"),
)
# From nPYc 2.0: TotalAreaNormaliser(keepMagnitude=False), then ProbabilisticQuotientNormaliser.
PUBLISHED = {
    "area": [
        [0.068965517, 0.275862069, 0.172413793, 0.0, 0.482758621],
        [0.1, 0.233333333, 0.2, 0.033333333, 0.433333333],
        [0.036363636, 0.654545455, 0.072727273, 0.018181818, 0.218181818],
        [0.1, 0.15, 0.4, 0.1, 0.25],
    ],
    "pqn": [
        [0.068641277, 0.27456511, 0.171603194, 0.0, 0.480488942],
        [0.084482759, 0.197126437, 0.168965517, 0.02816092, 0.366091954],
        [0.056944444, 1.025, 0.113888889, 0.028472222, 0.341666667],
        [0.084482759, 0.126724138, 0.337931034, 0.084482759, 0.211206897],
    ],
    "snv": zscore(PEAKS.values, axis=1),
    "msc": [
        (row - offset) / slope
        for row in PEAKS.values
        for slope, offset in [np.polyfit(PEAKS.values.mean(axis=0), row, 1)]
    ],
}


@pytest.mark.parametrize("method", PUBLISHED)
def test_normalisations_match_published_implementations(method):
    assert_allclose(prepare(PEAKS, normalise=method), PUBLISHED[method], rtol=0, atol=1e-9)
    masked = PEAKS.pad(ppm=(0, 1))
    assert_allclose(prepare(masked, normalise=method)[:, :-1], PUBLISHED[method], rtol=0, atol=1e-9)


def test_scatter_correction_minds_no_gap_and_keeps_the_training_mean():
    shape = np.sin(np.arange(30.0))
    raw = xr.DataArray([0.5 * shape + 1, shape - 2, 4.5 * shape + 4], dims=("sample", "nm"))
    raw[2, 5:9] = np.nan
    data = prepare(raw, normalise="msc")
    assert_allclose(data, xr.where(raw.isnull(), np.nan, 2 * shape + 1), atol=1e-3)
    new = apply_preparation(data.attrs["preparation"], 7 * raw[:1] + 3)
    assert_allclose(new[0], 2 * shape + 1, atol=1e-3)


def test_a_new_sample_takes_its_quotients_to_the_training_median():
    record = prepare(PEAKS, normalise="pqn").attrs["preparation"]
    new = apply_preparation(record, PEAKS[:1].copy(data=[[2, 30, 5, 1, 12]]))
    published = [0.056944444, 0.854166667, 0.142361111, 0.028472222, 0.341666667]
    assert_allclose(new[0], published, rtol=0, atol=1e-9)
    with pytest.raises(InputError, match="prepared differently"):
        apply_preparation(record, prepare(PEAKS[:2], normalise="pqn"))


@pytest.mark.parametrize(
    ("method", "row", "fault"),
    [
        ("area", [1, -1, 2, -2, 0], "sums to"),
        ("pqn", 0, "sums to"),
        ("snv", 0.1, "is flat"),
        ("msc", 0.1, "does not rise"),
        ("msc", [3, 1, 2, 4, 0], "does not rise"),
    ],
)
def test_a_sample_that_cannot_be_normalised_is_named(method, row, fault):
    raw = PEAKS.copy()
    raw[2] = row
    with pytest.raises(InputError, match=f"sample 2 {fault}"):
        prepare(raw, normalise=method)


def test_a_record_of_the_first_release_still_applies():
    record = {"baseline": {}, "crop": {"ppm": [1.0, None]}, "bin": {"ppm": 2}, "min_sd": None}
    record |= {"raw_axes": {"ppm": [1, 2, 3, 4]}, "axes": {"ppm": [1.5, 3.5]}, "masked": []}
    for new in (PEAKS.assign_coords(ppm=range(5)), prepare(PEAKS, crop={"ppm": (1, None)}, bin=2)):
        assert_array_equal(apply_preparation(json.dumps(record), new)[0], [3.25, 3.5])


def test_a_saved_fit_prepares_raw_samples(tmp_path):
    raw = spectra(n=12)[0].rename(x="length") + 0.5
    steps = {"exclude": {"length": [(90, 100)]}, "align": {"length": 9}, "normalise": "pqn"}
    data = prepare(raw, **steps)
    fit = bs.laplace(bs.StPCA(1, bs.kernels.Independent()), data, draws=10, progress=False)
    fit.save(tmp_path / "fit.nc")
    loaded = bs.load(tmp_path / "fit.nc")
    for new in (raw[:1], raw.values[0], data.values[0]):
        assert_allclose(loaded.transform(new), fit.transform(data)[:1], atol=1e-9)
    assert "aligned by at most 9; normalised by probabilistic quotient" in str(loaded)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "components"), [(None, 3), ("area", 2), ("pqn", 2)])
def test_normalising_removes_the_component_of_dilution(method, components):
    dilution = np.random.default_rng(1).lognormal(0, 0.3, (30, 1))
    data = prepare((spectra(reach=0)[0] + 0.5) * dilution, normalise=method)
    models = {k: bs.StPCA(k) for k in range(1, 5)}
    assert bs.compare_models(models, data, method="laplace", progress=False).best == components
    assert bs.nuts(models[components], data, progress=False).reliable
