import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from bayes_stpca.prediction.metrics import class_metrics, number_metrics


def of_two_classes(truth, is_right, groups):
    said = np.where(is_right, truth, 1 - truth)
    probability = 0.1 + 0.8 * np.eye(2)[said]
    return class_metrics(truth, probability, ["a", "b"], groups, np.random.default_rng(0))


@given(st.integers(0, 2**32 - 1), st.integers(2, 4))
def test_every_class_metric_is_scikit_learn_s_with_ties_and_zeros(seed, count):
    rng = np.random.default_rng(seed)
    truth = np.append(np.arange(count), rng.integers(count, size=14))
    probability = rng.multinomial(5, np.ones(count) / count, len(truth)) / 5
    names = list("abcd"[:count])
    table = class_metrics(truth, probability, names, np.arange(len(truth)) // 2, rng)
    said = probability.argmax(1)
    scores = probability[:, 1] if count == 2 else probability
    expected = [
        sk.accuracy_score(truth, said),
        sk.balanced_accuracy_score(truth, said),
        sk.roc_auc_score(truth, scores, multi_class="ovr"),
        sk.log_loss(truth, probability),
        *sk.recall_score(truth, said, average=None),
    ]
    assert table["value"].tolist() == pytest.approx(expected)
    assert (table["low"] <= table["value"]).all() and (table["value"] <= table["high"]).all()


def test_a_number_s_metrics_are_scikit_learn_s():
    rng = np.random.default_rng(0)
    truth, said = 1e6 + rng.normal(size=(2, 20))
    table = number_metrics(truth, said, np.arange(20) < 17, np.arange(20), rng)
    expected = [sk.root_mean_squared_error(truth, said), sk.r2_score(truth, said), 0.85]
    assert table["value"].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("right", [10, 14])
@pytest.mark.parametrize("repeats", [1, 10])
def test_an_accuracy_has_jeffreys_s_interval_for_its_groups(right, repeats):
    groups = np.arange(14).repeat(repeats)
    table = of_two_classes(groups % 2, groups < right, groups)
    low = scipy.stats.beta(right + 0.5, 14 - right + 0.5).ppf(0.05)
    assert table.loc["accuracy", "low"] == pytest.approx(low, abs=0.02)
    assert table.loc["auc", "low"] < 0.95


def test_one_group_gives_no_interval_and_one_class_no_auc():
    table = of_two_classes(np.zeros(4, dtype=int), np.arange(4) > 0, np.zeros(4))
    assert table.loc["accuracy", "value"] == 0.75
    assert np.isnan(table.loc["auc", "value"]) and table["low"].isna().all()
