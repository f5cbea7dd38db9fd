"""Posteriors with several modes, and small data on which a table is of no use."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.special
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import bayes_stpca as bs
from bayes_stpca import kernels
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import numerics
from bayes_stpca.inference.sampling import mixture
from bayes_stpca.targets.charts.chart import Frame, rotations
from bayes_stpca.targets.search import modes
from bayes_stpca.targets.stpca import scan, tabulation
from bayes_stpca.targets.stpca.likelihood import Problem
from bayes_stpca.targets.stpca.pilot import find_modes, find_peaks
from tests.cases import rival_sensors


def hard(name):
    return bs.read(Path(__file__).with_name("hard") / f"{name}.npz")


def periodic(t1, t2, period):
    return jnp.exp(-2 * jnp.sin(jnp.pi * jnp.abs(t1 - t2).sum() / period) ** 2)


PERIODIC = bs.StPCA(
    1, kernels.Custom(periodic, nugget=1e-4, period=dist.LogNormal(np.log(10), 0.5))
)


@pytest.mark.parametrize("method", [pytest.param(bs.nuts, marks=pytest.mark.slow), bs.laplace])
def test_the_period_is_not_mistaken_for_its_double(method):
    fit = method(PERIODIC, hard("periodic"), progress=False)
    found = bs.evidence(fit, progress=False)
    assert found.reliable
    assert float(fit.idata["posterior"]["period"].mean()) == pytest.approx(7.32, abs=0.01)
    assert found.log_evidence == pytest.approx(-586.55, abs=0.2)  # By quadrature.


@pytest.mark.slow
@pytest.mark.parametrize("method", [bs.nuts, bs.laplace])
@pytest.mark.parametrize("seed", range(20))
def test_other_periods_are_found(method, seed):
    rng, t = np.random.default_rng(seed), np.arange(60.0)
    period = rng.lognormal(np.log(10), 0.5)
    correlation = np.exp(-2 * np.sin(np.pi * (t[:, None] - t) / period) ** 2)
    wave = rng.multivariate_normal(0 * t, correlation + 1e-8 * np.eye(60))
    values = np.outer(rng.normal(size=12), wave) + 0.55 * rng.normal(size=(12, 60))
    data = xr.DataArray(values, {"t": t}, ("sample", "t"))
    fit = method(PERIODIC, data, draws=500, progress=False)
    assert float(fit.idata["posterior"]["period"].median()) == pytest.approx(period, rel=0.05)


def test_a_prior_too_wide_to_search_is_flagged(monkeypatch):
    monkeypatch.setattr(scan, "MAX_STEPS", 15)
    fit = bs.laplace(PERIODIC, hard("periodic"), draws=10, progress=False)
    assert any("too quickly with period" in problem for problem in fit.problems)


@pytest.mark.parametrize("method", [pytest.param(bs.nuts, marks=pytest.mark.slow), bs.laplace])
def test_two_modes_are_drawn_in_proportion(method, tmp_path):
    method(bs.StPCA(1), hard("two_lengths"), progress=False).save(tmp_path / "fit.nc")
    fit = bs.load(tmp_path / "fit.nc")
    assert fit.reliable
    assert "2 modes" in str(fit)
    # The right values are by quadrature.
    assert float((fit.idata["posterior"]["length"] > 4).mean()) == pytest.approx(0.433, abs=0.05)
    for way in ("auto", "bridge"):
        found = bs.evidence(fit, method=way, progress=False)
        assert found.log_evidence > -1136.03  # The heavier mode's alone.
        assert found.approximate or found.log_evidence == pytest.approx(-1135.48, abs=0.2)


@pytest.mark.slow
def test_uncertain_weights_are_flagged_with_both_modes(monkeypatch):
    monkeypatch.setattr(mixture, "_MAX_WEIGHT_ERROR", 1e-5)
    fit = bs.nuts(bs.StPCA(1), hard("two_lengths"), draws=200, progress=False)
    (problem,) = (problem for problem in fit.problems if "modes" in problem)
    assert "mode 1 (length 1.6" in problem
    assert "mode 2 (length 13" in problem
    assert not bs.evidence(fit, progress=False).reliable


def test_more_modes_than_can_be_fitted_are_flagged():
    rng, values = np.random.default_rng(0), np.zeros((18, 60))
    block = rng.normal(size=(3, 10)) + 6 * np.outer([1, -1, 0], rng.choice([-1, 1], 10))
    for i in range(6):  # Six copies of one block, each in samples and features of its own.
        values[3 * i : 3 * i + 3, 10 * i : 10 * i + 10] = block
    fit = bs.laplace(bs.GsPPCA(1, center=False), values, draws=10, progress=False)
    assert any("at least 6 modes" in problem for problem in fit.problems)


LOG_SHARE = jax.jit(modes.Share.log_share)


@given(st.integers(0, 2**32 - 1), st.integers(1, modes.MAX_MODES))
def test_the_shares_sum_to_one_everywhere(seed, count):
    rng = np.random.default_rng(seed)
    strengths = np.outer([1, 1], [900.0, 400, 1, 1, 1])
    pilots = [
        modes.Pilot(rng.normal(size=3), rng.random(3), Frame(basis, np.ones(2), strengths), 0.0)
        for basis in rotations(rng, count, 5)
    ]
    scalars, scores = rng.normal(size=3), rng.normal(size=(5, 2))
    with numerics():
        logs = [
            float(
                LOG_SHARE(
                    modes.Share.of(pilots, i),
                    scalars,
                    pilot.frame.basis.T @ scores,
                    scores.T @ scores,
                )
            )
            for i, pilot in enumerate(pilots)
        ]
    assert scipy.special.logsumexp(logs) == pytest.approx(0, abs=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "k"), [("slow_image_k2", 2), pytest.param("slow_image_k1", 1, marks=pytest.mark.slow)]
)
def test_small_images_need_no_table(name, k, monkeypatch):
    monkeypatch.delattr(tabulation, "tabulate")
    assert bs.nuts(bs.StPCA(k, kernels.SquaredExponential()), hard(name), progress=False).reliable


@pytest.mark.slow
def test_rough_loadings_may_be_a_short_length_or_a_nugget():
    fit = bs.nuts(bs.StPCA(1), hard("slow_trace"), progress=False)
    posterior = fit.idata["posterior"]
    assert fit.reliable
    assert "3 modes" in str(fit)
    assert min((posterior["nugget"] > 0.5).mean(), (posterior["length"] < 1).mean()) > 0.1


@pytest.mark.slow
def test_a_steep_spectrum_with_many_components_gives_a_fit():
    model = bs.StPCA(20, smooth_noise=True)
    fit = bs.laplace(model, hard("steep_spectrum"), draws=10, progress=False)
    assert np.isfinite(bs.evidence(fit).log_evidence)


@pytest.mark.slow
def test_a_component_that_serves_one_sensor_gives_way_to_its_rival(shared):
    """Chains that start blindly on the wine e-nose settle 2,850 nats above PCA's own mode."""
    options = {"smooth_noise": True, "robust": True, "unequal_components": True}
    model = bs.StPCA(5, by="sensor", transformation="log", **options)
    with numerics():
        problem = Problem.of(*model.prepare(bs.read(shared / "data" / "enose_wine.npz")))
        peaks, _ = find_peaks(problem, Progress(False))
    first, *others = (state.value for state, _ in peaks)
    assert max(others) > first + 2500


@pytest.mark.parametrize("count", [3, 5])
def test_each_sensor_that_could_have_the_last_component_is_a_mode(count):
    data = rival_sensors(count)
    data += np.random.default_rng(1).normal(0, 0.01, data.shape)
    model = bs.StPCA(2, kernels.Independent(), by="sensor")
    with numerics():
        found = find_modes(Problem.of(*model.prepare(data)), Progress(False))
    assert len(found.pilots) == min(count, modes.MAX_MODES)
    assert bool(found.problems) == (count > modes.MAX_MODES)
