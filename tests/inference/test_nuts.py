import itertools
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr

import bayes_stpca as bs
from bayes_stpca import kernels
from bayes_stpca.inference import memory
from bayes_stpca.inference.sampling import chains
from bayes_stpca.results import collection
from bayes_stpca.solvers.table import Window
from bayes_stpca.targets.base import Target
from bayes_stpca.targets.stpca import tabulation, target
from tests.cases import compilations, thesis_benchmark, traces

SHORT = {"draws": 60, "warmup": 60, "progress": False}


def test_the_layout(exact):
    posterior = exact.idata["posterior"]
    assert exact.reliable
    assert posterior["loadings"].dims == ("chain", "draw", "time", "component")
    assert posterior["scores"].dims == ("chain", "draw", "sample", "component")
    assert list(posterior["scores"]["label"].values[:2]) == ["a", "b"]
    assert posterior["time"].attrs["units"] == "s"
    w = posterior["loadings"].values
    np.testing.assert_allclose(
        np.linalg.eigvalsh(w.mT @ w)[..., ::-1], posterior["loading_eigenvalue"]
    )
    np.testing.assert_allclose(exact.idata["feature_summary"]["loadings_sd"], w.std((0, 1)))
    assert "time: 30 points" in str(exact)


def test_a_seed_fixes_the_draws():
    first, again, other = (bs.nuts(bs.StPCA(2), traces(), seed=seed, **SHORT) for seed in (1, 1, 2))
    assert first.idata["posterior"].identical(again.idata["posterior"])
    assert not first.idata["posterior"].equals(other.idata["posterior"])


@pytest.mark.slow
def test_several_leapfrog_steps_to_a_leaf_give_the_same_posterior(exact, monkeypatch):
    monkeypatch.setattr(Target, "stride", 3)
    fit = bs.nuts(bs.StPCA(2), traces(), progress=False)
    steps = fit.idata["sample_stats"]["n_steps"]
    assert (steps % 3 == 0).all()
    assert (steps < 3 * 2 ** fit.idata["sample_stats"]["tree_depth"]).all()
    strided, plain = fit.summary(), exact.summary()
    assert (abs(strided["mean"] - plain["mean"]) < 0.15 * plain["sd"]).all()
    np.testing.assert_allclose(strided["sd"]["noise_variance"], plain["sd"]["noise_variance"], 0.1)


def test_one_compilation_serves_all_data_of_a_shape(exact, monkeypatch):
    # Only a table that is refined past its padding needs another, so refinement is switched off.
    monkeypatch.setattr(tabulation, "TABLE_TOLERANCE", np.inf)
    with compilations() as compiled:
        for seed in (1, 2):
            bs.nuts(bs.StPCA(2), traces(seed, noise=0.2 * seed), **SHORT)
    assert not compiled


@pytest.mark.parametrize(("values", "locations"), [(1e6, 1e-6), (1e-6, 1e6)])
def test_units_change_nothing_else(exact, values, locations):
    data = traces()
    fit = bs.nuts(
        bs.StPCA(2), (data * values).assign_coords(time=data["time"] * locations), progress=False
    )
    assert fit.reliable
    units = {"noise_variance": values**2, "component_variance": values**2, "length": locations}
    for name, unit in (units | {"loadings": values, "scores": 1}).items():
        before, after = exact.idata["posterior"][name], fit.idata["posterior"][name] / unit
        shift = (after.values.mean((0, 1)) - before.values.mean((0, 1))) / before.values.std((0, 1))
        assert np.abs(shift).max() < 0.15, name


def tied():
    """Three components of exactly one strength, so that the second and third are tied."""
    rng, data = np.random.default_rng(0), traces(strengths=())
    scores = np.linalg.qr((raw := rng.normal(size=(12, 3))) - raw.mean(0))[0]
    waves = np.linalg.qr(np.sin(np.outer(data["time"], [0.5, 0.7, 0.9])))[0]
    return data + scores * [30, 9, 9] @ waves.T


@pytest.mark.slow
@pytest.mark.parametrize(
    "data",
    [
        pytest.param(traces(strengths=()), id="noise", marks=pytest.mark.slow),
        pytest.param(traces(strengths=(2,)), id="overfitted"),
        pytest.param(tied(), id="tie", marks=pytest.mark.slow),
    ],
)
def test_hard_posteriors_sample_cleanly(data):
    fit = bs.nuts(bs.StPCA(2), data, progress=False)
    assert fit.reliable, fit.problems


def test_a_slow_machine_gives_the_same_draws(monkeypatch):
    usual = bs.nuts(bs.StPCA(2), traces(), **SHORT)
    clock = SimpleNamespace(perf_counter=itertools.count().__next__)  # Then a call takes one draw.
    monkeypatch.setattr(chains, "time", clock)
    assert (
        bs.nuts(bs.StPCA(2), traces(), **SHORT).idata["posterior"].equals(usual.idata["posterior"])
    )


def test_draws_past_the_budget_are_thinned_but_all_summarised(monkeypatch):
    whole = bs.nuts(bs.StPCA(2), traces(), **SHORT)
    monkeypatch.setattr(collection, "FEATURE_BUDGET", 50 * 8 * 90)
    thinned = bs.nuts(bs.StPCA(2), traces(), **SHORT)
    assert "loadings" not in thinned.idata["posterior"]
    kept = thinned.idata["feature_draws"]["loadings"]
    assert kept.sizes["draw"] == 12
    xr.testing.assert_allclose(kept, whole.idata["posterior"]["loadings"].sel(draw=kept["draw"]))
    assert thinned.idata["feature_summary"].equals(whole.idata["feature_summary"])
    assert thinned.transform(traces()).shape == (12, 2)


@pytest.mark.slow
def test_a_coarse_table_is_refined_or_else_flagged(monkeypatch):
    monkeypatch.setattr(Window, "over", lambda low, high, d: Window(low.clip(-50), high, (3, 5)))
    assert bs.nuts(bs.StPCA(2), traces(), **SHORT).diagnostics["table_error"] < 0.01
    monkeypatch.setattr(tabulation, "_MAX_SHAPE_NODES", 0)
    assert bs.nuts(bs.StPCA(2), traces(), **SHORT).diagnostics["table_error"] == 0  # No table.
    monkeypatch.setattr(tabulation, "_AFFORDABLE_SIDE", 0)
    assert any("table" in problem for problem in bs.nuts(bs.StPCA(2), traces(), **SHORT).problems)


def test_a_table_made_for_the_wrong_places_is_rebuilt(monkeypatch):
    places, asked = tabulation.Tabulation._places, []

    def wrong_at_first(self, window, points):
        asked.append(places(self, window, points))
        return asked[-1] if len(asked) > 1 else np.broadcast_to(window.high, asked[0].shape)

    monkeypatch.setattr(tabulation, "_FOCUSED_ROWS", 0)
    monkeypatch.setattr(tabulation, "_AFFORDABLE_SIDE", 0)
    monkeypatch.setattr(tabulation, "_MAX_SHAPE_NODES", 0)
    monkeypatch.setattr(tabulation.Tabulation, "_places", wrong_at_first)
    assert bs.nuts(bs.StPCA(2), traces(), **SHORT).diagnostics["table_error"] < 0.01
    assert len(asked) > 1


def test_a_misplaced_window_is_no_hidden_prior(exact, monkeypatch):
    find_modes = target.find_modes

    def misled(*arguments):
        modes = find_modes(*arguments)
        (pilot,) = modes.pilots
        return modes._replace(pilots=[pilot._replace(x=pilot.x - [0, 0, 0, 0.7], sd=pilot.sd / 30)])

    monkeypatch.setattr(target, "find_modes", misled)
    found, right = (
        fit.summary().loc["length"]
        for fit in (bs.nuts(bs.StPCA(2), traces(), progress=False), exact)
    )
    assert found["mean"] == pytest.approx(right["mean"], abs=0.15 * right["sd"])
    assert found["sd"] == pytest.approx(right["sd"], rel=0.15)


def changed(cell, value):
    values = traces().values.astype(object)
    values[cell] = value
    return values


BAD = {
    "NaN": (changed(2, np.nan), {}, "Sample 2 is NaN at every feature"),
    "infinite": (changed((2, 3), np.inf), {}, "infinite"),
    "text": (changed((2, 3), "n/a"), {}, "'n/a'"),
    "constant": (np.ones((5, 4)), {}, "constant"),
    "too many components": (traces(n=3), {}, "at most 1"),
    "too few samples": (traces(n=2), {}, "At least 3 samples"),
    "locations": (traces().values, {"locations": np.arange(7)}, "30 features"),
    "one dimension": (np.arange(5.0), {}, "samples and features"),
    "no noise": (traces(noise=0), {}, "exactly"),
    "a path": ("breath.csv", {}, "read"),
    "draws": (traces(), {"draws": 0}, "draws"),
    "target_accept": (traces(), {"target_accept": 1}, "target_accept"),
    "memory": (traces(), {"draws": 10**8}, "GB"),
}


@pytest.mark.parametrize(("data", "options", "message"), BAD.values(), ids=BAD)
def test_bad_input_is_refused_before_compiling(data, options, message):
    with compilations() as compiled, pytest.raises(bs.InputError, match=message):
        bs.nuts(bs.StPCA(2), data, progress=False, **options)
    assert not compiled


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: bs.StPCA(-1), "n_components"),
        (lambda: bs.StPCA(2, "matern"), "kernel"),
        (lambda: bs.StPCA(2, noise_variance=dist.Normal()), "above 0"),
        (lambda: kernels.Matern(nu=1), "nu"),
        (lambda: bs.GsPPCA(2, inclusion_rate=1.5), "between 0 and 1"),
        (lambda: bs.SpStPCA(2, kernels.Matern(length=dist.LogNormal())), "prior on length"),
        (lambda: bs.nuts(bs.StPCA(2, noise_variance="jeffreys"), traces()), "improper"),
        (lambda: bs.nuts(bs.StPCA(2, kernels.Matern(length={"t": 1})), traces()), "'time'"),
        (lambda: bs.nuts(traces(), bs.StPCA(2)), "A model"),
        (lambda: bs.laplace(bs.GsPPCA(2), traces(), variant="block"), "StPCA"),
        (lambda: bs.nuts(bs.SpStPCA(2), traces(d=6000)), "bin or crop"),
    ],
)
def test_bad_models_are_refused(build, message):
    with pytest.raises(bs.InputError, match=message):
        build()


def test_the_memory_estimate_grows_with_the_data():
    model, observations = bs.StPCA(2).prepare(traces())
    large = model.observe(traces(d=300_000))
    growth = memory.estimate_bytes(model, large, 4000) - memory.estimate_bytes(
        model, observations, 4000
    )
    assert growth > 5 * large.data.nbytes


def test_masks_frames_and_order_give_the_same_posterior():
    data = traces()
    masked = data.where(data["time"] < 9)
    frame = pd.DataFrame(masked.dropna("time").to_pandas().iloc[:, ::-1]).assign(
        label=data["label"]
    )
    first, second = (
        bs.laplace(bs.StPCA(2), one, draws=10, progress=False) for one in (masked, frame)
    )
    assert first.mode["loadings"].isel(time=-1).isnull().all()
    assert bs.evidence(first).log_evidence == pytest.approx(
        bs.evidence(second).log_evidence, abs=0.01
    )
    assert "label" in second.mode["scores"].coords


def test_no_global_state_changes(exact):
    script = """
import jax, matplotlib, numpy as np
def state():
    stream = np.random.get_state()[1].tolist()
    return dict(jax.config.values), dict(matplotlib.rcParams), np.geterr(), stream
matplotlib.use("agg")
before = state()
import bayes_stpca as bs
[getattr(bs, name) for name in bs.__all__]
bs.laplace(bs.GsPPCA(1), np.random.default_rng(0).normal(size=(6, 5)), draws=5, progress=False)
after = state()
assert all(after[0][key] == value for key, value in before[0].items())
assert after[1:] == before[1:]
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert not jax.config.jax_enable_x64
    assert exact.idata["posterior"]["loadings"].dtype == np.float64


def test_models_are_immutable_values():
    model = bs.StPCA(2, kernels.Matern(length=dist.LogNormal(0, 1)))
    assert replace(model, n_components=3) == bs.StPCA(
        3, kernels.Matern(length=dist.LogNormal(0, 1))
    )
    assert model != bs.StPCA(2, kernels.Matern(length=dist.LogNormal(0, 2)))


@pytest.mark.slow
def test_the_thesis_benchmark(shared):
    data, locations = thesis_benchmark(shared)
    fit = bs.nuts(bs.StPCA(4, kernels.SquaredExponential()), data, locations=locations, draws=1000)
    figures = fit.diagnostics
    assert (figures["divergences"], fit.reliable) == (0, True)
    assert figures["ess_bulk"] > 1000


@pytest.mark.parametrize("target_accept", [None, 0.85])
def test_a_run_that_diverges_too_often_starts_afresh_at_once(monkeypatch, target_accept):
    accepts, finished = [], []
    warm_up, sample = chains.Chains.warm_up, chains.Chains.sample

    def with_long_steps_at_first(self, iterations, accept):
        warm_up(self, iterations, accept)
        self._log_step += 3 * (not accepts)
        accepts.append(accept)

    def recorded(self, *arguments):
        finished.append(sample(self, *arguments))
        return finished[-1]

    monkeypatch.setattr(chains.Chains, "warm_up", with_long_steps_at_first)
    monkeypatch.setattr(chains.Chains, "sample", recorded)
    fit = bs.nuts(bs.StPCA(2), traces(), draws=300, target_accept=target_accept, progress=False)
    assert accepts == ([0.85] if target_accept else [0.85, 0.95])
    assert len(finished) == 1
    assert (fit.diagnostics["divergences"] > 100) == bool(target_accept)
