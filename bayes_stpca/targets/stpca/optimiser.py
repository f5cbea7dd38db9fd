"""Block ascent to a joint mode of StPCA's scores, hyper-parameters and noise scales.

It uses the direct formula, since a table can only be placed once the mode is known. With the
directions of the scores fixed, a shape costs one factorisation, and all else is then cheap.
"""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import scipy.interpolate

from bayes_stpca._runtime import parallel_map
from bayes_stpca.data.observations import spectrum
from bayes_stpca.models.scales import Whitening
from bayes_stpca.solvers.base import Forms, Solver
from bayes_stpca.targets.charts.chart import Frame, frame_from, leading_axes, orthonormal, row_basis
from bayes_stpca.targets.search.newton import maximise
from bayes_stpca.targets.stpca.likelihood import VARIANCES, Block, Problem, log_likelihood, taus

_TAU_REACH = 3.0  # How far log τ may move on one spline.
_SCALE_ROUNDS = 10
_SCALE_TOLERANCE = 0.01

Solvers = Mapping[int, Solver]  # By the position of their block.


class WhitenedRows(NamedTuple):
    """The data, whitened by a guess at the noise scales."""

    whitening: Whitening | None
    basis: np.ndarray  # (n, r), which spans them.
    blocks: list[np.ndarray]  # Each block's (r, features) in that basis.
    constant: float  # What the scales add to the log density.

    @classmethod
    def of(cls, problem: Problem, whitening: Whitening | None) -> "WhitenedRows":
        """Under these scales."""
        rows = problem.observations.rows
        constant = 0.0
        if whitening:
            rows = whitening.whiten(rows)
            constant = whitening.log_prior - (rows.shape[1] - problem.k) * whitening.logdet / 2
        is_reduced = problem.model.has_spare_rows(problem.observations)
        basis = row_basis(rows, problem.k) if is_reduced else np.eye(len(rows))
        spanning = basis.T @ rows
        return cls(whitening, basis, [spanning[:, b.positions] for b in problem.blocks], constant)


class Ascent(NamedTuple):
    """A point on the way to a mode."""

    rows: WhitenedRows
    x: np.ndarray  # The hyper-parameters' coordinates.
    sd: np.ndarray  # Their rough posterior sds; a variance's is given the shape.
    log_norms: np.ndarray  # The eigenvalues of VᵀV, in the order of the directions.
    directions: np.ndarray  # (r, k), orthonormal.
    terms: np.ndarray  # Each block's log likelihood.
    value: float = -np.inf

    def at(self, positions: np.ndarray, coordinates: np.ndarray | float) -> "Ascent":
        """With some hyper-parameters moved."""
        x = self.x.copy()
        x[positions] = coordinates
        return self._replace(x=x, value=-np.inf)


def standardised(problem: Problem, rows: np.ndarray) -> np.ndarray:
    """Rows with each block at about unit noise, for a PCA that no block dominates."""
    if len(problem.blocks) == 1:
        return rows
    scaled = rows.copy()
    for block in problem.blocks:
        block_rows = rows[:, block.positions]
        squares = spectrum(block_rows)
        left = max(squares[problem.k :].sum(), 1e-6 * squares.sum())
        scaled[:, block.positions] /= np.sqrt(left / block_rows.size)
    return scaled


class Optimiser:
    """The steps of the ascent. With several blocks they take turns, and then move the scores."""

    def __init__(self, problem: Problem, *, holds_scales: bool = False) -> None:
        self.problem = problem
        self._holds_scales = holds_scales
        self.blocks = problem.blocks
        self.k = problem.k
        self.n = len(problem.observations.rows)
        self.smooth = problem.blocks[0].smooth
        self._score_prior = problem.model.score_prior
        self._scales = problem.model.noise.scales

    def first_state(self, whitening: Whitening | None) -> Ascent:
        """From PCA."""
        rows = WhitenedRows.of(self.problem, whitening)
        n = self.n
        k = self.k
        parameters = self.problem.parameters
        whole = np.empty((rows.basis.shape[1], len(self.problem.observations.scale)))
        for block, block_rows in zip(self.blocks, rows.blocks, strict=True):
            whole[:, block.positions] = block_rows
        whole = standardised(self.problem, whole)
        sizes, axes = (a[..., ::-1][..., :k] for a in np.linalg.eigh(whole @ whole.T))
        guesses = dict(whitening.values) if whitening else {}
        for block, block_rows in zip(self.blocks, rows.blocks, strict=True):
            explained = np.sum((axes.T @ block_rows) ** 2)
            total = np.sum(block_rows**2)
            d = block_rows.shape[1]
            noise = max(total - explained, 1e-13 * total) / ((n - k) * d)
            sought = (explained / (n * d * max(k, 1)) or 1.0, None, noise, noise / 2)
            guesses |= {
                block.level.key(name): v for name, v in zip(VARIANCES, sought, strict=True) if v
            }
        norms = n * k * sizes.clip(1e-13 * sizes.sum()) / sizes.sum()
        sd = parameters.spread.clip(max=2)
        terms = np.zeros(len(self.blocks))
        return Ascent(rows, parameters.near(guesses), sd, np.log(norms), axes, terms)

    def solvers(self, state: Ascent) -> dict[int, Solver]:
        """Every block's, at the state's shape."""
        return dict(enumerate(parallel_map(lambda b: b.solver(state.x[b.shape]), self.blocks)))

    def optimise(self, state: Ascent) -> Ascent:
        """Alternate between the scores and scales, and the shapes."""
        for i in range(6):
            solvers = self.solvers(state)
            before = state.value
            state = self.rescale(self.redirect(state, solvers), solvers)
            if state.value < before + 0.5 and (i or not len(self.blocks[0].shape)):
                break
            for j in range(len(self.blocks)):
                state = self.tune_shape(state, j)
        return state

    def frame(self, state: Ascent, solvers: Solvers) -> Frame:
        """The directions that gain most over pure noise."""
        frame = frame_from(state.rows.basis, *self._gains(state, solvers))
        residuals = (self.n - self.k) * len(self.problem.observations.scale)
        return frame._replace(whitening=state.rows.whitening, residuals=residuals)

    def best_axes(self, state: Ascent, solvers: Solvers, spare: int = 0) -> np.ndarray:
        """The frame's first k + `spare` directions, in the state's basis."""
        if not self.k:
            return state.directions
        return leading_axes(self._gains(state, solvers)[1], self.k + spare)

    def _gains(self, state: Ascent, solvers: Solvers) -> tuple[np.ndarray, np.ndarray]:
        """The scores' (k,) falling norms s, and for each the (r, r) gain of a direction.

        A direction u gains uᵀ[G(τ₀)/σ² − G(τ(s))/c(s)]u in twice the log likelihood, summed over
        the blocks, by being a component and not noise.
        """
        s = np.sort(np.exp(state.log_norms))[::-1]

        def gains(i: int) -> np.ndarray:
            v = self.blocks[i].variances(state.x)
            rows = state.rows.blocks[i]
            g = solvers[i].forms(rows, taus(v, s, self.smooth))[1]
            as_noise = (g[-1] if self.smooth else rows @ rows.T) / v.noise
            return as_noise - g[: len(s)] / v.white(s)[:, None, None]

        return s, np.sum(list(parallel_map(gains, solvers)), 0)

    def redirect(self, state: Ascent, solvers: Solvers) -> Ascent:
        """The best span, and within it the best axes: a rough component wants large scores."""
        span = self.best_axes(state, solvers)
        left, _, right = np.linalg.svd(span.T @ state.directions)
        state = state._replace(directions=span @ left @ right)
        for _ in range(3):
            s = np.exp(state.log_norms)
            costs = np.zeros((self.k,) * 3)
            for i, solver in solvers.items():
                v = self.blocks[i].variances(state.x)
                forms = solver.forms(state.directions.T @ state.rows.blocks[i], v.tau(s))[1]
                costs += forms / v.white(s)[:, None, None]
            turned = state._replace(directions=state.directions @ _cheapest_axes(costs))
            before = state.value
            state = self.tune_variances(turned, solvers)
            if state.value < before + 0.1:
                break
        return state

    def rescale(self, state: Ascent, solvers: Solvers) -> Ascent:
        """Refit the noise scales to the residuals and the scores to the scales, until both rest."""
        for _ in range(_SCALE_ROUNDS):
            old = state.rows.whitening
            if self._holds_scales or not old:
                break
            residual = old.lift(np.eye(self.n) - state.directions @ state.directions.T)
            squares = np.zeros(len(residual))
            for i, solver in solvers.items():
                v = self.blocks[i].variances(state.x)
                rows = residual @ state.rows.blocks[i]
                if self.smooth:
                    squares += solver.diagonal_forms(rows, v.tau(0.0))[1][0] / v.noise
                else:
                    squares += (rows**2).sum(1) / v.noise
            d = len(self.problem.observations.scale)
            new = self._scales.refitted(old, squares, d * (residual**2).sum(1))
            if not new:
                break
            state = self.redirect(self.under(state, new), solvers)
            if np.log(new.scales / old.scales).std() < max(_SCALE_TOLERANCE, 0.5 / np.sqrt(d)):
                break
        return state

    def under(self, state: Ascent, whitening: Whitening) -> Ascent:
        """The same scores and variances under other noise scales."""
        assert state.rows.whitening is not None
        scores = whitening.whiten(state.rows.whitening.root @ state.directions)
        parameters = self.problem.parameters
        rows = WhitenedRows.of(self.problem, whitening)
        at = parameters.index(whitening.values)
        moved = state.at(at, parameters.near(whitening.values)[at])
        return moved._replace(rows=rows, directions=orthonormal(scores))

    def tune_shape(self, state: Ascent, i: int) -> Ascent:
        """Maximise the profile over one block's shape."""
        best = state
        block = self.blocks[i]
        if not len(block.shape):
            return state

        def profile(shapes: np.ndarray) -> np.ndarray:
            nonlocal best
            start = best

            def at(shape: np.ndarray) -> Ascent:
                return self.tune_block(start.at(block.shape, shape), i, block.solver(shape))

            tried = list(parallel_map(at, shapes))
            best = max(best, *tried, key=lambda item: item.value)
            return np.array([item.value for item in tried])

        peak = maximise(profile, state.x[block.shape], step=0.02, tolerance=0.1, radius=1.0)
        sd = best.sd.copy()
        spread = self.problem.parameters.spread[block.shape]
        sd[block.shape] = np.minimum(np.sqrt(np.diag(peak.covariance)), spread.clip(max=2))
        return best._replace(sd=sd)

    def tune_variances(self, state: Ascent, solvers: Solvers, tolerance: float = 1e-4) -> Ascent:
        """Maximise over every block's variances, and the norms of the scores."""
        for i, solver in solvers.items():
            state = self.tune_block(state, i, solver, tolerance)
        if len(self.blocks) == 1 or not self.k:
            return state
        # The norms trade against the loadings' variances of all blocks at once.
        moves = np.eye(self.k + len(state.x))[: self.k]
        together = np.concatenate([block.index(VARIANCES[:2]) for block in self.blocks])
        if together.size:
            moves = np.vstack([moves, np.isin(np.arange(-self.k, len(state.x)), together)])
        return self._tune(state, solvers, moves, tolerance)[0]

    def tune_block(self, state: Ascent, i: int, solver: Solver, tolerance: float = 1e-4) -> Ascent:
        """Maximise over one block's variances; and over the norms, if there is no other block."""
        free = self.blocks[i].index(VARIANCES)
        state, covariance = self._tune(state, {i: solver}, self._moves_of(i), tolerance)
        sds = np.sqrt(np.diag(covariance))[len(covariance) - len(free) :]
        sd = state.sd.copy()
        sd[free] = np.minimum(sds, self.problem.parameters.spread[free])
        return state._replace(sd=sd)

    def covariance(self, state: Ascent) -> np.ndarray:
        """Of the log norms and the variances of a single block, given its shape, at a peak."""
        return self._tune(state, self.solvers(state), self._moves_of(0), 1e-4)[1]

    def _moves_of(self, i: int) -> np.ndarray:
        norms = np.arange(self.k if len(self.blocks) == 1 else 0)
        moving = np.append(norms, self.k + self.blocks[i].index(VARIANCES))
        return np.eye(self.k + len(self.problem.parameters))[moving]

    def _tune(
        self, state: Ascent, solvers: Solvers, moves: np.ndarray, tolerance: float
    ) -> tuple[Ascent, np.ndarray]:
        """Along (p, k + h) moves of the log norms and x, which only these blocks feel.

        The covariance along those moves comes with it.
        """
        k = self.k
        others = np.delete(state.terms, list(solvers)).sum() + state.rows.constant
        whitening = state.rows.whitening
        lengths = ((whitening.root @ state.directions) ** 2).sum(0) if whitening else 1.0
        point = np.append(state.log_norms, state.x)

        def objective(steps: np.ndarray) -> np.ndarray:
            points = point + steps @ moves
            s = np.exp(points[:, :k])
            x = points[:, k:]
            prior = self._score_prior.rough_log_prior(s * lengths, self.n)
            prior += self.problem.parameters.rough_log_prior(x) - self.n * np.log(lengths).sum() / 2
            return others + prior + sum(spline(x, s) for spline in splines)

        for _ in range(6):
            splines = [
                _Spline(
                    self.blocks[i], solver, state.rows.blocks[i], state.directions, self.n, point
                )
                for i, solver in solvers.items()
            ]
            if not all(spline.is_valid for spline in splines):
                return state._replace(value=-np.inf), np.eye(len(moves))
            peak = maximise(objective, np.zeros(len(moves)), step=2e-3, tolerance=tolerance)
            point = point + peak.x @ moves
            if all(spline.covers(point) for spline in splines):
                break
        terms = state.terms.copy()
        terms[list(solvers)] = [s(point[None, k:], np.exp(point[None, :k]))[0] for s in splines]
        tuned = state._replace(x=point[k:], log_norms=point[:k], terms=terms, value=peak.value)
        return tuned, peak.covariance


class _Spline:
    """A block's log likelihood at one shape and fixed directions, by splines in log τ."""

    def __init__(
        self,
        block: Block,
        solver: Solver,
        rows: np.ndarray,
        directions: np.ndarray,
        n: int,
        point: np.ndarray,
    ) -> None:
        self._block = block
        self._size = (n, rows.shape[1])
        k = block.k
        # Taken as a difference, the rest would be lost beside components that are far larger.
        projected = directions.T @ rows
        residual = rows - directions @ projected
        self._unexplained = np.sum(residual**2)
        current = self._log_taus(point)
        self._ends = np.floor(current.min() - _TAU_REACH), np.ceil(current.max() + _TAU_REACH)
        knots = np.arange(self._ends[0], self._ends[1] + 0.5)
        with np.errstate(invalid="ignore"):
            both = np.vstack([projected, residual]) if block.smooth else projected
            h, diagonal = solver.diagonal_forms(both, np.exp(knots))
            table = np.column_stack([h + 1, diagonal[:, k:].sum(1), diagonal[:, :k]])
            table = np.log(table.clip(1e-300))
        valid = np.isfinite(table).all(1)
        self.is_valid = valid.sum() >= 6
        self._knots = knots[valid]
        if self.is_valid:
            self._spline = scipy.interpolate.make_interp_spline(self._knots, table[valid], k=5)

    def __call__(self, x: np.ndarray, s: np.ndarray) -> np.ndarray:
        v = self._block.variances(x)
        wanted = np.log(taus(v, s, self._block.smooth))
        inside = wanted.clip(self._knots[0], self._knots[-1])
        at = np.exp(self._spline(inside))
        forms = Forms.of(at[..., 0] - 1, at[..., 1], at[..., 2:], self._block.k)
        wall = np.prod(self._size) * ((wanted - inside) ** 2).sum(1)
        return log_likelihood(v, s, forms, self._unexplained, self._size)[:, 0] - wall

    def covers(self, point: np.ndarray) -> bool:
        reached = self._log_taus(point)
        return bool(np.all((reached > self._ends[0] + 0.5) & (reached < self._ends[1] - 0.5)))

    def _log_taus(self, point: np.ndarray) -> np.ndarray:
        block = self._block
        at = taus(block.variances(point[block.k :]), np.exp(point[: block.k]), block.smooth)
        return np.log(at) if at.size else np.zeros(1)


def _cheapest_axes(costs: np.ndarray) -> np.ndarray:
    """The orthonormal u that minimise Σ uᵢᵀ costs[i] uᵢ, by Jacobi's rotations."""
    axes = np.eye(len(costs))
    for i, j in 2 * list(itertools.combinations(range(len(costs)), 2)):
        pair = axes[:, [i, j]]
        axes[:, [i, j]] = pair @ np.linalg.eigh(pair.T @ (costs[i] - costs[j]) @ pair)[1]
    return axes
