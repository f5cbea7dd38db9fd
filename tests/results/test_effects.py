"""An effect's shifts, maps and regions, against dense formulas and a planted truth."""

import numpy as np
import pytest
import scipy.linalg
import xarray as xr

import bayes_stpca as bs
from bayes_stpca.models.effects import Effects, drift_correlation
from bayes_stpca.results.shifts import coefficients
from tests.planted import ORDER, PEAK, WAVE, planted, study


def test_the_shifts_have_the_dense_conditional_normal():
    data = study().assign_coords(day=("sample", ORDER // 4))
    effects = Effects(("label", "age"), drift="day")
    values = dict(zip(map(effects.key, effects.names), (2.0, 0.5, 1.5), strict=True))
    values["drift_length"] = 3.0
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(36, 2))
    columns = np.hstack(effects.columns(data))
    drift = 1.5 * drift_correlation(np.abs(np.arange(9)[:, None] - np.arange(9)), values)
    prior = scipy.linalg.block_diag(2 * np.eye(2), 0.5, drift) / 5
    gain = prior @ columns.T @ np.linalg.inv(np.eye(36) / 5 + columns @ prior @ columns.T)

    each = {name: np.full(4000, value) for name, value in values.items()}
    means, draws = (
        np.hstack([*coefficients(effects, data, each, np.tile(scores, (4000, 1, 1)), r).values()])
        for r in (None, rng)
    )
    np.testing.assert_allclose(means[0], gain @ scores, atol=1e-7)
    covariance = np.cov((draws - means).transpose(1, 0, 2).reshape(12, -1))
    np.testing.assert_allclose(covariance, prior - gain @ columns @ prior, atol=0.01)


def test_the_posteriors_shifts_give_the_part_that_the_components_hold():
    posterior = planted().idata["posterior"].to_dataset()
    shifts = posterior["effect_shift"]
    assert shifts["effect_level"].values.tolist() == ["label ill", "label well", "age"]
    maps = (shifts * posterior["loadings"]).sum("component").mean(("chain", "draw"))
    ill = planted().effect("label")["components"].sel(level="ill")
    np.testing.assert_allclose(maps.sel(effect_level="label ill"), ill, atol=0.03)
    age = planted().effect("age")["components"]
    np.testing.assert_allclose(maps.sel(effect_level="age"), age, atol=0.002)


def test_the_maps_find_the_planted_effects():
    fit = planted()
    label = fit.effect("label", between=("ill", "well"))
    age = fit.effect("age")
    for effect, truth in ((label, 3 * PEAK), (age, 0.05 * WAVE)):
        assert effect["mean"].dims == ("time",)
        assert np.abs((effect["mean"] - truth) / effect["sd"]).max() < 4
        assert np.abs(effect["components"] - truth).max() < 0.3 * truth.max()
        assert effect["sd"].max() < 0.2 * truth.max()
    assert label["sign_probability"].sel(time=3, method="nearest") > 0.999
    xr.testing.assert_allclose(fit.effect("age", between=(50, 40))["mean"], 10 * age["mean"])
    each = fit.effect("label")["mean"]
    np.testing.assert_allclose(each.sel(level="ill"), label["mean"] / 2)
    np.testing.assert_allclose(each.sum("level"), 0, atol=1e-12)


def test_a_regions_size_is_the_map_at_its_top_and_survives_saving(tmp_path):
    table = planted().regions("label")
    top = planted().effect("label", ("ill", "well"), measured=True).sel(time=table["time"][0])
    np.testing.assert_allclose(
        table.loc[0, ["difference", "low"]].tolist(), [top["mean"], top["low"]]
    )
    planted().save(tmp_path / "fit.nc")
    assert bs.load(tmp_path / "fit.nc").regions("label").equals(table)


def test_a_map_undoes_the_scaling():
    scaled = bs.Fit(planted().idata.copy(), planted().model._replace(scale="feature"))
    scaled.idata["constant_data"]["scale"] = 2 * scaled.idata["constant_data"]["scale"]
    plain = planted().effect("age")
    np.testing.assert_allclose(scaled.effect("age")["mean"], plain["mean"])
    np.testing.assert_allclose(scaled.effect("age")["components"], 2 * plain["components"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.effect("sex"), "its effects are 'label', 'age'"),
        (lambda fit: fit.regions("sex"), "its effects are 'label', 'age'"),
        (lambda fit: fit.regions("label", fdr=10), "fdr must be between 0 and 1"),
        (lambda fit: fit.effect("label", between=("ill", "dead")), "it has 'ill', 'well'"),
        (lambda fit: fit.effect("label", between=("ill", "ill")), "same label twice"),
        (lambda fit: fit.effect("label", between="ab"), "two values of label"),
        (lambda fit: fit.effect("age", between=("old", 3)), "age is a number"),
    ],
)
def test_bad_input_gets_one_sentence(call, message):
    with pytest.raises(bs.InputError, match=message):
        call(planted())
