"""Matérn kernels on a masked grid, by a Cholesky factor whose cost is linear in the grid's length.

In order along the long axis, the features are cut into blocks. All that lies before a block bears
on it through one state: the process and its derivatives over a whole cross-section. The recursion
is celerite's (Foreman-Mackey et al., 2017), with blocks in place of single points.
"""

from functools import cached_property, partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayes_stpca._arrays import Array
from bayes_stpca._runtime import compiled
from bayes_stpca.data.features import Grid
from bayes_stpca.solvers.base import Correlation, Shifted
from bayes_stpca.solvers.spectral import axis_matrix
from bayes_stpca.solvers.statespace import STATIONARY, StateSpace, advance, long_axis, transitions

_BLOCK = 32  # Features.
_NARROW = 16  # Rows that are solved together.
_WIDE = 64


class _Blocks(NamedTuple):
    """R by block. Arrays by feature are zero where the last block is padded."""

    within: Array  # (..., block, block)
    cells: Array  # (..., block) places in the cross-section.
    reads: Array  # (..., block, size): a feature's mean, from its cell's state before the block.
    writes: Array  # (..., block, size): its covariance with that cell's state after the block.
    transition: Array  # (..., size, size) across the block.

    def read(self, state: jax.Array) -> jax.Array:
        """One block's (block, b) means from a (size, cells, b) state."""
        terms = (self.reads[:, i, None] * part[self.cells] for i, part in enumerate(state))
        return reduce(jnp.add, terms)


class MaskedStateSpace(StateSpace):
    """Its draws are the full grid's, at the features."""

    def __init__(self, correlation: Correlation, grid: Grid) -> None:
        super().__init__(correlation, grid)
        self._correlation = correlation
        self._grid = grid
        self._order = np.argsort(self._step, kind="stable")

    def shifted(self, tau: float) -> Shifted:
        logdet, factor = _factorise(*self._blocks, tau)

        def solve(rows: np.ndarray) -> np.ndarray:
            parts = [_solve(self._blocks[0], factor, part) for part in self._by_block(rows)]
            solved = np.empty(rows.shape)
            solved[:, self._order] = _by_row(parts)[: len(rows), : len(self._order)]
            return solved

        return Shifted(float(logdet), solve)

    def forms(self, rows: np.ndarray, taus: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts = jax.device_put(self._by_block(rows))
        h = np.empty(len(taus))
        g = np.empty((len(taus), len(rows), len(rows)))
        for i, tau in enumerate(taus):
            h[i], factor = _factorise(*self._blocks, tau)
            whitened = _by_row([_whiten(self._blocks[0], factor, part) for part in parts])
            g[i] = (whitened @ whitened.T)[: len(rows), : len(rows)]
        return h, g

    def gain_diagonals(self, taus: np.ndarray) -> np.ndarray:
        diagonals = np.empty((len(taus), len(self._order)))
        for diagonal, tau in zip(diagonals, taus, strict=True):
            by_block = _inverse_diagonal(self._blocks[0], _factorise(*self._blocks, tau)[1])
            diagonal[self._order] = 1 - np.ravel(by_block)[: len(diagonal)]
        return diagonals

    @cached_property
    def _blocks(self) -> tuple[_Blocks, jax.Array]:
        """With the correlation within a cross-section."""
        correlation = self._correlation
        grid = self._grid
        axis = long_axis(self._grid)
        assert correlation.markov and correlation.along
        size, lengths = correlation.markov
        d = len(self._order)
        others = (axis_matrix(correlation, grid, i) for i in range(len(grid.axes)) if i != axis)
        cross = reduce(np.kron, [np.eye(grid.shape[0]), *others])
        at = np.pad(self._order, (0, -d % _BLOCK), "edge").reshape(-1, _BLOCK)
        used = np.arange(at.size).reshape(*at.shape, 1) < d
        places = grid.axes[axis][self._step[at]]
        cells = self._cell[at]
        within = correlation.along(axis, np.abs(places[:, :, None] - places[:, None]))
        within *= cross[cells[:, :, None], cells[:, None]] * used * used.mT
        edges = np.append(places[0, 0], places[:, -1])
        since, until, across = (
            transitions(gaps / lengths[axis], size)
            for gaps in (places - edges[:-1, None], edges[1:, None] - places, np.diff(edges))
        )
        reads = since[..., 0, :] * used
        writes = until @ STATIONARY[size][0] * used
        return jax.device_put((_Blocks(within, cells, reads, writes, across), cross))

    def _by_block(self, rows: np.ndarray) -> list[np.ndarray]:
        """(b, d) rows as (blocks, block, width) arrays, padded so that few widths are compiled."""
        width = _WIDE if len(rows) > _WIDE - _NARROW else _NARROW
        padding = (0, -len(rows) % width), (0, -len(self._order) % _BLOCK)
        padded = np.pad(rows[:, self._order], padding)
        return [
            part.T.reshape(-1, _BLOCK, width) for part in np.split(padded, len(padded) // width)
        ]


def _by_row(parts: list[jax.Array]) -> np.ndarray:
    joined = np.concatenate(parts, -1)
    return joined.reshape(-1, joined.shape[-1]).T


@compiled
def _factorise(blocks: _Blocks, cross: jax.Array, tau: float) -> tuple[jax.Array, tuple]:
    """log|I + τR|; and by block, the whitener of its surprises and their gain on the state."""
    shape = blocks.transition.shape[-1], len(cross)

    def step(explained: jax.Array, block: _Blocks) -> tuple[jax.Array, tuple]:
        # `explained` is the covariance of the state's mean given the earlier blocks.
        by_feature = block.read(explained.reshape(*shape, -1)).T.reshape(*shape, _BLOCK)
        root = jnp.linalg.cholesky(jnp.eye(_BLOCK) + tau * block.within - block.read(by_feature))
        whitener = jax.scipy.linalg.solve_triangular(root, jnp.eye(_BLOCK), lower=True)
        shared = tau * block.writes.T[:, None] * cross[block.cells].T
        shared -= advance(block.transition, by_feature)
        gain = shared.reshape(-1, _BLOCK) @ whitener.T
        moved = advance(block.transition, explained)
        moved = jnp.moveaxis(advance(block.transition, jnp.moveaxis(moved, 2, 0)), 0, 2)
        return moved + (gain @ gain.T).reshape(moved.shape), (jnp.diag(root), whitener, gain)

    diagonals, *factor = jax.lax.scan(step, jnp.zeros(2 * shape), blocks)[1]
    return 2 * jnp.log(diagonals).sum(), tuple(factor)


def _surprises(blocks: _Blocks, factor: tuple, values: jax.Array) -> jax.Array:
    """Apply L⁻¹, where LLᵀ = I + τR."""

    def step(state: jax.Array, inputs: tuple) -> tuple[jax.Array, jax.Array]:
        block, whitener, gain, value = inputs
        surprise = whitener @ (value - block.read(state))
        return advance(block.transition, state) + (gain @ surprise).reshape(state.shape), surprise

    size = blocks.transition.shape[-1]
    start = jnp.zeros((size, factor[1].shape[1] // size, values.shape[-1]))
    return jax.lax.scan(step, start, (blocks, *factor, values))[1]


_whiten = compiled(_surprises)


@compiled
def _solve(blocks: _Blocks, factor: tuple, values: jax.Array) -> jax.Array:
    surprises, transposed = jax.vjp(partial(_surprises, blocks, factor), values)
    return transposed(surprises)[0]


@compiled
def _inverse_diagonal(blocks: _Blocks, factor: tuple) -> jax.Array:
    """The diagonal of (LLᵀ)⁻¹ by block, which is the squared norm of each column of L⁻¹."""
    size = blocks.transition.shape[-1]
    identity = jnp.eye(factor[1].shape[1])

    def step(later: jax.Array, inputs: tuple) -> tuple[jax.Array, jax.Array]:
        # A state z after this block gives later surprises whose squares sum to zᵀ·later·z.
        block, whitener, gain = inputs

        def carried_back(matrix: jax.Array) -> jax.Array:
            by_order = matrix.reshape(size, -1, matrix.shape[1])
            return advance(block.transition.T, by_order).reshape(matrix.shape)

        reads = block.read(identity.reshape(size, -1, len(identity)))
        effect = gain @ whitener
        pulled = later @ effect
        inverse = whitener.T @ whitener + effect.T @ pulled
        half = (reads.T @ inverse / 2 - carried_back(pulled)) @ reads
        return carried_back(carried_back(later).T) + half + half.T, jnp.diag(inverse)

    return jax.lax.scan(step, jnp.zeros_like(identity), (blocks, *factor), reverse=True)[1]
