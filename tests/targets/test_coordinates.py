"""The chart, the rotation and the sparse prior's normaliser."""

import jax
import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

from bayes_stpca import kernels
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import numerics
from bayes_stpca.data.features import labelled
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.draws import Draws
from bayes_stpca.models.priors import Parameters
from bayes_stpca.models.spstpca.normaliser import Normaliser
from bayes_stpca.models.spstpca.prior import Column, smoothed_l1
from bayes_stpca.solvers.choice import spectral_for
from bayes_stpca.solvers.spectral import Spectral
from bayes_stpca.targets.charts.chart import (
    Chart,
    Frame,
    frame_from,
    leading_axes,
    rotations,
    row_basis,
)
from bayes_stpca.targets.charts.coordinates import ChartedScores, Coordinates
from bayes_stpca.targets.charts.stretch import Stretch
from bayes_stpca.targets.spstpca import rotation

seeds = st.integers(0, 2**32 - 1)


def charted(rng, n, d, k, anchors):
    basis = row_basis(rng.normal(size=(n, d)), k)
    frame = Frame(basis, np.ones(k), np.ones((k, basis.shape[1])))
    chart = Chart.of(*basis.shape, k, anchors)
    if 0 < anchors < k:
        strengths = frame.strengths + np.eye(*frame.strengths.shape) * rng.uniform(2, 20, (k, 1))
        chart = chart._replace(stretch=Stretch.of(strengths, frame.norms, n, anchors))
    coordinates = Coordinates(Parameters.of({}), chart, None, None, None, 0.0)
    return ChartedScores(coordinates, np.zeros(0), frame, anchors)


@given(seeds, st.integers(5, 12), st.integers(4, 8), st.integers(1, 3), st.integers(0, 3))
def test_the_chart_loses_only_what_the_data_cannot_see(seed, n, d, k, anchors):
    rng = np.random.default_rng(seed)
    chart, scores = charted(rng, n, d, k, min(anchors, k)), rng.normal(size=(3, n, k))
    points, turns = chart.locate_scores(Draws({}, scores, None), rng)
    again, turned = chart.to_rows(chart.chart.scores(points), rng), scores @ turns
    np.testing.assert_allclose(again.mT @ again, turned.mT @ turned, atol=1e-7)
    np.testing.assert_allclose(chart.frame.basis.T @ again, chart.frame.basis.T @ turned, atol=1e-7)


@pytest.mark.parametrize(
    ("n", "d", "anchors"), [(5, 9, 0), (5, 9, 1), (5, 9, 2), (9, 3, 1), (9, 3, 2)]
)
def test_located_normal_scores_have_the_chart_s_density(n, d, anchors):
    """Under the right density, the gradient of its log has mean zero and E[z · gradient] = −1."""
    rng = np.random.default_rng(0)
    chart = charted(rng, n, d, 2, anchors)
    points = chart.locate(Draws({}, rng.normal(size=(20_000, n, 2)), None), rng)
    with numerics():
        slope = jax.grad(
            lambda z: (
                chart.chart.log_jacobian(z, None)
                - (chart.chart.scores(z, jax.numpy) ** 2).sum() / 2
            )
        )
        gradients = np.asarray(jax.jit(jax.vmap(slope))(points))
    # B has Cauchy tails, so the field is bounded: tanh z, whose derivative is 1 − tanh² z.
    for terms in (gradients, np.tanh(points) * gradients + 1 - np.tanh(points) ** 2):
        assert np.all(np.abs(terms.mean(0)) < 4.5 * terms.std(0) / np.sqrt(len(terms)))


@given(seeds, st.integers(1, 3), st.sampled_from([None, 6]))
@settings(max_examples=6)
def test_the_stretch_adds_its_own_jacobian(seed, anchors, freedom):
    rng = np.random.default_rng(seed)
    stretch = charted(rng, 7, 9, 4, anchors).chart.stretch
    plain = Chart.of(7, 7, 4, anchors, freedom)
    chart, x = plain._replace(stretch=stretch), rng.normal(0, 0.5, plain.size)
    in_b = np.flatnonzero(~plain.is_anchor & ~stretch.is_weak)

    def log_volume(chart):
        # The scores are linear in B, so a difference is their derivative.
        moved = chart.scores(x + np.eye(len(x))[plain.first + in_b]) - chart.scores(x)
        return np.linalg.slogdet(moved.reshape(len(in_b), -1)[:, in_b])[1]

    with numerics():
        added = float(np.subtract(*(c.log_jacobian(x, c.scores(x)) for c in (chart, plain))))
    assert added == pytest.approx(log_volume(chart) - log_volume(plain), abs=1e-9)
    assert added > 0.01


@pytest.mark.parametrize("k", [1, 2, 3])
def test_the_rotation_s_weight_integrates_to_one(k):
    axis = np.linspace(-4, 4, 41)
    count = rotation.angles(k)
    grid = axis[np.indices([41] * count).reshape(count, 41**count).T]
    with numerics():
        logs = np.asarray(jax.jit(jax.vmap(rotation.log_weight))(rotation.cayley(grid, k)))
    assert np.exp(logs).sum() * 0.2**count == pytest.approx(1, abs=2e-3)


def test_uniform_rotations_are_located_with_that_weight():
    rng = np.random.default_rng(0)
    found = rotation.locate(rotations(rng, 4000, 3), rng)
    grid = rng.uniform(-2.5, 2.5, (100_000, 3))
    with numerics():
        weights = np.exp(jax.jit(jax.vmap(rotation.log_weight))(rotation.cayley(grid, 3)))
    assert np.mean(found**2) == pytest.approx(
        np.average((grid**2).mean(1), weights=weights), rel=0.05
    )


def test_the_normaliser_of_a_diagonal_kernel_has_a_closed_form():
    d, log_t = 30, np.array([-12.0, -3, -1, 0, 1, 2.5])
    with numerics():
        normaliser = Normaliser(Column.of(Spectral.identity(d), 0.0)).reaching(3.0)
    closed = d * np.log(scipy.special.erfcx(np.exp(log_t) / np.sqrt(2)))
    errors = np.array([normaliser.error(value) for value in log_t])
    assert np.all(np.abs(normaliser.curve.at(log_t)[0] - closed) < 4 * errors + 1e-3)
    assert errors.max() < 0.05


@pytest.mark.slow
def test_long_runs_sharpen_the_normaliser_and_leave_the_shared_one_alone():
    d, log_t = 2100, 0.3
    with numerics():
        rough = Normaliser(Column.of(Spectral.identity(d), 0.0)).reaching(1.3)
        measured, tolerance = dict(rough._measured), rough.error(log_t) / 2
        sharp = rough.sharpened(log_t, tolerance, Progress(False))
    assert sharp.error(log_t) <= tolerance
    closed = d * np.log(scipy.special.erfcx(np.exp(log_t) / np.sqrt(2)))
    assert abs(sharp.curve.at(log_t)[0] - closed) < 4 * sharp.error(log_t)
    assert rough._measured == measured


def test_the_smoothed_l1_term_has_its_true_value_and_the_slopes_of_hubers_curve():
    def huber(t, w, width):
        return t * jax.numpy.where(abs(w) < width, (w**2 / width + width) / 2, abs(w)).sum()

    at = 3.0, np.linspace(-1, 1, 8), 0.5
    with numerics():
        value, slopes = jax.value_and_grad(smoothed_l1, (0, 1, 2))(*at)
        expected = jax.grad(huber, (0, 1, 2))(*at)
    assert float(value) == pytest.approx(3 * np.abs(at[1]).sum())
    np.testing.assert_allclose(np.hstack(slopes), np.hstack(expected))


@pytest.mark.parametrize("as_if_large", [False, True])
def test_the_normaliser_of_a_smooth_kernel_equals_plain_monte_carlo(as_if_large, monkeypatch):
    if as_if_large:
        monkeypatch.setattr("bayes_stpca.models.spstpca.normaliser._LARGE_BASIS", 0)
        monkeypatch.setattr("bayes_stpca.models.spstpca.prior._MANY", 0)
    line = np.arange(8.0)
    matrix = np.exp(-((line[:, None] - line) ** 2) / 8)
    z = np.random.default_rng(0).multivariate_normal(
        np.zeros(8), matrix + 0.01 * np.eye(8), 400_000
    )
    with numerics():
        curve = Normaliser(Column.of(Spectral.dense(matrix), 0.01)).reaching(1.0).curve
    for t in (0.1, 0.5, 1.5):
        plain = np.log(np.exp(-t * np.abs(z).sum(1)).mean())
        assert curve.at(np.log(t))[0] == pytest.approx(plain, abs=0.03)


@pytest.mark.parametrize("length", [1.0, 30.0])
def test_float32_transforms_keep_the_l1_term_of_a_whole_scan(length):
    scans = np.random.default_rng(1).normal(size=(3, 120, 180))
    sites = Observations.of(labelled(scans), center=False, scale=None).sites
    kernel = kernels.Matern().resolve(sites, 1.0)
    correlation = kernel.correlation(dict.fromkeys(kernel.shape_parameters(), length), sites.names)
    column = Column.of(spectral_for(correlation, sites), 1e-4)
    # Three columns that cost ten nats a loading, which is ten times what the prior expects.
    white = np.random.default_rng(0).normal(size=(3, 21_600))
    coefficients = 12 * white * np.sqrt(column.eigenvalues)
    single, double = (c.basis.restore(coefficients) for c in (column.for_sampling(), column))
    assert single.dtype == np.float64
    assert 0 < abs(np.abs(single).sum() - np.abs(double).sum()) < 0.05


@given(seeds, st.integers(3, 20))
def test_the_contrasts_are_orthonormal_and_ignore_the_mean(seed, n):
    values = np.random.default_rng(seed).normal(size=(n, 4)) + 100
    observations = Observations.of(labelled(values), center=True, scale=None)
    np.testing.assert_allclose(
        observations.design.to_samples(observations.rows), values - values.mean(0), atol=1e-9
    )
    contrasts = observations.design.to_rows(np.eye(n))
    np.testing.assert_allclose(contrasts @ contrasts.T, np.eye(n - 1), atol=1e-12)


@given(st.integers(1, 4), st.integers(0, 1), st.integers(0, 2**31))
def test_the_leading_axes_are_the_frames(k, spare, seed):
    roots = (
        np.random.default_rng(seed).normal(size=(k, 7, 7)) * 10.0 ** np.linspace(2, 0, 7)[:, None]
    )
    gains = roots @ roots.mT - 5 * np.eye(7)
    expected = frame_from(np.eye(7), np.ones(k), gains).basis[:, : k + spare]
    cosines = (leading_axes(gains, k + spare) * expected).sum(0)
    np.testing.assert_allclose(np.abs(cosines), 1, atol=1e-8)
