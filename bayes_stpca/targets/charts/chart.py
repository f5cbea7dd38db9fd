"""Coordinates for the scores that remove their rotation exactly.

In a basis Q from the pilot, with the first c components anchored,

    V = Q [ L   0 ]      L = N·diag(exp l), with N unit lower triangular
          [ BL  C ]

Coordinates fill an m x k array Z. Those that an anchor removes stay as standard normal dummies, so
that every c has the same size and shares one compilation. With more rows than features, the rows
of [B C] beyond the data's span matter only through their Gram matrix, and shrink to its k x k
triangular root.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.special

from bayes_stpca._arrays import Array, Namespace
from bayes_stpca.models.scales import Whitening
from bayes_stpca.targets.charts.expansion import Expansion
from bayes_stpca.targets.charts.stretch import Stretch

_ANCHOR_GAP = 25.0  # Twice the log density that swapping a component for the next must cost.
_CHANCE_SDS = 3.0


class Frame(NamedTuple):
    """What a pilot found out about the scores."""

    basis: np.ndarray  # (n, r) Q; r is d if that leaves k rows over, and else n.
    norms: np.ndarray  # (k,) eigenvalues of VᵀV.
    strengths: np.ndarray  # (k, r): twice the log density that component i gains along column j.
    whitening: Whitening | None = None  # Of the rows that the basis is orthonormal in.
    residuals: float = math.inf  # The degrees of freedom that the noise's variance is known from.

    @property
    def to_rows(self) -> np.ndarray:
        """The (n, r) contrasts of the scores along each of the basis's columns."""
        return self.whitening.root @ self.basis if self.whitening else self.basis

    @property
    def span(self) -> np.ndarray:
        """An (n, k) orthonormal basis of the components' contrasts, the strongest first."""
        return orthonormal(self.to_rows[:, : len(self.norms)])

    def project(self, rows: np.ndarray) -> np.ndarray:
        """(n, d) data in the basis."""
        return self.basis.T @ (self.whitening.whiten(rows) if self.whitening else rows)

    @property
    def anchors(self) -> int:
        """The most leading components whose span stands well clear of the next direction."""
        # With few features the noise scales are uncertain, and other ones can explain a component.
        anchors = 0
        doubt = math.exp(-_CHANCE_SDS * self.whitening.sd) if self.whitening else 1.0
        # On little data the noise can grow to take a component in, so that a gap g costs only
        # m·log(1 + g / m), for m residuals.
        needed = _ANCHOR_GAP * scipy.special.exprel(_ANCHOR_GAP / self.residuals)
        for i, row in enumerate(doubt * self.strengths):
            rival = row[i + 1 :].max(initial=0)
            # The pilot's best direction flatters a component that may be mere noise.
            if row[i] - rival > needed + _CHANCE_SDS * math.sqrt(rival + len(self.basis)):
                anchors = i + 1
        return anchors

    @property
    def log_volume(self) -> float:
        """Roughly, the log volume of the spans that the posterior allows."""
        k = len(self.norms)
        gaps = np.abs(np.diag(self.strengths)[:, None] - self.strengths[:, k:])
        return float(-np.log(gaps + len(self.basis)).sum() / 2)


def row_basis(rows: np.ndarray, k: int) -> np.ndarray:
    """An orthonormal (n, r) basis that spans the columns of the data."""
    n, d = rows.shape
    return np.linalg.qr(rows)[0] if n >= d + k else np.eye(n)


def leading_axes(gains: np.ndarray, count: int) -> np.ndarray:
    """The first `count` directions that `frame_from` would take, for far less work."""
    size = gains.shape[-1]
    axes = np.zeros((gains.shape[-1], 0))
    for i, gain in enumerate(gains):
        # The directions taken are projected out, and sent to the bottom of the spectrum.
        rest = gain - axes @ (axes.T @ gain)
        rest -= (rest @ axes) @ axes.T
        rest -= 2 * np.linalg.norm(rest) * axes @ axes.T
        wanted = count - i if i == len(gains) - 1 else 1
        if not np.isfinite(rest).all():
            raise np.linalg.LinAlgError("A gain is not finite.")
        leading = scipy.linalg.eigh(rest, subset_by_index=(size - wanted, size - 1))[1]
        axes = orthonormal(np.hstack([axes, leading[:, ::-1]]))
    return axes


def frame_from(basis: np.ndarray, norms: np.ndarray, gains: np.ndarray) -> Frame:
    """Let each component in turn take the best direction left, by its own (r, r) gain matrix."""
    rotation = np.eye(basis.shape[1])
    for i, gain in enumerate(gains):
        rest = rotation[:, i:]
        rotation[:, i:] = rest @ np.linalg.eigh(rest.T @ gain @ rest)[1][:, ::-1]
    return Frame(basis @ rotation, norms, ((gains @ rotation) * rotation).sum(1))


class Chart(NamedTuple):
    """The map from Z to V, as masks over Z."""

    is_log: Array  # (m, k)
    is_used: Array
    is_anchor: Array  # The rows of L.
    power: Array  # The log Jacobian is constant + Σ power·Z.
    constant: Array
    expansion: Expansion | None = None  # Its coordinates come before Z.
    stretch: Stretch | None = None  # Of B, if some components are anchored and some weak.

    @classmethod
    def of(cls, n: int, r: int, k: int, c: int, freedom: int | None = None) -> "Chart":
        """For n rows, r of them in the basis, and c of k components anchored.

        `freedom` is that of an `Expansion`, if the weak components need one.
        """
        row, column = np.indices((r if r == n else r + k, k))
        is_anchor = row < c
        in_l = (row == column) & (row < c)
        in_root = row - r == column
        is_used = ~(is_anchor & (column > row)) & (row - r <= column)
        power = in_l * (n + k - 2 * column - 1.0) + in_root * (n - r - column)
        constant = log_frames(k, c) + (log_frames(n - r, k) if r < n else 0.0)
        constant -= 0.5 * math.log(2 * math.pi) * ((~is_used).sum() + (k == 0))
        expansion = Expansion.of(n, k, c, freedom) if freedom else None
        return cls(in_l | in_root, is_used, is_anchor, power, np.float64(constant), expansion)

    @property
    def size(self) -> int:
        """The number of coordinates. With no components one dummy remains, to keep it positive."""
        return self.first + max(self.power.size, 1)

    @property
    def first(self) -> int:
        """Where Z begins."""
        return self.expansion.size if self.expansion else 0

    def scores(self, x: Array, xp: Namespace = np) -> Array:
        """(..., m, k) scores in the basis, from (..., size) coordinates."""
        unscaled, lower = self._factors(x, xp)
        if self.stretch:
            unscaled = self.stretch.forward(unscaled, unscaled @ lower, xp)
        return unscaled @ lower

    def _factors(self, x: Array, xp: Namespace) -> tuple[Array, Array]:
        m, k = self.power.shape
        z = x[..., self.first : self.first + m * k].reshape(*x.shape[:-1], m, k)
        entries = xp.where(self.is_log, xp.exp(z * self.is_log), z) * self.is_used
        in_l = self.is_anchor[:k]
        diagonal = xp.where(
            in_l[:, :1].T, (entries[..., :k, :] * np.eye(k)).sum(-2, keepdims=True), 1
        )
        unit = np.eye(k) + entries[..., :k, :] * (in_l * np.tri(k, k, -1))
        lower = unit * diagonal
        if self.expansion:
            lower = lower @ xp.linalg.inv(self.expansion.triangle(x[..., : self.first], xp))
        return xp.where(self.is_anchor, np.eye(m, k), entries), lower

    def log_jacobian(self, x: Array, scores: Array) -> Array:
        """At one point's coordinates, with the density of the dummies."""
        mixing = x[: self.first]
        rest = x[self.first :]
        z = rest[: self.power.size].reshape(self.power.shape)
        terms = self.power * z - 0.5 * ~self.is_used * z**2
        total = self.constant + terms.sum() - 0.5 * (rest[self.power.size :] ** 2).sum()
        if self.stretch:  # From x again, so that XLA reuses the decomposition in `scores`.
            total += self.stretch.log_jacobian(jnp.matmul(*self._factors(x, jnp)), jnp)
        return total + self.expansion.log_density(mixing, scores) if self.expansion else total


def log_frames(n: int, k: int) -> float:
    """The log volume of the orthonormal n x k frames."""
    j = np.arange(n - k + 1, n + 1)
    return float(np.sum(math.log(2) + j / 2 * math.log(math.pi) - scipy.special.gammaln(j / 2)))


def rotations(rng: np.random.Generator, count: int, k: int) -> np.ndarray:
    """(count, k, k) uniform orthogonal matrices."""
    return orthonormal(rng.standard_normal((count, k, k)))


def orthonormal(matrices: np.ndarray) -> np.ndarray:
    """Gram-Schmidt on the columns."""
    q, triangle = np.linalg.qr(matrices)
    return q * np.sign(np.einsum("...ii->...i", triangle))[..., None, :]
