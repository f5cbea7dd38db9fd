"""A prior is what the user wrote, whatever its NumPyro class; or it is refused."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import scipy.integrate
import scipy.stats as stats
from numpyro.distributions import constraints, transforms

import bayes_stpca as bs
from bayes_stpca._runtime import numerics
from bayes_stpca.models.priors import Parameters
from bayes_stpca.models.specification import decode, encode

DATA = 0.1 * np.random.default_rng(0).normal(size=(5, 6))  # Few, so that the prior counts.
EXP = transforms.ExpTransform()


def mixture(*parts, **options):
    return dist.MixtureGeneral(dist.Categorical(np.array([0.3, 0.7])), parts, **options)


def mixed(first, second):
    return lambda x: 0.3 * first.pdf(x) + 0.7 * second.pdf(x)


def log_normal(centre, spread):
    return stats.lognorm(spread, scale=np.exp(centre))


# Each prior, and its density by SciPy.
PRIORS = {
    "exponential of a uniform": lambda: (
        dist.TransformedDistribution(dist.Uniform(-3.0, -1.0), EXP),
        stats.loguniform(np.exp(-3), np.exp(-1)).pdf,
    ),
    "with a domain": lambda: (
        dist.TransformedDistribution(
            dist.Uniform(-9.0, -5.0), transforms.ExpTransform(constraints.interval(-9.0, -5.0))
        ),
        stats.loguniform(np.exp(-9), np.exp(-5)).pdf,
    ),
    "shifted beta": lambda: (
        dist.TransformedDistribution(dist.Beta(2.0, 3.0), transforms.AffineTransform(0.01, 0.05)),
        stats.beta(2, 3, 0.01, 0.05).pdf,
    ),
    "reciprocal of a uniform": lambda: (
        dist.TransformedDistribution(dist.Uniform(20.0, 80.0), transforms.PowerTransform(-1.0)),
        lambda x: stats.uniform(20, 60).pdf(1 / x) / x**2,
    ),
    "exponential of a truncated normal": lambda: (
        dist.TransformedDistribution(dist.TruncatedNormal(-4.0, 1.0, low=-4.5), EXP),
        lambda x: stats.truncnorm(-0.5, np.inf, -4, 1).pdf(np.log(x)) / x,
    ),
    "truncated normal": lambda: (
        dist.TruncatedNormal(0.0, 0.01, low=0.012, high=0.05),
        stats.truncnorm(1.2, 5, 0, 0.01).pdf,
    ),
    "mixture of one family": lambda: (
        dist.MixtureSameFamily(
            dist.Categorical(np.array([0.3, 0.7])), dist.LogNormal(np.array([-5.2, -4.2]), 0.25)
        ),
        mixed(log_normal(-5.2, 0.25), log_normal(-4.2, 0.25)),
    ),
    "mixture of uniforms": lambda: (
        mixture(dist.Uniform(0.002, 0.009), dist.Uniform(0.006, 0.05)),
        mixed(stats.uniform(0.002, 0.007), stats.uniform(0.006, 0.044)),
    ),
    "mixture of unlike supports": lambda: (
        mixture(dist.Uniform(0.008, 0.02), dist.Gamma(2.0, 100.0), support=constraints.positive),
        mixed(stats.uniform(0.008, 0.012), stats.gamma(2, scale=0.01)),
    ),
    "exponential of a mixture": lambda: (
        dist.TransformedDistribution(mixture(dist.Normal(-5.0, 0.4), dist.Normal(-4.0, 0.3)), EXP),
        mixed(log_normal(-5, 0.4), log_normal(-4, 0.3)),
    ),
    "folded normal": lambda: (
        dist.FoldedDistribution(dist.Normal(0.004, 0.004)),
        stats.foldnorm(1, scale=0.004).pdf,
    ),
    "pareto": lambda: (dist.Pareto(0.01, 2.0), stats.pareto(2, scale=0.01).pdf),
    "inverse gamma": lambda: (dist.InverseGamma(3.0, 0.05), stats.invgamma(3, scale=0.05).pdf),
}
QUICK = ["exponential of a uniform", "mixture of unlike supports"]


def quadrature(density):
    """The posterior mean and sd of the noise variance with no components, and the log evidence."""
    grid = np.geomspace(1e-5, 10, 400_001)
    rows = (len(DATA) - 1) * DATA.shape[1]
    squares = np.sum((DATA - DATA.mean(0)) ** 2)
    joint = density(grid) * (2 * np.pi * grid) ** (-rows / 2) * np.exp(-squares / (2 * grid))
    total, first, second = (scipy.integrate.trapezoid(joint * grid**i, grid) for i in range(3))
    return first / total, np.sqrt(second / total - (first / total) ** 2), np.log(total)


@pytest.mark.parametrize(
    "name",
    [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in PRIORS],
)
def test_the_density_is_scipys_after_saving_and_within_jit(name):
    prior, density = PRIORS[name]()
    model = bs.StPCA(0, noise_variance=prior)
    saved = decode(json.loads(json.dumps(encode(model), allow_nan=False)))
    assert saved == model
    with numerics():
        saved.check_priors()
        parameters = Parameters.of({"v": saved.noise_variance})
        x = np.linspace(-3, 3, 13)[:, None] * parameters.spread + parameters.centre
        value, up, down = (parameters.values(x + step)["v"] for step in (0, 1e-6, -1e-6))
        log_prior = jax.jit(lambda p, x: jax.vmap(p.log_prior)(x))(parameters, x)
    np.testing.assert_allclose(log_prior, np.log(density(value) * (up - down) / 2e-6), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", PRIORS)
def test_a_fit_matches_quadrature_before_and_after_saving(name, tmp_path):
    prior, density = PRIORS[name]()
    mean, sd, log_evidence = quadrature(density)
    fit = bs.nuts(bs.StPCA(0, noise_variance=prior), DATA, progress=False)
    fit.save(tmp_path / "fit.nc")
    loaded = bs.load(tmp_path / "fit.nc")
    for each in (fit, bs.nuts(loaded.model, DATA, seed=1, progress=False)):
        draws = each.idata["posterior"]["noise_variance"].values
        assert each.reliable
        assert density(draws).min() > 0
        assert abs(draws.mean() - mean) < 0.1 * sd
        assert draws.std() == pytest.approx(sd, rel=0.1)
    assert bs.evidence(loaded, progress=False).log_evidence == pytest.approx(log_evidence, abs=0.05)


def test_a_bounded_prior_holds_against_the_data():
    data = 0.1 * np.random.default_rng(0).normal(size=(12, 30))
    model = bs.StPCA(0, noise_variance=PRIORS["exponential of a uniform"]()[0])
    draws = bs.laplace(model, data, progress=False).idata["posterior"]["noise_variance"]
    assert np.exp(-3) < draws.min() < draws.max() < np.exp(-1)


def test_the_generative_model_has_the_bounds():
    model = bs.StPCA(0, noise_variance=PRIORS["exponential of a uniform"]()[0])
    with jax.enable_x64(True):
        trace = numpyro.handlers.trace(numpyro.handlers.seed(model.numpyro_model(DATA), 0))
        site = trace.get_trace()["noise_variance"]["fn"]
        assert site.log_prob(0.01) == -np.inf
    ends = site.support.lower_bound, site.support.upper_bound
    np.testing.assert_allclose(ends, np.exp([-3, -1]))


class Overreaching(dist.Distribution):
    """Its draws lie between 1 and 2, but its density goes on."""

    support = constraints.positive

    def sample(self, key, sample_shape=()):
        return 1 + jax.random.uniform(key, sample_shape)

    def log_prob(self, value):
        return jnp.zeros_like(value)


@pytest.mark.parametrize(
    ("prior", "cause"),
    [
        (Overreaching, "not the density of its draws"),
        (lambda: mixture(dist.Uniform(1.0, 2.0), dist.Uniform(3.0, 4.0)), "separate peaks"),
        pytest.param(
            lambda: mixture(dist.LogNormal(-5.0, 0.05), dist.LogNormal(-4.0, 0.05)),
            r"separate peaks on both sides of 0\.011",
            marks=pytest.mark.slow,
        ),
        (lambda: mixture(dist.Uniform(1.0, 2.0), dist.Uniform(-1.0, 4.0)), "must keep it above 0"),
    ],
)
def test_what_cannot_be_honoured_is_refused(prior, cause):
    with pytest.raises(bs.InputError, match=cause):
        bs.nuts(bs.StPCA(1, bs.kernels.Matern(length=prior())), DATA, progress=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    "prior",
    [
        lambda: dist.Gamma(0.001, 0.001),
        lambda: dist.InverseGamma(0.001, 0.001),
        lambda: dist.HalfCauchy(1e-8),
        lambda: dist.Exponential(1e-9),
        lambda: dist.LogUniform(1e-12, 1e12),
        lambda: dist.Uniform(1e6, 1e6 + 1),
        lambda: dist.TruncatedCauchy(0.0, 1.0, low=5.0),
        lambda: dist.Weibull(1.0, 0.3),
    ],
)
def test_sound_priors_of_extreme_shapes_pass(prior):
    with numerics():
        bs.StPCA(0, noise_variance=prior()).check_priors()
