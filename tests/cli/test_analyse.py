"""`analyse` and `predict`, from a file to an answer."""

import json
import math

import numpy as np
import pandas as pd
import pytest

import bayes_stpca as bs
from bayes_stpca.cli import effects
from tests.cli.test_commands import call, summary
from tests.planted import planted, study

ORDER = np.arange(36)


def write_table(data, path, names):
    frame = data.to_pandas().rename_axis("id").reset_index()
    for name in names:
        frame.insert(1, name, data[name].values)
    frame.to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("analyse")
    label = np.where(study()["label"] == "ill", "=ill", "well")
    data = study().assign_coords(label=("sample", label), group=("sample", ORDER % 18))
    table = write_table(data, folder / "study.csv", ["label", "group"])
    return call("analyse", table, "--group", "group", "--out", folder / "out"), folder / "out"


def test_analyse_answers_and_writes_everything(finished):
    result, out = finished
    found = summary(out)
    assert (result.exit_code, found["failures"]) == (0, {})
    assert {path.name for path in out.iterdir()} == set(effects.FILES)
    assert found["findings"][0].startswith(
        "There is decisive evidence that the samples differ by l"
    )
    assert all(line in result.stdout for line in found["findings"])
    assert found["prediction"]["by_group"] and found["prediction"]["score"] > 0.9
    maps = pd.read_csv(out / "effect_maps.csv")
    assert maps[["effect", "level", "versus"]].drop_duplicates().shape == (1, 3)
    assert maps.iloc[maps["mean"].argmax(), :4].tolist() == [
        *("label", "'=ill", "well"),
        pytest.approx(3, abs=0.2),
    ]
    assert len(pd.read_csv(out / "outliers.csv")) == 36


def test_the_choice_is_paid_for_also_in_the_saved_fit(finished):
    table = pd.read_csv(finished[1] / "effects.csv", index_col=0)
    fit = bs.load(finished[1] / "fit.nc")
    paid, free = (bs.compare_effects(fit, candidates=c, progress=False) for c in (None, 1))
    assert list(table.index) == ["label", "group"]
    np.testing.assert_allclose(table["log_bayes_factor"], paid["log_bayes_factor"])
    np.testing.assert_allclose(
        free["log_bayes_factor"] - paid["log_bayes_factor"], [math.log(14), 0]
    )
    assert json.loads(fit.idata.attrs["validation"])["candidates"] == 14


@pytest.mark.parametrize("count", [1, 9])
def test_predict_classifies_and_flags_new_samples(finished, tmp_path, count):
    new = study(1)[:count]
    new[-1] += np.resize([3, -3], 30)
    table = write_table(new, tmp_path / "new.csv", [])
    result = call("predict", finished[1] / "fit.nc", table, "--out", tmp_path / "found.csv")
    rows = pd.read_csv(tmp_path / "found.csv")
    assert result.exit_code == 0
    assert rows["sample"].tolist() == new["sample"].values.tolist()
    assert ((rows["predicted"] == "well") == (new["label"] == "well")).all()
    np.testing.assert_allclose(rows["probability_=ill"] + rows["probability_well"], 1)
    assert rows["flagged"].tolist() == [False] * (count - 1) + [True]


def test_predict_gives_a_number_with_its_interval(tmp_path):
    planted().save(tmp_path / "fit.nc")
    arguments = "predict", tmp_path / "fit.nc", write_table(study(1), tmp_path / "new.csv", [])
    assert call(*arguments, "--effect", "age", "--out", tmp_path).exit_code == 0
    rows, right = pd.read_csv(tmp_path / "predictions.csv"), planted().predict(study(1), "age")
    np.testing.assert_allclose(
        rows[["mean", "low", "high"]].T, right[["mean", "low", "high"]].to_array()
    )
    refused = call(*arguments, "--effect", "sex", "--out", tmp_path / "other")
    assert refused.exit_code == 2 and "'label', 'age'" in refused.stderr
    assert not (tmp_path / "other").exists()


@pytest.mark.parametrize(
    ("columns", "flags", "expected", "note"),
    [
        ({"group": ORDER // 2, "batch": ORDER // 9}, {}, "label group batch", ""),
        ({"group": ORDER // 2}, {"effects": ["age"]}, "age group", ""),
        ({"batch": ORDER // 9}, {"adjust": ["batch"]}, "label", ""),
        ({"group": ORDER}, {}, "label", "Each sample is a group of its own"),
        ({"batch": ORDER * 0}, {}, "label", "All samples are of one batch"),
        ({"label": ORDER * 0}, {}, "", "as with --effects age"),
    ],
)
def test_the_effects_are_those_that_were_read(columns, flags, expected, note):
    data = study().assign_coords({name: ("sample", values) for name, values in columns.items()})
    found, notes = effects.study_effects(data, flags)
    assert found == expected.split()
    assert note in " ".join(notes) and bool(notes) == bool(note)


@pytest.mark.slow
def test_without_a_file_the_planted_effect_and_the_batch_are_found(tmp_path):
    result = call("analyse", "--out", tmp_path)
    assert result.exit_code == 0 and "simulated, not measured" in result.stdout
    assert "simulated, not measured" in (tmp_path / "report.html").read_text("utf-8")
    table = pd.read_csv(tmp_path / "effects.csv", index_col=0)
    assert (table.loc[["label", "batch"], "log_bayes_factor"] > math.log(100)).all()


@pytest.mark.slow
def test_without_labels_there_is_still_a_report(tmp_path):
    result = call("analyse", write_table(study(), tmp_path / "x.csv", []), "--out", tmp_path)
    assert result.exit_code == 0 and "no labels to compare" in result.stdout
    assert pd.read_csv(tmp_path / "effects.csv").empty
    assert (
        call("predict", tmp_path / "fit.nc", tmp_path / "x.csv", "--out", tmp_path).exit_code == 0
    )
