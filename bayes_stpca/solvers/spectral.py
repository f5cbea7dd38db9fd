"""Solvers that hold R's eigendecomposition: dense, Kronecker, and the identity."""

import math
from dataclasses import dataclass, field, replace
from functools import cache, reduce
from typing import Any

import jax
import numpy as np

from bayes_stpca.data.features import Grid
from bayes_stpca.solvers.base import Correlation, Shifted, Smoother, Solver, Variances
from bayes_stpca.solvers.eigen import Folded, along, axis_eigen, eigen

_LARGE = 100_000  # Numbers in the rows, beyond which the shortcuts below pay.
_BIN_NODES = 10  # Gives a relative error under 1e-10.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Basis:
    """An orthonormal basis that is a Kronecker product, for NumPy and JAX alike."""

    factors: tuple[Any, ...]  # Eigenvectors by axis: in columns, `Folded`, or None for I.
    order: tuple[Any, Any] | None  # Features to grid cells and back, unless they agree.
    shape: tuple[int, ...] = field(metadata={"static": True})

    def rotate(self, rows: Any) -> Any:
        """The coefficients of (b, d) rows."""
        return self._apply(rows if self.order is None else rows[:, self.order[0]], False)

    def restore(self, coefficients: Any) -> Any:
        """The rows that have these (b, d) coefficients."""
        rows = self._apply(coefficients, True)
        return rows if self.order is None else rows[:, self.order[1]]

    def single(self) -> "Basis":
        """The same basis, twice as fast in float32. A result is off by some 1e-7 of its size."""
        return replace(self, factors=jax.tree.map(np.float32, self.factors))

    def matrices(self) -> list[np.ndarray | None]:
        """Each axis's eigenvectors in columns, or None."""
        return [f.rotate(np.eye(len(f))) if isinstance(f, Folded) else f for f in self.factors]

    def diagonals(self, eigenvalues: np.ndarray) -> np.ndarray:
        """Of the matrices that have these (b, d) eigenvalues in this basis."""
        squares = tuple(None if vectors is None else vectors**2 for vectors in self.matrices())
        return replace(self, factors=squares).restore(eigenvalues)

    def _apply(self, rows: Any, transpose: bool) -> Any:
        shape = rows.shape
        dtype = rows.dtype
        for axis, vectors in enumerate(self.factors):
            if vectors is None:
                continue
            if jax.tree.leaves(vectors)[0].dtype == np.float32:
                rows = rows.astype(np.float32, copy=False)
            inner = math.prod(self.shape[axis + 1 :])
            rows = rows.reshape((-1, len(vectors), inner) if inner > 1 else (-1, len(vectors)))
            if isinstance(vectors, Folded):
                rows = vectors.restore(rows) if transpose else vectors.rotate(rows)
            else:
                rows = along(rows, vectors.T if transpose else vectors)
        return rows.reshape(shape).astype(np.promote_types(dtype, rows.dtype), copy=False)


class Spectral(Solver):
    """R = E diag(eigenvalues) Eᵀ, so that one factorisation serves every τ."""

    has_diagonals = True

    def __init__(self, eigenvalues: np.ndarray, basis: Basis) -> None:
        self.eigenvalues = eigenvalues
        self.basis = basis
        self.lowest = float(eigenvalues.min(initial=0))

    @classmethod
    def identity(cls, d: int) -> "Spectral":
        """R = I."""
        return cls(np.ones(d), Basis((None,), None, (d,)))

    @classmethod
    def dense(cls, matrix: np.ndarray) -> "Spectral":
        """Any R."""
        values, vectors = eigen(matrix)
        return cls(values, Basis((vectors,), None, (len(values),)))

    @classmethod
    def kronecker(cls, correlation: Correlation, grid: Grid) -> "Spectral":
        """A product kernel on a full grid."""
        values, vectors = zip(
            (np.ones(grid.shape[0]), None),
            *(axis_eigen(axis_matrix(correlation, grid, axis)) for axis in range(len(grid.axes))),
            strict=True,
        )
        in_order = np.array_equal(grid.cells, np.arange(len(grid.cells)))
        order = None if in_order else (np.argsort(grid.cells), grid.cells)
        return cls(reduce(np.multiply.outer, values).ravel(), Basis(vectors, order, grid.shape))

    def shifted(self, tau: float) -> Shifted:
        scaled = tau * self.eigenvalues
        return Shifted(
            np.log1p(scaled).sum(),
            lambda rows: self.basis.restore(self.basis.rotate(rows) / (1 + scaled)),
        )

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        white = rng.standard_normal((count, len(self.eigenvalues)))
        return self.basis.restore(white * np.sqrt(self.eigenvalues.clip(0)))

    def draw_sum(
        self, rng: np.random.Generator, smooth: Any, white: Any, shape: tuple[int, ...]
    ) -> np.ndarray:
        variance = (smooth * self.eigenvalues + white).clip(0)
        return self.basis.restore(np.sqrt(variance) * rng.standard_normal(shape))

    def forms(self, rows: np.ndarray, taus: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rotated = self.basis.rotate(rows)
        scaled = np.outer(taus, self.eigenvalues)
        if (
            len(taus) > 2 * _BIN_NODES
            and rotated.size > max(_LARGE, 100 * len(rows) ** 2)
            and not self.lowest
        ):
            return np.log1p(scaled).sum(1), _binned_forms(rotated, self.eigenvalues, taus)
        g = np.empty((len(taus), len(rows), len(rows)))
        for i, root in enumerate((1 + scaled) ** -0.5):
            whitened = rotated * root
            g[i] = whitened @ whitened.T
        return np.log1p(scaled).sum(1), g

    def diagonal_forms(self, rows: np.ndarray, taus: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scaled = np.outer(taus, self.eigenvalues)
        return np.log1p(scaled).sum(1), (1 / (1 + scaled)) @ (self.basis.rotate(rows) ** 2).T

    def gain_diagonals(self, taus: np.ndarray) -> np.ndarray:
        scaled = np.outer(taus, self.eigenvalues.clip(0))
        return self.basis.diagonals(scaled / (1 + scaled))

    def smoother(self, rows: np.ndarray) -> Smoother:
        rotated = self.basis.rotate(rows)
        single = cache(self.basis.single)

        def smooth(
            weights: np.ndarray, s: np.ndarray, v: Variances, rng: np.random.Generator | None
        ) -> np.ndarray:
            prior = np.maximum(v.signal * self.eigenvalues + v.nugget, 0)
            noise = v.smooth * self.eigenvalues + v.noise if np.any(v.smooth) else v.noise
            gain = np.divide(prior, s * prior + noise, out=prior)
            coefficients = (np.sqrt(s) * weights) @ rotated
            coefficients *= gain
            if rng is not None:
                gain *= noise
                coefficients += np.sqrt(gain, out=gain) * rng.standard_normal(gain.shape)
            if rng is None or rotated.size <= _LARGE:
                return self.basis.restore(coefficients)
            # The transform is orthogonal, so float32 costs a draw only 1e-7 of its own size.
            size = np.abs(coefficients).max()
            coefficients /= size
            return np.multiply(
                size, single().restore(coefficients.astype(np.float32)), out=coefficients
            )

        return smooth


def _binned_forms(rotated: np.ndarray, eigenvalues: np.ndarray, taus: np.ndarray) -> np.ndarray:
    """G at many τ, for the work of a few: 1/(1 + τλ) is a polynomial over each unit of log λ."""
    logs = np.log(eigenvalues.clip(1e-14 / taus.max()))
    order = np.argsort(logs)
    n = len(rotated)
    logs = logs[order]
    rotated = rotated[:, order]
    nodes = np.polynomial.chebyshev.chebpts1(_BIN_NODES)
    to_nodes = np.linalg.inv(np.polynomial.chebyshev.chebvander(nodes, _BIN_NODES - 1))
    bins, starts = np.unique(np.floor(logs), return_index=True)
    moments = np.zeros((len(bins), _BIN_NODES * n, n))
    for moment, low, start, end in zip(
        moments, bins, starts, [*starts[1:], len(logs)], strict=True
    ):
        for first in range(start, end, 256):
            part = slice(first, min(first + 256, end))
            shares = (
                np.polynomial.chebyshev.chebvander(2 * (logs[part] - low) - 1, _BIN_NODES - 1)
                @ to_nodes
            )
            moment += (shares.T[:, None] * rotated[:, part]).reshape(len(moment), -1) @ rotated[
                :, part
            ].T
    gains = 1 / (1 + np.outer(taus, np.exp(bins[:, None] + (nodes + 1) / 2)))
    return (gains @ moments.reshape(-1, n * n)).reshape(len(taus), n, n)


def axis_matrix(correlation: Correlation, grid: Grid, axis: int) -> np.ndarray:
    """A product kernel's factor along one numeric axis of a grid."""
    locations = grid.axes[axis]
    if correlation.along is None:  # Then the grid has only this axis.
        return np.asarray(correlation.between(locations[:, None], locations[:, None]))
    return correlation.along(axis, np.abs(locations[:, None] - locations))
