"""Non-centred coordinates for weak components whose sizes are free.

With unequal components the chart's block C has heavy tails, which NUTS crosses slowly. So write
C = UA⁻¹, with an auxiliary AAᵀ ~ Wishart(f, (I + CᵀC)⁻¹). That changes no integral, and it cancels
the heavy tails: a priori U is then nearly standard normal, and A is Bartlett's triangle.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.special

from bayes_stpca._arrays import Array, Namespace


class Expansion(NamedTuple):
    """The coordinates of A's lower triangle, its diagonal as logs. Those of anchors are dummies."""

    is_weak: Array  # (k,)
    power: Array  # (k,) on each log of the diagonal.
    freedom: Array  # f
    constant: Array

    @classmethod
    def of(cls, n: int, k: int, c: int, freedom: int) -> "Expansion":
        """For n rows, and c of k components anchored."""
        weak = k - c
        place = np.arange(k) - c
        constant = weak * (1 - freedom / 2) * math.log(2)
        constant -= scipy.special.multigammaln(freedom / 2, weak) if weak else 0.0
        constant -= (k * (k + 1) - weak * (weak + 1)) / 4 * math.log(2 * math.pi)
        power = np.where(place >= 0, freedom - place - (n - c), 0.0)
        return cls(place >= 0, power, np.float64(freedom), np.float64(constant))

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return len(self.power) * (len(self.power) + 1) // 2

    def triangle(self, t: Array, xp: Namespace = np) -> Array:
        """(..., k, k) A, which is the identity on the anchors."""
        entries = self._square(t) * self._is_used(xp)
        eye = np.eye(len(self.power))
        return entries * (1 - eye) + xp.exp(entries * eye) * eye

    def log_density(self, t: Array, scores: Array) -> Array:
        """Of one point's coordinates given its (m, k) scores, with the Jacobian of C."""
        square = self._square(t)
        used = self._is_used(jnp)
        weak = scores * self.is_weak
        triangle = self.triangle(t, jnp)
        scale = np.eye(len(self.power)) + weak.T @ weak
        exponent = jnp.sum(triangle * (scale @ triangle) * used) + jnp.sum(~used * square**2)
        logdet = 2 * jnp.log(jnp.diag(jnp.linalg.cholesky(scale))).sum()
        return (
            self.constant + self.power @ jnp.diag(square) + (self.freedom * logdet - exponent) / 2
        )

    def diagonal(self, values: np.ndarray) -> np.ndarray:
        """Coordinates with these (k,) values on the weak part of the diagonal, and else zero."""
        return np.diag(values * self.is_weak)[np.tril_indices(len(values))]

    def draw(self, scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """(B, size) coordinates from their distribution given (B, n, k) charted scores."""
        count, _, k = scores.shape
        square = rng.standard_normal((count, k, k))
        c = k - int(self.is_weak.sum())
        weak = scores[..., c:]
        root = np.linalg.cholesky(np.linalg.inv(np.eye(k - c) + weak.mT @ weak))
        white = rng.standard_normal((count, int(self.freedom), k - c))
        square[:, c:, c:] = root @ np.linalg.cholesky(white.mT @ white)
        at = np.arange(c, k)
        square[:, at, at] = np.log(square[:, at, at])
        return square[:, *np.tril_indices(k)]

    def _square(self, t: Array) -> Array:
        k = len(self.power)
        positions = np.zeros((k, k), dtype=int)
        positions[np.tril_indices(k)] = np.arange(self.size)
        return t[..., positions] * np.tri(k)

    def _is_used(self, xp: Namespace) -> Array:
        return xp.outer(self.is_weak, self.is_weak) & np.tri(len(self.power), dtype=bool)
