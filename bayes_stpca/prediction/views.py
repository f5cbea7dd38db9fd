"""The ways of looking at the samples, in each of which a linear rule is tried."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.linalg

from bayes_stpca.data.transformation import Transformation, choose_knee
from bayes_stpca.data.windows import Windows
from bayes_stpca.prediction import linear
from bayes_stpca.prediction.filters import Filters, SomeWindows

WINDOW_COUNTS = (3, 10, 30, 100)
NEIGHBOURS = 30
_CONSTANT = 1e-10  # A column whose sd is a smaller share of its size varies only by rounding.


class Inputs(NamedTuple):
    """All that the predictor reads of m samples."""

    values: np.ndarray  # (m, d) as measured.
    scores: np.ndarray  # (m, k) under a model. With k = 0 there is no view of them.
    adjusted: np.ndarray  # (m, p) the centred columns of what is adjusted for.


@dataclass(frozen=True, eq=False)
class View:
    """Columns made from the samples: transformed, filtered, centred and scaled, in that order."""

    name: str
    transformation: Transformation | None  # None for the view of the scores.
    filter: Callable[[np.ndarray], np.ndarray] | None = None
    standardised: bool = False
    centre: np.ndarray | float = 0.0
    factor: np.ndarray | float = 1.0
    # (folds, w) the columns that each inner fold may use, and last those for all the samples.
    # None if all of them may use every column.
    chosen: np.ndarray | None = None

    @property
    def is_of_scores(self) -> bool:
        """Whether the columns are a model's scores, and not made from the values."""
        return self.transformation is None

    def columns(self, samples: Inputs) -> np.ndarray:
        """The samples' (m, columns) values in this view."""
        if self.transformation is None:
            columns = samples.scores
        else:
            columns = self.transformation.forward(samples.values)
        if self.filter is not None:
            columns = self.filter(columns)
        columns = columns - self.centre
        columns *= self.factor
        return columns

    def fitted(self, training: Inputs) -> tuple["View", np.ndarray]:
        """This view with the training samples' centre and scale, and their columns in it."""
        columns = self.columns(training)
        centre, factor = _rescale(columns, training.adjusted, self.standardised)
        return replace(self, centre=centre, factor=factor), columns


def views_of(
    training: Inputs, filters: Filters, design: np.ndarray, subsets: list[np.ndarray]
) -> list[View]:
    """Those that the samples allow, not yet fitted.

    The windows that go best with the (n, ·) `design` are chosen anew among each of the `subsets` of
    the samples, as the held-out samples would flatter a choice that they had a part in.
    """
    measured = Transformation()
    asinh = Transformation("asinh", choose_knee(training.values))
    views = [
        View("measured", measured),
        View("standardised", measured, standardised=True),
        View("transformed", asinh, standardised=True),
    ]
    for width, slopes in filters.slopes.items():
        views.append(View(f"slope over {width} steps", measured, slopes))
    if filters.slopes:
        narrowest = filters.slopes[min(filters.slopes)]
        views.append(View("transformed slope", asinh, narrowest, standardised=True))
    if training.scores.shape[1]:
        views.append(View("scores", None, standardised=True))

    windows = filters.windows
    transformed = training._replace(values=asinh.forward(training.values))
    best = _best_windows(windows, transformed, design, subsets)
    for count in WINDOW_COUNTS:
        if count < len(windows):
            views.append(_of_windows(f"{count} windows", asinh, windows, best[:, :count]))
    if filters.slopes and training.values.shape[1] > NEIGHBOURS:
        # A marker adds to a background that varies, and the features around it show that.
        centres = windows.centre[_best_windows(windows, training, design, subsets)[:, 0]]
        nearest = np.array([_nearest(windows, centre) for centre in centres])
        views.append(_of_windows("neighbourhood", measured, windows, nearest))
    return views


def _of_windows(
    name: str, transformation: Transformation, windows: Windows, by_subset: np.ndarray
) -> View:
    """The view in which each subset of the samples has its own row of windows' positions."""
    positions, chosen = np.unique(by_subset, return_inverse=True)
    some = SomeWindows(windows, positions)
    return View(name, transformation, some, True, chosen=chosen.reshape(by_subset.shape))


def _nearest(windows: Windows, feature: int) -> np.ndarray:
    """The positions of the features around one, which are also those of their own windows."""
    distances = np.linalg.norm(windows.steps - windows.steps[feature], axis=1)
    is_elsewhere = windows.category != windows.category[feature]
    return np.lexsort([distances, is_elsewhere])[:NEIGHBOURS]


def _best_windows(
    windows: Windows, training: Inputs, design: np.ndarray, subsets: list[np.ndarray]
) -> np.ndarray:
    """(subsets, w) positions of the windows that the design explains best, best first."""
    shares = []
    for block in windows.blocks(training.values):
        columns = block.copy()
        _rescale(columns, training.adjusted, is_standardised=True)
        shares.append([linear.explained(columns, design, training.adjusted, s) for s in subsets])
    return np.argsort(-np.hstack(shares), axis=1, kind="stable")[:, : max(WINDOW_COUNTS)]


def _rescale(
    columns: np.ndarray, adjusted: np.ndarray, is_standardised: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Centre and scale the columns in place, and give the centre and the factor.

    The sd of what the adjustment leaves becomes one: in each column, or else in the largest.
    """
    centre = columns.mean(0)
    columns -= centre
    squares = np.einsum("ij,ij->j", columns, columns)
    left = squares - ((scipy.linalg.orth(adjusted).T @ columns) ** 2).sum(0)
    sd = np.sqrt(left.clip(0) / len(columns))
    varies = (sd > _CONSTANT * np.abs(centre)) & (left > _CONSTANT * squares)
    factor = np.zeros(len(sd))
    if varies.any():
        factor[varies] = 1 / (sd[varies] if is_standardised else sd[varies].max())
    columns *= factor
    return centre, factor
