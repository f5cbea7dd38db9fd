"""The MAP of (W, σ²) at a given kernel, by EM.

Plain EM is very slow in the scale of W, which only the priors determine. So each step ends with
the best rescaling (parameter expansion), and pairs of steps are extrapolated (SQUAREM).
"""

import math
from typing import NamedTuple

import numpy as np

from bayes_stpca._runtime import checkpoint
from bayes_stpca.models import ppca
from bayes_stpca.published.block.noise_prior import NoisePrior
from bayes_stpca.solvers.base import Shifted, Solver

_MAX_CYCLES = 1000
_FAINT = 1e-3  # A column's squared norm over σ².


class PriorCovariance(NamedTuple):
    """K = signal·R + nugget·I."""

    solver: Solver
    signal: float
    nugget: float

    @property
    def is_valid(self) -> bool:
        """Whether the nugget makes up for any negative eigenvalue of R."""
        return self.signal * self.solver.lowest + max(self.nugget, 0.0) >= 0

    def factors(self, gamma: float | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """c and τ, where I + γK = c(I + τR)."""
        white = np.asarray(1 + gamma * self.nugget)
        return white, gamma * self.signal / white

    def shifted(self, gamma: float) -> Shifted:
        """Factorise I + γK, except that `logdet` leaves out d log c."""
        white, tau = self.factors(gamma)
        logdet, solve = self.solver.shifted(float(tau))
        return Shifted(logdet, lambda rows: solve(rows) / white)


class Estimate(NamedTuple):
    """A point (W, σ²)."""

    loadings: np.ndarray  # (k, d)
    dual: np.ndarray  # (k, d) K⁻¹W, which the M step gives without inverting K.
    noise: float
    converged: bool = False


class Maximiser:
    """The joint density of one data set, W and σ², at any K."""

    def __init__(self, rows: np.ndarray, k: int, prior: NoisePrior) -> None:
        self.n, self.d = rows.shape
        self.k = k
        self.prior = prior
        # Only XᵀX matters, so at most d rows are kept.
        self.rows = np.asarray(np.linalg.qr(rows, mode="r")) if self.n > self.d else rows
        self._total = float(np.sum(rows**2))
        pca = ppca.principal_axes(self.rows)
        pca = pca._replace(variances=pca.variances * len(self.rows) / self.n)
        noise = prior.clip(max(pca.noise_variance(k), 1e-14 * self._total / rows.size))
        loadings = pca.loadings(k, noise, least=noise / 10)
        self._start = Estimate(loadings, np.zeros_like(loadings), noise)

    def fit(
        self, covariance: PriorCovariance, start: Estimate | None = None, tolerance: float = 1e-9
    ) -> Estimate:
        """The MAP, with orthogonal columns of falling norm. `start` may come from another K."""
        # A column of zeros would stay one, even where this K supports it.
        if start is None or np.sum(start.loadings[-1] ** 2) < _FAINT * start.noise:
            start = self._start
        current = self.step(start, covariance)
        reach = 4.0
        for _ in range(_MAX_CYCLES):
            checkpoint()
            once = self.step(current, covariance)
            twice = self.step(once, covariance)
            whitener = np.linalg.inv(np.linalg.cholesky(self._inner(twice)))
            first = _change(current, once, whitener)
            second = _change(once, twice, whitener)
            rounding = 1e-14 * self._total / (self.n * self.d * twice.noise)  # Of σ².
            if np.linalg.norm(second) < tolerance + rounding:
                return _orthogonal(twice._replace(converged=True))
            wanted = np.linalg.norm(first) / (np.linalg.norm(second - first) + 1e-300)
            stride = float(np.clip(wanted, 1, reach))
            leap = self.step(self._extrapolate(current, once, twice, stride), covariance)
            if self.log_joint(leap) >= self.log_joint(twice) - rounding * self.n * self.d:
                current = leap
                reach = max(reach, 4 * stride)
            else:
                current = twice
                reach = max(stride / 4, 2.0)
        return _orthogonal(current)

    def step(self, at: Estimate, covariance: PriorCovariance) -> Estimate:
        """One step of EM, and the rescaling."""
        inverse = np.linalg.inv(self._inner(at))
        scores = self.rows @ at.loadings.T @ inverse
        second_moments, axes = np.linalg.eigh(self.n * at.noise * inverse + scores.T @ scores)
        # Along A's eigenvectors, WA + σ²K⁻¹W = XᵀV is k separate systems.
        targets = (scores @ axes).T @ self.rows
        s = second_moments[:, None]
        gammas = second_moments / at.noise
        solved = np.vstack(
            [covariance.shifted(g).solve(y[None]) for g, y in zip(gammas, targets, strict=True)]
        )
        loadings = (targets - solved) / s
        dual = solved / at.noise
        squares = self._total - np.sum(loadings * (targets + solved))
        noise = self.prior.mode(max(squares, 1e-16 * self._total), self.n * self.d)

        # The best covariance Σ of the scores solves Σ(WᵀK⁻¹W)Σ + nΣ = A; then W becomes WΣ^½.
        p, turn = np.linalg.eigh(np.sqrt(s * s.T) * (loadings @ dual.T))
        root = np.sqrt(s) * turn * np.sqrt(2 / (self.n + np.sqrt(self.n**2 + 4 * p.clip(0))))
        left, singular, _ = np.linalg.svd(root)
        rescale = axes @ (left * singular) @ left.T
        return Estimate(rescale @ loadings, rescale @ dual, noise)

    def log_joint(self, at: Estimate) -> float:
        """The objective, without the normaliser of W's prior."""
        inner = self._inner(at)
        projected = at.loadings @ self.rows.T
        logdet = (self.d - self.k) * math.log(at.noise) + np.linalg.slogdet(inner)[1]
        squares = (self._total - np.sum(projected * np.linalg.solve(inner, projected))) / at.noise
        deviance = self.n * (self.d * math.log(2 * math.pi) + logdet) + squares
        return self.prior.terms(at.noise)[0] - (deviance + np.vdot(at.loadings, at.dual)) / 2

    def _inner(self, at: Estimate) -> np.ndarray:
        return at.loadings @ at.loadings.T + at.noise * np.eye(self.k)

    def _extrapolate(self, a: Estimate, b: Estimate, c: Estimate, stride: float) -> Estimate:
        weights = np.array([(1 - stride) ** 2, 2 * stride * (1 - stride), stride**2])
        loadings = weights[0] * a.loadings + weights[1] * b.loadings + weights[2] * c.loadings
        growth = np.clip(weights @ np.log(np.divide([a.noise, b.noise, c.noise], c.noise)), -1, 1)
        return c._replace(loadings=loadings, noise=self.prior.clip(c.noise * math.exp(growth)))


def _change(old: Estimate, new: Estimate, whitener: np.ndarray) -> np.ndarray:
    """A step, relative to the size of each component and of σ²."""
    return np.append(whitener @ (new.loadings - old.loadings), math.log(new.noise / old.noise))


def _orthogonal(at: Estimate) -> Estimate:
    turn = np.linalg.svd(at.loadings, full_matrices=False)[0].T
    columns = turn @ at.loadings
    largest = columns[np.arange(len(turn)), np.abs(columns).argmax(1)]
    turn = turn * np.where(largest < 0, -1.0, 1.0)[:, None]
    return at._replace(loadings=turn @ at.loadings, dual=turn @ at.dual)
