"""Effect maps and predictions, against dense formulas and a planted truth."""

import numpy as np
import pytest
import scipy.special
import scipy.stats
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import bayes_stpca as bs
from bayes_stpca._runtime import generator
from bayes_stpca.results.effects import Coefficients
from bayes_stpca.results.inversion import _unknowns, draw_weights
from tests.planted import PEAK, WAVE, planted, study


def one_draw():
    """A fit of one draw; and given it, each effect's share and the normal of its coefficients."""
    fit = bs.Fit(planted().idata.isel(draw=[7]), planted().model)
    draw, data = fit.idata["posterior"].to_dataset().isel(chain=0, draw=0), study()
    age = data["age"].values[:, None]
    columns = [1.0 * (data["label"].values[:, None] == ["ill", "well"]), scipy.stats.zscore(age)]
    shares = draw["effect_share"].values
    omega = (1 - shares.sum()) * np.eye(36)
    omega += sum(share * z @ z.T for share, z in zip(shares, columns, strict=True))
    normals = []
    for share, z in zip(shares, columns, strict=True):
        gain = share * z.T @ np.linalg.inv(omega)
        normals.append((gain @ draw["scores"].values, share * (np.eye(z.shape[1]) - gain @ z)))
    return fit, draw, shares, normals


def test_a_map_is_the_loadings_times_the_coefficients():
    fit, draw, _, ((mean, covariance), _) = one_draw()
    found, loadings = fit.effect("label", between=("ill", "well")), draw["loadings"].values
    sd = np.sqrt([1, -1] @ covariance @ [1, -1] * (loadings**2).sum(1))
    assert np.abs((found["mean"] - loadings @ (mean[0] - mean[1])) / sd).max() < 0.15
    np.testing.assert_allclose(found["sd"], sd, rtol=0.1)
    np.testing.assert_allclose(found["high"] - found["low"], 3.29 * sd, rtol=0.12)


def test_the_maps_find_the_planted_effects():
    fit = planted()
    label, age = fit.effect("label", between=("ill", "well")), fit.effect("age")
    for found, truth in ((label, 3 * PEAK), (age, 0.05 * WAVE)):
        assert found["mean"].dims == ("time",)
        assert np.abs((found["mean"] - truth) / found["sd"]).max() < 4
        assert found["sd"].max() < 0.2 * truth.max()
    assert label["sign_probability"].sel(time=3, method="nearest") == 1
    xr.testing.assert_allclose(fit.effect("age", between=(50, 40))["mean"], 10 * age["mean"])
    each = fit.effect("label")["mean"]
    np.testing.assert_allclose(each.sel(level="ill"), label["mean"] / 2)
    np.testing.assert_allclose(each.sum("level"), 0, atol=1e-12)


def test_a_map_undoes_the_scaling():
    scaled = bs.Fit(planted().idata.copy(), planted().model._replace(scale="feature"))
    scaled.idata["constant_data"]["scale"] = 2 * scaled.idata["constant_data"]["scale"]
    np.testing.assert_allclose(scaled.effect("age")["mean"], 2 * planted().effect("age")["mean"])


def test_a_number_is_predicted_by_bayes_rule():
    (fit, draw, _, _), new = one_draw(), study(1)[:4]
    loadings, age = draw["loadings"].values, study()["age"].values
    centre, slopes, variance = _unknowns(
        fit.predictor(), Coefficients(fit.flat_draws()), "age", generator(0, "effect")
    )[0]
    residuals = new.values - study().values.mean(0)
    residuals -= loadings @ (centre - draw["scores"].values.mean(0))
    covariance = loadings @ (variance * np.eye(2) + slopes.T @ slopes) @ loadings.T
    covariance += (1 + 1 / 36) * float(draw["noise_variance"]) * np.eye(30)
    gain, found = np.linalg.solve(covariance, loadings @ slopes[0]), fit.predict(new, "age")
    np.testing.assert_allclose(found["mean"], age.mean() + age.std() * residuals @ gain)
    np.testing.assert_allclose(found["sd"], age.std() * np.sqrt(1 - gain @ loadings @ slopes[0]))
    np.testing.assert_allclose(found["high"] - found["low"], 3.29 * found["sd"], rtol=1e-3)


def test_a_class_is_predicted_by_bayes_rule():
    fit, draw, _, _ = one_draw()
    tree = fit.idata.sel(effect=["label"])  # With no number there is nothing left to draw.
    fit = bs.Fit(tree, fit.model._replace(effects=["label"], effect_variance=None))
    fit = bs.Fit(tree, fit.model.resolve(fit.observations))
    ratio = float(draw["effect_variance"].sel(effect="label"))
    z, share = 1.0 * (study()["label"].values[:, None] == ["ill", "well"]), ratio / (1 + ratio)
    gain = ratio * z.T @ np.linalg.inv(np.eye(36) + ratio * z @ z.T)
    loadings, scores, new = draw["loadings"].values, draw["scores"].values, study(1, size=1.5)[:6]
    centres = study().values.mean(0) + (gain @ scores - scores.mean(0)) @ loadings.T
    noise = (1 + 1 / 36) * float(draw["noise_variance"]) * np.eye(30)
    logs = [
        scipy.stats.multivariate_normal(centre, spread * loadings @ loadings.T + noise).logpdf(new)
        for centre, spread in zip(centres, 1 - share * np.diag(gain @ z), strict=True)
    ]
    plain = scipy.special.softmax(np.transpose(logs) + np.log([1 / 3, 2 / 3]), axis=1)
    np.testing.assert_allclose(fit.predict(new, "label")["probability"], plain, rtol=1e-6)


def test_new_samples_are_predicted_without_their_labels(tmp_path):
    fit, new = planted(), study(1)
    found, age = fit.predict(new, "label"), fit.predict(new, "age")
    assert (found["probability"].idxmax("level") == new["label"]).mean() > 0.9
    assert ((age["low"] < new["age"]) & (new["age"] < age["high"])).mean() > 0.75
    assert (age["mean"] - new["age"]).std() < 0.75 * new["age"].std()
    fit.save(tmp_path / "fit.nc")
    bare = bs.load(tmp_path / "fit.nc").predict(new.values[0], "label")
    np.testing.assert_allclose(bare["probability"], found["probability"][:1])


@given(arrays(float, (20, 3), elements=st.floats(-1e4, 1e4)))
def test_no_draw_takes_all_the_weight(log_density):
    weights = draw_weights(log_density)
    np.testing.assert_allclose(weights.sum(0), 1)
    assert (1 / (weights**2).sum(0) >= 10 - 1e-9).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.effect("sex"), "its effects are 'label', 'age'"),
        (lambda fit: fit.predict(study(), "sex"), "its effects are 'label', 'age'"),
        (lambda fit: fit.effect("label", between=("ill", "dead")), "it has 'ill', 'well'"),
        (lambda fit: fit.effect("label", between=("ill", "ill")), "same label twice"),
        (lambda fit: fit.effect("label", between="ab"), "two values of label"),
        (lambda fit: fit.effect("age", between=("old", 3)), "age is a number"),
    ],
)
def test_bad_input_gets_one_sentence(call, message):
    with pytest.raises(bs.InputError, match=message):
        call(planted())


def test_rounding_leaves_no_probability_above_one():
    assert planted().predict(study(2, size=9.0), "label")["probability"].max() <= 1
