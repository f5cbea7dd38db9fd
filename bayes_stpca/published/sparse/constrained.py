"""A Gaussian with the covariance G = (K⁻¹ + γI)⁻¹, conditioned on some of its coordinates."""

from collections.abc import Iterator
from functools import reduce

import numpy as np
import scipy.linalg
import scipy.sparse.linalg

from bayes_stpca._runtime import checkpoint
from bayes_stpca.solvers.spectral import Spectral

TOLERANCE = 0.02  # Nats, of half the log determinant.
_WIDTHS = (320, 640, 1280, 2560)  # The widest is exact for any basis that is stored in full.
_MAX_NUMBERS = 2**26  # Beyond this, the band does not widen.
_JITTER = 1e-13  # Relative to G's largest eigenvalue, for a K that is singular on the set.
_PROBES = 4


class GivenZeros:
    """Factorises S = G_ZZ⁻¹ = RᵀR for a set Z of coordinates.

    Categories are independent. Within one, Z is ordered along the grid's longest axis and cut
    into runs, and each run is conditioned on the one before. That is exact for up to two runs.
    With more, the runs widen until the measured error is negligible.
    """

    def __init__(self, covariance: Spectral, precision: float, where: np.ndarray) -> None:
        values = covariance.eigenvalues.clip(0)
        self.where = where
        self._basis = covariance.basis
        self._gain = values / (1 + precision * values)
        self._jitter = _JITTER * self._gain.max()
        self._runs: list[tuple[np.ndarray, np.ndarray]] = []  # Positions in Z, and rows of R.
        self.error = 0.0  # Of half of `logdet`.
        self.is_diagonal = all(factor is None for factor in self._basis.factors)
        if self.is_diagonal:
            variances = self.times(np.ones((1, len(values))))[0, where] + self._jitter
            self.curvature = 1 / variances
            self.logdet = float(np.log(variances).sum())
            return
        for width in _WIDTHS:
            self._runs = list(self._factorise(width))
            is_exact = sum(len(at) for at, _ in self._runs) == len(where)
            self.error = 0.0 if is_exact else self._measure()
            if self.error < TOLERANCE or 4 * width * len(where) > _MAX_NUMBERS:
                break
        self.curvature = np.zeros(len(where))  # S's diagonal.
        self.logdet = 0.0  # log|G_ZZ|.
        for at, root in self._runs:
            self.curvature[at] += np.einsum("ij,ij->j", root, root)
            self.logdet -= 2 * np.log(np.diagonal(root, len(at) - len(root))).sum()

    def times(self, rows: np.ndarray) -> np.ndarray:
        """(b, d) rows times G."""
        return self._basis.restore(self._gain * self._basis.rotate(rows))

    def spread(self, rows: np.ndarray) -> np.ndarray:
        """(b, |Z|) rows times G's rows in Z."""
        full = np.zeros((len(rows), len(self._gain)))
        full[:, self.where] = rows
        return self.times(full)

    def solve(self, rows: np.ndarray) -> np.ndarray:
        """(b, |Z|) rows times S, iterated to full accuracy where the factor is not exact."""
        guess = self._inverse(rows)
        if not self.error:
            return guess
        size = (len(self.where),) * 2
        matrix = scipy.sparse.linalg.LinearOperator(
            size, lambda v: self._block(v[None]), dtype=float
        )
        near = scipy.sparse.linalg.LinearOperator(
            size, lambda v: self._inverse(v[None]), dtype=float
        )
        for row, x in zip(rows, guess, strict=True):
            checkpoint()
            x[:] = scipy.sparse.linalg.cg(matrix, row, x, rtol=1e-12, maxiter=50, M=near)[0]
        return guess

    def draw(self, rng: np.random.Generator, values: np.ndarray) -> np.ndarray:
        """(b, d) draws that have these (b, |Z|) values on Z, by kriging."""
        white = rng.standard_normal((len(values), len(self._gain)))
        draws = self._basis.restore(np.sqrt(self._gain) * white)
        if self.where.size:
            draws += self.spread(self._inverse(values - draws[:, self.where]))
            draws[:, self.where] = values
        return draws

    def _block(self, rows: np.ndarray) -> np.ndarray:
        return self.spread(rows)[:, self.where] + self._jitter * rows

    def _inverse(self, rows: np.ndarray) -> np.ndarray:
        if self.is_diagonal:
            return rows * self.curvature
        result = np.zeros(rows.shape)
        for at, root in self._runs:
            result[:, at] += rows[:, at] @ root.T @ root
        return result

    def _measure(self) -> float:
        """With E = R G_ZZ Rᵀ − I, whose trace is zero, log|G_ZZ| is too high by about ½ tr E²."""
        probes = np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, len(self.where)))
        coloured = np.zeros(probes.shape)
        for at, root in self._runs:
            coloured[:, at] += probes[:, at[-len(root) :]] @ root
        coloured = self._block(coloured)
        for at, root in self._runs:
            probes[:, at[-len(root) :]] -= coloured[:, at] @ root.T
        return float(np.sum(probes**2) / _PROBES / 4)

    def _factorise(self, width: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        factors = self._basis.matrices()
        shape = self._basis.shape
        order = self._basis.order
        # Every basis is viewed as categories x short axes x the longest axis.
        axes = sorted(range(len(shape)), key=lambda i: (factors[i] is not None, shape[i]))
        *others, long = (factor for i in axes if (factor := factors[i]) is not None)
        short = reduce(np.kron, [np.ones((1, 1)), *others])
        gain = self._gain.reshape(shape).transpose(axes).reshape(-1, len(short), len(long))
        cells = np.unravel_index(self.where if order is None else order[1][self.where], shape)
        flat = np.ravel_multi_index([cells[i] for i in axes], [shape[i] for i in axes])
        category, across, along = np.unravel_index(flat, gain.shape)
        for level in np.unique(category):
            members = np.flatnonzero(category == level)
            members = members[np.lexsort((across[members], along[members]))]
            for start in range(0, max(len(members) - width, 1), width):
                checkpoint()
                at = members[start : start + 2 * width]
                block = _entries(short, gain[level], across[at], long[along[at]])
                block[np.diag_indices(len(at))] += self._jitter
                lower = scipy.linalg.cholesky(block, lower=True, check_finite=False)
                root = scipy.linalg.lapack.dtrtri(lower, lower=1)[0]
                yield at, root[width if start else 0 :].copy()


def _entries(
    short: np.ndarray, gain: np.ndarray, across: np.ndarray, vectors: np.ndarray
) -> np.ndarray:
    """G among some cells, from their places on the short axes and eigenvectors on the long one."""
    lines, line_of = np.unique(across, return_inverse=True)
    block = np.empty((len(across), len(across)))
    for i, line in enumerate(lines):
        spectra = (short[line] * short[lines]) @ gain
        block[line_of == i] = vectors[line_of == i] @ (vectors * spectra[line_of]).T
    return block
