"""The coordinates that every model samples: the hyper-parameters, and then the charted scores."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import scipy.optimize

from bayes_stpca.models.chart import Chart, Frame, orthonormal, rotations
from bayes_stpca.models.modes import Share
from bayes_stpca.models.priors import Parameters
from bayes_stpca.models.target import Draws

_DENSE_SIZE = 200  # Up to this many coordinates, all correlations are worth their cost.


class Coordinates(NamedTuple):
    """The part of a density that all models share."""

    parameters: Parameters
    chart: Chart
    share: Share

    def log_prior(self, scalars: jax.Array, z: jax.Array, scores: jax.Array) -> jax.Array:
        """The prior density of one point's coordinates, times its mode's share of that point."""
        prior = self.chart.log_prior(z, scores) + self.parameters.log_prior(scalars)
        return prior + self.share.log_share(scalars, scores)


@dataclass(frozen=True, eq=False)
class ChartedScores:
    """Points that hold the hyper-parameters and then Z: the better part of a `Target`."""

    parameters: Parameters
    guess: np.ndarray  # The pilot's hyper-parameter coordinates.
    frame: Frame
    anchors: int
    share: Share

    @cached_property
    def chart(self) -> Chart:
        """The map that this target's coordinates go through."""
        n, r = self.frame.basis.shape
        return Chart.of(n, r, len(self.frame.norms), self.anchors)

    @property
    def coordinates(self) -> Coordinates:
        """For a density."""
        return Coordinates(self.parameters, self.chart, self.share)

    @property
    def weak(self) -> int:
        return len(self.frame.norms) - self.frame.anchors

    @property
    def dense_size(self) -> int:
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
    def is_fixed(self) -> np.ndarray:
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

    def randomise(self, point: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        weak, point = len(self.frame.norms) - self.anchors, point.copy()
        if weak:
            # The norms of C's columns are known far better than their directions.
            where = np.flatnonzero(self.is_fixed[: len(self.guess) + self.chart.size]).reshape(
                -1, weak
            )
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
        return inside + orthonormal(white - basis @ (basis.T @ white)) @ scores[:, r:]

    def locate(self, draws: Draws, rng: np.random.Generator) -> np.ndarray:
        return self.locate_scores(draws, rng)[0]

    def locate_scores(
        self, draws: Draws, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The points, and the (B, k, k) rotations that take the draws' scores to the chart's."""
        basis, c, (count, n, k) = self.frame.basis, self.anchors, draws.scores.shape
        r = basis.shape[1]
        top = (basis[:, :c].T @ draws.scores).mT
        rotation = orthonormal(np.concatenate([top, rng.standard_normal((count, k, k - c))], -1))
        scores = draws.scores @ rotation
        lower = np.tile(np.eye(k), (count, 1, 1))
        lower[:, :c] = basis[:, :c].T @ scores
        unscaled = scores @ np.linalg.inv(lower)
        z = basis.T @ unscaled
        if r < n:
            outside = unscaled - basis @ z
            z = np.concatenate([z, orthonormal(outside).mT @ outside], axis=1)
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


def _shares(strengths: np.ndarray, outside: int) -> np.ndarray:
    """About E[u²] by axis, for a unit vector with the density exp(Σ strength·u² / 2)."""
    gaps = strengths.max() - strengths

    def excess(shift: float) -> float:
        return np.sum(1 / (shift + gaps)) + outside / (shift + abs(strengths.max())) - 1

    return 1 / (scipy.optimize.brentq(excess, 0.5, len(gaps) + outside + 1) + gaps)
