"""The eigendecomposition of a kernel's matrix along one axis.

A long axis is cut at the gaps that no correlation crosses. An evenly spaced run reads the same from
either end, so each of its eigenvectors is even or odd about the middle (Cantoni and Butler, 1976).
Keeping only their first halves takes a quarter of the time to decompose, and half to apply.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import jax
import numpy as np

from bayes_stpca._arrays import Array

_LONG = 200  # On a shorter axis, folding the rows costs what the smaller products save.
_MAX_RUNS = 8
_UNCORRELATED = 1e-17  # Below a decomposition's own rounding.
_ASYMMETRY = 1e-11

Run = tuple[Array, tuple[Array, Array]]  # Its eigenvalues, and its entry in `Folded`.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Folded:
    """An axis's eigenvectors by run, for NumPy and JAX alike. Arrays have that axis second."""

    # The first halves of the even and the odd vectors; or the whole vectors, and no odd ones.
    runs: tuple[tuple[Array, Array], ...]

    def __len__(self) -> int:
        return sum(len(even) + len(odd) for even, odd in self.runs)

    def rotate(self, rows: Array) -> Array:
        """The coefficients of the rows."""
        xp = rows.__array_namespace__()
        parts = []
        for even, odd in self.runs:
            size = len(even) + len(odd)
            run = rows[:, :size]
            rows = rows[:, size:]
            first = run[:, : len(odd)]
            last = run[:, len(even) :][:, ::-1]
            middle = run[:, len(odd) : len(even)]
            parts += [along(xp.concat([first + last, middle], axis=1), even)]
            parts += [along(first - last, odd)]
        return xp.concat(parts, axis=1)

    def restore(self, coefficients: Array) -> Array:
        """The rows that have these coefficients."""
        xp = coefficients.__array_namespace__()
        parts = []
        for even, odd in self.runs:
            size = len(even) + len(odd)
            run = coefficients[:, :size]
            coefficients = coefficients[:, size:]
            mean = along(run[:, : len(even)], even.T)
            offset = along(run[:, len(even) :], odd.T)
            middle = mean[:, len(odd) :]
            mean = mean[:, : len(odd)]
            parts += [mean + offset, middle, (mean - offset)[:, ::-1]]
        return xp.concat(parts, axis=1)


def along(rows: Array, matrix: Array) -> Array:
    """The product along the second axis of (b, side) or (b, side, c) rows."""
    return rows @ matrix if rows.ndim == 2 else matrix.T @ rows


def eigen(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues and vectors, with negative rounding errors set to zero.

    Truly negative ones stay: a custom kernel may rely on its nugget to be a covariance.
    """
    values, vectors = np.linalg.eigh(np.where(np.abs(matrix) < 1e-100, 0.0, matrix))
    return np.where(values > -1e-10 * values.max(initial=0), values.clip(0), values), vectors


def is_mirrored(matrix: np.ndarray) -> bool:
    """Whether it reads the same from either end, but for the rounding of its locations."""
    return bool(np.abs(matrix - matrix[::-1, ::-1]).max() < _ASYMMETRY * np.abs(matrix).max())


def halves(matrix: Array, decompose: Callable[[Array], tuple[Array, Array]]) -> Run:
    """A mirrored matrix's eigenvalues and vectors, from two decompositions of half its side."""
    # Averaging with the mirror image, and not copying one half, keeps the matrix a covariance.
    matrix = (matrix + matrix[::-1, ::-1]) / 2
    pairs = len(matrix) // 2
    half = len(matrix) - pairs
    near = matrix[:half, :half]
    far = matrix[:half, ::-1][:, :half]
    middle = np.where(np.arange(half) < pairs, 1, 0.5**0.5)[:, None]  # It is its own image.
    even_values, even = decompose((near + far) * middle * middle.T)
    odd_values, odd = decompose((near - far)[:pairs, :pairs])
    values = matrix.__array_namespace__().concat([even_values, odd_values])
    return values, (even / middle / 2**0.5, odd / 2**0.5)


def axis_eigen(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray | Folded]:
    """`eigen` by runs, remembering the last few: a table meets each axis's lengths many times."""
    is_kept = 50 < len(matrix) <= 1024
    return _remembered(matrix.tobytes(), len(matrix)) if is_kept else _by_runs(matrix)


@lru_cache(maxsize=12)
def _remembered(content: bytes, side: int) -> tuple[np.ndarray, np.ndarray | Folded]:
    return _by_runs(np.frombuffer(content).reshape(side, side))


def _by_runs(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray | Folded]:
    if len(matrix) <= _LONG:
        return eigen(matrix)
    runs = [_run(matrix[a:b, a:b]) for a, b in itertools.pairwise(_cuts(matrix))]
    values = np.concatenate([values for values, _ in runs])
    return values, Folded(tuple(vectors for _, vectors in runs))


def _cuts(matrix: np.ndarray) -> list[int]:
    """Where independent runs begin, and last the end. Short runs stay joined."""
    side = len(matrix)
    cuts = [0]
    reach = np.maximum.accumulate(side - (np.abs(matrix[:, ::-1]) > _UNCORRELATED).argmax(1))
    for cut in np.flatnonzero(reach == np.arange(1, side + 1)) + 1:
        if min(cut - cuts[-1], side - cut) >= side / _MAX_RUNS:
            cuts.append(int(cut))
    return [*cuts, side]


def _run(matrix: np.ndarray) -> Run:
    if is_mirrored(matrix):
        return halves(matrix, eigen)
    values, vectors = eigen(matrix)
    return values, (vectors, np.zeros((0, 0)))
