import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import bayes_stpca as bs
from bayes_stpca import kernels
from bayes_stpca.selection import held_out, sensitivity
from tests.cases import thesis_benchmark, traces

QUICK = {"method": "laplace", "draws": 200, "progress": False}


def test_the_true_rank_wins_and_a_failure_loses_nothing():
    comparison = bs.compare_models({k: bs.StPCA(k) for k in (0, 2, 40)}, traces(), progress=False)
    assert (comparison.best, list(comparison.fits)) == (2, [0, 2])
    assert list(comparison.table["reliable"]) == [True, True, False]
    assert comparison.table["probability"].sum() == pytest.approx(1)
    assert "too many" in comparison.table.loc[40, "problems"]
    assert "is the largest tried" in str(comparison)
    assert (
        comparison.fits[0].model.noise_variance.loc == comparison.fits[2].model.noise_variance.loc
    )
    two = comparison.table.loc[2]
    assert two["elpd_loo"] == pytest.approx(comparison.fits[2].leave_one_out()["elpd"].sum())
    gain = two["elpd_loo"] - comparison.table.loc[0, "elpd_loo"]
    assert (
        gain
        > 3 * comparison.table.loc[0, "loo_difference_error"]
        > 0
        == two["loo_difference_error"]
    )
    assert np.isnan(comparison.table.loc[40, "elpd_loo"])


def test_samples_that_cannot_be_left_out_are_named():
    data = traces(strengths=())
    data[4] += 2 * np.random.default_rng(1).normal(size=30)
    comparison = bs.compare_models([bs.StPCA(0)], data, **QUICK)
    assert comparison.table.loc[0, "high_pareto_k"] == ["s4"]
    assert "elpd_loo may be too high for 0" in str(comparison)


def test_repeats_do_not_shrink_an_error():
    values = np.random.default_rng(0).normal(size=(2, 4))
    data = traces().assign_coords(group=("sample", np.arange(12) // 3))
    once = held_out.total_errors(values, traces(n=4))
    np.testing.assert_allclose(once, 2 * values.std(1, ddof=1))
    np.testing.assert_allclose(held_out.total_errors(values.repeat(3, 1), data), 3 * once)


@pytest.mark.slow
def test_pure_noise_wins_on_pure_noise():
    """With few features a chance component can tie with it, so this takes many."""
    models = {k: bs.StPCA(k, kernels.SquaredExponential()) for k in (0, 1)}
    comparison = bs.compare_models(models, traces(d=441, strengths=()), progress=False)
    assert comparison.best == 0
    assert comparison.table["reliable"].all()


def test_a_model_against_itself_is_a_tie():
    comparison = bs.compare_models(
        {("a", 2): bs.StPCA(2), ("b", 2): bs.StPCA(2)}, traces(), **QUICK
    )
    np.testing.assert_allclose(comparison.table["probability"], 0.5)
    assert "their order is not known" in str(comparison)


def test_an_unreliable_model_cannot_win_silently():
    with pytest.warns(UserWarning, match="2 has the highest evidence, but is not reliable"):
        comparison = bs.compare_models(
            {k: bs.StPCA(k) for k in (0, 2)}, traces(), draws=20, progress=False
        )
    assert not comparison.reliable
    assert not comparison.table["reliable"].any()


def test_different_scalings_are_never_compared(exact):
    with pytest.raises(bs.InputError, match="scale"):
        bs.compare_models([bs.StPCA(2), bs.StPCA(2, scale="feature")], traces())
    for other in (traces(seed=1), traces().where(lambda x: x["time"] > 0)):
        with pytest.raises(bs.InputError, match="other data"):
            bs.check_approximation(
                exact, {"other": bs.laplace(bs.StPCA(2), other, variant="block", progress=False)}
            )


def test_stpca_and_spstpca_share_one_fixed_shape():
    models = {
        "dense": bs.StPCA(2),
        "sparse": bs.SpStPCA(2),
        "white": bs.StPCA(2, kernels.Independent()),
    }
    comparison = bs.compare_models(models, traces(), **QUICK)
    assert comparison.fits["dense"].model.kernel == comparison.fits["sparse"].model.kernel
    assert isinstance(comparison.fits["dense"].model.kernel.length, float)
    assert ["same fixed kernel shape" in note for note in comparison.table["note"]] == [
        True,
        True,
        False,
    ]


@pytest.mark.slow
def test_reweighting_equals_refitting_with_the_other_prior():
    def models(width):
        return {
            loc: bs.StPCA(0, noise_variance=dist.LogNormal(loc, 0.5 * width)) for loc in (0.0, 1.0)
        }

    comparison = bs.compare_models(models(1), traces(), progress=False)
    assert comparison.sensitivity["reliable"].all()
    for name, width in sensitivity.WIDTHS.items():
        refitted = bs.compare_models(models(width), traces(), progress=False).table["log_evidence"]
        np.testing.assert_allclose(
            comparison.sensitivity[name], refitted - refitted[comparison.best], atol=0.05
        )


def test_reweighting_too_far_is_flagged(exact, monkeypatch):
    """The data say little about the nugget, so its draws cannot stand for a far wider prior."""
    table = pd.DataFrame({"log_bayes_factor": [0.0]})
    monkeypatch.setitem(sensitivity.WIDTHS, "wider", 30.0)
    nugget = exact.model.kernel.nugget
    narrow = exact.model.with_values({"nugget": dist.LogNormal(nugget.loc, nugget.scale / 2)})
    comparison = sensitivity.prior_sensitivity({0: bs.Fit(exact.idata, narrow)}, table, 0)
    assert not comparison["reliable"].any()


def test_folds_keep_groups_whole():
    data = traces().assign_coords(group=("sample", np.arange(12) // 2))
    for training, test in held_out.split(data, 3, seed=0):
        assert not set(data["group"].values[training]) & set(data["group"].values[test])
    table = bs.compare_models({k: bs.GsPPCA(k) for k in (0, 2)}, data, folds=3, **QUICK).table
    assert (
        table.loc[2, "held_out"] - table.loc[0, "held_out"] > 2 * table.loc[0, "held_out_error"] > 0
    )
    with pytest.raises(bs.InputError, match="6 groups"):
        bs.compare_models([bs.StPCA(2)], data, folds=7)


def test_check_approximation_tells_good_from_bad(exact):
    approximations = {
        "itself": bs.nuts(bs.StPCA(2), traces(), seed=1, progress=False),
        "block": bs.laplace(bs.StPCA(2), traces(), variant="block", progress=False),
    }
    table = bs.check_approximation(exact, approximations)
    assert table.loc["itself", "adequate"].all()
    np.testing.assert_allclose(table.loc["itself", "coverage"], 0.9, atol=0.04)
    assert abs(table.loc["itself", "evidence_error"]).max() < 0.2
    assert table.loc[("block", "signal_variance"), "sd_ratio"] == pytest.approx(0)
    assert not table.loc[("block", "loading_eigenvalue[0]"), "adequate"]


@pytest.mark.slow
def test_the_thesis_benchmark_has_four_components(shared):
    data, locations = thesis_benchmark(shared)
    models = {k: bs.StPCA(k, kernels.SquaredExponential()) for k in range(1, 9)}
    comparison = bs.compare_models(models, data, locations=locations, progress=False)
    print(comparison)
    assert comparison.best == 4
    assert comparison.table["reliable"].all()
    assert comparison.table["error"].max() < 0.5


@pytest.mark.slow
def test_smooth_noise_predicts_the_wine_far_better(shared):
    data = bs.read(shared / "data" / "enose_wine.npz")
    models = {"white": bs.StPCA(5), "smooth": bs.StPCA(5, smooth_noise=True)}
    density = bs.compare_models(models, data, folds=5, **QUICK).table["held_out"] / data.size
    print(density)
    assert density["smooth"] > density["white"] + 1


def test_without_a_prior_there_is_no_sensitivity():
    models = [
        bs.StPCA(2, kernels.Independent(signal_variance=v), noise_variance=0.2) for v in (1, 2)
    ]
    comparison = bs.compare_models(models, traces(), **QUICK)
    assert comparison.sensitivity[["narrower", "wider"]].isna().all(axis=None)
    assert not comparison.sensitivity["reliable"].any()
    assert "No model has a prior to vary" in str(comparison)


def test_priors_of_any_family_are_varied():
    """Dividing a Weibull prior's concentration stretches its log; the scale holds its median."""

    def models(width):
        medians = {"low": 1.0, "high": 2.0}
        return {
            key: bs.StPCA(0, noise_variance=dist.Weibull(m / np.log(2) ** (width / 2), 2 / width))
            for key, m in medians.items()
        }

    comparison = bs.compare_models(models(1), traces(), **QUICK)
    for name, width in sensitivity.WIDTHS.items():
        refitted = bs.compare_models(models(width), traces(), **QUICK).table["log_evidence"]
        expected = refitted - refitted[comparison.best]
        assert np.abs(expected - comparison.table["log_bayes_factor"]).max() > 0.3
        np.testing.assert_allclose(comparison.sensitivity[name], expected, rtol=0.15)


def test_folds_tune_spstpcas_shape_without_their_test_samples():
    data, model = traces(), bs.SpStPCA(1, kernels.Matern(signal_variance=1.0), l1_scale=1.0)
    comparison = bs.compare_models([model], data, folds=2, **QUICK)
    by_hand = sum(
        bs.laplace(model, data[training], draws=QUICK["draws"], progress=False)
        .log_predictive(data[test])
        .sum()
        for training, test in held_out.split(data, 2, seed=0)
    )
    assert comparison.table["held_out"][0] == pytest.approx(float(by_hand), abs=1e-6)


def test_a_signed_quantity_is_compared_on_one_scale(exact):
    """One draw below zero must not set the raw values against the other fit's logarithms."""
    other = bs.Fit(exact.idata.copy(deep=True), exact.model)
    other.idata.attrs.update(method="laplace (collapsed)", log_evidence=0.0)
    del other.idata["sample_stats"]
    other.idata["posterior"]["length"].values[0, 0] = -1e-3
    known = bs.Evidence(0.0, 0.0, "bridge")
    row = bs.check_approximation(exact, {"same": other}, evidence=known).loc[("same", "length")]
    assert abs(row["mean_shift"]) < 0.01


def test_models_in_other_units_are_ranked_by_held_out_density():
    data = np.exp(traces(strengths=(), noise=1.0))
    models = {name: bs.StPCA(0, transformation=name) for name in ("sqrt", "log")}
    models["scaled"] = bs.StPCA(0, scale="noise")
    quick = {"method": "laplace", "draws": 50, "progress": False}
    comparison = bs.compare_models(models, data, folds=3, **quick)
    assert comparison.best == "log"
    assert comparison.reliable
    assert comparison.table["log_evidence"].isna().all()
    assert "log_evidence" not in str(comparison)
    assert len(bs.plots.evidence(comparison).axes) == 1
    in_logs = bs.compare_models([bs.StPCA(0)], np.log(data), folds=3, **quick).table["held_out"][0]
    assert comparison.table["held_out"]["log"] == pytest.approx(in_logs - float(np.log(data).sum()))
    with pytest.raises(bs.InputError, match="folds=5"):
        bs.compare_models(models, data, **quick)
