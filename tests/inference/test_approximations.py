"""Variational fits, Pareto's k-hat and the importance correction."""

import numpy as np
import pytest
import scipy.stats

import bayes_stpca as bs
from bayes_stpca.inference.approximate.importance import Importance
from tests.cases import exact_case, traces
from tests.oracles import assert_means


def assert_reliable_and_right(fit, case):
    """Of a corrected fit."""
    assert fit.pareto_k < 0.7
    assert fit.reliable, fit.problems
    assert_means(fit, case, 0.15 + 3 / np.sqrt(fit.idata.attrs["importance_ess"]))
    found = bs.evidence(fit)
    assert not found.approximate
    assert found.log_evidence == pytest.approx(case["log_evidence"], abs=0.2 + 3 * found.error)


def normal_ratios(sd, count=20_000):
    """Of a standard normal to a proposal with this sd, whose tail index is 1 − sd²."""
    x = sd * np.random.default_rng(0).standard_normal(count)
    return x, scipy.stats.norm.logpdf(x) - scipy.stats.norm.logpdf(x, scale=sd)


def test_importance_sampling_recovers_a_normal():
    x, log_ratios = normal_ratios(0.85)
    found = Importance.of(log_ratios + 7)
    assert found.pareto_k == pytest.approx(1 - 0.85**2, abs=0.15)
    assert found.log_evidence == pytest.approx(7, abs=3 * found.error)
    assert found.error < 0.01
    assert x[found.resample(np.random.default_rng(0))].std() == pytest.approx(1, abs=0.03)
    assert not found.problems(corrected=True)


@pytest.mark.parametrize(
    ("log_ratios", "words"),
    [
        (sum(np.random.default_rng(0).normal(size=(5, 4000)) ** 2) * 0.48, "k-hat is"),
        (np.full(1000, -np.inf), "k-hat is inf"),
        (normal_ratios(0.9, 10)[1], "too few"),
        (normal_ratios(1.2, 60)[1], "worth only"),
    ],
)
def test_a_doubtful_correction_is_flagged(log_ratios, words):
    assert words in Importance.of(log_ratios).problems(corrected=True)[0]


def test_a_high_k_hat_counts_only_against_the_corrected_laplace_fit():
    noise = traces(strengths=())
    plain, fit = (
        bs.laplace(bs.StPCA(2), noise, corrected=c, draws=2000, progress=False)
        for c in (False, True)
    )
    assert min(plain.pareto_k, fit.pareto_k) > 0.7
    assert "k-hat is" not in " ".join(plain.problems)
    assert "k-hat is" in str(plain)
    assert "k-hat is" in " ".join(fit.problems)
    assert not bs.evidence(fit).reliable


def test_a_fit_without_a_density_has_no_k_hat(exact):
    assert exact.pareto_k is None
    with pytest.raises(bs.InputError, match="no density to correct"):
        bs.laplace(bs.StPCA(2), traces(), variant="block", corrected=True)


def test_a_variational_fit_is_measured_saved_and_repeatable(exact, tmp_path):
    from bayes_stpca.report.reproduction import script

    fit = bs.variational(bs.StPCA(2), traces(), progress=False)
    assert "converge" not in " ".join(fit.problems)
    table = bs.check_approximation(exact, fit)
    assert table["mean_shift"].abs().max() < 0.5
    assert -2 < table["evidence_error"].iloc[0] < 0  # A lower bound.
    assert bs.evidence(fit).approximate
    fit.save(tmp_path / "fit.nc")
    assert bs.load(tmp_path / "fit.nc").pareto_k == fit.pareto_k
    assert "bs.variational(model, data, method='meanfield'" in script(exact, {"a": fit})


@pytest.mark.parametrize(
    "method",
    ["meanfield", *(pytest.param(m, marks=pytest.mark.slow) for m in ("fullrank", "pathfinder"))],
)
def test_an_optimiser_that_is_cut_short_is_flagged(method):
    fit = bs.variational(bs.StPCA(2), traces(), method=method, steps=3, progress=False)
    assert "did not converge" in fit.problems[0]


@pytest.mark.parametrize(
    ("options", "words"),
    [({"method": "advi"}, "'meanfield'"), ({"steps": 0}, "steps"), ({"corrected": "yes"}, "True")],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(bs.InputError, match=words):
        bs.variational(bs.StPCA(2), traces(), **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("stpca_k1", "laplace"),
        ("stpca_k1", "fullrank"),
        ("stpca_k1", "pathfinder"),
        ("stpca_k2", "meanfield"),
        ("gsppca_k2", "meanfield"),
    ],
)
def test_corrected_fits_match_the_references(name, method):
    model, data, case = exact_case(name)
    options = {"corrected": True, "draws": 4000, "progress": False}
    if method == "laplace":
        fit = bs.laplace(model, data, **options)
    else:
        fit = bs.variational(model, data, method=method, **options)
    assert_reliable_and_right(fit, case)


@pytest.mark.slow
def test_a_corrected_fit_of_a_weak_component_is_right_or_flagged():
    """Its tails are heavier than a Gaussian's, so k-hat is near 0.55, with an sd of 0.1."""
    model, data, case = exact_case("stpca_k1_weak")
    options = {"corrected": True, "draws": 4000, "progress": False}
    fits = [bs.variational(model, data, seed=seed, **options) for seed in range(10)]
    assert np.median([fit.pareto_k for fit in fits]) < 0.7
    for fit in fits:
        if fit.pareto_k < 0.7:
            assert_reliable_and_right(fit, case)
        else:
            assert not fit.reliable


def test_a_heavy_tail_counts_only_where_the_ratios_differ():
    tail = scipy.stats.genpareto(1.0).ppf((np.arange(1000) + 0.5) / 1000)
    even, uneven = (Importance.of(np.log1p(size * tail)) for size in (1e-5, 1.0))
    assert min(even.pareto_k, uneven.pareto_k) > 0.7
    assert not even.problems(corrected=False)
    assert "k-hat" in uneven.problems(corrected=False)[0]
