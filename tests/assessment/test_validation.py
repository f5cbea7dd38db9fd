"""Held-out prediction, which must not be flattered by repeats or by any choice."""

import io

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from sklearn import metrics as sk

import bayes_stpca as bs
from bayes_stpca.assessment.validation import score, validate
from tests.planted import fit_to, planted, study

MODEL = bs.StPCA(2)


def quickly(data, name="label", **options):
    return validate(data, name, **{"model": MODEL, "folds": 3, "progress": False} | options)


def with_columns(data=None, **columns):
    data = study() if data is None else data
    return data.assign_coords({name: ("sample", values) for name, values in columns.items()})


def as_written(validation):
    return pd.read_csv(io.StringIO(validation.predictions.to_csv()))


def test_the_class_metrics_are_scikit_learn_s_on_the_written_table():
    data = with_columns(study(size=1.0), group=np.arange(36) // 3, name=["Ann"] * 36)
    validation = quickly(data)
    table = as_written(validation)
    classes = ["probability_ill", "probability_well"]
    assert list(table) == ["sample", "group", "fold", "truth", "predicted", *classes]
    assert table["sample"].tolist() == data["sample"].values.tolist()
    assert table["truth"].tolist() == data["label"].values.tolist()
    assert (table.groupby("group")["fold"].nunique() == 1).all()
    pair = table["truth"], table["predicted"]
    assert validation.metrics["value"].to_dict() == pytest.approx(
        {
            "accuracy": sk.accuracy_score(*pair),
            "balanced_accuracy": sk.balanced_accuracy_score(*pair),
            "auc": sk.roc_auc_score(table["truth"], table["probability_well"]),
            "log_loss": sk.log_loss(table["truth"], table[classes]),
            "recall[ill]": sk.recall_score(*pair, pos_label="ill"),
            "recall[well]": sk.recall_score(*pair, pos_label="well"),
        }
    )
    assert validation.confusion.to_numpy().tolist() == sk.confusion_matrix(*pair).tolist()
    assert validation.view_weights.sum() == pytest.approx(1)
    for words in ("3 folds of whole groups", "accuracy", "AUC", "log loss", "recall", "weight"):
        assert words in str(validation)


def test_a_number_is_predicted():
    validation = quickly(study(size=0, slope=0.2), "age", folds=None)
    table = as_written(validation)
    rmse, r2, coverage = validation.metrics["value"]
    assert 1.5 < rmse < 4  # The noise is worth 2.5 years.
    assert r2 == pytest.approx(sk.r2_score(table["truth"], table["predicted"]))
    assert coverage == table["truth"].between(table["low"], table["high"]).mean()
    assert validation.confusion is None and "root mean square error" in validation.sentences[0]


@pytest.mark.slow
def test_repeats_do_not_vouch_for_each_other():
    rng = np.random.default_rng(0)
    group = np.arange(36) // 3
    values = rng.normal(size=(12, 30))[group] + 0.05 * rng.normal(size=(36, 30))
    data = with_columns(study().copy(data=values), label=np.array(["a", "b"])[group % 2])
    assert quickly(data, folds=9).metrics.loc["accuracy", "value"] > 0.9
    grouped = quickly(with_columns(data, group=group))
    assert grouped.metrics.loc["log_loss", "value"] > 0.55
    assert "no better than guessing" in str(grouped)


def test_days_that_fix_the_label_are_held_out_whole():
    day = np.arange(36) // 6
    validation = quickly(with_columns(label=np.array(["a", "b"])[day % 2], day=day.astype(str)))
    assert (validation.predictions["fold"].groupby(day).nunique() == 1).all()
    assert "fixes label" in validation.notes[0]


def test_data_past_the_limit_are_refused():
    coords = {"label": ("sample", np.arange(1501) % 2)}
    large = xr.DataArray(np.zeros((1501, 1501)), coords, ("sample", "x"))
    with pytest.raises(bs.InputError, match="past the limit"):
        quickly(large)


def test_a_held_out_sample_plays_no_part_in_the_others_of_its_fold():
    data = study(size=1.0)
    before = quickly(data, model=None).predictions
    data[0] = 5 * data[0].values + 3
    after = quickly(data, model=None).predictions
    is_beside = before["fold"] == before["fold"].iloc[0]
    change = (after["probability_ill"] - before["probability_ill"]).abs()
    assert change[is_beside][1:].max() < 1e-9 < change[~is_beside].max()


def test_a_class_of_one_group_is_learnt_but_not_scored():
    labels = np.where(np.arange(36) < 2, "rare", study()["label"])
    validation = quickly(with_columns(label=labels, group=np.arange(36) // 2))
    assert len(validation.notes) == 1 and "only one group of rare" in validation.notes[0]
    assert len(validation.predictions) == 34 and "probability_rare" in validation.predictions
    assert "recall[rare]" not in validation.metrics.index


def test_there_are_no_more_folds_than_groups():
    validation = quickly(with_columns(group=np.arange(36) // 9), folds=10)
    assert validation.notes == ["There are only 4 groups to hold out, so there are 4 folds."]
    assert validation.metrics.loc["accuracy", "value"] > 0.9


def test_unlabelled_samples_are_left_out():
    labels = np.where(np.arange(36) < 4, "", study()["label"])
    validation = quickly(with_columns(label=labels))
    assert validation.notes == ["4 samples are not scored, for lack of a value of label."]
    pd.testing.assert_frame_equal(validation.predictions, quickly(study()[4:]).predictions)


@pytest.mark.parametrize("name", ["label", "age"])
def test_four_samples_are_enough_to_try(name):
    validation = quickly(study()[[0, 1, 3, 4]], name, model=None, folds=None)
    assert len(validation.predictions) == 4 and np.isfinite(validation.metrics["value"]).all()


@pytest.mark.slow
def test_a_paired_study_is_validated_on_new_subjects():
    data = with_columns(group=np.arange(36) // 3)
    validation = quickly(data, model=bs.StPCA(2, adjust=["group"]))
    pd.testing.assert_frame_equal(validation.predictions, quickly(data).predictions)


def test_a_level_that_cannot_be_adjusted_for_is_not_scored():
    data = with_columns(batch=np.append(2, np.arange(35) % 2))
    validation = quickly(data, model=bs.StPCA(2, adjust=["batch"]))
    assert "s0" not in validation.predictions.index
    assert validation.notes[0].startswith("One sample is not scored, as no other fold")


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"label": ["ill"] * 36}, {}, "label is ill in every sample"),
        ({"age": [3.0] * 36}, {"name": "age"}, "age is 3.0 in every sample"),
        ({"age": [np.nan] * 36}, {"name": "age"}, "No sample has a value of age"),
        ({"group": study()["label"].values}, {}, "Each class of label has only one group"),
        ({"age": [1.0, 2.0] + [np.nan] * 34}, {"name": "age"}, "Too few samples"),
        ({}, {"name": "sex"}, "no coordinate 'sex'"),
        ({}, {"folds": 1}, "folds"),
        ({}, {"model": "stpca"}, "model"),
    ],
)
def test_what_cannot_be_measured_gets_one_sentence(columns, options, message):
    with pytest.raises(bs.InputError, match=message):
        quickly(with_columns(**columns), **options)


def test_new_samples_with_true_values_are_scored():
    labels = np.array(["", "dead", *study()["label"].values[2:]])
    new = with_columns(study(1), label=labels)
    prediction = planted().predict(new, "label")
    validation = score(planted(), new, "label", prediction)
    is_right = prediction["probability"].idxmax("level").values[1:] == labels[1:]
    assert validation.metrics.loc["accuracy", "value"] == pytest.approx(is_right.mean())
    assert validation.metrics.loc["recall[dead]", "value"] == 0
    assert len(validation.notes) == 2 and validation.sentences[0].startswith("In 35 new samples")
    assert score(planted(), new.drop_vars("label"), "label", prediction) is None

    prediction = planted().predict(new, "age")
    rmse = score(planted(), new, "age", prediction).metrics.loc["rmse", "value"]
    assert_allclose(rmse, sk.root_mean_squared_error(new["age"], prediction["mean"]))


@pytest.mark.slow
def test_subjects_that_training_had_are_pointed_out():
    data = with_columns(group=np.arange(36) // 3)
    fit = fit_to(data)
    assert "flatter" in score(fit, data[:6], "label", fit.predict(data[:6], "label")).notes[0]
