"""The blocked sampler's formulas against dense algebra, and its steps against plain sampling."""

import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.linalg
import scipy.special
import scipy.stats
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import bayes_stpca as bs
from bayes_stpca._runtime import numerics
from bayes_stpca.inference.gibbs import pinned
from bayes_stpca.inference.gibbs.chain import Shared
from bayes_stpca.inference.gibbs.collapsed import Directions
from bayes_stpca.inference.gibbs.gaps import Hidden, Reference
from bayes_stpca.inference.gibbs.grids import ChainData
from bayes_stpca.inference.gibbs.levels import (
    Lattice,
    Quadratic,
    lattice_errors,
    rounded_steps,
    trade_noises,
)
from bayes_stpca.inference.gibbs.loadings import Coefficients
from bayes_stpca.inference.gibbs.state import State
from bayes_stpca.inference.gibbs.steps import INDEPENDENT, Relaxation, accepts
from bayes_stpca.solvers.spectral import Spectral
from bayes_stpca.targets.stpca.likelihood import Problem

OPTIONS = st.fixed_dictionaries(
    {
        "n_components": st.integers(0, 2),
        "smooth_noise": st.booleans(),
        "by": st.sampled_from([None, "sensor"]),
        "adjust": st.sampled_from([(), ("age",)]),
    }
)
few = settings(max_examples=10)


class Point:
    """A random state of a small problem."""

    def __init__(self, options, seed=0, gap=np.s_[:0]):
        self.rng = np.random.default_rng(seed)
        coords = {"sensor": ["a", "b"], "t": [0.0, 1, 2.5], "age": ("sample", self.rng.random(7))}
        data = xr.DataArray(self.rng.normal(size=(7, 2, 3)), coords, ("sample", "sensor", "t"))
        data[gap] = np.nan
        self.problem = Problem.of(*bs.StPCA(**options, robust=True).prepare(data))
        self.shared = Shared.of(self.problem)
        x = self.problem.parameters.centre + self.rng.normal(size=len(self.problem.parameters))
        self.state = State(x, self.rng.normal(size=(7, self.problem.k)), self.rng.normal(size=7))
        self.nodes = [tuple(x[block.shape]) for block in self.problem.blocks]
        self.variances = self.shared.hyper.variances(x)[0]

    def directions(self):
        return Directions(ChainData(self.shared.grids), self.state.scores, self.state.weights)

    def collapsed(self):
        return self.directions().at(self.nodes)

    def dense_log_likelihood(self):
        observations = self.problem.observations
        to_rows = observations.design.to_rows
        scores = to_rows(self.state.scores)
        scales = to_rows(to_rows(np.diag(1 / self.state.weights)).T)
        total = 0.0
        for block in self.problem.blocks:
            v = block.variances(self.state.x)
            correlation = block.correlation(self.state.x[block.shape])
            identity = np.eye(len(block.sites))
            r = correlation.matrix(block.sites) if correlation else identity
            covariance = np.kron(scores @ scores.T, v.signal * r + v.nugget * identity)
            covariance += np.kron(scales, v.smooth * r + v.noise * identity)
            rows = observations.rows[:, block.positions].ravel()
            total += scipy.stats.multivariate_normal(cov=covariance).logpdf(rows)
        constant = rows.size * len(self.problem.blocks) * np.log(2 * np.pi)
        return total, (constant + 6 * np.linalg.slogdet(scales)[1]) / 2


@few
@given(OPTIONS, st.integers(0, 100))
def test_the_collapsed_likelihood_is_the_dense_one(options, seed):
    point = Point(options, seed)
    dense, left_out = point.dense_log_likelihood()
    fast = point.collapsed().log_likelihoods(point.variances).sum()
    assert fast - left_out == pytest.approx(dense, rel=1e-9)


@few
@given(OPTIONS, st.sampled_from([None, 0.3]))
def test_the_gradient_is_the_slope_of_the_height(options, noise_variance):
    point = Point(options | {"noise_variance": noise_variance})
    hyper = point.shared.hyper
    collapsed = point.collapsed()
    steps = 1e-5 * point.rng.normal(size=hyper.is_free.shape)
    above, below, here = (
        Quadratic.at(hyper.moved(point.state.x, sign * steps), collapsed, hyper)
        for sign in (1, -1, 0)
    )
    expected = 2 * (here.gradients * steps).sum(1)
    np.testing.assert_allclose(above.heights - below.heights, expected, rtol=1e-5, atol=1e-12)


@few
@given(OPTIONS, st.integers(0, 6))
def test_a_left_out_sample_gives_the_likelihood_of_its_scale(options, sample):
    point = Point(options)
    squares, doubts = point.directions().left_out(
        sample, point.nodes, point.collapsed(), point.variances
    )
    differences = []
    for log_scale in (-3.0, 2.0):
        point.state.log_scales[sample] = log_scale
        totals = doubts + np.exp(log_scale)
        fast = -(np.log(totals) + squares / totals).sum() / 2
        differences.append(point.dense_log_likelihood()[0] - fast)
    assert differences[0] == pytest.approx(differences[1], abs=1e-7)


@few
@given(OPTIONS, st.integers(0, 6))
def test_reweighting_a_sample_gives_what_a_new_pass_gives(options, sample):
    point = Point(options)
    before = point.directions()
    point.state.log_scales[sample] -= 3
    updated = before.reweighted(sample, point.state.weights, point.nodes).at(point.nodes)
    np.testing.assert_allclose(updated.rest, point.collapsed().rest)
    np.testing.assert_allclose(updated.along, point.collapsed().along)


@few
@given(OPTIONS)
def test_coefficients_give_back_their_residuals(options):
    point = Point(options)
    collapsed = point.collapsed()
    white = point.rng.normal(size=(len(collapsed.along) + len(collapsed.coefficients), 6))
    drawn = Coefficients.of(white, point.state, collapsed, point.variances, point.nodes)
    back = drawn.residuals(point.state, collapsed, point.variances)
    np.testing.assert_allclose(back, white, atol=1e-7)


def test_any_prior_is_read_as_the_other_methods_read_it():
    kernel = bs.kernels.Matern(signal_variance=dist.Uniform(0.5, 3.0), length=dist.Exponential(1.0))
    with numerics():
        point = Point({"n_components": 1, "kernel": kernel, "noise_variance": dist.HalfNormal(1.0)})
        parameters = point.problem.parameters
        hyper = point.shared.hyper
        points = parameters.centre + 2 * point.rng.normal(size=(3, len(parameters)))
        gaps = [hyper.log_prior(x) - float(parameters.log_prior(x)) for x in points]
    assert np.ptp(gaps) < 1e-3
    variances, slopes = hyper.variances(points[0])
    np.testing.assert_allclose(variances[0], np.ravel(point.problem.blocks[0].variances(points[0])))
    moved = hyper.variances(points[0] + 1e-7)[0]
    np.testing.assert_allclose((moved - variances) / 1e-7, slopes, rtol=1e-5)


def test_trading_the_noises_samples_their_ratio_and_keeps_their_sum():
    point = Point({"n_components": 1, "smooth_noise": True})
    collapsed = point.collapsed()
    hyper = point.shared.hyper
    pair = hyper.parameters.index(["noise_variance", "smooth_noise_variance"])
    total = np.exp(point.state.x[pair]).sum()
    ratios = np.linspace(-25, 25, 501)
    heights = []
    for ratio in ratios:
        x = point.state.x.copy()
        x[pair] = np.log(total * scipy.special.softmax([0.0, ratio]))
        heights.append(Quadratic.at(x, collapsed, hyper).heights[0])
    weights = scipy.special.softmax(heights)
    mean = weights @ ratios
    sd = np.sqrt(weights @ (ratios - mean) ** 2)

    drawn = np.empty((2000, 2))
    for row in drawn:
        trade_noises(point.state, collapsed, hyper, point.rng)
        row[:] = point.state.x[pair]
    np.testing.assert_allclose(np.exp(drawn).sum(1), total)
    assert abs(np.diff(drawn).mean() - mean) < 0.1 * sd
    assert np.diff(drawn).std() == pytest.approx(sd, rel=0.1)


@pytest.mark.parametrize("is_smooth", [False, True])
def test_a_pinned_sample_is_drawn_as_if_its_gap_were_integrated_out(is_smooth, monkeypatch):
    monkeypatch.setattr(pinned, "_PINNED_SHARE", 0.0)
    options = {"n_components": 2, "by": "sensor", "effects": ["age"], "unequal_components": True}
    point = Point(options | {"smooth_noise": is_smooth}, gap=np.s_[3, 1, 1:])
    shared, state, nodes = point.shared, point.state, point.nodes
    white = point.rng.normal(size=(3, 6))
    coefficients = Coefficients.of(white, state, point.collapsed(), point.variances, nodes)
    shared.cells.refer_to(nodes, coefficients.noise, np.zeros((0, 6)))
    shared.pinned.find(shared.cells.missing(), state, coefficients, nodes)
    assert shared.pinned.samples.tolist() == [3]

    to_features = shared.grids.restore(np.eye(6), nodes) if is_smooth else np.eye(6)
    by_feature = coefficients.values @ to_features
    covariance = to_features.T * coefficients.noise @ to_features / state.weights[3]
    likelihood = scipy.stats.multivariate_normal(cov=covariance[:4, :4])
    data = ChainData(shared.grids)

    def residuals(scores):
        return np.hstack(data.values)[3] - np.r_[scores, shared.grids.columns[3]] @ by_feature

    def innovations():
        return np.linalg.solve(covariance, residuals(state.scores[3]))[4:]

    def log_density(scores):
        others = State(state.x, state.scores.copy(), state.log_scales)
        others.scores[3] = scores
        return shared.law.log_density(others) + likelihood.logpdf(residuals(scores)[:4])

    before = innovations()
    drawn = np.empty((2000, 2))
    for row in drawn:
        shared.pinned.redraw(state, data, coefficients, nodes, point.rng)
        row[:] = state.scores[3]
    np.testing.assert_allclose(innovations(), before)

    axes = np.linspace(-8, 8, 41)[:, None] * drawn.std(0) + drawn.mean(0)
    grid = np.stack(np.meshgrid(*axes.T), -1).reshape(-1, 2)
    weights = scipy.special.softmax([log_density(scores) for scores in grid])
    right = np.cov(grid.T, aweights=weights, ddof=0)
    sds = np.sqrt(right.diagonal())
    assert np.abs((drawn.mean(0) - weights @ grid) / sds).max() < 0.1
    assert np.abs((np.cov(drawn.T) - right) / np.outer(sds, sds)).max() < 0.15


def test_a_probe_measures_the_curvature_that_gives_the_lattice_its_error():
    point = Point({"n_components": 2, "smooth_noise": True})
    lattice = Lattice(point.shared.hyper, np.array([[2.0**-8]]))
    x = lattice.snapped(point.state.x)
    parameters = point.problem.parameters
    at = parameters.names.index("length")
    heights = []
    for shift in (-0.01, 0.0, 0.01):
        point.state.x = x + shift * np.eye(len(x))[at]
        heights.append(point.dense_log_likelihood()[0] + parameters.rough_log_prior(point.state.x))
    curvature = lattice.probe(x, point.directions(), 0.0)
    assert curvature.item() == pytest.approx(-np.diff(heights, 2).item() / 0.01**2, rel=1e-2)
    # The divergence of a stepped standard normal, by quadrature.
    z = np.arange(-8, 8, 1e-3) + 5e-4
    stepped = scipy.stats.norm.pdf(np.round(z / 0.5) * 0.5)
    divergence = scipy.stats.entropy(stepped, scipy.stats.norm.pdf(z))
    assert lattice_errors(1.0, 0.5) == pytest.approx(divergence, rel=0.02)


@given(st.floats(1e-9, 10.0))
def test_a_step_is_rounded_down_by_less_than_a_third(longest):
    assert longest * 2 / 3 <= rounded_steps(np.array(longest)) <= longest


@pytest.mark.parametrize("relaxation", [INDEPENDENT, Relaxation(-0.6)])
@pytest.mark.parametrize("floor", [-3.0, 0.5, 40.0])
def test_a_step_keeps_a_truncated_normal(relaxation, floor):
    rng = np.random.default_rng(0)
    law = scipy.stats.truncnorm(floor, np.inf)
    before = law.rvs(4000, random_state=rng)
    after = relaxation.step_above(before, np.full(4000, floor), rng)
    assert scipy.stats.kstest(after, law.cdf).pvalue > 1e-3
    assert scipy.stats.spearmanr(before, after)[0] == pytest.approx(relaxation.kept, abs=0.06)


@pytest.mark.parametrize("is_censored", [False, True])
def test_a_wrong_reference_is_corrected_to_the_true_distribution(is_censored):
    rng = np.random.default_rng(0)
    count = 3000
    correlation = scipy.linalg.toeplitz(np.exp(-((np.arange(6) / 2.5) ** 2)))
    spectrum = Spectral.dense(correlation)
    variances = spectrum.eigenvalues + 0.05
    is_hidden = np.array([0, 1, 1, 1, 0, 1], dtype=bool)
    sides = np.array([0, 1, 1, 1, 0, -1.0])
    given = np.array([0.5, 0.6, 0.6, 0.6, 0.3, 0.0])

    precision = np.linalg.inv(2 * (correlation + 0.05 * np.eye(6)))
    covariance = np.linalg.inv(precision[np.ix_(is_hidden, is_hidden)])
    mean = -covariance @ precision[np.ix_(is_hidden, ~is_hidden)] @ given[~is_hidden]
    right = rng.multivariate_normal(mean, covariance, 200_000)
    if is_censored:
        right = right[(sides[is_hidden] * (right - given[is_hidden]) > 0).all(1)]

    pattern, all_sides, rows = (np.tile(row, (count, 1)) for row in (is_hidden, sides, given))
    hidden = Hidden.of(pattern, all_sides, rows.copy()) if is_censored else Hidden.of(pattern)
    reference = Reference(hidden, spectrum.basis, 3 * (spectrum.eigenvalues[None] + 0.2))
    scales = np.full(count, 2.0)
    for _ in range(60):
        proposal = rows.copy()
        proposal[pattern], rises = reference.propose(
            rows, hidden.limits, variances, scales, Relaxation(-0.6), rng
        )
        before, after = (((r @ precision) * r).sum(1) / 2 for r in (rows, proposal))
        rows = np.where(accepts(before - after + rises, rng)[:, None], proposal, rows)
    drawn = rows[:, is_hidden]
    assert np.abs((drawn.mean(0) - right.mean(0)) / right.std(0)).max() < 0.08
    np.testing.assert_allclose(drawn.std(0), right.std(0), rtol=0.06)
    np.testing.assert_allclose(np.corrcoef(drawn.T), np.corrcoef(right.T), atol=0.06)
