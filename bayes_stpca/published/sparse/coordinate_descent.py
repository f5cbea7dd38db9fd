"""The thesis's M-step for SpStPCA, which needs K⁻¹ and so serves only small problems."""

import numpy as np
import scipy.linalg

from bayes_stpca._runtime import checkpoint
from bayes_stpca.solvers.spectral import Spectral
from bayes_stpca.targets.spstpca.lasso import DualAscent, Lasso, Solution

_MAX_COORDINATES = 300  # It factorises a matrix of this side.
_MAX_CONDITION = 1e8  # Of a K that may be inverted.
_MAX_SWEEPS = 200


def lasso_for(covariance: Spectral, rate: float, start: np.ndarray) -> Lasso:
    """The thesis's method where it is valid, and else the general one."""
    values = covariance.eigenvalues
    if rate > 0 and start.size <= _MAX_COORDINATES and values.min() > values.max() / _MAX_CONDITION:
        return CoordinateDescent(covariance, rate, start)
    return DualAscent(covariance, rate, start)


class CoordinateDescent(Lasso):
    """The thesis's method, with A's off-diagonal terms that its equation 5.35 drops.

    Sweeps find the signs. They crawl when K is smooth, so a linear solve finds the values.
    """

    def __init__(self, covariance: Spectral, rate: float, start: np.ndarray) -> None:
        basis = covariance.basis
        (k, d) = start.shape
        inverse = basis.restore(basis.rotate(np.eye(d)) / covariance.eigenvalues)
        self._prior = np.kron(np.eye(k), inverse)
        self._rate = rate
        self._w = start.ravel()

    def solve(self, a: np.ndarray, c: np.ndarray, tolerance: float) -> Solution:
        q = self._prior + np.kron(a, np.eye(c.shape[1]))
        linear = c.ravel()
        w = self._w
        for _ in range(_MAX_SWEEPS):
            checkpoint()
            self.steps += 1
            w = self._solve_signed(q, linear, sweep(q, linear, self._rate, w))
            slope = linear - q @ w
            excess = (np.abs(slope) - self._rate).clip(0) / np.sqrt(np.diag(q))
            error = float(np.linalg.norm(excess[w == 0]))
            if error <= tolerance:
                break
        self._w = w
        value = self._rate * np.abs(w).sum() - 0.5 * (linear + slope) @ w
        return Solution(w.reshape(c.shape), value, error)

    def _solve_signed(self, q: np.ndarray, c: np.ndarray, w: np.ndarray) -> np.ndarray:
        """The minimum with these signs; a coordinate that reaches zero on the way stays there."""
        while (on := np.flatnonzero(w)).size:
            factor = scipy.linalg.cho_factor(q[np.ix_(on, on)], check_finite=False)
            goal = scipy.linalg.cho_solve(factor, c[on] - self._rate * np.sign(w[on]))
            crossing = on[goal * w[on] < 0]
            if not crossing.size:
                w[on] = goal
                break
            fractions = w[crossing] / (w[crossing] - goal[goal * w[on] < 0])
            w[on] += fractions.min() * (goal - w[on])
            w[crossing[fractions.argmin()]] = 0.0
        return w


def sweep(q: np.ndarray, c: np.ndarray, rate: float, w: np.ndarray) -> np.ndarray:
    """Soft-threshold each coordinate of ½wᵀQw − c·w + rate·‖w‖₁ in turn.

    Given the signs that result, a sweep is one triangular solve. Each guess at the signs is right
    at least one coordinate further than the last, and usually the first or second is right.
    """
    lower = np.tril(q, -1)
    ahead = c - np.triu(q, 1) @ w
    signs = np.sign(w)
    for _ in range(len(w) + 1):
        on = np.flatnonzero(signs)
        w = np.zeros(len(w))
        w[on] = scipy.linalg.solve_triangular(
            q[np.ix_(on, on)], ahead[on] - rate * signs[on], lower=True, check_finite=False
        )
        pull = ahead - lower @ w
        guess = signs
        signs = np.sign(pull) * (np.abs(pull) > rate)
        if np.array_equal(guess, signs):
            break
    return w
