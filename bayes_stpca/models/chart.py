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
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize
import scipy.special

_ANCHOR_GAP = 25.0  # Twice the log density that swapping a component for the next must cost.
_CHANCE_SDS = 3.0


class Frame(NamedTuple):
    """What a pilot found out about the scores."""

    basis: np.ndarray  # (n, r) Q; r is d if that leaves k rows over, and else n.
    norms: np.ndarray  # (k,) eigenvalues of VᵀV.
    strengths: np.ndarray  # (k, r): twice the log density that component i gains along column j.

    @property
    def anchors(self) -> int:
        """The most leading components whose span stands well clear of the next direction."""
        anchors = 0
        for i, row in enumerate(self.strengths):
            rival = row[i + 1 :].max(initial=0)
            # The pilot's best direction flatters a component that may be mere noise.
            if row[i] - rival > _ANCHOR_GAP + _CHANCE_SDS * math.sqrt(rival + len(self.basis)):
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


def frame_from(basis: np.ndarray, norms: np.ndarray, gains: np.ndarray) -> Frame:
    """Let each component in turn take the best direction left, by its own (r, r) gain matrix."""
    rotation = np.eye(basis.shape[1])
    for i, gain in enumerate(gains):
        rest = rotation[:, i:]
        rotation[:, i:] = rest @ np.linalg.eigh(rest.T @ gain @ rest)[1][:, ::-1]
    return Frame(basis @ rotation, norms, ((gains @ rotation) * rotation).sum(1))


class Chart(NamedTuple):
    """The map from Z to V, as masks over Z."""

    is_log: Any  # (m, k)
    is_used: Any
    is_anchor: Any  # The rows of L.
    power: Any  # The log Jacobian is constant + Σ power·Z.
    constant: Any

    @classmethod
    def of(cls, n: int, r: int, k: int, c: int) -> "Chart":
        """For n rows, r of them in the basis, and c of k components anchored."""
        row, column = np.indices((r if r == n else r + k, k))
        is_anchor, in_l, in_root = row < c, (row == column) & (row < c), row - r == column
        is_used = ~(is_anchor & (column > row)) & (row - r <= column)
        power = in_l * (n + k - 2 * column - 1.0) + in_root * (n - r - column)
        constant = log_frames(k, c) + (log_frames(n - r, k) if r < n else 0.0)
        constant -= 0.5 * math.log(2 * math.pi) * (n * k + (~is_used).sum() + (k == 0))
        return cls(in_l | in_root, is_used, is_anchor, power, np.float64(constant))

    @property
    def size(self) -> int:
        """The number of coordinates. With no components one dummy remains, to keep it positive."""
        return max(self.power.size, 1)

    def scores(self, x: Any, xp: Any = np) -> Any:
        """(..., m, k) scores in the basis, from (..., size) coordinates."""
        m, k = self.power.shape
        z = x[..., : m * k].reshape(*x.shape[:-1], m, k)
        entries = xp.where(self.is_log, xp.exp(z * self.is_log), z) * self.is_used
        in_l = self.is_anchor[:k]
        diagonal = xp.where(
            in_l[:, :1].T, (entries[..., :k, :] * np.eye(k)).sum(-2, keepdims=True), 1
        )
        unit = np.eye(k) + entries[..., :k, :] * (in_l * np.tri(k, k, -1))
        return xp.where(self.is_anchor, np.eye(m, k), entries) @ (unit * diagonal)

    def log_prior(self, x: Any, scores: Any) -> Any:
        """The density of one point's coordinates when V is standard normal."""
        z = x[: self.power.size].reshape(self.power.shape)
        terms = self.power * z - 0.5 * (scores**2 + ~self.is_used * z**2)
        return self.constant + terms.sum() - 0.5 * (x[self.power.size :] ** 2).sum()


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
