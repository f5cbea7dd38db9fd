"""The diagonal blocks of the Hessian at a MAP, with no d x d matrix.

Let the m rows of Z be an orthonormal basis of the span of W and X. The block of one column is
H = K⁻¹ + γ(I + ZᵀDZ), with D of size m x m. With P = I − (I + γK)⁻¹ and T = ZPZᵀ, Woodbury gives

    log|K| + log|H| = log|I + γK| + log|I + TD|        γH⁻¹ = P − PZᵀD(I + TD)⁻¹ZP
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayes_stpca.published.block.em import Estimate, Maximiser, PriorCovariance
from bayes_stpca.published.curvature import Curvature
from bayes_stpca.solvers.base import Variances

_SINGULAR = 1e-14


class ColumnBlock(NamedTuple):
    """One column's block."""

    gamma: float
    correction: np.ndarray  # D.
    root: np.ndarray  # S, where SSᵀ = T and SᵀDS is diagonal.
    eigenvalues: np.ndarray  # Of I + TD. H is positive definite if all are positive.
    logdet: float  # log|K| + log|H|.
    pseudo_data: np.ndarray  # √γ Z(w + K⁻¹w/γ). Seen with noise I, it has the posterior mean √γ w.

    @property
    def sizes(self) -> np.ndarray:
        """The eigenvalues made positive, so that even a flagged result is finite."""
        return np.abs(self.eigenvalues).clip(_SINGULAR)

    def woodbury(self) -> np.ndarray:
        """D(I + TD)⁻¹."""
        product = self.correction @ self.root
        return self.correction - product / self.sizes @ product.T

    def stretch(self) -> np.ndarray:
        """F, such that (I + PZᵀFZ)u has the covariance γH⁻¹ if u has P.

        It is S⁻ᵀ((I + SᵀDS)^−½ − I)S⁻¹, rearranged because S may be singular.
        """
        r = np.sqrt(self.sizes)
        q = self.eigenvalues - 1
        weights = (r + 2) / (2 * r * (r + 1) ** 2)
        flipped = self.eigenvalues < _SINGULAR
        weights[flipped] = (1 / r - 1 + q / 2)[flipped] / q[flipped] ** 2
        product = self.correction @ self.root
        return product * weights @ product.T - self.correction / 2


class BlockHessian:
    """The blocks of minus the log joint density."""

    def __init__(self, maximiser: Maximiser, at: Estimate, covariance: PriorCovariance) -> None:
        self.covariance = covariance
        likelihood = Curvature(maximiser.rows, maximiser.n, at.loadings, at.noise)
        self.basis = likelihood.basis
        m, d = likelihood.basis.shape
        self.noise_curvature = likelihood.of_noise - maximiser.prior.terms(at.noise)[2]
        columns = [likelihood.of_column(j) for j in range(maximiser.k)]
        whites, taus = covariance.factors(np.array([gamma for _, gamma, _ in columns]))
        logdets, forms = covariance.solver.forms(self.basis, taus)
        self.neglected = float(covariance.solver.neglected * taus.sum())
        self.blocks = []
        for j, (gradient, gamma, low_rank) in enumerate(columns):
            correction = low_rank / gamma
            values, vectors = np.linalg.eigh(np.eye(m) - forms[j] / whites[j])
            root = vectors * np.sqrt(values.clip(0))
            q, turn = np.linalg.eigh(root.T @ correction @ root)
            logdet = d * np.log(whites[j]) + logdets[j] + np.log(abs(1 + q).clip(_SINGULAR)).sum()
            pseudo_data = (gamma * likelihood.loadings[j] + gradient) / np.sqrt(gamma)
            self.blocks.append(
                ColumnBlock(gamma, correction, root @ turn, 1 + q, logdet, pseudo_data)
            )

    def sampler(self, column: int) -> Callable[[np.random.Generator, int], np.ndarray]:
        """A function that gives (count, d) draws from N(0, H⁻¹)."""
        block = self.blocks[column]
        solver, signal, nugget = self.covariance
        smoothed = self.basis - self.covariance.shifted(block.gamma).solve(self.basis)
        stretch = block.stretch()

        def draw(rng: np.random.Generator, count: int) -> np.ndarray:
            ones = np.ones((count, 1))
            v = Variances(signal * ones, nugget * ones, ones, 0 * ones)
            # With data of zero, the smoother draws from N(0, (K⁻¹ + γI)⁻¹).
            smooth = solver.smoother(np.zeros_like(self.basis[:1]))
            draws = smooth(ones, block.gamma * ones, v, rng)
            return draws + draws @ self.basis.T @ stretch @ smoothed

        return draw
