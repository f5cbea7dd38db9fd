import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayes_stpca as bs
from bayes_stpca.estimators import AveragedClassifier, AveragedRegressor
from tests.planted import TIME, study


@pytest.mark.slow
@parametrize_with_checks([AveragedClassifier(), AveragedRegressor()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_arrays_frames_and_labelled_arrays_agree():
    data = study(size=1.0)
    new = study(1)
    y = np.where(data["label"] == "ill", 10, 9)  # As text, these sort the other way.
    labelled = AveragedClassifier().fit(data, y)
    assert labelled.classes_.tolist() == [9, 10]
    assert labelled.score(new, np.where(new["label"] == "ill", 10, 9)) > 0.8
    array = AveragedClassifier(locations=TIME).fit(data.values, y)
    assert_allclose(array.predict_proba(new.values), labelled.predict_proba(new), atol=1e-6)
    frame = AveragedClassifier().fit(pd.DataFrame(data.values, columns=TIME), y)
    by_frame = frame.predict_proba(pd.DataFrame(new.values, columns=TIME))
    assert_allclose(by_frame, labelled.predict_proba(new), atol=1e-6)


def test_groups_keep_repeats_from_making_it_sure():
    rng = np.random.default_rng(0)
    groups = np.arange(48) // 4
    x = rng.normal(size=(12, 30))[groups] + 0.05 * rng.normal(size=(48, 30))
    new = rng.normal(size=(50, 30))

    def sureness(groups_given):
        return (
            AveragedClassifier().fit(x, groups % 2, groups_given).predict_proba(new).max(1).mean()
        )

    assert sureness(groups) < 0.7 < sureness(None)


def test_the_regressor_takes_integers_as_numbers_and_gives_intervals():
    data = study(slope=0.2)
    new = study(1, slope=0.2)
    regressor = AveragedRegressor(model=bs.GsPPCA(2)).fit(data.values, data["age"].astype(int))
    mean, sd = regressor.predict(new.values, return_std=True)
    low, high = regressor.predict_interval(new.values).T
    assert np.std(mean - new["age"].values) < 4
    assert_allclose(high - low, 2 * 1.69 * sd, rtol=0.01)
    assert "scores" in regressor.view_weights_.index


def test_a_class_of_one_sample_is_warned_of():
    with pytest.warns(UserWarning, match="only one group of c"):
        AveragedClassifier().fit(study().values, ["c", *"ab" * 17, "a"])
