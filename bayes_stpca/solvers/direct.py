"""The direct formula in JAX, for small data and for shapes with too many parameters to tabulate.

R is decomposed anew in each gradient. The derivative of an eigendecomposition is unstable where
eigenvalues crowd, as a kernel's do, so it is never taken: with A = I + τR and α = A⁻¹y held fixed,
2αᵀy − αᵀAα has the value and the slope of yᵀA⁻¹y.
"""

import math
from collections.abc import Container, Sequence
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayes_stpca._arrays import Array
from bayes_stpca.solvers.base import Forms
from bayes_stpca.solvers.eigen import Folded, halves
from bayes_stpca.solvers.spectral import Basis

_MANY_NUMBERS = 200_000
# A row's squared norm over the noise variance. In the posterior, rounding then costs 0.001 nat.
_FAINT = 1e6


class Rows(NamedTuple):
    """(n, d) data, whose faint last rows may be in float32. Reading them is most of a gradient."""

    first: Array
    faint: Array  # In units of the noise's sd, to stay in float32's range.
    sd: Array

    @classmethod
    def of(cls, rows: np.ndarray, k: int, noise_variance: float) -> "Rows":
        """The first k rows hold the components, and always stay in float64."""
        is_faint = (rows[k:] ** 2).sum(1).max(initial=0) < _FAINT * noise_variance
        cut = k if is_faint and rows.size > _MANY_NUMBERS else len(rows)
        sd = noise_variance**0.5
        return cls(rows[:cut], (rows[cut:] / sd).astype(np.float32), np.float64(sd))

    def project(self, directions: jax.Array) -> jax.Array:
        """directionsᵀ rows."""
        first, rest = jnp.split(directions, [len(self.first)])
        if not len(rest):
            return first.T @ self.first
        return first.T @ self.first + self.sd * (rest.T.astype(jnp.float32) @ self.faint)


def direct_forms(
    factors: Sequence[Array],
    rows: Rows,
    samples: jax.Array,
    taus: jax.Array,
    directions: jax.Array,
    weights: jax.Array,
    k: int,
    mirrored: Container[int] = (),
) -> Forms:
    """`Forms` where R is the Kronecker product of `factors` within each category.

    Features are in the order of (categories, *sides). `taus` has one entry more than k if the noise
    is smooth. The trace is then that of the `samples`, each with its weight. The factors at the
    positions `mirrored` read the same from either end.
    """
    sides = tuple(map(len, factors))
    shape = (samples.shape[1] // math.prod(sides), *sides)
    spectra = [_eigen(jax.lax.stop_gradient(f), i in mirrored) for i, f in enumerate(factors)]
    # In the fixed eigenbasis each factor is diagonal, but its slope is not.
    moving = [
        jnp.diag(values.clip(0)) + vectors.T @ (factor - jax.lax.stop_gradient(factor)) @ vectors
        for (values, vectors), factor in zip(spectra, factors, strict=True)
    ]
    eigenvalues = reduce(jnp.outer, map(jnp.diag, moving), jnp.ones(shape[0])).ravel()
    to_eigenbasis = Basis((None, *(vectors for _, vectors in spectra)), None, shape).rotate
    times_r = Basis((None, *moving), None, shape).rotate

    def quadratic(projected: jax.Array, tau: jax.Array) -> jax.Array:
        y = to_eigenbasis(projected)
        alpha = jax.lax.stop_gradient(y / (1 + tau * eigenvalues))
        return (alpha * (2 * y - alpha - tau * times_r(alpha))).sum(1)

    projected = rows.project(directions)
    logdet = jnp.log1p(taus[:, None] * eigenvalues).sum(1)
    quadratics = quadratic(projected[:k], taus[:k, None]) if k else jnp.zeros(0)
    if len(taus) == k:
        return Forms(logdet, quadratics)
    as_noise = quadratic(jnp.vstack([samples, projected]), taus[k])
    return Forms(
        logdet,
        quadratics,
        (weights * as_noise[: len(samples)]).sum() - as_noise[len(samples) :].sum(),
    )


def _eigen(matrix: jax.Array, is_mirrored: bool) -> tuple[jax.Array, jax.Array]:
    if not is_mirrored:
        return jnp.linalg.eigh(matrix)
    values, run = halves(matrix, jnp.linalg.eigh)
    return values, Folded((run,)).rotate(jnp.eye(len(matrix)))
