"""Which solver serves which kernel and sites."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayes_stpca._errors import InputError
from bayes_stpca.models.kernels import (
    Independent,
    Matern,
    MelkumyanRamos,
    RationalQuadratic,
    SquaredExponential,
)
from bayes_stpca.solvers.choice import MAX_LOCALISED, MAX_SIDE, QUICK_SIDE, solver_for
from bayes_stpca.solvers.masked import MaskedStateSpace
from bayes_stpca.solvers.sparse import Banded, LowRank
from bayes_stpca.solvers.spectral import Spectral
from bayes_stpca.solvers.statespace import StateSpace
from tests.solvers.cases import correlation_of, grid_sites, scattered_sites

BY_AXIS = Matern(length={"x": 3.0, "y": 2.0})
LONG = QUICK_SIDE + 100


@pytest.mark.parametrize(
    ("kernel", "sites", "expected"),
    [
        (Matern(length=3.0), grid_sites(QUICK_SIDE), Spectral),
        (Matern(length=3.0), grid_sites(QUICK_SIDE + 1), StateSpace),
        (Matern(length=0.1), scattered_sites(LONG, 1), StateSpace),
        (BY_AXIS, grid_sites(40, 20), Spectral),
        (BY_AXIS, grid_sites(50, 20, keep=0.8), MaskedStateSpace),
        (Matern(length=3.0), grid_sites(40, 20), Spectral),
        (Matern(length=3.0, taper=10.0), grid_sites(LONG), Banded),
        (MelkumyanRamos(length=0.5), scattered_sites(LONG), Banded),
        (SquaredExponential(length=2.0), grid_sites(LONG), Banded),
        (SquaredExponential(length=100.0), grid_sites(LONG), LowRank),
        (RationalQuadratic(length=3.0, alpha=1.0), grid_sites(LONG), Spectral),
    ],
)
def test_the_choice_is_cheap_and_exact(kernel, sites, expected):
    correlation = correlation_of(kernel, sites)
    solver = solver_for(correlation, sites)
    assert type(solver) is expected
    rows = np.random.default_rng(0).standard_normal((2, len(sites)))
    solved = solver.shifted(5.0).solve(rows)
    assert_allclose(solved + 5.0 * solved @ correlation.matrix(sites), rows, atol=1e-8)


def test_an_image_is_decomposed_by_axis():
    sites = grid_sites(512, 51)
    factors = solver_for(correlation_of(BY_AXIS, sites), sites).basis.factors
    assert [len(factor) for factor in factors if factor is not None] == [512, 51]


@pytest.mark.parametrize(("across", "expected"), [(2, StateSpace), (20, Spectral)])
def test_a_broad_grid_repays_decomposing_its_long_axis(across, expected):
    sites = grid_sites(LONG, across)
    assert type(solver_for(correlation_of(BY_AXIS, sites), sites)) is expected


def test_independent_features_have_no_limit():
    sites = scattered_sites(10 * MAX_SIDE)
    solver = solver_for(correlation_of(Independent(), sites), sites)
    assert solver.shifted(1.0).logdet == pytest.approx(len(sites) * np.log(2))


@pytest.mark.parametrize(
    ("kernel", "sites"),
    [
        (Matern(length=1.0), scattered_sites(MAX_SIDE + 1)),
        (RationalQuadratic(length=3.0, alpha=1.0), grid_sites(MAX_SIDE + 1)),
        (BY_AXIS, grid_sites(200, 200, keep=0.9)),
        (SquaredExponential(length=2.0), grid_sites(MAX_LOCALISED + 1)),
    ],
)
def test_past_the_limits_the_error_gives_a_remedy(kernel, sites):
    with pytest.raises(InputError, match=f"the limit is {MAX_SIDE:,}: bin or crop"):
        solver_for(correlation_of(kernel, sites), sites)
