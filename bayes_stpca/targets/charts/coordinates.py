"""The coordinates that every model samples: the hyper-parameters, and then the charted scores.

Where the samples' noise scales are sampled too, their common level comes before the scores, among
the coordinates that get a dense metric, and the rest come last.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import jax
import numpy as np
import scipy.optimize

from bayes_stpca._arrays import Array, Namespace
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.base import Model
from bayes_stpca.models.draws import Draws
from bayes_stpca.models.parts import Values
from bayes_stpca.models.priors import Parameters
from bayes_stpca.models.scales import NOISE_SCALE, ScaleChart, Weighted
from bayes_stpca.models.scores import ScoreDensity
from bayes_stpca.targets.charts.chart import Chart, Frame, orthonormal, rotations
from bayes_stpca.targets.charts.stretch import Stretch
from bayes_stpca.targets.search.modes import Pilot, Share

_DENSE_SIZE = 200  # Up to this many coordinates, all correlations are worth their cost.


class Point(NamedTuple):
    """What one point stands for, or each of a batch."""

    scalars: Array  # (..., h) the hyper-parameters' coordinates.
    values: Values
    z: Array  # The chart's coordinates.
    scores: Array  # (..., m, k) V in the chart's basis.
    log_scales: Array  # (..., N), or None unless they are sampled.
    weighted: Weighted

    @property
    def gram(self) -> Array:
        """VᵀPV."""
        return self.scores.mT @ self.weighted.scores


class Coordinates(NamedTuple):
    """The part of a density that all models share."""

    parameters: Parameters
    chart: Chart
    share: Share
    score_density: ScoreDensity
    scales: ScaleChart | None
    logdet: Array  # Of the noise's covariance between rows, at the pilot's scales.

    def unpack(self, x: Array, xp: Namespace = np) -> Point:
        """From (..., D) coordinates."""
        h = len(self.parameters)
        r = self.share.anchors.shape[1]
        first = h + (self.scales is not None)
        scalars = x[..., :h]
        z = x[..., first : first + self.chart.size]
        values = self.parameters.values(scalars, xp)
        scores = self.chart.scores(z, xp)
        if self.scales is None:
            batch = x.shape[:-1]
            weighted = Weighted(scores, xp.ones((*batch, 1)), xp.zeros((*batch, r, 0)), self.logdet)
            return Point(scalars, values, z, scores, None, weighted)
        log_scales = self.log_scales(x, xp)
        weighted = self.scales.weighted(scores, log_scales, xp)
        weighted = weighted._replace(logdet=weighted.logdet + self.logdet)
        return Point(scalars, values, z, scores, log_scales, weighted)

    def log_scales(self, x: Array, xp: Namespace = np) -> Array:
        """(..., N) logs of the sampled noise scales, from (..., D) coordinates."""
        assert self.scales is not None
        h = len(self.parameters)
        z = xp.concatenate([x[..., h : h + 1], x[..., h + 1 + self.chart.size :]], -1)
        return self.scales.log_scales(z, self.parameters.values(x[..., :h], xp), xp)

    def log_prior(self, point: Point) -> jax.Array:
        """The prior density of one point's coordinates, times its mode's share of that point."""
        total, gram = self.score_density(point.scores, point.values)
        total += self.chart.log_jacobian(point.z, point.scores) + self.parameters.log_prior(
            point.scalars
        )
        if self.scales is not None:
            total += self.scales.log_prior(point.log_scales, point.values)
        return total + self.share.log_share(point.scalars, point.scores, gram)


@dataclass(frozen=True, eq=False)
class ChartedScores:
    """The points around one mode. It supplies all of a `Target` but the likelihood."""

    coordinates: Coordinates
    guess: np.ndarray  # The pilot's hyper-parameter coordinates.
    frame: Frame
    anchors: int

    @property
    def parameters(self) -> Parameters:
        return self.coordinates.parameters

    @property
    def chart(self) -> Chart:
        """The map that this target's scores go through."""
        return self.coordinates.chart

    @property
    def weak(self) -> int:
        return len(self.frame.norms) - self.frame.anchors

    @property
    def dense_size(self) -> int:
        if len(self.start) <= _DENSE_SIZE:
            return len(self.start)
        return (
            len(self.guess)
            + bool(self.coordinates.scales)
            + self.chart.first
            + len(self.frame.norms) ** 2
        )

    @cached_property
    def start(self) -> np.ndarray:
        n, r = self.frame.basis.shape
        k = len(self.frame.norms)
        c = self.anchors
        z = np.zeros(self.chart.power.shape)
        i = np.arange(k)
        roots = np.sqrt(self._norms)
        outside = (n - r) / (n - r + self.frame.strengths[i, i].clip(r))
        inside = roots * np.sqrt(1 - outside)
        z[i, i] = np.where(i < c, np.log(inside), inside)
        if r < n:
            z[r + i, i] = np.log(roots * np.sqrt(outside) / np.where(i < c, inside, 1))
        expansion = self.chart.expansion
        sizes = np.log(self._norms / self.frame.norms) / 2
        return self._join(self.guess, z, 0.0, expansion.diagonal(sizes) if expansion else 0.0)

    @cached_property
    def is_fixed(self) -> np.ndarray:
        row, column = np.indices(self.chart.power.shape)
        in_c = (row >= self.anchors) & (column >= self.anchors) & (row < self.frame.basis.shape[1])
        return self._join(np.zeros(len(self.guess)), in_c, 0.0).astype(bool)

    @cached_property
    def scale(self) -> np.ndarray:
        n, r = self.frame.basis.shape
        c = self.anchors
        strengths = self.frame.strengths
        z = np.full(self.chart.power.shape, 0.5 / math.sqrt(n))
        z[:r] = (np.abs(np.diag(strengths)[:, None] - strengths).T + n) ** -0.5
        z[: len(strengths)] = z[: len(strengths)].clip(0.02)
        if c < len(strengths):
            shares = np.array([_shares(row[c:], n - r) for row in strengths[c:]])
            z[c:r, c:] = np.sqrt((self._norms[c:] @ shares) / len(shares))[:, None]
        used = np.where(self.chart.is_used, z, 1.0)
        return self._join(np.full(len(self.guess), 0.05), used, 1.0, 0.3)

    def anchored(self) -> Self:
        n, r = self.frame.basis.shape
        k = len(self.frame.norms)
        expansion = self.chart.expansion
        chart = Chart.of(n, r, k, k, int(expansion.freedom) if expansion else None)
        return replace(self, coordinates=self.coordinates._replace(chart=chart), anchors=k)

    def randomise(self, point: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        weak = len(self.frame.norms) - self.anchors
        point = point.copy()
        if weak:
            # The norms of C's columns are known far better than their directions.
            where = np.flatnonzero(self.is_fixed).reshape(-1, weak)
            directions = np.linalg.qr(self.scale[where] * rng.standard_normal(where.shape))[0]
            norms = np.linalg.norm(self.start[where], axis=0)
            point[where] = directions * norms @ rotations(rng, 1, weak)[0]
        return point

    def by_sample(self, rows: np.ndarray) -> np.ndarray:
        """(r, d) rows in the basis, as the rows whose squares `Weighted.weights` weigh."""
        return rows if self.coordinates.scales is None else self.coordinates.scales.lift @ rows

    def squares(self, rows: np.ndarray) -> np.ndarray:
        """Those squares: one sum for each weight."""
        sums = (self.by_sample(rows) ** 2).sum(1)
        return sums.sum(keepdims=True) if self.coordinates.scales is None else sums

    def draws(self, point: Point, loadings: np.ndarray, rng: np.random.Generator | None) -> Draws:
        """A batch of points, with their (B, k, d) loadings."""
        variables = {}
        whitening = self.frame.whitening
        if whitening:
            scales = whitening.scales if point.log_scales is None else np.exp(point.log_scales)
            variables[NOISE_SCALE.name] = np.broadcast_to(scales, (len(loadings), scales.shape[-1]))
        return Draws(point.values, self.to_rows(point.scores, rng), loadings, variables)

    def to_rows(self, scores: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        """(B, m, k) scores in the basis to (B, n, k). Without `rng`, their mean."""
        basis = self.frame.basis
        n, r = self.frame.basis.shape
        inside = self.frame.to_rows @ scores[:, :r]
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
        basis = self.frame.basis
        c = self.anchors
        count, n, k = draws.scores.shape
        r = basis.shape[1]
        whitening = self.frame.whitening
        scores = whitening.whiten(np.eye(n)) @ draws.scores if whitening else draws.scores
        top = (basis[:, :c].T @ scores).mT
        rotation = orthonormal(np.concatenate([top, rng.standard_normal((count, k, k - c))], -1))
        scores = scores @ rotation
        lower = np.tile(np.eye(k), (count, 1, 1))
        lower[:, :c] = basis[:, :c].T @ scores
        mixing = np.zeros((count, 0))
        if expansion := self.chart.expansion:
            mixing = expansion.draw(scores, rng)
            lower = lower @ np.linalg.inv(expansion.triangle(mixing))
        unscaled = scores @ np.linalg.inv(lower)
        if stretch := self.chart.stretch:
            unscaled = stretch.inverse(unscaled, scores)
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
        scales = self.coordinates.scales
        of_scales = np.zeros((count, 0))
        if scales is not None:
            of_scales = scales.locate(draws.variables[NOISE_SCALE.name], draws.values)
        z = z if k else rng.standard_normal((count, 1))
        return np.hstack([scalars, of_scales[:, :1], mixing, z, of_scales[:, 1:]]), rotation

    @property
    def _norms(self) -> np.ndarray:
        """The scores' squared norms, before any expansion gives the weak ones their sizes."""
        expansion = self.chart.expansion
        standard = len(self.frame.basis) - self.anchors
        return np.where(expansion.is_weak if expansion else False, standard, self.frame.norms)

    def _join(
        self, scalars: np.ndarray, z: np.ndarray, others: float, mixing: Array = 0.0
    ) -> np.ndarray:
        """`others` fills the scales' coordinates, and the dummy of a model with no components."""
        scales = self.coordinates.scales
        of_scales = np.full(0 if scales is None else len(scales.pilot), others)
        mixing = np.broadcast_to(mixing, self.chart.first)
        return np.concatenate(
            [scalars, of_scales[:1], mixing, z.ravel() if z.size else [others], of_scales[1:]]
        )


def chart_around(
    model: Model, observations: Observations, parameters: Parameters, pilot: Pilot, share: Share
) -> tuple[Coordinates, np.ndarray, Frame, int]:
    """The fields of `ChartedScores` for one mode."""
    frame = pilot.frame
    whitening = pilot.frame.whitening
    d = len(observations.scale)
    n, r = frame.basis.shape
    k = model.n_components
    c = frame.anchors
    chart = Chart.of(n, r, k, c, model.score_prior.tail_freedom(n))
    if 0 < c < k:
        chart = chart._replace(stretch=Stretch.of(frame.strengths, frame.norms, n, c))
    coordinates = Coordinates(
        parameters,
        chart,
        share,
        model.score_prior.density(observations, None if model.is_exchangeable else frame.to_rows),
        model.noise.scales.chart(whitening, frame.basis, d) if whitening else None,
        np.float64(whitening.logdet if whitening else 0.0),
    )
    return coordinates, pilot.x, frame, c


def _shares(strengths: np.ndarray, outside: int) -> np.ndarray:
    """About E[u²] by axis, for a unit vector with the density exp(Σ strength·u² / 2)."""
    gaps = strengths.max() - strengths

    def excess(shift: float) -> float:
        return np.sum(1 / (shift + gaps)) + outside / (shift + abs(strengths.max())) - 1

    return 1 / (scipy.optimize.brentq(excess, 0.5, len(gaps) + outside + 1) + gaps)
