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
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.optimize
import scipy.special

from bayes_stpca.models.priors import Parameters
from bayes_stpca.models.target import Draws

_ANCHOR_GAP = 25.0  # Twice the log density that swapping a component for the next must cost.
_CHANCE_SDS = 3.0
_DENSE_SIZE = 200  # Up to this many coordinates, all correlations are worth their cost.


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


@dataclass(frozen=True, eq=False)
class ChartedScores:
    """Points that hold the hyper-parameters and then Z: the better part of a `Target`."""

    parameters: Parameters
    guess: np.ndarray  # The pilot's hyper-parameter coordinates.
    frame: Frame
    anchors: int

    @cached_property
    def chart(self) -> Chart:
        """The map that this target's coordinates go through."""
        n, r = self.frame.basis.shape
        return Chart.of(n, r, len(self.frame.norms), self.anchors)

    @property
    def weak(self) -> int:
        return len(self.frame.norms) - self.frame.anchors

    @property
    def head(self) -> int:
        size = len(self.parameters) + self.chart.size
        return size if size <= _DENSE_SIZE else len(self.parameters) + len(self.frame.norms) ** 2

    @cached_property
    def start(self) -> np.ndarray:
        (n, r), k, c = self.frame.basis.shape, len(self.frame.norms), self.anchors
        z, i, roots = np.zeros(self.chart.power.shape), np.arange(k), np.sqrt(self.frame.norms)
        outside = (n - r) / (n - r + self.frame.strengths[i, i].clip(r))
        inside = roots * np.sqrt(1 - outside)
        z[i, i] = np.where(i < c, np.log(inside), inside)
        if r < n:
            z[r + i, i] = np.log(roots * np.sqrt(outside) / np.where(i < c, inside, 1))
        return self._join(self.guess, z, 0.0)

    @cached_property
    def held(self) -> np.ndarray:
        row, column = np.indices(self.chart.power.shape)
        in_c = (row >= self.anchors) & (column >= self.anchors) & (row < self.frame.basis.shape[1])
        return self._join(np.zeros(len(self.guess)), in_c, 0.0).astype(bool)

    @cached_property
    def scale(self) -> np.ndarray:
        (n, r), c, strengths = self.frame.basis.shape, self.anchors, self.frame.strengths
        z = np.full(self.chart.power.shape, 0.5 / math.sqrt(n))
        z[:r] = (np.abs(np.diag(strengths)[:, None] - strengths).T + n) ** -0.5
        z[: len(strengths)] = z[: len(strengths)].clip(0.02)
        if c < len(strengths):
            shares = np.array([_shares(row[c:], n - r) for row in strengths[c:]])
            z[c:r, c:] = np.sqrt((self.frame.norms[c:] @ shares) / len(shares))[:, None]
        return self._join(np.full(len(self.guess), 0.05), np.where(self.chart.is_used, z, 1.0), 1.0)

    def anchored(self) -> Self:
        return replace(self, anchors=len(self.frame.norms))

    def scatter(self, point: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        weak, point = len(self.frame.norms) - self.anchors, point.copy()
        if weak:
            # The norms of C's columns are known far better than their directions.
            where = np.flatnonzero(self.held[: len(self.guess) + self.chart.size]).reshape(-1, weak)
            directions = np.linalg.qr(self.scale[where] * rng.standard_normal(where.shape))[0]
            norms = np.linalg.norm(self.start[where], axis=0)
            point[where] = directions * norms @ rotations(rng, 1, weak)[0]
        return point

    def values(self, points: np.ndarray) -> dict[str, Any]:
        """The hyper-parameters at (..., D) points."""
        return self.parameters.values(points[..., : len(self.guess)])

    def scores(self, points: np.ndarray) -> np.ndarray:
        """The (..., m, k) scores in the basis at (..., D) points."""
        return self.chart.scores(points[..., len(self.guess) :])

    def to_rows(self, scores: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        """(B, m, k) scores in the basis to (B, n, k). Without `rng`, their mean."""
        basis, (n, r) = self.frame.basis, self.frame.basis.shape
        inside = basis @ scores[:, :r]
        if r == n or rng is None:
            return inside
        white = rng.standard_normal(inside.shape)
        return inside + _orthonormal(white - basis @ (basis.T @ white)) @ scores[:, r:]

    def locate(self, draws: Draws, rng: np.random.Generator) -> np.ndarray:
        return self.locate_scores(draws, rng)[0]

    def locate_scores(
        self, draws: Draws, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The points, and the (B, k, k) rotations that take the draws' scores to the chart's."""
        basis, c, (count, n, k) = self.frame.basis, self.anchors, draws.scores.shape
        r = basis.shape[1]
        top = (basis[:, :c].T @ draws.scores).mT
        rotation = _orthonormal(np.concatenate([top, rng.standard_normal((count, k, k - c))], -1))
        scores = draws.scores @ rotation
        lower = np.tile(np.eye(k), (count, 1, 1))
        lower[:, :c] = basis[:, :c].T @ scores
        unscaled = scores @ np.linalg.inv(lower)
        z = basis.T @ unscaled
        if r < n:
            outside = unscaled - basis @ z
            z = np.concatenate([z, _orthonormal(outside).mT @ outside], axis=1)
        diagonal = np.einsum("bii->bi", lower)[:, None, :]
        z[:, :c] = np.where(np.eye(c, k), lower[:, :c], lower[:, :c] / diagonal)
        z[:, self.chart.is_log] = np.log(z[:, self.chart.is_log])
        z = np.where(self.chart.is_used, z, rng.standard_normal(z.shape)).reshape(count, -1)
        scalars = np.broadcast_to(
            self.parameters.coordinates(draws.values), (count, len(self.guess))
        )
        return np.hstack([scalars, z if k else rng.standard_normal((count, 1))]), rotation

    @staticmethod
    def _join(scalars: np.ndarray, z: np.ndarray, dummy: float) -> np.ndarray:
        return np.concatenate([scalars, z.ravel() if z.size else [dummy]])


def rotations(rng: np.random.Generator, count: int, k: int) -> np.ndarray:
    """(count, k, k) uniform orthogonal matrices."""
    return _orthonormal(rng.standard_normal((count, k, k)))


def _orthonormal(matrices: np.ndarray) -> np.ndarray:
    """Gram-Schmidt on the columns."""
    q, triangle = np.linalg.qr(matrices)
    return q * np.sign(np.einsum("...ii->...i", triangle))[..., None, :]


def _shares(strengths: np.ndarray, outside: int) -> np.ndarray:
    """About E[u²] by axis, for a unit vector with the density exp(Σ strength·u² / 2)."""
    gaps = strengths.max() - strengths

    def excess(shift: float) -> float:
        return np.sum(1 / (shift + gaps)) + outside / (shift + abs(strengths.max())) - 1

    return 1 / (scipy.optimize.brentq(excess, 0.5, len(gaps) + outside + 1) + gaps)
