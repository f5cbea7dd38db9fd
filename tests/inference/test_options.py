"""The options for real data, against brute force that neither anchors nor tabulates."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
import pytest
import xarray as xr

import bayes_stpca as bs
from bayes_stpca import kernels
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import numerics
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.targets.build import targets_of
from bayes_stpca.targets.search.optimisation import evaluate
from tests.cases import traces
from tests.oracles import assert_matches_options, options_case

SLOW = pytest.mark.slow
EVERYTHING = {
    "smooth_noise": True,
    "unequal_components": True,
    "robust": True,
    "by": "sensor",
}


@SLOW
@pytest.mark.parametrize("name", ["effects", "all", "robust", "by", "unequal"])
def test_a_saved_fit_matches_its_oracle(name, tmp_path):
    model, data, case = options_case(name)
    # An outlier's signal has a kurtosis near 10, so its sd needs more draws to be as precise.
    draws = 5000 if model.robust else None
    bs.nuts(model, data, draws=draws, progress=False).save(tmp_path / "fit.nc")
    assert_matches_options(bs.load(tmp_path / "fit.nc"), case)


def test_a_component_that_the_noise_can_take_in_is_not_anchored():
    # Chains stick where an anchored component vanishes, and with 4 features this one can.
    model, data, _ = options_case("effects")
    with numerics():
        frame = Posterior.of(model, data, None).targets(Progress(False))[0][0].frame
    assert frame.anchors < 2
    assert frame._replace(residuals=10_000).anchors == 2


def study(seed=0):
    """Two sensors of unlike noise, with a class, a batch, an age and a day for each sample."""
    rng = np.random.default_rng(seed)
    sensors = [traces(seed, d=8, noise=0.2), 10 * traces(seed + 1, d=8)]
    data = xr.concat(sensors, xr.Variable("sensor", ["a", "b"])).transpose("sample", ...)
    days = np.datetime64("2026-03-01") + np.sort(rng.integers(30, size=12)).astype("timedelta64[D]")
    return data.assign_coords(
        batch=("sample", np.arange(12) // 4),
        age=("sample", rng.uniform(20, 70, 12)),
        day=("sample", days),
    )


@pytest.fixture(scope="module")
def adjusted():
    model = bs.StPCA(1, **EVERYTHING, effects=["label"], drift="day", adjust=["batch", "age"])
    return model, bs.laplace(model, study(), draws=50, progress=False)


def test_an_adjusted_column_changes_nothing(adjusted):
    (model, fit), data, rng = adjusted, study(), np.random.default_rng(0)
    for column in (data["age"], data["batch"] == 1):
        data = data + column * xr.DataArray(rng.normal(size=(2, 8)), dims=data.dims[1:])
    moved = bs.laplace(model, data, draws=50, progress=False)
    assert bs.evidence(moved).log_evidence == pytest.approx(bs.evidence(fit).log_evidence, abs=1e-3)
    for name in ("noise_scale", "loadings", "effect_share"):
        np.testing.assert_allclose(moved.mode[name], fit.mode[name], rtol=1e-2, atol=1e-3)


def test_every_option_is_laid_out_saved_and_checked(adjusted, tmp_path):
    fit, data = adjusted[1], study()
    posterior = fit.idata["posterior"]
    assert posterior["length"].dims == ("chain", "draw", "sensor")
    assert posterior["noise_scale"].dims == ("chain", "draw", "sample")
    assert list(posterior["effect_share"]["effect"].values) == ["label", "day"]
    assert {"noise_variance[b]", "effect_share[day]", "drift_length"} <= set(fit.summary().index)
    assert fit.kernel["b"].length == pytest.approx(float(fit.mode["length"].sel(sensor="b")))
    fit.save(tmp_path / "fit.nc")
    loaded = bs.load(tmp_path / "fit.nc")
    assert (loaded.model, str(loaded)) == (fit.model, str(fit))
    for method in ("transform", "denoise", "log_predictive"):
        xr.testing.assert_allclose(getattr(loaded, method)(data), getattr(fit, method)(data))
    assert bs.simulate(fit, n_samples=30)["X"]["batch"].size == 30
    assert bs.check_model(fit)["observed"].notna().all()
    with pytest.raises(bs.InputError, match="batch 7, which training lacked"):
        fit.transform(data.assign_coords(batch=data["batch"] + 7))


def test_a_new_sample_integrates_its_noise_scale_out(adjusted):
    fit, new = adjusted[1], study(5)[:3]
    predictor, scales = fit.predictor(), np.exp(np.linspace(-12, 12, 4001))
    draws, i = predictor.draws, 7
    solved = predictor.noise(i).precision(np.eye(16))[0]
    baselines = draws.means[i] + fit.observations.design.columns_of(new)[:, 1:] @ draws.adjustment(
        i
    )
    covariances = draws.loadings[i].T @ draws.loadings[i] + scales[:, None, None] * np.linalg.inv(
        solved
    )
    prior = dist.Normal(0, draws.values["noise_spread"][i]).log_prob(np.log(scales))
    for j, residual in enumerate(new.values.reshape(3, -1) - baselines):
        terms = (
            np.linalg.slogdet(2 * np.pi * covariances)[1]
            + np.linalg.solve(covariances, residual) @ residual
        )
        plain = np.logaddexp.reduce(np.asarray(prior) - terms / 2) + np.log(24 / 4000)
        assert predictor.log_density(new, own_means=True)[i, j] == pytest.approx(plain, abs=0.01)


def test_a_transformation_gives_densities_in_the_data_units():
    logs = traces()
    plain = bs.laplace(bs.StPCA(2), logs, draws=20, progress=False)
    fit = bs.laplace(bs.StPCA(2, transformation="log"), np.exp(logs), draws=20, progress=False)
    np.testing.assert_allclose(
        fit.log_predictive(np.exp(logs)), plain.log_predictive(logs) - logs.sum("time"), rtol=1e-4
    )
    np.testing.assert_allclose(np.log(fit.denoise(np.exp(logs))), plain.denoise(logs), atol=1e-3)
    with pytest.raises(bs.InputError, match="sample"):
        fit.transform(-np.exp(logs))


@SLOW
def test_unequal_components_keep_their_sizes():
    data = bs.read(Path(__file__).with_name("hard") / "unequal_components.npz")
    fit = bs.nuts(bs.StPCA(3, kernels.Independent(), unequal_components=True), data, progress=False)
    medians = fit.idata["posterior"]["loading_eigenvalue"].median(["chain", "draw"])
    assert fit.reliable
    np.testing.assert_allclose(medians, [29_700, 2_000, 700], rtol=0.15)
    assert bs.check_model(fit)["passed"].all()


@SLOW
@pytest.mark.parametrize(
    "model",
    [
        bs.StPCA(2, kernels.Matern(length=dist.LogNormal(0.7, 0.4), nugget=0.01), **EVERYTHING),
        bs.StPCA(1, kernels.Matern(length=2.0, nugget=0.01), effects=["label", "age"], drift="day"),
        bs.GsPPCA(1, robust=True, unequal_components=True, effects=["label"], adjust=["age"]),
    ],
    ids=["noise", "effects", "gsppca"],
)
def test_the_options_are_calibrated(model):
    result = bs.calibrate(model, like=study(), replicates=60, progress=False)
    assert result.passed, str(result)


REFUSED = {
    "unknown name": ({"effects": ["sex"]}, "no coordinate 'sex'; they have 'label'"),
    "one level": ({"effects": ["site"]}, "in every sample"),
    "a level for each": ({"effects": ["id"]}, "a level for every sample"),
    "a missing value": ({"adjust": ["weight"]}, "weight is missing for sample s3"),
    "absorbed": ({"effects": ["late"], "adjust": ["batch"]}, "no part outside"),
    "twice": ({"effects": ["age"], "adjust": ["age"]}, "named twice"),
    "a drift over text": ({"drift": "label"}, "number or a date"),
    "a numeric dimension": ({"by": "time"}, "'time' is numeric: use 'sensor'"),
    "a prior with no effect": ({"noise_spread": 0.5}, "without robust=True"),
}


@pytest.mark.parametrize(("options", "message"), REFUSED.values(), ids=REFUSED)
def test_a_bad_design_gets_one_sentence(options, message):
    i = np.arange(12)
    columns = {
        "site": i * 0,
        "id": i.astype(str),
        "weight": np.where(i == 3, np.nan, i),
        "late": i > 7,
    }
    data = study().assign_coords({name: ("sample", values) for name, values in columns.items()})
    with pytest.raises(bs.InputError, match=message):
        bs.nuts(bs.StPCA(1, **options), data, progress=False)


def test_what_a_model_or_method_lacks_is_refused():
    constant = study()
    constant[:, 1] = constant[0, 1].values
    assert bs.StPCA(1, by="sensor").prepare(constant)[1].features.is_masked("sensor")[1]
    with pytest.raises(bs.InputError, match="SpStPCA has no option robust"):
        bs.SpStPCA(1, robust=True)
    with pytest.raises(bs.InputError, match="thesis lacks"):
        bs.laplace(bs.StPCA(1, robust=True), study(), variant="block")


@SLOW
def test_levels_read_one_by_one_have_the_density_of_a_stack():
    with numerics():
        model, observations = bs.StPCA(1, **EVERYTHING).prepare(study())
        stack = targets_of(model, observations, Progress(False)).targets[0]
        right = evaluate(stack.density, stack.start + 0.01)
        density = replace(stack, most_stacked_rows=0).density
        assert isinstance(density.source, list)
        found = evaluate(density, stack.start + 0.01)
    np.testing.assert_allclose(np.hstack(found), np.hstack(right), atol=1e-7)
