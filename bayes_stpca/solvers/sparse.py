"""Solvers for any locations: banded when the length is short, and low rank when it is long."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.linalg

from bayes_stpca.data.features import Sites
from bayes_stpca.solvers.base import Correlation, Shifted, Solver

_ROUNDING = 1e-15  # Correlations below this are lost beside the unit diagonal.
_RESIDUAL = 1e-12  # The variance that low rank may leave unexplained at any one site.


class Band(NamedTuple):
    """An order of the sites, and the number of R's sub-diagonals that matter in it."""

    order: np.ndarray
    width: int


def narrowest_band(correlation: Correlation, sites: Sites) -> Band:
    """Sort along the axis that spans the most correlation lengths."""
    assert correlation.along is not None
    bands = []
    for axis, positions in enumerate(sites.points.T):
        extent = np.ptp(positions) or 1.0
        offsets = extent * np.geomspace(1e-7, 1, 2000)
        reach = offsets[np.abs(correlation.along(axis, offsets)) > _ROUNDING].max(initial=0) * 1.01
        line = positions + 3 * extent * sites.category  # Categories end to end, out of reach.
        order = np.argsort(line, kind="stable")
        ahead = np.searchsorted(line[order], line[order] + reach, "right") - np.arange(len(line))
        bands.append(Band(order, int(ahead.max()) - 1))
    return min(bands, key=lambda band: band.width)


class Banded(Solver):
    """R without the entries that are below rounding error."""

    def __init__(self, correlation: Correlation, sites: Sites, band: Band) -> None:
        self._order = band.order
        self._inverse = np.argsort(band.order)
        points = sites.points[band.order]
        category = sites.category[band.order]
        d = len(sites)
        self._lower = np.zeros((band.width + 1, d))
        for lag in range(band.width + 1):
            offsets = points[lag:] - points[: d - lag]
            values = correlation.between(offsets, np.zeros_like(points[:1]))[:, 0]
            self._lower[lag, : d - lag] = values * (category[lag:] == category[: d - lag])

    def shifted(self, tau: float) -> Shifted:
        root = self._cholesky(tau, 1.0)

        def solve(rows: np.ndarray) -> np.ndarray:
            solved = scipy.linalg.cho_solve_banded((root, True), rows[:, self._order].T)
            return solved.T[:, self._inverse]

        return Shifted(2 * np.log(root[0]).sum(), solve)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        width = len(self._root) - 1
        white = rng.standard_normal((count, len(self._order)))
        draws = [scipy.linalg.blas.dtbmv(width, self._root, row, lower=1) for row in white]
        return np.array(draws)[:, self._inverse]

    @cached_property
    def _root(self) -> np.ndarray:
        return self._cholesky(1.0, 1e-11)  # R itself is singular to working precision.

    def _cholesky(self, tau: float, diagonal: float) -> np.ndarray:
        lower = tau * self._lower
        lower[0] += diagonal
        return scipy.linalg.cholesky_banded(lower, overwrite_ab=True, lower=True)


class LowRank(Solver):
    """R ≈ FᵀF. What is left out is measured, and counts toward a fit's table error."""

    def __init__(self, factor: np.ndarray, neglected: float) -> None:
        values, vectors = np.linalg.eigh(factor @ factor.T)
        self._eigenvalues = values.clip(0)
        self._factor = vectors.T @ factor
        self.neglected = neglected

    @classmethod
    def attempt(cls, correlation: Correlation, sites: Sites, max_rank: int) -> "LowRank | None":
        """Pivoted Cholesky, which needs only columns of R; None if `max_rank` is not enough."""
        factor = np.empty((max_rank, len(sites)))
        residual = np.ones(len(sites))
        for rank in range(max_rank):
            pivot = int(residual.argmax())
            if residual[pivot] < _RESIDUAL:
                return cls(factor[:rank], float(residual.clip(0).sum()))
            column = correlation.between(sites.points, sites.points[pivot, None])[:, 0]
            column = column * (sites.category == sites.category[pivot])
            factor[rank] = (column - factor[:rank, pivot] @ factor[:rank]) / np.sqrt(
                residual[pivot]
            )
            residual -= factor[rank] ** 2
        return None

    def shifted(self, tau: float) -> Shifted:
        weights = tau / (1 + tau * self._eigenvalues)
        return Shifted(
            np.log1p(tau * self._eigenvalues).sum(),
            lambda rows: rows - (rows @ self._factor.T * weights) @ self._factor,
        )

    def forms(self, rows: np.ndarray, taus: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scaled = np.outer(taus, self._eigenvalues)
        projected = rows @ self._factor.T
        weighted = projected * (taus[:, None] / (1 + scaled))[:, None, :]
        return np.log1p(scaled).sum(1), rows @ rows.T - weighted @ projected.T

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.standard_normal((count, len(self._factor))) @ self._factor
