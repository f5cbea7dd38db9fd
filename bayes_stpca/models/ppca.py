"""The closed forms of probabilistic PCA (Tipping and Bishop), for rows that have zero mean."""

from typing import NamedTuple

import numpy as np


class PrincipalAxes(NamedTuple):
    """The non-zero eigenvalues of XᵀX/n, falling, and their eigenvectors as columns."""

    variances: np.ndarray
    axes: np.ndarray

    def noise_variance(self, k: int) -> float:
        """The maximum-likelihood estimate: the mean variance of all other directions."""
        return float(self.variances[k:].sum() / max(len(self.axes) - k, 1))

    def loadings(self, k: int, noise: float, least: float | np.ndarray = 0.0) -> np.ndarray:
        """(k, d), each with a squared norm of at `least` this, but zero beyond the data's rank."""
        norms = np.sqrt(np.maximum(self.variances[:k] - noise, least))
        return np.pad((self.axes[:, :k] * norms).T, ((0, k - len(norms)), (0, 0)))


def principal_axes(rows: np.ndarray) -> PrincipalAxes:
    """PCA of (n, d) rows."""
    axes, singular, _ = np.linalg.svd(rows.T, full_matrices=False)
    # Centring leaves rounding errors of the size of the mean, far above machine precision.
    nonzero = singular > 1e-7 * singular.max(initial=0)
    return PrincipalAxes(singular[nonzero] ** 2 / len(rows), axes[:, nonzero])


def scores(
    rows: np.ndarray,
    loadings: np.ndarray,
    noise: float | np.ndarray,
    rng: np.random.Generator | None = None,
) -> np.ndarray:
    """(..., n, k) draws of N(XWM⁻¹, σ²M⁻¹) for (..., k, d) loadings; the mean with no `rng`."""
    *batch, k, d = loadings.shape
    noise = np.asarray(noise)[..., None, None]
    inverse_root = np.linalg.inv(np.linalg.cholesky(loadings @ loadings.mT + noise * np.eye(k)))
    whitened = inverse_root @ (loadings.reshape(-1, d) @ rows.T).reshape(*batch, k, len(rows))
    if rng is not None:
        whitened += np.sqrt(noise) * rng.standard_normal(whitened.shape)
    return whitened.mT @ inverse_root


def log_density(rows: np.ndarray, loadings: np.ndarray, noise: float) -> np.ndarray:
    """log N(x; 0, WWᵀ + σ²I) of each row, for (k, d) loadings."""
    signal, turn = np.linalg.eigh(loadings @ loadings.T)
    explained = (rows @ loadings.T @ turn) ** 2 @ (1 / (signal + noise))
    logdet = np.log1p(signal / noise).sum() + rows.shape[1] * np.log(2 * np.pi * noise)
    return -((np.sum(rows**2, axis=1) - explained) / noise + logdet) / 2
