"""Matérn kernels along one long axis, by a Kalman filter that is exact and linear in its length.

Each step of the filter takes one cross-section of the grid. On a full grid the cross-section is
diagonalised, and its cells are independent scalar filters. With a mask it stays a matrix.
"""

import math
from collections.abc import Sequence
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

from bayes_stpca._fork import require_jax
from bayes_stpca.data.features import Grid
from bayes_stpca.solvers.base import Correlation, Shifted, Solver
from bayes_stpca.solvers.eigen import eigen
from bayes_stpca.solvers.spectral import Basis, axis_matrix

# The stationary covariance of a Matérn process and its derivatives, in scaled time, by state size.
_STATIONARY = {
    1: np.eye(1),
    2: np.eye(2),
    3: np.array([[1, 0, -1 / 3], [0, 1 / 3, 0], [-1 / 3, 0, 1]]),
}
_MAX_BATCH = 64
_TAUS_TOGETHER = 16


def long_axis(grid: Grid) -> int:
    """The numeric axis that the filter runs along."""
    return int(np.argmax(grid.shape[1:]))


def is_diagonal(grid: Grid) -> bool:
    """Whether the cells of a cross-section can be filtered one by one."""
    return grid.fill == 1 or len(grid.axes) == 1


class StateSpace(Solver):
    """R on a grid with any gaps and mask, where the kernel is Matérn along the longest axis."""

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
        self._diagonal = is_diagonal(grid)
        self._cross = (
            self._variances[:, None]
            if self._diagonal
            else reduce(np.kron, [np.eye(grid.shape[0]), *factors])
        )

    def shifted(self, tau: float) -> Shifted:
        logdet, gains = self._gains(tau)

        def solve(rows: np.ndarray) -> np.ndarray:
            parts = [_unwhiten(gains, _whiten(gains, part)) for part in self._batches(rows)]
            return self._to_rows(np.concatenate(parts, -1)[..., : len(rows)], self._diagonal)

        return Shifted(logdet, solve)

    def forms(self, rows: np.ndarray, taus: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not self._diagonal:
            values = np.zeros((*self._observed.shape, len(rows)))
            values[self._step, self._cell] = rows.T
            steps = [*zip(self._transition, self._innovation, self._observed, values, strict=True)]
            parts = np.array_split(taus, -(-len(taus) // _TAUS_TOGETHER) or 1)
            each = [_masked_forms(steps, self._cross, part) for part in parts]
            return np.concatenate([h for h, _ in each]), np.concatenate([g for _, g in each])
        batches = [jnp.asarray(part) for part in self._batches(rows)]
        h, g = np.empty(len(taus)), np.empty((len(taus), len(rows), len(rows)))
        for i, tau in enumerate(taus):
            h[i], gains = self._gains(tau)
            whitened = np.concatenate([_whiten(gains, part) for part in batches], -1)
            whitened = whitened.reshape(-1, whitened.shape[-1])
            g[i] = (whitened.T @ whitened)[: len(rows), : len(rows)]
        return h, g

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        values, vectors = np.linalg.eigh(self._innovation)
        roots = vectors * np.sqrt(values.clip(0))[:, None, :]
        steps, cells = self._observed.shape
        width = _batch_width(count)
        paths = [
            _simulate(
                self._transition, roots, rng.standard_normal((*roots.shape[:2], cells, width))
            )
            for _ in range(0, count, width)
        ]
        white = np.concatenate(paths, -1)[..., :count].reshape(steps, cells, count)
        return self._to_rows(white * np.sqrt(self._variances)[:, None], rotated=True)

    def _gains(self, tau: float) -> tuple[float, tuple[jax.Array, ...]]:
        logdet, gains = _filter(
            self._transition, self._innovation, self._observed, tau * self._cross
        )
        return float(logdet), gains

    def _batches(self, rows: np.ndarray) -> list[np.ndarray]:
        """(b, d) rows as (step, cell, width) arrays, padded so that few widths are compiled."""
        width = _batch_width(len(rows))
        grid = np.zeros((-(-len(rows) // width) * width, *self._observed.shape))
        grid[: len(rows), self._step, self._cell] = rows
        if self._diagonal:
            grid = self._basis.rotate(grid.reshape(-1, grid.shape[-1])).reshape(grid.shape)
        return [np.moveaxis(grid[i : i + width], 0, -1) for i in range(0, len(grid), width)]

    def _to_rows(self, paths: np.ndarray, rotated: bool) -> np.ndarray:
        grid = np.moveaxis(paths, -1, 0)
        if rotated:
            grid = self._basis.restore(grid.reshape(-1, grid.shape[-1])).reshape(grid.shape)
        return grid[:, self._step, self._cell]


def _batch_width(count: int) -> int:
    return 8 if count <= 24 else _MAX_BATCH


def _dynamics(positions: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The transition matrices and innovation covariances between positions, in lengths."""
    gaps = np.sqrt(2 * size - 1) * np.diff(positions)[:, None, None].clip(max=700)
    # The drift has the one eigenvalue −1, so the series of its exponential ends.
    drift = scipy.linalg.companion(np.poly(-np.ones(size)))[::-1, ::-1]
    terms = [
        np.linalg.matrix_power(drift + np.eye(size), j) / math.factorial(j) for j in range(size)
    ]
    transition = np.exp(-gaps) * sum(gaps**j * term for j, term in enumerate(terms))
    transition = np.concatenate([np.zeros((1, size, size)), transition])
    stationary = _STATIONARY[size]
    return transition, stationary - transition @ stationary @ transition.mT


def _masked_forms(
    steps: Sequence[tuple[np.ndarray, ...]], cross: np.ndarray, taus: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """h and G by a filter on each step's observed cells alone, which halves the work.

    A step is its transition, its innovation, its mask and its (cells, n) values.
    """
    size, (cells, n), count = len(steps[0][0]), steps[0][-1].shape, len(taus)
    covariance = np.zeros((count, size, size, cells, cells))  # Over τ.
    mean, tau = np.zeros((count, size, cells, n)), taus[:, None, None]
    h, g = np.zeros(count), np.zeros((count, n, n))
    for a, q, mask, values in steps:
        covariance = np.kron(a, a) @ covariance.reshape(count, size**2, cells**2)
        covariance = covariance.reshape(count, size, size, cells, cells)
        covariance += q[:, :, None, None] * cross
        mean = (a @ mean.reshape(count, size, cells * n)).reshape(mean.shape)
        seen = np.flatnonzero(mask)
        with_state = covariance[:, 0].take(seen, 2)
        root = np.linalg.cholesky(np.eye(len(seen)) + tau * with_state[:, 0].take(seen, 2))
        whitener = np.linalg.inv(root)
        surprise, shared = (
            whitener @ (values[seen] - mean[:, 0, seen]),
            whitener[:, None] @ with_state,
        )
        gain = (tau[:, None] * shared).mT
        covariance -= gain[:, :, None] @ shared[:, None]
        mean += gain @ surprise[:, None]
        h += 2 * np.log(np.einsum("tii->ti", root)).sum(1)
        g += surprise.mT @ surprise
    return h, g


def _advance(matrix: jax.Array, state: jax.Array) -> jax.Array:
    """Multiply along the first axis. Written out, so small a product fuses into one loop."""
    columns = matrix.T.reshape(*matrix.shape, *[1] * (state.ndim - 1))
    return reduce(jnp.add, [columns[j] * state[j] for j in range(len(matrix))])


def _times(a: jax.Array, b: jax.Array) -> jax.Array:
    """The product of blocks, where a single column stands for a diagonal matrix."""
    return a * b if a.shape[-1] == 1 else a @ b


def _transposed(block: jax.Array) -> jax.Array:
    return block if block.shape[-1] == 1 else block.mT


@jax.jit
def _filter(
    transition: jax.Array, innovation: jax.Array, observed: jax.Array, cross: jax.Array
) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    """The covariance recursion, which needs no data: log|I + τR| and the gains."""

    def step(covariance: jax.Array, inputs: tuple[jax.Array, ...]) -> tuple[jax.Array, tuple]:
        a, q, seen = inputs
        covariance = _advance(a, _advance(a, covariance).swapaxes(0, 1)).swapaxes(0, 1)
        covariance += q[:, :, None, None] * cross
        if cross.shape[-1] == 1:
            root = jnp.sqrt(1 + seen[:, None] * covariance[0, 0])
            whitener, diagonal = seen[:, None] / root, root
        else:
            root = jnp.linalg.cholesky(
                jnp.eye(len(seen)) + jnp.outer(seen, seen) * covariance[0, 0]
            )
            whitener = jax.scipy.linalg.solve_triangular(root, jnp.diag(seen), lower=True)
            diagonal = jnp.diag(root)
        gain = _times(covariance[:, 0], _transposed(whitener))
        covariance -= _times(gain[:, None], _transposed(gain)[None, :])
        return covariance, (diagonal, whitener, gain)

    start = jnp.zeros((*transition.shape[1:], *cross.shape))
    _, (diagonals, whiteners, gains) = jax.lax.scan(step, start, (transition, innovation, observed))
    return 2 * jnp.log(diagonals).sum(), (transition, whiteners, gains)


@jax.jit
def _whiten(gains: tuple[jax.Array, ...], paths: jax.Array) -> jax.Array:
    """Apply L⁻¹, where LLᵀ = I + τR."""

    def step(state: jax.Array, inputs: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        a, whitener, gain, value = inputs
        state = _advance(a, state)
        surprise = _times(whitener, value - state[0])
        return state + _times(gain, surprise), surprise

    return jax.lax.scan(step, jnp.zeros((gains[0].shape[1], *paths.shape[1:])), (*gains, paths))[1]


@jax.jit
def _unwhiten(gains: tuple[jax.Array, ...], surprises: jax.Array) -> jax.Array:
    """Apply L⁻ᵀ."""

    def step(adjoint: jax.Array, inputs: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        a, whitener, gain, surprise = inputs
        value = _times(_transposed(whitener), surprise + _times(_transposed(gain), adjoint).sum(0))
        return _advance(a.T, jnp.concatenate([adjoint[:1] - value, adjoint[1:]])), value

    start = jnp.zeros((gains[0].shape[1], *surprises.shape[1:]))
    return jax.lax.scan(step, start, (*gains, surprises), reverse=True)[1]


@jax.jit
def _simulate(transition: jax.Array, roots: jax.Array, white: jax.Array) -> jax.Array:
    def step(state: jax.Array, inputs: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        state = _advance(inputs[0], state) + _advance(inputs[1], inputs[2])
        return state, state[0]

    return jax.lax.scan(step, jnp.zeros(white.shape[1:]), (transition, roots, white))[1]
