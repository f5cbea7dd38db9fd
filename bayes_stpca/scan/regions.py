"""From the windows that pass to a few regions, each with its top."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayes_stpca.data.windows import REACH, Windows
from bayes_stpca.scan.evidence import WindowEvidence
from bayes_stpca.scan.factors import discoveries

# The scores are estimated again after each of the first regions, and then whenever their number
# has grown by this share, so that hundreds of regions take few passes over the data.
_GROWTH_PER_PASS = 1 / 3


class Extent(NamedTuple):
    """A stretch of neighbouring features that differ in one direction."""

    features: np.ndarray  # Their positions.
    top: int  # The feature at which the difference is surely largest.
    contrast: int
    is_rise: bool
    log_factor: float  # Of its best window.


class _Box(NamedTuple):
    """A range along each coordinate, within one category."""

    category: int
    low: np.ndarray  # (q,) in steps.
    high: np.ndarray

    def reaches(self, steps: np.ndarray, margin: np.ndarray | float) -> np.ndarray:
        """(m,) whether each of (m, q) places lies within a margin of the box."""
        return np.asarray(((steps >= self.low - margin) & (steps <= self.high + margin)).all(1))


def find_extents(
    windows: Windows,
    evidence: WindowEvidence,
    rescan: Callable[[np.ndarray], WindowEvidence],
    gain: np.ndarray,
    fdr: float,
) -> list[Extent]:
    """The regions, best first.

    The best window that passes grows into a region, and the windows that reach into that are
    dropped. Then `rescan` gives the evidence with scores that leave out the (d,) features that are
    taken, and the search goes on. A region counts as one discovery, however many windows it had.
    `gain` turns each feature's small differences into the units as measured.
    """
    search = _RegionSearch(windows, gain)
    while (passing := search.passing(evidence, fdr)).size:
        for _ in range(1 + int(_GROWTH_PER_PASS * len(search.extents))):
            if search.is_open[passing].any():
                search.take(evidence, passing)
        if not search.is_open.any():
            break
        evidence = rescan(search.is_taken)
    return sorted(search.extents, key=lambda extent: -extent.log_factor)


class _RegionSearch:
    """The regions so far, and the windows that are still open."""

    def __init__(self, windows: Windows, gain: np.ndarray) -> None:
        self.extents: list[Extent] = []
        self.is_open = np.ones(len(windows), dtype=bool)
        self.is_taken = np.zeros(len(gain), dtype=bool)
        self._windows = windows
        self._places = windows.steps[windows.centre]
        self._category = windows.category[windows.centre]
        self._gain = windows.means(gain[None])[0]

    def passing(self, evidence: WindowEvidence, fdr: float) -> np.ndarray:
        """The positions of the open windows that are discoveries, best first."""
        weighted = evidence.log_factor + self._windows.log_prior
        candidates = np.flatnonzero(self.is_open)
        passing = candidates[discoveries(weighted[candidates], fdr, len(self.extents))]
        # Among thousands of discoveries the rule would pass a wide window with no evidence at all.
        passing = passing[evidence.log_factor[passing] >= -math.log(fdr)]
        return passing[np.argsort(-weighted[passing], kind="stable")]

    def take(self, evidence: WindowEvidence, passing: np.ndarray) -> None:
        """Make a region of the best of these windows that is still open."""
        windows = self._windows
        best = passing[self.is_open[passing]][0]
        width = windows.width[best]
        alike = np.flatnonzero(self._category == self._category[best])
        is_alike = (windows.width[alike] <= width).all(1) & ~self.is_taken[windows.centre[alike]]
        is_alike &= evidence.is_rise[alike] == evidence.is_rise[best]
        is_alike &= evidence.contrast[alike] == evidence.contrast[best]
        alike = np.union1d(alike[is_alike], [best])

        box = _Box(self._category[best], self._places[best] - width, self._places[best] + width)
        box = self._grown(box, np.intersect1d(alike, passing, assume_unique=True))
        members = np.flatnonzero(windows.category == box.category)
        inside = members[box.reaches(windows.steps[members], 0.0)]
        top = self._top(evidence, alike[box.reaches(self._places[alike], 0.0)], width)
        log_factor = float(evidence.log_factor[best])
        contrast = int(evidence.contrast[best])
        self.extents.append(Extent(inside, top, contrast, bool(evidence.is_rise[best]), log_factor))

        # A peak's shoulders go on beyond where they can be told from nothing.
        shoulder = np.maximum(width, 1)
        self.is_taken[members[box.reaches(windows.steps[members], shoulder)]] = True
        rivals = np.flatnonzero(self.is_open & (self._category == box.category))
        margin = shoulder + REACH * windows.width[rivals]
        self.is_open[rivals[box.reaches(self._places[rivals], margin)]] = False

    def _grown(self, box: _Box, neighbours: np.ndarray) -> _Box:
        """The box with the centres of all the windows that adjoin it, directly or in a chain."""
        while len(neighbours):
            places = self._places[neighbours]
            adjoins = box.reaches(places, np.maximum(self._windows.width[neighbours], 1))
            if not adjoins.any():
                break
            low = np.minimum(box.low, places[adjoins].min(0))
            high = np.maximum(box.high, places[adjoins].max(0))
            box = box._replace(low=low, high=high)
            neighbours = neighbours[~adjoins]
        return box

    def _top(self, evidence: WindowEvidence, inside: np.ndarray, width: np.ndarray) -> int:
        """The centre of the surely highest window.

        Narrow windows win where the peak is clear, and wide ones where it is faint. Single features
        are left out of a wider peak, since the highest of those would owe its place to its noise.
        """
        inside = inside[(self._windows.width[inside] >= np.minimum(width, 1)).all(1)]
        heights = evidence.height[inside] * self._gain[inside]
        return int(self._windows.centre[inside[heights.argmax()]])
