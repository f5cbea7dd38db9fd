"""What is done differently for large data, against the plain way."""

import jax
import numpy as np
import pytest

from bayes_stpca._progress import Progress
from bayes_stpca._runtime import numerics
from bayes_stpca.solvers import base, spectral
from bayes_stpca.solvers.base import Variances
from bayes_stpca.solvers.direct import Rows, direct_forms
from bayes_stpca.solvers.spectral import Spectral
from bayes_stpca.solvers.table import FormsTable, Window, tabulate, tau_coordinate

LINE = np.arange(400.0)


def solver(log_length):
    z = np.sqrt(3) * np.abs(LINE[:, None] - LINE) / np.exp(log_length)
    return Spectral.dense((1 + z) * np.exp(-z))


def test_binned_forms(monkeypatch):
    rows, taus = np.random.default_rng(0).normal(size=(3, 400)), np.geomspace(1e-3, 1e7, 25)
    plain = solver(3).forms(rows, taus)[1]
    monkeypatch.setattr(spectral, "_LARGE", 0)
    binned = solver(3).forms(rows, taus)[1]
    assert 0 < (np.abs(binned - plain) / np.abs(plain).max((1, 2), keepdims=True)).max() < 1e-9


@pytest.mark.parametrize("unit", [1e-40, 1.0, 1e40])
def test_draws_in_single_precision(monkeypatch, unit):
    rows = np.sqrt(unit) * np.random.default_rng(0).normal(size=(3, 400))
    arguments = (
        np.eye(3),
        np.full((3, 1), 1e3),
        Variances(*np.multiply.outer([unit, 0, unit, 0], np.ones((3, 1)))),
    )
    plain = solver(3).smoother(rows)(*arguments, np.random.default_rng(1))
    monkeypatch.setattr(spectral, "_LARGE", 0)
    single = solver(3).smoother(rows)(*arguments, np.random.default_rng(1))
    assert 0 < np.abs(single - plain).max() < 1e-5 * plain.std()


@pytest.mark.parametrize("ratio", np.exp(base._LOG_TAU_STEP * np.array([-0.5, 0.1, 0.5])))
def test_a_factorisation_serves_the_nearby_taus(ratio):
    eigenvalues, ones = np.geomspace(1e-6, 1e6, 200), np.ones((1, 200))
    diagonal = Spectral(eigenvalues, Spectral.identity(200).basis)
    moved = base._moved(diagonal.shifted(2.0), ones, np.array([[ratio]]))
    error = np.abs(moved - 1 / (1 + 2 * ratio * eigenvalues)).max()
    assert error < 0.005 * (2 * np.log(ratio) / base._LOG_TAU_STEP) ** 2


def test_a_table_with_many_rows_keeps_its_small_terms_in_single_precision():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(50, 400))
    rows[0] += 300 * solver(2).draw(rng, 1)[0]
    directions = rng.normal(size=(20, 50, 2)) * np.array([[1e-3, 0.14]]) + np.eye(50, 2) * [1, 0]
    window, taus = Window.over(np.array([1.8, 6.0]), np.array([2.2, 16.0])), np.array([1e4, 3.0])
    assert window.low[1] < tau_coordinate(taus, 400).min()
    with numerics():
        table = tabulate(
            lambda shape: solver(shape[0]), rows, window, directions, 1.0, Progress(False), k=2
        )[0]
        fast = jax.jit(FormsTable.forms)(table, np.array([2.07]), taus, directions[0], 1.0)
    h, g = solver(2.07).forms(rows, taus)
    assert [part.edge.dtype for part in table.terms] == [np.float64, np.float32]
    np.testing.assert_allclose(fast.logdet, h, atol=3e-3)
    plain = [u @ matrix @ u for u, matrix in zip(directions[0].T, g, strict=True)]
    np.testing.assert_allclose(fast.quadratics, plain, atol=3e-3)


def test_very_many_features_get_more_nodes():
    box = np.array([0.3, 3.3, 0.0]), np.array([0.6, 3.6, 20.0])
    few, some, many = (np.array(Window.over(*box, d).nodes) for d in (100, 26_112, 261_120))
    assert (few == some).all()
    assert (some < many).all()


def test_a_moved_window_keeps_only_a_refinement():
    wide = Window.over(np.array([0.0, 2.0]), np.array([3.0, 16.0]))
    low, high = np.array([2.0, 4.0]), np.array([2.5, 9.0])
    fresh = Window.over(low, high)
    assert wide.moved(low, high).nodes == fresh.nodes < wide.nodes

    refined = wide._replace(nodes=(99, wide.nodes[1]), tolerance=wide.tolerance / 10)
    moved = refined.moved(low, high)
    assert (moved.nodes, moved.tolerance) == ((99, fresh.nodes[1]), refined.tolerance)
    np.testing.assert_array_equal([moved.low, moved.high], [low, high])


def test_a_table_for_a_few_places_is_smaller_and_exact_only_there():
    rng = np.random.default_rng(0)
    rows, directions = rng.normal(size=(50, 400)), rng.normal(size=(20, 50, 2)) / np.sqrt(50)
    window, taus = Window.over(np.array([1.0, 4.0]), np.array([3.0, 14.0])), np.array([1.0, 3.0])
    centres = np.column_stack([[2.0, 2.0], tau_coordinate(taus, 400)])
    places = centres + 0.1 * rng.normal(size=(64, 2, 2))

    def error(table, log_length, taus):
        fast = jax.jit(FormsTable.forms)(table, np.array([log_length]), taus, directions[0], 1.0)
        g = solver(log_length).forms(rows, taus)[1]
        plain = np.einsum("ni,inm,mi->i", directions[0], g, directions[0])
        return np.abs(fast.quadratics - plain).max()

    with numerics():
        whole, focused = (
            tabulate(
                lambda shape: solver(shape[0]),
                rows,
                window,
                directions,
                1.0,
                Progress(False),
                at,
                k=2,
            )[0]
            for at in (None, places)
        )
        assert error(focused, 2.1, 1.1 * taus) < 3e-3
        assert error(whole, 1.2, 300 * taus) < 3e-3 < error(focused, 1.2, 300 * taus)
    ranks = [sum(len(part.bulk) for part in table.terms) for table in (whole, focused)]
    assert ranks[1] < ranks[0] / 2


@pytest.mark.parametrize("unit", [1e-30, 1.0, 1e25])
def test_faint_rows_in_single_precision_keep_the_likelihood(unit):
    """The faint rows are nearly as strong as they may be, and the components visit them all."""
    rng, k, sides = np.random.default_rng(0), 2, (40, 30)
    rows = unit * rng.normal(size=(200, 1200)) * np.repeat([1e4, 27], [k, 200 - k])[:, None]
    directions = np.linalg.qr(rng.normal(size=(200, k)))[0]
    factors = [np.exp(-np.abs(LINE[:side, None] - LINE[:side]) / 5) for side in sides]
    # As in the posterior, each τ is the variance along its direction over the noise's.
    compact, taus = Rows.of(rows, k, unit**2), (directions.T @ rows).var(1) / unit**2
    assert compact.faint.shape == (200 - k, 1200)
    with numerics():
        fast = direct_forms(factors, compact, rows, taus, directions, np.ones(1), k).quadratics
    plain = Spectral.dense(np.kron(*factors)).diagonal_forms(directions.T @ rows, taus)[1]
    np.testing.assert_allclose(np.array(fast) / unit**2, np.diag(plain) / unit**2, 0, 1e-3)


@pytest.mark.parametrize("side", [40, 41])
def test_the_direct_formula_by_halves_has_the_same_value_and_slope(side):
    rng, offsets = np.random.default_rng(0), np.abs(LINE[:side, None] - LINE[:side])
    rows, directions = rng.normal(size=(5, 2 * side)), np.eye(5, 2)

    def total(length, mirrored):
        factors, taus = [jax.numpy.exp(-offsets / length), np.eye(2)], np.array([30.0, 4.0, 0.5])
        forms = direct_forms(
            factors, Rows.of(rows, 2, 1.0), rows, taus, directions, np.ones(1), 2, mirrored
        )
        return forms.logdet.sum() + forms.quadratics.sum() + forms.rest

    at = jax.jit(jax.value_and_grad(total), static_argnums=1)
    np.testing.assert_allclose(at(6.0, (0,)), at(6.0, ()), rtol=1e-10)


def test_rows_far_above_the_noise_stay_in_double_precision():
    rows = np.random.default_rng(0).normal(size=(200, 1200))
    assert not Rows.of(rows, 2, 1e-4).faint.size
