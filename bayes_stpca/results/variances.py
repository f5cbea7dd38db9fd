"""How much of the samples' variance the components hold, and how large their loadings are."""

from typing import NamedTuple

import numpy as np

# A fit's variables that have a value for each rank. No rotation of the components changes them.
BY_RANK = ("component_variance", "loading_eigenvalue")


class Variation(NamedTuple):
    """The signal VWᵀ of B draws, reduced to k x k matrices.

    With V = QT, where T is triangular, the signal's sums of squares are M = T(WᵀW)Tᵀ in the basis
    Q. The scores' sample covariance is S = VᵀV/n, so WSWᵀ has the eigenvalues of M/n.
    """

    gram: np.ndarray  # (B, k, k) WᵀW.
    squares: np.ndarray  # (B, k, k) M.
    freedom: int  # n

    @classmethod
    def of(cls, rows: np.ndarray, loadings: np.ndarray) -> "Variation":
        """From the (B, n, k) contrasts of the scores, and (B, k, d) loadings."""
        count, n, k = rows.shape
        gram = loadings @ loadings.mT
        triangle = np.zeros((count, k, k))
        triangle[:, : min(n, k)] = np.linalg.qr(rows, mode="r")
        return cls(gram, triangle @ gram @ triangle.mT, n)

    def by_rank(self) -> dict[str, np.ndarray]:
        """The (B, k) falling eigenvalues of WSWᵀ and of WᵀW, under the names in `BY_RANK`."""
        return {
            "component_variance": _falling_eigenvalues(self.squares) / max(self.freedom, 1),
            "loading_eigenvalue": _falling_eigenvalues(self.gram),
        }

    def shares(self, noise_variance: np.ndarray) -> np.ndarray:
        """(B, k) shares of the variance that each component explains beyond the earlier ones.

        They are M's diagonal over tr M + n·noise, where `noise_variance` is (B,) and summed over
        the features. Scores may be correlated, so the components' own variances would count some
        of the variance twice.
        """
        parts = np.einsum("bii->bi", self.squares)
        return parts / (parts.sum(-1) + self.freedom * noise_variance)[:, None]


def _falling_eigenvalues(matrices: np.ndarray) -> np.ndarray:
    return np.linalg.eigvalsh(matrices)[:, ::-1].clip(0)
