"""Redrawing the hidden cells. A censored cell is a missing one with a bound."""

from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from bayes_stpca.data.observations import Observations
from bayes_stpca.inference.gibbs.collapsed import Directions
from bayes_stpca.inference.gibbs.gaps import Hidden, Reference
from bayes_stpca.inference.gibbs.grids import ChainData, Grids, Node
from bayes_stpca.inference.gibbs.steps import Relaxation, accepts


class Gaps(NamedTuple):
    """The missing cells that some samples have in one level."""

    hidden: Hidden
    reference: Reference | None  # None under white noise.

    def innovations(self, rows: np.ndarray) -> np.ndarray:
        """(k, M) each of (k, T) rows at the cells, less what the noise would predict there."""
        if self.reference is None:
            return rows[:, self.hidden.feature]
        return self.reference.innovations(rows)


class Cells:
    """Where the hidden cells are, and the references that propose them. All chains share it."""

    def __init__(self, observations: Observations, grids: Grids) -> None:
        self._grids = grids
        is_hidden = observations.is_missing
        each = (~is_hidden, 1.0 * observations.sides, observations.recorded - grids.offsets)
        self.groups: list[tuple[int, Hidden]] = []  # Each with its level.
        self._masked: list[tuple[int, Hidden]] = []
        for i, (is_seen, side, limit) in enumerate(zip(*map(grids.by_level, each), strict=True)):
            kinds = (Hidden.of(~is_seen & (side == 0)), Hidden.of(side != 0, side, limit))
            self.groups += [(i, hidden) for hidden in kinds if len(hidden.rows)]
        samples, features = np.nonzero(is_hidden)
        self._places = samples, grids.unmasked[features]
        self._offsets = grids.offsets[is_hidden]
        self._references: list[Reference] = []
        self._masked_references: list[Reference] = []

    def values(self, data: ChainData) -> np.ndarray:
        """A chain's (M,) cells, in the model's units."""
        return np.hstack(data.values)[self._places] + self._offsets

    def data_with(self, cells: np.ndarray) -> ChainData:
        """The inverse of `values`."""
        data = ChainData(self._grids)
        values = np.hstack(data.values)
        values[self._places] = cells - self._offsets
        for i, _ in self.groups:
            data.replace(i, values[:, self._grids.spans[i]].copy())
        return data

    def refer_to(self, nodes: list[Node], noise: np.ndarray, totals: np.ndarray) -> None:
        """Make the references, from a chain's (D,) c and (k, D) c + sκ."""
        grids = self._grids
        bases = [
            level.spectrum(node).basis for level, node in zip(grids.levels, nodes, strict=True)
        ]
        self._references = [
            Reference(hidden, bases[i], noise[None, grids.spans[i]])
            for i, hidden in self.groups
            if grids.is_smooth
        ]
        self._masked = []
        for i, level in enumerate(grids.levels):
            if level.is_filled and len(totals):
                is_masked = np.ones((len(totals), len(level)), dtype=bool)
                is_masked[:, level.unmasked] = False
                self._masked.append((i, Hidden.of(is_masked)))
        self._masked_references = [
            Reference(hidden, bases[i], totals[:, grids.spans[i]]) for i, hidden in self._masked
        ]

    def missing(self) -> dict[int, Gaps]:
        """By level, the cells that have no bound."""
        return {
            i: Gaps(hidden, reference)
            for (i, hidden), reference in zip_longest(self.groups, self._references)
            if hidden.sides is None
        }

    def redraw(
        self,
        data: ChainData,
        nodes: list[Node],
        regressors: np.ndarray,
        coefficients: np.ndarray,
        noise: np.ndarray,
        scales: np.ndarray,
        relaxation: Relaxation,
        rng: np.random.Generator,
        *,
        is_exact: bool,
    ) -> list[np.ndarray]:
        """Given the signal, and say for each group which of its samples' cells moved.

        The signal is the (N, k + p) regressors times their (k + p, D) coefficients. Those are in
        the basis where the noise is independent, with the (D,) variances `noise`. Unless
        `is_exact`, no proposal is refused: a chain's start is too far from any reference.
        """
        moved = []
        for group, (i, hidden) in enumerate(self.groups):
            span = self._grids.spans[i]
            if self._grids.is_smooth:
                given = (regressors[hidden.rows], coefficients[:, span], noise[span])
                moved.append(
                    self._smooth(
                        data,
                        group,
                        nodes[i],
                        *given,
                        scales[hidden.rows],
                        relaxation,
                        rng,
                        is_exact,
                    )
                )
                continue
            samples = hidden.rows[hidden.row]
            means = (regressors[hidden.rows] @ coefficients[:, span])[hidden.row, hidden.feature]
            sds = np.sqrt(noise[span.start] * scales)[samples]
            values = data.values[i].copy()
            at = samples, hidden.feature
            values[at] = hidden.step(values[at], means, sds, hidden.limits, relaxation, rng)
            data.replace(i, values)
            moved.append(np.ones(len(hidden.rows), dtype=bool))
        return moved

    def redraw_masked(
        self,
        data: ChainData,
        nodes: list[Node],
        directions: Directions,
        totals: np.ndarray,
        relaxation: Relaxation,
        rng: np.random.Generator,
        *,
        is_exact: bool,
    ) -> None:
        """Move the masked features' cells along the scores, with the loadings integrated out.

        No sample has observed such a feature, so its loadings and its cells would otherwise hold
        each other still. `totals` are the (k, D) variances c + sκ along the scores.
        """
        for (i, hidden), reference in zip(self._masked, self._masked_references, strict=True):
            basis = self._grids.levels[i].spectrum(nodes[i]).basis
            variances = totals[:, self._grids.spans[i]]
            rows = directions.along_scores(data.values[i])
            cells, rises = reference.propose(
                rows, None, variances, np.ones(len(rows)), relaxation, rng
            )
            proposal = rows.copy()
            proposal[hidden.row, hidden.feature] = cells
            before, after = (_energies(basis.rotate(r), variances) for r in (rows, proposal))
            is_taken = accepts(before - after + rises, rng) | (not is_exact)
            shifts = directions.patterns[is_taken].T @ (proposal - rows)[is_taken]
            data.replace(i, data.values[i] + shifts)

    @property
    def has_masked(self) -> bool:
        """Whether `redraw_masked` has anything to do."""
        return bool(self._masked)

    def _smooth(
        self,
        data: ChainData,
        group: int,
        node: Node,
        regressors: np.ndarray,
        coefficients: np.ndarray,
        noise: np.ndarray,
        scales: np.ndarray,
        relaxation: Relaxation,
        rng: np.random.Generator,
        is_exact: bool,
    ) -> np.ndarray:
        i, hidden = self.groups[group]
        at = hidden.row, hidden.feature
        basis = self._grids.levels[i].spectrum(node).basis
        signal = regressors @ basis.restore(coefficients)
        proposal = data.values[i][hidden.rows]
        limits = None if hidden.limits is None else hidden.limits - signal[at]
        cells, rises = self._references[group].propose(
            proposal - signal, limits, noise, scales, relaxation, rng
        )
        proposal[at] = signal[at] + cells

        rotated = data.whitenable(i, node).copy()
        rotated_proposal = basis.rotate(proposal)
        rotated_signal = regressors @ coefficients
        before = _energies(rotated[hidden.rows] - rotated_signal, noise)
        after = _energies(rotated_proposal - rotated_signal, noise)
        is_taken = accepts((before - after) / scales + rises, rng) | (not is_exact)
        values = data.values[i].copy()
        values[hidden.rows[is_taken]] = proposal[is_taken]
        rotated[hidden.rows[is_taken]] = rotated_proposal[is_taken]
        data.replace(i, values, {node: rotated})
        return is_taken


def _energies(coefficients: np.ndarray, variances: np.ndarray) -> np.ndarray:
    return (coefficients**2 / variances).sum(1) / 2
