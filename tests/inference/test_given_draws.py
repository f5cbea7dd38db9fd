"""Between fits and the generative model: `from_draws` and `generative_draws`."""

import jax
import numpy as np
import numpyro
import pytest
import xarray as xr
from numpyro.infer import MCMC, NUTS, Predictive

import bayes_stpca as bs
from bayes_stpca._runtime import numerics
from bayes_stpca.inference.given_draws import _draw_scores
from bayes_stpca.models.draws import Draws
from tests.cases import exact_case, traces

OPTIONS = {"robust": True, "unequal_components": True, "effects": ["label"]}


def sensors():
    """Two sensors, of which one has a masked time."""
    data = traces(n=6, d=8)
    values = np.where(np.arange(8) == 5, np.nan, data.values).reshape(6, 2, 4)
    coords = {"label": data["label"].variable, "sensor": ["a", "b"], "time": np.arange(4.0)}
    return xr.DataArray(values, coords, ("sample", "sensor", "time"))


@pytest.fixture(scope="module")
def sites(exact):
    return exact.generative_draws()


def test_predictive_uses_a_fits_own_loadings(exact, sites):
    some = {name: value[:50] for name, value in sites.items()}
    with jax.enable_x64(True):
        found = Predictive(exact.model.numpyro_model(traces()), some)(jax.random.key(0), X=None)
    np.testing.assert_allclose(found["loadings"], exact.idata["posterior"]["loadings"][0, :50])
    noise = np.asarray(found["X"]) - some["scores"] @ some["loadings"].mT
    assert noise.var() == pytest.approx(some["noise_variance"].mean(), rel=0.05)


def test_rotated_draws_without_scores_give_the_fit_back(exact, sites):
    turns = np.linalg.qr(np.random.default_rng(0).normal(size=(len(sites["scores"]), 2, 2)))[0]
    draws = {name: value for name, value in sites.items() if name != "scores"}
    draws["loadings"] = sites["loadings"] @ turns
    fit = bs.from_draws(bs.StPCA(2), traces(), {k: v[::2] for k, v in draws.items()}, method="m")
    assert fit.reliable, fit.problems
    table = bs.check_approximation(exact, fit, evidence=bs.Evidence(0.0, 0.0, "given"))
    assert table["mean_shift"].abs().max() < 0.1
    np.testing.assert_allclose(table["sd_ratio"], 1, atol=0.1)
    own, theirs = (f.idata["feature_summary"]["loadings_sd"] for f in (fit, exact))
    assert float(own.mean() / theirs.mean()) == pytest.approx(1, abs=0.1)


def test_a_tree_is_read_and_stuck_chains_are_flagged(exact):
    draws = exact.idata["posterior"].to_dataset().isel(draw=slice(150))
    draws["noise_variance"] = draws["noise_variance"] * (1 + draws["chain"])
    tree = xr.DataTree.from_dict({"posterior": draws.transpose("draw", "chain", ...)})
    fit = bs.from_draws(bs.StPCA(2), traces(), tree, method="stuck")
    np.testing.assert_allclose(
        fit.idata["posterior"]["component_variance"], draws["component_variance"]
    )
    assert "The chains disagree" in fit.problems[0]


def test_bad_draws_are_named(sites):
    good = {name: value[:20] for name, value in sites.items()}
    for change, words in (
        ({"length": None}, "lack length"),
        ({"loadings": good["loadings"].mT}, r"loadings must have the shape \(chain, draw, 30, 2\)"),
        ({"scores": good["scores"][:, 1:]}, r"scores must have the shape \(chain, draw, 11, 2\)"),
        ({"nugget": good["nugget"][:10]}, "nugget has the shape"),
        ({"nugget": np.full(20, np.nan)}, "nugget has 20 NaN"),
        ({"nugget": np.log(good["nugget"])}, "not as a logarithm"),
    ):
        draws = {name: value for name, value in (good | change).items() if value is not None}
        with pytest.raises(bs.InputError, match=words):
            bs.from_draws(bs.StPCA(2), traces(), draws, method="mine")
    with pytest.raises(bs.InputError, match="must be a mapping"):
        bs.from_draws(bs.StPCA(2), traces(), good["loadings"], method="mine")


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        bs.StPCA(2, by="sensor", smooth_noise=True, **OPTIONS),
        bs.GsPPCA(2, scale="pareto", **OPTIONS),
        bs.SpStPCA(2, bs.kernels.Matern(length=1.0, nugget=0.1, signal_variance=1.0), l1_scale=2.0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_every_site_survives_the_round_trip(model):
    data = sensors()
    with jax.enable_x64(True):
        function = model.numpyro_model(data)
        prior = Predictive(function, num_samples=6)(jax.random.key(0), X=None)
        fit = bs.from_draws(model, data, prior, method="prior")
        sites = fit.generative_draws()
        assert {k: v.shape for k, v in sites.items()} == {
            k: v.shape for k, v in prior.items() if k != "X"
        }
        first = {name: value[0] for name, value in sites.items() if name != "loadings"}
        returned = numpyro.handlers.substitute(function, first)()
        signal = prior["scores"][0] @ prior["loadings"][0].T
        np.testing.assert_allclose(returned["signal"], signal, atol=1e-6)
    again = bs.from_draws(model, data, fit.idata, method="again")
    for name in ("noise_variance", "component_variance"):
        first, second = (one.idata["posterior"][name] for one in (again, fit))
        np.testing.assert_allclose(first, second, atol=1e-14)  # One feature leaves a variance of 0.
    assert fit.workflow(draws=3)["prior_predictive"]["X"].shape == (1, 3, *data.shape)


@pytest.mark.slow
def test_scores_that_are_left_out_are_drawn_from_their_conditional():
    model, data, count = bs.StPCA(2, smooth_noise=True, **OPTIONS), sensors(), 1500
    with numerics():
        model, observations = model.prepare(data)
        function = model.numpyro_model(data)
        one = {k: v[0] for k, v in Predictive(function, num_samples=1)(jax.random.key(0)).items()}

        def energy(scores):
            return -numpyro.infer.util.log_density(function, (), {}, one | {"scores": scores})[0]

        zero = 0 * one["scores"]
        precision = np.reshape(jax.jit(jax.hessian(energy))(zero), (zero.size, -1))
        mean = -np.linalg.solve(precision, np.ravel(jax.jit(jax.grad(energy))(zero)))
        many = {k: np.repeat(np.asarray(v)[None], count, 0) for k, v in one.items()}
        values = {name: many[name] for name in model.hyperparameters()}
        draws = Draws(values, many["scores"], many["loadings"].mT, many)
        scores = _draw_scores(model, observations, draws, np.random.default_rng(0))
    white = (scores.reshape(count, -1) - mean) @ np.linalg.cholesky(precision)
    np.testing.assert_allclose(white.T @ white / count, np.eye(zero.size), atol=0.15)


@pytest.mark.slow
def test_plain_numpyro_nuts_agrees_with_ours():
    model, data, _ = exact_case("stpca_k1")
    with jax.enable_x64(True):
        sampler = NUTS(model.numpyro_model(data), target_accept_prob=0.9)
        mcmc = MCMC(sampler, num_warmup=500, num_samples=4000, progress_bar=False)
        mcmc.run(jax.random.key(0))
        fit = bs.from_draws(model, data, mcmc.get_samples(), method="NumPyro")
    table = bs.check_approximation(bs.nuts(model, data, progress=False), fit)
    print(table["mean_shift"].abs().max())
    assert table["mean_shift"].abs().max() < 0.2
