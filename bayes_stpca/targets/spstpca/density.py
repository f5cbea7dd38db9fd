"""SpStPCA's density, in coordinates that make it close to a standard normal.

A point holds the hyper-parameters, the rotation θ, the charted scores V, and white loadings z. In
K₀'s eigenbasis, W given V is Gaussian but for the L1 term. A pilot linearises that term, and z is
W's standardised distance from the Gaussian that results. No choice of it changes the posterior.
"""

import math
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayes_stpca._arrays import Array, Namespace
from bayes_stpca.models.spstpca.curve import Curve
from bayes_stpca.models.spstpca.prior import MEAN_ABSOLUTE, Column, smoothed_l1
from bayes_stpca.solvers.cosine import Edges
from bayes_stpca.targets.charts.coordinates import Coordinates
from bayes_stpca.targets.spstpca import rotation


class Linearisation(NamedTuple):
    """The L1 term as the pilot found it."""

    turn: Array  # (k, k): the rotation at θ = 0, from the chart's components to the sparse ones.
    signs: Array  # (k, d): E sign(W), in the chart's components and K₀'s eigenbasis.
    stiffness: Array  # The precision that it adds, over what it adds to the prior.
    rounding: Array  # The width, in posterior sds, over which its force passes through a zero.


class LoadingGaussian(NamedTuple):
    """The loadings given V: u = mean + z/√precision, where W = √(aλ)·u in the eigenbases."""

    values: dict[str, Array]
    t: Array
    scores: Array  # (..., m, k)
    axes: Array  # (..., k, k): VᵀV's eigenvectors, in which the arrays below are.
    pull: Array  # (..., k, d): without the L1 term, the log density is pull·u − ½ curvature·u².
    curvature: Array
    mean: Array
    precision: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SparseDensity:
    """The joint density of the data and all the unknowns.

    With `blurred`, it is instead the variational bound for loadings that are Gaussian about z: a
    smooth function whose peak shows where the posterior's mass lies.
    """

    coordinates: Coordinates
    column: Column
    curve: Curve
    linearisation: Linearisation
    rows: Array  # The data in the chart's basis and K₀'s eigenbasis.
    total: Array  # ‖X‖²
    size: Array  # nd
    edges: Edges | None = None  # If the column is only K₀'s cosine form.
    highest: Array = None  # Of log t. With it, the density is zero beyond, and has true slopes.
    blurred: bool = field(default=False, metadata={"static": True})

    def __call__(self, x: jax.Array) -> jax.Array:
        scalars, theta, charted, z = self.split(x)
        given = self.gaussian(scalars, charted, jnp)
        turn = rotation.cayley(theta, len(z), jnp)
        u, w, sd = self.loadings(given, turn, z, jnp)
        noise = given.values["noise_variance"]
        log_z = self.curve.at(jnp.log(given.t), jnp)[0]
        # Logarithms are the dearest step, so the components' precisions are multiplied first.
        total = jnp.vdot(u, given.pull - 0.5 * given.curvature * u)
        total -= 0.5 * jnp.log(reduce(jnp.multiply, given.precision)).sum()
        if self.edges is not None:
            total += self.edges.log_ratio(u, 1 / given.precision if self.blurred else None)
        if self.blurred:
            total -= jnp.sum(
                0.5 * given.curvature / given.precision + given.t * _mean_absolute(w, sd)
            )
            total -= 0.5 * jnp.sum((theta / rotation.ANGLE_SD) ** 2)
        else:
            if self.highest is None:
                total -= smoothed_l1(given.t, w, self.linearisation.rounding * sd)
            else:
                total -= given.t * jnp.abs(w).sum()
                total += jnp.where(jnp.log(given.t) > self.highest, -jnp.inf, 0.0)
            total += rotation.log_weight(turn) - 0.5 * z.size * math.log(2 * math.pi)
        total -= (
            0.5 * (self.size * jnp.log(2 * math.pi * noise) + self.total / noise) + len(z) * log_z
        )
        return total + self.coordinates.log_prior(
            self.coordinates.unpack(jnp.append(scalars, charted), jnp)
        )

    def split(self, x: Array) -> tuple[Array, Array, Array, Array]:
        """The hyper-parameters, θ, the chart's coordinates and the (..., k, d) z of (..., D) x."""
        shape = self.linearisation.signs.shape
        a, b, c = np.cumsum(
            [
                len(self.coordinates.parameters),
                rotation.angles(shape[0]),
                self.coordinates.chart.size,
            ]
        )
        return x[..., :a], x[..., a:b], x[..., b:c], x[..., c:].reshape(*x.shape[:-1], *shape)

    def gaussian(self, scalars: Array, charted: Array, xp: Namespace = np) -> LoadingGaussian:
        """The approximate conditional distribution of the loadings."""
        values = self.coordinates.parameters.values(scalars, xp)
        scores = self.coordinates.chart.scores(charted, xp)
        signal, noise, scale = (
            xp.asarray(values[name])[..., None, None]
            for name in ("signal_variance", "noise_variance", "l1_scale")
        )
        t = xp.sqrt(signal) / scale
        roots = xp.sqrt(self.column.eigenvalues)
        s, axes = xp.linalg.eigh(scores.mT @ scores)
        pull = roots * (
            (scores[..., : len(self.rows), :] @ axes * xp.sqrt(signal) / noise).mT @ self.rows
        )
        curvature = 1 + signal / noise * s[..., None] * self.column.eigenvalues
        gamma = self.linearisation.stiffness * xp.exp(self.curve.at(xp.log(t), xp)[1])
        added = gamma * self.column.eigenvalues
        # A weak component's signs vary, so it is only shrunk. An anchored one's signs are known.
        shrunk = pull / (curvature + added)
        anchored = axes.mT * self.coordinates.chart.is_anchor[: s.shape[-1], 0]
        correction = (anchored @ axes) @ (added * shrunk) - t * roots * (
            anchored @ self.linearisation.signs
        )
        mean = shrunk + correction / curvature
        return LoadingGaussian(
            values, t[..., 0, 0], scores, axes, pull, curvature, mean, curvature + added
        )

    def loadings(
        self, given: LoadingGaussian, turn: Array, z: Array, xp: Namespace = np
    ) -> tuple[Array, Array, Array]:
        """u; the sparse components' loadings in units of √a; and their (..., k, 1) typical sds."""
        u = given.mean + given.axes.mT @ z / xp.sqrt(given.precision)
        mixing = turn @ self.linearisation.turn @ given.axes
        eigenvalues = self.column.eigenvalues
        coefficients = mixing @ (xp.sqrt(eigenvalues) * u)
        w = self.column.basis.restore(coefficients.reshape(-1, len(eigenvalues))).reshape(u.shape)
        return u, w, xp.sqrt(mixing**2 @ (eigenvalues / given.precision).mean(-1, keepdims=True))


def _mean_absolute(mean: jax.Array, sd: jax.Array) -> jax.Array:
    """E|w| for a normal w."""
    ratio = mean / sd / math.sqrt(2)
    return sd * MEAN_ABSOLUTE * jnp.exp(-(ratio**2)) + mean * jax.scipy.special.erf(ratio)
