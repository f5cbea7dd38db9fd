"""A long axis's eigenvectors by runs and halves, against the whole matrix."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from bayes_stpca._runtime import numerics
from bayes_stpca.kernels import Matern
from bayes_stpca.solvers import eigen
from bayes_stpca.solvers.choice import spectral_for
from tests.solvers.cases import correlation_of, grid_sites, lengths


def matern(locations, length):
    z = np.sqrt(3) * np.abs(locations[:, None] - locations) / length
    return (1 + z) * np.exp(-z)


def spectrum(sizes, gap):
    """Evenly spaced runs, at an offset that leaves rounding errors in the spacing."""
    steps = np.concatenate([np.append(gap, np.ones(size - 1)) for size in sizes])
    return 0.5 + 0.002 * np.cumsum(steps)


@given(
    sizes=st.lists(st.integers(1, 150), min_size=1, max_size=4),
    gap=st.sampled_from([1, 2.5, 30, 250]),
    length=st.sampled_from([1e-6, 0.002, 0.02, 5.0]),
)
def test_the_runs_rebuild_the_matrix(sizes, gap, length):
    matrix = matern(spectrum([*sizes, 201], gap), length)
    values, folded = eigen.axis_eigen(matrix)
    vectors = folded.rotate(np.eye(len(matrix)))
    assert_allclose(folded.restore(vectors), np.eye(len(matrix)), atol=1e-12)
    assert_allclose(folded.restore(vectors * values), matrix, atol=1e-11)


@pytest.mark.parametrize(
    ("locations", "sides"),
    [
        (spectrum([501], 1), [(251, 250)]),
        (spectrum([200, 301], 250), [(100, 100), (151, 150)]),
        (spectrum([200, 301], 10), [(501, 0)]),  # Correlation crosses the gap.
        (spectrum([501], 1).astype(np.float32).astype(float), [(501, 0)]),  # Not quite even.
    ],
)
def test_only_what_is_independent_and_even_is_split(locations, sides):
    runs = eigen.axis_eigen(matern(locations, 0.002))[1].runs
    assert [(len(even), len(odd)) for even, odd in runs] == sides


@pytest.mark.parametrize("shape", [(403, 2), (2, 402)])
def test_a_folded_axis_of_a_grid(shape):
    sites = grid_sites(*shape, categories=2, shuffled=True)
    correlation = correlation_of(Matern(length=lengths(sites)), sites)
    solver = spectral_for(correlation, sites)
    rows = np.random.default_rng(0).standard_normal((3, len(sites)))

    def times_r(basis, rows):
        return basis.restore(solver.eigenvalues * basis.rotate(rows))

    expected = rows @ correlation.matrix(sites)
    assert_allclose(times_r(solver.basis, rows), expected, atol=1e-11)
    assert_allclose(times_r(solver.basis.single(), rows), expected, atol=1e-4)
    with numerics():
        assert_allclose(jax.jit(times_r)(solver.basis, rows), expected, atol=1e-11)
    assert [len(m) for m in solver.basis.matrices()[1:]] == list(shape)
