"""The variation that the components explain, against which a faint peak must be seen."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from bayes_stpca.data.observations import Observations

_ROUNDS = 5  # Of subspace iteration, which starts from the fit's own scores.


@dataclass(frozen=True, eq=False)
class Background:
    """A fit's scores, and the same again as they would be without some of the features."""

    roots: np.ndarray  # (N, 1) the roots of the samples' weights.
    rows: np.ndarray  # (N, d) weighted values, less the mean and what is adjusted for.
    basis: np.ndarray  # (N, k) orthonormal, of the weighted scores.
    precision: np.ndarray  # (d,) the features' weights.

    @classmethod
    def of(
        cls, observations: Observations, scores: np.ndarray, noise_scales: np.ndarray
    ) -> "Background":
        """From (N, k) scores and the samples' (N,) relative noise variances."""
        roots = noise_scales[:, None] ** -0.5
        free = np.column_stack([np.ones(len(roots)), observations.design.columns])
        free = scipy.linalg.orth(roots * free)
        rows = roots * observations.values
        rows -= free @ (free.T @ rows)
        basis = roots * scores
        if scores.size:
            basis = scipy.linalg.orth(basis - free @ (free.T @ basis), rcond=1e-9)
        left = np.einsum("nd,nd->d", rows, rows) - np.sum((basis.T @ rows) ** 2, axis=0)
        # A feature that the scores happen to fit closely must not take all the weight.
        floor = max(float(np.median(left)), 1e-12 * float(np.mean(rows**2)))
        return cls(roots, rows, basis, 1 / (left.clip(0) + floor))

    @property
    def scores(self) -> np.ndarray:
        """(N, k) the fit's, turned so that each explains less than the one before."""
        return self._ordered(self.basis, self.precision)

    def without(self, is_removed: np.ndarray) -> np.ndarray:
        """(N, k) scores of a weighted PCA of the other features, which has not seen the labels.

        A large peak leaks into the scores, and then every place that loads on them looks changed.
        """
        precision = np.where(is_removed, 0.0, self.precision)
        basis = self.basis[:, : int(np.sum(~is_removed))]
        for _ in range(_ROUNDS):
            basis = np.linalg.qr(self.rows @ (precision * (basis.T @ self.rows)).T)[0]
        return self._ordered(basis, precision)

    def _ordered(self, basis: np.ndarray, precision: np.ndarray) -> np.ndarray:
        loadings = basis.T @ self.rows
        axes = np.linalg.eigh(precision * loadings @ loadings.T)[1][:, ::-1]
        return basis @ axes / self.roots
