import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA

from bayes_stpca._errors import InputError
from bayes_stpca.data.faims import simulate_faims
from bayes_stpca.studies import classification, ladder, runner, thesis
from bayes_stpca.studies.catalogue import EXPERIMENTS, run_named
from bayes_stpca.studies.summaries import MAX_FIGURE_BYTES
from bayes_stpca.studies.tasks import execute


def check_files(results, out):
    xr.testing.assert_identical(xr.load_dataset(out / "results.nc", engine="h5netcdf"), results)
    summary = (out / "summary.md").read_text(encoding="utf-8")
    for figure in out.glob("*.png"):
        assert figure.stat().st_size < MAX_FIGURE_BYTES
        assert f"({figure.name})" in summary
    return summary


@pytest.fixture
def planted(monkeypatch, tmp_path):
    """The summary of a full study whose experiment is replaced by one with known results."""

    def in_process(tasks, _):
        for task in tasks:
            yield task, execute(task.experiment, task.cell, task.seed)

    def summarise(name, experiment):
        make = EXPERIMENTS[name]
        monkeypatch.setattr(runner, "run_locally", in_process)
        monkeypatch.setitem(EXPERIMENTS, name, lambda *a: make(*a)._replace(experiment=experiment))
        with pytest.warns(RuntimeWarning, match="runs failed"):
            results = run_named(name, out=tmp_path, size="full", progress=False)
        return check_files(results, tmp_path)

    return summarise


def test_recovery_counts_wins_unreliable_fits_and_failures(planted):
    def experiment(seed, technique):
        if technique == "block":
            raise ValueError("no mode")
        angle = {"PCA": 30 - 1e-12, "PPCA": 30, "NUTS": 10, "collapsed": 40}[technique]
        reliable = technique != "collapsed"
        return {"angle": angle, "signal_error": 1, "coverage": 0.9, "reliable": reliable}

    summary = planted("thesis", experiment)
    assert "| PCA | 50 | 0 | 0 | 30.0 ± 0.0 | 0 |" in summary
    assert "| NUTS | 50 | 0 | 0 | 10.0 ± 0.0 | 50 |" in summary
    assert "| collapsed | 50 | 50 | 0 | 40.0 ± 0.0 | 0 |" in summary
    assert "| block | 50 | 0 | 50 | – |" in summary
    assert "| ValueError: no mode | 50 |" in summary


@pytest.mark.parametrize("name", ["thesis-components", "thesis-kernels"])
def test_evidence_is_measured_against_the_true_model_and_against_nuts(planted, name):
    def experiment(seed, k, kernel, technique):
        if (k, technique) == (10, "NUTS"):
            raise ValueError("diverged")
        value = -3 * abs(k - 4) - (kernel != "SE") - 2 * k * (technique == "block")
        return {"log_evidence": value, "error": 0.1, "reliable": True}

    summary = planted(name, experiment)
    assert "| SE | 4 | 10 | 10 | 10 |" in summary
    assert "| SE | 5 | -3.0 ± 0.0 | -3.0 ± 0.0 | -5.0 ± 0.0 |" in summary
    assert "| SE | 5 | 0.0 ± 0.0 | -10.0 ± 0.0 |" in summary
    assert "| SE | 10 | NUTS | 10 | 0 | 10 |" in summary


def test_the_ladder_says_where_each_rung_is_adequate(planted):
    def experiment(seed, n, noise_variance):
        if (n, noise_variance) == (8, 64):
            raise ValueError("diverged")
        axes = {"standard": ["NUTS fixed", "NUTS free"], "rung": list(ladder.RUNGS)}
        axes["quantity"] = ["length", "loadings", "scores", "signal"]
        ones = xr.DataArray(np.ones((2, 5, 4)), axes)
        adequate = ones * ((ones["quantity"] != "length") | (n == 40))
        return {
            **dict.fromkeys(["mean_shift", "sd_ratio", "coverage"], ones),
            **dict.fromkeys(["principal_angle", "evidence_error"], ones.max("quantity")),
            "adequate": adequate,
            "reliable": xr.DataArray([n > 8, True], {"fit": ["block tuned", "NUTS free"]}),
        }

    summary = planted("ladder", experiment)
    assert summary.count("| 15 | 16 | 3 of 3 |") == summary.count("| 15 | 16 | 0 of 3 |") == 1
    assert summary.count("| 40 | 16 | 3 of 3 |") == 2
    assert "| 8 | 16 | 3 | 0 | 3 | 0 |" in summary
    assert "| 8 | 64 | 3 | 3 | 0 | 0 |" in summary


def test_f_scores_stand_beside_the_published_ones(planted):
    def experiment(seed, n, noise, technique):
        if technique == "SparsePCA":
            raise ValueError("singular")
        return {"f_score": n / 200, "selected": 20, "found": 10, "reliable": True}

    summary = planted("selection", experiment)
    assert "The recipe is ours" in summary
    assert "| 50 | 25.0 ± 0.0 | 25.0 ± 0.0 | 93.9 ± 3.66 |" in summary
    assert "| 50 | 25.0 ± 0.0 | 25.0 ± 0.0 | 77.6 ± 9.09 |" in summary


def test_aucs_are_labelled_and_keep_the_protocols_apart(planted):
    def experiment(seed, data, technique, split):
        if technique == "ica":
            raise ValueError("singular")
        steps = range(6 if technique == "SpStPCA" else 1)
        auc = pd.DataFrame(0.9 if "fold" in split else 0.7, ["forest", "process"], steps)
        auc = xr.DataArray(auc, dims=("classifier", "step"))
        names = ["l1_scale", "zero_share", "effective_components"] * (technique == "SpStPCA")
        path = dict.fromkeys(names, auc["step"] / 10)
        return {"auc": auc, "reliable": True, "seconds": 1, **path}

    summary = planted("classification", experiment)
    assert "simulated FAIMS scans" in summary
    assert summary.count("may be confounded") == 2
    assert "| SpStPCA, step 5 | 0.900 ± 0.000 |" in summary
    assert "| 5 | 0.5 | 0.5 | 0.5 |" in summary
    assert "| StPCA | 0.700 ± 0.000 |" in summary


def test_a_study_in_which_everything_fails_still_has_a_summary(planted):
    summary = planted("thesis", lambda seed, technique: 1 / 0)
    assert "| NUTS | 50 | 0 | 50 |" in summary


def test_the_thesis_baselines_match_their_definitions():
    x = np.random.default_rng(0).normal(size=(15, 30))
    pca = PCA(4).fit(x)
    assert_allclose(
        thesis._principal_components(x, False)[1], pca.inverse_transform(pca.transform(x))
    )
    centred = x - x.mean(0)
    values, vectors = np.linalg.eigh(centred.T @ centred / 15)
    noise = values[:-4].mean()
    w = vectors[:, -4:] * np.sqrt(values[-4:] - noise)
    expected = x.mean(0) + centred @ w @ np.linalg.solve(w.T @ w + noise * np.eye(4), w.T)
    assert_allclose(thesis._principal_components(x, True)[1], expected)


def test_no_split_lets_a_test_group_into_learning_or_training():
    groups = np.repeat(np.arange(16), np.arange(16) % 5 + 1)
    coords = {"group": ("sample", groups), "label": ("sample", groups % 2)}
    data = xr.DataArray(np.zeros((len(groups), 3)), coords, ("sample", "x"))
    splits = classification.partitions(data, 4, seed=0)
    for name, (learning, pairs) in splits.items():
        for training, test in pairs:
            assert not {*groups[test]} & {*groups[learning], *groups[training]}
            assert "fold" in name or not {*groups[training]} & {*groups[learning]}
    folds = [splits[f"fold {i}"] for i in range(4)]
    assert len({len(fold.learning) for fold in folds}) == 1
    assert sorted(np.concatenate([fold.splits[0].test for fold in folds])) == list(
        range(len(groups))
    )


def test_long_axes_are_binned_and_that_is_said():
    plan = classification.plan(True, {"long": simulate_faims(8, (4250, 2))})
    assert plan.grid["data"]["long"].shape == (8, 1062, 2)
    assert "long is binned by 4 along compensation_voltage" in plan.description


def test_unlabelled_samples_are_no_class():
    scans = simulate_faims(16, (4, 2))
    labels = np.where(np.arange(16) < 2, "", scans["label"])
    plan = classification.plan(False, {"scans": scans.assign_coords(label=("sample", labels))})
    assert_allclose(plan.grid["data"]["scans"], scans[2:])
    assert "without its 2 unlabelled samples" in plan.description


def test_the_results_of_another_size_are_not_replaced(planted, tmp_path):
    planted("thesis", lambda seed, technique: 1 / 0)
    with pytest.raises(InputError, match=r"other settings \(thesis, full\)"):
        run_named("thesis", out=tmp_path)


def test_bad_input_is_refused_before_any_fit(tmp_path):
    with pytest.raises(InputError, match="name must be one of"):
        run_named("theses", out=tmp_path)
    with pytest.raises(InputError, match="simulates its data"):
        run_named("thesis", out=tmp_path, files=["scans.csv"])
    with pytest.raises(InputError, match="has no labels"):
        classification.plan(True, {"scans": simulate_faims().drop_vars("label")})
    with pytest.raises(InputError, match="too few independent samples"):
        classification.plan(True, {"scans": simulate_faims(3)})
    (tmp_path / "summary.md").write_text("mine")
    with pytest.raises(InputError, match="other files"):
        run_named("thesis", out=tmp_path)
    assert (tmp_path / "summary.md").read_text() == "mine"


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_each_study_runs_at_the_quick_size(name, tmp_path):
    results = run_named(name, out=tmp_path, workers=1, progress=False)
    assert results.attrs["failed"] == 0
    assert ".png" in check_files(results, tmp_path)
