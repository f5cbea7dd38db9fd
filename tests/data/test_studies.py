"""Studies as laboratories keep them, from the files that once were misread or refused."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from bayes_stpca._errors import InputError
from bayes_stpca.data.artefacts import artefacts
from bayes_stpca.data.columns import as_times, find_column, holds_numbers
from bayes_stpca.data.describe import describe
from bayes_stpca.data.features import labelled
from bayes_stpca.data.matching import match
from bayes_stpca.data.observations import Observations
from bayes_stpca.data.read import read
from tests.data.helpers import assert_refused, write

HALVES = ["control"] * 6 + ["case"] * 6


@pytest.fixture
def studies(shared):
    return shared / "failing" / "studies"


@pytest.fixture
def failing(shared):
    return shared / "failing"


def observe(data):
    return Observations.of(labelled(data), center=True, scale=None)


@pytest.mark.parametrize(
    ("file", "header", "levels"),
    [
        ("labels/label_case.csv", "label", ["ill", "well"]),
        ("labels/group_case.csv", "group", ["P 3", "P1", "P2"]),
        ("labels/label_1_1.0.csv", "label", ["0", "1"]),
        ("labels/label_unknown.csv", "label", ["", "ill", "well"]),
        ("labels/label_none.csv", "label", ["drug", "none"]),
        ("labels/patient_id.csv", "group", ["P0", "P1", "P2", "P3"]),
        ("labels/new_blank_label.csv", "label", [""]),
        ("formats/label_none.csv", "label", ["high", "low", "none"]),
        ("formats/label_null.csv", "label", ["Null", "WT"]),
        ("formats/label_sodium.csv", "label", ["K", "Na"]),
        ("studies/unlabelled.csv", "label", ["", "case", "control"]),
        ("studies/unlabelled_na.csv", "diagnosis", ["", "case", "control"]),
    ],
)
def test_the_levels_are_those_that_were_meant(failing, file, header, levels):
    assert_array_equal(np.unique(find_column(read(failing / file), header)), levels)


@pytest.mark.parametrize(
    ("file", "header", "label", "first"),
    [
        ("label_number.csv", "glucose", "glucose", 52),
        ("label_number_distinct.csv", "glucose", "glucose", 51.693),
        ("target_number.csv", "target", None, 1.5),
        ("drift_index.csv", "index", None, 1001),
    ],
)
def test_a_number_stays_a_number(failing, file, header, label, first):
    column = find_column(read(failing / "labels" / file, label=label), header)
    assert holds_numbers(column)
    assert column[0] == first


def test_dates_and_ages(failing):
    data = read(failing / "labels" / "dates_age.csv")
    assert_array_equal(np.diff(as_times(find_column(data, "Date"))), 1)
    with pytest.raises(InputError, match="'>89'"):
        find_column(data, "age")
    assert_array_equal(
        np.diff(as_times(read(failing / "formats" / "date_compact.csv").date))[:3], 1
    )
    path = failing / "labels" / "dates_ddmmyyyy.csv"
    with pytest.raises(InputError, match="ambiguous"):
        as_times(read(path)["date"])
    assert_array_equal(np.diff(as_times(read(path, dates="dmy")["date"]))[:4], [1, 1, 1, 27])
    ages = read(failing / "labels" / "age_missing_value.csv", missing=[-999])["age"]
    assert_array_equal(ages[:3], [34, 41, np.nan])


def test_a_control_character_is_spelled_out(failing):
    text = "\n".join(describe(read(failing / "labels" / "label_escape.csv")))
    assert "\x1b" not in text
    assert r"ill\x1b[31m" in text


def test_files_must_hold_measurements_of_one_kind(failing, tmp_path):
    assert_refused(
        failing / "formats" / "mixed_yunits", "in transmittance, but a.jdx in absorbance"
    )
    assert_refused([failing / "labels" / "spectrum_empty.csv"])
    assert_refused([write(tmp_path / "a.csv", "nm,absorbance\n400,\n401,\n410,\n450,\n")])


def test_long_tables_of_elements_and_of_times(failing):
    elements = read(failing / "formats" / "long_sodium.csv", value="reading")["element"]
    assert_array_equal(elements, ["Na", "K", "Ca"])
    times = read(failing / "formats" / "long_times.csv", value="reading")["time"]
    assert_array_equal(times, [0, 1, 4])


@pytest.mark.parametrize("sheet", ["sheet.csv", "sheet_R.csv"])
def test_a_sheet_is_not_joined_on_its_run_order(studies, sheet):
    folder = studies / "sheet_wrong_column"
    assert_array_equal(read(folder / "spectra.csv", sample_sheet=folder / sheet)["label"], HALVES)


@pytest.mark.parametrize(
    ("sheet", "pattern", "runs"),
    [("files.csv", "*.txt", 3), ("subjects.csv", "*.txt", 3), ("subjects.csv", "*0002.txt", 1)],
)
def test_a_folder_for_each_subject(studies, sheet, pattern, runs):
    folder = studies / "lonestar"
    data = read(folder / "scans" / "*" / pattern, sample_sheet=folder / sheet)
    assert data.shape == (4 * runs, 2, 6, 20)
    assert_array_equal(data["label"], np.repeat(["control", "case"], 2 * runs))
    subjects = ["010320 V11", "020320 V12", "030320 V13", "040320 V14"]
    assert_array_equal(data["group"], np.repeat(subjects, runs))


@pytest.mark.parametrize("source", ["folder_per_class", "folder_per_class/*/*.csv"])
@pytest.mark.parametrize("label", [None, "folder"])
def test_a_folder_for_each_class(studies, source, label):
    data = read(studies / source, label=label).sortby("sample")
    assert data.shape == (12, 10)
    assert_array_equal(data["label"], HALVES)


def test_qc_samples_and_blanks_are_pointed_out(studies):
    path = studies / "qc_blanks.csv"
    assert any("--drop label=QC,blank" in note for note in artefacts(read(path)))
    data = read(path, drop={"label": ["QC", "blank"]})
    assert len(data) == 16
    assert not any("QC" in note for note in artefacts(data))


def test_samples_in_columns(studies):
    oils = read(studies / "several_header_rows.csv", transpose=True)
    assert oils.shape == (6, 8)
    assert_array_equal(oils["oil"], [1, 1, 2, 2, 3, 3])
    assert_array_equal(oils["code"], [1, 1, 1, 1, 2, 2])
    assert_array_equal(oils["line_3"], ["Crete"] * 4 + ["Umbria"] * 2)

    assert_refused(studies / "label_row.csv", "--transpose")
    classes = read(studies / "label_row.csv", transpose=True)
    assert classes.shape == (12, 10)
    assert_array_equal(classes["label"], ["0"] * 6 + ["1"] * 6)

    assert_refused(studies / "bin_ranges.tsv", "--transpose")
    bins = read(studies / "bin_ranges.tsv", transpose=True)["bin_range"]
    assert_array_equal(bins, [1.02, 1.06, 1.10, 1.14, 1.19, 1.24, 1.28, 1.33, 1.38, 1.42])
    assert bins.attrs == {"units": "ppm"}


def test_sensors_in_one_row(studies):
    data = read(studies / "sensors_side_by_side.csv")
    assert data.shape == (12, 3, 12)
    assert data.sel(sample="s01", sensor="W5S", time=1) == 4.9948

    path = studies / "sensors_end_to_end.csv"
    assert any("--sensors 3" in note for note in artefacts(read(path, header=0, label="1")))
    data = read(path, header=0, label="1", sensors=3)
    assert data.shape == (12, 3, 8)
    assert data[0, 1, 0] == 5.0343


def test_cells_under_a_limit(studies):
    path = studies / "below_limit.csv"
    assert_refused(path, "detection limit", "--limits")
    gaps = read(path, missing=["<LOD"])
    assert any("44 of 44 are in control" in note for note in artefacts(gaps))
    shuffled = gaps.assign_coords(label=("sample", np.repeat(["x", "y"], len(gaps) // 2)))
    assert not any("go with the label" in note for note in artefacts(shuffled))
    data = read(path, limits=(1.3, None))
    assert_array_equal(data.values[np.isnan(gaps.values)], 1.3)
    assert_array_equal(data["censored"].values[np.isnan(gaps.values)], -1)


def test_new_samples(studies, failing):
    folder = studies / "new_samples"
    training = observe(read(folder / "training.csv"))
    row = match(read(folder / "blank_label.csv"), training)
    spectrum = folder / "one_spectrum.csv"
    assert_array_equal(match(read([spectrum]), training), row)
    assert_array_equal(match(read(spectrum, transpose=True), training), row)

    folder = failing / "labels"
    training = observe(read(folder / "train_nm.csv", missing=True))
    with pytest.raises(InputError, match="in cm-1, but the training data in nm"):
        match(read(folder / "new_cm-1.csv", missing=True), training)
    training = observe(read(folder / "train.csv"))
    with pytest.raises(InputError, match=r"with missing=True \(--missing\) to"):
        match(read(folder / "new_short.csv", resample=True), training)
    short = match(read(folder / "new_short.csv", missing=True), training)
    assert_array_equal(short.isnull().sum("sample"), [0] * 23 + [len(short)])
