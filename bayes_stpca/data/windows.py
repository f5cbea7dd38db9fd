"""Windows: Gaussian-weighted means of neighbouring features, at every width.

The widths are 0 (one feature), 1, 2, 4, … steps, up to a third of an axis, and the centres lie one
width apart, which makes about 3d windows on a trace. A grid takes products of its axes' widths, and
scattered points one radial width. No window spans two categories, and a masked feature has no
weight.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import scipy.sparse
from scipy.spatial import KDTree

from bayes_stpca.data.features import Grid, Sites

REACH = 2.5  # The widths beyond which a window has no weight.
_LONGEST_STEP = 8  # A gap in an axis counts for at most so many steps.
_LEAST_FILL = 0.2  # The features of an emptier grid are taken as scattered points.


class Layer(NamedTuple):
    """The m windows of one width."""

    centre: np.ndarray  # (m,) positions among the features.
    width: tuple[float, ...]  # Along each of the q coordinates, in steps.


class _Neighbourhoods(Protocol):
    """How the features neighbour each other."""

    steps: np.ndarray  # (d, q) the features' places.
    layers: list[Layer]

    def means(self, values: np.ndarray) -> Iterator[np.ndarray]:
        """Each layer's (n, m) means of (n, d) values."""


@dataclass(frozen=True, eq=False)
class Windows:
    """The W windows of d features, one layer after another. The first d are the single features."""

    _sites: Sites
    _neighbourhoods: _Neighbourhoods

    @classmethod
    def of(cls, sites: Sites) -> "Windows":
        """Features without locations get only windows of one feature."""
        return cls(sites, _neighbourhoods_of(sites, are_surrounds=False))

    def __len__(self) -> int:
        return len(self.centre)

    @property
    def category(self) -> np.ndarray:
        """(d,) of the features."""
        return self._sites.category

    @property
    def steps(self) -> np.ndarray:
        """(d, q) the features' places, in typical steps between neighbours."""
        return self._neighbourhoods.steps

    @cached_property
    def centre(self) -> np.ndarray:
        """(W,) the feature at each window's centre."""
        return np.concatenate([layer.centre for layer in self._neighbourhoods.layers])

    @cached_property
    def width(self) -> np.ndarray:
        """(W, q) the sds of the weights, in steps."""
        return np.repeat(
            [layer.width for layer in self._neighbourhoods.layers], self._sizes, axis=0
        )

    @cached_property
    def log_prior(self) -> np.ndarray:
        """(W,) log weights that give each width the same total, and that sum to one."""
        return np.repeat(-np.log(self._sizes * len(self._sizes)), self._sizes)

    def blocks(self, values: np.ndarray) -> Iterator[np.ndarray]:
        """The (n, m) means of (n, d) finite values by layer, so that few are held at a time."""
        return self._neighbourhoods.means(values)

    def means(self, values: np.ndarray) -> np.ndarray:
        """The (n, W) means of (n, d) finite values."""
        return np.hstack(list(self.blocks(values)))

    def surrounds(self, values: np.ndarray) -> Iterator[np.ndarray]:
        """As `blocks`, for windows with the same centres and with `surround_width`."""
        return self._surrounds.means(values)

    @cached_property
    def _surrounds(self) -> _Neighbourhoods:
        return _neighbourhoods_of(self._sites, are_surrounds=True)

    @cached_property
    def _sizes(self) -> np.ndarray:
        return np.array([len(layer.centre) for layer in self._neighbourhoods.layers])


def surround_width(width: np.ndarray | float) -> np.ndarray:
    """Twice a window's, and one step for a single feature."""
    return np.maximum(2 * np.asarray(width), 1.0)


def _neighbourhoods_of(sites: Sites, *, are_surrounds: bool) -> _Neighbourhoods:
    if not np.ptp(sites.points, axis=0).any():
        return _Separate(len(sites))
    if sites.grid is not None and sites.grid.fill >= _LEAST_FILL:
        return _Gridded(sites.grid, are_surrounds)
    return _Scattered(sites, are_surrounds)


class _Separate:
    """Features that have no neighbours."""

    def __init__(self, count: int) -> None:
        self.steps = np.zeros((count, 1))
        self.layers = [Layer(np.arange(count), (0.0,))]

    def means(self, values: np.ndarray) -> Iterator[np.ndarray]:
        yield values


class _Smoother(NamedTuple):
    """The windows of one width along one axis of a grid."""

    width: float
    centre: np.ndarray  # (m,) positions along the axis.
    weights: scipy.sparse.csr_array | None  # (m, length); None for single features.

    def along(self, cells: np.ndarray, axis: int) -> np.ndarray:
        """The weighted sums along one axis of an array."""
        if self.weights is None:
            return cells
        moved = np.moveaxis(cells, axis, 0)
        sums = self.weights @ moved.reshape(len(moved), -1)
        return np.moveaxis(sums.reshape(-1, *moved.shape[1:]), 0, axis)


class _Gridded:
    """Features on a grid, perhaps masked, whose windows are smoothed one axis at a time."""

    def __init__(self, grid: Grid, are_surrounds: bool) -> None:
        self._grid = grid
        axes = [_in_steps(locations) for locations in grid.axes]
        indices = np.unravel_index(grid.cells, grid.shape)[1:]
        self.steps = np.column_stack([axis[at] for axis, at in zip(axes, indices, strict=True)])
        self._smoothers = [_smoothers(axis, are_surrounds) for axis in axes]

        feature = np.full(grid.shape, -1)
        feature.flat[grid.cells] = np.arange(len(grid.cells))
        totals = self._sums(1.0 * (feature[..., None] >= 0))
        self.layers = []
        self._kept = []  # By layer: the windows that are centred on a feature, and their weights.
        for smoothers, total in zip(itertools.product(*self._smoothers), totals, strict=True):
            places = np.ix_(np.arange(grid.shape[0]), *(each.centre for each in smoothers))
            centre = feature[places].ravel()
            kept = np.argsort(centre)[np.sum(centre < 0) :]
            self._kept.append((kept, total[kept]))
            if len(kept):
                self.layers.append(Layer(centre[kept], tuple(each.width for each in smoothers)))

    def means(self, values: np.ndarray) -> Iterator[np.ndarray]:
        cells = np.zeros((np.prod(self._grid.shape), len(values)))
        cells[self._grid.cells] = values.T
        layers = self._sums(cells.reshape(*self._grid.shape, len(values)))
        for sums, (kept, total) in zip(layers, self._kept, strict=True):
            if len(kept):
                yield (sums[kept] / total).T

    def _sums(self, cells: np.ndarray, axis: int = 0) -> Iterator[np.ndarray]:
        """Each layer's (m, n) weighted sums of (categories, *axes, n) cells."""
        if axis == len(self._smoothers):
            yield cells.reshape(-1, cells.shape[-1])
            return
        for smoother in self._smoothers[axis]:
            yield from self._sums(smoother.along(cells, axis + 1), axis + 1)


class _Scattered:
    """Features at any points, whose windows are round."""

    def __init__(self, sites: Sites, are_surrounds: bool) -> None:
        points = sites.points
        if sites.scattered:
            distinct = np.unique(points, axis=0)
            self.steps = points / np.median(KDTree(distinct).query(distinct, k=2)[0][:, 1])
        else:  # Each axis has a unit of its own.
            axes = (np.unique(column, return_inverse=True) for column in points.T)
            self.steps = np.column_stack([_in_steps(locations)[at] for locations, at in axes])
        extent = np.ptp(self.steps, axis=0).max()
        # One more coordinate puts the categories out of each other's reach.
        apart = np.column_stack([self.steps, 2 * REACH * (extent + 1) * sites.category])
        tree = KDTree(apart)
        self.layers = []
        self._weights = []
        for width in _widths(extent):
            centre = _spaced(tree, width) if width else np.arange(len(sites))
            sd = float(surround_width(width)) if are_surrounds else width
            weights = scipy.sparse.eye_array(len(sites), format="csr")
            if sd:
                weights = _gaussian_weights(apart[centre], tree, sd)
            self.layers.append(Layer(centre, (width,) * points.shape[1]))
            self._weights.append(scipy.sparse.diags_array(1 / weights.sum(1)) @ weights)

    def means(self, values: np.ndarray) -> Iterator[np.ndarray]:
        for weights in self._weights:
            yield (weights @ values.T).T


def _in_steps(locations: np.ndarray) -> np.ndarray:
    """Rising locations as their ranks, with room left for the gaps."""
    if len(locations) == 1:
        return np.zeros(1)
    spacing = np.diff(locations)
    steps = np.round(spacing / np.median(spacing)).clip(1, _LONGEST_STEP)
    return np.append(0.0, np.cumsum(steps))


def _widths(extent: float) -> list[float]:
    """0, 1, 2, 4, … up to a third of an axis."""
    doubling = (2.0**power for power in itertools.count())
    return [0.0, *itertools.takewhile(lambda width: 3 * width <= extent + 1, doubling)]


def _smoothers(steps: np.ndarray, are_surrounds: bool) -> list[_Smoother]:
    tree = KDTree(steps[:, None])
    smoothers = []
    for width in _widths(steps[-1]):
        _, first, counts = np.unique(steps // max(width, 1), return_index=True, return_counts=True)
        centre = first + counts // 2
        sd = float(surround_width(width)) if are_surrounds else width
        weights = _gaussian_weights(steps[centre, None], tree, sd) if sd else None
        smoothers.append(_Smoother(width, centre, weights))
    return smoothers


def _gaussian_weights(centres: np.ndarray, tree: KDTree, width: float) -> scipy.sparse.csr_array:
    """(m, points) exp(−r² / 2 width²) at the distance r from each of (m, q) centres."""
    pairs = KDTree(centres).sparse_distance_matrix(tree, REACH * width, output_type="ndarray")
    weights = np.exp(-((pairs["v"] / width) ** 2) / 2)
    return scipy.sparse.csr_array((weights, (pairs["i"], pairs["j"])), (len(centres), tree.n))


def _spaced(tree: KDTree, width: float) -> np.ndarray:
    """The positions of points that lie a width apart, and that leave none further from them all."""
    is_covered = np.zeros(tree.n, dtype=bool)
    centres = []
    for point in range(tree.n):
        if not is_covered[point]:
            centres.append(point)
            is_covered[tree.query_ball_point(tree.data[point], 0.99 * width)] = True
    return np.array(centres)
