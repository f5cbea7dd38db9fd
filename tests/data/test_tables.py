import csv
import unicodedata

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

from bayes_stpca._errors import InputError
from bayes_stpca._files import write_csv
from bayes_stpca.data.read import from_frame, read
from tests.data.helpers import assert_refused, write

ROWS = [
    ["id", "label", "0.5", "1.5", "4"],
    ["a", "café", "1.25", "-2.5", "3"],
    ["b", "thé", "4.75", "0.125", "-6.5"],
    ["c", "café", "7", "8.5", "1e-3"],
]
EXPECTED = xr.DataArray(
    [[1.25, -2.5, 3], [4.75, 0.125, -6.5], [7, 8.5, 0.001]],
    dims=("sample", "feature"),
    coords={
        "sample": ["a", "b", "c"],
        "feature": [0.5, 1.5, 4],
        "label": ("sample", ["café", "thé", "café"]),
    },
)


def text(rows=ROWS, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


PLAIN = text()
FORMS = {
    "plain": PLAIN,
    "quoted cells": text([[f'"{cell}"' for cell in row] for row in ROWS]),
    "semicolons": text(separator=";"),
    "semicolons and decimal commas": text(separator=";").replace(".", ","),
    "quoted decimal commas": text([[f'"{c}"' for c in row] for row in ROWS]).replace(".", ","),
    "tabs": text(separator="\t"),
    "tabs and decimal commas": text(separator="\t").replace(".", ","),
    "aligned with spaces": text(separator="   "),
    "byte-order mark": "\ufeff" + PLAIN,
    "Windows line ends": text(end="\r\n"),
    "empty rows": "\n" + text(end="\n\n") + ",,,,\n",
    "trailing separator": text(end=",\n"),
    "title": "Breath study, March\n\n" + PLAIN,
    "padded title": "Breath study,,,,\n,,,,\n" + PLAIN,
    "Excel's separator line": "sep=;\n" + text(separator=";"),
    "padded names": PLAIN.replace("id,label,0.5", " id , label , 0.5 "),
    "capital names": PLAIN.replace("id,label", "ID,Label"),
    "unnamed index": PLAIN.removeprefix("id"),
    "decomposed accents": unicodedata.normalize("NFD", PLAIN),
    "typographic minus": PLAIN.replace(",-", ",−"),
    "descending coordinates": text([row[:2] + row[:1:-1] for row in ROWS]),
}


@pytest.fixture
def table(tmp_path):
    return lambda content, encoding="utf-8": write(tmp_path / "table.csv", content, encoding)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_values(table, form):
    xr.testing.assert_equal(read(table(FORMS[form])), EXPECTED)


def frame():
    return EXPECTED.to_pandas().assign(label=EXPECTED["label"].values)


@pytest.mark.parametrize("margin", [0, 2])
def test_a_workbook_gives_the_same_values(tmp_path, margin):
    frame().to_excel(tmp_path / "table.xlsx", startrow=margin, startcol=margin)
    xr.testing.assert_equal(read(tmp_path / "table.xlsx"), EXPECTED)


def test_one_of_several_worksheets_must_be_named(tmp_path):
    path = tmp_path / "table.xlsx"
    with pd.ExcelWriter(path) as book:
        frame()[:1].to_excel(book, sheet_name="Pilot")
        frame().to_excel(book, sheet_name="Main")
    assert_refused(path, "Pilot, Main", "--worksheet")
    xr.testing.assert_equal(read(path, worksheet="main"), EXPECTED)
    path.write_bytes(path.read_bytes()[:-100])
    assert_refused(path, "table.xlsx", "not a complete workbook")


def test_a_data_frame_follows_the_rules_of_a_table():
    xr.testing.assert_equal(from_frame(frame()), EXPECTED)
    with pytest.raises(InputError, match=r"row 'b'.*inf"):
        from_frame(frame().replace(0.125, np.inf))


def test_samples_may_be_columns(table):
    rows = [["Time (s)", "a", "b", "c"], *list(zip(*ROWS, strict=True))[2:]]
    data = read(table(text(rows)), transpose=True)
    xr.testing.assert_equal(data, EXPECTED.drop_vars("label").rename(feature="time"))
    assert data["time"].attrs == {"units": "s"}


@pytest.mark.parametrize("ids", [["a", "b"], ["101", "102"]])
def test_a_location_of_one_is_not_taken_for_the_first_row(table, ids):
    path = table(f"ppm,{','.join(ids)}\nlabel,x,x\n1,1.5,2\n2,2.5,3\n3,1,1\n")
    data = read(path, transpose=True)
    assert_array_equal(data, [[1.5, 2.5, 1], [2, 3, 1]])
    assert_array_equal(data["ppm"], [1, 2, 3])
    assert_array_equal(data["sample"], ids)
    assert_array_equal(data["label"], ["x", "x"])


def test_a_top_row_of_labels_is_not_taken_for_ids(table):
    data = read(table("label,x,x\n1,1.5,2\n2,2.5,3\n"), transpose=True)
    assert_array_equal(data, [[1.5, 2.5], [2, 3]])
    assert_array_equal(data["label"], ["x", "x"])


def test_options_name_the_roles(table):
    path = table("code,sick,donor,day,x,y\n7,0,1,1,0.5,2.5\n9,1,1,2,1.5,0.5\n")
    data = read(path, id="Code", label="sick", group="donor", batch="day")
    assert_array_equal(data, [[0.5, 2.5], [1.5, 0.5]])
    roles = [data[name].values.tolist() for name in ("sample", "label", "group", "batch")]
    assert roles == [["7", "9"], ["0", "1"], ["1", "1"], ["1", "2"]]


@pytest.mark.parametrize("name", ["patient_id", "class", "Batch"])
def test_a_numeric_column_named_as_an_annotation_is_no_feature(table, name):
    data = read(table(f"{name},x,y\n1,0.5,2.5\n2,1.5,0.5\n"))
    assert_array_equal(data["feature"], ["x", "y"])
    assert_array_equal(data[name.lower()], ["1", "2"])


@pytest.mark.parametrize("numbers", [range(101, 107), [0, 1, 1, 0, 1, 0], [14, 11, 17, 12, 19, 15]])
def test_whole_numbers_like_ids_or_classes_are_queried(table, numbers):
    path = table("code,x,y\n" + "".join(f"{n},{i}.5,0.{i}1\n" for i, n in enumerate(numbers)))
    assert_refused(path, "column 1 ('code')", "--id", "--label", "--columns")
    assert read(path, label="code").shape == (6, 2)
    assert read(path, columns="1-3").shape == (6, 3)


def test_ids_and_classes_are_queried_among_whole_measurements(table):
    def with_first(column):
        rows = (f"{first},{i * 37 % 11},{i * 53 % 17}\n" for i, first in enumerate(column))
        return table("code,x,y\n" + "".join(rows))

    assert_refused(with_first([0, 1, 1, 0, 1, 0]), "column 1 ('code')", "--label")
    assert_refused(with_first([3, 5, 9, 10, 14, 20]), "column 1 ('code')", "--id")
    assert read(with_first([14, 11, 17, 12, 19, 15])).shape == (6, 3)


def test_a_column_that_is_empty_throughout_is_masked(table):
    data = read(table("id,1,2,3\na,1.5,,2\nb,2.5,n/a,4\n"))
    assert_array_equal(data, [[1.5, np.nan, 2], [2.5, np.nan, 4]])


def test_numbers_may_name_categories(table):
    assert_array_equal(read(table(PLAIN), categorical="feature")["feature"], ["0.5", "1.5", "4"])
    assert_refused(table(PLAIN), "'sensor'", "--categorical", categorical="sensor")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(table, encoding):
    assert_refused(table(PLAIN, encoding), "table.csv", "not UTF-8", "--encoding")
    xr.testing.assert_equal(read(table(PLAIN, encoding), encoding=encoding), EXPECTED)


def test_a_mark_that_may_group_thousands_must_be_named(table):
    path = table("x;y\n1.234;5.678\n12;2.500\n")
    assert_refused(path, "line 2", "'1.234'", "--decimal")
    assert_array_equal(read(path, decimal="."), [[1.234, 5.678], [12, 2.5]])
    assert_array_equal(read(path, decimal=","), [[1234, 5678], [12, 2500]])


def test_a_first_row_that_may_be_a_sample_must_be_declared(table):
    path = table("1.1,2.5,7.2\n1.3,2.2,7.9\n0.9,2.8,6.6\n")
    assert_refused(path, "line 1", "--header")
    assert_array_equal(read(path, header=1)["feature"], [1.1, 2.5, 7.2])
    assert_array_equal(read(path, header=0)[0], [1.1, 2.5, 7.2])


@pytest.mark.parametrize(
    ("content", "fragments"),
    [
        ("", ["is empty"]),
        ("\n,,\n", ["is empty"]),
        (text(ROWS[:1]), ["no data"]),
        (PLAIN.replace(",-6.5", ""), ["line 3", "5 columns", "has 4"]),
        (PLAIN.replace("-6.5", "-6.5,1"), ["line 3", "5 columns", "has 6"]),
        (PLAIN.replace("0.125", "high"), ["line 3, column 4", "'high'"]),
        (PLAIN.replace("0.125", "n/a"), ["line 3, column 4", "'n/a'", "drop the sample"]),
        (PLAIN.replace("0.125", ""), ["line 3, column 4", "missing"]),
        (PLAIN.replace("0.125", "inf"), ["line 3, column 4", "'inf'"]),
        (PLAIN.replace("\nc,", "\na,"), ["line 4", "'a'", "duplicate of line 2"]),
        (PLAIN.replace("\nb,", "\n,"), ["line 3, column 1", "no id"]),
        (PLAIN.replace("1.5,4", "1.5,1.5"), ["duplicate 1.5"]),
        (PLAIN.replace("1.5,4", "1.5x,4"), ["column 4", "header is not a number"]),
        (PLAIN.replace("0.5,1.5", "#REF!,1.5"), ["column 3", "header is not a number"]),
        (text([row[2:] for row in ROWS]).removeprefix("0.5"), ["column 1", "header is not"]),
        (PLAIN + "Total,all,13,6.125,-3.499\n", ["line 5", "'Total'", "summary"]),
    ],
)
def test_a_damaged_table_is_refused_with_its_place(table, content, fragments):
    assert_refused(table(content), "table.csv", *fragments)


@pytest.mark.parametrize(
    ("options", "fragment"),
    [
        ({"label": "disease"}, "no column 'disease'"),
        ({"columns": "3-9"}, "from 1 to 5"),
        ({"variable": "X"}, "--variable"),
        ({"separator": ";;"}, "one character"),
        ({"encoding": "klingon"}, "unknown"),
    ],
)
def test_a_wrong_option_is_refused(table, options, fragment):
    assert_refused(table(PLAIN), fragment, **options)


LONG = "sample,label,sensor,Time (s),reading\n" + "".join(
    f"{sample},{label},{sensor},{time},{100 * i + 10 * j + time}\n"
    for i, (sample, label) in enumerate([("a", "sick"), ("b", "well")])
    for j, sensor in enumerate(["MQ4", "MQ3"])
    for time in (2, 1)
)


def test_a_long_table_fills_a_grid(table):
    data = read(table(LONG), value="reading")
    assert data.dims == ("sample", "sensor", "time")
    assert_array_equal(data, [[[1, 2], [11, 12]], [[101, 102], [111, 112]]])
    assert_array_equal(data["sensor"], ["MQ4", "MQ3"])
    assert_array_equal(data["label"], ["sick", "well"])
    assert_refused(table(LONG), "line 3", "--value")


def test_points_off_a_grid_stay_scattered(table):
    rows = [f"{s},{x},{x * x},{x + i}\n" for i, s in enumerate("ab") for x in range(3)]
    data = read(table("id,x,y,v\n" + "".join(rows)), value="v")
    assert_array_equal(data, [[0, 1, 2], [1, 2, 3]])
    assert_array_equal(data["y"], [0, 1, 4])


@pytest.mark.parametrize(
    ("replacement", "fragments"),
    [
        ("", ["sample b, sensor MQ3, time 1", "missing"]),
        ("b,well,MQ3,2,111\n", ["line 9", "second value"]),
        ("b,sick,MQ3,1,111\n", ["line 9", "second label"]),
        ("b,well,MQ3,,111\n", ["line 9, column 4", "location is missing"]),
    ],
)
def test_a_damaged_long_table_is_refused(table, replacement, fragments):
    path = table(LONG.replace("b,well,MQ3,1,111\n", replacement))
    assert_refused(path, "table.csv", *fragments, value="reading")


def test_written_text_is_never_a_formula(tmp_path):
    texts = ["=1+1", "+a", "-b", "@c", " =d", "plain"]
    content = {"=name": texts, "kind": pd.Categorical(texts), "value": -1.5}
    write_csv(pd.DataFrame(content), tmp_path / "out.csv")
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["'=name", "kind", "value"]
    inert = ["'=1+1", "'+a", "'-b", "'@c", "' =d", "plain"]
    assert rows == [[cell, cell, "-1.5"] for cell in inert]


@given(
    values=arrays(float, (3, 4), elements=st.floats(allow_nan=False, allow_infinity=False)),
    locations=st.lists(st.floats(-1e6, 1e6), min_size=4, max_size=4, unique=True),
    label=st.from_regex(r"[a-zé漢][ ,;|\t\n\"'a-zé]{0,8}[a-z]", fullmatch=True),
    marks=st.sampled_from([",.", ";,", "\t.", "|."]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_is_written_is_read_back(tmp_path_factory, values, locations, label, marks, quoting):
    path = tmp_path_factory.mktemp("round") / "table.csv"
    numbers = [[repr(x).replace(".", marks[1]) for x in r] for r in [locations, *values.tolist()]]
    names = [["id", "label"], ["a", label], ["b", label], ["c", label]]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=marks[0], quoting=quoting)
        writer.writerows(a + b for a, b in zip(names, numbers, strict=True))
    data = read(path)
    assert_array_equal(data, values[:, np.argsort(locations)])
    assert_array_equal(data["feature"], sorted(locations))
    assert_array_equal(data["label"], [label] * 3)


@given(order=st.permutations(LONG.splitlines(keepends=True)[1:]))
def test_the_order_of_a_long_table_does_not_matter(tmp_path_factory, order):
    path = tmp_path_factory.mktemp("long") / "table.csv"
    write(path, LONG.splitlines(keepends=True)[0] + "".join(order))
    data = read(path, value="reading").sel(sample=["a", "b"], sensor=["MQ4", "MQ3"])
    assert_array_equal(data, [[[1, 2], [11, 12]], [[101, 102], [111, 112]]])


@given(
    start=st.integers(0, len(PLAIN)),
    length=st.integers(0, 30),
    insert=st.text(',;\t\n" .1e-x', max_size=4),
)
def test_any_damage_gives_numbers_or_a_message(tmp_path_factory, start, length, insert):
    path = tmp_path_factory.mktemp("damaged") / "table.csv"
    write(path, PLAIN[:start] + insert + PLAIN[start + length :])
    try:
        data = read(path)
    except InputError as error:
        assert "table.csv" in str(error)
    else:
        assert np.isfinite(data.dropna("feature", how="all")).all()
