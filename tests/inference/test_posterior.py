"""The log density that outside methods get, and the fits that their points become."""

from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.stats

import bayes_stpca as bs
from bayes_stpca import kernels
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import numerics
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.targets.search.optimisation import evaluate
from bayes_stpca.targets.stpca import direct
from tests.cases import exact_case, traces
from tests.oracles import assert_means


@pytest.fixture(scope="module")
def target(exact):
    return Posterior.behind(exact)


def student_fit(target, count=4000, scale=1.0):
    proposal = scipy.stats.multivariate_t(target.start, scale**2, df=10, seed=0)
    points = proposal.rvs(count)
    return target.to_fit(points, method="nuts", log_proposal=proposal.logpdf(points))


@pytest.mark.slow
def test_derivatives_agree_with_differences(target):
    x = target.start + np.random.default_rng(0).normal(size=len(target.start))
    steps = 1e-4 * np.eye(len(x))
    with jax.enable_x64(True):
        both = jax.vmap(jax.value_and_grad(target.log_density))
        up, down, here = (jax.device_get(both(x + step)) for step in (steps, -steps, 0 * steps))
        hessian = np.asarray(jax.hessian(target.log_density)(x))
    np.testing.assert_allclose(here[1][0], (up[0] - down[0]) / 2e-4, atol=1e-5)
    np.testing.assert_allclose(hessian, (up[1] - down[1]) / 2e-4, atol=1e-4)


def test_float32_and_wrong_shapes_are_refused(target):
    with pytest.raises(bs.InputError, match="jax_enable_x64"):
        target.log_density(target.start)
    with jax.enable_x64(True):
        with pytest.raises(bs.InputError, match="float32"):
            target.log_density(target.start.astype(np.float32))
        with pytest.raises(bs.InputError, match="vmap"):
            target.log_density(target.start[None])


@pytest.mark.parametrize(
    "kernel",
    [
        None,
        pytest.param(kernels.Independent(), marks=pytest.mark.slow),
        pytest.param(kernels.Matern(length=2.0), marks=pytest.mark.slow),
    ],
)
def test_beyond_the_table_the_density_is_right_or_minus_infinity(target, kernel, monkeypatch):
    quiet, rng = Progress(False), np.random.default_rng(0)
    with numerics():
        target = Posterior.of(bs.StPCA(2, kernel), traces()) if kernel else target
        own, mode, _, _ = target.modes(quiet)[0]
        x = mode.point.copy()
        x[own.parameters.index(["signal_variance"])] += 12
        wider = own.review(x + 0.01 * rng.normal(size=(20, len(x))), quiet).better
        right, slope = evaluate(wider.density, x)
        assert abs(evaluate(own.density, x)[0] - right) > 1

        monkeypatch.setattr(direct, "_QUICK_CELLS", 0)  # As on larger data, which need the table.
        value, gradient = evaluate(own.strict_density(), x)
        assert value == pytest.approx(right, abs=0.01)
        np.testing.assert_allclose(gradient, slope, rtol=1e-2, atol=1e-2)
        assert evaluate(own.strict_density(), mode.point)[0] == pytest.approx(mode.log_density)
        assert not own.audit(np.array([x, mode.point])).problems

        monkeypatch.setattr(direct, "applies", lambda *_: False)  # As on the largest.
        assert evaluate(own.strict_density(), x)[0] == -np.inf
        assert evaluate(own.strict_density(), mode.point)[0] == pytest.approx(mode.log_density)
        assert "cut off" in own.audit(np.array([x, mode.point])).problems[0]


@pytest.mark.slow
def test_two_modes_lie_on_top_of_each_other():
    data = bs.read(Path(__file__).with_name("hard") / "two_lengths.npz")
    target = bs.posterior(bs.StPCA(1), data, progress=False)
    fit = bs.variational(bs.StPCA(1), data, corrected=True, draws=4000, progress=False)
    # The right values are by quadrature.
    assert float((fit.idata["posterior"]["length"] > 4).mean()) == pytest.approx(0.433, abs=0.05)
    for found in (fit, student_fit(target)):
        assert "2 modes" in str(found)
        assert bs.evidence(found).log_evidence == pytest.approx(-1135.48, abs=0.2)


def test_a_proposal_gives_a_k_hat_and_the_evidence(target, exact, tmp_path):
    fit = student_fit(target)
    assert not fit.is_exact  # Whatever it is called.
    found, standard = bs.evidence(fit), bs.evidence(exact, progress=False)
    assert found.log_evidence == pytest.approx(standard.log_evidence, abs=0.2)
    assert bs.check_approximation(exact, fit, evidence=standard)["seconds"].isna().all()
    fit.save(tmp_path / "fit.nc")
    assert bs.evidence(bs.load(tmp_path / "fit.nc")) == found


def test_a_narrow_proposal_is_flagged(target):
    proposal = scipy.stats.multivariate_normal(target.start, 0.1, seed=0)
    points = proposal.rvs(1000)
    fit = target.to_fit(points, method="narrow", log_proposal=proposal.logpdf(points))
    assert fit.pareto_k > 0.7
    assert not fit.reliable
    assert not bs.evidence(fit).reliable


def test_chains_that_disagree_are_flagged(target):
    points = np.random.default_rng(0).normal(size=(2, 150, len(target.start)))
    fit = target.to_fit(points + np.array([0, 1])[:, None, None], method="stuck")
    assert "The chains disagree" in fit.problems[0]
    assert fit.pareto_k is None
    assert np.isnan(bs.evidence(fit).log_evidence)


def test_bad_points_are_named(target):
    size = len(target.start)
    good = np.zeros((5, size))
    for points, options, words in (
        (good[:, 1:], {}, rf"\(chain, draw, {size}\) or \(draw, {size}\)"),
        (good[0], {}, "must have the shape"),
        ({"x": good}, {}, "not dict"),
        (np.where(np.eye(5, size), np.nan, good), {}, r"5 NaN .* first at \(0, 0\)"),
        (good + 1e4, {}, "far outside"),
        (good, {"log_proposal": np.zeros(4)}, "one value for each point"),
        (good, {"method": None}, "must be a name"),
    ):
        with pytest.raises(bs.InputError, match=words):
            target.to_fit(points, **{"method": "mine"} | options)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["stpca_k2", "gsppca_k2", "spstpca_k2_b0.5"])
def test_blackjax_and_importance_sampling_match_the_references(name):
    import blackjax

    model, data, case = exact_case(name)
    target, keys = bs.posterior(model, data, progress=False), jax.random.split(jax.random.key(0))
    with jax.enable_x64(True):
        warmup = blackjax.window_adaptation(blackjax.nuts, target.log_density)
        (state, parameters), _ = warmup.run(keys[0], target.start, 500)
        step = blackjax.nuts(target.log_density, **parameters).step

        def advance(state, key):
            state = step(key, state)[0]
            return state, state.position

        points = np.asarray(jax.lax.scan(advance, state, jax.random.split(keys[1], 4000))[1])
    fit = target.to_fit(points, method="BlackJAX")
    assert fit.reliable, fit.problems
    assert_means(fit, case, 0.15)

    proposal = scipy.stats.multivariate_t(points.mean(0), np.cov(points.T), df=10, seed=0)
    points = proposal.rvs(20_000)
    with jax.enable_x64(True):
        log_ratios = np.asarray(jax.vmap(target.log_density)(points)) - proposal.logpdf(points)
    estimate = scipy.special.logsumexp(log_ratios) - np.log(len(points))
    print(name, estimate - case["log_evidence"])
    assert estimate == pytest.approx(case["log_evidence"], abs=0.2)
