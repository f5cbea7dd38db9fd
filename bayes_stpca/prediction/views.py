"""The ways of looking at the samples, in each of which a linear rule is tried."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse

from bayes_stpca.data.transformation import Transformation, choose_knee
from bayes_stpca.prediction.filters import Filters

WINDOW_COUNTS = (3, 10, 30, 100)
_CONSTANT = 1e-10  # A column whose sd is a smaller share of its size varies only by rounding.


class Samples(NamedTuple):
    """All that the predictor reads of m samples."""

    values: np.ndarray  # (m, d) as measured.
    scores: np.ndarray  # (m, k) under a model. With k = 0 there is no view of them.
    adjusted: np.ndarray  # (m, p) the centred columns of what is adjusted for.


@dataclass(frozen=True, eq=False)
class View:
    """Columns made from the samples: transformed, filtered, centred and scaled, in that order.

    A view with `counts` stands for several. Each has only so many of the columns: those that go
    best with what is predicted.
    """

    name: str
    transformation: Transformation | None  # None for the view of the scores.
    filter: scipy.sparse.csr_array | None = None
    standardised: bool = False
    counts: tuple[int, ...] = ()
    centre: np.ndarray | float = 0.0
    factor: np.ndarray | float = 1.0

    def columns(self, samples: Samples) -> np.ndarray:
        """The samples' (m, columns) values in this view."""
        if self.transformation is None:
            columns = samples.scores
        else:
            columns = self.transformation.forward(samples.values)
        if self.filter is not None:
            columns = (self.filter @ columns.T).T
        columns = columns - self.centre
        columns *= self.factor
        return columns

    def fitted(self, training: Samples) -> tuple["View", np.ndarray]:
        """This view with the training samples' centre and scale, and their columns in it."""
        columns = self.columns(training)
        centre = columns.mean(0)
        columns -= centre
        squares = np.einsum("ij,ij->j", columns, columns)
        along = scipy.linalg.orth(training.adjusted).T @ columns
        left = squares - (along**2).sum(0)
        sd = np.sqrt(left.clip(0) / len(columns))
        varies = (sd > _CONSTANT * np.abs(centre)) & (left > _CONSTANT * squares)
        factor = np.zeros(len(sd))
        if varies.any():
            factor[varies] = 1 / (sd[varies] if self.standardised else sd[varies].max())
        columns *= factor
        return replace(self, centre=centre, factor=factor), columns

    def narrowed(self, name: str, kept: np.ndarray) -> "View":
        """A fitted view with a filter, cut down to the columns at these positions."""
        assert self.filter is not None
        centre = np.asarray(self.centre)[kept]
        factor = np.asarray(self.factor)[kept]
        return View(name, self.transformation, self.filter[kept], centre=centre, factor=factor)


def views_of(training: Samples, filters: Filters) -> list[View]:
    """Those that the samples allow, not yet fitted."""
    measured = Transformation()
    asinh = Transformation("asinh", choose_knee(training.values))
    views = [
        View("measured", measured),
        View("standardised", measured, standardised=True),
        View("transformed", asinh, standardised=True),
    ]
    if filters.slopes is not None:
        views.append(View("slope", measured, filters.slopes))
        views.append(View("transformed slope", asinh, filters.slopes, standardised=True))
    counts = tuple(count for count in WINDOW_COUNTS if count < filters.windows.shape[0])
    if counts:
        views.append(View("windows", asinh, filters.windows, standardised=True, counts=counts))
    if training.scores.shape[1]:
        views.append(View("scores", None, standardised=True))
    return views
