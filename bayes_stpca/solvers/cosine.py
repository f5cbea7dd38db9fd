"""A covariance along a long, even axis, as one that cosines diagonalise and a few corrections.

Reflect a stationary process at both ends of a run, and its covariance K̃ is diagonal in the discrete
cosine transform. The true K differs from it only near the ends, and for a Matérn kernel only by a
matrix of low rank. So a quick transform can replace K's dense eigenvectors, and nothing is lost.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.scipy.fft
import numpy as np
import scipy.fft

from bayes_stpca._arrays import Array
from bayes_stpca.solvers.eigen import Folded
from bayes_stpca.solvers.spectral import Basis

_SHORTEST = 2000  # Features. On fewer, the dense product is as quick.
_PROBES = 48  # More than the rank that is taken.
_NEGLIGIBLE = 1e-7  # Of a variance, against K̃'s.
_WIDEST_RANGE = 1e8  # Of K̃'s eigenvalues, beyond which rounding would pass for a correction.
_MOST_MISFIT = 20.0  # The factor between K's and K̃'s variances that a sampler can still bear.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Cosines:
    """The orthonormal cosine basis of each run, for NumPy and JAX alike."""

    ends: tuple[int, ...] = field(metadata={"static": True})  # Of the runs, from zero on.

    def rotate(self, rows: Array) -> Array:
        """The coefficients of (b, d) rows."""
        return self._by_run("dct", rows)

    def restore(self, coefficients: Array) -> Array:
        """The rows that have these (b, d) coefficients."""
        return self._by_run("idct", coefficients)

    def single(self) -> "Cosines":
        """Itself, as float32 would save little."""
        return self

    def _by_run(self, name: str, rows: Array) -> Array:
        transform = getattr(jax.scipy.fft if isinstance(rows, jax.Array) else scipy.fft, name)
        runs = zip(self.ends, self.ends[1:], strict=False)
        parts = [transform(rows[:, start:end], norm="ortho") for start, end in runs]
        return rows.__array_namespace__().concat(parts, axis=1)


class Edges(NamedTuple):
    """Where K differs from K̃: whitened by K̃, it has these variances along these directions."""

    directions: Array  # (r, d), orthonormal.
    variances: Array  # (r,)

    def log_ratio(self, white: Array, spreads: Array = None) -> jax.Array:
        """Σ log N(w; K) − log N(w; K̃) over (k, d) whitened rows.

        With `spreads`, it is the expectation over independent errors of those variances.
        """
        squares = (white @ self.directions.T) ** 2
        if spreads is not None:
            squares += spreads @ (self.directions**2).T
        return -0.5 * (jax.numpy.log(self.variances) + (1 / self.variances - 1) * squares).sum()


class CosineForm(NamedTuple):
    """K̃ in its eigenbasis, and the way from it to K."""

    eigenvalues: np.ndarray
    basis: Cosines
    edges: Edges

    @classmethod
    def attempt(cls, eigenvalues: np.ndarray, basis: Basis) -> "CosineForm | None":
        """For K's own decomposition. None unless it is quicker, and exact."""
        ends = _even_runs(basis)
        if not ends or ends[-1] < _SHORTEST:
            return None

        def times(rows: np.ndarray) -> np.ndarray:
            return basis.restore(basis.rotate(rows) * eigenvalues)

        firsts = times(1.0 * (np.array(ends[:-1])[:, None] == np.arange(ends[-1])))
        lags = (row[start:end] for row, start, end in zip(firsts, ends, ends[1:], strict=False))
        spectrum = np.concatenate([scipy.fft.dct(np.append(c, 0.0), type=1)[:-1] for c in lags])
        if not spectrum.min() * _WIDEST_RANGE > spectrum.max():
            return None
        cosines = Cosines(ends)

        def excess(white: np.ndarray) -> np.ndarray:
            roots = np.sqrt(spectrum)
            return cosines.rotate(times(cosines.restore(white / roots))) / roots - white

        probes = np.random.default_rng(0).standard_normal((_PROBES, ends[-1]))
        span = np.linalg.qr(excess(probes).T)[0].T
        values, turn = np.linalg.eigh(excess(span) @ span.T)
        matters = np.abs(values) > _NEGLIGIBLE
        variances = 1 + values[matters]
        is_mild = np.all((variances > 1 / _MOST_MISFIT) & (variances < _MOST_MISFIT))
        if matters.sum() > _PROBES / 2 or not is_mild:
            return None
        return cls(spectrum, cosines, Edges(turn[:, matters].T @ span, variances))


def _even_runs(basis: Basis) -> tuple[int, ...]:
    """Where they begin and end, if the features are one axis of mirrored runs in order."""
    (*others, vectors), (*sides, _) = basis.factors, basis.shape
    is_one_axis = basis.order is None and len(others) == 1 and sides == [1]
    if not (is_one_axis and isinstance(vectors, Folded) and all(len(o) for _, o in vectors.runs)):
        return ()
    return (0, *np.cumsum([len(even) + len(odd) for even, odd in vectors.runs]).tolist())
