"""Which solver serves a kernel on a set of sites, and the limits past which none does."""

import math

import numpy as np

from bayes_stpca._errors import InputError
from bayes_stpca.data.features import Sites
from bayes_stpca.solvers.base import Correlation, Solver
from bayes_stpca.solvers.masked import MaskedStateSpace
from bayes_stpca.solvers.sparse import Banded, LowRank, narrowest_band
from bayes_stpca.solvers.spectral import Spectral
from bayes_stpca.solvers.statespace import StateSpace, is_diagonal, long_axis

QUICK_SIDE = 700  # Up to this side, an eigendecomposition beats every other method.
# It also does while its side cubed is below this many times the features, as on a broad full grid.
_CUBE_PER_FEATURE = 100_000
MAX_SIDE = 5000  # Of any matrix that is decomposed in full.
MAX_CROSS_SECTION = 160  # Of a masked grid in the state-space solver.
MAX_WIDTH = 2500  # A band's width, or a rank.
MAX_LOCALISED = 50_000  # Features, for the banded and low-rank solvers.


def solver_for(correlation: Correlation | None, sites: Sites) -> Solver:
    """The cheapest solver that is exact here. No correlation means R = I."""
    side = _spectral_side(correlation, sites)
    is_small = side <= MAX_SIDE
    is_quick = side <= QUICK_SIDE or (is_small and side**3 <= _CUBE_PER_FEATURE * len(sites))
    if correlation is None or is_quick:
        return spectral_for(correlation, sites)
    grid = sites.grid
    if correlation.markov and grid and correlation.separable:
        cross_section = math.prod(grid.shape) // grid.shape[long_axis(grid) + 1]
        if is_diagonal(grid):
            return StateSpace(correlation, grid)
        if cross_section <= MAX_CROSS_SECTION:
            return MaskedStateSpace(correlation, grid)
    if correlation.along and (is_small or correlation.localised) and len(sites) <= MAX_LOCALISED:
        band = narrowest_band(correlation, sites)
        if band.width > 100 and correlation.localised:
            low_rank = LowRank.attempt(correlation, sites, min(band.width, side // 3, MAX_WIDTH))
            if low_rank:
                return low_rank
        # A band is factorised anew for each of some thirty values of τ.
        if band.width <= (side // 10 if is_small else MAX_WIDTH):
            return Banded(correlation, sites, band)
    return spectral_for(correlation, sites)


def spectral_for(correlation: Correlation | None, sites: Sites) -> Spectral:
    """R's full eigendecomposition."""
    if correlation is None:
        return Spectral.identity(len(sites))
    require_spectral(correlation, sites)
    if sites.grid and is_kronecker(correlation, sites):
        return Spectral.kronecker(correlation, sites.grid)
    return Spectral.dense(np.asarray(correlation.matrix(sites)))


def require_spectral(correlation: Correlation | None, sites: Sites) -> None:
    """Refuse an eigendecomposition that is past the limit."""
    side = _spectral_side(correlation, sites)
    if side <= MAX_SIDE:
        return
    refusal = (
        f"This model would decompose a {side:,} x {side:,} matrix, and the limit is "
        f"{MAX_SIDE:,}: bin or crop the data, or use StPCA with a grid kernel (Matern, with "
        "one length for each dimension)."
    )
    grid = sites.grid
    if correlation and correlation.separable and grid and grid.fill < 1:
        refusal += (
            f" The grid has {math.prod(grid.shape) - len(sites):,} masked features, which are "
            "constant or NaN. A full grid is far cheaper, so crop to a rectangle without them."
        )
    raise InputError(refusal)


def is_kronecker(correlation: Correlation, sites: Sites) -> bool:
    """Whether R is a product of one small matrix for each axis of a full grid."""
    grid = sites.grid
    return grid is not None and grid.fill == 1 and (correlation.separable or len(grid.axes) == 1)


def _spectral_side(correlation: Correlation | None, sites: Sites) -> int:
    if correlation is None:
        return 0
    if sites.grid and is_kronecker(correlation, sites):
        return max(sites.grid.shape[1:])
    return len(sites)
