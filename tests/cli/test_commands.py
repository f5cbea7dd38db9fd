"""The command line, called in this process unless the process itself is at issue."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

import bayes_stpca as bs
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import numerics
from bayes_stpca.analysis import files
from bayes_stpca.cli import choices
from bayes_stpca.inference.approximate import laplace
from bayes_stpca.selection.components import scan_components
from tests.cases import traces
from tests.commands import call, summary

PROGRAM = [sys.executable, "-m", "bayes_stpca"]
MARKUP = "[/bold]x"


def write_table(data, path):
    frame = data.to_pandas().rename_axis("id").reset_index()
    frame.insert(1, "label", np.resize([MARKUP, "=1+1"], len(data)))
    frame.insert(2, "donor name", [f"Zorblatt {i}" for i in range(len(data))])
    frame.to_csv(path, index=False)
    return path


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_table(traces(), tmp_path_factory.mktemp("data") / "traces.csv")


@pytest.fixture(scope="module")
def finished(table):
    out = table.parent / "out"
    return call("run", table, "--components", 2, "--model", "StPCA", "--out", out), out


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr(files, "write_page", lambda _, path: path.touch())


def test_help_imports_nothing_heavy():
    code = "import sys, bayes_stpca.cli; print({'numpy', 'jax', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
    for command in ("analyse", "predict", "run", "compare", "calibrate", "report", "study"):
        assert "--out" in call(command, "--help").stdout


def test_only_the_program_turns_on_the_cache_of_compilations(tmp_path):
    names = ("JAX_COMPILATION_CACHE_DIR", "JAX_ENABLE_COMPILATION_CACHE")
    environment = {name: value for name, value in os.environ.items() if name not in names}
    environment |= {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    code = (
        f"import os; from bayes_stpca.cli import console; print(os.environ.get('{names[0]}')); "
        "console.own_process(); import jax; print(jax.config.jax_compilation_cache_dir)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    before, after = printed.splitlines()
    assert before == "None" and Path(after).name == "bayes-stpca-jax"


@pytest.mark.slow
def test_run_measures_the_listed_approximations(table):
    names = ["collapsed-corrected", "meanfield"]
    result = call(
        "run", table, "--components", 0, "--approximations", ",".join(names), "--out", "."
    )
    assert result.exit_code == 0
    found = summary(Path())["approximations"]
    assert list(found) == names
    assert all(one["adequate"] and one["reliable"] for one in found.values())
    assert found["collapsed-corrected"]["pareto_k"] < 0.7
    assert "Its Pareto k-hat is" in Path("report.html").read_text("utf-8")


def test_run_says_what_it_read_and_writes_everything(finished):
    result, out = finished
    assert result.exit_code == 0
    assert result.stdout.startswith("Read traces.csv: 12 samples of 30 features")
    assert MARKUP in result.stdout
    assert {path.name for path in out.iterdir()} == set(files.RUN_FILES)
    found = summary(out)
    assert found["reliable"]
    assert found["failures"] == {}
    assert found["evidence"]["reliable"]
    assert found["evidence"]["error"] < 0.1
    assert set(found["approximations"]) == {"collapsed", "block"}
    assert all(check["passed"] for check in found["checks"])
    assert len(found["verdicts"]) == 3
    assert all(verdict["sentence"] in result.stdout for verdict in found["verdicts"].values())


def test_run_writes_no_unused_column(finished):
    assert not any(b"Zorblatt" in path.read_bytes() for path in finished[1].iterdir())


def test_the_tables_hold_the_saved_posterior(finished):
    out = finished[1]
    posterior = bs.load(out / "fit.nc").idata["posterior"]
    for name in ("scores", "loadings"):
        rows, draws = pd.read_csv(out / f"{name}.csv"), posterior[name].values
        np.testing.assert_allclose(rows["mean"], draws.mean((0, 1)).ravel())
        np.testing.assert_allclose(rows["sd"], draws.std((0, 1)).ravel())
        np.testing.assert_allclose(rows["high"], np.quantile(draws, 0.95, axis=(0, 1)).ravel())
    np.testing.assert_allclose(rows.iloc[::2, 0], traces()["time"])
    assert {"map", "sign_probability"} < set(rows)
    assert pd.read_csv(out / "scores.csv")["label"][[0, 2]].tolist() == [MARKUP, "'=1+1"]


def test_a_result_is_not_overwritten(finished, table):
    out = finished[1]
    before = {path: path.read_bytes() for path in out.iterdir()}
    for command in (["run", table], ["compare", table], ["report", out / "fit.nc"]):
        result = call(*command, "--out", out)
        assert result.exit_code == 2
        assert "--force" in result.stderr
    assert before == {path: path.read_bytes() for path in out.iterdir()}


def test_report_of_a_saved_fit(finished):
    result = call("report", finished[1] / "fit.nc", "--out", "new/page.html")
    assert result.exit_code == 0
    assert "12 samples of 30 features" in result.stdout
    assert "Did the sampler work?" in Path("new/page.html").read_text("utf-8")


def test_a_short_run_is_unreliable_and_gets_a_new_folder(table, no_report):
    result = call("run", table, "--components", 2, "--draws", 20)
    (out,) = Path().glob("bayes-stpca-*")
    assert result.exit_code == 1
    assert "NOT RELIABLE" in result.stdout
    assert summary(out)["problems"]
    assert not summary(out)["evidence"]["reliable"]


@pytest.mark.slow
@pytest.mark.filterwarnings("default:.* failed, and is left out")
def test_later_failures_keep_the_fit_and_no_stale_report(table, monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("planted")

    monkeypatch.setattr(files, "write_page", fail)
    monkeypatch.setattr(laplace, "approximate", fail)
    Path("report.html").write_text("old")
    result = call("run", table, "--components", 0, "--out", ".", "--force")
    assert result.exit_code == 3
    assert bs.load("fit.nc").reliable
    assert not Path("report.html").exists()
    assert set(summary(Path())["failures"]) == {"report.html", "laplace (collapsed)"}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run missing[/x].csv", "missing[/x].csv"),
        ("run TABLE --components 11", "at most 10"),
        ("run TABLE --components -1", "at least 0"),
        ("run TABLE --model gsppca --approximations block", "for GsPPCA must be one of collapsed"),
        ("run TABLE --model pca", "one of stpca, spstpca, gsppca"),
        ("run TABLE --model gsppca --kernel se", "no kernel"),
        ("run TABLE --model gsppca --smooth-noise", "Only stpca"),
        ("run TABLE --kernel independent --smooth-noise", "kernel with a length"),
        ("run TABLE --model spstpca --robust", "Only stpca and gsppca"),
        ("run TABLE --transformation cube", "log, sqrt, asinh"),
        ("run TABLE --transformation log", "has no log"),
        ("run TABLE --by feature", "is numeric"),
        ("run TABLE --effects label,day", "they have 'label'"),
        ("run TABLE --scale sensor", "--scale must be"),
        ("run TABLE --target-accept 2", "between 0 and 1"),
        ("run TABLE --draws 100000000", "GB"),
        ("run TABLE --crop 3", "--crop takes"),
        ("run TABLE --out TABLE/inside", "cannot be written"),
        ("run TABLE --components 11 --out a/b", "at most 10"),
        ("run --label state", "give one"),
        ("analyse TABLE --effects day", "they have 'label'"),
        ("analyse TABLE --effects label --adjust label", "named twice"),
        ("analyse TABLE --drift label", "number or a date"),
        ("analyse TABLE --components 0", "at least 1"),
        ("analyse TABLE --draws 100000000", "GB"),
        ("analyse TABLE --method vb", "--method must be"),
        ("analyse TABLE --model gsppca", "give gsppca --components"),
        ("run TABLE --carry donor", "no coordinate 'donor'"),
        ("predict TABLE TABLE", "not netCDF"),
        ("compare TABLE --components 3-1", "such as 0-5"),
        ("compare TABLE --components 0-99999999999", "at most 10"),
        ("compare TABLE --folds 13", "13 folds"),
        ("calibrate TABLE --method vb", "--method must be"),
        ("report TABLE", "not netCDF"),
        ("study nothing", "one of thesis"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(table, arguments, words):
    result = call(*(word.replace("TABLE", str(table)) for word in arguments.split()))
    (line,) = result.stderr.splitlines()
    assert result.exit_code == 2
    assert words in line
    assert not list(Path().iterdir())


def test_compare_picks_the_truth(table):
    result = call("compare", table, "--components", "0,2", "--method", "LAPLACE", "--out", "out")
    found, rows = summary(Path("out")), pd.read_csv("out/comparison.csv")
    assert result.exit_code == 0
    assert "Best: 2\n" in result.stdout
    assert found["best"] == 2
    assert rows["log_evidence"].tolist() == pytest.approx(
        [r["log_evidence"] for r in found["table"]]
    )


def test_an_unreliable_comparison_is_flagged_everywhere(table):
    result = call("compare", table, "--components", "0,2", "--draws", 20, "--out", "out")
    assert result.exit_code == 1
    assert "Best: 2 (NOT RELIABLE)" in result.stdout
    assert not summary(Path("out"))["reliable"]
    assert not pd.read_csv("out/comparison.csv")["reliable"].any()


def test_pure_noise_counts_once_among_rivals():
    names, shapes = ["StPCA,gsppca"], ["Squared-Exponential", "Matérn 5/2"]
    models = choices.rivals(names, ["0-1"], shapes, {"scale": "Time"}, traces())
    assert list(models) == ["noise k=0", "stpca se k=1", "stpca matern52 k=1", "gsppca k=1"]
    assert models["stpca matern52 k=1"] == bs.StPCA(1, bs.kernels.Matern(nu=2.5), scale="time")


def test_the_scan_stops_at_its_cap_and_stands_in_for_spstpca():
    model = bs.SpStPCA(1)
    with numerics():
        scan = scan_components(model, model.observe(traces()), 0, Progress(False), cap=2)
    assert scan.best == 2
    assert all(words in " ".join(scan.notes) for words in ("cap of 2", "stood in", "still rising"))


def test_the_scan_fits_only_the_best_k_and_its_close_rivals():
    model = bs.StPCA(1)
    with numerics():
        scan = scan_components(model, model.observe(traces()), 0, Progress(False), cap=2)
    assert list(scan.fits) == [2]
    assert scan.table["method"].tolist()[:2] == ["pilot", "pilot"]


def test_the_scan_finds_no_component_in_noise(no_report):
    result = call("run", write_table(traces(strengths=()), "noise.csv"), "--out", "out")
    assert result.exit_code == 0
    assert "from 0 to 2, which stopped as the evidence had fallen twice" in result.stdout
    assert summary(Path("out"))["n_components"] == 0
    assert pd.read_csv("out/scores.csv").empty


def test_the_studies_are_listed():
    assert "ladder" in call("study").stdout.split()


def test_a_study_gets_its_files_and_reports_failed_runs(table):
    with patch("bayes_stpca.studies.catalogue.run_named", autospec=True) as run_named:
        run_named.return_value.attrs = {"failed": 2}
        result = call("study", "Ladder", table, "--bin", 3, "--size", "FULL")
    options = run_named.call_args.kwargs
    assert result.exit_code == 1
    assert result.stdout.startswith("Read traces.csv: 12 samples of 10 features")
    assert (options["files"], options["reading"]) == ([str(table)], {"bin": 3})
    assert options["out"] == Path("bayes-stpca-ladder-full")


@pytest.mark.slow
def test_ctrl_c_ends_a_run_cleanly(table):
    command = [*PROGRAM, "run", table, "--components", "2", "--warmup", "10000000"]
    # A suite that runs in the background would pass on to the program that Ctrl-C is ignored.
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        signal.signal(signal.SIGINT, usual)
        assert "Sampling...\n" in process.stderr
        process.send_signal(signal.SIGINT)
        assert process.stderr.read().startswith("Interrupted")
    assert process.returncode == 130
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_the_demo_in_brief():
    result = call("run", "--components", 2, "--chains", 2, "--draws", 40, "--out", "out")
    assert result.exit_code == 1  # The draws are too few to be reliable.
    assert "simulated" in result.stdout.splitlines()[0]
    assert summary(Path("out"))["failures"] == {}


@pytest.mark.slow
def test_the_demo():
    result = call("run", "--out", "out")
    assert result.exit_code == 0
    assert "simulated" in result.stdout.splitlines()[0]
    assert summary(Path("out"))["n_components"] == 2  # There are two analytes.
    assert summary(Path("out"))["verdicts"]["model"]["passed"] and "Note:" not in result.output
    assert summary(Path("out"))["failures"] == {}


@pytest.mark.slow
@pytest.mark.parametrize("model", ["gsppca", "spstpca"])
def test_the_sparse_models(table, model):
    result = call("run", table, "--components", 2, "--model", model, "--out", "out")
    assert result.exit_code == 0
    assert summary(Path("out"))["failures"] == {}
    assert ("inclusion_probability" in pd.read_csv("out/loadings.csv")) == (model == "gsppca")


@pytest.mark.slow
def test_a_folder_of_real_traces(shared):
    options = ["--columns", "3-8", "--bin", 10, "--components", 1, "--out", "out"]
    assert call("run", shared / "data" / "raw" / "enose_wine", *options).exit_code == 0
    assert summary(Path("out"))["failures"] == {}


@pytest.mark.slow
def test_calibrate(table):
    result = call("calibrate", table, "--replicates", 20, "--method", "Block", "--out", "out")
    found = summary(Path("out"))
    assert result.exit_code == (0 if found["passed"] else 1)
    assert len(found["table"]) == len(pd.read_csv("out/calibration.csv")) > 0


@pytest.mark.parametrize("command", ["run", "compare", "calibrate"])
def test_each_option_of_a_model_has_a_flag(command, monkeypatch):
    names = {name: ("sample", np.resize(["a", "b", "b"], 12)) for name in ("batch", "site")}
    data = traces().expand_dims(sensor=["CO"], axis=1).assign_coords(names)
    monkeypatch.setattr(choices, "read_data", lambda *_, **__: data)
    flags = (
        "--components 2 --unequal-components --smooth-noise --by Sensor --robust --scale noise "
        "--transformation ASINH --knee 2 --noise-spread 0.5 --effects label --effects batch "
        "--effect-variance 3 --drift day --drift-length 4 --adjust site"
    )
    module = "fitting" if command == "run" else "verification"
    with patch(f"bayes_stpca.cli.{module}.{command}", return_value=0) as work:
        assert call(command, *flags.split()).exit_code == 0
    given = work.call_args.args[0]
    assert (given[2] if command == "compare" else given) == bs.StPCA(
        2,
        **{"unequal_components": True, "smooth_noise": True, "by": "sensor", "robust": True},
        **{"noise_spread": 0.5, "transformation": "asinh", "knee": 2, "scale": "noise"},
        **{"effects": ["label", "batch"], "effect_variance": 3, "drift": "day", "drift_length": 4},
        adjust=["site"],
    )


def test_a_rival_that_lacks_an_option_goes_without_and_says_so(capsys):
    models = choices.rivals(["stpca,spstpca"], ["1"], None, {"robust": True}, traces())
    assert [model.robust for model in models.values()] == [True, False]
    assert "spstpca has no --robust" in capsys.readouterr().out
