"""One chain: the order of the moves in a sweep, and what it hands on as a draw."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayes_stpca.inference.gibbs.cells import Cells
from bayes_stpca.inference.gibbs.collapsed import Collapsed, Directions
from bayes_stpca.inference.gibbs.grids import ChainData, Grids, Node
from bayes_stpca.inference.gibbs.hyperparameters import Hyperparameters
from bayes_stpca.inference.gibbs.levels import (
    Lattice,
    Quadratic,
    climb_variances,
    leap_white_variances,
    move_variances,
    trade_noises,
)
from bayes_stpca.inference.gibbs.loadings import Coefficients
from bayes_stpca.inference.gibbs.pinned import PinnedScores
from bayes_stpca.inference.gibbs.scales import ScaleMoves
from bayes_stpca.inference.gibbs.scores import ScoreLaw, ScoreMoves, redraw_scores
from bayes_stpca.inference.gibbs.state import State
from bayes_stpca.inference.gibbs.steps import Relaxation
from bayes_stpca.targets.stpca.likelihood import Problem

_RELAXATION = Relaxation(-0.6)  # More would slow the sums of squares down by more than it gains.
_STRONG_RELAXATION = Relaxation(-0.8)
_TURNS = 6  # Of `_loosen_censored`, on data so small that they cost about as much as a sweep.
_FEW_CELLS = 20_000


@dataclass(frozen=True, eq=False)
class Shared:
    """What all the chains of a fit have in common."""

    problem: Problem
    hyper: Hyperparameters
    grids: Grids
    law: ScoreLaw
    cells: Cells
    pinned: PinnedScores

    @classmethod
    def of(cls, problem: Problem) -> "Shared":
        """For a model that the sampler serves."""
        hyper = Hyperparameters(problem)
        grids = Grids(problem)
        cells = Cells(problem.observations, grids)
        law = ScoreLaw(problem, hyper)
        return cls(problem, hyper, grids, law, cells, PinnedScores(grids, law))


class Pace(NamedTuple):
    """How a sweep departs from the exact one. By default it does not."""

    rate: float = 0.0  # At which the proposals adapt.
    is_exact: bool = True  # False climbs, and takes every proposal for the hidden cells.


class Snapshot(NamedTuple):
    """One draw."""

    x: np.ndarray  # (h,), scattered around its nodes.
    scores: np.ndarray  # (N, k)
    log_scales: np.ndarray  # (N,)
    loadings: np.ndarray  # (k, d)
    cells: np.ndarray | None  # (M,)
    nodes: list[Node]
    log_density: float


class Chain:
    """Between sweeps it holds a joint draw of every unknown."""

    _collapsed: Collapsed
    _coefficients: Coefficients

    def __init__(
        self,
        shared: Shared,
        state: State,
        data: ChainData,
        steps: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.shared = shared
        self.state = state
        self.data = data
        self.rng = rng
        self.lattice = Lattice(shared.hyper, steps)
        self.cell_moves = [np.zeros(len(hidden.rows)) for _, hidden in shared.cells.groups]
        self._scores = ScoreMoves(shared.law, shared.hyper)
        self._scales = None
        if shared.problem.model.robust:
            self._scales = ScaleMoves(shared.hyper, len(state.scores), shared.grids.sizes.sum())
        # A second jump pays where the data at each node are kept, and so cost little.
        is_kept = shared.grids.is_smooth and not shared.cells.groups
        self._tries = 2 if is_kept and steps.shape[1] == 1 else 1
        observations = shared.problem.observations
        is_cheap = observations.is_censored and observations.values.size <= _FEW_CELLS
        self._turns = _TURNS if is_cheap else 0
        self.settle()

    def settle(self) -> None:
        """After any outside change: go to the nearest nodes, climb, and draw the loadings."""
        self.state.x = self.lattice.snapped(self.state.x)
        collapsed = self._directions().at(self.nodes)
        with np.errstate(all="ignore"):
            climb_variances(self.state, collapsed, self.shared.hyper, self.rng)
        rows = len(collapsed.along) + len(collapsed.coefficients)
        self._complete(collapsed, self.rng.standard_normal((rows, len(collapsed.rest))))

    @property
    def nodes(self) -> list[Node]:
        """Each level's."""
        return self.lattice.nodes(self.state.x)

    def become_reference(self) -> None:
        """Tune every chain's moves of the hidden cells to where this one stands."""
        shared = self.shared
        prior, noise = self._collapsed.spectra(shared.hyper.variances(self.state.x)[0])
        shared.cells.refer_to(self.nodes, noise, noise + self._collapsed.sizes[:, None] * prior)
        shared.pinned.find(shared.cells.missing(), self.state, self._coefficients, self.nodes)

    def sweep(self, pace: Pace = Pace()) -> None:  # noqa: B008
        """Move everything once."""
        with np.errstate(all="ignore"):  # A proposal may overflow, and is then refused.
            self._given_loadings(pace)
            self._loosen_censored(pace)
            self._without_loadings(pace)

    def probe(self, rate: float = 0.0) -> np.ndarray:
        """The (L, q) curvatures along the lattice, whose ridges are corrected at `rate`."""
        with np.errstate(all="ignore"):
            return self.lattice.probe(self.state.x, self._directions(), rate)

    def log_density(self) -> float:
        """Of all but the loadings and the design's coefficients, up to a constant."""
        shared = self.shared
        state = self.state
        columns = shared.grids.columns
        logdet = state.log_scales.sum() + np.linalg.slogdet(columns.T * state.weights @ columns)[1]
        total = self._collapsed.log_likelihoods(shared.hyper.variances(state.x)[0]).sum()
        total += shared.hyper.log_prior(state.x) - shared.grids.sizes.sum() * logdet / 2
        if shared.problem.k:
            total += shared.law.log_density(state)
        if self._scales:
            total += self._scales.log_density(state)[0]
        return float(total)

    def log_mass(self) -> float:
        """That, with each block's log volume given the others. Its mean ranks modes, roughly."""
        shared = self.shared
        information = Quadratic.at(self.state.x, self._collapsed, shared.hyper).information
        total = self.log_density() - np.linalg.slogdet(information)[1].sum() / 2
        if shared.problem.k:
            loadings = self._coefficients.values[: shared.problem.k]
            total += shared.law.log_volume(
                self.state, loadings / self._coefficients.noise @ loadings.T
            )
        if self._scales:
            total += self._scales.log_density(self.state)[1]
        log_noise = shared.grids.per_level(np.log(self._coefficients.noise)) / shared.grids.sizes
        for i, hidden in shared.cells.groups:
            total += (log_noise[i] + self.state.log_scales[hidden.rows[hidden.row]]).sum() / 2
        return float(total)

    def snapshot(self) -> Snapshot:
        """The draw that it holds."""
        shared = self.shared
        state = self.state
        loadings = self._coefficients.values[: shared.problem.k]
        if shared.grids.is_smooth:
            loadings = shared.grids.restore(loadings, self.nodes)
        return Snapshot(
            self.lattice.scattered(state.x, self.rng),
            state.scores,
            state.log_scales,
            loadings[:, shared.grids.unmasked],
            shared.cells.values(self.data) if shared.problem.observations.has_gaps else None,
            self.nodes,
            self.log_density(),
        )

    def _given_loadings(self, pace: Pace) -> None:
        """Draw the scores, the noise scales and the hidden cells."""
        shared = self.shared
        state = self.state
        k = shared.problem.k
        columns = shared.grids.columns
        nodes = self.nodes
        weighted = self._coefficients.values / self._coefficients.noise
        gram = weighted @ self._coefficients.values.T
        products = np.zeros((len(columns), len(gram)))
        squares = np.zeros(len(columns))
        for i, span in enumerate(shared.grids.spans):
            values = self.data.whitenable(i, nodes[i])
            products += values @ weighted[:, span].T
            if self._scales:
                squares += np.square(values) @ (1 / self._coefficients.noise[span])
        if k:
            pulls = products[:, :k] - columns @ gram[k:, :k]
            redraw_scores(state, shared.law, pulls, gram[:k, :k], _RELAXATION, self.rng)
        if self._scales:
            regressors = np.hstack([state.scores, columns])
            squares += ((regressors @ gram - 2 * products) * regressors).sum(1)
            self._scales.redraw(state, squares, self.rng, bool(pace.rate))
        if shared.cells.groups:
            shared.pinned.redraw(state, self.data, self._coefficients, nodes, self.rng)
            moved = self._redraw_cells(_RELAXATION, pace)
            for counts, is_moved in zip(self.cell_moves, moved, strict=True):
                counts += is_moved

    def _redraw_cells(self, relaxation: Relaxation, pace: Pace) -> list[np.ndarray]:
        state = self.state
        return self.shared.cells.redraw(
            self.data,
            self.nodes,
            np.hstack([state.scores, self.shared.grids.columns]),
            self._coefficients.values,
            self._coefficients.noise,
            np.exp(state.log_scales),
            relaxation,
            self.rng,
            is_exact=pace.is_exact,
        )

    def _loosen_censored(self, pace: Pace) -> None:
        """Draw the coefficients and the cells in turn, which costs far less than whole sweeps.

        Where few samples measured a feature, the two hold each other back. Between two blocks alone
        a stronger over-relaxation pays.
        """
        state = self.state
        variances = self.shared.hyper.variances(state.x)[0]
        for _ in range(self._turns):
            collapsed = self._directions().at(self.nodes)
            residuals = self._coefficients.residuals(state, collapsed, variances)
            residuals = _STRONG_RELAXATION.step(residuals, self.rng)
            self._coefficients = Coefficients.of(residuals, state, collapsed, variances, self.nodes)
            self._redraw_cells(_STRONG_RELAXATION, pace)

    def _without_loadings(self, pace: Pace) -> None:
        """Make the moves that integrate the loadings out, and then draw those.

        The old loadings' standardised residual is independent of all that these moves change, so
        it can be carried past them, for the new loadings to be over-relaxed against.
        """
        shared = self.shared
        state = self.state
        rng = self.rng
        adapts = bool(pace.rate)
        directions = self._directions()
        collapsed = directions.at(self.nodes)
        variances = shared.hyper.variances(state.x)[0]
        residuals = self._coefficients.residuals(state, collapsed, variances)
        if shared.cells.has_masked:
            prior, noise = collapsed.spectra(variances)
            totals = noise + collapsed.sizes[:, None] * prior
            shared.cells.redraw_masked(
                self.data, self.nodes, directions, totals, _RELAXATION, rng, is_exact=pace.is_exact
            )
            directions = self._directions()
            collapsed = directions.at(self.nodes)
        if self._scales:
            for sample in self._scales.influential(directions, rng, adapts):
                left_out = directions.left_out(sample, self.nodes, collapsed, variances)
                self._scales.move_alone(state, sample, left_out, rng, adapts)
                directions = directions.reweighted(sample, state.weights, self.nodes)
                collapsed = directions.at(self.nodes)
        if self.lattice.steps.size:
            before = collapsed.along
            collapsed = self.lattice.move(state, collapsed, directions, rng, pace.rate, self._tries)
            # An eigenvector's sign may differ from one node to the next.
            in_eigenbases = slice(None if shared.grids.is_smooth else shared.problem.k)
            residuals[in_eigenbases] *= np.copysign(1.0, (before * collapsed.along).sum(0))
        leap_white_variances(state, collapsed, shared.hyper, rng)
        trade_noises(state, collapsed, shared.hyper, rng)
        (move_variances if pace.is_exact else climb_variances)(state, collapsed, shared.hyper, rng)
        if shared.problem.k:
            collapsed = self._scores.reshape(state, collapsed, rng, pace.rate)
            collapsed = self._scores.move_effects(state, collapsed, rng, adapts)
            collapsed = self._scores.trade(state, collapsed, rng, adapts)
        if self._scales:
            collapsed = self._scales.trade(state, collapsed, rng, adapts)
        self._complete(collapsed, _RELAXATION.step(residuals, rng))

    def _directions(self) -> Directions:
        return Directions(self.data, self.state.scores, self.state.weights)

    def _complete(self, collapsed: Collapsed, residuals: np.ndarray) -> None:
        """Put back what was integrated out, at these standardised residuals."""
        state = self.state
        # The scores' part along the design's columns has a flat prior, and would wander off.
        free = self.shared.law.free
        state.scores = state.scores - free @ (free.T @ state.scores)
        variances = self.shared.hyper.variances(state.x)[0]
        self._collapsed = collapsed
        self._coefficients = Coefficients.of(residuals, state, collapsed, variances, self.nodes)
