"""The block Laplace variant against dense formulas, autodiff and the thesis's reference cases."""

import json
from unittest.mock import Mock

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.stats import multivariate_normal

from bayes_stpca._errors import InputError
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import numerics
from bayes_stpca.models.kernels import (
    Custom,
    Independent,
    Matern,
    RationalQuadratic,
    SquaredExponential,
)
from bayes_stpca.models.stpca.model import StPCA
from bayes_stpca.published.block import em, tuning
from bayes_stpca.published.block.laplace import block_laplace
from bayes_stpca.solvers import choice
from tests.solvers.cases import assert_gaussian

FIXED = Matern(signal_variance=1.2, length=3.0, nugget=0.05)


@pytest.fixture(autouse=True)
def _float64():
    with numerics():
        yield


def simulated(n=8, d=12, rank=2, seed=0, length=3.0):
    rng, t = np.random.default_rng(seed), np.arange(d)
    root = np.linalg.cholesky(np.exp(-0.5 * ((t[:, None] - t) / length) ** 2) + 0.05 * np.eye(d))
    signal = rng.standard_normal((n, rank)) @ rng.standard_normal((rank, d)) @ root.T
    return signal + 0.5 * rng.standard_normal((n, d))


def approximate(model, data, locations=None, draws=0):
    model, observations = model.prepare(data, locations)
    return block_laplace(model, observations, draws, Progress(False))


def point(found):
    """The (k, d) loadings, and the hyper-parameters as numbers."""
    values = {name: float(np.squeeze(value)) for name, value in found.mode.values.items()}
    return found.mode.loadings[0], values


def drawn(found):
    rng = np.random.default_rng(1)
    parts = [part for job in found.jobs for part in job.run(rng)]
    noise = [np.broadcast_to(part.values["noise_variance"], len(part.scores)) for part in parts]
    loadings, scores = [part.loadings for part in parts], [part.scores for part in parts]
    return np.concatenate(loadings), np.concatenate(scores), np.concatenate(noise)


@jax.jit
def likelihood_terms(flat, scatter, n):
    """The log likelihood's value, gradient and Hessian in (W's columns, σ²), by autodiff."""

    def log_likelihood(flat):
        d = len(scatter)
        loadings = flat[:-1].reshape(-1, d)
        covariance = loadings.T @ loadings + flat[-1] * jnp.eye(d)
        logdet = jnp.linalg.slogdet(2 * jnp.pi * covariance)[1]
        return -(n * logdet + jnp.sum(jnp.linalg.inv(covariance) * scatter)) / 2

    return *jax.value_and_grad(log_likelihood)(flat), jax.hessian(log_likelihood)(flat)


class Dense:
    """The thesis's evidence and its ingredients at one point, with K inverted."""

    def __init__(self, model, data, loadings, values):
        model, observations = model.prepare(data)
        self.rows, (k, d), noise = observations.rows, loadings.shape, values["noise_variance"]
        correlation = model.kernel.correlation(values, observations.sites.names)
        matrix = correlation.matrix(observations.sites) if correlation else np.eye(d)
        kernel = values["signal_variance"] * matrix + model.kernel.nugget_at(values) * np.eye(d)
        value, slope, curvature = jax.device_get(
            likelihood_terms(np.append(loadings, noise), self.rows.T @ self.rows, len(self.rows))
        )
        precision = np.linalg.inv(kernel)
        self.slope = slope[:-1] - (loadings @ precision).ravel()
        self.blocks = precision - np.einsum("jajb->jab", curvature[:-1, :-1].reshape(k, d, k, d))
        self.log_evidence = value + np.sum(multivariate_normal(cov=kernel).logpdf(loadings))
        self.log_evidence -= np.linalg.slogdet(self.blocks / (2 * np.pi))[1].sum() / 2

        prior = model.noise_variance
        self.is_free = not isinstance(prior, float)
        if self.is_free:
            density = (lambda x: -jnp.log(x)) if prior == "jeffreys" else prior.log_prob
            first = jax.grad(density)
            terms = jax.jit(lambda x: jnp.array([density(x), first(x), jax.grad(first)(x)]))
            totals = np.array(terms(noise)) + np.array([0, slope[-1], curvature[-1, -1]])
            self.noise_slope, self.noise_curvature = totals[1], -totals[2]
            self.log_evidence += totals[0] - np.log(self.noise_curvature / (2 * np.pi)) / 2


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (StPCA(2, FIXED), simulated()),
        (StPCA(2, FIXED, noise_variance="jeffreys", center=False), simulated(n=30)),
        (StPCA(2, Independent(signal_variance=2.0), noise_variance=0.3), simulated()),
        (StPCA(2, FIXED, noise_variance=dist.InverseGamma(3.0, 2.0)), simulated()),
        (StPCA(2, FIXED, noise_variance=40.0), simulated()),
    ],
    ids=["default", "tall", "fixed-noise", "inverse-gamma", "no-signal"],
)
def test_mode_evidence_and_draws_match_autodiff(model, data):
    found = approximate(model, data, draws=20_000)
    loadings, values = point(found)
    dense, noise = Dense(model, data, loadings, values), values["noise_variance"]
    assert found.problems == []
    assert_allclose(dense.slope, 0, atol=1e-6)
    assert_allclose(found.log_evidence, dense.log_evidence, rtol=0, atol=1e-6)
    gram = loadings @ loadings.T
    assert_allclose(gram, np.diag(np.sort(np.diag(gram))[::-1]), atol=1e-12)
    inner = gram + noise * np.eye(len(gram))
    assert_allclose(found.mode.scores[0] @ inner, dense.rows @ loadings.T, atol=1e-10)

    draws, _, noises = drawn(found)
    covariance = block_diag(*np.linalg.inv(dense.blocks))
    assert_gaussian(draws.reshape(len(draws), -1), loadings.ravel(), covariance)
    if dense.is_free:
        assert_allclose(dense.noise_slope, 0, atol=1e-5)
        assert_gaussian(noises[:, None], noise, np.array([[1 / dense.noise_curvature]]))
    else:
        assert np.all(noises == model.noise_variance)


def test_scores_follow_their_conditional_and_every_draw_is_made_once():
    data = simulated()
    found = approximate(StPCA(2, FIXED, center=False), data, draws=5001)
    assert np.concatenate([job.indices for job in found.jobs]).tolist() == list(range(5001))
    loadings, scores, noise = drawn(found)
    inner = loadings @ loadings.mT + noise[:, None, None] * np.eye(2)
    residual = scores - data @ loadings.mT @ np.linalg.inv(inner)
    whitened = residual @ np.linalg.cholesky(inner / noise[:, None, None])
    assert_gaussian(whitened.reshape(5001, -1), 0.0, np.eye(16))


def test_the_noise_variance_stays_positive_when_its_gaussian_is_wide():
    found = approximate(StPCA(1, FIXED), simulated(n=3, d=2, rank=1), draws=2000)
    noise = drawn(found)[2]
    assert noise.std() > point(found)[1]["noise_variance"] / 3
    assert noise.min() > 1e-100


def test_tuning_ends_where_the_evidence_at_the_map_has_no_gradient():
    model, data = StPCA(2, SquaredExponential(), noise_variance=0.25), simulated(n=20)
    found = approximate(model, data)
    loadings, values = point(found)
    assert found.problems == []
    assert values["nugget"] > 1e-3
    for name in ("signal_variance", "length", "nugget"):
        up, down = (
            Dense(model, data, loadings, values | {name: values[name] * np.exp(step)}).log_evidence
            for step in (1e-4, -1e-4)
        )
        assert abs(up - down) / 2e-4 < 0.01


def test_a_singular_kernel_is_the_limit_of_a_small_nugget():
    singular, near = (
        approximate(
            StPCA(2, SquaredExponential(signal_variance=1.0, length=8.0, nugget=nugget)),
            simulated(n=30, d=24),
            draws=50,
        )
        for nugget in (0.0, 1e-11)
    )
    assert singular.problems == []
    assert_allclose(singular.log_evidence, near.log_evidence, rtol=0, atol=1e-5)
    assert_allclose(drawn(singular)[0], drawn(near)[0], atol=1e-3)


def test_the_state_space_solver_gives_the_dense_result(monkeypatch):
    model, data = StPCA(2, FIXED), simulated()
    dense = approximate(model, data, draws=10_000)
    built = Mock(wraps=choice.StateSpace)
    monkeypatch.setattr(choice, "StateSpace", built)
    monkeypatch.setattr(choice, "QUICK_SIDE", 0)
    monkeypatch.setattr(choice, "MAX_SIDE", 0)
    filtered = approximate(model, data, draws=10_000)
    assert built.called
    assert_allclose(filtered.log_evidence, dense.log_evidence, rtol=0, atol=1e-6)
    assert_allclose(filtered.mode.loadings, dense.mode.loadings, atol=1e-6)
    assert_allclose(drawn(filtered)[0].std(0), drawn(dense)[0].std(0), rtol=0.05)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_units_change_only_the_units(unit):
    data = simulated(n=15, d=40)
    loadings, values = point(approximate(StPCA(2), data, np.arange(40.0)))
    scaled, others = point(approximate(StPCA(2), unit * data, np.arange(40.0) / unit))
    assert_allclose(scaled / unit, loadings, atol=1e-4)
    assert_allclose(others["length"] * unit, values["length"], rtol=1e-3)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("kernel", "rank"), [(Matern(), 0), (RationalQuadratic(), 2)])
def test_tuning_converges_with_too_many_components(kernel, rank, seed):
    assert approximate(StPCA(4, kernel), simulated(20, 50, rank, seed)).problems == []


def test_tuning_respects_the_range_of_a_prior():
    kernel = Matern(length=dist.Uniform(0.5, 1.0), nugget=dist.Uniform(0.5, 0.6))
    values = point(approximate(StPCA(2, kernel), simulated(n=15, d=40)))[1]
    assert 0.5 <= values["length"] <= 1.0
    assert 0.5 <= values["nugget"] <= 0.6


def test_unfinished_tuning_is_reported(monkeypatch):
    monkeypatch.setattr(tuning, "MAX_ROUNDS", 1)
    (problem,) = approximate(StPCA(2), simulated()).problems
    assert "no fixed point" in problem


def test_a_point_that_is_no_maximum_is_reported(monkeypatch):
    # W = 0 is a saddle, which EM never leaves.
    saddle = em.Estimate(np.zeros((2, 12)), np.zeros((2, 12)), 0.3)
    monkeypatch.setattr(em.Maximiser, "fit", lambda *_: saddle)
    found = approximate(StPCA(2, FIXED), simulated(), draws=10)
    assert "EM did not reach the MAP" in found.problems[0]
    assert "component 0, 1 is not positive definite" in found.problems[1]
    assert np.isfinite(found.log_evidence)
    assert np.isfinite(drawn(found)[0]).all()


def test_a_vanished_column_has_a_singular_block_and_is_reported():
    model, data = StPCA(2, FIXED, noise_variance=4.0), simulated(rank=1)
    found = approximate(model, data)
    assert abs(np.linalg.eigvalsh(Dense(model, data, *point(found)).blocks[1])[0]) < 1e-7
    (problem,) = found.problems
    assert "component 1 is not positive definite" in problem


def test_a_noise_variance_at_the_edge_of_its_prior_is_reported():
    model = StPCA(2, FIXED, noise_variance=dist.Uniform(2.0, 3.0))
    found = approximate(model, simulated(), draws=100)
    assert "no peak inside" in found.problems[-1]
    assert np.all(np.abs(drawn(found)[2] - 2.5) <= 0.5)


def test_a_kernel_that_is_no_covariance_is_refused():
    box = Custom(lambda a, b: 1.0 * (jnp.abs(a - b) < 2.5), signal_variance=1.0, nugget=0.01)
    with pytest.raises(InputError, match="raise the nugget"):
        approximate(StPCA(2, box), simulated())


def radial_melkumyan_ramos(a, b, support_1, support_2):
    z = jnp.hypot((a[0] - b[0]) / support_1, (a[1] - b[1]) / support_2)
    angle = 2 * jnp.pi * z
    return jnp.where(z < 1, (2 + jnp.cos(angle)) * (1 - z) / 3 + jnp.sin(angle) / (2 * jnp.pi), 0)


KERNELS = {
    "grid1d_se": SquaredExponential,
    "grid2d_rq": RationalQuadratic,
    "scattered_mr": lambda **values: Custom(radial_melkumyan_ramos, **values),
    "benchmark": SquaredExponential,
}
CASES = ["grid1d_se", "grid2d_rq", "scattered_mr"]


def renamed(values):
    return {name.removesuffix("_scale"): value for name, value in values.items()}


def thesis(shared, case, fixed=False, draws=0):
    """A reference case, and its approximation under the thesis's model."""
    stem = shared / "reference" / f"stpca_{case}"
    reference = json.loads(stem.with_suffix(".json").read_text())
    data, locations = (np.loadtxt(f"{stem}_{n}.csv", delimiter=",") for n in ("X", "locations"))
    kernel = KERNELS[case](**renamed(reference["inputs"]["hyperparameters"]) if fixed else {})
    model = StPCA(reference["inputs"]["k"], kernel, center=False, noise_variance="jeffreys")
    return reference, approximate(model, data - data.mean(0), locations, draws)


@pytest.mark.parametrize("case", CASES)
def test_the_reference_map(shared, case):
    reference, found = thesis(shared, case, fixed=True, draws=10_000)
    expected, (loadings, values) = reference["confirmed"]["map"], point(found)
    signs = np.sign(loadings[:, 0])
    assert found.problems == []
    assert_allclose(loadings.T * signs, expected["W"], rtol=0, atol=1e-5)
    assert_allclose(found.mode.scores[0] * signs, expected["latent_means"], rtol=0, atol=1e-5)
    assert_allclose(values["noise_variance"], expected["sigma2"], rtol=1e-7)
    assert_allclose(found.log_evidence, expected["log_evidence"], rtol=0, atol=1e-4)
    draws, _, noise = drawn(found)
    assert_allclose(draws[:, 0].std(0), expected["block_posterior_sd_w1"], rtol=0.04)
    assert_allclose(noise.std(), expected["H_sigma2"] ** -0.5, rtol=0.04)


@pytest.mark.parametrize("case", CASES)
def test_the_reference_fixed_point(shared, case):
    reference, found = thesis(shared, case)
    expected, values = reference["python_only"]["alternation_fixed_point"], point(found)[1]
    assert found.problems == []
    for name, value in renamed(expected["hyperparameters"]).items():
        assert values[name] == pytest.approx(value, rel=0.01)
    assert found.log_evidence == pytest.approx(expected["log_evidence"], abs=0.01)


def test_the_benchmark_converges_to_the_true_length(shared):
    reference, found = thesis(shared, "benchmark")
    truth = reference["inputs"]["generating"]["length_scale"]
    assert found.problems == []
    assert point(found)[1]["length"] == pytest.approx(truth, rel=0.1)
