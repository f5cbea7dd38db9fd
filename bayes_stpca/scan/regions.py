"""From the windows that pass to a few regions, each with its top."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayes_stpca.data.windows import REACH, Windows, surround_width
from bayes_stpca.scan.evidence import WindowEvidence
from bayes_stpca.scan.factors import discoveries

# The scores are estimated again after each of the first regions, and then whenever their number
# has grown by this share, so that hundreds of regions take few passes over the data.
_GROWTH_PER_PASS = 1 / 3
_BODY_HEIGHT = 0.25  # The share of a region's height at its ends.
_MOST_REGROWTHS = 2
_LEAST_REGROWTH = 0.05  # Of the features that are taken, for it to be worth another pass.
_LEAST_TO_JOIN = math.log(10)  # For a window beside a region, which took no search to find.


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
    taken. That may show more of the region's shoulders, and then the search goes on. A region
    counts as one discovery, however many windows it has. `gain` turns each feature's small
    differences into the units as measured.
    """
    search = _RegionSearch(windows, gain)
    while (passing := search.passing(evidence, fdr)).size:
        latest = []
        factors = search.log_factors(evidence, passing)
        for _ in range(1 + int(_GROWTH_PER_PASS * len(search.extents))):
            is_untouched = search.log_factors(evidence, passing) >= factors
            if is_untouched.any():
                latest.append(search.take(evidence, passing[is_untouched.argmax()]))
        if not search.is_open.any():
            break
        evidence = rescan(search.is_taken)
        for _ in range(_MOST_REGROWTHS):
            taken = search.is_taken.sum()
            latest = [peak for peak in latest if search.grow(evidence, peak)]
            if search.is_taken.sum() <= (1 + _LEAST_REGROWTH) * taken:
                break
            evidence = rescan(search.is_taken)
    return sorted(search.extents, key=lambda extent: -extent.log_factor)


@dataclass(eq=False)
class _GrowingRegion:
    """All the ground that a region claims, with its shoulders. Its `Extent` is only its body."""

    number: int
    box: _Box
    width: np.ndarray  # (q,) of its best window.
    contrast: int
    is_rise: bool


class _RegionSearch:
    """The regions so far, and the windows that are still open."""

    def __init__(self, windows: Windows, gain: np.ndarray) -> None:
        self.extents: list[Extent] = []
        self.is_open = np.ones(len(windows), dtype=bool)
        self.is_taken = np.zeros(len(gain), dtype=bool)
        self._has_own_surround = np.ones(len(windows), dtype=bool)  # That reaches into no region.
        self._owner = np.full(len(gain), -1)  # The number of each feature's region.
        self._windows = windows
        self._places = windows.steps[windows.centre]
        self._category = windows.category[windows.centre]
        self._gain = windows.means(gain[None])[0]

    def log_factors(self, evidence: WindowEvidence, at: np.ndarray | slice) -> np.ndarray:
        """Of some windows, less whatever they may owe to the regions so far."""
        is_own = self._has_own_surround[at]
        factors = np.where(is_own, evidence.log_factor[at], evidence.inner_log_factor[at])
        return np.where(self.is_open[at], factors, -np.inf)

    def passing(self, evidence: WindowEvidence, fdr: float) -> np.ndarray:
        """The positions of the open windows that are discoveries, best first."""
        factors = self.log_factors(evidence, slice(None))
        weighted = factors + self._windows.log_prior
        passing = np.flatnonzero(discoveries(weighted, fdr, len(self.extents)))
        # Among thousands of discoveries the rule would pass a wide window with no evidence at all.
        passing = passing[factors[passing] >= -math.log(fdr)]
        # Beside the scores, a peak that rises cannot be told from all the rest falling. The
        # regression without them can tell, so it counts once more in the order.
        merit = weighted[passing] + evidence.plain_log_factor[passing]
        return passing[np.argsort(-merit, kind="stable")]

    def take(self, evidence: WindowEvidence, best: int) -> _GrowingRegion:
        """Make a region of one window and its neighbours."""
        width = self._windows.width[best]
        log_factor = float(self.log_factors(evidence, slice(best, best + 1))[0])
        peak = _GrowingRegion(
            len(self.extents),
            _Box(self._category[best], self._places[best] - width, self._places[best] + width),
            width,
            int(evidence.contrast[best]),
            bool(evidence.is_rise[best]),
        )
        if not self.grow(evidence, peak):
            self._close(peak)
        top, body = self._top_and_body(evidence, peak)
        self.extents.append(Extent(body, top, peak.contrast, peak.is_rise, log_factor))
        return peak

    def grow(self, evidence: WindowEvidence, peak: _GrowingRegion) -> bool:
        """Add the centres of any windows that adjoin a region and agree with it, and say if so."""
        neighbours = self._agreeing(evidence, peak)
        neighbours = neighbours[evidence.log_factor[neighbours] >= _LEAST_TO_JOIN]
        neighbours = neighbours[~peak.box.reaches(self._places[neighbours], 0.0)]
        neighbours = self._outside_others(neighbours, peak)
        has_grown = False
        while True:
            places = self._places[neighbours]
            adjoins = peak.box.reaches(places, np.maximum(self._windows.width[neighbours], 1))
            if not adjoins.any():
                break
            low = np.minimum(peak.box.low, places[adjoins].min(0))
            high = np.maximum(peak.box.high, places[adjoins].max(0))
            peak.box = peak.box._replace(low=low, high=high)
            neighbours = neighbours[~adjoins]
            has_grown = True
        if has_grown:
            self._close(peak)
        return has_grown

    def _agreeing(self, evidence: WindowEvidence, peak: _GrowingRegion) -> np.ndarray:
        """The windows of a region's category that differ as it does, and that are no wider."""
        agrees = (evidence.is_rise == peak.is_rise) & (evidence.contrast == peak.contrast)
        agreeing = np.flatnonzero(agrees & (self._category == peak.box.category))
        return agreeing[(self._windows.width[agreeing] <= peak.width).all(1)]

    def _outside_others(self, positions: np.ndarray, peak: _GrowingRegion) -> np.ndarray:
        owners = self._owner[self._windows.centre[positions]]
        return positions[(owners < 0) | (owners == peak.number)]

    def _features(self, box: _Box, margin: np.ndarray | float) -> np.ndarray:
        members = np.flatnonzero(self._windows.category == box.category)
        return members[box.reaches(self._windows.steps[members], margin)]

    def _close(self, peak: _GrowingRegion) -> None:
        """A peak's shoulders go on beyond where they can be told from nothing."""
        inside = self._features(peak.box, 0.0)
        self._owner[inside[self._owner[inside] < 0]] = peak.number
        shoulder = np.maximum(peak.width, 1)
        self.is_taken[self._features(peak.box, shoulder)] = True
        others = np.flatnonzero(self.is_open & (self._category == peak.box.category))
        places = self._places[others]
        width = self._windows.width[others]
        self.is_open[others[peak.box.reaches(places, shoulder + REACH * width)]] = False
        is_near = peak.box.reaches(places, shoulder + REACH * surround_width(width))
        self._has_own_surround[others[is_near]] = False

    def _top_and_body(
        self, evidence: WindowEvidence, peak: _GrowingRegion
    ) -> tuple[int, np.ndarray]:
        """The centre of the surely highest window, and the features down to a share of its height.

        Narrow windows win where the peak is clear, and wide ones where it is faint. Single features
        are left out of a wider peak, since the highest of those would owe its place to its noise.
        """
        width = self._windows.width
        inside = self._agreeing(evidence, peak)
        inside = self._outside_others(inside[peak.box.reaches(self._places[inside], 0.0)], peak)
        inside = inside[(width[inside] >= np.minimum(peak.width, 1)).all(1)]
        heights = evidence.height[inside] * self._gain[inside]
        top = inside[heights.argmax()]
        is_high = (heights >= _BODY_HEIGHT * heights.max()) & (width[inside] <= width[top]).all(1)
        places = self._places[inside[is_high]]
        low = np.minimum(places.min(0), self._places[top] - width[top])
        high = np.maximum(places.max(0), self._places[top] + width[top])
        body = self._features(peak.box._replace(low=low, high=high), 0.0)
        return int(self._windows.centre[top]), body
