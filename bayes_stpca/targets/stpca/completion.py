"""Completing points of StPCA's collapsed posterior by exact draws of the loadings."""

from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np

from bayes_stpca.models.draws import Draws
from bayes_stpca.solvers.base import Smoother, Solver
from bayes_stpca.solvers.sharing import group_shapes
from bayes_stpca.solvers.subspace import SubspaceDraws, poles
from bayes_stpca.targets.base import Job, batches, split
from bayes_stpca.targets.charts.coordinates import ChartedScores, Point
from bayes_stpca.targets.stpca.likelihood import principal
from bayes_stpca.targets.stpca.tabulation import Tabulation

# Projecting pays where there are this many loadings to draw, and features, for each coordinate.
_LOADINGS_PER_COORDINATE = 3
_FEATURES_PER_COORDINATE = 4
_MOST_SUBSPACE_NUMBERS = 2.5e7


class LoadingSampler:
    """The work for (S, D) points. Draws with nearly the same shape share its factorisation."""

    def __init__(
        self, chart: ChartedScores, tabulations: Sequence[Tabulation], points: np.ndarray
    ) -> None:
        self._chart = chart
        self._points = points
        self._blocks = [tabulation.block for tabulation in tabulations]
        self._rows = [tabulation.rows for tabulation in tabulations]
        self._k = self._blocks[0].k
        self._d = sum(rows.shape[1] for rows in self._rows)
        groups, self._shapes = zip(
            *(group_shapes(points[:, block.shape]) for block in self._blocks), strict=True
        )
        self._groups = np.array(groups)  # (level, S)
        # A job has one group of the first block, which it alone holds, and any of the others'.
        self._shared = cache(self._factorise)

    def means(self) -> Draws:
        """The conditional means, of a few points."""
        return next(self._run(np.arange(len(self._points)), None))

    def jobs(self) -> list[Job]:
        """One or more for each shape."""
        order = np.argsort(self._groups[0], kind="stable")
        jobs = []
        for group in np.split(order, np.cumsum(np.bincount(self._groups[0]))[:-1]):
            if self._is_worth_projecting(group):
                jobs.append(Job(group, partial(self._run, group), partial(self._abridge, group)))
            else:
                jobs += [Job(part, partial(self._run, part)) for part in split(group)]
        return jobs

    def _abridge(self, group: np.ndarray, is_wanted: np.ndarray) -> list[Job]:
        jobs = []
        others = np.flatnonzero(~is_wanted)
        if self._is_worth_projecting(group[others]):
            jobs.append(Job(others, partial(self._project, group[others])))
        drawn = np.flatnonzero(is_wanted) if jobs else np.arange(len(group))
        parts = split(drawn) if drawn.size else []
        return jobs + [Job(part, partial(self._run, group[part])) for part in parts]

    def _is_worth_projecting(self, part: np.ndarray) -> bool:
        """It serves one level with white noise."""
        (block, *others), n = self._blocks, len(self._rows[0])
        most = min(
            len(part) * self._k / _LOADINGS_PER_COORDINATE,
            self._d / _FEATURES_PER_COORDINATE,
            _MOST_SUBSPACE_NUMBERS / self._d,
        )
        if others or block.smooth or most < 2 * n:
            return False
        point = self._unpack(part)
        taus = block.variances(point.scalars).tau(principal(point)[0])
        return bool(taus.min() > 0 and (len(poles(taus)) + 1) * n <= most)

    def _project(self, part: np.ndarray, rng: np.random.Generator) -> Iterator[Draws]:
        (block,) = self._blocks
        solver = block.solver(self._shapes[0][self._groups[0, part[0]]])
        if not solver.has_diagonals:
            yield from self._run(part, rng)
            return
        point = self._unpack(part)
        s, directions, axes = principal(point)
        weights = directions[..., : self._k].mT
        projection, columns = SubspaceDraws.drawn(
            solver, self._rows[0], weights, s, block.variances(point.scalars), rng
        )
        yield self._chart.draws(point, axes @ columns, rng)._replace(projection=projection)

    def _run(self, part: np.ndarray, rng: np.random.Generator | None) -> Iterator[Draws]:
        of_first = cache(self._factorise)
        for batch in batches(len(part), max(self._k * self._d, self._points.shape[1])):
            factors = [
                [(self._shared if i else of_first)(i, group) for group in row]
                for i, row in enumerate(self._groups[:, part[batch]].tolist())
            ]
            yield self._draw(self._unpack(part[batch]), factors, rng)

    def _draw(
        self,
        point: Point,
        factors: list[list[tuple[Solver, Smoother]]],
        rng: np.random.Generator | None,
    ) -> Draws:
        """`factors` are by block and draw."""
        k = self._k
        s, directions, axes = principal(point)
        columns = np.empty((len(s), k, self._d))
        for block, by_draw in zip(self._blocks, factors, strict=True):
            if not k:
                break
            for pair in dict.fromkeys(by_draw):
                at = np.flatnonzero([other is pair for other in by_draw])
                weights = directions[at, :, :k].mT.reshape(len(at) * k, -1)
                v = block.variances(np.repeat(point.scalars[at], k, axis=0))
                drawn = pair[1](weights, s[at].reshape(-1, 1), v, rng).reshape(len(at), k, -1)
                if drawn.shape == columns.shape:  # One block and one shape: spare the copy.
                    columns = drawn
                else:
                    features = np.arange(self._d)[block.positions]
                    columns[np.ix_(at, np.arange(k), features)] = drawn
        solvers = [[solver for solver, _ in by_draw] for by_draw in factors]
        return self._chart.draws(point, axes @ columns, rng)._replace(solvers=solvers)

    def _factorise(self, level: int, group: int) -> tuple[Solver, Smoother]:
        solver = self._blocks[level].solver(self._shapes[level][group])
        return solver, solver.smoother(self._rows[level])

    def _unpack(self, part: np.ndarray) -> Point:
        return self._chart.coordinates.unpack(self._points[part].astype(float, copy=False))
