"""Each diagnostic, on a good fit with one thing broken."""

import numpy as np
import pytest

import bayes_stpca as bs
from bayes_stpca.inference.sampling import nuts
from bayes_stpca.results.statistics import pareto_k
from tests.cases import traces


@pytest.fixture
def fit(exact):
    return bs.Fit(exact.idata.copy(deep=True), exact.model)


def said(fit):
    assert not fit.reliable
    assert "NOT RELIABLE" in str(fit)
    return " ".join(fit.problems)


def test_a_frozen_chain_is_named(fit):
    fit.idata["posterior"]["noise_variance"].values[2] = 0.16
    assert "Chain 2 never moved" in said(fit)


def test_a_chain_of_nan_is_named(fit):
    fit.idata["posterior"]["length"].values[1] = np.nan
    assert "Chain 1 has values that are not finite" in said(fit)


def test_r_hat(fit):
    fit.idata["posterior"]["component_variance"].values[0, :, 1] *= 1.4
    assert "R-hat" in said(fit)
    assert "component_variance[1]" in said(fit)


def test_ess(fit):
    lp = fit.idata["sample_stats"]["lp"].values
    lp[:] = np.repeat(lp[:, ::25], 25, axis=1)
    assert "bulk ESS" in said(fit)
    assert "tail ESS" in said(fit)


def test_divergences_are_mentioned_and_then_fatal(fit):
    diverging = fit.idata["sample_stats"]["diverging"].values
    diverging[:] = np.arange(diverging.size).reshape(diverging.shape) < 4
    assert fit.reliable
    assert "4 of 4000 draws diverged" in str(fit)
    diverging[0, 4] = True
    assert "target_accept" in said(fit)


def test_bfmi(fit):
    fit.idata["sample_stats"]["energy"].values[3].sort()
    assert "Chain 3 has a BFMI" in said(fit)


def test_tree_depth_is_a_note(fit):
    fit.idata["sample_stats"]["reached_max_tree_depth"].values[0, :7] = True
    assert fit.reliable
    assert "7 of 4000 draws reached the largest tree depth" in str(fit)


def test_twenty_draws_are_too_few():
    assert "too few" in said(bs.nuts(bs.StPCA(2), traces(), draws=20, progress=False))


def test_a_short_run_is_extended_only_if_draws_is_left_out(monkeypatch):
    monkeypatch.setattr(nuts, "DRAWS", 50)
    fit = bs.nuts(bs.StPCA(2), traces(), progress=False)
    assert fit.idata["posterior"].sizes["draw"] == 200


@pytest.mark.slow
def test_chains_that_select_other_features():
    fit = bs.nuts(bs.GsPPCA(2), traces(), progress=False)
    assert fit.reliable
    summary = fit.idata["feature_summary"]
    summary["inclusion_probability_by_chain"].values[0, 5] -= 0.3
    assert "differ in inclusion_probability for 1 features" in said(fit)
    summary["inclusion_probability_error_by_chain"].values[0, 5] = 0.1
    assert fit.reliable


@pytest.mark.parametrize("tail", [0.2, 0.9])
def test_pareto_k_finds_the_tail(tail):
    log_weights = tail * np.random.default_rng(0).standard_exponential(20_000)
    assert pareto_k(log_weights) == pytest.approx(tail, abs=0.2)
