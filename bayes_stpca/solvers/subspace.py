"""Draws of the loadings in a few hundred coordinates, where there are very many features.

Given the scores, a loading is Gaussian, and its mean is a rational function of R applied to the
data's rows. So the means of all draws lie in one small rational Krylov space, to within 0.02 sd.
R's Ritz vectors diagonalise that space, and in it a draw costs nothing. Outside it a draw is pure
noise, of which only the Gram matrix is drawn, and whose variance at each feature is known exactly.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.interpolate
import scipy.special

from bayes_stpca._runtime import checkpoint
from bayes_stpca.solvers.base import Solver, Variances
from bayes_stpca.solvers.spectral import Spectral

_POLE_STEP = 1.5  # On the scale of log τ.
_RARE = 0.02  # Of the draws. So few get no pole of their own, and are served by its neighbours.
_NODE_STEP = 0.75  # Of the splines in log τ.
_DEPENDENT = 1e-12  # A direction with so little of a block's squared norm is already in the space.
_NEGLIGIBLE = 3e-4  # Of the draws' variance, which the maps leave out.
_TINY = 1e-300


def poles(taus: np.ndarray) -> np.ndarray:
    """Where to factorise I + τR, for draws with these (B, k) τ."""
    logs = np.log(taus).ravel()
    bins = ((logs - logs.min()) // _POLE_STEP).astype(int)
    counts = np.bincount(bins)
    is_used = counts >= _RARE * len(taus)
    return np.exp(np.bincount(bins, logs)[is_used] / counts[is_used])


class Subspace(NamedTuple):
    """R's m Ritz pairs."""

    vectors: np.ndarray  # (m, d), orthonormal.
    eigenvalues: np.ndarray  # (m,)

    @classmethod
    def around(cls, rows: np.ndarray, solver: Solver, poles: np.ndarray) -> "Subspace":
        """That of (n, d) rows, and of their products with (I + τR)⁻¹ at each pole in turn."""
        if not isinstance(solver, Spectral):
            return cls._by_solving(rows, solver, poles)
        diagonal = Spectral(solver.eigenvalues, Spectral.identity(rows.shape[1]).basis)
        vectors, eigenvalues = cls._by_solving(solver.basis.rotate(rows), diagonal, poles)
        return cls(solver.basis.restore(vectors), eigenvalues)

    @classmethod
    def _by_solving(cls, rows: np.ndarray, solver: Solver, poles: np.ndarray) -> "Subspace":
        vectors = np.empty(((len(poles) + 1) * len(rows), rows.shape[1]))
        newest = _orthonormal(rows / np.linalg.norm(rows).clip(_TINY), vectors[:0])
        size = len(newest)
        vectors[:size] = newest
        for tau in poles:
            if not len(newest):
                break
            checkpoint()
            solved = solver.shifted(tau).solve(newest)
            newest = _orthonormal(solved / np.linalg.norm(solved), vectors[:size])
            vectors[size : size + len(newest)] = newest
            size += len(newest)
        vectors = vectors[:size]
        middle = poles[len(poles) // 2]
        solve = solver.shifted(middle).solve
        parts = np.array_split(vectors, len(poles) + 1)
        values, turn = np.linalg.eigh(np.vstack([solve(part) @ vectors.T for part in parts]))
        return cls(turn.T @ vectors, (1 / values.clip(1e-16, 1) - 1) / middle)


class Remainder(NamedTuple):
    """The noise outside a subspace, of B draws of k loadings with the covariances αI + βG(τ).

    Here G(τ) = τR(I + τR)⁻¹. Its diagonal is computed at a few τ, and interpolated between them.
    """

    diagonals: np.ndarray  # (1 + T, d) those of I and of each G, less their part in the subspace.
    weights: np.ndarray  # (B, k, 1 + T), which combine those to each loading's variances.
    roots: np.ndarray  # (B, k, k) of the Gram matrices of the noise that was drawn.

    @classmethod
    def drawn(
        cls,
        subspace: Subspace,
        solver: Solver,
        s: np.ndarray,
        v: Variances,
        rng: np.random.Generator,
    ) -> "Remainder":
        """For (B, k) s and (B, 1) variances, with white noise."""
        taus = v.tau(s)
        logs = np.log(taus)
        low = logs.min() - _NODE_STEP / 2
        count = max(math.ceil((logs.max() - low) / _NODE_STEP + 1.5), 4)
        nodes = low + _NODE_STEP * np.arange(count)
        scaled = np.outer(np.exp(nodes), subspace.eigenvalues)
        inside = np.vstack([np.ones(scaled.shape[1]), scaled / (1 + scaled)])
        whole = solver.gain_diagonals(np.exp(nodes))
        diagonals = np.vstack([np.ones(whole.shape[1]), whole]) - inside @ subspace.vectors**2

        alpha = v.noise * v.nugget / v.white(s)
        beta = v.noise * v.signal / (v.white(s) * taus) - alpha
        splines = scipy.interpolate.CubicSpline(nodes, np.eye(count))
        weights = np.concatenate([alpha[..., None], beta[..., None] * splines(logs)], -1)

        size, *traces = diagonals.sum(1).clip(1e-12 * len(subspace.eigenvalues))
        trace = np.exp(splines(logs) @ np.log(traces))
        trace_of_square = trace * (1 - splines(logs, 1) @ np.log(traces)).clip(0, 1)
        means = (alpha * size + beta * trace).clip(_TINY)
        squares = alpha**2 * size + 2 * alpha * beta * trace + beta**2 * trace_of_square
        freedoms = (means**2 / squares.clip(_TINY)).clip(s.shape[1], whole.shape[1])
        return cls(diagonals, weights, _wishart_roots(means, freedoms, rng))


class SubspaceDraws(NamedTuple):
    """What the m + k coordinates of B draws' loadings stand for.

    The first m are in the subspace. The last k stand in for the remainder: they have its Gram
    matrix, so that the draws' own is right, and they turn as the components are turned.
    """

    subspace: Subspace
    remainder: Remainder

    @classmethod
    def drawn(
        cls,
        solver: Solver,
        rows: np.ndarray,
        weights: np.ndarray,
        s: np.ndarray,
        v: Variances,
        rng: np.random.Generator,
    ) -> tuple["SubspaceDraws", np.ndarray]:
        """With (B, k, m + k) draws of w ~ N(0, K) given √s·w + white noise = weights @ rows.

        The weights are (B, k, n), s is (B, k), and the variances are (B, 1).
        """
        subspace = Subspace.around(rows, solver, poles(v.tau(s)))
        remainder = Remainder.drawn(subspace, solver, s, v, rng)
        prior = (v.signal * subspace.eigenvalues + v.nugget)[:, None]
        noise = v.noise[..., None]
        gain = prior / (s[..., None] * prior + noise)
        inside = gain * (np.sqrt(s)[..., None] * weights @ (rows @ subspace.vectors.T))
        inside += np.sqrt(gain * noise) * rng.standard_normal(gain.shape)
        return cls(subspace, remainder), np.concatenate([inside, remainder.roots], -1)

    def coordinates(self, loadings: np.ndarray) -> np.ndarray:
        """Of (k, d) loadings that are a conditional mean, and so have no remainder."""
        return np.pad(loadings @ self.subspace.vectors.T, ((0, 0), (0, len(loadings))))

    def sums(self, coordinates: np.ndarray) -> np.ndarray:
        """The (3, k, d) sums of the loadings, of their squares and of their chances to be positive.

        `coordinates` are the (B, k, m + k) that were drawn, after any mixing of the components.
        """
        vectors = self.subspace.vectors
        remainder = self.remainder
        inside, outside = np.split(coordinates, [len(vectors)], -1)
        mixing = np.linalg.solve(remainder.roots.mT, outside.mT).mT
        variances = (mixing**2 @ remainder.weights).mean(0) @ remainder.diagonals
        centre = inside.mean(0)
        single = vectors.astype(np.float32)  # Which costs an sd 1e-6 of the largest.
        for variance, deviations in zip(variances, (inside - centre).swapaxes(0, 1), strict=True):
            checkpoint()
            values, axes = np.linalg.eigh(deviations.T @ deviations / len(deviations))
            matters = values.cumsum() > _NEGLIGIBLE * values.sum()
            variance += values[matters] @ np.square(axes[:, matters].T.astype(np.float32) @ single)
        variances = variances.clip(_TINY)
        means = centre @ vectors
        chances = scipy.special.ndtr(means / np.sqrt(variances))
        return len(coordinates) * np.array([means, means**2 + variances, chances])


def _orthonormal(rows: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """A basis of what rows of at most unit norm add to earlier, orthonormal ones."""
    for _ in range(2):  # Once leaves the weakest directions far from orthogonal.
        rows = rows - (rows @ earlier.T) @ earlier
        values, axes = np.linalg.eigh(rows @ rows.T)
        is_new = values > _DEPENDENT * values.max(initial=_DEPENDENT)
        rows = (axes[:, is_new] / np.sqrt(values[is_new])).T @ rows
    return rows


def _wishart_roots(means: np.ndarray, freedoms: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Bartlett's (B, k, k) factors, whose rows' squared norms have (B, k) means and freedoms."""
    k = means.shape[1]
    roots = np.tril(rng.standard_normal((*means.shape, k)), -1)
    roots += np.sqrt(rng.chisquare(freedoms - np.arange(k)))[..., None] * np.eye(k)
    return np.sqrt(means / freedoms)[..., None] * roots
