"""Linear filters over neighbouring features: Gaussian windows, and slopes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse
from scipy.spatial import KDTree

from bayes_stpca.data.features import Sites

_SLOPE_WIDTH = 2.0  # In steps.
_REACH = 3.0  # In widths. A Gaussian is cut off there.
_LEAST_FILL = 0.5  # Points that fill less of their grid have too few neighbours along its axes.


@dataclass(frozen=True, eq=False)
class Filters:
    """The filters of d sites, as sparse (outputs, d) matrices. None mixes two categories."""

    sites: Sites

    @cached_property
    def windows(self) -> scipy.sparse.csr_array:
        """Every feature, and then the Gaussian means of widths 1, 2, 4, … steps.

        The widths go up to a third of the longest axis, and the centres lie about one width apart.
        """
        blocks = [scipy.sparse.eye_array(len(self.sites), format="csr")]
        width = 1.0
        while self._steps.size and width <= np.ptp(self._steps, axis=0).max() / 3:
            cells = np.column_stack([self.sites.category, self._steps // width])
            centres = np.unique(cells, axis=0, return_index=True)[1]
            blocks.append(self._means(self._steps, centres, width))
            width *= 2
        return scipy.sparse.vstack(blocks, format="csr")

    @cached_property
    def slopes(self) -> scipy.sparse.csr_array | None:
        """The slope along each axis of a grid; None if the features have no locations.

        A slope is that of a straight line through the neighbours with Gaussian weights. Away from
        edges and masks that is the derivative of a Gaussian. Scattered points have no axes, and
        get their difference from the mean of their neighbours.
        """
        d, axes = self._steps.shape
        if not axes:
            return None
        if not self._is_grid:
            means = self._means(self._steps, np.arange(d), _SLOPE_WIDTH)
            return scipy.sparse.eye_array(d, format="csr") - means
        return scipy.sparse.vstack([self._slope(axis) for axis in range(axes)], format="csr")

    @cached_property
    def _is_grid(self) -> bool:
        grid = self.sites.grid
        return not self.sites.scattered or (grid is not None and grid.fill >= _LEAST_FILL)

    @cached_property
    def _steps(self) -> np.ndarray:
        """(d, q) locations in units of the spacing, without the axes on which they all agree."""
        points = self.sites.points[:, np.ptp(self.sites.points, axis=0) > 0]
        if not points.size:
            return points
        if self._is_grid:
            ranks = [np.unique(column, return_inverse=True)[1] for column in points.T]
            return np.column_stack(ranks).astype(float)
        distinct = np.unique(points, axis=0)
        nearest = KDTree(distinct).query(distinct, k=2)[0][:, 1]
        return (points - points.min(0)) / np.median(nearest)

    def _means(
        self, steps: np.ndarray, centres: np.ndarray, width: float
    ) -> scipy.sparse.csr_array:
        """(centres, d) Gaussian weights about the sites at these positions. A row sums to one."""
        # One more coordinate puts the categories out of each other's reach.
        places = np.column_stack([steps / width, 2 * _REACH * self.sites.category])
        pairs = KDTree(places[centres]).sparse_distance_matrix(
            KDTree(places), _REACH, output_type="ndarray"
        )
        weights = np.exp(-(pairs["v"] ** 2) / 2)
        weights /= np.bincount(pairs["i"], weights)[pairs["i"]]
        shape = (len(centres), len(steps))
        return scipy.sparse.csr_array((weights, (pairs["i"], pairs["j"])), shape)

    def _slope(self, axis: int) -> scipy.sparse.csr_array:
        """(d, d) weights wⱼ(tⱼ − t̄) / Σ wⱼ(tⱼ − t̄)², where t is the place along the axis."""
        d = len(self.sites)
        along = self._steps[:, axis]
        apart = self._steps * 2 * _REACH * _SLOPE_WIDTH  # Other lines are out of reach.
        apart[:, axis] = along
        means = self._means(apart, np.arange(d), _SLOPE_WIDTH)
        entries = means.tocoo()
        offsets = along[entries.col] - (means @ along)[entries.row]
        spread = np.bincount(entries.row, entries.data * offsets**2)
        spread[spread < 1e-12] = np.inf  # A feature with no neighbour has no slope.
        weights = entries.data * offsets / spread[entries.row]
        return scipy.sparse.csr_array((weights, (entries.row, entries.col)), (d, d))
