"""What a kernel tells a solver, and what every solver offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from bayes_stpca._arrays import Array
from bayes_stpca.data.features import Sites

# Where each τ needs its own factorisation, draws of the loadings share those on a lattice of log τ
# with this step. After `_moved`, the smoother's gain is within 0.005 of the exact one.
_LOG_TAU_STEP = 0.6
_KEPT_FACTORISATIONS = 16


class Correlation(NamedTuple):
    """A kernel's correlation at one shape, with the structure that a solver may exploit."""

    between: Callable[[Any, Any], Any]  # (a, q) and (b, q) locations to an (a, b) matrix.
    along: Callable[[int, np.ndarray], np.ndarray] | None = None  # Of offsets along one axis.
    separable: bool = False  # `between` is the product of `along` over the axes.
    localised: bool = False  # Narrow in space or in frequency, at any length.
    markov: tuple[int, tuple[float, ...]] | None = None  # A Matérn's state size and lengths.

    def matrix(self, sites: Sites) -> Any:
        """The dense R, for NumPy and JAX alike."""
        same = sites.category[:, None] == sites.category[None, :]
        return self.between(sites.points, sites.points) * same


class Variances(NamedTuple):
    """Loadings have the covariance signal·R + nugget·I, and noise has smooth·R + noise·I."""

    signal: Any
    nugget: Any
    noise: Any
    smooth: Any

    def white(self, s: Any) -> Any:
        """c, where a direction with squared scores s has the covariance c(I + τR)."""
        return self.noise + s * self.nugget

    def tau(self, s: Any) -> Any:
        """τ in the same covariance."""
        return (s * self.signal + self.smooth) / self.white(s)


class Forms(NamedTuple):
    """What the likelihood needs of R, for k unit directions u that each have their own τ."""

    logdet: Array  # h at each τ, and last at the noise's if that is smooth.
    quadratics: Array  # (k,) uᵀGu, each at its own τ.
    rest: Array = None  # tr G − Σ uᵀGu at the noise's τ, if that is smooth.
    outside: Array = 0.0  # A penalty for having left a table's window.

    @classmethod
    def of(cls, logdet: Array, rest: Array, quadratic: Array, k: int) -> "Forms":
        """From (..., T) h and the rest, and (..., T, k) uᵀGu."""
        quadratics = (quadratic[..., :k, :k] * np.eye(k)).sum(-1)
        if logdet.shape[-1] == k:
            return cls(logdet, quadratics)
        return cls(logdet, quadratics, rest[..., k:])


class Shifted(NamedTuple):
    """I + τR at one τ."""

    logdet: float
    solve: Callable[[np.ndarray], np.ndarray]  # Applies the inverse to each of (b, d) rows.


Smoother = Callable[[np.ndarray, np.ndarray, Variances, np.random.Generator | None], np.ndarray]


class Solver(ABC):
    """A d x d correlation matrix R. A subclass supplies `shifted` and `draw`."""

    neglected: float = 0.0  # The trace of the part of R that an approximation leaves out.
    lowest: float = 0.0  # R's smallest eigenvalue, if that is negative.
    has_diagonals = False  # Whether it supplies `gain_diagonals` too.

    @abstractmethod
    def shifted(self, tau: float) -> Shifted:
        """Factorise I + τR."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """(count, d) draws from N(0, R)."""

    def forms(self, rows: np.ndarray, taus: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """h = log|I + τR| and G = rows (I + τR)⁻¹ rowsᵀ, as (T,) and (T, n, n)."""
        h = np.empty(len(taus))
        g = np.empty((len(taus), len(rows), len(rows)))
        for i, tau in enumerate(taus):
            h[i], solve = self.shifted(tau)
            g[i] = rows @ solve(rows).T
        return h, g

    def diagonal_forms(self, rows: np.ndarray, taus: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """h and the diagonal of G, as (T,) and (T, n)."""
        h, g = self.forms(rows, taus)
        return h, np.einsum("tii->ti", g)

    def gain_diagonals(self, taus: np.ndarray) -> np.ndarray:
        """The (T, d) diagonals of τR(I + τR)⁻¹."""
        raise NotImplementedError

    def smoother(self, rows: np.ndarray) -> Smoother:
        """A function that draws w ~ N(0, K) given y = √s·w + noise, where y = weights @ rows.

        It takes (b, n) weights, s and the variances as (b, 1) columns, and a random stream; with
        no stream it returns the mean. K may be singular and is never inverted.
        """
        factorised = lru_cache(_KEPT_FACTORISATIONS)(self.shifted)

        def smooth(
            weights: np.ndarray, s: np.ndarray, v: Variances, rng: np.random.Generator | None
        ) -> np.ndarray:
            residual = weights @ rows
            tau = v.tau(s)
            prior: Any = 0.0
            levels = tau[:, 0]
            if rng is not None:
                prior = self.draw_sum(rng, v.signal, v.nugget, residual.shape)
                residual -= np.sqrt(s) * prior + self.draw_sum(rng, v.smooth, v.noise, prior.shape)
                levels = np.exp(np.round(np.log(levels) / _LOG_TAU_STEP) * _LOG_TAU_STEP)
            solved = np.empty_like(residual)
            for level in np.unique(levels):
                at = levels == level
                solved[at] = _moved(factorised(level), residual[at], tau[at] / level)
            # K(I + τR)⁻¹ = (signal/τ)(I − (I + τR)⁻¹) + nugget (I + τR)⁻¹
            gain = v.signal / tau * (residual - solved) + v.nugget * solved
            return prior + np.sqrt(s) / v.white(s) * gain

        return smooth

    def draw_sum(
        self, rng: np.random.Generator, smooth: Any, white: Any, shape: tuple[int, ...]
    ) -> np.ndarray:
        """(b, d) draws from N(0, smooth·R + white·I); the variances are scalars or columns."""
        draws = np.sqrt(white) * rng.standard_normal(shape)
        if np.any(smooth):
            draws += np.sqrt(smooth) * self.draw(rng, shape[0])
        return draws


def _moved(shifted: Shifted, rows: np.ndarray, ratios: np.ndarray) -> np.ndarray:
    """(I + ratio·τR)⁻¹ applied to each row, as a quadratic in S = (I + τR)⁻¹.

    It is exact where an eigenvalue of S is 0, 1/2 or 1, and elsewhere to first order in the ratio.
    """
    once = shifted.solve(rows)
    if np.all(ratios == 1):
        return once
    return once + 2 * (1 - ratios) / (1 + ratios) * (once - shifted.solve(once))
