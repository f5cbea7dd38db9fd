"""Reading and preparing data with missing cells."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_stpca as bs
from tests.commands import call

RIGHT = np.array([[1.5, 2.5, 3.5, 4.5], [2.5, np.nan, 4.5, 5.25], [3.5, 4.25, np.nan, np.nan]])


def table(tmp_path, gap, end=None):
    end = f"{gap},{gap}" if end is None else end
    text = f"id,400,402,404,406\na,1.5,2.5,3.5,4.5\nb,2.5,{gap},4.5,5.25\n"
    text += f"c,3.5,4.25{end and ',' + end}\n"
    (tmp_path / "x.csv").write_text(text)
    return tmp_path / "x.csv"


def folder(tmp_path, lengths):
    for i, length in enumerate(lengths):
        t = np.arange(length) / 2
        pd.DataFrame({"time": t, "CO": np.sin(t) + i, "NO": np.cos(t)}).to_csv(
            tmp_path / f"run{i}.csv", index=False
        )
    return tmp_path


@pytest.mark.parametrize(
    ("gap", "missing"),
    [("", True), ("NA", True), ("-9999", [-9999]), ("-9999.0", -9999), ("Lost", ["lost", 7])],
)
def test_gaps_are_kept_however_they_are_marked(tmp_path, gap, missing):
    np.testing.assert_array_equal(bs.read(table(tmp_path, gap), missing=missing), RIGHT)


def test_a_short_row_is_padded(tmp_path):
    np.testing.assert_array_equal(bs.read(table(tmp_path, "", end=""), missing=True), RIGHT)


def test_a_mark_in_single_precision_is_found(tmp_path):
    np.save(tmp_path / "x.npy", np.nan_to_num(RIGHT, nan=-999.9).astype(np.float32))
    np.testing.assert_array_equal(bs.read(tmp_path / "x.npy", missing=[-999.9]), RIGHT)


def test_without_the_option_the_refusal_names_it(tmp_path):
    np.save(tmp_path / "x.npy", RIGHT)
    (tmp_path / "runs").mkdir()
    for path in (table(tmp_path, ""), tmp_path / "x.npy", folder(tmp_path / "runs", [30, 20])):
        with pytest.raises(bs.InputError, match=r"missing=True \(--missing\)"):
            bs.read(path)


@pytest.mark.parametrize("resample", [False, True])
def test_traces_are_padded_to_the_longest(tmp_path, resample):
    data = bs.read(folder(tmp_path, [20, 30, 25]), missing=True, resample=resample)
    assert data.count("time").values.tolist() == [[20, 20], [30, 30], [25, 25]]
    np.testing.assert_allclose(data.sel(sensor="CO")[2, :25], np.sin(np.arange(25) / 2) + 2)


def test_a_sample_with_nothing_observed_is_refused(tmp_path):
    with pytest.raises(bs.InputError, match="sample a has no value at all"):
        bs.read(table(tmp_path, ""), missing=[1.5, 2.5, 3.5, 4.5])


def test_a_frame_may_have_gaps():
    observations = bs.StPCA(1).observe(pd.DataFrame(RIGHT, columns=[400, 402, 404, 406]))
    np.testing.assert_array_equal(observations.observed, RIGHT)


@pytest.mark.parametrize("flags", [["--missing"], ["--missing-value", "-9999"]])
def test_inspect_counts_them(tmp_path, flags):
    result = call(
        "inspect", table(tmp_path, "".join(flags[1:])), *flags, "--out", tmp_path / "look"
    )
    assert result.exit_code == 0 and "missing: 3 cells (25.0%) in 2 samples" in result.stdout


def test_preparation_works_around_gaps():
    t = np.arange(40.0)
    values = np.outer([1.0, 2.0, 3.0, 4.0], 1 + np.exp(-((t - 20) ** 2) / 20))
    data = xr.DataArray(values, {"t": t}, ("sample", "t"))
    gappy = data.copy()
    gappy[1, 3] = gappy[2, 32:] = np.nan
    binned = bs.prepare(gappy, bin=10)
    assert np.argwhere(binned.isnull().values).tolist() == [[2, 3]]
    np.testing.assert_allclose(binned[1], bs.prepare(data, bin=10)[1], rtol=1e-3)
    quotients = bs.prepare(gappy, normalise="pqn", align={"t": 2})[:, 20]
    np.testing.assert_allclose(quotients, quotients[0], rtol=1e-3)
    gappy[:, 3] *= 0
    assert bs.prepare(gappy, min_sd=0)[:, 3].isnull().all()
    with pytest.raises(bs.InputError, match=r"Sample 1 has missing cells.*pqn"):
        bs.prepare(gappy, normalise="area")
