"""Bridge sampling between posterior draws and a Gaussian fitted to others of them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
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


def log_normal(y: Any) -> Any:
    """The standard normal density of (..., D) points, for NumPy and JAX alike."""
    return -0.5 * ((y**2).sum(-1) + y.shape[-1] * np.log(2 * np.pi))


def log_ratio(density: Density, proposal: Geometry, y: jax.Array) -> jax.Array:
    """The posterior over the proposal at one white point, in JAX and without `log_volume`."""
    x, log_slope = proposal.forward(y, jnp)
    ratio = density(x) + log_slope - log_normal(y)
    return jnp.where(jnp.isfinite(ratio), ratio, -1e30)


def cross_bridge(
    density: Density, geometry: Geometry, draws: Evaluated, rng: np.random.Generator
) -> Bridge:
    """Let each half of the draws shape the proposal for the other; using one for both biases."""
    half = draws.values.shape[1] // 2
    first = draws.part(slice(half))
    second = draws.part(slice(half, None))
    found = [
        bridge(density, shaping.proposal(geometry), used, rng)
        for shaping, used in ((first, second), (second, first))
    ]
    estimates, errors, overlaps = np.transpose(found)
    return Bridge(estimates.mean(), np.hypot(*errors) / 2, overlaps.min())


def bridge(
    density: Density, proposal: Geometry, draws: Evaluated, rng: np.random.Generator
) -> Bridge:
    """Meng and Wong's optimal bridge, with Frühwirth-Schnatter's error."""

    def ratios_at(y: np.ndarray, values: np.ndarray) -> np.ndarray:
        return values + proposal.forward(y)[1] + proposal.log_volume - log_normal(y)

    y = proposal.inverse(draws.points.reshape(-1, draws.points.shape[-1]))
    at_draws = ratios_at(y, draws.values.ravel()).reshape(draws.values.shape)
    white = rng.standard_normal(y.shape)
    at_proposals = ratios_at(white, evaluate_all(density, proposal.forward(white)[0])[0])
    if not (np.isfinite(at_draws).all() and np.isfinite(at_proposals).any()):
        return Bridge(np.nan, np.inf, 0.0)

    # Correlated draws count for less than the independent proposals.
    odds = np.log(effective_size(at_draws) / len(white))

    def terms(log_evidence: float) -> tuple[np.ndarray, np.ndarray]:
        return (
            scipy.special.log_expit(at_proposals + odds - log_evidence),
            scipy.special.log_expit(log_evidence - odds - at_draws),
        )

    def imbalance(log_evidence: float) -> float:
        up, down = map(scipy.special.logsumexp, terms(log_evidence))
        return float(up - down - odds)

    ends = np.append(at_draws, at_proposals.max())
    log_evidence = scipy.optimize.brentq(imbalance, ends.min() - 100, ends.max() + 100, xtol=1e-8)
    up, down = (np.exp(term - term.max()) for term in terms(log_evidence))
    variance = up.var() / up.mean() ** 2 / up.size
    variance += down.var() / down.mean() ** 2 / effective_size(down)
    overlap = 2 * scipy.special.expit(log_evidence - at_draws).mean()
    return Bridge(log_evidence, np.sqrt(variance), overlap)
