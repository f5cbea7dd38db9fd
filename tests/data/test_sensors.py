"""Rows that hold several sensors, headers that are ranges or times, and several header rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from bayes_stpca.data.features import labelled
from bayes_stpca.data.read import read
from tests.data.helpers import assert_refused, write

VALUES = np.random.default_rng(0).normal(size=(6, 2, 4)).round(3)
ROWS = VALUES.reshape(6, 8)
IDS = pd.Index(list("abcdef"), name="id")


def table(folder, headers, **columns):
    frame = pd.DataFrame(ROWS[:, : len(headers)], IDS, headers).assign(**columns)
    return write(folder / "table.csv", frame.to_csv())


@pytest.mark.parametrize("spelling", ["{0}_{1}", "{0}.{1}", "{0}t{1}", "{0} ({1} s)", "t{1}_{0}"])
def test_sensors_side_by_side_form_a_grid(tmp_path, spelling):
    headers = [spelling.format(sensor, time) for sensor in ("MQ2", "MQ135") for time in range(4)]
    data = read(table(tmp_path, headers, age=[31, 45, 52, 38, 61, 47]))
    assert data.dims == ("sample", "sensor", "time")
    assert_array_equal(data, VALUES)
    assert_array_equal(data["sensor"], ["MQ2", "MQ135"])
    assert data["age"][0] == 31


def test_interleaved_sensors_are_sorted_out_unless_declared_names(tmp_path):
    path = table(tmp_path, [f"{sensor}_{time}" for time in range(4) for sensor in "AB"])
    assert_array_equal(read(path), ROWS.reshape(6, 4, 2).transpose(0, 2, 1))
    assert_array_equal(read(path, categorical="feature"), ROWS)
    assert_refused(path, "name 2 sensors", sensors=4)


@pytest.mark.parametrize(
    ("headers", "times"),
    [
        ([5, 6, 8, 9] * 2, [5, 6, 8, 9]),
        (range(1, 9), [1, 2, 3, 4]),
        ([f"V{number}" for number in range(1, 9)], [0, 1, 2, 3]),
    ],
)
def test_traces_end_to_end_are_split(tmp_path, headers, times):
    path = table(tmp_path, list(headers))
    data = read(path, sensors=["CO", "NO2"])
    assert_array_equal(data, VALUES)
    assert_array_equal(data["time"], times)
    assert_array_equal(data["sensor"], ["CO", "NO2"])
    assert_refused(path, "8 values", "3 sensors", sensors=3)


def test_an_array_is_split_too(tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    assert_array_equal(read(tmp_path / "rows.npy", sensors=2), VALUES)
    np.save(tmp_path / "grid.npy", VALUES)
    assert_refused(tmp_path / "grid.npy", "leave out sensors=", sensors=2)
    assert_refused(tmp_path / "rows.npy", "count of 1 or more", sensors=0)


@pytest.mark.parametrize("name", ["table.csv", "table.xlsx"])
def test_a_row_of_sensors_over_a_row_of_times(tmp_path, name):
    headers = pd.MultiIndex.from_product([["CO", "NO2"], [0, 5, 10, 15]], names=["sensor", "time"])
    frame = pd.DataFrame(ROWS, IDS, headers)
    path = tmp_path / name
    frame.to_csv(path) if name.endswith("csv") else frame.to_excel(path)
    data = read(path)
    assert_array_equal(data, VALUES)
    assert_array_equal(data["time"], [0, 5, 10, 15])
    assert_array_equal(data["sample"], IDS)


@pytest.mark.parametrize(
    "spelling", ["{0}...{1}", "{0}-{1}", "{1} .. {0}", "[{0}, {1})", "{0}–{1} ppm", "{0} to {1}"]
)
def test_bins_lie_at_their_midpoints(tmp_path, spelling):
    ends = [(-0.04, 0.0), (0.0, 0.04), (0.04, 0.1), (0.1, 0.14), (0.5, 0.54)]
    data = read(table(tmp_path, [spelling.format(*pair) for pair in ends]))
    assert_array_equal(data["feature"], [-0.02, 0.02, 0.07, 0.12, 0.52])
    assert_array_equal(data, ROWS[:, :5])


@pytest.mark.parametrize(
    "names",
    [
        [f"PC {carbons}:{bonds}" for carbons in (32, 34) for bonds in range(4)],
        ["16:0", "18:0", "18:1", "20:4"],
        ["1-2", "1-3", "2-3", "1-4"],
    ],
)
def test_names_of_two_numbers_are_no_bins_and_no_sensors(tmp_path, names):
    assert_array_equal(read(table(tmp_path, names))["feature"], names)


@pytest.mark.parametrize(
    "headers",
    [
        pd.to_datetime(["2026-01-31 23:59:58", "2026-01-31 23:59:59", "2026-02-01 00:00:02"]),
        pd.to_timedelta([10, 11, 14], unit="s"),
        ["23:59:58", "23:59:59", "00:00:02"],
    ],
)
def test_headers_that_are_times_become_seconds(headers):
    data = labelled(pd.DataFrame(ROWS[:, :3], columns=headers))
    assert_array_equal(data["feature"], [0, 1, 4])
    assert data["feature"].attrs == {"units": "s"}


def columns_table(folder, *header_rows):
    rows = [",".join(map(str, [900 + 2 * row, *values])) for row, values in enumerate(ROWS.T)]
    return write(folder / "table.csv", "\n".join([*header_rows, *rows]))


def test_rows_above_the_spectra_take_their_roles(tmp_path):
    path = columns_table(
        tmp_path,
        "Sample Number:,1,1,2,2,3,3",
        "Label:,x,x,x,x,y,y",
        "Wavenumber (cm-1),a,b,c,d,e,f",
    )
    data = read(path, transpose=True)
    assert_array_equal(data, ROWS)
    assert_array_equal(data["sample"], IDS)
    assert_array_equal(data["group"], list("112233"))
    assert_array_equal(data["label"], list("xxxxyy"))
    assert data["wavenumber"].attrs == {"units": "cm-1"}


@pytest.mark.parametrize("corner", ["Sample", "Oil:", ""])
@pytest.mark.parametrize("label", ["Wavenumbers", "line_2"])
def test_a_top_row_that_repeats_holds_no_ids(tmp_path, corner, label):
    path = columns_table(tmp_path, f"{corner},1,1,2,2,3,3", "Wavenumbers,x,x,x,x,y,y")
    data = read(path, transpose=True, label=label)
    assert_array_equal(data, ROWS)
    assert_array_equal(data["label"], list("xxxxyy"))
    assert_array_equal(data["wavenumbers"], np.arange(900, 916, 2))
    slip = columns_table(tmp_path, f"{corner},1,2,3,3,5,6", "Wavenumbers,x,x,x,x,y,y")
    assert_refused(slip, "duplicate", transpose=True)


@pytest.mark.parametrize("row", ["Class,0,0,0,1,1,1", "Disease,0,0,0,1,1,1", "State,x,x,x,y,y,y"])
def test_a_row_of_classes_asks_for_transposing(tmp_path, row):
    path = columns_table(tmp_path, "Sample,a,b,c,d,e,f", row)
    assert_refused(path, "row of classes", "--transpose")
    header, *classes = row.split(",")
    assert_refused(path, "row of classes", "--transpose", label=header)
    data = read(path, transpose=True, label=header)
    assert_array_equal(data, ROWS)
    assert_array_equal(data["label"], classes)
    assert_array_equal(data["sample"], IDS)


def test_a_row_of_headings_above_the_names_is_named(tmp_path):
    wide = write(tmp_path / "wide.csv", "Who,,Spectrum,\nid,label,400,402\na,x,1.5,2\nb,y,2.5,1\n")
    assert_refused(wide, "line 2", "header=2")
    assert_array_equal(read(wide, header=2)["label"], ["x", "y"])
    long = write(tmp_path / "long.csv", "Who,,What\nid,t,v\na,1,1.5\na,2,2.5\n")
    assert_refused(long, "line 2", "header=2", value="v")
    assert_array_equal(read(long, value="v", header=2), [[1.5, 2.5]])
