"""Resampling files to one axis, and aligning samples along it."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import bayes_stpca as bs
from bayes_stpca.data.interpolation import interpolate
from bayes_stpca.data.preparation import apply_preparation
from tests.data.helpers import WIDTH, assert_refused, spectra, write


def centred(values):
    return np.asarray(values) - np.mean(np.asarray(values))


@given(seed=st.integers(0, 10**6), width=st.floats(1.5, 6), is_falling=st.booleans())
def test_shifts_are_recovered_within_a_tenth_of_a_width(seed, width, is_falling):
    raw, shifts = spectra(seed, width=width)
    raw = raw.isel(x=slice(None, None, -1 if is_falling else 1))
    aligned = bs.prepare(raw, align={"x": 3 * width})
    assert_allclose(centred(aligned["shift_x"]), centred(shifts), atol=width / 10)


@pytest.mark.parametrize(
    "x",
    [
        pytest.param(np.geomspace(20, 220, 260) - 20, id="uneven"),
        pytest.param(np.r_[:90, 102:200.0], id="gap"),
    ],
)
def test_aligned_peaks_coincide(x):
    raw, shifts = spectra(x=x, reach=1.5 * WIDTH, noise=0, components=0)
    aligned = bs.prepare(raw, align={"x": 2 * WIDTH})
    assert_allclose(centred(aligned["shift_x"]), centred(shifts), atol=WIDTH / 30)
    assert raw.std("sample").max() > 0.2 and aligned.std("sample").max() < 0.01


def test_traces_that_rise_to_a_plateau_are_aligned_by_their_rise():
    time, delays = np.arange(120.0), np.array([-6.3, 0, 2.5, 7.1, -1.2])
    rises = np.tanh((time - 40 - delays[:, None]) / 8)
    values = np.stack([100 + 5 * rises, 7 - rises], axis=1)
    raw = xr.DataArray(values, {"sample": range(5), "sensor": ["a", "b"], "time": time})
    assert_allclose(bs.prepare(raw, align={"time": 10})["shift_time"], delays, atol=0.1)


def test_images_are_aligned_along_both_axes():
    axis, moves = np.arange(40.0), np.array([[0, 0], [2.4, -1.5], [-3.1, 2.2]])
    rows, columns = np.exp(-(((axis - 20 - moves.T[..., None]) / 4) ** 2))
    raw = xr.DataArray(rows[..., None] * columns[:, None], dims=("scan", "y", "x"))
    aligned = bs.prepare(raw, align={"y": 5, "x": 5})
    assert_allclose(np.c_[aligned["shift_y"], aligned["shift_x"]], moves, atol=0.05)
    assert aligned.std("sample").max() < 0.01


def test_a_flat_sample_and_a_masked_feature_stay_in_place():
    raw = spectra()[0]
    raw[0] = 2.0
    aligned = bs.prepare(raw.where(raw["x"] != 60), align={"x": 3 * WIDTH})
    assert aligned["shift_x"][0] == 0
    assert_array_equal(aligned.isnull(), np.tile(raw["x"] == 60, (len(raw), 1)))


def test_a_new_sample_is_aligned_alone_to_the_training_reference():
    raw, shifts = spectra(reach=2 * WIDTH)
    training = bs.prepare(raw[1:], align={"x": 3 * WIDTH})
    new = apply_preparation(training.attrs["preparation"], raw[:1])
    origin = np.mean(shifts[1:] - training["shift_x"].values)
    assert_allclose(new["shift_x"], shifts[0] - origin, atol=WIDTH / 10)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["nuts", "laplace"])
@pytest.mark.parametrize(("width", "noise"), [(3, 0.02), (6, 0.05)])
def test_alignment_restores_the_number_of_components(method, width, noise):
    raw = spectra(width=width, noise=noise)[0]
    models = {k: bs.StPCA(k) for k in range(1, 5)}
    aligned = bs.prepare(raw, align={"x": 3 * width})
    assert bs.compare_models(models, aligned, method=method, progress=False).best == 2
    assert bs.compare_models(models, raw, method="laplace", progress=False).best == 4


def test_interpolation_smooths_the_noise_as_little_as_the_manual_says():
    x = np.arange(20_000.0)
    noise = np.random.default_rng(0).normal(size=len(x))
    halfway = interpolate(noise, x, x + 0.5)
    assert halfway.var() / noise.var() == pytest.approx(0.75, abs=0.02)
    assert np.corrcoef(halfway[1:], halfway[:-1])[0, 1] == pytest.approx(0.27, abs=0.02)


def wave(time):
    return np.sin(np.asarray(time) / 5)


def write_waves(folder, *axes):
    for number, time in enumerate(axes):
        write(folder / f"{number}.csv", "time,y\n" + "".join(f"{t},{wave(t)}\n" for t in time))
    return folder


@given(stretch=st.floats(0.9, 1.1), start=st.floats(-5, 5), points=st.integers(50, 120))
def test_each_file_is_resampled_from_its_own_axis(tmp_path_factory, stretch, start, points):
    own = start + stretch * np.linspace(0, 60, points)
    data = bs.read(write_waves(tmp_path_factory.mktemp("waves"), range(61), own), resample=True)
    shared = [time for time in range(61) if own[0] - 1e-10 <= time <= own[-1] + 1e-10]
    assert_array_equal(data["time"], shared)
    assert_allclose(data, [wave(shared)] * 2, atol=2e-4)


def test_nothing_is_made_up_inside_a_gap(tmp_path):
    data = bs.read(write_waves(tmp_path, range(40), np.r_[:10, 30:41] - 0.5), resample=True)
    assert_array_equal(data["time"], np.r_[:9, 30:40])


def test_cropping_is_named_only_where_it_would_do(tmp_path):
    write_waves(tmp_path, range(60), np.arange(60) * 1.02)
    assert "crop" not in assert_refused(tmp_path, "1.csv", "resample=True")
    write_waves(tmp_path, range(60), range(100, 160))
    assert "resample" not in assert_refused(tmp_path, "1.csv", "share no range")
    assert_refused(tmp_path, "1.csv", "none in the range", resample=True)


def test_new_samples_are_resampled_to_the_training_axis(tmp_path):
    training = bs.read(write_waves(tmp_path, range(100), range(100)), resample=True)
    record = bs.prepare(training, bin=2).attrs["preparation"]
    time = np.arange(100) * 0.987
    new = xr.DataArray([wave(time)], {"sample": ["new"], "time": time})
    expected = wave(range(100)).reshape(50, 2).mean(axis=1)
    assert_allclose(apply_preparation(record, new)[0, :-1], expected[:-1], atol=1e-4)
    with pytest.raises(bs.InputError, match="do not cover"):
        apply_preparation(record, new[:, :80])


def test_a_stretched_mobility_axis_is_resampled_and_aligned(shared, tmp_path):
    text = (shared / "data/raw/mccims/BD18_1408280826_ims.csv").read_text()
    header, body = text.splitlines()[:132], [line.split(",", 1) for line in text.splitlines()[132:]]
    write(tmp_path / "a.csv", text)
    stretched = [f"{1.013 * float(mobility):.5f},{rest}" for mobility, rest in body]
    write(tmp_path / "b.csv", "\n".join(header + stretched))

    def reactant_ion_peaks(data):
        return data.mean("retention_time").idxmin("inverse_mobility").values

    assert_refused(tmp_path, "resample=True")
    data = bs.read(tmp_path, resample=True)
    step = np.diff(data["inverse_mobility"]).mean()
    first, second = reactant_ion_peaks(data)
    assert_allclose([first, second], [0.4854, 1.013 * first], atol=step)
    aligned = bs.prepare(data, align={"inverse_mobility": 0.02})
    assert np.ptp(reactant_ion_peaks(aligned)) <= step
    assert_allclose(np.diff(aligned["shift_inverse_mobility"]), 0.013 * first, atol=step)
