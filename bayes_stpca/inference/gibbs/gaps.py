"""Proposals for the hidden cells of rows that have a smooth covariance.

Given a row's other cells, its hidden ones are Gaussian with the precision Qₘₘ, and cut off at any
bounds. Q changes in every sweep, and factorising it so often would cost too much. So the cells
move under one reference Q, by steps that are reversible, and Metropolis's rule then corrects each
row to the true Q. All rows together fix Q far better than one row can notice, so few are refused.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.linalg.blas import dtbmv, dtbsv

from bayes_stpca._runtime import checkpoint
from bayes_stpca.inference.gibbs.steps import INDEPENDENT, Relaxation
from bayes_stpca.solvers.spectral import Basis

_ROWS_AT_ONCE = 256
_NEGLIGIBLE = 1e-6  # An entry of Q, against its least eigenvalue.
_WIDEST_RANGE = 1e11  # Of the reference's variances, which keeps Qₘₘ's factors accurate.
_ROUNDING = 1e-14  # An entry of Q, against its greatest eigenvalue.
_LOCAL_STEPS = 2


class Hidden(NamedTuple):
    """M hidden cells among some rows, in row-major order. Either all have a bound, or none."""

    rows: np.ndarray  # (R,) those that have any.
    row: np.ndarray  # (M,) each cell's position among those.
    feature: np.ndarray  # (M,)
    sides: np.ndarray | None = None  # (M,) 1 where a cell lies above its limit, and −1 below.
    limits: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        is_hidden: np.ndarray,
        sides: np.ndarray | None = None,
        limits: np.ndarray | None = None,
    ) -> "Hidden":
        """From arrays that are shaped like all the rows."""
        rows = np.flatnonzero(is_hidden.any(1))
        row, feature = np.nonzero(is_hidden[rows])
        if sides is None or limits is None:
            return cls(rows, row, feature)
        return cls(rows, row, feature, sides[is_hidden], limits[is_hidden])

    def step(
        self,
        cells: np.ndarray,
        means: np.ndarray,
        sds: np.ndarray,
        limits: np.ndarray | None,
        relaxation: Relaxation,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """New cells, where they are independent normals on their own side of any limits."""
        if self.sides is None or limits is None:
            return means + sds * relaxation.step((cells - means) / sds, rng)
        units = self.sides * sds
        floors = (limits - means) / units
        return limits + units * (
            relaxation.step_above((cells - means) / units, floors, rng) - floors
        )


class Reference:
    """Qₘₘ = LLᵀ for all the rows at once, as one band matrix."""

    def __init__(self, hidden: Hidden, basis: Basis, variances: np.ndarray) -> None:
        """`variances` are the covariance's eigenvalues: (1, T), or (R, T) if the rows differ."""
        self._hidden = hidden
        self._basis = basis
        self._variances = np.maximum(variances, variances.max(1, keepdims=True) / _WIDEST_RANGE)
        self._log_size = np.log(self._variances).mean(1)
        band, reach = _band(hidden, basis, self._variances)
        self._root = _cholesky(band)
        if hidden.sides is None:
            return
        is_last = np.maximum.accumulate(reach) == np.arange(len(reach))
        self._run = np.cumsum(is_last) - is_last  # Runs of cells are independent of each other.
        self._run_starts = np.flatnonzero(np.diff(self._run, prepend=-1))
        # By Gershgorin's theorem this diagonal Λ exceeds Qₘₘ.
        sums = np.abs(band).sum(0)
        for offset in range(1, len(band)):
            sums[offset:] += np.abs(band[offset, :-offset])
        self._ceiling = sums * (1 + 1e-6)
        band *= -1
        band[0] += self._ceiling
        self._slack_root = _cholesky(band)

    def propose(
        self,
        residuals: np.ndarray,
        limits: np.ndarray | None,
        variances: np.ndarray,
        scales: np.ndarray,
        relaxation: Relaxation,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """(M,) new residuals for the hidden cells, and each row's rise in the reference's energy.

        The (R, T) residuals truly have the covariance `scales` times that of the eigenvalues
        `variances`. `limits` bound the hidden residuals.
        """
        hidden = self._hidden
        cells = residuals[hidden.row, hidden.feature]
        others = residuals.copy()
        others[hidden.row, hidden.feature] = 0.0
        pulls = self._basis.restore(self._basis.rotate(others) / self._variances)
        pulls = pulls[hidden.row, hidden.feature]
        sizes = scales * np.exp(np.log(variances).mean(-1) - self._log_size)
        sds = np.sqrt(sizes)[hidden.row]
        offsets = _solve(self._root, pulls)
        before = (_times(self._root, cells, transposed=True) + offsets) / sds
        if limits is None:
            after = relaxation.step(before, rng)
            cells = _solve(self._root, sds * after - offsets, transposed=True)
        else:
            means = -_solve(self._root, offsets, transposed=True)
            is_forward = rng.random() < 0.5  # Either order at random makes the whole reversible.
            if is_forward:
                cells = self._along_ellipses(cells, means, sds, limits, rng)
            for _ in range(_LOCAL_STEPS):
                cells = self._locally(cells, pulls, sds, limits, rng)
            if not is_forward:
                cells = self._along_ellipses(cells, means, sds, limits, rng)
            after = (_times(self._root, cells, transposed=True) + offsets) / sds
        return cells, np.bincount(hidden.row, after**2 - before**2) / 2

    def innovations(self, rows: np.ndarray) -> np.ndarray:
        """(k, M) each of (k, T) rows at the hidden cells, less what its other cells predict."""
        pulls = self._basis.restore(self._basis.rotate(rows) / self._variances)
        return scipy.linalg.cho_solve_banded(
            (self._root, True), pulls[:, self._hidden.feature].T, check_finite=False
        ).T

    def _along_ellipses(
        self,
        cells: np.ndarray,
        means: np.ndarray,
        sds: np.ndarray,
        limits: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Move each run as a whole, as a clipped peak needs.

        The run and an unbounded draw span an ellipse of equal density (Murray, Adams and MacKay,
        2010). The angle is uniform over the arc around the run that keeps every bound.
        """
        sides = self._hidden.sides
        other = _solve(self._root, sds * rng.standard_normal(len(cells)), transposed=True)
        offsets = cells - means
        peaks = np.arctan2(sides * other, sides * offsets)
        cosines = sides * (limits - means) / np.hypot(offsets, other)
        widths = np.where(cosines > -1, np.arccos(cosines.clip(-1, 1)), np.inf)
        low = np.maximum.reduceat(peaks - widths, self._run_starts)
        high = np.minimum.reduceat(peaks + widths, self._run_starts)
        is_whole = np.isinf(low)
        low[is_whole] = -np.pi
        high[is_whole] = np.pi
        angles = low + (high - low) * rng.random(len(low))
        moved = means + offsets * np.cos(angles)[self._run] + other * np.sin(angles)[self._run]
        return np.where(sides * (moved - limits) < 0, limits, moved)  # By rounding alone.

    def _locally(
        self,
        cells: np.ndarray,
        pulls: np.ndarray,
        sds: np.ndarray,
        limits: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Move each cell alone, as cells that press against their bounds need.

        Given an auxiliary y ~ N((Λ − Qₘₘ)x, Λ − Qₘₘ), the cells x are independent.
        """
        white = _times(self._slack_root, cells, transposed=True)
        auxiliary = _times(self._slack_root, white + sds * rng.standard_normal(len(cells)))
        means = (auxiliary - pulls) / self._ceiling
        return self._hidden.step(
            cells, means, sds / np.sqrt(self._ceiling), limits, INDEPENDENT, rng
        )


def _band(hidden: Hidden, basis: Basis, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Qₘₘ's (width, M) lower diagonals, and for each cell the last that it is tied to."""
    needed, place = np.unique(hidden.feature, return_inverse=True)
    starts = np.searchsorted(hidden.row, np.arange(len(hidden.rows) + 1))
    reach = np.arange(len(place))
    parts = []
    for row in range(len(hidden.rows)):
        if row < len(variances):
            precision = _precision(basis, variances[row], needed)
        cells = slice(starts[row], starts[row + 1])
        block = precision[np.ix_(place[cells], place[cells])]
        widths = np.arange(len(block))[::-1] - (block[:, ::-1] != 0).argmax(1)
        reach[cells] += widths
        parts.append((cells, [block.diagonal(i).copy() for i in range(widths.max() + 1)]))
    band = np.zeros((max(len(diagonals) for _, diagonals in parts), len(place)), order="F")
    for cells, diagonals in parts:
        for offset, diagonal in enumerate(diagonals):
            band[offset, cells.start : cells.stop - offset] = diagonal
    return band, reach


def _precision(basis: Basis, variances: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Q between some features, with its negligible entries made zero."""
    precision = np.empty((len(features), len(features)))
    for start in range(0, len(features), _ROWS_AT_ONCE):
        checkpoint()
        part = slice(start, start + _ROWS_AT_ONCE)
        units = 1.0 * (features[part, None] == np.arange(len(variances)))
        precision[part] = basis.restore(basis.rotate(units) / variances)[:, features]
    least = max(_NEGLIGIBLE / variances.max(), _ROUNDING / variances.min())
    precision[np.abs(precision) < least] = 0.0
    return precision


def _cholesky(band: np.ndarray) -> np.ndarray:
    return np.asfortranarray(scipy.linalg.cholesky_banded(band, lower=True, check_finite=False))


def _solve(root: np.ndarray, values: np.ndarray, *, transposed: bool = False) -> np.ndarray:
    return dtbsv(len(root) - 1, root, values, lower=True, trans=transposed)


def _times(root: np.ndarray, values: np.ndarray, *, transposed: bool = False) -> np.ndarray:
    return dtbmv(len(root) - 1, root, values, lower=True, trans=transposed)
