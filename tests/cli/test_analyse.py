"""`analyse` and `predict`, from a file to an answer."""

import math
import shutil
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sklearn.metrics

import bayes_stpca as bs
from bayes_stpca.analysis import files
from bayes_stpca.analysis.folder import Folder
from tests.commands import call, summary, write_table
from tests.planted import planted, study

ORDER = np.arange(36)
QUICK = ["--method", "laplace", "--kernel", "independent", "--components", 2, "--draws", 200]
NAME = "Quenby Zorblatt"
ILL = "=ill\x1b[31m"


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Three of the samples have no label."""
    label = np.where(study()["label"] == "ill", ILL, "well")
    label[[3, 4, 5]] = ["?", "", "unknown"]
    data = study().assign_coords(
        label=("sample", label),
        group=("sample", ORDER % 18),
        donor=("sample", [f"{NAME} {i}" for i in ORDER]),
    )
    path = tmp_path_factory.mktemp("analyse") / "study.csv"
    return write_table(data, path, ["label", "group", "donor", "age"])


@pytest.fixture(scope="module")
def command(table):
    return ["analyse", table, "--group", "group", "--carry", "age", *QUICK]


@pytest.fixture(scope="module")
def finished(table, command):
    return call(*command, "--out", table.parent / "out"), table.parent / "out"


@pytest.fixture
def cut_short(finished, tmp_path):
    """What a kill leaves."""
    shutil.copy(finished[1] / "fit.nc", tmp_path)
    (tmp_path / ".fit.nc.lock").touch()
    return tmp_path


def test_analyse_answers_and_writes_everything(finished):
    result, out = finished
    written = summary(out)
    assert (result.exit_code, written["failures"]) == (0, {})
    assert {path.name for path in out.iterdir()} == set(files.ANALYSIS_FILES)
    assert "decisive evidence that the samples differ by label" in written["findings"][0]
    assert written["findings"][0] in result.stdout
    best = pd.read_csv(out / "regions.csv").iloc[0]
    assert (best["effect"], best["level"], best["versus"]) == ("label", f"'{ILL}", "well")
    assert best["feature"] == pytest.approx(3, abs=0.4)
    assert best["low"] < 3 < best["high"]
    maps = pd.read_csv(out / "effect_maps.csv")
    assert maps["feature"][maps["mean"].argmax()] == pytest.approx(3, abs=0.4)
    assert len(pd.read_csv(out / "outliers.csv")) == 33


def test_a_first_answer_comes_before_the_fit(finished):
    lines = finished[0].stderr.splitlines()
    first = lines.index("Provisional findings, from a quick fit:")
    assert "local Bayes factor of label" in lines[first + 1]
    assert first < lines.index("Fitting by laplace.")


def test_the_summary_s_figures_are_those_of_the_held_out_file(finished):
    rows = pd.read_csv(finished[1] / "validation.csv")
    metrics = summary(finished[1])["prediction"]["metrics"]
    auc = sklearn.metrics.roc_auc_score(rows["truth"] == "well", rows["probability_well"])
    assert metrics["auc"]["value"] == pytest.approx(auc)
    assert metrics["accuracy"]["value"] == pytest.approx(np.mean(rows.truth == rows.predicted))
    assert rows.groupby("group")["fold"].nunique().max() == 1


def test_unlabelled_samples_are_predicted_and_form_no_class(finished):
    rows = pd.read_csv(finished[1] / "predictions.csv", index_col="sample")
    assert rows["predicted"].to_dict() == {"s3": f"'{ILL}", "s4": "well", "s5": "well"}
    assert rows.filter(like="probability").shape == (3, 2)


def test_an_unused_column_is_in_no_file_unless_it_is_carried(finished):
    result, out = finished
    for path in out.iterdir():
        assert not any(NAME.encode(code) in path.read_bytes() for code in ("utf-8", "utf-32-le"))
    assert NAME not in result.output
    assert "donor" not in bs.load(out / "fit.nc").observations.data.coords
    assert "age" in pd.read_csv(out / "scores.csv")


def test_no_control_character_reaches_the_terminal(finished):
    assert "\x1b" not in finished[0].output
    assert r"=ill\x1b[31m" in finished[0].stdout


def test_the_same_command_finishes_from_the_saved_fit(finished, command, cut_short):
    before = (cut_short / "fit.nc").stat().st_mtime_ns
    result = call(*command, "--out", cut_short)
    assert result.exit_code == 0
    assert (cut_short / "fit.nc").stat().st_mtime_ns == before
    assert {path.name for path in cut_short.iterdir()} == set(files.ANALYSIS_FILES)
    assert summary(cut_short)["findings"] == summary(finished[1])["findings"]


@pytest.mark.parametrize("change", [["--seed", 1], ["--drop", "sample=s7"], ["--bin", 2]])
def test_another_command_does_not_take_that_fit_or_replace_it(command, cut_short, change):
    before = (cut_short / "fit.nc").read_bytes()
    result = call(*command, *change, "--out", cut_short)
    assert result.exit_code == 2 and "--force" in result.stderr
    assert [path.read_bytes() for path in cut_short.iterdir()] == [before]


def test_a_folder_in_use_is_refused_even_with_force(command, tmp_path):
    with Folder(tmp_path, files.RUN_FILES):
        result = call(*command, "--out", tmp_path, "--force")
    assert result.exit_code == 2 and "in use by another run" in result.stderr


def test_a_limit_on_a_file_s_size_is_met_before_the_fit(command, tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    usual = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        result = call(*command, "--out", tmp_path / "out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, usual)
    assert result.exit_code == 2 and "make room" in result.stderr
    assert "Fitting" not in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("count", [1, 9])
def test_predict_classifies_and_flags_new_samples(finished, tmp_path, count):
    new = study(1)[:count]
    new[-1] += np.resize([3, -3], 30)
    table = write_table(new, tmp_path / "new.csv", [])
    result = call("predict", finished[1] / "fit.nc", table, "--out", tmp_path / "found.csv")
    rows = pd.read_csv(tmp_path / "found.csv")
    assert result.exit_code == 0
    assert rows["sample"].tolist() == new["sample"].values.tolist()
    assert ((rows["predicted"] == "well") == (new["label"] == "well"))[:-1].all()
    np.testing.assert_allclose(rows.filter(like="probability").sum(axis=1), 1)
    assert rows["flagged"].tolist() == [False] * (count - 1) + [True]
    assert "accuracy" not in result.stdout


def test_predict_gives_a_number_with_its_interval_and_scores_itself(tmp_path):
    planted().save(tmp_path / "fit.nc")
    table = write_table(study(1), tmp_path / "new.csv", ["age"])
    arguments = "predict", tmp_path / "fit.nc", table
    result = call(*arguments, "--effect", "age", "--out", tmp_path)
    rows = pd.read_csv(tmp_path / "predictions.csv")
    right = planted().predict(study(1), "age")
    np.testing.assert_allclose(
        rows[["mean", "low", "high"]].T, right[["mean", "low", "high"]].to_dataarray()
    )
    rmse = sklearn.metrics.root_mean_squared_error(study(1)["age"], rows["mean"])
    assert "In 36 new samples" in result.stdout and f"{rmse:.3g}" in result.stdout
    refused = call(*arguments, "--effect", "sex", "--out", tmp_path / "other")
    assert refused.exit_code == 2 and "'label', 'age'" in refused.stderr
    assert not (tmp_path / "other").exists()


@pytest.mark.slow
def test_a_killed_run_is_finished_by_the_same_command(command, tmp_path):
    program = [sys.executable, "-m", "bayes_stpca", *map(str, command), "--out", tmp_path]
    with subprocess.Popen(program, stderr=subprocess.PIPE, text=True) as process:
        assert any(line.startswith("Predicting held-out") for line in process.stderr)
        process.kill()
    assert not (tmp_path / "summary.json").exists()
    result = call(*command, "--out", tmp_path)
    assert result.exit_code == 0 and "Finishing an earlier run" in result.stdout


@pytest.mark.slow
def test_without_a_file_the_planted_effect_and_the_batch_are_found(tmp_path):
    result = call("analyse", "--out", tmp_path)
    assert result.exit_code == 0 and "simulated, not measured" in result.stdout
    assert "simulated, not measured" in (tmp_path / "report.html").read_text("utf-8")
    table = pd.read_csv(tmp_path / "effects.csv", index_col=0)
    assert (table.loc[["label", "batch"], "log_bayes_factor"] > math.log(100)).all()
    assert summary(tmp_path)["trust"]["passed"] and "Note:" not in result.output


@pytest.mark.slow
def test_without_labels_there_is_still_a_report(tmp_path):
    result = call("analyse", write_table(study(), tmp_path / "x.csv", []), "--out", tmp_path)
    assert result.exit_code == 0 and "no labels to compare" in result.output
    assert pd.read_csv(tmp_path / "effects.csv").empty
    result = call("predict", tmp_path / "fit.nc", tmp_path / "x.csv", "--out", tmp_path)
    assert result.exit_code == 0
