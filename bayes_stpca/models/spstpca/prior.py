"""The prior of one column of loadings, in units of √a: N(z; 0, K₀)·exp(−t‖z‖₁) / Z(t).

It is log-concave, and close to the Gaussian N(0, (K₀⁻¹ + γI)⁻¹) that variational inference finds.
HMC in that Gaussian's white coordinates therefore forgets its start within a few moves.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayes_stpca._arrays import Array
from bayes_stpca._errors import InputError
from bayes_stpca._runtime import compiled
from bayes_stpca.models.spstpca.curve import Curve
from bayes_stpca.solvers.spectral import Spectral

MEAN_ABSOLUTE = math.sqrt(2 / math.pi)  # Of a standard normal.
_MANY = 2000  # Features.


class Column(NamedTuple):
    """K₀ in its eigenbasis."""

    eigenvalues: Array
    basis: Any  # A `Basis`, or `Cosines`.

    @classmethod
    def of(cls, correlation: Spectral, nugget_ratio: float) -> "Column":
        """K₀ = R + nugget_ratio·I."""
        values = correlation.eigenvalues + nugget_ratio
        if values.min() < 0:
            raise InputError("The kernel gives no valid covariance matrix at these locations.")
        return cls(values.clip(1e-15 * values.max()), correlation.basis)

    def for_sampling(self) -> "Column":
        """With float32 transforms where they are dear. Their errors cancel in the L1 term's sum."""
        return self._replace(basis=self.basis.single()) if len(self.eigenvalues) > _MANY else self

    def variance(self, gamma: Array) -> Array:
        """The mean variance of a feature under the precision K₀⁻¹ + γI."""
        return (self.eigenvalues / (1 + self.eigenvalues * gamma)).mean(-1)

    def precision(self, t: Array) -> Array:
        """The variational γ, by an iteration that at least halves its error each time."""
        gamma = t
        for _ in range(12):
            gamma = t * MEAN_ABSOLUTE / self.variance(gamma) ** 0.5
        return gamma


def smoothed_l1(t: jax.Array, w: jax.Array, width: jax.Array) -> jax.Array:
    """t‖w‖₁, but with the gradient of a curve that is rounded within `width` of zero.

    Leapfrog steps stumble on a kink. Any force keeps HMC exact, as long as the energy is true. This
    one is the rounded curve's in t and the width too, or it would push along their ridge with w.
    """
    rounding = t * jnp.sum(jnp.maximum(width - jnp.abs(w), 0) ** 2 / (2 * width))
    return t * jnp.abs(w).sum() + (rounding - jax.lax.stop_gradient(rounding))


class Schedule(NamedTuple):
    """The length of a run of `hmc`."""

    moves: int
    warmup: int  # The first of those, in which the step size adapts.
    most_leaps: int = 32  # In a move.


_FORGETTING = Schedule(60, 15)


def hmc(
    column: Column, t: jax.Array, key: jax.Array, chains: int, schedule: Schedule
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Run HMC. Returns the last (chains, d) draws, and by move t‖z‖₁ and a control of mean zero.

    BlackJAX's kernel compiles more slowly.
    """
    values, basis = column
    gamma = column.precision(t)
    d = len(values)
    prior_share = 1 / (1 + values * gamma)
    roots = jnp.sqrt(values * prior_share)
    sd = jnp.sqrt(column.variance(gamma))
    moves = schedule.moves
    leaps = min(max(int(4 * d**0.25), 6), schedule.most_leaps)

    def move(carry: tuple, inputs: tuple) -> tuple[tuple, tuple]:
        y, z, step = carry
        key, adapts = inputs
        keys = jax.random.split(key, 3)
        size = step * jax.random.uniform(keys[0], (chains, 1), minval=0.6, maxval=1.2)

        def force(y: jax.Array, z: jax.Array) -> jax.Array:
            return -prior_share * y - t * roots * basis.rotate(
                jnp.clip(z / (0.5 * step * sd), -1, 1)
            )

        def energy(y: jax.Array, z: jax.Array, p: jax.Array) -> jax.Array:
            return (prior_share * y**2 + p**2).sum(1) / 2 + t * jnp.abs(z).sum(1)

        def leap(_: int, state: tuple) -> tuple:
            middle = state[0] + size / 2 * state[1]
            p = state[1] + size * force(middle, basis.restore(roots * middle))
            return middle + size / 2 * p, p

        p = jax.random.normal(keys[1], y.shape)
        end, end_p = jax.lax.fori_loop(0, leaps, leap, (y, p))
        end_z = basis.restore(roots * end)
        chance = jnp.exp(jnp.minimum(energy(y, z, p) - energy(end, end_z, end_p), 0))
        accepted = (jax.random.uniform(keys[2], (chains,)) < chance)[:, None]
        y = jnp.where(accepted, end, y)
        z = jnp.where(accepted, end_z, z)
        step = jnp.minimum(step * jnp.exp(adapts * (chance.mean() - 0.75)), 1.9 / leaps)
        # Stein's identity, for the field that stretches the directions which the L1 term confines.
        slope = prior_share * y + t * roots * basis.rotate(jnp.sign(z))
        control = ((1 - prior_share) * (y * slope - 1)).sum(1)
        return (y, z, step), (t * jnp.abs(z).sum(1), control)

    start, key = jax.random.split(key)
    y = jax.random.normal(start, (chains, d))
    rates = np.where(np.arange(moves) < schedule.warmup, 0.7, 0.0)  # Of the step size's adaptation.
    inputs = jax.random.split(key, moves), rates
    carry = y, basis.restore(roots * y), jnp.asarray(1.0 / leaps, y.dtype)
    (_, z, _), (penalties, controls) = jax.lax.scan(move, carry, inputs)
    return z, penalties, controls


@partial(compiled, static=("count",), nested=True)
def draw_columns(column: Column, t: Array, key: jax.Array, count: int) -> jax.Array:
    """(count, d) independent draws of z."""
    return hmc(column, t, key, count, _FORGETTING)[0]


class SparseNormal(dist.Distribution):
    """A vector with the density N(w; 0, aK₀)·exp(−‖w‖₁/b), normalised."""

    support = dist.constraints.real_vector
    pytree_data_fields = ("column", "curve", "signal_variance", "l1_scale")

    def __init__(
        self, column: Column, curve: Curve, signal_variance: Array, l1_scale: Array
    ) -> None:
        self.column = column
        self.curve = curve
        self.signal_variance = signal_variance
        self.l1_scale = l1_scale
        super().__init__(event_shape=(len(column.eigenvalues),))

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        sd = jnp.sqrt(self.signal_variance)
        z = draw_columns(self.column, sd / self.l1_scale, key, math.prod(sample_shape))
        return sd * z.reshape(*sample_shape, *self.event_shape)

    def log_prob(self, value: Array, intermediates: object = None) -> jax.Array:
        sds = jnp.sqrt(self.signal_variance * self.column.eigenvalues)
        coefficients = self.column.basis.rotate(jnp.reshape(value, (-1, len(sds))))
        normal = dist.Normal(0, sds).log_prob(coefficients).sum(-1).reshape(value.shape[:-1])
        log_z = self.curve.at(jnp.log(self.signal_variance) / 2 - jnp.log(self.l1_scale), jnp)[0]
        return normal - jnp.abs(value).sum(-1) / self.l1_scale - log_z
