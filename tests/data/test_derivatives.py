import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import savgol_filter

from bayes_stpca._errors import InputError
from bayes_stpca.data.preparation import apply_preparation, prepare


def on_axis(values, nm):
    return xr.DataArray(np.array(values), {"sample": np.arange(len(values)), "nm": nm})


@pytest.mark.parametrize(("given", "order", "window"), [(1, 1, 7), (2, 2, 7), ((2, 11), 2, 11)])
def test_an_even_axis_gets_scipys_filter_in_its_own_unit(given, order, window):
    raw = on_axis(np.random.default_rng(0).normal(size=(3, 30)), 900 + 2.0 * np.arange(30))
    expected = savgol_filter(raw.values, window, 2, deriv=order, delta=2)
    assert_allclose(prepare(raw, derivative={"nm": given}), expected, atol=1e-12)
    falling = prepare(raw[:, ::-1], derivative={"nm": given})
    assert_allclose(falling[:, ::-1], expected, atol=1e-12)


@given(seed=st.integers(0, 100), order=st.integers(1, 4))
def test_an_uneven_axis_gets_the_least_squares_polynomial(seed, order):
    generator = np.random.default_rng(seed)
    nm = 1000 + generator.uniform(1, 2.5, 15).cumsum()
    values = generator.normal(size=15)
    result = prepare(on_axis([values], nm), derivative={"nm": order}).values[0]
    for point, start in [(0, 0), (2, 0), (7, 4), (14, 8)]:
        near = slice(start, start + 7)
        polynomial = np.polynomial.Polynomial.fit(nm[near], values[near], max(2, order))
        assert_allclose(result[point], polynomial.deriv(order)(nm[point]), atol=1e-7)


def test_no_window_spans_a_gap_or_a_long_mask():
    nm = np.arange(60.0)
    values = np.where(nm < 30, nm**2, 5000 - 3 * nm)
    raw = on_axis([values], nm)
    slopes = on_axis([np.where(nm < 30, 2 * nm, -3)], nm)
    is_kept = (raw["nm"] < 25) | (raw["nm"] > 35)
    excluded = prepare(raw, exclude={"nm": [(25, 35)]}, derivative={"nm": 1})
    assert_allclose(excluded, slopes[:, is_kept], atol=1e-9)
    masked = prepare(raw.where(is_kept), derivative={"nm": 1})
    assert_allclose(masked, slopes.where(is_kept), atol=1e-9)


def test_a_missing_cell_stays_one_and_costs_no_neighbour():
    nm = np.arange(20.0)
    values = np.array([nm**2, 2 * nm**2, np.full(20, np.nan)])
    values[0, [0, 7, 8, 12]] = np.nan
    values[2, :2] = 1  # Too few for a parabola.
    expected = np.where(np.isnan(values), np.nan, [2 * nm, 4 * nm, np.full(20, np.nan)])
    assert_allclose(prepare(on_axis(values, nm), derivative={"nm": 1}), expected, atol=1e-9)


def test_new_samples_are_differentiated_once():
    values = np.random.default_rng(0).normal(size=(4, 12, 2)) + np.arange(12)[:, None]
    raw = xr.DataArray(values, {"sample": range(4), "time": range(12), "sensor": ["a", "b"]})
    data = prepare(raw.assign_attrs(units="V"), derivative={"time": 1}, normalise="msc")
    assert "units" not in data.attrs
    for new in (raw[[2]], data[[2]]):
        assert_allclose(apply_preparation(data.attrs["preparation"], new), data[[2]], atol=1e-12)
    assert_array_equal(data["time"], raw["time"])


@pytest.mark.parametrize(
    "derivative", [1, {"nm": 0}, {"nm": 1.5}, {"nm": True}, {"nm": (1, 4)}, {"nm": (3, 3)}]
)
def test_an_impossible_filter_is_refused(derivative):
    with pytest.raises(InputError, match="an order from 1 to 4"):
        prepare(on_axis([np.arange(9.0)], np.arange(9)), derivative=derivative)


def test_an_axis_that_is_too_short_is_refused():
    with pytest.raises(InputError, match="needs 3 in a row"):
        prepare(on_axis([[1.0, 2.0]], [1, 2]), derivative={"nm": 1})
