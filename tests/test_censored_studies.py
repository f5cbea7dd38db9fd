"""Whole studies with detection limits and saturated sensors."""

import numpy as np
import pytest

import bayes_stpca as bs
from bayes_stpca.analysis.plan import plan_study
from bayes_stpca.data.anomalies import constant_features
from bayes_stpca.data.censoring import censored_sides
from bayes_stpca.data.completion import rough_completion
from bayes_stpca.inference.sampling.sampler import Settings
from benchmarks import censored_cells
from tests.cases import traces

CLIPPED = traces(n=20).clip(max=5.5)


def plan(data, *, model=None, method="auto", **held):
    options = {"components": None if model else 2, "carry": (), "progress": False}
    return plan_study(data, held, model=model, method=method, settings=Settings(), **options)


def test_a_study_censors_a_saturation_and_says_so():
    planned = plan(CLIPPED, model=bs.StPCA(2))
    assert planned.method == "gibbs"
    np.testing.assert_array_equal(planned.posterior.observations.sides, CLIPPED == 5.5)
    assert sum("at or above 5.5 are treated as censored" in note for note in planned.notes) == 1


@pytest.mark.parametrize(
    ("model", "method"),
    [(bs.StPCA(2), "laplace"), (bs.SpStPCA(2), "auto"), (bs.GsPPCA(2), "nuts")],
    ids=["laplace", "SpStPCA", "GsPPCA"],
)
def test_what_takes_no_censored_cells_refuses_given_ones_and_notes_detected_ones(model, method):
    with pytest.raises(bs.InputError, match=r"takes no censored cells.*StPCA by gibbs"):
        plan(bs.prepare(CLIPPED, limits=(None, 5.5)), model=model, method=method)
    planned = plan(CLIPPED, model=model, method=method)
    assert not planned.posterior.observations.is_censored
    assert any("taken as they are" in note for note in planned.notes)


@pytest.mark.parametrize("model", [bs.StPCA(2), bs.SpStPCA(2), bs.GsPPCA(2)], ids=type)
@pytest.mark.parametrize("method", [bs.laplace, bs.variational])
def test_an_approximation_refuses_censored_cells(model, method):
    with pytest.raises(bs.InputError, match=r"takes no censored cells.*StPCA by gibbs"):
        method(model, bs.prepare(CLIPPED, limits=(None, 5.5)), progress=False)


def test_zeros_are_censored_if_a_logarithm_is_held_or_chosen():
    positive = np.exp(traces(n=20) / 2)
    zeros = positive.where(positive > 1.8, 0)
    held = plan(zeros, model=bs.StPCA(2, transformation="log"))
    chosen = plan(zeros, robust=False, smooth_noise=False, scale=None)
    assert chosen.posterior.model.transformation == "log"
    for planned in held, chosen:
        np.testing.assert_array_equal(planned.posterior.observations.sides, -1 * (zeros == 0))
    assert not plan(zeros, model=bs.StPCA(2)).posterior.observations.is_censored


def test_heavily_clipped_peaks_are_not_scaled_by_their_noise():
    held = {"robust": False, "smooth_noise": False, "transformation": None}
    uneven = 3 + (traces(n=20) - 3) * np.geomspace(0.1, 3, 30)

    def scale(share):
        data = bs.prepare(uneven, limits=(None, uneven.quantile(1 - share).item()))
        return bs.choose_model(data, components=2, held=held, progress=False).model.scale

    assert scale(0.01) == "noise"
    assert scale(0.05) is None


def test_a_feature_that_is_always_censored_is_masked_and_named():
    data = bs.prepare(CLIPPED.where(CLIPPED["time"] < 10, 6.0), limits=(None, 5.5))
    observations = bs.StPCA(2).observe(data)
    assert observations.values.shape == (20, 29)
    (note,) = constant_features(observations)
    assert "1 feature is censored in every sample, and so masked (time 10" in note


@pytest.mark.parametrize("side", [-1, 1])
def test_rough_cells_keep_their_bounds_and_add_no_component(side):
    whole = traces(n=30, d=80).values
    limit = np.quantile(whole, 0.5 + 0.3 * side)
    sides = side * (side * whole >= side * limit)
    recorded = np.where(sides, limit, whole)
    values = rough_completion(recorded, sides).values
    assert (sides * (values - recorded) >= 0).all()
    np.testing.assert_array_equal(values[sides == 0], whole[sides == 0])

    def sizes(cells):
        return np.linalg.svd(cells - cells.mean(0), compute_uv=False)[:4]

    np.testing.assert_allclose(sizes(values), sizes(whole), rtol=0.15)
    assert sizes(recorded)[2] > 2 * sizes(whole)[2]


@pytest.mark.slow
@pytest.mark.parametrize("transformation", [None, "log"])
def test_the_choice_is_that_of_the_whole_data(transformation):
    whole = traces(n=30, d=80) + 5
    whole = np.exp(0.4 * whole) if transformation else whole
    for limits in (whole.quantile(0.2).item(), None), (None, whole.quantile(0.8).item()):
        model = bs.choose_model(bs.prepare(whole, limits=limits), progress=False).model
        assert (model.n_components, model.transformation) == (2, transformation)
        assert model.noise.is_white


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.* is not reliable")  # The chains are short.
def test_the_checks_and_held_out_densities_use_the_bounds():
    data = bs.prepare(traces(n=20), limits=(1, 5))
    fit = bs.gibbs(bs.StPCA(2), data, chains=2, warmup=200, draws=300, progress=False)
    assert bs.check_model(fit)["passed"].all()
    assert not fit.outliers()["flagged"].any()
    as_measured = bs.gibbs(bs.StPCA(2), data.drop_vars("censored"), draws=100, progress=False)
    # Taken as measured, the clipped cells understate the components.
    whole = np.linalg.eigvalsh(np.cov(traces(n=20).values.T))[-1]
    errors = [
        abs(each.summary().loc["component_variance[0]", "mean"] - whole)
        for each in (fit, as_measured)
    ]
    assert errors[0] < errors[1] / 2

    models = {k: bs.StPCA(k) for k in (1, 2)}
    options = {"method": "gibbs", "chains": 1, "warmup": 100, "draws": 100, "progress": False}
    assert bs.compare_models(models, data, folds=2, **options).best == 2


@pytest.mark.slow
def test_values_under_a_limit_give_the_difference_of_the_whole_data(shared):
    data = bs.read(shared / "failing" / "studies" / "below_limit.csv", limits=(1.3, None))
    analysis = bs.analyse(data, progress=False)
    assert analysis.reliable
    assert analysis.fit.model.transformation == "log"
    effect = analysis.fit.effect("label", between=("case", "control")).sel(feature=465)
    assert effect["low"] < 1.5 < effect["high"]
    assert effect["mean"].item() == pytest.approx(1.5, abs=0.15)
    assert (analysis.fit.impute()["high"].values[censored_sides(data) != 0] <= 1.3).all()


@pytest.mark.slow
def test_a_clipped_peak_gives_its_whole_difference_or_a_bound(shared):
    analysis = bs.analyse(bs.read(shared / "failing" / "studies" / "clipped.csv"), progress=False)
    assert analysis.reliable
    assert any("treated as censored" in note for note in analysis.design_notes)
    effect = analysis.fit.effect("label", between=("case", "control"), measured=True)
    assert effect["low"].sel(feature=30) < 2.73 < effect["high"].sel(feature=30)


@pytest.mark.slow
def test_equal_groups_seldom_seem_to_differ():
    factors = censored_cells.log_factors(20, **censored_cells.SHORT)
    assert np.isfinite(factors).all()
    assert np.sum(factors >= np.log(10)) <= 4
