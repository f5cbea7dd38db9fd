import re
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayes_stpca.data.read import read
from tests.data.helpers import assert_refused, write

mwtab = pytest.importorskip("mwtab")

METABOLITES = """#METABOLOMICS WORKBENCH STUDY_ID:ST999902 ANALYSIS_ID:AN999902
VERSION\t1
#SUBJECT_SAMPLE_FACTORS:\tSUBJECT(optional)[tab]SAMPLE[tab]FACTORS
SUBJECT_SAMPLE_FACTORS\tp2\tc\tDiet:rich | Site:north\tAge=41.5
SUBJECT_SAMPLE_FACTORS\tp1\ta\tDiet:Poor | Site:north\tAge=30.5
SUBJECT_SAMPLE_FACTORS\tp1\tb\tDiet:poor | Site:south\tAge=30.75
SUBJECT_SAMPLE_FACTORS\tp3\tunmeasured\tDiet:rich | Site:south\t
#MS_METABOLITE_DATA
MS_METABOLITE_DATA:UNITS\tuM
MS_METABOLITE_DATA_START
Samples\ta\tb\tc
Factors\tDiet:Poor | Site:north\tDiet:poor | Site:south\tDiet:rich | Site:north
alanine\t1.5\t2.5\t3.25
citrate\t<0.4\t0.7\t0.9
urea\t8.5\t7.5\t6.25
MS_METABOLITE_DATA_END
#END
"""


def test_bins_lie_at_their_midpoints(shared):
    data = read(shared / "failing/studies/workbench.txt", label="Diagnosis")
    assert_allclose(data["ppm"], [1.02, 1.06, 1.1, 1.14, 1.19, 1.24, 1.28, 1.33, 1.38, 1.42])
    assert_array_equal(data["sample"], [f"s{number:02}" for number in range(1, 13)])
    assert_array_equal(data["label"], 6 * ["control"] + 6 * ["case"])
    assert_array_equal(data[0, :2], [4.7441, 4.9112])


@pytest.mark.parametrize("form", ["mwtab", "json"])
def test_factors_are_joined_by_name_and_read_as_any_column(tmp_path, form):
    text = METABOLITES
    if form == "json":
        study = mwtab.mwtab.MWTabFile("made up")
        study.read_from_str(text)
        text = study.writestr("json")
    data = read(write(tmp_path / f"study.{form}", text), label="Diet", group="subject")
    assert_array_equal(data, [[1.5, 0.4, 8.5], [2.5, 0.7, 7.5], [3.25, 0.9, 6.25]])
    assert_array_equal(data["feature"], ["alanine", "citrate", "urea"])
    assert_array_equal(np.strings.lower(data["label"].values), ["poor", "poor", "rich"])
    assert len(set(data["label"].values)) == 2
    assert_array_equal(data["group"], ["p1", "p1", "p2"])
    assert_array_equal(data["age"], [30.5, 30.75, 41.5])
    assert data["censored"][0, 1] == -1
    assert data.attrs["units"] == "uM"


def test_an_empty_cell_is_a_gap(tmp_path):
    path = write(tmp_path / "study.txt", METABOLITES.replace("\t6.25", ""))
    assert_refused(path, "sample c", "urea", "--missing")
    assert np.isnan(read(path, missing=True)[2, 2])


@pytest.mark.parametrize(
    ("text", "fragment"),
    [
        (METABOLITES[: METABOLITES.index("urea")], "truncated"),
        (METABOLITES[: METABOLITES.index("#MS_")], "without a block of measurements"),
        (METABOLITES.replace("\t6.25", "\t6.25\t1"), "more values than there are samples"),
        (METABOLITES.replace("Samples\ta\tb", "Samples\ta\ta"), "sample a twice"),
        (METABOLITES.replace("\tp1\tb", "\tp1\tB2"), "no factors for b"),
        (METABOLITES.replace("unmeasured", "a"), "two sets of factors"),
        (re.sub("Factors.*\n", "", METABOLITES).replace("unmeasured", "2.5"), "every row"),
    ],
)
def test_a_faulty_file_is_refused(tmp_path, text, fragment):
    assert_refused(write(tmp_path / "study.txt", text), fragment)


def test_the_extra_is_named_where_it_is_missing(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mwtab.mwtab", None)
    assert_refused(write(tmp_path / "study.txt", METABOLITES), "mwTab", "bayes-stpca[mwtab]")
