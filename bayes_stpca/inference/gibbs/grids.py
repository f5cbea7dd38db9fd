"""Each level's features with the eigenbases of their correlation, and the data in those bases."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import scipy.ndimage

from bayes_stpca.data.features import Sites
from bayes_stpca.solvers.base import Solver
from bayes_stpca.solvers.choice import is_kronecker, spectral_for
from bayes_stpca.solvers.spectral import Spectral
from bayes_stpca.targets.stpca.likelihood import Block, Problem

Node = tuple[float, ...]  # The coordinates of a level's free shape parameters.

CACHE_BYTES = 2**30  # For the nodes of all levels.
_LEAST_NODES = 24  # That a level keeps in any case: a posterior spans about so many.
_MOST_NODES = 20_000
_DENSE_SIDE = 400  # Up to this, a grid with holes is quicker to decompose as it is.
_LEAST_FILL = 0.75


class LevelGrid:
    """One level's T features. Nodes are decomposed on their first visit, for all chains.

    A mask takes away a grid's Kronecker structure. Where only few features are masked, they are
    put back as features that no sample has observed, which changes nothing about the others.
    """

    def __init__(self, block: Block, d: int) -> None:
        self.block = block
        self.features = np.arange(d)[block.positions]  # Among the d unmasked ones.
        self.sites = block.sites
        self.unmasked = np.arange(len(block.sites))  # Where those are among the T.
        self.nearest = self.unmasked  # For each of the T, the nearest of the unmasked ones.
        self._correlation = block.correlation(block.parameters.centre[block.shape])
        if self._is_worth_filling():
            self._fill()
        self.spectrum: Callable[[Node], Spectral] = self._decompose
        self.solver: Callable[[Node], Solver] = self._factorise

    def __len__(self) -> int:
        return len(self.sites)

    @property
    def is_filled(self) -> bool:
        """Whether masked features were put back."""
        return len(self.unmasked) < len(self)

    @property
    def sides(self) -> tuple[int, ...]:
        """Of the matrices that a node decomposes."""
        if self._correlation is None:
            return ()
        if self.sites.grid and is_kronecker(self._correlation, self.sites):
            return self.sites.grid.shape[1:]
        return (len(self),)

    def keep(self, nodes: int) -> None:
        """Remember so many nodes."""
        self.spectrum = lru_cache(nodes)(self._decompose)
        self.solver = lru_cache(_LEAST_NODES)(self._factorise)

    def _decompose(self, node: Node) -> Spectral:
        return spectral_for(self.block.correlation(np.array(node)), self.sites)

    def _factorise(self, node: Node) -> Solver:
        """R over the unmasked features alone."""
        return self.block.solver(np.array(node)) if self.is_filled else self.spectrum(node)

    def _is_worth_filling(self) -> bool:
        grid = self.sites.grid
        if self._correlation is None or grid is None or len(self) <= _DENSE_SIDE:
            return False
        is_product = self._correlation.separable or len(grid.axes) == 1
        return is_product and _LEAST_FILL <= grid.fill < 1

    def _fill(self) -> None:
        grid = self.sites.grid
        assert grid is not None
        category, *places = np.indices(grid.shape).reshape(len(grid.shape), -1)
        points = np.column_stack([axis[at] for axis, at in zip(grid.axes, places, strict=True)])
        self.unmasked = grid.cells
        ranks = np.full(grid.shape, -1)
        ranks.flat[grid.cells] = np.arange(len(grid.cells))
        steps = [len(category)] + [1] * len(grid.axes)  # Another category is never near.
        _, places = scipy.ndimage.distance_transform_edt(ranks < 0, steps, return_indices=True)
        self.nearest = ranks[tuple(places)].ravel()
        self.sites = Sites(points, self.sites.names, category, self.sites.scattered)


class Grids:
    """All levels end to end, over D features, with the data that every chain starts from.

    The data are held less a fixed fit of the design's columns, which the flat prior ignores. Large
    offsets would otherwise cost the sums of squares their precision.
    """

    def __init__(self, problem: Problem) -> None:
        observations = problem.observations
        self.levels = level_grids(problem)
        self.is_smooth = problem.blocks[0].smooth
        self.sizes = np.array([len(level) for level in self.levels])
        self.starts = self.sizes.cumsum() - self.sizes
        self.spans = [slice(a, a + size) for a, size in zip(self.starts, self.sizes, strict=True)]
        self.unmasked = np.empty(len(observations.scale), dtype=int)  # Where the d are among the D.
        for level, start in zip(self.levels, self.starts, strict=True):
            self.unmasked[level.features] = start + level.unmasked
        self.columns = observations.design.columns
        self.offsets = self.columns @ (np.linalg.pinv(self.columns) @ observations.values)
        values = observations.values - self.offsets
        self.values = [values.take(level.features[level.nearest], 1) for level in self.levels]

        count = len(observations.data) if self.is_smooth else 0
        numbers = sum(count * len(level) + sum(np.square(level.sides)) for level in self.levels)
        nodes = int(np.clip(CACHE_BYTES // (8 * numbers + 1), _LEAST_NODES, _MOST_NODES))
        for level in self.levels:
            level.keep(nodes)
        self.rotated = lru_cache(nodes * len(self.levels))(self._rotate)

    def by_level(self, rows: np.ndarray) -> list[np.ndarray]:
        """(m, d) rows as each level's (m, T), with zeros where a feature is masked."""
        parts = []
        for level in self.levels:
            part = np.zeros((len(rows), len(level)), rows.dtype)
            part[:, level.unmasked] = rows[:, level.features]
            parts.append(part)
        return parts

    def per_feature(self, values: np.ndarray) -> np.ndarray:
        """(..., L) values as (..., D)."""
        return np.repeat(values, self.sizes, axis=-1)

    def per_level(self, values: np.ndarray) -> np.ndarray:
        """(..., D) values, summed over each level's features."""
        return np.add.reduceat(values, self.starts, axis=-1)

    def rotate(self, rows: np.ndarray, nodes: list[Node]) -> np.ndarray:
        """The coefficients of (m, D) rows in the levels' eigenbases."""
        if not len(rows):
            return rows
        each = zip(self.levels, self.spans, nodes, strict=True)
        return np.hstack(
            [level.spectrum(node).basis.rotate(rows[:, at]) for level, at, node in each]
        )

    def restore(self, coefficients: np.ndarray, nodes: list[Node]) -> np.ndarray:
        """The (m, D) rows that have these coefficients in the levels' eigenbases."""
        if not len(coefficients):
            return coefficients
        each = zip(self.levels, self.spans, nodes, strict=True)
        return np.hstack(
            [level.spectrum(node).basis.restore(coefficients[:, at]) for level, at, node in each]
        )

    def _rotate(self, i: int, node: Node) -> np.ndarray:
        return self.levels[i].spectrum(node).basis.rotate(self.values[i])


def level_grids(problem: Problem) -> list[LevelGrid]:
    """One for each level. Nothing is decomposed yet."""
    return [LevelGrid(block, len(problem.observations.scale)) for block in problem.blocks]


class ChainData:
    """One chain's completed data. A level that it has never changed shares the chains' cache."""

    def __init__(self, grids: Grids) -> None:
        self.grids = grids
        self.values = list(grids.values)  # Each level's (N, T). They are replaced, never changed.
        self._rotated: list[dict[Node, np.ndarray]] = [{} for _ in grids.levels]

    def whitenable(self, i: int, node: Node) -> np.ndarray:
        """A level's (N, T) data in a basis where the noise is independent."""
        if not self.grids.is_smooth:
            return self.values[i]
        if self.values[i] is self.grids.values[i]:
            return self.grids.rotated(i, node)
        if node not in self._rotated[i]:
            basis = self.grids.levels[i].spectrum(node).basis
            self._rotated[i][node] = basis.rotate(self.values[i])
        return self._rotated[i][node]

    def replace(
        self, i: int, values: np.ndarray, rotated: dict[Node, np.ndarray] | None = None
    ) -> None:
        """Give a level other data, with any of their rotations that are already known."""
        self.values[i] = values
        self._rotated[i] = rotated or {}
