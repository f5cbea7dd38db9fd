import numpy as np
import pytest
import scipy.signal

from bayes_stpca.data.features import Features, labelled
from bayes_stpca.prediction.gaps import Filler


def filler_of(values):
    return Filler.of(values, Features.of(labelled(np.zeros(values.shape))).sites)


def test_the_stated_errors_are_those_of_new_samples():
    rng = np.random.default_rng(0)
    truth = 5 * rng.normal(size=(100, 8)) @ rng.normal(size=(8, 200)) + rng.normal(size=(100, 200))
    given = truth.copy()
    given[:30][rng.random((30, 200)) < 0.05] = np.nan
    given[30:, 50:90] = np.nan
    filler = filler_of(given[:30])
    error = np.std((filler.filled(given[30:]) - truth[30:])[:, 50:90])
    assert error < 2  # The noise's sd is 1, and the features' 14.
    stated = filler.completions(given[30])[:, 50:90].std(0).mean()
    assert stated == pytest.approx(error, rel=0.25)


def test_smooth_noise_is_interpolated():
    white = np.random.default_rng(0).normal(size=(20, 2000))
    walks = scipy.signal.lfilter([1], [1, -0.95], white)  # Their sd is 3.2.
    given = walks.copy()
    given[10:, 100::50] = np.nan
    errors = (filler_of(walks[:10]).filled(given[10:]) - walks[10:])[:, 100::50]
    assert errors.std() < 1  # A straight line between the neighbours gives 0.71.


def test_a_feature_that_training_never_saw_is_a_constant():
    values = np.random.default_rng(0).normal(size=(6, 10))
    values[:, 3] = np.nan
    values[0, 5] = np.nan
    filled = filler_of(values).filled(values)
    assert np.isfinite(filled).all() and not np.ptp(filled[:, 3])
