"""SpStPCA's M-step: minimise ½ tr(WᵀAW) − C·W + ½ tr(WK⁻¹Wᵀ) + rate·‖W‖₁ over (k, d) loadings."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from bayes_stpca._runtime import checkpoint
from bayes_stpca.solvers.spectral import Spectral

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
        u = self._u
        ahead = u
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
