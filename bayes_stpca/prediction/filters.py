"""Linear filters over neighbouring features: slopes, and a few of the windows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse
from scipy.spatial import KDTree

from bayes_stpca.data.features import Sites
from bayes_stpca.data.windows import Windows

# In steps. How many steps a peak spans is up to the instrument, so no one width would do.
SLOPE_WIDTHS = (2, 4, 8)
_REACH = 3.0  # In widths. The Gaussian is cut off there.
_LEAST_FILL = 0.5  # Points that fill less of their grid have too few neighbours along its axes.


@dataclass(frozen=True, eq=False)
class Slopes:
    """The slope of each feature along each axis of a grid.

    A slope is that of a straight line through the neighbours, with Gaussian weights. Away from
    edges and masks that is the derivative of a Gaussian. Scattered points have no axes, and get
    their difference from the mean of their neighbours.
    """

    matrix: scipy.sparse.csr_array  # (slopes, d)

    @classmethod
    def of(cls, sites: Sites, steps: np.ndarray, width: float) -> "Slopes":
        """From the features' (d, q) places in steps, which differ along some axis."""
        steps = steps[:, np.ptp(steps, axis=0) > 0] / width
        if _has_axes(sites, steps):
            each = [_along(axis, steps, sites.category) for axis in range(steps.shape[1])]
            return cls(scipy.sparse.vstack(each, format="csr") / width)
        identity = scipy.sparse.eye_array(len(sites), format="csr")
        return cls(identity - _local_means(steps, sites.category))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """(m, d) values to their (m, slopes) slopes."""
        return (self.matrix @ values.T).T


@dataclass(frozen=True, eq=False)
class SomeWindows:
    """The windows at some positions. All of an image's would take nine times its memory."""

    windows: Windows
    positions: np.ndarray  # (w,)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """(m, d) values to their (m, w) means."""
        means = np.empty((len(values), len(self.positions)))
        start = 0
        for block in self.windows.blocks(values):
            end = start + block.shape[1]
            is_here = (start <= self.positions) & (self.positions < end)
            means[:, is_here] = block[:, self.positions[is_here] - start]
            if end > self.positions.max():
                break
            start = end
        return means


@dataclass(frozen=True, eq=False)
class Filters:
    """The filters of some features, which any number of folds can share."""

    sites: Sites

    @cached_property
    def windows(self) -> Windows:
        """At every width."""
        return Windows.of(self.sites)

    @cached_property
    def slopes(self) -> dict[int, Slopes]:
        """By width: the narrowest if the features have locations, and others that an axis holds."""
        steps = self.windows.steps
        extent = np.ptp(steps, axis=0).max()
        if not extent:
            return {}
        narrowest, *others = SLOPE_WIDTHS
        if not _has_axes(self.sites, steps):  # A wide disc would hold thousands of points.
            others = []
        widths = [narrowest, *(width for width in others if 2 * _REACH * width <= extent)]
        return {width: Slopes.of(self.sites, steps, width) for width in widths}


def _has_axes(sites: Sites, steps: np.ndarray) -> bool:
    """Whether the features lie along lines, on which they have slopes."""
    is_grid = sites.grid is not None and sites.grid.fill >= _LEAST_FILL
    return is_grid or np.count_nonzero(np.ptp(steps, axis=0)) == 1


def _local_means(steps: np.ndarray, category: np.ndarray) -> scipy.sparse.csr_array:
    """(d, d) Gaussian weights of unit width about each feature. A row sums to one."""
    # One more coordinate puts the categories out of each other's reach.
    tree = KDTree(np.column_stack([steps, 2 * _REACH * category]))
    pairs = tree.sparse_distance_matrix(tree, _REACH, output_type="ndarray")
    weights = np.exp(-(pairs["v"] ** 2) / 2)
    weights /= np.bincount(pairs["i"], weights)[pairs["i"]]
    return scipy.sparse.csr_array((weights, (pairs["i"], pairs["j"])), (tree.n, tree.n))


def _along(axis: int, steps: np.ndarray, category: np.ndarray) -> scipy.sparse.csr_array:
    """(d, d) weights wⱼ(tⱼ − t̄) / Σ wⱼ(tⱼ − t̄)², where t is the place along the axis."""
    places = steps[:, [axis]]
    others = np.column_stack([category, np.delete(steps, axis, axis=1)])
    line = np.unique(others, axis=0, return_inverse=True)[1].ravel()
    means = _local_means(places, line)
    entries = means.tocoo()
    offsets = places[entries.col, 0] - (means @ places)[entries.row, 0]
    spread = np.bincount(entries.row, entries.data * offsets**2)
    spread[spread < 1e-12] = np.inf  # A feature with no neighbour has no slope.
    weights = entries.data * offsets / spread[entries.row]
    return scipy.sparse.csr_array((weights, (entries.row, entries.col)), means.shape)
