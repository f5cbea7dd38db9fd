"""Cells such as <0.45 and <LOD, from the file to a labelled array."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from bayes_stpca.data.describe import describe
from bayes_stpca.data.features import labelled
from bayes_stpca.data.read import read
from tests.data.helpers import assert_refused, write

CELLS = pd.DataFrame(
    [["<0.45", "2.5", "3"], ["1.5", "> 1000", "≤0.2"]], pd.Index(["a", "b"], name="id"), [3, 2, 1]
)
VALUES = [[3, 2.5, 0.45], [0.2, 1000, 1.5]]
SIDES = [[0, 0, -1], [-1, 1, 0]]


def wide(folder):
    return read(write(folder / "a.csv", CELLS.to_csv()))


def with_decimal_commas(folder):
    return read(write(folder / "a.csv", CELLS.to_csv(sep=";").replace(".", ",")))


def turned(folder):
    return read(write(folder / "a.csv", CELLS.T.to_csv(index_label="nm")), transpose=True)


def long(folder):
    rows = CELLS.rename_axis(columns="nm").stack().rename("value")
    return read(write(folder / "a.csv", rows.to_csv()), value="value")


def traces(folder):
    for name, row in CELLS.iterrows():
        write(folder / f"{name}.csv", row.rename("signal").to_csv(index_label="nm"))
    return read(folder)


def data_frame(_):
    return labelled(CELLS)


@pytest.mark.parametrize("route", [wide, with_decimal_commas, turned, long, traces, data_frame])
def test_a_bound_needs_no_option(tmp_path, route):
    data = route(tmp_path)
    for array in (data, labelled(data), labelled(data, [1.0, 2.0, 3.0])):
        assert_array_equal(array, VALUES)
        assert_array_equal(array["censored"], SIDES)
        assert array["censored"].dtype == np.int8
    assert "censored below: 2 cells (33.3%) in 2 samples, at limits from 0.2 to 0.45" in describe(
        data
    )
    assert "censored above: 1 cell (16.7%) in 1 sample, at 1000" in describe(data)


@pytest.mark.parametrize("word", ["<LOD", "< loq", "n.d.", "ND", "BDL"])
def test_a_bound_in_words_needs_the_limit(tmp_path, word):
    path = write(tmp_path / "a.csv", f"id,zinc,lead,tin\na,{word},0.1,2.5\nb,1.5,>ULOQ,<0.7\n")
    assert_refused(path, "line 2", repr(word), "detection limit", "lower of limits=")
    assert_refused(path, "line 3", "upper of limits=", limits=(0.3, None))
    data = read(path, limits=(0.3, 9))
    assert_array_equal(data, [[0.3, 0.3, 2.5], [1.5, 9, 0.7]])
    assert_array_equal(data["censored"], [[-1, -1, 0], [0, 1, -1]])


def test_bounds_among_the_samples_columns_censor_nothing(tmp_path):
    text = "id,age,censored,zinc,lead\na,<50,yes,1.5,2\nb,>50,no,2.5,{}\n"
    data = read(write(tmp_path / "a.csv", text.format(3.5)))
    assert_array_equal(data["age"], ["<50", ">50"])
    assert "censored" not in data.coords
    data = read(write(tmp_path / "a.csv", text.format("<1")))
    assert_array_equal(data["censored"], [[0, 0], [0, -1]])


def test_a_location_cannot_be_a_bound(tmp_path):
    path = write(tmp_path / "a.csv", "id,t,v\na,<1,1.5\na,2,2.5\n")
    assert_refused(path, "'<1' is not a number", value="v")
