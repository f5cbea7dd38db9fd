"""Made-up files in the layouts that instruments, R, pandas and spreadsheets write."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayes_stpca.data.read import read
from tests.data.helpers import FOLDERS, assert_refused, write

TABLES = Path(__file__).parent / "exports" / "tables"
VALUES = np.loadtxt(TABLES / "h_nm.csv", delimiter=",", skiprows=1, usecols=range(1, 11))
NM = np.arange(400, 420, 2)
IDS = [f"s{number}" for number in range(8)]


@pytest.mark.parametrize(
    ("name", "options", "ids"),
    [
        ("h_nm.csv", {}, IDS),
        ("R.csv", {}, list("12345678")),
        ("h_X_conc.csv", {}, IDS),
        ("V_then_wl.csv", {"header": 2}, IDS),
        ("units_row.csv", {}, IDS),
        ("cols_int.csv", {"transpose": True}, IDS),
        ("cols_pdidx.csv", {"transpose": True}, IDS),
        ("pd_index.csv", {}, IDS),
        ("R_table.tsv", {}, [f"s{number}" for number in range(1, 9)]),
        ("long_pdidx.csv", {"value": "absorbance"}, IDS),
        ("long_extra.csv", {"value": "absorbance"}, IDS),
        ("g.csv.gz", {}, IDS),
        ("z.zip", {}, IDS),
    ],
)
def test_a_table_gives_its_spectra(name, options, ids):
    data = read(TABLES / name, **options)
    assert_array_equal(data, VALUES)
    assert_array_equal(data[data.dims[1]], NM)
    assert_array_equal(data["sample"], ids)


def test_units_are_kept():
    assert read(TABLES / "h_nm.csv")["feature"].attrs == {"units": "nm"}
    assert read(TABLES / "units_row.csv").attrs["units"] == "AU"


def test_a_concentration_and_a_date_describe_the_samples():
    assert_array_equal(read(TABLES / "h_X_conc.csv")["concentration"][:2], [35.3, 65.3])
    data = read(TABLES / "date_serial_sens.csv")
    assert_array_equal(data, VALUES)
    assert_array_equal(data["feature"], [f"MQ{number}" for number in range(10)])
    assert_array_equal(data["date"][:2], [45352.4, 45352.413])


def test_a_repeated_header_is_no_sample():
    assert_array_equal(read(TABLES / "rep_header_id.csv"), [*VALUES, *VALUES])


@pytest.mark.parametrize(
    ("name", "fragments"),
    [
        ("V_then_wl.csv", ["line 2", "header=2"]),
        ("two_axes.csv", ["line 2", "header=2"]),
        ("mean_sd.csv", ["line 10", "'Mean'"]),
        ("cols_ppm.csv", ["transpose=True"]),
        ("cols_int.csv", ["transpose=True"]),
        ("cols_pdidx.csv", ["transpose=True"]),
    ],
)
def test_a_table_with_two_readings_is_refused(name, fragments):
    assert_refused(TABLES / name, name, *fragments)


def test_their_remedies_work():
    assert_array_equal(read(TABLES / "two_axes.csv", header=2), VALUES[:, ::-1])
    assert_array_equal(read(TABLES / "cols_ppm.csv", transpose=True), VALUES[:, ::-1])
    assert_array_equal(read(TABLES / "cols_ppm.csv", columns="2-9"), VALUES.T)


def test_a_long_table_needs_no_header():
    path = TABLES / "headerless_long.txt"
    data = read(path, id="1", axes="2", value="3")
    assert_array_equal(data, np.loadtxt(path)[:, 2].reshape(4, 6)[:, ::-1])
    assert_array_equal(data["sample"], ["0", "5", "10", "15"])


@pytest.mark.parametrize("header", [None, 1])
def test_several_tables_of_samples_are_not_taken_for_traces(tmp_path, header):
    paths = [TABLES / "table0.csv", TABLES / "table1.csv"]
    assert_refused(paths, "table0.csv", "row per sample", "--columns", header=header)
    rows = np.stack([np.loadtxt(path, delimiter=",", skiprows=1) for path in paths])
    joined = write(tmp_path / "joined.csv", "".join(path.read_text() for path in paths))
    assert_array_equal(read(joined, header=header), rows.reshape(10, 20))
    assert_array_equal(read(paths, header=header, columns="1-20"), rows.transpose(0, 2, 1))


@pytest.mark.parametrize(
    ("name", "dim", "last"), [("uneven", "wavelength", 833.33), ("rounded", "nm", 403)]
)
def test_an_uneven_axis_is_no_sensor(name, dim, last):
    data = read(FOLDERS / name)
    assert_array_equal(data, VALUES)
    assert_array_equal(data[dim], pd.read_csv(FOLDERS / name / "s0.csv").iloc[:, 0])
    assert data[dim][-1] == last


@pytest.mark.parametrize(
    ("name", "times"),
    [
        ("elapsed", [0, 1.03, 1.99, 3.1, 4.02, 5, 6.1, 7, 8.03, 9]),
        ("idx_time", np.arange(10) / 2),
        ("epoch", np.arange(10)),
        ("units", np.arange(10) / 2),
    ],
)
def test_two_sensors_are_read_by_time(name, times):
    data = read(FOLDERS / name)
    assert_allclose(data, np.stack([VALUES, 2 * VALUES], axis=1), rtol=1e-12)
    assert_array_equal(data["sensor"], ["NO2", "CO"])
    assert_array_equal(data[data.dims[2]], times)


def test_a_stretched_axis_needs_resampling():
    folder = FOLDERS / "stretched"
    assert_refused(folder, "r1.csv", "resample=True")
    assert_refused(folder, "r1.csv", "resample=True", crop={"time": (0, 399)})
    data = read(folder, resample=True)
    assert_array_equal(data["time"], range(400))
    assert_array_equal(data[0].T, np.loadtxt(folder / "r0.csv", delimiter=",", skiprows=1)[:, 1:])
    # The two axes meet again at 201.
    assert_allclose(
        data[1, :, 201], np.loadtxt(folder / "r1.csv", delimiter=",", skiprows=1)[200, 1:]
    )


def test_a_repeated_location_is_named_or_averaged():
    assert_refused(FOLDERS / "repeated_axis_value", "s0.txt", "1207.8", "resample=True")
    data = read(FOLDERS / "repeated_axis_value", resample=True)
    assert_allclose(data[0], [5.0583, 5.1827, (5.4378 + 5.2971) / 2, 5.4707, 4.6295])


def test_the_makers_own_mccims_header():
    data = read(FOLDERS / "ims_export")
    assert data.sizes == {"sample": 3, "inverse_mobility": 8, "retention_time": 5}
    assert_array_equal(data[0, 0], [-43, -59, -56, -46, -62])
    assert_array_equal(read(FOLDERS / "ims_export" / "run1.csv"), data[1:2])


@pytest.mark.parametrize(
    ("name", "options", "axis", "step"),
    [
        ("preamble", {}, np.linspace(400, 402.5, 6), 1),
        ("preamble", {"header": 6}, np.linspace(400, 402.5, 6), 1),
        ("preamble", {"header": 7}, np.linspace(400, 402.5, 6), 1),
        ("dpt", {}, np.linspace(1990, 2000, 6), -1),
    ],
)
def test_two_columns_amid_other_text(name, options, axis, step):
    data = read(FOLDERS / name, **options)
    assert data.shape == (3, 6)
    assert_array_equal(data[data.dims[1]], axis)
    assert_array_equal(data[0, ::step], [4.6295, 5.4707, 5.4378, 5.2971, 5.1827, 5.0583])


def test_jcamp():
    data = read(FOLDERS / "jcamp")
    assert data.sizes == {"sample": 3, "wavenumber": 8}
    assert_array_equal(data["wavenumber"], range(1000, 1016, 2))
    assert_allclose(data[0], [4.629, 5.471, 5.438, 5.297, 5.183, 5.058, 5.639, 5.826])
