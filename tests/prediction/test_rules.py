"""The quick linear algebra against plain formulas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from bayes_stpca.prediction import linear
from bayes_stpca.prediction.classes import ClassBlend, Classes
from bayes_stpca.prediction.numbers import Numbers

SEEDS = st.integers(0, 2**32 - 1)
WIDTHS = st.integers(1, 30)  # On both sides of the 12 samples.
ALL = np.arange(12)
NONE = np.zeros((12, 0))


@given(SEEDS, WIDTHS)
def test_the_discriminants_are_those_of_gaussians_with_a_raised_covariance(seed, width):
    x, new = np.random.default_rng(seed).normal(size=(2, 12, width))
    codes = np.repeat([0, 1, 2], [3, 4, 5])
    means = np.array([x[codes == code].mean(0) for code in range(3)])
    scatter = (x - means[codes]).T @ (x - means[codes])
    precision = np.linalg.inv(scatter + 0.1 * np.trace(scatter) / min(9, width) * np.eye(width))

    def squared(rows):
        return (rows @ precision * rows).sum(-1)

    plain = -squared(new[:, None] - means) / 2 / squared(means[codes] - x.mean(0)).mean()
    outputs = Classes(codes).rule(x, NONE, ALL, np.array([0.1])).outputs(new, NONE)[0]
    assert_allclose(np.diff(outputs), np.diff(plain), rtol=1e-6, atol=1e-8)


@given(SEEDS, WIDTHS)
def test_the_regressions_are_scikit_learn_s_ridges(seed, width):
    rng = np.random.default_rng(seed)
    x, new = rng.normal(size=(2, 12, width))
    question = Numbers(rng.normal(size=12))
    typical = ((x - x.mean(0)) ** 2).sum() / min(11, width)
    plain = Ridge(0.01 * typical).fit(x, question.values).predict(new)
    outputs = question.rule(x, NONE, ALL, np.array([0.01])).outputs(new, NONE)
    assert_allclose(outputs.ravel(), plain, atol=1e-8)


@given(SEEDS)
def test_fewer_columns_give_the_same_held_out_outputs(seed):
    x = np.random.default_rng(seed).normal(size=(12, 40))
    question = Classes(ALL % 2)
    outputs = [
        question.rule(z[:8], NONE[:8], ALL[:8], question.penalties).outputs(z[8:], NONE[8:])
        for z in (x, linear.in_fewest_columns(x))
    ]
    assert_allclose(*outputs, atol=1e-6)


@given(SEEDS)
def test_windows_are_ranked_by_their_partial_correlation_in_the_fold_alone(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(12, 5))
    y, age = rng.normal(size=(2, 12, 1))
    nuisance = np.column_stack([np.ones(9), age[:9]])
    both = np.hstack([y, x])[:9]
    left = both - nuisance @ np.linalg.lstsq(nuisance, both)[0]
    shares = linear.explained(x, y, age, ALL[:9])
    assert_allclose(shares, np.corrcoef(left.T)[0, 1:] ** 2, atol=1e-6)


def test_an_adjustment_takes_none_of_a_difference_that_goes_with_it():
    design = np.eye(2)[ALL % 2]
    age = (ALL + 5.0 * (ALL % 2))[:, None]
    columns = 3 * design[:, 1:] + 0.5 * age
    assert linear.adjustment(columns, age, design) == pytest.approx(0.5)


def test_repeats_weigh_no_more_than_their_groups():
    outputs = np.random.default_rng(0).normal(size=(3, 12, 2))
    once = ClassBlend.of(outputs, ALL % 2, np.array([0.5, 0.5]), 12)
    thrice = ClassBlend.of(outputs.repeat(3, 1), (ALL % 2).repeat(3), np.array([0.5, 0.5]), 12)
    assert_allclose(thrice.shares, once.shares)
    assert once.weights.sum() + once.guessing == pytest.approx(1)
