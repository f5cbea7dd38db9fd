"""`bs.analyse` and the `Analysis` that it returns."""

import dataclasses
import math
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayes_stpca as bs
from bayes_stpca.analysis import files
from bayes_stpca.analysis.folder import Folder
from tests.planted import MODEL, study
from tests.report.helpers import Page


def quickly(data, model=MODEL, **options):
    return bs.analyse(data, model=model, method="laplace", progress=False, **options)


@pytest.fixture(scope="module")
def analysis():
    return quickly(study(), seed=3)


@pytest.fixture(scope="module")
def folder(analysis, tmp_path_factory):
    return analysis.save(tmp_path_factory.mktemp("analysis") / "new" / "out")


def test_it_holds_the_answer_and_cannot_be_changed(analysis):
    assert analysis.reliable and analysis.problems == [] and analysis.choice is None
    pd.testing.assert_frame_equal(
        analysis.effects, bs.compare_effects(analysis.fit, seed=3, progress=False)
    )
    regions = analysis.regions[analysis.regions["effect"] == "label"].drop(columns="effect")
    pd.testing.assert_frame_equal(regions, analysis.fit.regions("label"))
    assert analysis.validation.name == "label"
    assert all(finding in str(analysis) for finding in analysis.findings)
    with pytest.raises(dataclasses.FrozenInstanceError):
        analysis.effects = None


def test_it_saves_what_the_command_writes_and_overwrites_nothing(analysis, folder):
    names = set(files.ANALYSIS_FILES) - {files.PREDICTIONS}
    assert {path.name for path in folder.iterdir()} == names
    with pytest.raises(bs.InputError, match="force=True"):
        analysis.save(folder)


def test_the_report_opens_with_the_answer(analysis, folder):
    page = Page(folder / "report.html")
    assert {"portrait", "validation-0", "validation-1", "effect-0", "shares"} <= page.figures
    label = analysis.answers[0]
    assert label.evidence.startswith("Decisive for") and label.size.startswith("ill less well: ")
    order = [label.evidence, label.place, label.size, label.prediction, "be trusted?"]
    order += [*analysis.findings, "sampler work?", "Map of label", "as read", "We analysed 36"]
    positions = [page.text.index(words) for words in order]
    assert positions == sorted(positions)
    assert "not shown" not in page.text


def test_the_report_s_script_gives_the_report_s_numbers(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.link(folder / "fit.nc", "fit.nc")
    first = Page(folder / "report.html")
    exec(first.code, {})
    again = Page(Path("report.html"))

    def results(page):
        return page.text[: page.text.index("The data as read")]

    assert len(re.findall(r"\d+\.\d+", results(first))) > 50
    assert results(again) == results(first)


def test_a_confounded_study_is_not_reliable():
    data = study()
    days = np.where(data["label"] == "ill", "Monday", "Tuesday")
    model = dataclasses.replace(MODEL, effects=["label"], effect_variance=1.0)
    confounded = quickly(data.assign_coords(batch=("sample", days)), model)
    assert confounded.fit.reliable and not confounded.reliable
    assert confounded.problems[0].startswith("label: ") and "batch" in confounded.problems[0]
    assert "Decisive" not in confounded.answers[0].evidence


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"method": "vb"}, "method must be"),
        ({"components": 0}, "at least 1"),
        ({"model": MODEL, "components": 3}, "give only one"),
        ({"model": "stpca"}, "A model such as"),
        ({"effects": ["sex"]}, "no coordinate 'sex'"),
        ({"carry": ["sex"]}, "no coordinate 'sex'"),
    ],
)
def test_bad_arguments_are_refused(options, words):
    with pytest.raises(bs.InputError, match=words):
        bs.analyse(study(), progress=False, **options)


def test_a_fit_that_the_folder_cannot_take_is_saved_elsewhere(analysis, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with Folder(tmp_path / "out", files.RUN_FILES) as out:
        out.path.rename(tmp_path / "unplugged")
        with pytest.raises(OSError, match="to finish from it"):
            files.keep_fit(analysis.fit, out)
    (rescued,) = tmp_path.glob("bayes-stpca-*/fit.nc")
    assert bs.load(rescued).model == analysis.fit.model


def with_defaults(shared, name, **options):
    analysis = bs.analyse(bs.read(shared / "failing" / f"{name}.csv"), progress=False, **options)
    assert analysis.fit.is_exact and analysis.fit.reliable and not analysis.failures
    return analysis, analysis.effects["log_bayes_factor"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "place", "size"),
    [("one_peak", 60, 1.0), ("other_peaks", 60, 3.7), ("paired", 465, 0.56)],
)
def test_the_one_peak_that_differs_is_found(shared, name, place, size):
    analysis, log_factors = with_defaults(shared, f"studies/{name}")
    assert analysis.reliable and log_factors["label"] > math.log(50)
    (region,) = analysis.regions.to_dict("records")
    assert region["feature_from"] <= place <= region["feature_to"]
    assert abs(region["difference"]) == pytest.approx(size, rel=0.1)


@pytest.mark.slow
def test_a_larger_spread_is_no_shift(shared):
    analysis, log_factors = with_defaults(shared, "studies/unequal_spread")
    assert log_factors["label"] < math.log(10)
    assert "larger spread" in " ".join(analysis.findings)


@pytest.mark.slow
def test_an_interaction_is_decisive(shared):
    terms = ["treatment", "visit", "treatment:visit"]
    analysis, log_factors = with_defaults(shared, "studies/interaction", effects=terms)
    assert log_factors["treatment:visit"] > math.log(100)
    assert (log_factors[terms[:2]] < math.log(3)).all()
    assert analysis.portrait.difference.effect == "treatment:visit"
    means = analysis.crossings["treatment:visit"].samples.groupby(["across", "along"]).mean()
    np.testing.assert_allclose(means["value"], [4.87, 6.51, 6.59, 5.12], atol=0.3)


@pytest.mark.slow
def test_a_rare_class_gets_no_evidence_against(shared):
    analysis, _ = with_defaults(shared, "studies/rare_class")
    assert "evidence against" not in " ".join(analysis.findings)


@pytest.mark.slow
def test_repeats_of_four_patients_are_not_evidence(shared):
    analysis, log_factors = with_defaults(shared, "labels/patient_id")
    assert "group" in analysis.fit.model.effects
    assert log_factors["label"] < math.log(100) or not analysis.reliable
