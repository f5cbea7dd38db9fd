"""What the targets share whose densities have the missing cells integrated out."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from bayes_stpca._arrays import Array
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.draws import Draws
from bayes_stpca.targets.base import Job, Target, batches, split
from bayes_stpca.targets.charts.coordinates import ChartedScores, Point


class Completed(NamedTuple):
    """What was integrated out at one point."""

    loadings: np.ndarray  # (k, d)
    cells: np.ndarray  # (M,) less their features' offsets.
    variables: dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class MarginalTarget(ChartedScores, Target):  # type: ignore[override]
    """The posterior given the observed cells alone."""

    observations: Observations

    @abstractmethod
    def complete(self, point: Point, rng: np.random.Generator | None) -> Completed:
        """A draw given one point; without `rng`, the mean."""

    def centre(self, mode: np.ndarray) -> Draws:
        return next(self._run(mode[None], None))

    def jobs(self, points: np.ndarray) -> list[Job]:
        return [Job(at, partial(self._run, points[at])) for at in split(np.arange(len(points)))]

    def _run(self, points: np.ndarray, rng: np.random.Generator | None) -> Iterator[Draws]:
        observations = self.observations
        points = points.astype(float, copy=False)
        offsets = observations.offset[np.nonzero(observations.is_missing)[1]]
        for part in batches(len(points), observations.values.size):
            each = [self.complete(self.coordinates.unpack(x), rng) for x in points[part]]
            loadings = np.array([one.loadings for one in each])
            draws = self.draws(self.coordinates.unpack(points[part]), loadings, rng)
            variables = {
                name: np.array([o.variables[name] for o in each]) for name in each[0].variables
            }
            cells = offsets + np.array([one.cells for one in each])
            yield draws._replace(variables={**draws.variables, **variables}, cells=cells)


def white(rng: np.random.Generator | None, shape: tuple[int, ...]) -> Array:
    """Standard normals; without `rng`, their mean."""
    return np.zeros(shape) if rng is None else rng.standard_normal(shape)
