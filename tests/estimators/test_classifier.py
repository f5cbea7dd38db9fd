import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.utils.estimator_checks import parametrize_with_checks

from bayes_stpca._errors import InputError
from bayes_stpca.estimators import GsHDDA

FEATURES = np.arange(80)
COMMON = FEATURES < 5
SPECIFIC = np.array([block == FEATURES // 10 for block in (1, 2, 3)])


def simulate_classes(seed, counts=(60, 70, 80)):
    """Classes of equal mean, each loading on five common variables and on ten of its own."""
    rng = np.random.default_rng(seed)
    classes = []
    for own, n in zip(SPECIFIC, counts, strict=True):
        angles = rng.uniform(0, 2 * np.pi, len(FEATURES))
        loadings = np.array([np.cos(angles), np.sin(angles)]) * (own | COMMON)
        classes.append(rng.normal(size=(n, 2)) @ loadings + 0.4 * rng.normal(size=(n, 80)))
    return 3 + np.vstack(classes), np.repeat(["a", "b", "c"], counts)


@parametrize_with_checks([GsHDDA()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("seed", range(5))
def test_recovers_each_class_s_variables(seed):
    model = GsHDDA(2, calibrated=False).fit(*simulate_classes(seed))
    assert_array_equal(model.selected_, SPECIFIC | COMMON)
    assert_array_equal(model.specific_, SPECIFIC)
    assert not model.loadings_[~model.selected_].any()
    assert_allclose(model.noise_variance_, 0.4**2, rtol=0.1)


def test_separates_classes_that_differ_only_in_covariance():
    x, y = simulate_classes(0, counts=(200, 200, 200))
    assert GsHDDA(2, calibrated=False).fit(x[::2], y[::2]).score(x[1::2], y[1::2]) > 0.85


@given(seed=st.integers(0, 2**32 - 1), d=st.integers(1, 4), smallest=st.integers(2, 12))
def test_probabilities_match_dense_gaussians(seed, d, smallest):
    x, y = simulate_classes(seed, counts=(smallest, 15, 20))
    model = GsHDDA(d, calibrated=False).fit(x, y)
    joint = [
        np.log(np.mean(y == label))
        + stats.multivariate_normal(x[y == label].mean(0), w @ w.T + noise * np.eye(80)).logpdf(x)
        for label, w, noise in zip("abc", model.loadings_, model.noise_variance_, strict=True)
    ]
    assert_allclose(model.predict_log_proba(x), special.log_softmax(joint, axis=0).T, atol=1e-8)


def wide_classes(seed, count):
    """Two classes that differ a little in many variables, so that about a quarter are mistaken."""
    y = np.arange(count) % 2
    return np.random.default_rng(seed).normal(size=(count, 400)) + 0.14 * y[:, None], y


def test_confidence_is_accuracy_and_the_classes_stay():
    new, truth = wide_classes(1, 1000)
    raw = GsHDDA(1, calibrated=False).fit(*wide_classes(0, 60))
    model = GsHDDA(1).fit(*wide_classes(0, 60))
    accuracy = model.score(new, truth)
    assert raw.predict_proba(new).max(1).mean() > accuracy + 0.1
    assert model.predict_proba(new).max(1).mean() == pytest.approx(accuracy, abs=0.1)
    assert_array_equal(model.predict(new), raw.predict(new))
    assert_allclose(special.expit(model.decision_function(new)), model.predict_proba(new)[:, 1])


def test_the_decision_function_has_no_ties_where_probabilities_round():
    x, y = wide_classes(0, 20)
    x += 5 * y[:, None]
    model = GsHDDA(1, calibrated=False).fit(x, y)
    assert len(np.unique(model.predict_proba(x))) == 2
    assert len(np.unique(model.decision_function(x))) == 20


def test_groups_keep_repeats_from_making_it_sure():
    groups = np.arange(48) // 4
    x, new = np.random.default_rng(0).normal(size=(2, 48, 100))
    x = x[groups] + 0.3 * x[::-1]
    assert GsHDDA(1).fit(x, groups % 2, groups).predict_proba(new).max(1).mean() < 0.7


@pytest.mark.slow
@pytest.mark.parametrize("name", ["nmr_urine_diabetes", "olive_ftir"])
def test_confidence_is_accuracy_on_real_data(shared, name):
    data = np.load(shared / "data" / f"{name}.npz")
    folds = GroupKFold(5, shuffle=True, random_state=0)
    options = {"groups": data["groups"], "cv": folds, "method": "predict_proba"}
    probability = cross_val_predict(GsHDDA(), data["X"], data["labels"], **options)
    accuracy = np.mean(np.unique(data["labels"])[probability.argmax(1)] == data["labels"])
    assert probability.max(1).mean() == pytest.approx(accuracy, abs=0.1)


def test_probabilities_do_not_depend_on_units():
    x, y = simulate_classes(0, counts=(10, 12, 14))
    small = GsHDDA().fit(1e-9 * x, y).predict_proba(1e-9 * x)
    assert_allclose(small, GsHDDA().fit(x, y).predict_proba(x), atol=1e-8)


def test_a_class_without_variance_is_refused():
    with pytest.raises(InputError, match="Class a has only 1 sample"):
        GsHDDA().fit(*simulate_classes(0, counts=(1, 10, 10)))


@pytest.mark.parametrize("options", [{"n_components": 0}, {"noise": "mean"}])
def test_bad_options_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        GsHDDA(**options).fit(*simulate_classes(0))
