"""A joint move of a sample's scores and its missing cells.

A component that lies mostly in a sample's gap is pinned by the very cells that it filled in. So
those are carried along with the scores, and only the observed cells hold them back.
"""

import numpy as np

from bayes_stpca.inference.gibbs.cells import Gaps
from bayes_stpca.inference.gibbs.gaps import Hidden, Reference
from bayes_stpca.inference.gibbs.grids import ChainData, Grids, Node
from bayes_stpca.inference.gibbs.loadings import Coefficients
from bayes_stpca.inference.gibbs.scores import ScoreLaw
from bayes_stpca.inference.gibbs.state import State

_PINNED_SHARE = 0.7  # Of a score's precision, that comes from its sample's own missing cells.


class PinnedScores:
    """The samples that need this move. The warm-up finds them, for all the chains."""

    def __init__(self, grids: Grids, law: ScoreLaw) -> None:
        self._grids = grids
        self._law = law
        self._gaps: dict[int, Gaps] = {}  # By level. Their rows count among `samples`.
        self.samples = np.zeros(0, dtype=int)

    def find(
        self, missing: dict[int, Gaps], state: State, coefficients: Coefficients, nodes: list[Node]
    ) -> None:
        """Choose them by the draw that the levels' `missing` cells refer to."""
        if not (missing and self._law.k):
            return
        grids = self._grids
        is_pinned = self._shares(missing, state, coefficients, nodes) > _PINNED_SHARE
        self.samples = np.flatnonzero(is_pinned)
        self._gaps = {}
        for i, (hidden, _) in missing.items():
            is_missing = np.zeros((len(is_pinned), grids.sizes[i]), dtype=bool)
            is_missing[hidden.rows[hidden.row], hidden.feature] = True
            if not is_missing[is_pinned].any():
                continue
            theirs = Hidden.of(is_missing[is_pinned])
            reference = None
            if grids.is_smooth:
                basis = grids.levels[i].spectrum(nodes[i]).basis
                reference = Reference(theirs, basis, coefficients.noise[None, grids.spans[i]])
            self._gaps[i] = Gaps(theirs, reference)

    def redraw(
        self,
        state: State,
        data: ChainData,
        coefficients: Coefficients,
        nodes: list[Node],
        rng: np.random.Generator,
    ) -> None:
        """Given the loadings. The cells follow a straight line, along which the draw is exact."""
        if not len(self.samples):
            return
        grids = self._grids
        samples = self.samples
        k = self._law.k
        loadings = self._by_feature(coefficients, nodes)
        carried = {
            i: gaps.innovations(loadings[:, grids.spans[i]]) for i, gaps in self._gaps.items()
        }
        signal = np.hstack([state.scores, grids.columns])[samples] @ coefficients.values
        means, precision = self._law.draw_rows(state, rng)
        slopes = ((means - state.scores)[samples] @ precision)[..., None]
        precisions = np.tile(precision, (len(samples), 1, 1))
        for i, span in enumerate(grids.spans):
            falls = coefficients.values[:k, span]  # Of the residuals, as each score rises.
            if i in carried:
                falls = falls - self._whitenable(i, carried[i], nodes[i])
            weighted = falls * state.weights[samples, None, None] / coefficients.noise[span]
            residuals = data.whitenable(i, nodes[i])[samples] - signal[:, span]
            slopes += weighted @ residuals[..., None]
            precisions += weighted @ falls.mT
        noise = np.linalg.cholesky(precisions) @ rng.standard_normal(slopes.shape)
        steps = np.linalg.solve(precisions, slopes + noise)[..., 0]

        state.scores = state.scores.copy()
        state.scores[samples] += steps
        for i, (hidden, _) in self._gaps.items():
            rows = hidden.rows[hidden.row]
            values = data.values[i].copy()
            values[samples[rows], hidden.feature] += (steps[rows] * carried[i].T).sum(1)
            data.replace(i, values)

    def _shares(
        self, missing: dict[int, Gaps], state: State, coefficients: Coefficients, nodes: list[Node]
    ) -> np.ndarray:
        """(N,) the missing cells' share in the precision of a sample's scores, at its most."""
        grids = self._grids
        k = self._law.k
        loadings = self._by_feature(coefficients, nodes)
        weighted = coefficients.values[:k] / coefficients.noise
        pulls = grids.restore(weighted, nodes) if grids.is_smooth else weighted
        of_gaps = np.zeros((len(state.scores), k, k))
        for i, gaps in missing.items():
            span = grids.spans[i]
            hidden = gaps.hidden
            carried = gaps.innovations(loadings[:, span])
            starts = np.searchsorted(hidden.row, np.arange(len(hidden.rows)))
            for j, pull in enumerate(pulls[:, span][:, hidden.feature]):
                of_gaps[hidden.rows, j] += np.add.reduceat(pull * carried, starts, axis=1).T
        weights = state.weights[:, None, None]
        prior = np.linalg.inv(state.scores.T @ state.scores / self._law.n)
        whole = prior + weights * (weighted @ coefficients.values[:k].T)
        return np.linalg.eigvals(np.linalg.solve(whole, weights * of_gaps)).real.max(1)

    def _by_feature(self, coefficients: Coefficients, nodes: list[Node]) -> np.ndarray:
        loadings = coefficients.values[: self._law.k]
        return self._grids.restore(loadings, nodes) if self._grids.is_smooth else loadings

    def _whitenable(self, i: int, carried: np.ndarray, node: Node) -> np.ndarray:
        """A level's (k, M) cells as (samples, k, T) rows, where the noise is independent."""
        grids = self._grids
        hidden = self._gaps[i].hidden
        rows = np.zeros((len(self.samples), len(carried), grids.sizes[i]))
        rows[hidden.rows[hidden.row], :, hidden.feature] = carried.T
        if not grids.is_smooth:
            return rows
        basis = grids.levels[i].spectrum(node).basis
        return basis.rotate(rows.reshape(-1, grids.sizes[i])).reshape(rows.shape)
