"""Evaluating a compiled density from NumPy, and optimising it."""

import jax
import numpy as np
import scipy.optimize

from bayes_stpca._runtime import checkpoint, compiled, parallel_map
from bayes_stpca.models.target import Density


@compiled
def _value_and_gradient(density: Density, x: jax.Array) -> jax.Array:
    value, gradient = jax.value_and_grad(density)(x)
    return jax.numpy.append(value, gradient)  # One transfer costs less than two.


def evaluate(density: Density, x: np.ndarray) -> tuple[float, np.ndarray]:
    """The log density and its gradient. Where either is not finite, the density is zero."""
    both = np.asarray(_value_and_gradient(density, x))
    return (float(both[0]), both[1:]) if np.isfinite(both).all() else (-np.inf, np.zeros(len(x)))


def optimise(
    density: Density, start: np.ndarray, free: np.ndarray, root: np.ndarray, iterations: int = 400
) -> tuple[np.ndarray, float]:
    """Maximise over `start + root @ y` in the `free` positions. A vector is a diagonal root."""
    base = evaluate(density, start)[0]
    times = np.multiply if root.ndim == 1 else np.matmul

    def at(y: np.ndarray) -> np.ndarray:
        x = start.copy()
        x[free] += times(root, y)
        return x

    def loss(y: np.ndarray) -> tuple[float, np.ndarray]:
        checkpoint()
        value, gradient = evaluate(density, at(y))
        return min(base - value, 1e12), -times(gradient[free], root)

    options = {"maxiter": iterations, "gtol": 1e-3, "ftol": 1e-11, "maxcor": 15}
    found = scipy.optimize.minimize(
        loss, np.zeros(len(free)), jac=True, method="L-BFGS-B", options=options
    )
    return at(found.x), base - found.fun


def evaluate_all(density: Density, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`evaluate` at (..., D) points."""
    flat = points.reshape(-1, points.shape[-1])
    found = np.empty((len(flat), 1 + flat.shape[1]))

    def fill(start: int) -> None:
        # Queued all at once, the evaluations run while Python prepares the next.
        queued = [_value_and_gradient(density, x) for x in flat[start : start + 100]]
        found[start : start + 100] = jax.device_get(queued)

    list(parallel_map(fill, range(0, len(flat), 100)))
    found[~np.isfinite(found).all(1)] = np.append(-np.inf, np.zeros(flat.shape[1]))
    return found[:, 0].reshape(points.shape[:-1]), found[:, 1:].reshape(points.shape)
