"""A whole posterior as one density on one vector, for methods that know nothing of its modes.

Each mode's target is mapped to coordinates y in which it is near a standard normal, and the
densities are added there. The modes then lie on top of each other, so that no method has a valley
to cross, and the sum's integral is the evidence. A point goes back to one mode, drawn in
proportion to the terms of the sum at that point.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap

from bayes_stpca._arrays import Array
from bayes_stpca._errors import InputError
from bayes_stpca._progress import Progress
from bayes_stpca.inference.approximate.importance import Importance, log_densities
from bayes_stpca.inference.geometry import Geometry, Preconditioned
from bayes_stpca.inference.sampling.mixture import placed_jobs
from bayes_stpca.targets.base import TABLE_TOLERANCE, Density, Job

_STEP = 1e-3  # For second derivatives, in posterior sds.
_MAX_HESSIAN_SIDE = 5000
_OVERFLOW = 100.0  # Many coordinates are logarithms, and a product of a few must stay finite.


class ModeTerm(NamedTuple):
    """One mode's part of the density of y."""

    density: Density
    geometry: Geometry
    log_volume: Array

    def at(self, y: jax.Array) -> jax.Array:
        """Its logarithm."""
        x, log_slope = self.geometry.forward(y, jnp)
        return self.density(x) + log_slope + self.log_volume


Terms = tuple[ModeTerm, ...]


@dataclass(frozen=True, eq=False)
class WhiteDensity:
    """The way between y and the targets' own points."""

    modes: list[Preconditioned]
    is_strict: bool = False  # Our own methods do without that, and review the tables afterwards.

    @cached_property
    def start(self) -> np.ndarray:
        """The origin, but for weak components, whose scores must not all be zero."""
        target, _, geometry, _ = max(self.modes, key=lambda mode: mode.target.weak)
        origin = np.zeros(len(target.start))
        if not target.weak:
            return origin
        point = target.randomise(geometry.forward(origin)[0], np.random.default_rng(0))
        return geometry.inverse(point[None])[0]

    @cached_property
    def terms(self) -> Terms:
        """For `log_density`."""
        return jax.device_put(
            tuple(
                ModeTerm(
                    target.strict_density() if self.is_strict else target.density,
                    geometry,
                    np.float64(geometry.log_volume),
                )
                for target, _, geometry, _ in self.modes
            )
        )

    def log_terms(self, y: np.ndarray) -> np.ndarray:
        """The (mode, S) terms at (S, D) points, by the targets' compiled densities."""
        log_terms = np.empty((len(self.modes), len(y)))
        for row, mode, term in zip(log_terms, self.modes, self.terms, strict=True):
            points, log_slopes = mode.geometry.forward(y)
            row[:] = log_densities(term.density, points) + log_slopes + mode.geometry.log_volume
        return log_terms

    def importance(self, log_ratios: np.ndarray) -> Importance:
        """From the log ratios of this density to a proposal."""
        return Importance.of(log_ratios, self.modes[0].target.log_density_error)

    def audit(self, y: np.ndarray, has_density: np.ndarray) -> tuple[float, list[str]]:
        """The strict density's error at a user's points, and any problems."""
        with np.errstate(all="ignore"):
            points = [mode.geometry.forward(y)[0] for mode in self.modes]
        is_wild = np.any([np.abs(x).max(1) > _OVERFLOW for x in points], axis=0) & ~has_density
        if is_wild.any() or not has_density.any():
            raise InputError(
                f"log_density is minus infinity at {(~has_density).sum():,} of the {len(y):,} "
                "points, which lie far outside the posterior: start the method from `start`, with "
                "steps of about one."
            )
        audits = [m.target.audit(x[has_density]) for m, x in zip(self.modes, points, strict=True)]
        problems = list(dict.fromkeys(p for audit in audits for p in audit.problems))
        if not has_density.all():
            problems.append(
                f"{(~has_density).sum():,} of the {len(y):,} points lie where log_density is minus "
                "infinity, far from the mode, and count for nothing in the evidence: narrow the "
                "approximation."
            )
        return max(audit.error for audit in audits), problems

    def jobs(self, y: np.ndarray, log_terms: np.ndarray, rng: np.random.Generator) -> list[Job]:
        """The work that completes (S, D) points, each in a mode drawn by its terms."""
        chosen = (log_terms + rng.gumbel(size=log_terms.shape)).argmax(0)
        jobs = []
        for i in np.unique(chosen):
            (target, _, geometry, _) = self.modes[i]
            places = np.flatnonzero(chosen == i)
            jobs += placed_jobs(target, geometry.forward(y[places])[0], places)
        return jobs

    def review(
        self, y: np.ndarray, progress: Progress
    ) -> tuple[float, "WhiteDensity | None", list[str]]:
        """`Target.review` for all the modes. A better one has the same coordinates."""
        reviews = [m.target.review(m.geometry.forward(y)[0], progress) for m in self.modes]
        problems = list(dict.fromkeys(p for review in reviews for p in review.problems))
        modes = [
            mode._replace(target=better) if better and not error < TABLE_TOLERANCE else mode
            for mode, (error, better, _) in zip(self.modes, reviews, strict=True)
        ]
        is_new = any(new is not old for new, old in zip(modes, self.modes, strict=True))
        return max(r.error for r in reviews), WhiteDensity(modes) if is_new else None, problems


@jax.custom_jvp
def log_density(terms: Terms, y: jax.Array) -> jax.Array:
    """The log of the terms' sum, which is minus infinity where it cannot be computed.

    Under `vmap` it is a loop, as batched LAPACK calls from two threads can deadlock XLA.
    """
    return sequential_vmap(_value)(terms, y)


@log_density.defjvp
def _first_derivative(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    value, gradient = _looped_gradient(*primals)
    return value, gradient @ tangents[1]


@jax.custom_jvp
def _looped_gradient(terms: Terms, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    return sequential_vmap(_value_and_gradient)(terms, y)


@_looped_gradient.defjvp
def _second_derivative(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    """By differences: the densities hold factors fixed in ways that suit first derivatives only."""
    (terms, y) = primals
    tangent = tangents[1]
    if len(y) > _MAX_HESSIAN_SIDE:
        raise InputError(
            f"log_density has second derivatives in up to {_MAX_HESSIAN_SIDE:,} dimensions, not "
            f"{len(y):,}: use a method that needs only gradients, or bin the data."
        )
    steps = _STEP * jnp.vstack([jnp.zeros(len(y)), jnp.eye(len(y)), -jnp.eye(len(y))])
    values, gradients = jax.lax.map(lambda step: _looped_gradient(terms, y + step), steps)
    up, down = jnp.split(gradients[1:], 2)
    hessian = (up - down + (up - down).T) / (4 * _STEP)
    return (values[0], gradients[0]), (gradients[0] @ tangent, hessian @ tangent)


def _value(terms: Terms, y: jax.Array) -> jax.Array:
    values = jnp.array([term.at(y) for term in terms])
    return jax.nn.logsumexp(jnp.where(jnp.isfinite(values), values, -jnp.inf))


def _value_and_gradient(terms: Terms, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Term by term, so that one mode's overflow spoils no other's gradient."""
    pairs = [jax.value_and_grad(term.at)(y) for term in terms]
    values, gradients = (jnp.array(column) for column in zip(*pairs, strict=True))
    has_slope = jnp.isfinite(gradients).all(1)
    values = jnp.where(has_slope & jnp.isfinite(values), values, -jnp.inf)
    shares = jax.nn.softmax(values.clip(min=-1e300))
    return jax.nn.logsumexp(values), shares @ jnp.where(has_slope[:, None], gradients, 0.0)
