"""A noise that the package does not have, added as one part: known variances by sample."""

from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from numpyro import handlers

import bayes_stpca as bs
from bayes_stpca import kernels
from bayes_stpca._runtime import numerics
from bayes_stpca.models.scales import NOISE_SCALE, Scales, Whitening
from tests.cases import traces


@dataclass(frozen=True)
class KnownScales(Scales):
    """The part: D is given."""

    scales: tuple[float, ...]

    def variables(self):
        return [NOISE_SCALE]

    def statements(self, values, count):
        return jnp.array(self.scales)

    def draw(self, values, count, rng):
        return np.resize(self.scales, count)

    def starts(self, design, rows, k):
        return [Whitening.of(design, np.array(self.scales))]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class WeightedStPCA(bs.StPCA):
    """The model that has it."""

    scales: tuple[float, ...]

    @property
    def noise(self):
        return replace(super().noise, scales=KnownScales(tuple(self.scales)))


SCALES = np.geomspace(0.1, 10, 12)
KERNEL = kernels.Matern(signal_variance=1.0, length=3.0, nugget=0.01)
MODEL = WeightedStPCA(1, KERNEL, scales=tuple(SCALES))


@pytest.fixture(scope="module")
def data():
    return bs.simulate(MODEL.with_values({"noise_variance": 0.1}), like=traces(d=10), seed=1)["X"]


@pytest.fixture(scope="module")
def fit(data):
    return bs.nuts(MODEL, data, progress=False)


def test_nuts_and_laplace_find_the_noise_variance(fit, data):
    approximate = bs.laplace(MODEL, data, progress=False)
    for one in (fit, approximate):
        assert one.reliable
        assert float(one.idata["posterior"]["noise_variance"].mean()) == pytest.approx(0.1, rel=0.4)
    exact = bs.evidence(fit, progress=False).log_evidence
    assert bs.evidence(approximate).log_evidence == pytest.approx(exact, abs=0.5)
    assert (
        exact > bs.evidence(bs.laplace(bs.StPCA(1, KERNEL), data, progress=False)).log_evidence + 10
    )


@pytest.mark.slow
def test_the_evidence_is_that_of_the_generative_model(fit, data):
    """By importance sampling over the generative sites, with X Gaussian in the white loadings."""
    flat, rng = fit.flat_draws(with_loadings=False), np.random.default_rng(0)
    scores = fit.observations.design.to_rows(flat.scores)[..., 0]
    draws = np.column_stack([np.log(flat.values["noise_variance"]), scores])
    proposal = scipy.stats.multivariate_t(draws.mean(0), np.cov(draws.T), df=8, seed=rng)
    with numerics():
        given = {
            "noise_variance": 1.0,
            "scores": np.ones((11, 1)),
            "white_loadings": np.ones((10, 1)),
        }
        noise = handlers.trace(handlers.substitute(MODEL.numpyro_model(data), given)).get_trace()[
            "X"
        ]
        root = np.kron(noise["fn"].scale_tril_row, noise["fn"].scale_tril_column)
        kernel = np.asarray(KERNEL.matrix({"length": 3.0}, fit.observations.sites, 1.0, 0.01))
    prior, terms = fit.model.noise_variance, []
    for point in proposal.rvs(1500):
        covariance = (
            np.kron(np.outer(point[1:], point[1:]), kernel) + np.exp(point[0]) * root @ root.T
        )
        lower = np.linalg.cholesky(covariance)
        white = scipy.linalg.solve_triangular(lower, np.ravel(noise["value"]), lower=True)
        term = scipy.stats.norm.logpdf([*white, *point[1:]]).sum() - np.log(np.diag(lower)).sum()
        terms.append(
            term
            + scipy.stats.norm.logpdf(point[0], prior.loc, prior.scale)
            - proposal.logpdf(point)
        )
    plain = np.logaddexp.reduce(terms) + np.log(2 / len(terms))  # The scores have either sign.
    assert bs.evidence(fit, progress=False).log_evidence == pytest.approx(plain, abs=0.15)


def test_it_is_saved_and_reported(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = bs.load(tmp_path / "fit.nc")
    np.testing.assert_allclose(loaded.mode["noise_scale"], SCALES)
    assert "WeightedStPCA" in bs.write_report(loaded, tmp_path / "report.html").read_text()
