"""Fits by the blocked sampler: against the oracles and NUTS, and where it must fail or refuse."""

from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import scipy.linalg
import xarray as xr

import bayes_stpca as bs
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import numerics
from bayes_stpca.data.censoring import censor
from bayes_stpca.inference.gibbs import sampler
from bayes_stpca.inference.gibbs.chain import Shared
from bayes_stpca.inference.gibbs.starts import Starts, around_modes
from bayes_stpca.inference.gibbs.stream import Stream
from bayes_stpca.inference.gibbs.warmup import warmed_up
from bayes_stpca.inference.methods import METHODS, quicker_sampler
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.inference.sampling.sampler import Settings
from bayes_stpca.results import collection, layout, statistics
from bayes_stpca.results.verdict import MAX_LATTICE_ERROR, Verdict
from bayes_stpca.targets.stpca.likelihood import Problem
from tests.cases import exact_case, traces
from tests.oracles import assert_matches_options, assert_matches_plain, options_case

SLOW = pytest.mark.slow
QUIET = Progress(False)
BRIEF = {"chains": 2, "warmup": 45, "draws": 30, "progress": False}
EVERYTHING = {
    "smooth_noise": True,
    "unequal_components": True,
    "robust": True,
    "by": "sensor",
    "effects": ["label", "batch", "label:batch"],
    "drift": "day",
    "adjust": ["age"],
}


def study(count=12, points=6):
    """Two sensors, with a class, a batch, an age and a day for each sample."""
    rng = np.random.default_rng(0)
    sensors = [traces(seed, count, points) for seed in (0, 1)]
    data = xr.concat(sensors, xr.Variable("sensor", ["a", "b"])).transpose("sample", ...)
    return data.assign_coords(
        batch=("sample", np.arange(count) // 4 % 3),
        age=("sample", rng.uniform(20, 70, count)),
        day=("sample", np.sort(rng.integers(30, size=count))),
    )


def assert_alike(draws, right, name):
    """(chain, draw, ...) arrays, within 0.15 sd and three Monte Carlo errors."""
    draws, right = (np.moveaxis(np.reshape(a, (*a.shape[:2], -1)), -1, 0) for a in (draws, right))
    sd = right.std((1, 2))
    errors = np.sqrt(sum(1 / statistics.mixing(a)[1] for a in (draws, right)))
    gaps = np.abs(draws.mean((1, 2)) - right.mean((1, 2))) / sd
    assert (gaps < 0.15 + 3 * errors).all(), name
    np.testing.assert_allclose(draws.std((1, 2)), sd, rtol=0.15 + 3 * errors.max(), err_msg=name)
    return gaps.max()


@pytest.fixture(scope="module")
def brief():
    """Every option, with missing and censored cells. It is too short to be reliable."""
    data = censor(study(), (1.0, 5.0))
    data[3, 0, 2:] = np.nan
    return bs.gibbs(bs.StPCA(2, **EVERYTHING), data, **BRIEF)


def test_it_agrees_with_nuts(exact):
    fit = bs.gibbs(bs.StPCA(2), traces(), chains=2, warmup=120, draws=350, progress=False)
    ours, theirs = (one.idata["posterior"].to_dataset() for one in (fit, exact))
    for name in ("noise_variance", "signal_variance", "nugget", "length", "component_variance"):
        assert_alike(np.log(ours[name].values), np.log(theirs[name].values), name)
    assert_alike(ours["mean"].values, theirs["mean"].values, "mean")
    # Each fit's axes are those of its own centre, so the two differ by a slight rotation.
    means = (one["loadings"].mean(("chain", "draw")).values for one in (ours, theirs))
    turn = scipy.linalg.orthogonal_procrustes(*means)[0]
    np.testing.assert_allclose(turn, np.eye(2), atol=0.15)
    for name in ("loadings", "scores"):
        assert_alike(ours[name].values @ turn, theirs[name].values, name)
    assert fit.idata.children.keys() == exact.idata.children.keys()
    assert len(np.unique(ours["length"])) == ours["length"].size  # No trace of the lattice.
    assert bs.evidence(fit, progress=False).log_evidence == pytest.approx(
        bs.evidence(exact, progress=False).log_evidence, abs=0.4
    )


@SLOW
@pytest.mark.parametrize(
    "name", ["stpca_k1", "stpca_k1_weak", "stpca_k2", "stpca_k2_tall", "stpca_k2_smooth_noise"]
)
def test_the_plain_oracles(name):
    model, data, case = exact_case(name)
    fit = bs.gibbs(model, data, progress=False)
    assert_matches_plain(fit, case)
    evidence = bs.evidence(fit, progress=False)
    assert evidence.reliable, evidence.problems
    assert evidence.log_evidence == pytest.approx(case["log_evidence"], abs=0.15)


@SLOW
@pytest.mark.parametrize(
    "name",
    [
        "all",
        "by",
        "effects",
        "robust",
        "unequal",
        "missing_scattered",
        "missing_tail",
        "missing_level",
    ],
)
def test_a_saved_fit_matches_the_oracle_of_its_options(name, tmp_path):
    model, data, case = options_case(name)
    # An outlier's signal has a kurtosis near 10, so its sd needs more draws to be as precise.
    draws = 3000 if model.robust else None
    bs.gibbs(model, data, draws=draws, progress=False).save(tmp_path / "fit.nc")
    assert_matches_options(bs.load(tmp_path / "fit.nc"), case)


@SLOW
@pytest.mark.parametrize("is_smooth", [False, True])
def test_cells_censored_at_both_ends_match_the_generative_model(is_smooth):
    data = traces(n=9, d=5, strengths=(1.0,), noise=0.6)
    data = censor(data, tuple(np.quantile(data, [0.12, 0.88])))
    data[1, 2] = np.nan
    priors = {"noise_variance": dist.LogNormal(-1.0, 0.5)}
    if is_smooth:
        priors["smooth_noise_variance"] = dist.LogNormal(-1.0, 0.5)
    kernel = bs.kernels.Matern(signal_variance=1.0, nugget=0.1, length=dist.LogNormal(1.3, 0.4))
    model = bs.StPCA(1, kernel, smooth_noise=is_smooth, **priors)
    fit = bs.nuts(model, data, progress=False)
    assert fit.method == "gibbs" and fit.reliable, fit.problems

    sides = data["censored"].values
    is_hidden = (sides != 0) | np.isnan(data.values)
    recorded = np.nan_to_num(data.values)
    offsets = np.abs(np.subtract.outer(data["time"].values, data["time"].values))

    def generative():
        values = {name: numpyro.sample(name, prior) for name, prior in priors.items()}
        z = 3**0.5 * offsets / numpyro.sample("length", kernel.length)
        r = (1 + z) * jnp.exp(-z)
        loadings = numpyro.sample("w", dist.MultivariateNormal(0.0, r + 0.1 * np.eye(5)))
        scores = numpyro.sample("v", dist.Normal().expand([9]))
        mean = numpyro.sample("mean", dist.Normal(0.0, 1e3).expand([5]))
        free = numpyro.sample("free", dist.Normal().expand([is_hidden.sum()]).mask(False))
        side = sides[is_hidden]
        numpyro.factor("slope", jnp.sum(jax.nn.log_sigmoid(free) * (side != 0)))
        cells = jnp.where(side, recorded[is_hidden] + side * jax.nn.softplus(free), free)
        whole = (
            jnp.asarray(recorded).at[is_hidden].set(numpyro.deterministic("missing_value", cells))
        )
        signal = numpyro.deterministic("signal", mean + jnp.outer(scores, loadings))
        noise = values["noise_variance"] * np.eye(5) + values.get("smooth_noise_variance", 0) * r
        numpyro.sample("X", dist.MultivariateNormal(signal, noise), obs=whole)

    with jax.enable_x64(True):
        nuts = numpyro.infer.NUTS(generative, target_accept_prob=0.9)
        mcmc = numpyro.infer.MCMC(nuts, num_warmup=1000, num_samples=20_000, progress_bar=False)
        mcmc.run(jax.random.key(0))
        right = {k: np.asarray(v) for k, v in mcmc.get_samples(group_by_chain=True).items()}
    ours = fit.idata["posterior"].to_dataset()
    signal = ours["mean"] + xr.dot(ours["scores"], ours["loadings"], dim="component")
    ours["signal"] = signal.transpose("chain", "draw", "sample", "time")
    for name in (*priors, "length", "mean", "signal", "missing_value"):
        assert assert_alike(ours[name].values, right[name], name) < 0.15, name


@SLOW
@pytest.mark.parametrize("is_censored", [False, True])
def test_it_is_calibrated_with_every_option(is_censored):
    like = study(points=4)
    options = EVERYTHING
    if is_censored:
        like = censor(like, tuple(np.quantile(like, [0.1, 0.9])))
        options = EVERYTHING | {"adjust": ()}
    calibration = bs.calibrate(
        bs.StPCA(2, **options), like=like, method="gibbs", replicates=60, progress=False
    )
    assert calibration.passed, calibration


@SLOW
@pytest.mark.parametrize("is_smooth", [False, True])
def test_samples_that_lack_a_components_only_sensor_mix_and_agree_with_nuts(is_smooth):
    rng = np.random.default_rng(0)
    time = np.arange(12.0)
    loadings = np.zeros((2, 2, 12))
    loadings[0] = 1 - np.exp(-time / 3)
    loadings[1, 1] = np.sin(time / 2)
    values = np.tensordot(rng.normal(size=(16, 2)), loadings, 1)
    values += 0.03 * rng.normal(size=values.shape)
    values[:3, 1] = np.nan
    data = xr.DataArray(values, {"sensor": ["a", "b"], "time": time}, ("sample", "sensor", "time"))
    model = bs.StPCA(2, smooth_noise=is_smooth, unequal_components=True)
    fits = [method(model, data, progress=False) for method in (bs.gibbs, bs.nuts)]
    assert fits[0].reliable and fits[0].idata.attrs["sweeps_per_draw"] <= 4, fits[0].problems
    assert fits[1].method == "nuts"
    for name in ("noise_variance", "component_variance", "missing_value"):
        assert_alike(*(fit.idata["posterior"][name].values for fit in fits), name)


@SLOW
def test_a_masked_image_with_two_lengths_agrees_with_nuts():
    axis = np.arange(21.0)
    like = xr.DataArray(np.zeros((8, 21, 21)), {"y": axis, "x": axis}, ("sample", "y", "x"))
    kernel = bs.kernels.Matern(signal_variance=1.0, nugget=0.01, length={"y": 3.0, "x": 6.0})
    data = bs.simulate(bs.StPCA(1, kernel, noise_variance=0.1), like=like)["X"]
    data[:, 5:10, 5:12] = np.nan
    model = bs.StPCA(1)
    assert Shared.of(Problem.of(*model.prepare(data))).grids.levels[0].is_filled
    fits = [method(model, data, progress=False) for method in (bs.gibbs, bs.nuts)]
    assert fits[0].reliable, fits[0].problems
    for name in ("noise_variance", "signal_variance", "nugget", "length", "component_variance"):
        assert_alike(*(np.log(fit.idata["posterior"][name].values) for fit in fits), name)


@SLOW
def test_other_priors_and_fixed_values_agree_with_nuts():
    kernel = bs.kernels.Matern(signal_variance=dist.Uniform(0.1, 2.0), nugget=0.02, length=3.0)
    model = bs.StPCA(
        2,
        kernel,
        noise_variance=0.2,
        robust=True,
        noise_spread=dist.HalfNormal(0.5),
        effects=["label"],
        effect_variance=dist.Gamma(2.0, 2.0),
    )
    fits = [method(model, traces(), progress=False) for method in (bs.gibbs, bs.nuts)]
    assert fits[0].reliable, fits[0].problems
    names = ("signal_variance", "noise_spread", "effect_variance", "noise_scale")
    for name in (*names, "loading_eigenvalue"):
        assert_alike(*(np.log(fit.idata["posterior"][name].values) for fit in fits), name)


def test_modes_that_the_search_found_and_no_chain_crosses_are_left_to_nuts():
    data = bs.read(Path(__file__).with_name("hard") / "two_lengths.npz")
    fit = bs.gibbs(bs.StPCA(1), data, chains=2, warmup=60, draws=100, progress=False)
    assert any("different modes" in problem and "use nuts" in problem for problem in fit.problems)
    assert sampler.nuts_may_succeed(fit)


def test_chains_that_agree_on_one_of_two_modes_have_not_visited_all():
    starts = Starts([], np.ones(1), np.array([[0.0], [9.0]]), ["first", "second"], ())
    points = np.random.default_rng(0).normal(size=(2, 50, 1))
    assert not starts.are_all_visited(points)
    points[:, ::2] += 9
    assert starts.are_all_visited(points)


def test_chains_that_stay_in_two_modes_are_flagged():
    # Each sensor has a strong direction of its own, and one component can explain either.
    rng = np.random.default_rng(0)
    first = 4 * np.outer(np.resize([1, -1], 12), rng.normal(size=60)) + rng.normal(size=(12, 60))
    second = first[[0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11]]
    data = xr.DataArray([first, second], {"sensor": ["a", "b"]}, ("sensor", "sample", "t"))
    model = bs.StPCA(1, bs.kernels.Independent(), by="sensor")
    fit = bs.gibbs(model, data, warmup=60, draws=100, progress=False)
    assert any("different modes" in problem for problem in fit.problems)
    assert not sampler.nuts_may_succeed(fit)  # Only the blind starts found the second.
    with numerics(), pytest.raises(sampler.UnweighableModes):
        sampler.sample(Posterior.behind(fit), Settings(warmup=60), QUIET, may_give_up=True)


def test_a_coarse_lattice_is_measured_and_flagged(brief):
    rng = np.random.default_rng(0)
    with numerics():
        shared = Shared.of(Problem.of(*bs.StPCA(2).prepare(traces())))
        starts = around_modes(shared.problem, shared.grids, 1, rng, QUIET)
        chains, _ = warmed_up(shared, starts, 1, 60, rng, QUIET)
        errors = []
        for step in (chains[0].lattice.steps, np.ones((1, 1))):
            chains[0].lattice.steps = step
            chains[0].settle()
            stream = Stream(chains, 51, 1, QUIET)
            assert sum(len(draws.scores) for draws in stream.jobs()[0].run(rng)) == 51
            errors.append(stream.lattice_error)
    assert errors[0] < MAX_LATTICE_ERROR < errors[1]
    tree = brief.idata.copy()
    assert not any("lattice" in problem for problem in brief.problems)
    tree.attrs = tree.attrs | {"lattice_error": errors[1]}
    assert any("lattice" in problem for problem in bs.Fit(tree, brief.model).problems)


def test_censored_cells_keep_their_bounds_and_a_saved_fit_is_whole(brief, tmp_path):
    observations = brief.observations
    is_hidden = observations.is_missing
    sides = observations.sides[is_hidden]
    slack = sides * (brief.flat_draws().cells - observations.recorded[is_hidden])
    assert set(sides) == {-1, 0, 1} and (slack[:, sides != 0] >= 0).all()
    assert (brief.flat_draws().cells.std(0) > 0).all()
    brief.save(tmp_path / "fit.nc")
    loaded = bs.load(tmp_path / "fit.nc")
    assert (loaded.method, str(loaded)) == ("gibbs", str(brief))
    assert "lattice error" in str(brief) and not brief.reliable


def test_a_seed_fixes_the_draws():
    options = BRIEF | {"warmup": 0, "draws": 5}
    first, again, other = (
        bs.gibbs(bs.StPCA(1), traces(), seed=seed, **options).idata["posterior"].to_dataset()
        for seed in (0, 0, 1)
    )
    assert first.equals(again) and not first.equals(other)


@pytest.mark.parametrize("budget", [collection.FEATURE_BUDGET, 1])
def test_a_run_that_falls_short_is_thinned_and_continued(brief, monkeypatch, budget):
    monkeypatch.setattr(collection, "FEATURE_BUDGET", budget)
    monkeypatch.setattr(sampler, "_MOST_SWEEPS_IF_RELIABLE", 1)
    monkeypatch.setattr(sampler, "_MOST_SWEEPS", 1.5)
    settings = Settings(chains=2, warmup=0)
    with numerics():
        first, continued = (
            sampler.sample(Posterior.behind(brief), one, QUIET, length=15, start=brief).idata
            for one in (settings._replace(draws=15), settings)
        )
    assert (first.attrs["sweeps_per_draw"], continued.attrs["sweeps_per_draw"]) == (1, 1.5)
    old, new = (tree["sample_stats"]["lp"].values[0] for tree in (first, continued))
    kept = np.flatnonzero(np.isin(old, new))
    assert len(kept) in (9, 10, 11)
    for group in (lambda tree: tree["posterior"].to_dataset(), layout.with_loadings):
        after = group(continued).sel(draw=slice(len(kept) - 1))
        before = group(first).sel(draw=kept[after["draw"]])
        assert group(continued).sizes == group(first).sizes
        for name in set(before) - {"effect_shift"}:  # Which is drawn afterwards.
            np.testing.assert_array_equal(after[name], before[name])
    lp = continued["sample_stats"]["lp"].values
    assert len(np.unique(lp)) == lp.size

    if budget > 1:
        mean = continued["posterior"]["loadings"].mean(("chain", "draw"))
        xr.testing.assert_allclose(continued["feature_summary"]["loadings_mean"], mean)
    signs = continued["feature_summary"]["sign_probability"]
    assert 0.9 < signs.max() <= 1 + 1e-12


@pytest.mark.parametrize(
    ("ess", "slow_mixing", "sweeps", "factor"),
    [
        (1100, [], 1, 1),
        (800, [], 1, 1.5),
        (500, [], 4, 1),
        (900, ["R-hat"], 1, 2),
        (9, ["ESS"], 4, 4),
    ],
)
def test_a_run_is_lengthened_for_its_verdict_and_then_for_precision(
    ess, slow_mixing, sweeps, factor
):
    stream = SimpleNamespace(shape=(4, 1000), sweeps=sweeps)
    verdict = Verdict({"ess_bulk": ess, "ess_tail": 2000}, slow_mixing, [], [])
    assert sampler.lengthening(stream, verdict, wants_ample=True) == pytest.approx(factor)


def test_a_refit_starts_from_a_fit_and_does_not_search(brief, capsys):
    model = brief.model.with_values({"effect_variance[label]": dist.LogNormal(-30.0, 1.0)})
    posterior = Posterior(model, brief.observations)
    with numerics():
        refit = sampler.sample(posterior, Settings(1, 15, 10), Progress(), start=brief)
    assert "Searching" not in capsys.readouterr().err
    assert refit.idata["posterior"]["effect_variance"].sel(effect="label").max() < 1e-10


@pytest.mark.parametrize("model", [bs.GsPPCA(1), bs.SpStPCA(1)])
def test_another_model_is_refused_naming_nuts(model):
    with pytest.raises(bs.InputError, match="use nuts"):
        bs.gibbs(model, traces())
    with pytest.raises(bs.InputError, match="use nuts"):
        METHODS["gibbs"].check(model)
    with pytest.raises(bs.InputError, match="takes no censored cells"):
        bs.nuts(model, censor(traces(), (1.0, None)))


def test_a_long_axis_is_refused_naming_nuts():
    with pytest.raises(bs.InputError, match=r"6,000 x 6,000 matrix.*use nuts"):
        bs.gibbs(bs.StPCA(1), traces(d=6000))


def with_gaps(data):
    return data.where(np.random.default_rng(0).random(data.shape) > 0.05)


@pytest.mark.parametrize(
    ("model", "data", "name"),
    [
        (bs.StPCA(2), traces, "nuts"),
        (bs.GsPPCA(2, robust=True), lambda: study(40, 100), "nuts"),
        (bs.StPCA(2, robust=True, by="sensor"), lambda: study(40, 100), "gibbs"),
        (bs.StPCA(2, robust=True), lambda: traces(n=30, d=4000), "nuts"),
        (bs.StPCA(2, smooth_noise=True), lambda: with_gaps(traces(d=300)), "gibbs"),
        (bs.StPCA(2), lambda: with_gaps(traces(d=6000)), "nuts"),
        (bs.StPCA(2), lambda: with_gaps(traces()), "gibbs"),
        (bs.StPCA(2), lambda: censor(traces(), (1.0, None)), "gibbs"),
    ],
)
def test_the_quicker_sampler(model, data, name):
    assert quicker_sampler(*model.prepare(data())) == name


def test_nuts_says_when_it_hands_gaps_over():
    fit = bs.nuts(bs.StPCA(1), with_gaps(traces(d=150)), **BRIEF)
    assert fit.method == "gibbs" and "nuts handed the fit to gibbs" in str(fit)
    assert fit.idata["posterior"]["length"].std() > 0
