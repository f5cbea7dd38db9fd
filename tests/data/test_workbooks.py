import re
import zipfile

import openpyxl
import pytest
from numpy.testing import assert_array_equal

from bayes_stpca.data.read import read
from tests.data.helpers import assert_refused


def workbook(path, *rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("cell", ["#DIV/0!", "#N/A", "=C2*2"])
def test_errors_and_formulas_without_values_are_not_missing_cells(tmp_path, cell):
    path = tmp_path / "x.xlsx"
    workbook(path, ["id", "CO", "NO2"], ["a", cell, 0.5], ["b", cell, 1.5])
    assert_refused(path, "row 2, column 2", cell, "recalculate")
    assert_array_equal(read(path, columns="NO2"), [[0.5], [1.5]])
    workbook(path, ["id", "group", "NO2"], ["a", "x", 0.5], ["b", cell, 1.5])
    assert_refused(path, "row 3, column 2", cell)


def rewritten(path, *replacements):
    """A copy of a workbook, with each pattern replaced in all its parts."""
    copy = path.with_stem("copy")
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(copy, "w") as saved:
        for name in source.namelist():
            content = source.read(name)
            for pattern, replacement in replacements:
                content = re.sub(pattern, replacement, content)
            saved.writestr(name, content)
    return copy


NO_VALUE = rb"<v ?/>|<v></v>"


def test_a_formula_gives_its_saved_value(tmp_path):
    bare = workbook(tmp_path / "bare.xlsx", ["id", "CO", "NO2"], ["a", "=C2*5", 0.5])
    assert_array_equal(read(rewritten(bare, (NO_VALUE, b"<v>2.5</v>"))), [[2.5, 0.5]])


def test_a_zero_is_a_formulas_value_only_once_it_has_been_computed(tmp_path):
    bare = workbook(tmp_path / "bare.xlsx", ["id", "CO", "NO2"], ["a", "=C2*5", 0])
    zero = (NO_VALUE, b"<v>0</v>")
    assert_refused(rewritten(bare, zero), "row 2, column 2", "=C2*5", "recalculate")
    assert_array_equal(read(rewritten(bare, zero, (rb' fullCalcOnLoad="1"', b""))), [[0, 0]])


def test_xlsxwriters_formulas_are_refused(shared):
    path = shared / "failing/formats/xlsxwriter_formulas.xlsx"
    assert_refused(path, "row 2, column 4", "=B2+C2", "recalculate")


@pytest.mark.parametrize("name", ["empty_fill.xlsx", "strict_open_xml.xlsx"])
def test_what_excel_opens_is_read(shared, name):
    path = shared / "failing/formats" / name
    with zipfile.ZipFile(path) as archive:
        numbers = re.findall(rb"<v>(0\.\d+)</v>", archive.read("xl/worksheets/sheet1.xml"))
    data = read(path)
    assert_array_equal(data.values.ravel(), list(map(float, numbers)))
    assert_array_equal(data["feature"], [400, 402, 404])


def test_styles_that_cannot_be_read_are_refused(tmp_path):
    path = workbook(tmp_path / "x.xlsx", ["id", "CO"], ["a", 0.5])
    assert_refused(rewritten(path, (rb"<font>", b'<font odd="1">')), "save it again")
