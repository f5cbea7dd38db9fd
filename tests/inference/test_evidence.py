import jax
import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.integrate
import scipy.special
import scipy.stats

import bayes_stpca as bs
from bayes_stpca import kernels
from bayes_stpca._runtime import Progress, numerics
from bayes_stpca.inference.marginal_likelihood import smc
from bayes_stpca.inference.marginal_likelihood.bridge import Evaluated, log_ratio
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
def test_the_three_estimators_agree(exact, bridged, monkeypatch):
    tempered = bs.evidence(exact, method="smc", progress=False)
    monkeypatch.setattr("bayes_stpca.inference.marginal_likelihood.integration._MAX_SMC_SIZE", 0)
    annealed = bs.evidence(exact, method="smc", progress=False)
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
    return lambda y: smc._Particles(y, (1 - precision) * (y**2).sum(1) / 2, (1 - precision) * y)


def test_tempering_finds_a_gaussians_normaliser():
    rng, at = np.random.default_rng(0), stiff(9.0)
    schedule = smc._schedule(at, 20, smc._KEPT_ESS, rng)
    runs = [smc._run(at, 20, schedule, rng) for _ in range(40)]
    assert len(schedule) > 5
    assert smc._error(runs) < 0.1
    found = scipy.special.logsumexp(runs, b=1 / len(runs))
    assert found == pytest.approx(-10 * np.log(9), abs=4 * smc._error(runs))


def test_a_large_error_brings_more_stages_and_their_gain_counts_as_error(monkeypatch):
    """The posterior is three times as wide as the proposal, so the particles lag behind it."""
    monkeypatch.setattr(smc, "_CHEAP_WORK", 0)
    monkeypatch.setattr(smc, "_LARGE_ERROR", 0.1)
    at, size, truth = stiff(0.1), 200, 100 * np.log(10)
    coarse = smc._estimate(at, size, smc._KEPT_ESS, np.random.default_rng(0))
    refined = smc._refined(at, size, np.random.default_rng(0))
    assert coarse.log_evidence < refined.log_evidence
    assert refined.error > refined.log_evidence - coarse.log_evidence
    assert refined.log_evidence == pytest.approx(truth, abs=3 * refined.error)


def test_some_particles_move_where_the_step_is_unstable(monkeypatch):
    def moved():
        rng, at = np.random.default_rng(0), stiff(100.0)
        before = at(rng.normal(scale=0.1, size=(smc._PARTICLES, 10)))
        return (smc._moved(at, before, smc._Stage(1.0, 0.3), rng)[0].y != before.y).any(1).sum()

    assert moved() > 0
    monkeypatch.setattr(smc, "_JITTER", (1.0, 1.0))
    assert moved() == 0


def test_particles_have_the_plain_ratio_and_its_gradient(exact):
    with numerics():
        target, _, geometry, _ = Posterior.behind(exact).modes(Progress(False))[0]
        y = np.random.default_rng(0).normal(size=(37, len(geometry.centre)))
        plain = jax.jit(jax.value_and_grad(log_ratio, argnums=2))
        ratios, slopes = zip(*(plain(target.density, geometry, at) for at in y), strict=True)
        found = smc._Particles.at(target.density, geometry, y)
    np.testing.assert_allclose(found.ratios, ratios, atol=1e-6)
    np.testing.assert_allclose(found.slopes, slopes, atol=1e-6)


def test_a_proposal_with_no_density_is_flagged(exact, monkeypatch):
    monkeypatch.setattr(Evaluated, "proposal", lambda _, g: g._replace(centre=g.centre + 1e4))
    found = bs.evidence(exact, method="smc", progress=False)
    assert "did not reach the posterior" in " ".join(found.problems)
