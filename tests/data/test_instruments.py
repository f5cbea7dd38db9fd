"""Small files written here in the instruments' layouts, whole and damaged."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayes_stpca.data.read import read
from tests.data.helpers import assert_refused, write
from tests.data.instruments import CURRENT, FILES, gcims, ionvision, lines, lonestar, mccims


@pytest.mark.parametrize("name", FILES)
def test_values_keep_their_order(tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name])
    assert_array_equal(read(tmp_path / name).values.ravel(), CURRENT.ravel())


@pytest.mark.parametrize("missing_bytes", [6, 25, 60])
@pytest.mark.parametrize("name", FILES)
def test_a_truncated_file_is_refused(tmp_path, name, missing_bytes):
    (tmp_path / name).write_bytes(FILES[name][:-missing_bytes])
    assert_refused(tmp_path / name, name, "truncated")


@pytest.mark.parametrize("name", FILES)
def test_an_empty_file_is_refused(tmp_path, name):
    assert_refused(write(tmp_path / name, ""), name)


@pytest.mark.parametrize(
    ("name", "mark", "line_end", "encoding"),
    [("export_matrix_0002.txt", ".", "\n", "utf-8"), ("run.asc", ",", "\r\n", "cp1252")],
)
def test_lonestar_at_full_size(tmp_path, name, mark, line_end, encoding):
    current = np.random.default_rng(0).normal(size=(2, 51, 512)).round(4)
    text = lonestar(current)
    assert text.splitlines()[116:219:52] == [*lines(current[0, :1]), *lines(current[1, :1])]
    text = text.replace(".", mark).replace("\n", line_end)
    data = read(write(tmp_path / name, text, encoding))
    assert data.dims == ("sample", "polarity", "dispersion_field", "compensation_voltage")
    assert_array_equal(data[0], current)
    assert_allclose(data["dispersion_field"], np.arange(0, 101, 2))
    assert_array_equal(data["compensation_voltage"][[0, -1]], [-6, 6])


def test_numbers_in_a_lonestar_header_are_no_matrices(tmp_path):
    path = write(tmp_path / "run.asc", "// Flow\n1\t2\n// Pressure\n3\t4\n")
    assert_refused(path, "run.asc", "line 4", "truncated")


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"DataValid": False}, "DataValid"), ({"DataPoints": 16}, "12 points"), ({"Usv": []}, "Usv")],
)
def test_an_unusable_ionvision_scan_is_refused(tmp_path, change, cause):
    assert_refused(write(tmp_path / "scan.json", ionvision(**change)), "scan.json", cause)


def test_a_table_option_is_not_ignored(tmp_path):
    assert_refused(write(tmp_path / "scan.json", ionvision()), "--columns", columns="1-2")


def test_scans_with_other_settings_do_not_stack(tmp_path):
    write(tmp_path / "a.json", ionvision(Vb=[-6] * 12, PW=[220] * 12))
    write(tmp_path / "b.json", ionvision(Vb=[-6] * 12, PW=[220] * 12))
    assert len(read(tmp_path)) == 2
    write(tmp_path / "c.json", ionvision(Vb=[-6] * 12, PW=[180] * 12))
    assert_refused(tmp_path, "c.json", "PW 180", "a.json", "PW 220")


def test_deeply_nested_json_is_no_scan(tmp_path):
    assert_refused(write(tmp_path / "scan.json", "[" * 100_000), "no IonVision scan")


def test_the_units_in_a_gcims_header_count(tmp_path):
    content = gcims().replace(b"30 [ms]", b"0.03 [s]").replace(b"150 [kHz]", b"150000 [Hz]")
    (tmp_path / "run.mea").write_bytes(content)
    data = read(tmp_path / "run.mea")
    assert_allclose([data["retention_time"][1], data["drift_time"][1]], [0.39, 1 / 150])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"count = 6", b"count = " + b"9" * 400),
        (b"count = 6", b"count = 999999999999"),
        (b"6\nChunk sample count = 4", b"0\nChunk sample count = 999999999999"),
        (b"150 [kHz]", b"0 [kHz]"),
        (b"[ms]", b"[fortnights]"),
    ],
    ids=["endless", "huge", "empty and huge", "no rate", "unknown unit"],
)
def test_an_impossible_gcims_header_is_refused(tmp_path, old, new):
    (tmp_path / "run.mea").write_bytes(gcims().replace(old, new)[: -48 if b"0\n" in new else None])
    assert_refused(tmp_path / "run.mea", "run.mea", "damaged")


@pytest.mark.parametrize("separator", [",", ";"])
def test_vocan_writes_its_header_with_spaces(tmp_path, separator):
    text = mccims().replace("number_of", "no._of").replace("_", " ")
    text = text.replace(",", ";").replace("0.", "0,") if separator == ";" else text
    assert_array_equal(read(write(tmp_path / "a.csv", text)).values.ravel(), CURRENT.ravel())
    assert_refused(write(tmp_path / "a.csv", text[: text.rindex("\n", 0, -1)]), "ends early")
