"""Evaluating a compiled density from NumPy, and optimising it."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize

from bayes_stpca._runtime import checkpoint, compiled, parallel_map
from bayes_stpca.targets.base import MAX_EXCURSION, Density

_SMALL_SIZE = 5000  # Coordinates.
_SMALL_ARRAY = 10**6  # Numbers in any of a density's arrays.
_BARRED = 1e12  # The loss where there is no density.
_BATCH = 32
_BATCH_NUMBERS = 2**13


def is_small(density: Density, size: int) -> bool:
    """Whether a density of so many coordinates has no use for XLA's kernels for large products."""
    return size <= _SMALL_SIZE and all(np.size(a) <= _SMALL_ARRAY for a in jax.tree.leaves(density))


def _evaluate_rows(density: Density, points: jax.Array, count: int) -> jax.Array:
    """The value and the gradient at each of the first `count` points, as rows.

    It loops, as batched LAPACK calls from two threads can deadlock XLA.
    """

    def fill(i: int, rows: jax.Array) -> jax.Array:
        row = jnp.append(*jax.value_and_grad(density)(points[i]))
        return jax.lax.dynamic_update_index_in_dim(rows, row, i, 0)

    return jax.lax.fori_loop(0, count, fill, jnp.zeros((len(points), 1 + points.shape[1])))


_EVALUATE = {small: compiled(_evaluate_rows, small=small) for small in (True, False)}


def _batch_size(size: int) -> int:
    return max(min(_BATCH_NUMBERS // size, _BATCH), 1)


def _evaluate_batch(density: Density, points: np.ndarray) -> np.ndarray:
    """Padded, so that a single point and a batch share one compilation."""
    count, size = points.shape
    padded = np.zeros((_batch_size(size), size))
    padded[:count] = points
    rows = np.array(_EVALUATE[is_small(density, size)](density, padded, count))[:count]
    rows[~np.isfinite(rows).all(1)] = np.append(-np.inf, np.zeros(size))
    return rows


def evaluate(density: Density, x: np.ndarray) -> tuple[float, np.ndarray]:
    """The log density and its gradient. Where either is not finite, the density is zero."""
    (both,) = _evaluate_batch(density, x[None])
    return float(both[0]), both[1:]


def optimise(
    density: Density,
    start: np.ndarray,
    free: np.ndarray,
    root: np.ndarray,
    iterations: int = 400,
    *,
    excursion: Callable[[np.ndarray], float] = lambda point: 0.0,
    stop_at: float = np.inf,
) -> tuple[np.ndarray, float]:
    """Maximise over `start + root @ y` in the `free` positions. A vector is a diagonal root.

    No step goes where a target's `excursion` passes `MAX_EXCURSION`, as the density's errors there
    could be the highest ground of all. The climb ends early once it passes `stop_at`.
    """
    base = evaluate(density, start)[0]
    times = np.multiply if root.ndim == 1 else np.matmul

    def at(y: np.ndarray) -> np.ndarray:
        x = start.copy()
        x[free] += times(root, y)
        return x

    def loss(y: np.ndarray) -> tuple[float, np.ndarray]:
        checkpoint()
        if excursion(at(y)) > MAX_EXCURSION:
            return _BARRED, np.zeros(len(y))
        value, gradient = evaluate(density, at(y))
        return min(base - value, _BARRED), -times(gradient[free], root)

    def watch(y: np.ndarray) -> None:
        if excursion(at(y)) > stop_at:
            raise StopIteration

    options = {"maxiter": iterations, "gtol": 1e-3, "ftol": 1e-11, "maxcor": 15}
    result = scipy.optimize.minimize(
        loss, np.zeros(len(free)), jac=True, method="L-BFGS-B", callback=watch, options=options
    )
    return at(result.x), base - result.fun


def evaluate_all(density: Density, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`evaluate` at (..., D) points."""
    flat = points.reshape(-1, points.shape[-1])
    rows = np.empty((len(flat), 1 + flat.shape[1]))
    step = _batch_size(flat.shape[1])

    def fill(start: int) -> None:
        rows[start : start + step] = _evaluate_batch(density, flat[start : start + step])

    list(parallel_map(fill, range(0, len(flat), step)))
    return rows[:, 0].reshape(points.shape[:-1]), rows[:, 1:].reshape(points.shape)
