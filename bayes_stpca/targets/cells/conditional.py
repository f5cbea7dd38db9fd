"""The noise in samples' missing cells, given the noise in their observed ones.

With Q the noise's precision, the missing cells m of a sample have the precision Qₘₘ. It is diagonal
for white noise, and otherwise has a dense block for each category, such as a sensor.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse.linalg

from bayes_stpca._errors import InputError
from bayes_stpca._runtime import checkpoint
from bayes_stpca.models.noise import Covariance

MAX_BLOCK_NUMBERS = 2.5e8
_ROWS_AT_ONCE = 256
_TOLERANCE = 1e-3  # Of a cell's conditional sd.
_MAX_ITERATIONS = 500


class _GapFactor(NamedTuple):
    cells: np.ndarray  # Positions among all the missing cells.
    root: np.ndarray  # Qₘₘ's lower Cholesky factor.


def require_affordable(is_missing: np.ndarray, category: np.ndarray) -> None:
    """Refuse gaps whose blocks under smooth noise would not fit in memory."""
    sample, feature = np.nonzero(is_missing)
    sizes = np.bincount(sample * (category.max() + 1) + category[feature]).astype(float)
    if sizes @ sizes > MAX_BLOCK_NUMBERS:
        raise InputError(
            f"With smooth noise these gaps, of up to {sizes.max():,.0f} cells in a sample, would "
            f"need {8 * sizes @ sizes / 1e9:.1f} GB, and the limit is "
            f"{8 * MAX_BLOCK_NUMBERS / 1e9:g} GB: bin the data, or leave out smooth_noise."
        )


@dataclass(frozen=True, eq=False)
class GapNoise:
    """Qₘₘ = LLᵀ for a pattern of gaps, at one covariance. Cells are in row-major order."""

    is_missing: np.ndarray  # (m, d)
    diagonal: np.ndarray  # (M,) L's.
    blocks: list[_GapFactor]  # Empty for white noise.

    @classmethod
    def of(cls, is_missing: np.ndarray, noise: Covariance, category: np.ndarray) -> "GapNoise":
        """`category` is each feature's. The noise is independent between categories."""
        (sample, feature) = np.nonzero(is_missing)
        d = is_missing.shape[1]
        if noise.is_white:
            return cls(is_missing, noise.variances(d)[feature] ** -0.5, [])
        require_affordable(is_missing, category)
        # One solve gives a row of Q for every category, so a feature is ranked within its own.
        rank = np.full(d, -1)
        is_needed = is_missing.any(0)
        for each in np.unique(category[is_needed]):
            at = is_needed & (category == each)
            rank[at] = np.arange(at.sum())
        key = sample * (category.max() + 1) + category[feature]
        order = np.argsort(key, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(key[order])) + 1)
        matrices = [np.empty((len(cells), len(cells))) for cells in groups]
        precision = noise.factorised(d)[0]
        for start in range(0, rank.max() + 1, _ROWS_AT_ONCE):
            checkpoint()
            ranks = np.arange(start, min(start + _ROWS_AT_ONCE, rank.max() + 1))
            solved = precision(1.0 * (ranks[:, None] == rank))
            for cells, matrix in zip(groups, matrices, strict=True):
                rows = rank[feature[cells]] - start
                is_here = (rows >= 0) & (rows < len(ranks))
                matrix[is_here] = solved[np.ix_(rows[is_here], feature[cells])]
        blocks = []
        diagonal = np.empty(len(sample))
        for cells, matrix in zip(groups, matrices, strict=True):
            blocks.append(
                _GapFactor(cells, scipy.linalg.cholesky(matrix.T, True, overwrite_a=True))
            )
            diagonal[cells] = np.diag(blocks[-1].root)
        return cls(is_missing, diagonal, blocks)

    def whiten(self, values: np.ndarray, *, transposed: bool = False) -> np.ndarray:
        """L⁻¹, or its transpose, times (M, ...) values."""
        whitened = (values.T / self.diagonal).T
        for cells, root in self.blocks:
            whitened[cells] = scipy.linalg.lapack.dtrtrs(root, values[cells], 1, transposed)[0]
        return whitened

    def by_sample(self, values: np.ndarray) -> np.ndarray:
        """(M, ...) values, summed over each sample's cells."""
        counts = self.is_missing.sum(1)
        sums = np.zeros((len(counts), *values.shape[1:]))
        sums[counts > 0] = np.add.reduceat(values, (counts.cumsum() - counts)[counts > 0])
        return sums

    def steps(
        self,
        residuals: np.ndarray,
        noise: Covariance,
        scales: np.ndarray,
        rng: np.random.Generator | None,
    ) -> np.ndarray:
        """What turns the missing cells of (m, d) residuals into a draw; without `rng`, the mean.

        `noise` may differ from the factorised one, which then preconditions conjugate gradients.
        """
        has_gaps = self.is_missing.any(1)
        is_missing = self.is_missing[has_gaps]
        offsets = -residuals[has_gaps]
        if rng is not None:  # Matheron's rule.
            offsets += np.sqrt(scales[has_gaps, None]) * noise.draw(rng, offsets.shape)
        if not self.blocks:
            return offsets[is_missing]
        precision = noise.factorised(is_missing.shape[1])[0]

        def product(white: np.ndarray) -> np.ndarray:
            rows = np.zeros(is_missing.shape)
            rows[is_missing] = self.whiten(white, transposed=True)
            return self.whiten(precision(rows)[is_missing])

        size = len(self.diagonal)
        white, failed = scipy.sparse.linalg.cg(
            scipy.sparse.linalg.LinearOperator((size, size), product, dtype=float),
            self.whiten(precision(offsets)[is_missing]),
            rtol=0.0,
            atol=_TOLERANCE * np.sqrt(size * scales.min()),
            maxiter=_MAX_ITERATIONS,
        )
        if failed:
            raise np.linalg.LinAlgError("The noise is too smooth for its gaps to be solved for.")
        return self.whiten(white, transposed=True)
