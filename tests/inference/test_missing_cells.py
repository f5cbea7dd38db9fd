"""Fits of data with missing cells, from the oracles to the filled-in values."""

import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.stats
import xarray as xr

import bayes_stpca as bs
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import numerics
from bayes_stpca.data import missing
from bayes_stpca.inference.approximate import laplace
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.inference.sampling import nuts
from bayes_stpca.inference.sampling.sampler import Settings
from bayes_stpca.results import prediction
from bayes_stpca.selection.components import scan_components
from tests.commands import call, summary
from tests.gaps import gappy, noise_matrix
from tests.oracles import assert_matches_options, options_case

SLOW = pytest.mark.slow


def traces(count=16, points=60):
    """Complete data with smooth noise, and the same with gaps."""
    like = xr.DataArray(np.zeros((count, points)), {"t": np.arange(points)}, ("sample", "t"))
    kernel = bs.kernels.Matern(signal_variance=1.0, length=8.0, nugget=0.01)
    source = bs.StPCA(1, kernel, noise_variance=0.02, smooth_noise=True, smooth_noise_variance=0.2)
    data = bs.simulate(source, like=like)["X"]
    is_hidden = np.random.default_rng(0).random(data.shape) < 0.1
    is_hidden[::4, -20:] = True
    return data, data.where(~is_hidden)


def coverage(filled, data, given):
    return ((filled["low"] <= data) & (data <= filled["high"])).values[given.isnull().values].mean()


@pytest.fixture(scope="module")
def augmented():
    """By Laplace within Gibbs, as on large data."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(laplace, "MAX_COST", 0)
        return bs.laplace(bs.StPCA(1, smooth_noise=True), traces()[1], draws=600, progress=False)


@SLOW
@pytest.mark.parametrize("name", ["scattered", "tail", "level"])
def test_a_saved_fit_matches_its_oracle(name, tmp_path):
    model, data, case = options_case(f"missing_{name}")
    fit = bs.nuts(model, data, progress=False)
    fit.save(tmp_path / "fit.nc")
    assert_matches_options(bs.load(tmp_path / "fit.nc"), case)
    xr.testing.assert_equal(bs.load(tmp_path / "fit.nc").impute(), fit.impute())
    assert f"missing: {int(data.isnull().sum())} cells" in str(fit)


def by_nuts(model, data, max_cost):
    with numerics():
        return nuts.sample(
            Posterior.of(model, data), Settings(), Progress(False), max_cost=max_cost
        )


@SLOW
@pytest.mark.parametrize("way", ["in turns", "gibbs"])
def test_redrawing_gives_the_posterior_that_integration_gives(way):
    model = bs.StPCA(1, smooth_noise=True, robust=True)
    given = traces()[1]
    drawn = bs.gibbs(model, given, progress=False) if way == "gibbs" else by_nuts(model, given, 0)
    exact = by_nuts(drawn.model, given, np.inf)
    assert drawn.reliable and exact.reliable
    for name in ("missing_value", "noise_scale", "noise_variance", "component_variance", "mean"):
        a, b = (fit.idata["posterior"][name].values for fit in (drawn, exact))
        assert np.abs((a.mean((0, 1)) - b.mean((0, 1))) / b.std((0, 1))).max() < 0.25, name
        np.testing.assert_allclose(a.std((0, 1)), b.std((0, 1)), rtol=0.2, err_msg=name)
    first, second = (bs.evidence(fit, progress=False) for fit in (drawn, exact))
    assert first.log_evidence == pytest.approx(second.log_evidence, abs=0.2)


def test_augmentation_says_what_it_holds_and_fills_the_gaps(augmented):
    (data, given), filled = traces(), augmented.impute()
    assert augmented.reliable and "held at a pilot's estimate (length)" in str(augmented)
    assert 0.8 < coverage(filled, data, given) < 0.97
    for name in ("mean", "low", "high"):
        xr.testing.assert_equal(filled[name].where(given.notnull()).rename("X"), given)
    assert ((filled["sd"] > 0) == given.isnull()).all()
    error, of_means = (
        ((g - data).where(given.isnull()) ** 2).mean()
        for g in (filled["mean"], given.mean("sample"))
    )
    assert error < of_means / 4


@SLOW
def test_checks_run_on_what_was_observed(augmented):
    assert bs.check_model(augmented)["passed"].all()
    table = augmented.outliers()
    assert not table["flagged"].any()
    assert table["residual_distance"].iloc[::4].mean() == pytest.approx(1, abs=0.12)
    odd = traces()[1][:1] + np.resize([0.5, -0.5], 60)
    assert augmented.outliers(odd)["flagged"].all()


@pytest.mark.parametrize("stale", [False, True])
def test_a_new_sample_has_the_density_of_its_observed_cells(augmented, monkeypatch, stale):
    monkeypatch.setattr(prediction, "_REFACTORISED", 0 if stale else np.inf)
    predictor, new = augmented.predictor(10), traces()[1][:3]
    found, draws = predictor.log_density(new, own_means=True), predictor.draws
    for i, loadings in enumerate(draws.loadings[: 1 if stale else None]):
        noise = noise_matrix(augmented.model, draws.values_at(i), augmented.observations)
        for density, x in zip(found[i], new.values, strict=True):
            seen = ~np.isnan(x)
            covariance = (noise + loadings.T @ loadings)[np.ix_(seen, seen)]
            right = scipy.stats.multivariate_normal(draws.means[i][seen], covariance).logpdf(
                x[seen]
            )
            assert density == pytest.approx(right, abs=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        bs.StPCA(1, smooth_noise=True, scale="feature", effects=["label", "age"]),
        pytest.param(bs.SpStPCA(1), marks=SLOW),
        bs.GsPPCA(1),
    ],
    ids=["StPCA", "SpStPCA", "GsPPCA"],
)
def test_a_complete_fit_takes_new_samples_with_gaps(model):
    data, given = traces(40)
    data = data.assign_coords(label=("sample", data[:, 30].values > 0), age=data[:, 9].variable)
    fit = bs.laplace(model, data[:24], draws=200, progress=False)
    assert 0.75 < coverage(fit.impute(given[24:]), data[24:], given[24:]) < 0.98
    scores = [fit.transform(new[24:]).values.ravel() for new in (data, given)]
    assert np.corrcoef(scores)[0, 1] > 0.9
    np.testing.assert_allclose(fit.log_predictive(given[24:])[0], fit.log_predictive(given[24]))
    for name, key in [("label", "probability"), ("age", "mean")] * bool(model.effects):
        whole, part = (fit.predict(new[24:], name)[key].values.ravel() for new in (data, given))
        assert np.corrcoef(whole, part)[0, 1] > 0.9


@SLOW
@pytest.mark.parametrize("kind", [bs.StPCA, bs.GsPPCA])
def test_calibration_hides_the_cells_that_like_lacks(kind):
    model = kind(1, noise_variance=dist.LogNormal(-1.0, 0.5))
    found = bs.calibrate(model, like=gappy(), replicates=60, progress=False)
    assert found.passed and "missing_value[0]" in found.table.index


def test_beyond_the_dense_limit_the_evidence_says_why_there_is_none():
    values = np.random.default_rng(0).normal(size=(6, 800))
    values[0, 0] = np.nan
    model, places = bs.StPCA(0, smooth_noise=True), np.arange(800)
    fit = bs.laplace(model, values, locations=places, draws=8, progress=False)
    assert np.isnan(bs.evidence(fit).log_evidence) and "folds=" in bs.evidence(fit).problems[0]
    with pytest.raises(bs.InputError, match="integrated out"):
        bs.posterior(model, values, locations=places, progress=False)
    # White noise alone has an evidence, and must not win for that.
    with pytest.raises(bs.InputError, match="folds="):
        bs.compare_models([bs.StPCA(0), bs.StPCA(1)], values, locations=places, progress=False)
    with numerics(), pytest.raises(bs.InputError, match="--components"):
        scan_components(bs.StPCA(1), model.observe(values, places), 0, Progress(False))


@SLOW
def test_beyond_it_models_are_compared_in_folds():
    models = {k: bs.StPCA(k) for k in (0, 1)}
    found = bs.compare_models(models, traces(8, 600)[1], method="laplace", folds=2, progress=False)
    assert found.best == 1 and found.table["log_evidence"].isna().all()


@SLOW
@pytest.mark.parametrize("command", [["run", "--components", "1"], ["analyse"]])
def test_a_command_goes_from_a_file_with_gaps_to_their_picture(tmp_path, command):
    table = traces(points=30)[1].to_pandas()
    table.insert(0, "label", ["ill", "well"] * 8)
    table.to_csv(tmp_path / "x.csv")
    result = call(*command, tmp_path / "x.csv", "--missing", "--out", tmp_path / "out")
    assert result.exit_code == 0 and summary(tmp_path / "out")["failures"] == {}
    assert "Missing cells" in (tmp_path / "out" / "report.html").read_text("utf-8")
    assert bs.load(tmp_path / "out" / "fit.nc").workflow(draws=3)["posterior_predictive"]


@SLOW
def test_the_choice_and_the_transformer_take_gaps():
    given = traces()[1]
    choice = bs.choose_model(given, progress=False)
    assert choice.model.smooth_noise and "filled roughly" in str(choice)
    pca = bs.estimators.BayesianPCA(model=bs.GsPPCA(1), draws=20)
    assert np.isfinite(pca.fit_transform(given.values)).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: bs.nuts(bs.SpStPCA(1), x), "SpStPCA takes no missing cells, and there are 7"),
        (lambda x: bs.laplace(bs.StPCA(1), x, variant="block"), "block variant takes no missing"),
        (lambda x: bs.StPCA(1).numpyro_model(x), "numpyro_model takes no missing"),
        (lambda x: bs.nuts(bs.StPCA(1), x.where(x["age"] != x["age"][3])), "Sample 3 is NaN at"),
        (
            lambda x: bs.nuts(
                bs.StPCA(1, adjust=["batch"]),
                x.assign_coords(batch=("sample", list("abbbccc"))),
            ),
            "sensor b.* is missing or censored in all samples of an adjusted level",
        ),
    ],
)
def test_what_cannot_take_the_gaps_says_so(call, message):
    with pytest.raises(bs.InputError, match=message):
        call(gappy())


def test_gaps_past_the_limits_are_refused():
    values = np.random.default_rng(0).normal(size=(4, 20_000))
    values[0, 1000:] = np.nan
    with pytest.raises(bs.InputError, match="of up to 19,000 cells in a sample"):
        bs.nuts(bs.StPCA(1, smooth_noise=True), values)
    values = np.random.default_rng(0).normal(size=(4, missing.MAX_MISSING + 2))
    values[0, 1:] = np.nan
    with pytest.raises(bs.InputError, match="200,001 cells are missing"):
        bs.nuts(bs.GsPPCA(1), values)
