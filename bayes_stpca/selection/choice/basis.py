"""One orthonormal basis in which a stationary kernel is nearly diagonal at every length.

The features are cut into patches of neighbours, and each patch is turned to the eigenvectors of a
long Matérn kernel. Coefficients of about the same roughness share a bin, and so a variance.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.spatial

from bayes_stpca.data.features import Grid, Sites

_PATCH = 256  # The side of the largest matrix that is decomposed.
_LENGTHS = 14
_BIN_WIDTH = 0.4  # In the log of an eigenvalue.

Profile = Callable[[np.ndarray], np.ndarray]  # A correlation, at distances measured in lengths.


class _AxisBasis(NamedTuple):
    """A patch's basis along one axis."""

    vectors: np.ndarray  # (m, m), in columns.
    roughness: np.ndarray  # (m,) log eigenvalues of the long kernel.
    spectra: np.ndarray  # (lengths, m) log variances of the coefficients.


class _Axis:
    """Locations that share one length."""

    def __init__(self, points: np.ndarray, profile: Profile) -> None:
        spacing = _spacing(points)
        extent = float(np.linalg.norm(np.ptp(points, axis=0)))
        self.log_range = np.log([0.3 * spacing, 3 * extent])  # Of the lengths that are tabulated.
        shortest, longest = self.log_range
        self._lengths = np.exp(np.linspace(shortest, longest, _LENGTHS)) / spacing
        self._profile = profile
        self._long = min(extent / spacing, _PATCH ** (1 / points.shape[1])) / 3
        self._spacing = spacing
        self._known: dict[bytes, _AxisBasis] = {}

    def factor(self, points: np.ndarray) -> _AxisBasis:
        """Evenly spaced patches are alike, and are decomposed once."""
        steps = np.round((points - points[0]) / self._spacing, 2) + 0.0
        if steps.tobytes() not in self._known:
            distance = scipy.spatial.distance.cdist(steps, steps)
            values, vectors = np.linalg.eigh(matern(math.sqrt(3) * distance / self._long))
            correlations = (self._profile(distance / length) for length in self._lengths)
            # Denormal numbers are slow.
            correlations = (np.where(np.abs(each) > 1e-30, each, 0.0) for each in correlations)
            spectra = [((each @ vectors) * vectors).sum(0) for each in correlations]
            logs = (np.log(np.clip(x, 1e-12, None)) for x in (values, spectra))
            self._known[steps.tobytes()] = _AxisBasis(vectors, *logs)
        return self._known[steps.tobytes()]


@dataclass(frozen=True, eq=False)
class KernelBasis:
    """The basis for a set of sites. A coefficient takes the place of a feature of its category."""

    patches: list[tuple[np.ndarray, list[np.ndarray]]]  # Positions, and the vectors by axis.
    bins: np.ndarray  # (d,)
    spectra: np.ndarray  # (axes, lengths, bins) log variances, which add over the axes.
    log_ranges: np.ndarray  # (axes, 2) of the lengths, in the coordinates' own units.
    coordinates: np.ndarray  # (axes, q) weights that average the coordinates' log lengths.

    @classmethod
    def of(cls, sites: Sites, profile: Profile | None) -> "KernelBasis":
        """A length for each axis of a full grid, and else one radial length.

        Without a profile, or without locations, the features are independent.
        """
        d = len(sites)
        is_spread = np.ptp(sites.points, axis=0) > 0
        coordinates = np.eye(len(is_spread))[is_spread]
        if profile is None or not is_spread.any():
            no_axes = np.zeros((0, _LENGTHS, 1)), np.zeros((0, 2)), coordinates[:0]
            return cls([], np.zeros(d, dtype=int), *no_axes)
        grid = None if sites.scattered else sites.grid
        if grid is not None and grid.fill == 1:
            axes = [_Axis(line[:, None], profile) for line in grid.axes if len(line) > 1]
            patches = list(_grid_patches(grid, axes))
            log_ranges = np.array([axis.log_range for axis in axes])
        else:
            points = sites.points[:, is_spread]
            units = np.ones(len(coordinates))
            if not sites.scattered:  # The axes have units of their own.
                units = np.array([_spacing(column[:, None]) for column in points.T])
            radial = _Axis(points / units, profile)
            patches = list(_radial_patches(points / units, sites.category, radial))
            log_ranges = radial.log_range[None] + np.log(units).mean()
            coordinates = coordinates.mean(0, keepdims=True)

        q = len(log_ranges)
        roughness = np.empty((q, d))
        spectra = np.empty((q, _LENGTHS, d))
        for positions, factors in patches:
            for axis, along in enumerate(np.indices(positions.shape).reshape(q, -1)):
                roughness[axis, positions.ravel()] = factors[axis].roughness[along]
                spectra[axis][:, positions.ravel()] = factors[axis].spectra[:, along]
        bins = np.unique(roughness // (_BIN_WIDTH * q), axis=1, return_inverse=True)[1].ravel()
        means = np.apply_along_axis(lambda x: np.bincount(bins, x), -1, spectra) / np.bincount(bins)
        vectors = [(at, [factor.vectors for factor in factors]) for at, factors in patches]
        return cls(vectors, bins, means, log_ranges, coordinates)

    def placed(self, log_lengths: np.ndarray, sds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(q,) log lengths with their sds, as (axes,) on the scale from 0 to 1 of `spectrum`."""
        low, high = self.log_ranges.T
        places = (self.coordinates @ log_lengths - low) / (high - low)
        return places.clip(0, 1), self.coordinates @ sds / (high - low)

    def rotate(self, rows: np.ndarray) -> np.ndarray:
        """The coefficients of (n, d) rows."""
        columns = rows.T.copy()
        for positions, factors in self.patches:
            block = columns[positions]
            for axis, vectors in enumerate(factors):
                block = np.moveaxis(np.tensordot(vectors, block, (0, axis)), 0, axis)
            columns[positions] = block
        return columns.T

    def spectrum(self, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """R's (levels, bins) variances, and the (levels, axes, bins) slopes of their logs.

        The (levels, axes) `lengths` run from 0, well below the spacing, to 1, well past the extent.
        """
        place = lengths * (_LENGTHS - 1)
        below = place.astype(int).clip(0, _LENGTHS - 2)
        axes = np.arange(lengths.shape[1])
        low = self.spectra[axes, below]
        high = self.spectra[axes, below + 1]
        logs = low + (place - below)[..., None] * (high - low)
        return np.exp(logs.sum(1)), (high - low) * (_LENGTHS - 1)


def matern(z: np.ndarray) -> np.ndarray:
    """The Matérn 3/2 correlation at √3 times the distance in lengths."""
    z = np.minimum(z, 100)  # Denormal numbers are slow.
    return (1 + z) * np.exp(-z)


def _grid_patches(grid: Grid, axes: list[_Axis]) -> Iterator[tuple[np.ndarray, list[_AxisBasis]]]:
    """The positions of each patch of a full grid, and its basis along each axis."""
    lines = [locations[:, None] for locations in grid.axes if len(locations) > 1]
    cut = [
        [(part, axis.factor(line[part])) for part in _halved(line)]
        for axis, line in zip(axes, lines, strict=True)
    ]
    for level in np.argsort(grid.cells).reshape(-1, *map(len, lines)):
        for pieces in itertools.product(*cut):
            parts, factors = zip(*pieces, strict=True)
            yield level[np.ix_(*parts)], list(factors)


def _radial_patches(
    points: np.ndarray, categories: np.ndarray, axis: _Axis
) -> Iterator[tuple[np.ndarray, list[_AxisBasis]]]:
    """The positions of each patch of any (d, q) points, and its one basis."""
    for category in np.unique(categories):
        members = np.flatnonzero(categories == category)
        for part in _halved(points[members]):
            yield members[part], [axis.factor(points[members[part]])]


def _halved(points: np.ndarray) -> list[np.ndarray]:
    """Positions of compact sets of points, each small enough for a patch."""
    order = np.argsort(points[:, np.ptp(points, axis=0).argmax()], kind="stable")
    if len(points) <= _PATCH:
        return [order]
    return [half[part] for half in np.array_split(order, 2) for part in _halved(points[half])]


def _spacing(points: np.ndarray) -> float:
    distinct = np.unique(points, axis=0)
    return float(np.median(scipy.spatial.KDTree(distinct).query(distinct, k=2)[0][:, 1]))
