"""Matérn kernels along one long axis, by a Kalman filter that is exact and linear in its length.

Each step of the filter takes one cross-section of the grid. The cross-section is diagonalised, so
its cells are independent scalar filters.
"""

import math
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

from bayes_stpca._fork import require_jax
from bayes_stpca._runtime import compiled
from bayes_stpca.data.features import Grid
from bayes_stpca.solvers.base import Correlation, Shifted, Solver
from bayes_stpca.solvers.eigen import eigen
from bayes_stpca.solvers.spectral import Basis, axis_matrix

# The stationary covariance of a Matérn process and its derivatives, in scaled time, by state size.
STATIONARY = {
    1: np.eye(1),
    2: np.eye(2),
    3: np.array([[1, 0, -1 / 3], [0, 1 / 3, 0], [-1 / 3, 0, 1]]),
}
_MAX_BATCH = 64
_MANY_CELLS = 16


def long_axis(grid: Grid) -> int:
    """The numeric axis that the filter runs along."""
    return int(np.argmax(grid.shape[1:]))


def is_diagonal(grid: Grid) -> bool:
    """Whether the cells of a cross-section can be filtered one by one."""
    return grid.fill == 1 or len(grid.axes) == 1


class StateSpace(Solver):
    """R on a grid that `is_diagonal`, where the kernel is Matérn along the longest axis."""

    has_diagonals = True

    def __init__(self, correlation: Correlation, grid: Grid) -> None:
        require_jax()
        assert correlation.markov is not None
        size, lengths = correlation.markov
        axis = long_axis(grid)
        self._transition, self._innovation = _dynamics(grid.axes[axis] / lengths[axis], size)
        index = list(np.unravel_index(grid.cells, grid.shape))
        cross_shape = grid.shape[: axis + 1] + grid.shape[axis + 2 :]
        self._step = index.pop(axis + 1)
        self._cell = np.ravel_multi_index(index, cross_shape)
        self._observed = np.zeros((grid.shape[axis + 1], math.prod(cross_shape)))
        self._observed[self._step, self._cell] = 1.0

        factors = [axis_matrix(correlation, grid, i) for i in range(len(grid.axes)) if i != axis]
        values, vectors = zip((np.ones(grid.shape[0]), None), *map(eigen, factors), strict=True)
        self._basis = Basis(vectors, None, cross_shape)
        self._variances = reduce(np.multiply.outer, values).ravel()

    def shifted(self, tau: float) -> Shifted:
        logdet, gains = self._gains(tau)

        def solve(rows: np.ndarray) -> np.ndarray:
            parts = [_unwhiten(gains, _whiten(gains, part)) for part in self._batches(rows)]
            return self._to_rows(np.concatenate(parts, -1)[..., : len(rows)])

        return Shifted(logdet, solve)

    def forms(self, rows: np.ndarray, taus: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        batches = [jnp.asarray(part) for part in self._batches(rows)]
        h = np.empty(len(taus))
        g = np.empty((len(taus), len(rows), len(rows)))
        for i, tau in enumerate(taus):
            h[i], gains = self._gains(tau)
            whitened = np.concatenate([_whiten(gains, part) for part in batches], -1)
            whitened = whitened.reshape(-1, whitened.shape[-1])
            g[i] = (whitened.T @ whitened)[: len(rows), : len(rows)]
        return h, g

    def gain_diagonals(self, taus: np.ndarray) -> np.ndarray:
        rotated = 1 - np.array([_inverse_diagonal(self._gains(tau)[1]) for tau in taus])
        grid = self._basis.diagonals(rotated.reshape(-1, rotated.shape[-1]))
        return grid.reshape(rotated.shape)[:, self._step, self._cell]

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        values, vectors = np.linalg.eigh(self._innovation)
        roots = vectors * np.sqrt(values.clip(0))[:, None, :]
        steps, cells = self._observed.shape
        width = _batch_width(count, cells)
        paths = [
            _simulate(
                self._transition, roots, rng.standard_normal((*roots.shape[:2], cells, width))
            )
            for _ in range(0, count, width)
        ]
        white = np.concatenate(paths, -1)[..., :count].reshape(steps, cells, count)
        return self._to_rows(white * np.sqrt(self._variances)[:, None])

    def _gains(self, tau: float) -> tuple[float, tuple[jax.Array, ...]]:
        logdet, gains = _filter(
            self._transition, self._innovation, self._observed, tau * self._variances
        )
        return float(logdet), gains

    def _batches(self, rows: np.ndarray) -> list[np.ndarray]:
        """(b, d) rows as (step, cell, width) arrays, padded so that few widths are compiled."""
        width = _batch_width(len(rows), self._observed.shape[1])
        grid = np.zeros((-(-len(rows) // width) * width, *self._observed.shape))
        grid[: len(rows), self._step, self._cell] = rows
        grid = self._basis.rotate(grid.reshape(-1, grid.shape[-1])).reshape(grid.shape)
        return [np.moveaxis(grid[i : i + width], 0, -1) for i in range(0, len(grid), width)]

    def _to_rows(self, paths: np.ndarray) -> np.ndarray:
        grid = np.moveaxis(paths, -1, 0)
        grid = self._basis.restore(grid.reshape(-1, grid.shape[-1])).reshape(grid.shape)
        return grid[:, self._step, self._cell]


def _batch_width(count: int, cells: int) -> int:
    """A wide batch pays only where a step would otherwise have little to do."""
    return 8 if count <= 24 or cells >= _MANY_CELLS else _MAX_BATCH


def transitions(gaps: np.ndarray, size: int) -> np.ndarray:
    """The (..., size, size) matrices that carry a state across gaps, which are in lengths."""
    gaps = np.sqrt(2 * size - 1) * gaps[..., None, None].clip(max=700)
    # The drift has the one eigenvalue −1, so the series of its exponential ends.
    drift = scipy.linalg.companion(np.poly(-np.ones(size)))[::-1, ::-1]
    terms = [
        np.linalg.matrix_power(drift + np.eye(size), j) / math.factorial(j) for j in range(size)
    ]
    return np.exp(-gaps) * sum(gaps**j * term for j, term in enumerate(terms))


def _dynamics(positions: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The transition matrices and innovation covariances between positions, in lengths."""
    transition = np.concatenate([np.zeros((1, size, size)), transitions(np.diff(positions), size)])
    stationary = STATIONARY[size]
    return transition, stationary - transition @ stationary @ transition.mT


def advance(matrix: jax.Array, state: jax.Array) -> jax.Array:
    """Multiply along the first axis. Written out, so small a product fuses into one loop."""
    columns = matrix.T.reshape(*matrix.shape, *[1] * (state.ndim - 1))
    return reduce(jnp.add, [columns[j] * state[j] for j in range(len(matrix))])


@partial(compiled, nested=True)
def _filter(
    transition: jax.Array, innovation: jax.Array, observed: jax.Array, variances: jax.Array
) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    """The covariance recursion, which needs no data: log|I + τR| and the gains."""

    def step(covariance: jax.Array, inputs: tuple[jax.Array, ...]) -> tuple[jax.Array, tuple]:
        a, q, seen = inputs
        covariance = advance(a, advance(a, covariance).swapaxes(0, 1)).swapaxes(0, 1)
        covariance += q[:, :, None] * variances
        root = jnp.sqrt(1 + seen * covariance[0, 0])
        whitener = seen / root
        gain = covariance[:, 0] * whitener
        return covariance - gain[:, None] * gain, (root, whitener[:, None], gain[..., None])

    start = jnp.zeros((*transition.shape[1:], len(variances)))
    _, (diagonals, whiteners, gains) = jax.lax.scan(step, start, (transition, innovation, observed))
    return 2 * jnp.log(diagonals).sum(), (transition, whiteners, gains)


@partial(compiled, nested=True)
def _whiten(gains: tuple[jax.Array, ...], paths: jax.Array) -> jax.Array:
    """Apply L⁻¹, where LLᵀ = I + τR."""

    def step(state: jax.Array, inputs: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        a, whitener, gain, value = inputs
        state = advance(a, state)
        surprise = whitener * (value - state[0])
        return state + gain * surprise, surprise

    return jax.lax.scan(step, jnp.zeros((gains[0].shape[1], *paths.shape[1:])), (*gains, paths))[1]


@partial(compiled, nested=True)
def _unwhiten(gains: tuple[jax.Array, ...], surprises: jax.Array) -> jax.Array:
    """Apply L⁻ᵀ."""

    def step(adjoint: jax.Array, inputs: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        a, whitener, gain, surprise = inputs
        value = whitener * (surprise + (gain * adjoint).sum(0))
        return advance(a.T, jnp.concatenate([adjoint[:1] - value, adjoint[1:]])), value

    start = jnp.zeros((gains[0].shape[1], *surprises.shape[1:]))
    return jax.lax.scan(step, start, (*gains, surprises), reverse=True)[1]


@partial(compiled, nested=True)
def _inverse_diagonal(gains: tuple[jax.Array, ...]) -> jax.Array:
    """The (step, cell) diagonal of (LLᵀ)⁻¹, which is the squared norm of each column of L⁻¹."""

    def step(later: jax.Array, inputs: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        # A state z after this step gives later surprises whose squares sum to zᵀ·later·z.
        a, whitener, gain = inputs
        effect = whitener * gain
        pulled = (later * effect).sum(1)
        diagonal = whitener**2 + (effect * pulled).sum(0)
        later = later.at[0].add(-pulled).at[:, 0].add(-pulled).at[0, 0].add(diagonal)
        return advance(a.T, advance(a.T, later).swapaxes(0, 1)), diagonal

    size, *cells = gains[2].shape[1:]
    return jax.lax.scan(step, jnp.zeros((size, size, *cells)), gains, reverse=True)[1][..., 0]


@partial(compiled, nested=True)
def _simulate(transition: jax.Array, roots: jax.Array, white: jax.Array) -> jax.Array:
    def step(state: jax.Array, inputs: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        state = advance(inputs[0], state) + advance(inputs[1], inputs[2])
        return state, state[0]

    return jax.lax.scan(step, jnp.zeros(white.shape[1:]), (transition, roots, white))[1]
