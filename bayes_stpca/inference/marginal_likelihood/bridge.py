"""Bridge sampling between posterior draws and a Gaussian fitted to others of them."""

from typing import Any, NamedTuple

import numpy as np
import scipy.optimize
import scipy.special

from bayes_stpca.inference.geometry import Geometry
from bayes_stpca.results.statistics import effective_size
from bayes_stpca.targets.base import Density
from bayes_stpca.targets.search.optimisation import evaluate_all

MIN_OVERLAP = 0.1


class Bridge(NamedTuple):
    """An estimate, and how much the two distributions share, from 0 to 1."""

    log_evidence: float
    error: float
    overlap: float


class Evaluated(NamedTuple):
    """(chain, draw) posterior draws with their log density and its gradient."""

    points: np.ndarray
    values: np.ndarray
    gradients: np.ndarray

    def part(self, draws: slice) -> "Evaluated":
        """The same draws of every chain."""
        return Evaluated(*(array[:, draws] for array in self))

    def proposal(self, geometry: Geometry) -> Geometry:
        """A geometry in which a standard normal covers these draws."""
        points, gradients = (a.reshape(-1, a.shape[-1]) for a in (self.points, self.gradients))
        y = geometry.inverse(points)
        return geometry.refitted(y, geometry.pull_back(y, gradients), to_cover=True)

    def log_ratios(self, proposal: Geometry) -> np.ndarray:
        """(chain, draw) of the posterior over the proposal, without its `log_volume`."""
        y = proposal.inverse(self.points.reshape(-1, self.points.shape[-1]))
        return self.values + (proposal.forward(y)[1] - log_normal(y)).reshape(self.values.shape)


def log_normal(y: Any) -> Any:
    """The standard normal density of (..., D) points."""
    return -0.5 * ((y**2).sum(-1) + y.shape[-1] * np.log(2 * np.pi))


def cross_bridge(
    density: Density, geometry: Geometry, draws: Evaluated, rng: np.random.Generator
) -> Bridge:
    """Let each half of the draws shape the proposal for the other; using one for both biases."""
    half = draws.values.shape[1] // 2
    first = draws.part(slice(half))
    second = draws.part(slice(half, None))
    halves = [
        _to_proposal(density, shaping.proposal(geometry), used, rng)
        for shaping, used in ((first, second), (second, first))
    ]
    estimates, errors, overlaps = np.transpose(halves)
    return Bridge(estimates.mean(), np.hypot(*errors) / 2, overlaps.min())


def bridge(under_first: np.ndarray, under_second: np.ndarray, *, is_iid: bool = False) -> Bridge:
    """log Z₁/Z₂ by Meng and Wong's optimal bridge, with Frühwirth-Schnatter's error.

    The arguments are log q₁ − log q₂, of the unnormalised densities, at (chain, draw) draws from
    each. `is_iid` says that the second's draws are independent; they may then have any shape.
    """
    if not (np.isfinite(under_first).all() and np.isfinite(under_second).any()):
        return Bridge(np.nan, np.inf, 0.0)

    def size_of_second(values: np.ndarray) -> float:
        return values.size if is_iid else effective_size(values)

    # Correlated draws count for less.
    odds = np.log(effective_size(under_first) / size_of_second(under_second))

    def terms(log_ratio: float) -> tuple[np.ndarray, np.ndarray]:
        return (
            scipy.special.log_expit(under_second + odds - log_ratio),
            scipy.special.log_expit(log_ratio - odds - under_first),
        )

    def imbalance(log_ratio: float) -> float:
        up, down = (scipy.special.logsumexp(t) - np.log(t.size) for t in terms(log_ratio))
        return float(up - down - odds)

    ends = np.append(under_first, under_second.max())
    log_ratio = scipy.optimize.brentq(imbalance, ends.min() - 100, ends.max() + 100, xtol=1e-8)
    up, down = (np.exp(term - term.max()) for term in terms(log_ratio))
    variance = up.var() / up.mean() ** 2 / size_of_second(up)
    variance += down.var() / down.mean() ** 2 / effective_size(down)
    overlap = 2 * scipy.special.expit(log_ratio - under_first).mean()
    return Bridge(log_ratio, np.sqrt(variance), overlap)


def _to_proposal(
    density: Density, proposal: Geometry, draws: Evaluated, rng: np.random.Generator
) -> Bridge:
    """The evidence, from posterior draws and as many of the proposal."""
    white = rng.standard_normal((draws.values.size, draws.points.shape[-1]))
    points, log_slopes = proposal.forward(white)
    at_proposals = evaluate_all(density, points)[0] + log_slopes - log_normal(white)
    estimate = bridge(draws.log_ratios(proposal), at_proposals, is_iid=True)
    return estimate._replace(log_evidence=estimate.log_evidence + proposal.log_volume)
