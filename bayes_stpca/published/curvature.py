"""The likelihood's derivatives in each column of W and in σ², with no d x d matrix."""

import numpy as np
import scipy.linalg


class Curvature:
    """They are small in Z, the (m, d) orthonormal `basis` of the span of W and X.

    `rows` may be any matrix with the XᵀX of the n samples.
    """

    def __init__(self, rows: np.ndarray, n: int, loadings: np.ndarray, noise: float) -> None:
        k, d = loadings.shape
        self._n = n
        self._noise = noise
        stacked = np.vstack([loadings, rows]).T
        basis, coordinates = scipy.linalg.qr(stacked, mode="economic", overwrite_a=True)
        self.basis = np.ascontiguousarray(basis.T)
        m = len(coordinates)
        # W's principal axes come first, so that C = WWᵀ + σ²I is diagonal in this basis.
        axes, norms, mixing = np.linalg.svd(coordinates[:k, :k])
        self.basis[:k] = axes.T @ self.basis[:k]
        coordinates[:k] = axes.T @ coordinates[:k]
        self.loadings = coordinates[:, :k].T
        precision = 1 / (noise + np.pad(norms**2, (0, m - k)))
        self._precision = precision
        self._unexplained = noise * precision[:k] @ mixing**2  # 1 − wᵀC⁻¹w, which would cancel.
        weighted = coordinates[:, k:] * precision[:, None]
        self._scatter = weighted @ weighted.T  # C⁻¹XᵀXC⁻¹
        trace = np.sum(precision**2) + (d - m) / noise**2
        self.of_noise = np.diag(self._scatter) @ precision - n * trace / 2

    def of_column(self, j: int) -> tuple[np.ndarray, float, np.ndarray]:
        """The gradient in Z, and γ and D in the negative Hessian γI + ZᵀDZ (thesis, 3.32)."""
        w = self.loadings[j]
        n = self._n
        unexplained = self._unexplained[j]
        a = self._precision * w
        g = self._scatter @ w
        gamma = (w @ g + n * unexplained) / self._noise
        low_rank = np.outer(g, a) + np.outer(a, g - n * a) - unexplained * self._scatter
        return g - n * a, gamma, low_rank + gamma * np.diag(self._noise * self._precision - 1)
