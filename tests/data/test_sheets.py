"""A sample sheet joins on the right column, or is refused."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from bayes_stpca._errors import InputError
from bayes_stpca.data.describe import describe
from bayes_stpca.data.read import read
from tests.data.helpers import assert_refused, write

COUNT = 8
LABELS = [f"class {letter}" for letter in "abcdefgh"]


def spectra(folder, header="sample"):
    rows = "".join(f"{sample},{sample}.5,0.{sample}\n" for sample in range(1, COUNT + 1))
    return write(folder / "spectra.csv", f"{header},400,402\n{rows}")


@settings(max_examples=100)
@given(
    seed=st.integers(0, 2**32 - 1),
    header=st.sampled_from(["sample", "ID", "File", "code", "tube"]),
    decoys=st.lists(st.sampled_from(["run_order", "", "well", "age", "dose"]), unique=True),
    has_slip=st.booleans(),
)
def test_a_shuffled_sheet_with_decoys_gives_the_right_labels_or_a_refusal(
    tmp_path_factory, seed, header, decoys, has_slip
):
    generator = np.random.default_rng(seed)
    folder = tmp_path_factory.mktemp("sheet")
    ids = np.arange(1, COUNT + 1)
    columns = {header: np.where(has_slip & (ids == 3), 33, ids), "label": LABELS}
    for name in decoys:
        is_order = name not in ("age", "dose")
        columns[name] = generator.permutation(ids) if is_order else generator.integers(1, 12, COUNT)
    table = pd.DataFrame(columns).iloc[generator.permutation(COUNT)]
    order = sorted(generator.permutation(list(columns)).tolist(), key=bool)  # R's column is first.
    sheet = write(folder / "sheet.csv", table[order].to_csv(index=False))
    source = spectra(folder)
    try:
        data = read(source, sample_sheet=sheet)
    except InputError as error:
        if has_slip:
            return
        assert header in ("code", "tube") and "--id" in str(error)
        data = read(source, sample_sheet=sheet, id=header)
    assert not has_slip
    assert_array_equal(data["label"], LABELS)
    assert any(f"joined on its column {header!r}" in line for line in describe(data))


def test_the_header_of_the_ids_settles_a_tie_of_two_such_names(tmp_path):
    rows = [f"{COUNT - row},{row + 1},{label}\n" for row, label in enumerate(LABELS)]
    sheet = write(tmp_path / "sheet.csv", "id,sample,label\n" + "".join(rows))
    assert_array_equal(read(spectra(tmp_path), sample_sheet=sheet)["label"], LABELS)
    assert_refused(spectra(tmp_path, "file"), "'id'", "'sample'", "--id", sample_sheet=sheet)


def test_a_run_order_does_not_stand_in_for_ids_that_do_not_match(tmp_path):
    rows = [f"{COUNT - row},S{row + 1},{label}\n" for row, label in enumerate(LABELS)]
    sheet = write(tmp_path / "sheet.csv", "run order,sample,label\n" + "".join(rows))
    assert_refused(spectra(tmp_path), "'run order'", "'sample'", "--id", sample_sheet=sheet)


def test_ids_match_in_any_format_and_a_sample_without_a_row_can_be_dropped(tmp_path):
    rows = [f"{row + 1:03},{label}\n" for row, label in enumerate(LABELS[:-1])]
    sheet = write(tmp_path / "sheet.csv", "sample,label\n" + "".join(rows))
    assert_refused(spectra(tmp_path), "no label for 8", "--drop", sample_sheet=sheet)
    data = read(spectra(tmp_path), sample_sheet=sheet, drop={"sample": [8]})
    assert_array_equal(data["label"], LABELS[:-1])


@pytest.mark.parametrize(
    ("content", "groups"),
    [
        ("subject,label\np3,well\np1,ill\np2,ill\n", ["p1", "p1", "p2", "p2", "p3", "p3"]),
        ("folder,label\nwell/p3,well\nill/p1,ill\nill/p2,ill\n", np.repeat(range(3), 2)),
        ("folder,label\nill,ill\nwell,well\n", None),
    ],
)
def test_a_sheet_names_folders_at_any_depth(tmp_path, content, groups):
    for folder in ("ill/p1", "ill/p2", "well/p3"):
        for run in (1, 2):
            write(tmp_path / "runs" / folder / f"{run}.csv", f"time,CO\n0,{run}\n1,2\n")
    data = read(tmp_path / "runs", sample_sheet=write(tmp_path / "sheet.csv", content))
    assert_array_equal(data["label"], ["ill"] * 4 + ["well"] * 2)
    if groups is None:
        assert "group" not in data.coords
    else:
        assert_array_equal(pd.factorize(data["group"].values)[0], pd.factorize(np.array(groups))[0])
