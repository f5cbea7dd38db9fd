"""What `assess` says of a fit, also when one of its steps fails."""

import math

import numpy as np
import pandas as pd
import pytest

import bayes_stpca as bs
from bayes_stpca.assessment import answers, remarks
from bayes_stpca.assessment import assess as assessing
from bayes_stpca.assessment.methods_paragraph import methods_paragraph
from bayes_stpca.assessment.steps import Steps
from bayes_stpca.assessment.verdicts import Answer, trust
from tests.cases import traces
from tests.planted import planted
from tests.report.helpers import Page, quick_fit

FITS = Answer("Does the model fit?", True, "Yes.")


@pytest.fixture(scope="module")
def effects():
    return bs.compare_effects(planted(), progress=False)


@pytest.mark.parametrize(
    ("factor", "words"),
    [
        (1e300, "Decisive for (Bayes factor 10^300)"),
        (25, "Strong for (Bayes factor 25)"),
        (2, "Open (Bayes factor 2)"),
        (0.05, "Strong against (Bayes factor 0.05)"),
        (math.nan, "Cannot be tested"),
    ],
)
def test_a_term_s_row_follows_its_bayes_factor(factor, words):
    row = {"effect": "label", "log_bayes_factor": math.log(factor), "reliable": True}
    regions = answers.shown_regions(planted().regions("label").assign(effect="label"), row)
    answer = answers.term_answer(planted(), row, regions, None)
    assert answer.evidence == words
    assert answer.place.startswith("time ") == (factor > 3)


def test_a_spoilt_effect_is_not_trusted(effects):
    spoilt = effects.assign(reliable=[False, True], note=["It is confounded.", ""])
    answer = trust(planted(), spoilt, ["label"], FITS, {})
    assert (answer.passed, answer.sentence) == (False, "Not those on label.")
    assert answer.details == ("label: It is confounded.",)


@pytest.mark.parametrize(
    ("passed", "is_minor", "opening"),
    [
        (True, False, "Yes"),
        (False, True, "Yes"),
        (False, False, "With care"),
        (None, False, "With care"),
    ],
)
def test_only_a_model_that_was_checked_and_fits_is_trusted(exact, passed, is_minor, opening):
    verdict = FITS._replace(passed=passed, is_minor=is_minor)
    assert trust(exact, None, [], verdict, {}).sentence.startswith(opening)


def test_failed_steps_run_once_and_cost_neither_the_report_nor_its_honesty(monkeypatch, tmp_path):
    calls = []

    def fail(*_, **__):
        calls.append(1)
        raise RuntimeError("planted")

    monkeypatch.setattr(assessing, "check_model", fail)
    monkeypatch.setattr(assessing, "compare_effects", fail)
    with pytest.warns(UserWarning, match="failed, and is left out. RuntimeError: planted"):
        page = Page(bs.write_report(planted(), tmp_path / "report.html"))
    assert len(calls) == 2
    assert "No. There is no evidence to judge by." in page.text
    assert "Not checked. RuntimeError: planted" in page.text


def test_a_batch_behind_a_component_is_named_though_the_fit_lacks_it():
    data = traces().assign_coords(day=("sample", ["early"] * 6 + ["late"] * 6))
    assert remarks.on_unmodelled_columns(quick_fit(data), data) == []
    moved = data + 30 * (data["day"] == "late") * np.cos(data["time"])
    (sentence,) = remarks.on_unmodelled_columns(quick_fit(moved.drop_vars("day")), moved)
    assert "day accounts for 100% of component 0" in sentence


def test_the_methods_paragraph_is_true_of_its_run(exact):
    checks = pd.DataFrame({"passed": [True, False], "matters": False, "factor": 1.0, "advice": ""})
    plain = methods_paragraph(assessing.assess(exact, Steps(), checks=checks))
    for words in ("12 samples of 30", "2 components", "Matérn 3/2", "No-U-Turn", "passed 1 of 2"):
        assert words in plain
    assert f"bayes-stpca {bs.__version__}" in plain
    assert not any(words in plain for words in ("Bayes factor", "folds", "transformed", "chosen"))

    prepared = quick_fit(bs.prepare(traces(), normalise="snv"))
    other = methods_paragraph(assessing.assess(prepared, Steps(), checks=checks))
    assert "normalised by" in other and "laplace" in other and "R-hat" not in other
