"""The rotation that the chart removes from the scores, and that the L1 term needs back.

It has Cayley coordinates θ. The posterior repeats itself under every signed permutation P of the
components, so O is given the weight exp(κ tr O) / Σ exp(κ tr PO). These weights sum to one over the
copies, which changes no integral, and they keep the sampler to the copy around θ = 0.
"""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np

from bayes_stpca._arrays import Array, Namespace
from bayes_stpca.targets.charts.chart import log_frames

ANGLE_SD = 0.5  # About that of each θ where the data leave the rotation free.
_KAPPA = 4.0


def angles(k: int) -> int:
    """The number of coordinates."""
    return k * (k - 1) // 2


def cayley(theta: Array, k: int, xp: Namespace = np) -> Array:
    """(..., k, k) rotations."""
    planes = np.zeros((angles(k), k, k))
    planes[np.arange(angles(k)), *np.triu_indices(k, 1)] = 0.5
    return 2 * xp.linalg.inv(np.eye(k) - xp.tensordot(theta, planes - planes.mT, 1)) - np.eye(k)


def log_weight(rotation: jax.Array) -> jax.Array:
    """The density of θ: the uniform one, times the weight and the number of copies."""
    k = len(rotation)
    signs = np.array([(1, *rest) for rest in itertools.product((1, -1), repeat=k - 1)])
    # The sum over P with determinant one, by Glynn's formula for a permanent.
    permanent = signs.prod(1) @ (signs @ jnp.cosh(_KAPPA * rotation)).prod(1) / len(signs)
    total = permanent + jnp.linalg.det(jnp.sinh(_KAPPA * rotation))
    uniform = (k - 1) * jnp.log(jnp.linalg.det((np.eye(k) + rotation) / 2))
    constant = math.log(2 * math.factorial(k)) - log_frames(k, k)
    return _KAPPA * jnp.trace(rotation) - jnp.log(total) + uniform + constant


def locate(rotations: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The θ of (B, k, k) orthogonal matrices, each for a copy that is drawn by its weight."""
    copies = rotations.copy()
    count, k, _ = rotations.shape
    copies[:, 0] *= np.sign(np.linalg.det(copies))[:, None]
    # Metropolis steps by quarter turns, which reach every copy.
    for _ in range(100 * angles(k)):
        i, j = rng.permutation(k)[:2]
        sign = rng.choice([-1.0, 1.0], count)
        gain = sign * (copies[:, j, i] - copies[:, i, j]) - copies[:, i, i] - copies[:, j, j]
        turns = _KAPPA * gain > -rng.standard_exponential(count)
        rows = sign[turns, None, None] * copies[turns][:, [j, i]]
        copies[turns, i] = rows[:, 0]
        copies[turns, j] = -rows[:, 1]
    skew = np.eye(k) - 2 * np.linalg.inv(np.eye(k) + copies)
    return 2 * skew[:, *np.triu_indices(k, 1)]


def sparsest(loadings: np.ndarray, sd: float) -> np.ndarray:
    """The rotation of (k, d) loadings with the least L1 norm, blurred by `sd`, plane by plane."""
    k = len(loadings)
    rotation = np.eye(len(loadings))
    for reach in (np.pi / 4, np.pi / 4, np.pi / 4, np.pi / 32):
        tried = np.linspace(-reach, reach, 17)
        turns = np.array([[np.cos(tried), np.sin(tried)], [-np.sin(tried), np.cos(tried)]]).T
        for pair in map(list, itertools.combinations(range(k), 2)):
            norms = np.hypot(turns @ (rotation[pair] @ loadings), sd).sum((1, 2))
            rotation[pair] = turns[norms.argmin()] @ rotation[pair]
    return rotation
