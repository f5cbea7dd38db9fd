import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayes_stpca.data.read import read
from tests.data.helpers import assert_refused, write

READINGS = [0.5, 0.1, 0.9, 0.3]


def log(tmp_path, times):
    rows = "".join(f"{time};{value}\n" for time, value in zip(times, READINGS, strict=True))
    return [write(tmp_path / "log.csv", f"time;CO\n{rows}")]


@pytest.mark.parametrize(
    ("times", "seconds"),
    [
        (["09:30:09", "09:30:08", "09:30:07", "09:30:06"], [3, 2, 1, 0]),
        (["00:00:01", "00:00:00", "23:59:59", "23:59:58"], [3, 2, 1, 0]),
        (["23:59:58.5", "23:59:59.5", "00:00:00.5", "00:00:02"], [0, 1, 2, 3.5]),
        (["09:30:01", "09:30:00", "09:30:03", "09:30:02"], [1, 0, 3, 2]),
        (["08:00", "21:00", "07:00", "20:00"], 3600 * np.array([0, 13, 23, 36])),
        (["11:59:59 AM", "12:00:00 PM", "1:00:00 PM", "1:00:01 PM"], [0, 1, 3601, 3602]),
        (["0:00:00", "16:00:00", "32:00:00", "48:00:00"], 3600 * np.array([0, 16, 32, 48])),
        ([str(pd.Timedelta(hours=h)) for h in (0, 16, 32, 48)], 3600 * np.array([0, 16, 32, 48])),
        (["01/02/24 23:58", "01/02/24 23:59", "02/02/24 0:00", "02/02/24 0:01"], [0, 60, 120, 180]),
    ],
)
def test_times_are_seconds_since_the_earliest(tmp_path, times, seconds):
    data = read(log(tmp_path, times), axes="time")
    assert_allclose(data["time"], np.sort(seconds))
    assert_array_equal(data[0], np.array(READINGS)[np.argsort(seconds)])


def test_a_cell_that_is_no_time_is_named(tmp_path):
    assert_refused(log(tmp_path, ["09:30", "09:31", "later", "09:33"]), "'later'", axes="time")


@pytest.mark.parametrize("options", [{}, {"axes": "time"}])
@pytest.mark.parametrize(
    ("name", "step"),
    [("descending_times.csv", 1), ("excel_times.xlsx", 5), ("excel_durations.xlsx", 8 * 3600)],
)
def test_typed_or_falling_times_are_the_axis(shared, name, step, options):
    data = read([shared / "failing/formats" / name], **options)
    assert_allclose(data["time"], step * np.arange(data.sizes["time"]))
    if name == "descending_times.csv":
        assert_array_equal(data.sel(sensor="a"), [[3, 2, 1, 0]])


@pytest.mark.parametrize("rows", ["400,\n402.5,\n405,\n", "400,NaN\n402.5,NaN\n405,NaN\n"])
def test_an_axis_without_measurements_is_refused(tmp_path, rows):
    path = write(tmp_path / "a.csv", f"wavelength,absorbance\n{rows}")
    assert_refused([path], "no column of numbers but what looks like its axis", "--columns")
    assert_array_equal(read([path], columns="1"), [[400, 402.5, 405]])


def test_a_bound_in_a_trace_is_censored(tmp_path):
    write(tmp_path / "a.csv", "time,CO\n0,<0.2\n1,0.5\n2,0.4\n3,>9\n")
    write(tmp_path / "b.csv", "time,CO\n0,0.3\n1,0.6\n2,<LOD\n3,0.4\n")
    data = read(tmp_path, limits=(0.1, None))
    assert_array_equal(data, [[0.2, 0.5, 0.4, 9], [0.3, 0.6, 0.1, 0.4]])
    assert_array_equal(data["censored"], [[-1, 0, 0, 1], [0, 0, -1, 0]])
