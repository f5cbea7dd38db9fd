"""Expectation propagation, which puts a Gaussian term in the place of each cell's bound.

Given its observed cells and its scores z, a sample's hidden cells are x = a + Bz + e, with
e ~ N(0, nC) at the noise scale n. Each bound becomes a term exp(−τ(x − y)²/2), as if y had been
measured with the precision τ. The terms are changed until each gives its cell the mean and variance
that the bound itself would, given all the other terms. That is exact for one censored cell.
"""

from typing import NamedTuple

import numpy as np
import scipy.special

from bayes_stpca._runtime import checkpoint
from bayes_stpca.data.truncation import Tail, bounded_cells
from bayes_stpca.results.bounds.chunks import Chunks
from bayes_stpca.results.projection import Projection

_TOLERANCE = 0.02  # Of a cell's sd, in its mean and its sd. The density errs by about its square.
_MOST_SWEEPS = 300
_STEPS = (0.1, 0.9)  # The least and the first share of a change that is made.
_SURE = 8.0  # Sds on the right side of a limit, past which a bound says nothing.
_LEAST_VARIANCE = 1e-6  # That a term leaves of its cell's, which keeps the others' part accurate.


class Terms(NamedTuple):
    """Where the iteration stands. One draw's end is a good start for the next."""

    precision: np.ndarray  # (G, w) τ.
    centre: np.ndarray  # (G, w) y.
    log_scale: np.ndarray  # (R,) the mode of each sample's log noise scale.

    @classmethod
    def flat(cls, chunks: Chunks) -> "Terms":
        """Those that say nothing."""
        return cls(np.zeros(chunks.cells.shape), chunks.limits, np.zeros(len(chunks.samples)))


class _Observed(NamedTuple):
    """One draw's `Projection` of the R censored samples' observed cells."""

    gram: np.ndarray  # (R, k, k)
    projected: np.ndarray  # (R, k)
    distance: np.ndarray  # (R,), as are the next three.
    d: np.ndarray
    extra_noise: np.ndarray
    score_variance: np.ndarray
    spread: float

    @classmethod
    def of(cls, projection: Projection, at: np.ndarray) -> "_Observed":
        m = projection.distance.shape[1]
        return cls(
            projection.gram[0, at],
            projection.projected[0, at],
            projection.distance[0, at],
            projection.d[at, 0],
            np.broadcast_to(projection.extra_noise, m)[at],
            1 + np.broadcast_to(projection.extra_variance, m)[at],
            float(np.ravel(projection.spread)[0]),
        )


class Bounded:
    """The Gaussian posterior of R samples under some terms.

    With T = diag(τ), M = (I + nCT)⁻¹ and r = y − a, the terms add (r − Bz)ᵀTM(r − Bz) to −2 times
    the log density of z, and given z the cells have the mean y − M(r − Bz) and the covariance nMC.
    """

    def __init__(
        self, observed: _Observed, chunks: Chunks, lines: np.ndarray, terms: Terms
    ) -> None:
        """`lines` are the (G, w, k + 1) columns [B, a]."""
        self.terms = terms
        self.count = len(chunks.samples)
        self._observed = observed
        self._chunks = chunks
        tau = terms.precision
        k = lines.shape[-1] - 1
        self._noise = noise = np.exp(terms.log_scale) + observed.extra_noise
        covariance = noise[chunks.row, None, None] * chunks.covariance
        columns = np.concatenate([lines[..., :k], (terms.centre - lines[..., k])[..., None]], -1)
        if covariance.shape[-1] == 1:
            self._widening = 1 + covariance * tau[..., None]
            self._free = 1 / self._widening[..., 0]
            damped = columns / self._widening
            variances = self._free * covariance[..., 0]
        else:
            self._widening = np.eye(tau.shape[1]) + covariance * tau[:, None]
            inverse = np.linalg.inv(self._widening)
            self._free = np.diagonal(inverse, axis1=1, axis2=2)
            damped = inverse @ columns
            variances = np.einsum("gij,gij->gi", inverse, covariance)

        self._added = noise[:, None, None] * chunks.by_sample(
            columns.mT @ (tau[..., None] * damped)
        )
        self._gram = observed.gram + self._added[:, :k, :k]
        self._projected = observed.projected + self._added[:, :k, k]
        prior = np.eye(k) / observed.score_variance[:, None, None]
        self._doubt = np.linalg.inv(prior + self._gram / noise[:, None, None])
        self._scores = np.einsum("rij,rj->ri", self._doubt, self._projected) / noise[:, None]

        slopes = damped[..., :k]
        self._misfit = damped[..., k] - np.einsum("gwk,gk->gw", slopes, self._scores[chunks.row])
        from_scores = np.einsum("gwk,gwk->gw", slopes @ self._doubt[chunks.row], slopes)
        self._variances = variances + from_scores
        # Each cell without its own term:
        self._kept = (self._free - tau * from_scores).clip(_LEAST_VARIANCE**2)
        self._means = terms.centre - self._misfit / self._kept
        self._sds = np.sqrt(self._variances / self._kept)
        slack = chunks.sides * (self._means - chunks.limits) / self._sds
        self._slack = np.where(chunks.sides == 0, _SURE, slack.clip(max=_SURE))
        self._tail = Tail.of(self._slack)

    @classmethod
    def solve(
        cls, projection: Projection, chunks: Chunks, lines: np.ndarray, terms: Terms
    ) -> "Bounded":
        """Iterate from `terms`. `projection` is one draw's, of all the samples' observed cells."""
        observed = _Observed.of(projection, chunks.samples)
        steps = np.full(len(chunks.samples), _STEPS[1])
        earlier = np.full(len(chunks.samples), np.inf)
        for _ in range(_MOST_SWEEPS):
            checkpoint()
            posterior = cls(observed, chunks, lines, terms)
            scale_step, errors = posterior._errors()
            if errors.max() < _TOLERANCE:
                return posterior
            # All terms move at once, so those of correlated cells can overshoot together.
            steps = np.where(errors < earlier, 1.1 * steps, 0.6 * steps).clip(*_STEPS)
            earlier = errors
            terms = posterior._moved(steps, scale_step)
        raise np.linalg.LinAlgError("The bounds of the censored cells could not be solved for.")

    def added_to(self, projection: Projection) -> Projection:
        """The projection with the bounds, whose density then includes their probability.

        A projection depends on the noise scale n through d·log n + distance / n. Those two are set
        to give the bounds' own slope and curvature in log n, at its mode.
        """
        chunks = self._chunks
        noise = self._noise
        tau = self.terms.precision
        h = self._slack
        k = self._scores.shape[1]
        distance = self._added[:, k, k]
        pulls = np.column_stack([-self._scores, np.ones(len(noise))])
        squares = np.einsum("ri,rij,rj->r", pulls, self._added, pulls)
        bends = h * self._tail.mean * (h * self._tail.excess - 1) / 4
        correction = 2 * noise * chunks.by_sample(bends.sum(1)).clip(0) - squares
        # No scores may explain more than all of the distance.
        explained = np.einsum(
            "ri,rij,rj->r",
            self._projected,
            np.linalg.pinv(self._gram, hermitian=True),
            self._projected,
        )
        correction = np.maximum(correction, explained - self._observed.distance - distance)
        d = self._term_counts() + correction / noise

        if self._widening.shape[-1] == 1:
            logdet = np.log(self._widening).sum((1, 2))
        else:
            logdet = np.linalg.slogdet(self._widening)[1]
        heights = 2 * scipy.special.log_ndtr(h) - np.log(self._kept)
        heights += tau * self._misfit**2 / self._kept
        logdet = chunks.by_sample(logdet - heights.sum(1)) - d * np.log(noise) - correction / noise

        def plus(whole: np.ndarray, part: np.ndarray) -> np.ndarray:
            whole = whole.astype(float)
            whole[0, chunks.samples] += part
            return whole

        return projection._replace(
            gram=plus(projection.gram, self._added[:, :k, :k]),
            projected=plus(projection.projected, self._added[:, :k, k]),
            distance=plus(projection.distance, distance + correction),
            logdet=plus(projection.logdet, logdet),
            d=plus(projection.d.T, d).T,
        )

    def fill(self, cells: np.ndarray, scales: np.ndarray, rng: np.random.Generator | None) -> None:
        """Put these samples' cells into all (M,): each drawn by itself, or without `rng` its mean.

        A draw goes with one of the (m,) noise `scales`.
        """
        chunks = self._chunks
        sds = self._sds
        if rng is not None:
            sds = sds * np.sqrt(scales[chunks.samples] / self._noise)[chunks.row, None]
        values = bounded_cells(self._means, sds, chunks.limits, chunks.sides, rng)
        cells[chunks.cells[chunks.is_cell]] = values[chunks.is_cell]

    def count_known(self, counts: np.ndarray) -> None:
        """Add to (m,) counts the number of observed cells that each sample's bounds are worth."""
        counts[self._chunks.samples] += self._chunks.by_sample((1 - self._free).sum(1))

    def _term_counts(self) -> np.ndarray:
        """(R,) E Σ τ(x − y)², which is the d that gives the right slope in log n."""
        squares = self.terms.precision * (self._misfit**2 + self._variances)
        return self._chunks.by_sample(squares.sum(1))

    def _errors(self) -> tuple[np.ndarray, np.ndarray]:
        """(R,) Newton's steps for the log noise scales, and each sample's largest error in sds."""
        chunks = self._chunks
        means = self._means + chunks.sides * self._sds * self._tail.mean
        sds = self._sds * np.sqrt(self._tail.variance.clip(_LEAST_VARIANCE))
        errors = np.abs(means - self.terms.centre + self._misfit) / sds
        errors = np.maximum(errors, np.abs(np.log(self._variances / sds**2)) / 2)
        errors = chunks.by_sample(errors.max(1), np.maximum)
        observed = self._observed
        if not observed.spread:
            return np.zeros(len(errors)), errors

        scores = self._scores
        second = self._doubt + scores[:, :, None] * scores[:, None]
        squares = observed.distance + self._added[:, -1, -1]
        squares += (self._gram * second).sum((1, 2)) - 2 * (self._projected * scores).sum(1)
        excess = squares / self._noise - observed.d - self._term_counts()
        share = np.exp(self.terms.log_scale) / self._noise
        counts = observed.d + chunks.by_sample((1 - self._free).sum(1))
        curvature = share / 2 * np.maximum(share * counts, np.abs(excess)) + observed.spread**-2
        step = (share * excess / 2 - self.terms.log_scale / observed.spread**2) / curvature
        return step, np.maximum(errors, np.abs(step) * np.sqrt(curvature))

    def _moved(self, steps: np.ndarray, scale_step: np.ndarray) -> Terms:
        """A share of the way to the terms that match each cell's moments."""
        chunks = self._chunks
        terms = self.terms
        tail = self._tail
        left = tail.variance.clip(_LEAST_VARIANCE)
        taken = np.minimum(tail.mean * tail.excess, 1 - _LEAST_VARIANCE)
        wanted = np.abs(chunks.sides) * taken / left / self._sds**2
        centre = self._means + chunks.sides * self._sds * tail.mean / taken
        step = steps[chunks.row, None]
        precision = (1 - step) * terms.precision + step * wanted
        weight = np.divide(
            step * wanted, precision, out=np.zeros(wanted.shape), where=precision > 0
        )
        centre = terms.centre + weight * (centre - terms.centre)
        return Terms(precision, centre, terms.log_scale + steps * scale_step)
