"""SpStPCA's M-step: minimise ½ tr(WᵀAW) − C·W + ½ tr(WK⁻¹Wᵀ) + rate·‖W‖₁ over (k, d) loadings."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import scipy.linalg

from bayes_stpca._runtime import checkpoint
from bayes_stpca.solvers.spectral import Spectral

_MAX_COORDINATES = 300  # Of coordinate descent, which factorises a matrix of this side.
_MAX_CONDITION = 1e8  # Of a K that may be inverted.
_MAX_SWEEPS = 200
_MAX_STEPS = 2000


class Solution(NamedTuple):
    """An M-step's result."""

    loadings: np.ndarray  # With exact zeros.
    value: float
    error: float  # What is left of the optimality conditions, in the likelihood's sds.


class Lasso(ABC):
    """Solves a sequence of M-steps, each from where the last one ended."""

    steps = 0  # Taken so far.

    @abstractmethod
    def solve(self, a: np.ndarray, c: np.ndarray, tolerance: float) -> Solution:
        """The minimum for a (k, k) matrix A and a (k, d) matrix C."""


def lasso_for(covariance: Spectral, rate: float, start: np.ndarray) -> Lasso:
    """The quicker method that is valid here."""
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


class DualAscent(Lasso):
    """Accelerated projected ascent on the L1 term's subgradient u, which lies within ±rate.

    Given u, W is a smoothing of C − u in K's eigenbasis, so K may be large or singular. This is
    ADMM without a penalty to tune: the alternating minimisation of Tseng (1991), with restarts.
    """

    def __init__(self, covariance: Spectral, rate: float, start: np.ndarray) -> None:
        self._basis = covariance.basis
        self._values = covariance.eigenvalues.clip(0)
        self._rate = rate
        self._u = rate * np.sign(start)

    def solve(self, a: np.ndarray, c: np.ndarray, tolerance: float) -> Solution:
        strengths, axes = np.linalg.eigh(a)
        gain = self._values / (1 + strengths.clip(0)[:, None] * self._values)
        # The longest safe step: a diagonal matrix below the least precision of any direction.
        least = a + np.eye(len(a)) / self._values.max()
        root = np.sqrt(np.diag(least))[:, None]
        step = root**2 * np.linalg.eigvalsh(least / root / root.T)[0]
        u = ahead = self._u
        age = 0
        for _ in range(_MAX_STEPS):
            checkpoint()
            self.steps += 1
            pull = c - ahead
            w = axes @ self._basis.restore(gain * self._basis.rotate(axes.T @ pull))
            free = ahead + step * w
            last = u
            u = free.clip(-self._rate, self._rate)
            residual = u - ahead
            scaled = residual / step
            error = float(np.sqrt(np.einsum("kd,kd->k", scaled, scaled) @ np.diag(least)))
            if error <= tolerance:
                break
            move = u - last
            age = age + 1 if np.vdot(scaled, move) > 0 else 0
            ahead = u + age / (age + 3) * move
        self._u = u
        return Solution((free - u) / step, float(np.vdot(residual - 0.5 * pull, w)), error)
