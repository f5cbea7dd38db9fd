"""Exact draws of the loadings W and of the design's coefficients B, given all else."""

from typing import NamedTuple

import numpy as np

from bayes_stpca.inference.gibbs.collapsed import Collapsed
from bayes_stpca.inference.gibbs.grids import Node
from bayes_stpca.inference.gibbs.state import State


class Coefficients(NamedTuple):
    """What the scores and the design's columns are multiplied by."""

    loadings: np.ndarray  # (k, D) Wᵀ, in the eigenbases.
    values: np.ndarray  # (k + p, D) Wᵀ and then B, in the basis where the noise is independent.
    noise: np.ndarray  # (D,) c.

    @classmethod
    def of(
        cls,
        residuals: np.ndarray,
        state: State,
        collapsed: Collapsed,
        variances: np.ndarray,
        nodes: list[Node],
    ) -> "Coefficients":
        """From (k + p, D) standardised residuals, which are standard normal for a draw."""
        grids = collapsed.grids
        k = len(collapsed.sizes)
        means, sds = collapsed.loadings(variances)
        noise = collapsed.spectra(variances)[1]
        loadings = collapsed.axes @ (means + sds * (collapsed.axes.T @ residuals[:k]))
        working = loadings if grids.is_smooth else grids.restore(loadings, nodes)
        root, overlap = _design(state, grids.columns)
        errors = np.linalg.solve(root.T, residuals[k:]) * np.sqrt(noise)
        offsets = collapsed.coefficients + errors - overlap @ working
        return cls(loadings, np.vstack([working, offsets]), noise)

    def residuals(self, state: State, collapsed: Collapsed, variances: np.ndarray) -> np.ndarray:
        """The inverse of `of`."""
        k = len(collapsed.sizes)
        means, sds = collapsed.loadings(variances)
        of_loadings = collapsed.axes @ ((collapsed.axes.T @ self.loadings - means) / sds)
        root, overlap = _design(state, collapsed.grids.columns)
        errors = self.values[k:] + overlap @ self.values[:k] - collapsed.coefficients
        return np.vstack([of_loadings, root.T @ errors / np.sqrt(self.noise)])


def _design(state: State, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Cholesky factor of AᵀD⁻¹A, and the (p, k) regression of the scores on the columns A."""
    weighted = columns.T * state.weights
    gram = weighted @ columns
    return np.linalg.cholesky(gram), np.linalg.solve(gram, weighted @ state.scores)
