import unicodedata

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from bayes_stpca.data.read import read
from tests.data.helpers import assert_refused, write


def trace(offset=0, times=(0, 1, 2, 3)):
    rows = (f"{time},{offset + i * i},{offset - i}\n" for i, time in enumerate(times))
    return "Time (s),NO2,CO\n" + "".join(rows)


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "a.csv", trace(10))
    write(tmp_path / "b.csv", trace(20))
    return tmp_path


def test_a_folder_a_pattern_and_a_list_agree(folder):
    write(folder / ".hidden.csv", "")
    for source in (folder, folder / "*.csv", [folder / "a.csv", folder / "b.csv"]):
        data = read(source)
        assert data.dims == ("sample", "sensor", "time")
        assert_array_equal(data.sel(sample="b"), [[20, 21, 24, 29], [20, 19, 18, 17]])


def test_sensors_are_matched_by_name(folder):
    write(folder / "b.csv", "co,time,no2\n5,0,1\n6,1,2\n7,2,3\n9,3,4\n")
    assert_array_equal(read(folder)[1], [[1, 2, 3, 4], [5, 6, 7, 9]])


def test_repeated_names_keep_their_folders(tmp_path):
    for name in ("apple", "pear"):
        write(tmp_path / name / "1.csv", trace())
    for source in (tmp_path, tmp_path / "*" / "*.csv"):
        data = read(source)
        assert_array_equal(data["sample"], ["apple/1", "pear/1"])
        assert_array_equal(data["folder"], ["apple", "pear"])
        assert "label" not in data.coords


@pytest.mark.parametrize("role", ["label", "group", "batch"])
def test_a_folder_takes_the_role_that_names_it(tmp_path, role):
    for name in ("x/a", "x/b", "y/c", "y/d"):
        write(tmp_path / "runs" / f"{name}.csv", trace())
    data = read(tmp_path / "runs", **{role: "Folder"})
    assert [name for name in ("label", "group", "batch") if name in data.coords] == [role]
    assert_array_equal(data[role], ["x", "x", "y", "y"])
    sheet = write(tmp_path / "ages.csv", "file,age\nd,4\nc,3\nb,2\na,1\n")
    data = read(tmp_path / "runs", sample_sheet=sheet, **{role: "folder"})
    assert_array_equal(data[role], ["x", "x", "y", "y"])
    assert_array_equal(data["age"], [1, 2, 3, 4])
    assert_array_equal(read(tmp_path / "runs", keep={"folder": "y"})["sample"], ["c", "d"])


def test_a_file_that_is_left_out_is_not_read(folder):
    write(folder / "c.csv", "time,NO2,CO\n0,broken")
    assert_refused(folder, "c.csv")
    assert_array_equal(read(folder, drop={"sample": ["c"]})["sample"], ["a", "b"])


def test_a_folder_of_other_endings_needs_a_pattern(tmp_path):
    write(tmp_path / "a.out", trace())
    assert_refused(tmp_path, "give a pattern", "*.out")
    assert read(tmp_path / "*.out").shape == (1, 2, 4)


def test_axes_within_half_a_step_are_equal(folder):
    write(folder / "b.csv", trace(20, [0.4, 0.6, 2.49, 3.1]))
    data = read(folder)
    assert_array_equal(data["time"], [0, 1, 2, 3])
    assert_array_equal(data[1, 0], [20, 21, 24, 29])


def test_other_axes_are_refused_unless_cropped(folder):
    write(folder / "b.csv", trace(20, [1, 2, 3, 4]))
    assert_refused(folder, "b.csv", "from 1 to 4", "a.csv", "from 0 to 3", "--crop")
    data = read(folder, crop={"time": (1, 3)})
    assert_array_equal(data[:, 0], [[11, 14, 19], [20, 21, 24]])


@pytest.mark.parametrize(
    ("content", "fragments"),
    [
        ("", ["is empty"]),
        (trace(20)[:-4], ["line 5"]),
        (trace(20).replace("\n1,", "\nn/a,"), ["line 3, column 1", "location is missing"]),
        (trace(20).replace("24", "error"), ["line 4, column 2", "'error'"]),
        (trace(20).replace("CO", "VOC"), ["NO2, VOC", "NO2, CO", "--columns"]),
    ],
)
def test_a_damaged_trace_is_named(folder, content, fragments):
    write(folder / "b.csv", content)
    assert_refused(folder, "b.csv", *fragments)


def test_a_temperature_called_t_is_a_sensor(tmp_path):
    data = read([write(tmp_path / "a.csv", "T,CO\n20,1\n22,2\n21,5\n")])
    assert_array_equal(data["sensor"], ["T", "CO"])


def test_a_sheet_is_joined_by_file_name(folder):
    rows = "Disease,File,Age\nwell,C:\\runs\\B.csv,41\nsick,a,35\nsick,absent.csv,50\n"
    data = read(folder, sample_sheet=write(folder / "labels.csv", rows), label="disease")
    assert_array_equal(data["sample"], ["a", "b"])
    assert_array_equal(data["label"], ["sick", "well"])
    assert_array_equal(data["age"], [35, 41])


def test_a_file_name_with_decomposed_accents_finds_its_row(tmp_path):
    write(tmp_path / unicodedata.normalize("NFD", "café.csv"), trace())
    sheet = write(tmp_path / "labels.csv", "file,label\ncafé.csv,sick\n")
    assert_array_equal(read(tmp_path, sample_sheet=sheet)["label"], ["sick"])


def test_a_sheet_labels_an_array_by_row_number(tmp_path):
    np.save(tmp_path / "x.npy", np.eye(2))
    sheet = write(tmp_path / "labels.csv", "id,label\n1,well\n0,sick\n")
    assert_array_equal(read(tmp_path / "x.npy", sample_sheet=sheet)["label"], ["sick", "well"])


@pytest.mark.parametrize(
    ("content", "fragments"),
    [
        ("file,label\na.csv,sick\n", ["no label for b"]),
        ("file,label\na,sick\nb,well\na.csv,well\n", ["line 4", "duplicate of line 2"]),
        ("Who,,Other\nfile,label,age\na,sick,1\nb,well,2\n", ["column 2", "no name"]),
        ("file,time\na,1\nb,2\n", ["'time'", "dimension"]),
    ],
)
def test_a_faulty_sheet_is_refused(folder, content, fragments):
    sheet = write(folder / "labels.csv", content)
    assert_refused(folder, "labels.csv", *fragments, sample_sheet=sheet)


def test_wrong_paths_and_options_are_explained(folder):
    assert_refused(folder / "absent.csv", "absent.csv", "does not exist")
    assert_refused([folder / "absent.csv"], "absent.csv", "cannot be read")
    assert_refused(folder, "absent.csv", "cannot be read", sample_sheet=folder / "absent.csv")
    assert_refused(folder, "--label", "--sample-sheet", label="disease")
    write(folder / "notes.txt", "measured on Monday")
    assert_refused(folder, "several kinds")
