import jax
import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.integrate
import scipy.special
import scipy.stats

import bayes_stpca as bs
from bayes_stpca import kernels
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import numerics
from bayes_stpca.inference.marginal_likelihood import moves, smc
from bayes_stpca.inference.marginal_likelihood.annealing import anneal
from bayes_stpca.inference.marginal_likelihood.bridge import Evaluated, bridge, log_normal
from bayes_stpca.inference.posterior import Posterior
from tests.cases import traces


@pytest.fixture(scope="module")
def bridged(exact):
    return bs.evidence(exact, progress=False)


def test_pure_noise_has_its_closed_form_and_its_quadrature():
    data = traces(strengths=())
    size, squares = 11 * 30, float(((data - data.mean("sample")) ** 2).sum())

    def log_likelihood(noise):
        return -0.5 * (size * np.log(2 * np.pi * noise) + squares / noise)

    def found(noise):
        fit = bs.nuts(bs.StPCA(0, noise_variance=noise), data, progress=False)
        return bs.evidence(fit, progress=False).log_evidence

    base, prior = log_likelihood(0.2), scipy.stats.lognorm(0.7, scale=np.exp(-1))
    mass = scipy.integrate.quad(
        lambda v: np.exp(log_likelihood(v) - base) * prior.pdf(v), 0.05, 0.5
    )[0]
    assert found(0.2) == pytest.approx(base, abs=1e-6)
    assert found(dist.LogNormal(-1, 0.7)) == pytest.approx(base + np.log(mass), abs=1e-4)


@pytest.mark.slow
def test_the_three_estimators_agree(exact, bridged):
    tempered = bs.evidence(exact, method="smc", progress=False)
    annealed = bs.evidence(exact, method="annealing", progress=False)
    assert [e.method for e in (bridged, tempered, annealed)] == ["bridge", "smc", "annealing"]
    for other in (tempered, annealed):
        assert other.reliable
        assert abs(other.log_evidence - bridged.log_evidence) < 4 * np.hypot(
            other.error, bridged.error
        )


@pytest.fixture
def bad_proposal(monkeypatch):
    monkeypatch.setattr(
        Evaluated,
        "proposal",
        lambda _, g: g._replace(shift=g.shift + g.root @ np.full(len(g.shift), 1.2)),
    )


def test_a_bad_proposal_is_flagged(exact, bad_proposal):
    flagged = bs.evidence(exact, method="bridge", progress=False)
    assert not flagged.reliable
    assert "overlap" in str(flagged)


def test_tempering_from_a_bad_proposal_agrees_with_quadrature(request):
    fit = bs.nuts(bs.StPCA(0), traces(strengths=()), progress=False)
    expected = bs.evidence(fit, progress=False).log_evidence
    request.getfixturevalue("bad_proposal")
    found = bs.evidence(fit, method="smc", progress=False)
    assert found.method == "smc"
    assert found.log_evidence == pytest.approx(expected, abs=0.15)


@pytest.mark.slow
def test_a_bad_proposal_is_repaired(exact, bridged, bad_proposal):
    repaired = bs.evidence(exact, progress=False)
    assert repaired.method == "smc"
    assert repaired.log_evidence == pytest.approx(bridged.log_evidence, abs=4 * repaired.error)


@pytest.mark.parametrize("draws", [3, 20])
def test_too_few_draws_are_flagged(draws):
    found = bs.evidence(
        bs.nuts(bs.StPCA(2), traces(), draws=draws, progress=False), method="bridge", progress=False
    )
    assert not found.reliable
    assert "too few" in " ".join(found.problems)


def test_laplace_gives_its_own(bridged):
    found = bs.evidence(bs.laplace(bs.StPCA(2), traces(), progress=False))
    assert found.approximate
    assert not bridged.approximate
    assert found.log_evidence == pytest.approx(bridged.log_evidence, abs=1)


def test_laplace_says_when_components_are_weak():
    fit = bs.laplace(bs.StPCA(2), traces(strengths=(2,)), progress=False)
    assert "1 of the 2 components" in bs.evidence(fit).problems[-1]
    assert (fit.idata["feature_summary"]["loadings_sd"] > 0).all()


def test_an_improper_prior_has_no_evidence():
    flat = dist.ImproperUniform(dist.constraints.positive, (), ())
    fit = bs.nuts(bs.StPCA(0, noise_variance=flat), traces(), draws=20, progress=False)
    with pytest.raises(bs.InputError, match="noise_variance is improper"):
        bs.evidence(fit)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "smc"])
@pytest.mark.parametrize("strengths", [(2.0, 1.2), (2.0,)], ids=["strong", "overfitted"])
def test_the_stated_error_is_honest(strengths, method):
    model, data = bs.StPCA(2, kernels.Matern()), traces(strengths=strengths)
    found = [
        bs.evidence(
            bs.nuts(model, data, seed=seed, progress=False),
            method=method,
            seed=seed,
            progress=False,
        )
        for seed in range(20)
    ]
    ratio = np.std([e.log_evidence for e in found], ddof=1) / np.mean([e.error for e in found])
    print(f"spread over stated error: {ratio:.2f}")
    assert 0.5 < ratio < 2


def test_a_run_that_outweighs_the_rest_makes_the_error_large():
    runs = list(np.random.default_rng(0).normal(scale=0.1, size=32))
    assert smc._error(runs) == pytest.approx(np.std(runs, ddof=1) / np.sqrt(32), rel=0.1)
    assert smc._error([*runs, 7.0]) > 3


def stiff(precision):
    """Particles for a Gaussian of this precision in each direction, from a standard normal."""
    return lambda y: moves.Particles(y, (1 - precision) * (y**2).sum(1) / 2, (1 - precision) * y)


def test_tempering_finds_a_gaussians_normaliser():
    rng, at = np.random.default_rng(0), stiff(9.0)
    schedule = smc._schedule(at, 20, smc._KEPT_ESS, rng)
    runs = [smc._run(at, 20, schedule, rng).log_evidence for _ in range(40)]
    assert len(schedule) > 5
    assert smc._error(runs) < 0.1
    found = scipy.special.logsumexp(runs, b=1 / len(runs))
    assert found == pytest.approx(-10 * np.log(9), abs=4 * smc._error(runs))


def posterior_ratios(precision, size):
    return stiff(precision)(np.random.default_rng(1).normal(size=(2000, size)) / precision**0.5)[1]


def test_a_large_error_brings_more_stages_and_their_gain_counts_as_error():
    """The posterior is three times as wide as the proposal, so the particles lag behind it."""
    at = stiff(0.1)
    ratios = posterior_ratios(0.1, 200)
    coarse = smc._estimate(at, 200, smc._KEPT_ESS, ratios, np.random.default_rng(0))
    refined = smc.temper(at, 200, ratios, np.random.default_rng(0))
    assert coarse.log_evidence < refined.log_evidence
    assert refined.error > refined.log_evidence - coarse.log_evidence
    assert refined.log_evidence == pytest.approx(100 * np.log(10), abs=3 * refined.error)


def test_runs_that_all_miss_the_same_mass_are_flagged():
    """Four fifths of the posterior lie far beyond the proposal, where no particle goes."""

    def at(y):
        terms = np.log([0.2, 0.8]) + [0, 1] * (12 * y - 72)
        slopes = 12 * scipy.special.softmax(terms, 1)[:, 1:]
        return moves.Particles(y, scipy.special.logsumexp(terms, 1), slopes)

    rng = np.random.default_rng(0)
    draws = rng.normal(size=(2000, 1)) + 12 * (rng.random((2000, 1)) < 0.8)
    estimate = smc.temper(at, 1, at(draws).ratios, rng)
    assert estimate.log_evidence == pytest.approx(np.log(0.2), abs=0.01)
    assert estimate.error == pytest.approx(-np.log(0.2), abs=0.5)
    assert "too low" in estimate.problems[0]
    assert not smc.temper(stiff(4.0), 5, posterior_ratios(4.0, 5), rng).problems


def test_annealing_finds_a_gaussians_normaliser():
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(20, 500)) / 2**0.5
    estimate, error = anneal(stiff(2.0), draws, 0.3, rng, Progress(False))
    assert error < 1
    assert estimate == pytest.approx(-250 * np.log(2), abs=3 * error)


def test_the_bridge_finds_a_ratio_of_normalisers():
    rng = np.random.default_rng(0)
    first = rng.normal(size=(4, 500)) / 2
    second = rng.normal(size=(2, 300))
    estimate = bridge(-1.5 * first**2, -1.5 * second**2)
    assert estimate.error < 0.03
    assert estimate.log_evidence == pytest.approx(-np.log(2), abs=3 * estimate.error)


def test_some_particles_move_where_the_step_is_unstable():
    def moved(*jitter):
        rng = np.random.default_rng(0)
        at = stiff(100.0)
        before = at(rng.normal(scale=0.1, size=(96, 10)))
        after = moves.moved(at, before, moves.Stage(1.0, 0.3), rng, *jitter)[0]
        return (after.y != before.y).any(1).sum()

    assert moved() > 0
    assert moved((1.0, 1.0)) == 0


def test_particles_have_the_plain_ratio_and_its_gradient(exact):
    def log_ratio(density, proposal, y):
        x, log_slope = proposal.forward(y, jax.numpy)
        return density(x) + log_slope - log_normal(y)

    with numerics():
        target, _, geometry, _ = Posterior.behind(exact).modes(Progress(False))[0]
        y = np.random.default_rng(0).normal(size=(37, len(geometry.centre)))
        plain = jax.jit(jax.value_and_grad(log_ratio, argnums=2))
        ratios, slopes = zip(*(plain(target.density, geometry, at) for at in y), strict=True)
        found = moves.Particles.at(target.density, geometry, y)
    np.testing.assert_allclose(found.ratios, ratios, atol=1e-6)
    np.testing.assert_allclose(found.slopes, slopes, atol=1e-6)


def test_a_proposal_with_no_density_is_flagged(exact, monkeypatch):
    monkeypatch.setattr(Evaluated, "proposal", lambda _, g: g._replace(centre=g.centre + 1e4))
    found = bs.evidence(exact, method="smc", progress=False)
    assert "did not reach the posterior" in " ".join(found.problems)
