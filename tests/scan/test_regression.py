"""The regression and its Bayes factor, against textbook tests and dense formulas."""

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from bayes_stpca.data.terms import Roles
from bayes_stpca.data.units import Units
from bayes_stpca.scan.contrasts import tested_contrasts as contrasts_of
from bayes_stpca.scan.differences import feature_estimates
from bayes_stpca.scan.factors import discoveries, log_t_factor
from bayes_stpca.scan.regression import Sandwich
from tests.planted import ORDER, described, named

VALUES = np.random.default_rng(0).normal(size=(36, 30))


def estimated(data, *effects, values=VALUES):
    units = Units.of(data, Roles(effects), effects[0])
    return feature_estimates(units, contrasts_of(units.term, units.columns.sum(0)), values)


def test_two_classes_give_welchs_t_and_gaps_are_left_out():
    values = np.where(np.random.default_rng(1).random(VALUES.shape) < 0.1, np.nan, VALUES)
    data = described(label=np.where(ORDER < 9, "case", "control"))
    difference, error, _ = estimated(data, "label", values=values)
    welch = scipy.stats.ttest_ind(values[:9], values[9:], equal_var=False, nan_policy="omit")
    np.testing.assert_allclose(difference[0] / error[0], welch.statistic)


def test_a_paired_design_gives_the_paired_t_of_the_repeats_means():
    data = described(label=np.where(ORDER % 4 < 2, "after", "before"), group=ORDER // 4)
    difference, error, freedom = estimated(data, "label", "group")
    means = VALUES.reshape(9, 2, 2, -1).mean(2)
    paired = scipy.stats.ttest_rel(means[:, 0], means[:, 1])
    np.testing.assert_allclose(difference[0] / error[0], paired.statistic)
    np.testing.assert_allclose(freedom, 8)


def test_an_interaction_is_the_difference_of_the_differences():
    is_drug = ORDER < 15
    is_late = ORDER % 3 == 0
    data = described(a=np.where(is_drug, "drug", "placebo"), b=np.where(is_late, "late", "early"))
    cells = [[VALUES[(is_drug == a) & (is_late == b)].mean(0) for b in (1, 0)] for a in (1, 0)]
    expected = cells[0][0] - cells[1][0] - (cells[0][1] - cells[1][1])
    np.testing.assert_allclose(estimated(data, "a:b").difference[0], expected)


@given(st.integers(0, 1000), st.booleans())
def test_the_sandwich_and_its_freedom_are_the_dense_ones(seed, has_subjects):
    rng = np.random.default_rng(seed)
    data = described(dose=rng.normal(size=36), group=ORDER // 4 if has_subjects else ORDER)
    units = Units.of(data, Roles(("dose",)), "dose")
    covariates = rng.normal(size=(36, 2))
    variances = rng.lognormal(size=36)
    contrasts = contrasts_of(units.term, np.ones(1))
    regression = Sandwich.of(units, contrasts, covariates=covariates, variances=variances)
    difference, error, freedom = regression.estimate(VALUES)

    roots = variances[:, None] ** -0.5
    design = roots * np.hstack([units.columns, units.covariates, covariates])
    weights = np.linalg.pinv(design)[0] / units.term.sd
    residual = np.eye(36) - design @ np.linalg.pinv(design)
    forms = []
    for rows in (units.unit == unit for unit in np.unique(units.unit)):
        room, axes = np.linalg.eigh(scipy.linalg.pinvh(residual[np.ix_(rows, rows)], atol=1e-9))
        forms.append(weights[rows] @ (axes * np.sqrt(room.clip(0))) @ axes.T @ residual[rows])
    gram = np.inner(forms, forms)
    np.testing.assert_allclose(difference[0], weights @ (roots * VALUES))
    np.testing.assert_allclose(error[0], np.linalg.norm(forms @ (roots * VALUES), axis=0))
    np.testing.assert_allclose(freedom, np.trace(gram) ** 2 / np.sum(gram**2))


def test_a_level_of_one_sample_borrows_the_others_variance_with_no_confidence():
    _, error, freedom = estimated(described(label=np.where(ORDER, "control", "case")), "label")
    np.testing.assert_allclose(error[0], VALUES[1:].std(0, ddof=1) * np.sqrt(1 + 1 / 35))
    assert (freedom < 1.1).all()


def test_what_the_design_cannot_give_is_nan():
    data = described(label=named("class", ORDER // 18), batch=named("day", ORDER // 18))
    difference, error, _ = estimated(data, "label", "batch")
    assert np.isfinite(difference).all() and np.isnan(error).all()


def test_the_factor_is_a_ratio_of_t_densities():
    t = np.array([0.0, 1.5, -4.0, 30.0])
    scales = np.sqrt(1 + np.array([[0.25], [1], [4], [16]]) / 0.2)
    expected = scipy.stats.t.pdf(t, 7, scale=scales).mean(0) / scipy.stats.t.pdf(t, 7)
    np.testing.assert_allclose(log_t_factor(t, np.array(7.0), np.array(0.2)), np.log(expected))


@given(st.lists(st.floats(-8, 4), min_size=1, max_size=30), st.floats(0.01, 0.5))
def test_the_discoveries_are_those_of_benjamini_and_hochberg_on_the_inverse_factors(logs, fdr):
    weighted = np.exp(logs)
    adjusted = scipy.stats.false_discovery_control(np.minimum(1 / (len(logs) * weighted), 1))
    is_clear = np.abs(adjusted - fdr) > 1e-9
    passes = discoveries(np.array(logs), fdr)
    assert (passes == (adjusted <= fdr))[is_clear].all()


@pytest.mark.parametrize("sd", [1, 3])
def test_intervals_hold_when_a_small_class_has_a_larger_spread(sd):
    values = np.random.default_rng(2).normal(size=(36, 4000)) * np.where(ORDER < 6, sd, 1)[:, None]
    data = described(label=np.where(ORDER < 6, "case", "control"))
    difference, error, freedom = estimated(data, "label", values=values)
    covered = np.mean(np.abs(difference) < scipy.stats.t.ppf(0.95, freedom) * error)
    assert covered == pytest.approx(0.9, abs=0.025)
