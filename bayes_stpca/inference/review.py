"""Rebuilding a likelihood's tables until they serve the points at which they are read."""

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from bayes_stpca._progress import Progress
from bayes_stpca.targets.base import TABLE_TOLERANCE

MAX_TABLES = 4


class Reviewable(Protocol):
    """A target, or several in common coordinates."""

    def review(
        self, points: np.ndarray, progress: Progress
    ) -> tuple[float, Self | None, Sequence[str]]:
        """The error in nats at these points, a version that should be better, and any problems."""


Subject = TypeVar("Subject", bound=Reviewable)


class Reviewed(NamedTuple, Generic[Subject]):
    """The last version, the points that it was reviewed at, and what that review said."""

    subject: Subject
    points: np.ndarray
    error: float
    problems: Sequence[str]


def reviewed(
    subject: Subject, points_of: Callable[[Subject], np.ndarray], progress: Progress
) -> Reviewed[Subject]:
    """Review and rebuild in turns. `points_of` gives (S, D) points, and may draw them afresh."""
    tables = 1
    while True:
        points = points_of(subject)
        error, better, problems = subject.review(points, progress)
        if better is None or error < TABLE_TOLERANCE or tables == MAX_TABLES:
            return Reviewed(subject, points, error, problems)
        subject = better
        tables += 1
