"""Headers, stray rows and preambles: what is read, what is left as it was, and each remedy."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from bayes_stpca._errors import InputError
from bayes_stpca.data.read import from_frame, read
from tests.data.helpers import assert_refused, write

VALUES = np.random.default_rng(0).uniform(1, 2, (6, 12)).round(4)
NM = np.arange(400, 424, 2)
IDS = list("abcdef")


def lines(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def wide(headers=NM, values=VALUES):
    return [["id", *headers], *([name, *row] for name, row in zip(IDS, values, strict=True))]


@pytest.fixture
def table(tmp_path):
    return lambda rows, separator=",": write(tmp_path / "table.csv", lines(rows, separator))


@pytest.mark.parametrize(
    ("form", "axis", "units"),
    [
        ("{}nm", NM, "nm"),
        ("{} cm-1", NM + 0.5, "cm-1"),
        ("{} (nm)", NM, "nm"),
        ("X{}.nm", NM, "nm"),
        ("X{}", np.geomspace(1, 9, 12).round(2), None),
        ("{} ppm", np.arange(-3, 9), "ppm"),
        ("wl-{}", NM, None),
        ("m/z {}", [41, 43, 55, 57, 69, 71, 83, 85, 97, 99, 111, 113], None),
        ("Abs_{}", NM, None),
    ],
)
def test_a_number_amid_the_same_words_is_a_location(table, form, axis, units):
    rows = wide(map(form.format, axis))
    data = read(table(rows))
    assert_array_equal(data["feature"], axis)
    assert data["feature"].attrs.get("units") == units
    frame = pd.DataFrame(VALUES, columns=rows[0][1:])
    assert_array_equal(from_frame(frame)["feature"], axis)


def test_r_writes_a_minus_sign_as_a_dot(table):
    data = read(table(wide(["X.1", "X.0.5", "X0", "X0.5"], VALUES[:, :4])))
    assert_array_equal(data["feature"], [-1, -0.5, 0, 0.5])


@pytest.mark.parametrize(
    "headers",
    [
        ["CO", "NO", "NO2", "O3"],
        ["co", "no", "no2", "o3"],
        ["MQ2", "MQ4", "MQ6", "MQ8"],
        ["TGS2600", "TGS2602", "TGS2610", "TGS2611", "TGS2612", "TGS2620", "TGS2630", "TGS2660"],
        *([f"{word}{number}" for number in range(1, 13)] for word in ("V", "X", "sensor_")),
        [f"ch{number}" for number in range(101, 113)],
        [f"{kind} {nm} nm" for kind, count in (("Abs", 8), ("Flu", 4)) for nm in NM[:count]],
    ],
)
def test_names_of_sensors_stay_features_and_categories(table, headers):
    values = VALUES[:, : len(headers)]
    for data in read(table([headers, *values])), from_frame(pd.DataFrame(values, columns=headers)):
        assert_array_equal(data["feature"], headers)
        assert_array_equal(data, values)


def test_numbered_columns_stay_categories_when_some_are_chosen(table):
    path = table([[f"X{number}" for number in range(1, 13)], *VALUES])
    assert_array_equal(read(path, columns="3-5")["feature"], ["X3", "X4", "X5"])


@pytest.mark.parametrize("name", ["No", "NO", "No.", "Date", "run order", "Timestamp"])
def test_serial_numbers_and_dates_are_no_features(table, name):
    rows = [[name, "CO", "O3"], *([i + 1, *row[:2]] for i, row in enumerate(VALUES))]
    assert_array_equal(read(table(rows)), VALUES[:, :2])


@pytest.mark.parametrize("name", ["Average", "StDev", "Mittelwert", "Summe", "SD"])
def test_a_summary_is_refused_by_its_name_or_its_values(table, name):
    summary = {"Mittelwert": VALUES.mean(0).round(4), "Summe": VALUES.sum(0)}.get(name, VALUES[0])
    assert_refused(table([*wide(), [name, *summary]]), "line 8", "delete")


def test_initials_are_no_summary(table):
    rows = wide()
    rows[2][0], rows[-1][0] = "SD", "Max"
    assert_array_equal(read(table(rows)), VALUES)


def test_a_second_header_is_refused_until_one_is_chosen(table):
    path = table([[f"V{number}" for number in range(12)], NM, *VALUES])
    assert_refused(path, "line 2", "header=2", "true header")
    assert_array_equal(read(path, header=2)["feature"], NM)
    assert_array_equal(read(path, header=1), [NM, *VALUES])
    assert_refused(table([*wide(), ["id", *NM + 100]]), "line 8", "second header")


def test_failed_readings_are_no_units(table):
    assert_refused(table([NM, ["ERR"] * 12, *VALUES]), "line 2", "'ERR'", header=1)
    assert_refused(table([wide()[0], ["z", *["AU"] * 12], *wide()[1:]]), "line 2", "'AU'")


@pytest.mark.parametrize("corner", ["Raman shift (cm-1)", "x", "Wellenzahl", ""])
def test_samples_in_columns_are_not_read_sideways(table, corner):
    path = table([[corner, *IDS], *([nm, *row] for nm, row in zip(NM, VALUES.T, strict=True))])
    assert_refused(path, "column 1", "transpose=True")
    data = read(path, transpose=True)
    assert_array_equal(data, VALUES)
    assert_array_equal(data["sample"], IDS)


def test_samples_sorted_by_a_feature_or_measured_in_turn_stay_in_rows(table):
    values = VALUES.T[np.argsort(VALUES[0])]
    assert_array_equal(read(table([IDS, *values])), values)
    series = np.arange(1, 13)[:, None] * VALUES[:, 0] + VALUES.T / 100
    assert_array_equal(read(table([IDS, *series])), series)
    rows = [["time", *NM], *([10 * i, *row] for i, row in enumerate(VALUES))]
    assert_array_equal(read(table(rows)), VALUES)


def test_what_r_and_numpy_write(table, tmp_path):
    rows = [['"label"', *NM], *([f'"{i + 1}"', '"ill"', *row] for i, row in enumerate(VALUES))]
    data = read(table(rows, " "))
    assert_array_equal(data, VALUES)
    assert_array_equal(data["label"], ["ill"] * 6)
    np.savetxt(tmp_path / "x.txt", VALUES, header=" ".join(map(str, NM)), footer="the end")
    assert_array_equal(read(tmp_path / "x.txt")["feature"], NM)


@pytest.mark.parametrize("start", [0, 1])
def test_a_first_row_that_is_cut_short_is_no_header_of_r(table, start):
    rows = wide()[start:]
    assert_refused(table([rows[0][:-1], *rows[1:]]), "13 columns", "has 12")


def long(axis=lambda sample: NM):
    rows = [["id", "nm", "value", "sd", "flag"]]
    for i, name in enumerate(IDS):
        cells = zip(axis(i), VALUES[i], strict=True)
        rows += [[name, nm, value, value / 7, int(value > 1.5)] for nm, value in cells]
    return rows


def test_further_measurements_in_a_long_table_are_no_coordinates(table):
    assert_array_equal(read(table(long()), value="value"), VALUES)
    path = table([*long()[:-12], *(row for row in long()[-12:] if row[1] != 410)])
    assert_refused(path, "nm, sd, flag", "--axes", value="value")
    assert_refused(path, "sample f, nm 410", value="value", axes="nm")


def test_a_long_table_names_its_ids_and_coordinates(table):
    path = table([["who", "nm", "value"], *(row[:3] for row in long()[1::12])])
    assert_refused(path, "--id", value="value")
    assert_refused(path, "--axes", value="value", id="who")
    assert_array_equal(read(path, value="value", id="who", axes="nm"), VALUES[:, :1])


def test_options_settle_titles_separators_and_odd_columns(table):
    path = table([["a title", *["in many cells"] * 8], *wide()])
    assert_refused(path, "line 1", "--header")
    assert_array_equal(read(path, header=2), VALUES)
    assert_refused(table(wide(), ":"), "--separator")
    assert_array_equal(read(table(wide(), ":"), separator=":"), VALUES)
    path = table(wide([400, 402, "age", *NM[3:]]))
    assert_refused(path, "column 4", "--columns")
    assert_array_equal(read(path, columns="2,3,5-13"), np.delete(VALUES, 2, axis=1))
    path = table([["id", "code", "x"], ["a", "a1", 0.5], ["a", "a2", 1.5]])
    assert_refused(path, "duplicate", "--id")
    assert_array_equal(read(path, id="code")["sample"], ["a1", "a2"])


def test_the_types_of_a_data_frame_are_trusted():
    counts = pd.DataFrame({"a": range(6), "b": [0, 1, 1, 0, 1, 0], "c": [9, 2, 7, 4, 4, 1]})
    assert_array_equal(from_frame(counts), counts)
    mixed = counts[["b"]].assign(x=VALUES[:, 0], y=VALUES[:, 1])
    with pytest.raises(InputError, match=r"'b'.*astype\(float\)"):
        from_frame(mixed)
    assert_array_equal(from_frame(mixed.astype(float)), mixed)
    assert_array_equal(from_frame(mixed.set_index("b")), VALUES[:, :2])


SHIFTS = np.cumsum(np.linspace(2.2, 1.7, 12)).round(3) + 100
POINTS = list(zip(SHIFTS, VALUES[0], strict=True))
PREAMBLES = [
    [],
    [["Raman shift", "Intensity"]],
    [["Verschiebung", "Intensität"]],
    [["#Wave", "", "#Intensity"]],
    [["Data from a spectrometer, saved in May"], ["Scans:", 10], [">>>>>Begin Spectral Data<<<<<"]],
    [["TITLE", "a"], *([f"Setting {number}", number] for number in range(70)), ["XYDATA"]],
    [["Operator", "Ann"], ["NPOINTS", 12]],
    [["Wavenumber", "Absorbance"], ["cm-1", "AU"]],
]
FOOTERS = [[], [[">>>>>End<<<<<"]], [[""], ["[Comments]"], ["Resolution", 4], ["User", "Ann"]]]


@given(
    preamble=st.sampled_from(PREAMBLES),
    footer=st.sampled_from(FOOTERS),
    separator=st.sampled_from([",", "\t", ";", "  ", ", "]),
    step=st.sampled_from([1, -1]),
)
def test_a_spectrum_is_found_amid_notes(tmp_path_factory, preamble, footer, separator, step):
    path = tmp_path_factory.mktemp("notes") / "a.txt"
    write(path, lines([*preamble, *POINTS[::step], *footer], separator))
    data = read([path], decimal="." if separator == ";" else None)
    assert_array_equal(data, VALUES[:1])
    assert_array_equal(data[data.dims[1]], SHIFTS)


@pytest.mark.parametrize("row", [0, 5, 11])
@pytest.mark.parametrize("damage", [["overload"], [1, 2]])
def test_a_damaged_point_is_never_taken_for_a_note(table, row, damage):
    points = [*POINTS[:row], [SHIFTS[row], *damage], *POINTS[row + 1 :]]
    assert_refused([table([["Saved in May"], *points])], "table.csv")


def test_numbers_in_a_preamble_are_skipped_by_the_header(table):
    path = table([[100, 124], ["Begin"], *POINTS])
    assert_refused([path], "line 2", "--header")
    assert_array_equal(read([path], header=2), VALUES[:1])


def test_sensors_that_only_rise_are_no_axis(table):
    time = np.arange(1, 31)[:, None]
    for curves in np.log(time + np.array([20, 9])), np.c_[1 - np.exp(-time / 5), np.sin(time)]:
        assert_allclose(read([table([["NO2", "CO"], *curves])])[0], curves.T)


@pytest.mark.parametrize(
    ("header", "start", "step"),
    [("Unix time", 1.7e9, 2), ("epoch_ms", 1.7e12, 500), ("time", 45352.25, 2**-12)],
)
def test_a_clock_counts_from_each_start(tmp_path, header, start, step):
    for day in (0, 1):
        times = start * (1 + day / 64) + step * np.arange(12)
        rows = zip(range(1, 13), times, VALUES[day], strict=True)
        write(tmp_path / f"{day}.csv", lines([["Scan", header, "CO"], *rows]))
    data = read(tmp_path)
    assert_array_equal(data, VALUES[:2])
    assert_allclose(data[data.dims[1]], step * np.arange(12))


@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M:%S", "%H:%M:%S"])
def test_times_written_as_text_are_an_axis_if_named(table, form):
    times = pd.date_range("2024-03-01 23:59:50", periods=12, freq="2s").strftime(form)
    path = table([["when", "CO"], *zip(times, VALUES[0], strict=True)])
    assert_array_equal(read([path])["time"], range(12))
    assert_array_equal(read([path], axes="when")["when"], range(0, 24, 2))


def test_tables_with_ids_are_no_traces(table):
    assert_refused([table(wide([f"MQ{number}" for number in range(12)]))], "row per sample")


def test_files_with_other_sensors_stack_on_those_chosen(tmp_path):
    for name, sensor, row in ("a", "CO", 0), ("b", "VOC", 1):
        rows = zip(range(12), VALUES[row], VALUES[5], strict=True)
        write(tmp_path / f"{name}.csv", lines([["time", "NO2", sensor], *rows]))
    assert_refused(tmp_path, "b.csv", "--columns")
    assert_array_equal(read(tmp_path, columns="NO2"), VALUES[:2])


@pytest.mark.parametrize("header", ["Wavelength (nm)", "Elapsed time (s)"])
@pytest.mark.parametrize("cell", ["#DIV/0!", "about 102", ""])
def test_a_damaged_first_location_is_refused(table, header, cell):
    assert_refused([table([[header, "y"], [cell, 1.5], *POINTS[1:]])], "line 2, column 1")


def test_a_named_axis_may_come_last(table):
    path = table([["y", "Elapsed time"], *(point[::-1] for point in POINTS)])
    assert_array_equal(read([path])["elapsed_time"], SHIFTS)
    path = table([[*IDS, "wavelength"], *np.c_[VALUES.T, SHIFTS]])
    assert_refused(path, "column 7", "transpose=True")
    data = read(path, transpose=True)
    assert_array_equal(data, VALUES)
    assert_array_equal(data["wavelength"], SHIFTS)


def test_a_sensor_with_units_in_its_cells_is_not_left_out(table):
    path = table([["time", "CO", "NO2"], *([t, f"{y} ppm", y] for t, y in POINTS)])
    assert_refused([path], "column 2", "ppm", "--columns")
    assert_array_equal(read([path], columns="NO2"), VALUES[:1])


def test_a_slip_in_the_first_header_loses_no_feature(table):
    assert_refused(table(wide(["400 nm", *NM[1:]])), "column 2", "header is not a number")


def test_units_below_the_names_of_columns_of_samples(table):
    rows = [["nm", *IDS], ["-", *["AU"] * 6], *np.c_[NM, VALUES.T]]
    data = read(table(rows), transpose=True)
    assert_array_equal(data, VALUES)
    assert set(data.coords) == {"sample", "nm"}
