"""h(τ) and G(τ) on Chebyshev nodes, so that a gradient never touches the d features.

Across a window, the matrices G span only a few dimensions. The table keeps a basis of them, and
interpolates its coefficients.
"""

import itertools
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayes_stpca._errors import InputError
from bayes_stpca._runtime import parallel_map
from bayes_stpca.solvers.base import Solver

# Up to this many rows, tables are padded to one generous size, so that one compilation serves all
# data of a shape. Beyond it the padding would cost more than a compilation.
_PADDED_ROWS = 40
_PADDED_SHAPE_NODES = {0: 1, 1: 33, 2: 9, 3: 5}
_PADDED_TAU_NODES = 48
_PADDED_RANK = 54
_RANK_TOLERANCE = 1e-4  # In units of the noise variance, and so about that in nats.
_WALL_WIDTH = 0.03  # As a share of the window's half-width.


class Forms(NamedTuple):
    """What the likelihood needs at each of T values of τ, for k unit directions u."""

    logdet: Any  # (T,) h.
    trace: Any  # (T,) tr G.
    quadratic: Any  # (T, k) uᵀGu.
    outside: Any = 0.0  # A penalty for having left the window.


class Window(NamedTuple):
    """The box that a table covers: the shape parameters, and last `tau_coordinate`."""

    low: np.ndarray
    high: np.ndarray
    nodes: tuple[int, ...]

    @classmethod
    def over(cls, low: np.ndarray, high: np.ndarray) -> "Window":
        """A window with as many nodes as its width is likely to need."""
        low = np.append(low[:-1], low[-1] if low[-1] > 1 else 0.0)
        *shape_radii, tau_radius = (high - low) / 2
        most = _PADDED_SHAPE_NODES[len(shape_radii)]
        nodes = [min(int(5 + 8 * radius), most) for radius in shape_radii]
        # Poles lie π off the real axis, which fixes the rate of convergence in τ.
        return cls(low, high, (*nodes, int(4 + 15 / np.arcsinh(np.pi / tau_radius))))


def tau_coordinate(tau: Any, d: Any, xp: Any = np) -> Any:
    """Like log τ where τ matters, but with τ = 0 at its lower end, so that no edge lies there."""
    return xp.log1p(tau * d)


class Table(NamedTuple):
    """An interpolant of `Forms` over a window."""

    low: Any
    high: Any
    d: Any
    coefficients: Any  # (*nodes, 2 + rank): of h, of tr G, and of G in the basis.
    basis: Any  # (rank, n, n)

    def forms(self, shape: jax.Array, taus: jax.Array, directions: jax.Array) -> Forms:
        """Interpolate. Outside the window nothing is extrapolated, and a penalty pushes back."""
        centre, radius = (self.high + self.low) / 2, (self.high - self.low) / 2
        shape_units = (shape - centre[:-1]) / radius[:-1]
        tau_units = (tau_coordinate(taus, self.d, jnp) - centre[-1]) / radius[-1]
        *shape_nodes, tau_nodes, width = self.coefficients.shape
        weights = [_chebyshev(shape_units[i], nodes) for i, nodes in enumerate(shape_nodes)]
        weight = reduce(lambda a, b: jnp.outer(a, b).ravel(), weights, jnp.ones(1))
        at_shape = (weight @ self.coefficients.reshape(len(weight), -1)).reshape(tau_nodes, width)
        values = _chebyshev(tau_units, tau_nodes) @ at_shape

        # The basis is symmetric, so one product with it gives both the value and the gradient.
        rank, n, _ = self.basis.shape
        fixed = jax.lax.stop_gradient(directions)
        product = (self.basis.reshape(rank * n, n) @ fixed).reshape(rank, *fixed.shape)
        in_basis = (product * (2 * directions - fixed)).sum(1)

        excess = jnp.maximum(jnp.abs(jnp.concatenate([shape_units, tau_units])) - 1, 0)
        outside = 0.5 * jnp.sum((excess / _WALL_WIDTH) ** 2)
        return Forms(values[:, 0], values[:, 1], values[:, 2:] @ in_basis, outside)


def tabulate(
    solver_at: Callable[[np.ndarray], Solver],
    rows: np.ndarray,
    window: Window,
    sizes: np.ndarray,
    noise_variance: float,
) -> tuple[Table, np.ndarray]:
    """Build a table, and estimate its relative error along each axis of the window.

    `sizes` says how large each entry of a direction may be: the basis need not be exact in
    entries that no direction visits.
    """
    n, d = rows.shape
    units = [np.polynomial.chebyshev.chebpts1(count) for count in window.nodes]
    *shapes, tau_nodes = (
        low + (high - low) * (unit + 1) / 2
        for low, high, unit in zip(window.low, window.high, units, strict=True)
    )
    upper = np.triu_indices(n)
    weight = np.outer(sizes, sizes)[upper] / noise_variance

    def at_shape(shape: tuple[float, ...]) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            h, g = solver_at(np.array(shape)).forms(rows, np.expm1(tau_nodes) / d)
        return np.column_stack([h, np.einsum("tii->t", g), g[:, *upper] * weight])

    values = np.concatenate(list(parallel_map(at_shape, itertools.product(*shapes))))
    if not np.isfinite(values).all():
        raise InputError(
            "The kernel's correlation matrix is not positive semi-definite at these locations: "
            "use another function, or laplace(variant='block') with a large enough nugget."
        )
    loads, packed = _compress(values[:, 2:], _PADDED_RANK if n <= _PADDED_ROWS else 1)
    basis = np.zeros((len(packed), n, n))
    basis[:, *upper] = basis[:, *upper[::-1]] = packed / weight

    coefficients = np.column_stack([values[:, :2], loads]).reshape(*window.nodes, -1)
    for axis, unit in enumerate(units):
        inverse = np.linalg.inv(np.polynomial.chebyshev.chebvander(unit, len(unit) - 1))
        coefficients = np.moveaxis(np.tensordot(inverse, coefficients, (1, axis)), 0, axis)
    last = np.delete(np.abs(coefficients), 1, axis=-1)
    tails = np.array([last.take([-2, -1], axis).max() for axis in range(len(units))])

    if n <= _PADDED_ROWS:
        least = [_PADDED_SHAPE_NODES[len(shapes)]] * len(shapes) + [_PADDED_TAU_NODES]
        padding = [(0, -count % size) for count, size in zip(window.nodes, least, strict=True)]
        coefficients = np.pad(coefficients, [*padding, (0, 0)])
    return Table(window.low, window.high, np.float64(d), coefficients, basis), tails


def _compress(values: np.ndarray, least: int) -> tuple[np.ndarray, np.ndarray]:
    """values ≈ loads @ basis, with the rank rounded up to a size that is often reused."""
    triangle = np.asarray(np.linalg.qr(values.T, mode="r"))
    left, singular, _ = np.linalg.svd(triangle.T, full_matrices=False)
    needed = int((singular * np.abs(left).max(0) > _RANK_TOLERANCE).sum())
    rank = min(max(least, -(-needed // 4) * 4, 1), values.shape[1])
    kept = min(rank, int((singular > 1e-15 * singular[0]).sum()))
    loads, basis = np.zeros((len(values), rank)), np.zeros((rank, values.shape[1]))
    loads[:, :kept] = left[:, :kept] * singular[:kept]
    basis[:kept] = left[:, :kept].T @ values / singular[:kept, None]
    return loads, basis


def _chebyshev(units: jax.Array, count: int) -> jax.Array:
    angle = jnp.arccos(jnp.clip(units, -1 + 1e-15, 1 - 1e-15))
    return jnp.cos(angle[..., None] * np.arange(count))
