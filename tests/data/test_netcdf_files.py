import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from bayes_stpca.data.preparation import prepare
from bayes_stpca.data.read import read
from tests.data.helpers import assert_refused

RAW = xr.DataArray(
    [[0.2, 1.5, 3], [2.5, 7, 1]], {"sample": ["a", "b"], "nm": [1.0, 2, 3]}, name="X"
)


def saved(data, tmp_path):
    data.to_netcdf(tmp_path / "x.nc", engine="h5netcdf")
    return tmp_path / "x.nc"


@pytest.mark.parametrize(
    ("name", "first", "step"),
    [("dates_march.nc", "2024-03-01", (7, "D")), ("dates_june.nc", "2024-06-01", (6, "h"))],
)
def test_dates_are_dates_whatever_their_files_epoch(shared, name, first, step):
    dates = np.datetime64(first) + np.arange(4) * np.timedelta64(*step)
    assert_array_equal(read(shared / "failing/formats" / name)["date"], dates)


def test_durations_are_days_and_an_axis_keeps_its_numbers(tmp_path):
    data = RAW.assign_coords(stored=("sample", np.array([6, 36], "m8[h]")))
    data["nm"].attrs["units"] = "seconds since 2024-01-01"
    data = read(saved(data, tmp_path))
    assert_array_equal(data["stored"], [0.25, 1.5])
    assert_array_equal(data["nm"], [1, 2, 3])


def test_a_count_that_gives_no_dates_is_refused(tmp_path):
    data = RAW.assign_coords(date=("sample", [1, 2], {"units": "months since 2024-01-01"}))
    assert_refused(saved(data, tmp_path), "months since", "days, hours or seconds")


def test_characters_are_decoded_and_lose_their_padding(shared, tmp_path):
    labels = read(shared / "failing/formats/utf8_char_labels.nc")["label"].values
    assert set(labels) == {"Müller", "b"}
    data = RAW.assign_coords(label=("sample", np.array([b"M\xfcller", b"ill  "])))
    assert_array_equal(read(saved(data, tmp_path))["label"], ["Müller", "ill"])


@pytest.mark.parametrize("form", ["coordinate", "variable", "transposed", "npz"])
def test_censored_cells_stay_censored(tmp_path, form):
    data = prepare(RAW, limits=(0.5, 5))
    if form == "npz":
        path = tmp_path / "x.npz"
        np.savez(path, readings=data, censored=data["censored"])
    else:
        forms = {"coordinate": data, "variable": data.reset_coords(), "transposed": data.T}
        path = saved(forms[form], tmp_path)
    again = read(path)
    assert_array_equal(again, data)
    assert_array_equal(again["censored"], [[-1, 0, 0], [0, 1, 0]])
    assert again["censored"].dtype == np.int8
