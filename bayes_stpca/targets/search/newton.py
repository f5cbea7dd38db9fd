"""Newton's method by finite differences, for smooth functions of a few log-scale variables."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Batched = Callable[[np.ndarray], np.ndarray]  # (P, p) points to (P,) values.


class Peak(NamedTuple):
    """A maximum."""

    x: np.ndarray
    value: float
    covariance: np.ndarray  # The inverse of the curvature, made positive.


def derivatives(
    function: Batched, x: np.ndarray, step: float
) -> tuple[float, np.ndarray, np.ndarray]:
    """The value, gradient and Hessian at x, from one batch."""
    p = len(x)
    steps = step * np.eye(len(x))
    i, j = np.array([*itertools.combinations(range(p), 2)], dtype=int).reshape(-1, 2).T
    pairs = steps[i] + steps[j]
    values = function(x + np.vstack([np.zeros(p), steps, -steps, pairs, -pairs]))
    centre = values[0]
    up, down, both_up, both_down = np.split(values[1:] - centre, np.cumsum([p, p, len(i)]))
    hessian = np.diag(up + down)
    hessian[i, j] = (both_up + both_down - hessian[i, i] - hessian[j, j]) / 2
    hessian[j, i] = hessian[i, j]
    return centre, (up - down) / (2 * step), hessian / step**2


def ascent(gradient: np.ndarray, hessian: np.ndarray, radius: float) -> np.ndarray:
    """Newton's step, made uphill, and cut to `radius` along each of the Hessian's axes."""
    curvatures, axes = np.linalg.eigh(-hessian)
    return axes @ np.clip(gradient @ axes / np.abs(curvatures).clip(1e-8), -radius, radius)


def maximise(
    function: Batched, start: np.ndarray, *, step: float, tolerance: float, radius: float = 1.5
) -> Peak:
    """Climb until a step promises less than `tolerance`."""
    x = start
    hessian = -np.eye(len(start))
    value = -np.inf
    for _ in range(40):
        value, gradient, curvature = derivatives(function, x, step)
        if not np.isfinite(curvature).all():
            break
        hessian = curvature
        move = ascent(gradient, curvature, radius)
        if gradient @ move < tolerance:
            break
        for share in (1.0, 0.4, 0.1, 0.02):
            trial = x + share * move
            reached = function(trial[None])[0]
            if reached > value:
                break
        else:
            break
        x = trial
        gain = reached - value
        value = reached
        if share == 1 and gain < 10 * tolerance:
            break
    curvatures, axes = np.linalg.eigh(-hessian)
    return Peak(x, float(value), axes / np.abs(curvatures).clip(1e-8) @ axes.T)
