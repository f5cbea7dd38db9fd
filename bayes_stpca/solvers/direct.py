"""The direct formula in JAX, for small data and for shapes with too many parameters to tabulate.

R is decomposed anew in each gradient. The derivative of an eigendecomposition is unstable where
eigenvalues crowd, as a kernel's do, so it is never taken: with A = I + τR and α = A⁻¹y held fixed,
2αᵀy − αᵀAα has the value and the slope of yᵀA⁻¹y.
"""

from collections.abc import Sequence
from functools import reduce

import jax
import jax.numpy as jnp

from bayes_stpca._arrays import Array
from bayes_stpca.solvers.base import Forms
from bayes_stpca.solvers.spectral import Basis


def direct_forms(
    factors: Sequence[Array],
    rows: jax.Array,
    samples: jax.Array,
    taus: jax.Array,
    directions: jax.Array,
    weights: jax.Array,
    k: int,
) -> Forms:
    """`Forms` where R is the Kronecker product of `factors` within each category.

    `rows` are (n, categories, *sides), and `taus` has one entry more than k if the noise is smooth.
    The trace is then that of the flat `samples`, each with its weight.
    """
    shape, flat = rows.shape[1:], rows.reshape(len(rows), -1)
    spectra = [jnp.linalg.eigh(jax.lax.stop_gradient(factor)) for factor in factors]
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

    projected = directions.T @ flat
    logdet = jnp.log1p(taus[:, None] * eigenvalues).sum(1)
    own = quadratic(projected[:k], taus[:k, None]) if k else jnp.zeros(0)
    if len(taus) == k:
        return Forms(logdet, own)
    as_noise = quadratic(jnp.vstack([samples, projected]), taus[k])
    return Forms(
        logdet, own, (weights * as_noise[: len(samples)]).sum() - as_noise[len(samples) :].sum()
    )
