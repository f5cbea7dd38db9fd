"""A user's NumPyro distribution, with the bounds and the density that its draws really have.

NumPyro's own answers do not serve. A transformed distribution takes its `support` from its last
transform and forgets its base's bounds, and a mixture takes its first component's. `log_prob` is
minus infinity outside those bounds only while arguments are validated, which `jit` turns off. So a
prior is taken apart here into weighted pieces, each with bounds of its own.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints

from bayes_stpca._arrays import Array
from bayes_stpca._fork import require_jax


class _Piece(NamedTuple):
    """A distribution that is no mixture, or a batch of m, with (m,) weights and bounds."""

    distribution: dist.Distribution
    log_weight: Array
    low: Array
    high: Array

    def log_density(self, value: Array) -> jax.Array:
        """(..., m) weighted, at (...) values."""
        value = jnp.asarray(value)[..., None]
        is_inside = (value >= self.low) & (value <= self.high)
        # A NaN outside would reach the gradient even though it is not selected.
        low = jnp.where(jnp.isfinite(self.low), self.low, jnp.minimum(self.high, 0) - 1)
        high = jnp.where(jnp.isfinite(self.high), self.high, jnp.maximum(self.low, 0) + 1)
        density = self.distribution.log_prob(jnp.where(is_inside, value, (low + high) / 2))
        return jnp.where(is_inside, self.log_weight + density, -jnp.inf)


class Piecewise(dist.Distribution):
    """A scalar distribution whose `support` and `log_prob` agree with its draws, also in `jit`."""

    pytree_data_fields = ("written", "pieces", "_support")

    def __init__(self, written: dist.Distribution) -> None:
        self.written = written
        self.pieces = _pieces(written)
        self._support = constraint(*bounds(written))
        super().__init__(validate_args=False)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        return self._support

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        return self.written.sample(key, sample_shape)

    def log_prob(self, value: Array, intermediates: object = None) -> jax.Array:
        terms = [piece.log_density(value) for piece in self.pieces]
        return jax.nn.logsumexp(jnp.concatenate(terms, -1), -1)


def as_written(prior: dist.Distribution) -> dist.Distribution:
    """The prior, in a form whose `support` and `log_prob` can be believed."""
    return Piecewise(prior) if is_compound(prior) else prior


def is_compound(prior: object) -> bool:
    """Whether it is a mixture or a transform. NumPyro's own named ones know their support."""
    is_named = type(prior).__module__ == dist.LogNormal.__module__
    kinds = (dist.MixtureGeneral, dist.MixtureSameFamily, dist.TransformedDistribution)
    return isinstance(prior, kinds) and not is_named and type(prior) is not dist.FoldedDistribution


def bounds(prior: dist.Distribution) -> tuple[float, float]:
    """The least and the greatest value that it can take. They are NaN if it has no such range."""
    if not is_compound(prior):
        low, high = ends(prior.support)
        return float(low), float(high)
    pieces = _pieces(prior)
    is_used = np.concatenate([piece.log_weight > -np.inf for piece in pieces])
    lows = np.concatenate([piece.low for piece in pieces])[is_used]
    highs = np.concatenate([piece.high for piece in pieces])[is_used]
    return float(lows.min()), float(highs.max())


def ends(allowed: constraints.Constraint) -> tuple[Array, Array]:
    """Those of a constraint."""
    allowed = getattr(allowed, "base_constraint", allowed)
    return getattr(allowed, "lower_bound", -math.inf), getattr(allowed, "upper_bound", math.inf)


def constraint(low: float, high: float) -> constraints.Constraint:
    """The one with these ends."""
    if math.isfinite(low) and math.isfinite(high):
        return constraints.interval(low, high)
    if math.isfinite(low):
        return constraints.greater_than(low) if low else constraints.positive
    return constraints.less_than(high) if math.isfinite(high) else constraints.real


def _pieces(prior: dist.Distribution) -> list[_Piece]:
    if not is_compound(prior):
        shape = prior.batch_shape or (1,)
        low, high = (np.broadcast_to(end, shape).astype(float) for end in ends(prior.support))
        return [_Piece(prior, np.zeros(shape), low, high)]
    require_jax()
    # The numbers are wanted now, even if a user's own `jit` is being traced.
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        if isinstance(prior, dist.TransformedDistribution):
            return [_transformed(piece, prior.transforms) for piece in _pieces(prior.base_dist)]
        with np.errstate(divide="ignore"):
            log_weights = np.log(np.asarray(prior.mixing_distribution.probs, dtype=float))
        if isinstance(prior, dist.MixtureSameFamily):
            parts = [(log_weights, prior.component_distribution)]
        else:
            parts = list(zip(log_weights, prior.component_distributions, strict=True))
        return [
            _weighted(piece, log_weight) for log_weight, part in parts for piece in _pieces(part)
        ]


def _weighted(piece: _Piece, log_weight: Array) -> _Piece:
    arrays = np.broadcast_arrays(piece.log_weight + log_weight, piece.low, piece.high)
    return _Piece(piece.distribution, *arrays)


def _transformed(piece: _Piece, transforms: list[Any]) -> _Piece:
    """A scalar bijection is monotone, so it takes the ends to the ends."""
    low = piece.low
    high = piece.high
    for transform in transforms:
        first = np.asarray(transform(jnp.asarray(low)))
        second = np.asarray(transform(jnp.asarray(high)))
        low = np.minimum(first, second)
        high = np.maximum(first, second)
    distribution = dist.TransformedDistribution(piece.distribution, transforms, validate_args=False)
    return _Piece(distribution, *np.broadcast_arrays(piece.log_weight, low, high))
