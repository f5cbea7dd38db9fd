"""Held-out prediction, which must not be flattered by replicates or by a choice of model."""

import numpy as np
import pytest

import bayes_stpca as bs
from bayes_stpca.selection.choice import validation
from bayes_stpca.selection.choice.choose import folded
from bayes_stpca.selection.choice.folds import Candidate
from bayes_stpca.selection.choice.validation import cross_validate
from tests.planted import study

RIVALS = [Candidate(k) for k in (1, 2, 3)]


def test_a_class_and_a_number_are_predicted():
    label = cross_validate(study(), bs.StPCA(1, effects=["label"]), RIVALS)
    assert label.score > 0.9 and label.chance == pytest.approx(2 / 3)
    assert (label.samples, label.candidates, label.by_group) == (36, 3, False)
    age = cross_validate(study(size=0, slope=0.2), bs.StPCA(2, effects=["age"]))
    assert age.is_number and 1.5 < age.score < 4 < age.chance  # The noise is worth 2.5 years.


def test_replicates_do_not_vouch_for_each_other():
    rng, group = np.random.default_rng(0), np.arange(36) // 6
    data = study().copy(data=rng.normal(size=(6, 30))[group] + 0.05 * rng.normal(size=(36, 30)))
    data, model = data.assign_coords(label=("sample", group % 2)), bs.StPCA(5, effects=["label"])
    assert cross_validate(data, model).score == 1
    assert cross_validate(data.assign_coords(group=("sample", group)), model).score < 0.85


def test_a_folds_own_labels_play_no_part_in_its_choice():
    model, data = bs.StPCA(1, effects=["label"]), study(size=1.2, slope=0.2)
    evaluator, groups, _ = folded(data, model, np.random.default_rng(0), 3)
    before = validation._picks(evaluator, RIVALS, groups)
    assert before[0].n_components > 1
    evaluator.labels.first[evaluator.splits[0][1]] = evaluator.labels.first[
        evaluator.splits[0][1], ::-1
    ]
    after = validation._picks(evaluator, RIVALS, groups)
    assert after[0] == before[0] and after != before


def test_levels_of_one_group_each_cannot_be_tested():
    data = study().assign_coords(group=study()["label"].variable)
    assert cross_validate(data, bs.StPCA(1, effects=["label"])) is None
