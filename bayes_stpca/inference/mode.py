"""The mode of a target and the curvature there."""

from typing import NamedTuple

import jax
import numpy as np
import scipy.linalg
import scipy.optimize

from bayes_stpca._runtime import checkpoint, parallel_map
from bayes_stpca.models.target import Density, Target

_MAX_REBUILDS = 8


@jax.jit
def _value_and_gradient(density: Density, x: jax.Array) -> jax.Array:
    value, gradient = jax.value_and_grad(density)(x)
    return jax.numpy.append(value, gradient)  # One transfer costs less than two.


def evaluate(density: Density, x: np.ndarray) -> tuple[float, np.ndarray]:
    """The log density and its gradient. Where either is not finite, the density is zero."""
    both = np.asarray(_value_and_gradient(density, x))
    return (float(both[0]), both[1:]) if np.isfinite(both).all() else (-np.inf, np.zeros(len(x)))


class Mode(NamedTuple):
    """A Gaussian at the mode, over the coordinates that are not held."""

    point: np.ndarray  # (D,)
    log_density: float
    free: np.ndarray  # The positions of those coordinates.
    root: np.ndarray  # A square root of their covariance.
    converged: bool  # The gradient vanishes and the curvature is negative.

    @property
    def log_evidence(self) -> float:
        """Laplace's estimate, if no coordinate is held."""
        volume = len(self.free) / 2 * np.log(2 * np.pi) + np.linalg.slogdet(self.root)[1]
        return float(self.log_density + volume)

    def displaced(self, white: np.ndarray) -> np.ndarray:
        """(S, D) points from (S, len(free)) standardised offsets."""
        points = np.tile(self.point, (len(white), 1))
        points[:, self.free] += white @ self.root.T
        return points


def settle(target: Target, reach: float) -> tuple[Target, Mode, float]:
    """Find the mode, rebuilding the target until it serves points within `reach` sds of it.

    Returns that target, its mode and its table error.
    """
    rng = np.random.default_rng(0)  # Only probes are drawn, and no result depends on their luck.
    mode = find_mode(target)
    for _ in range(_MAX_REBUILDS):
        better, error = target.refit(mode.point), 0.0
        if better is None:
            white = rng.standard_normal((100, len(mode.free)))
            points = mode.displaced(reach * white)
            if target.held.any():
                points = np.array([target.scatter(point, rng) for point in points])
            error, better = target.review(points)
        if better is None:
            break
        target, mode = better, find_mode(better, mode)
    return target, mode, error


def find_mode(target: Target, previous: Mode | None = None) -> Mode:
    """L-BFGS in coordinates that are whitened anew by the curvature until the mode stands still."""
    density, free = target.surrogate, np.flatnonzero(~target.held)
    point, root = (previous.point, previous.root) if previous else (target.start, None)
    sd = target.scale[free] if root is None else np.linalg.norm(root, axis=1)
    point, value = climb(density, point, free, np.diag(sd) if root is None else root)
    for _ in range(5):
        root, is_peak = _covariance_root(density, point, free, target.scale[free])
        before = value
        point, value = climb(density, point, free, root)
        if value - before < 1e-3:
            break
    slope = np.linalg.norm(evaluate(density, point)[1][free] @ root)
    return Mode(point, value, free, root, bool(is_peak and slope < 0.1 and np.isfinite(value)))


def climb(
    density: Density, start: np.ndarray, free: np.ndarray, root: np.ndarray
) -> tuple[np.ndarray, float]:
    """Maximise over `start + root @ y`."""
    base = evaluate(density, start)[0]
    diagonal = np.diag(root) if np.count_nonzero(root) == len(root) else None

    def at(y: np.ndarray) -> np.ndarray:
        x = start.copy()
        x[free] += root @ y if diagonal is None else diagonal * y
        return x

    def loss(y: np.ndarray) -> tuple[float, np.ndarray]:
        checkpoint()
        value, gradient = evaluate(density, at(y))
        slope = gradient[free] @ root if diagonal is None else gradient[free] * diagonal
        return min(base - value, 1e12), -slope

    options = {"maxiter": 400, "gtol": 1e-3, "ftol": 1e-11, "maxcor": 20}
    found = scipy.optimize.minimize(
        loss, np.zeros(len(free)), jac=True, method="L-BFGS-B", options=options
    )
    return at(found.x), base - found.fun


def _covariance_root(
    density: Density, point: np.ndarray, free: np.ndarray, scale: np.ndarray
) -> tuple[np.ndarray, bool]:
    """From differences of the compiled gradient, which saves compiling a Hessian."""

    def columns(positions: np.ndarray) -> np.ndarray:
        found = np.empty((len(positions), len(free)))
        for row, i in enumerate(positions):
            step = np.zeros(len(point))
            step[free[i]] = 2e-3 * scale[i]
            up, down = evaluate(density, point + step)[1], evaluate(density, point - step)[1]
            found[row] = (down - up)[free] * scale / 4e-3
        return found

    parts = np.array_split(np.arange(len(free)), -(-len(free) // 200))
    precision = np.vstack(list(parallel_map(columns, parts)))
    precision = (precision + precision.T) / 2
    try:
        lower = np.linalg.cholesky(precision)
    except np.linalg.LinAlgError:
        curvatures, axes = np.linalg.eigh(precision)
        return scale[:, None] * axes / np.sqrt(np.abs(curvatures).clip(1e-2)), False
    return scale[:, None] * scipy.linalg.lapack.dtrtri(lower, lower=1)[0].T, True
