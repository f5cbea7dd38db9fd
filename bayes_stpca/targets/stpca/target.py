"""StPCA's fast density."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from bayes_stpca._arrays import Array
from bayes_stpca._errors import InputError
from bayes_stpca._progress import Progress
from bayes_stpca.models.draws import Draws
from bayes_stpca.models.levels import Level
from bayes_stpca.models.scales import Whitening
from bayes_stpca.solvers.base import Variances
from bayes_stpca.solvers.table import FormsTable, stacked
from bayes_stpca.targets.base import (
    FAR_EXCURSION,
    Density,
    Job,
    Review,
    Target,
    Targets,
)
from bayes_stpca.targets.charts.chart import orthonormal
from bayes_stpca.targets.charts.coordinates import ChartedScores, Coordinates, chart_around
from bayes_stpca.targets.search.modes import Pilot, Share
from bayes_stpca.targets.stpca import direct
from bayes_stpca.targets.stpca.completion import LoadingSampler
from bayes_stpca.targets.stpca.likelihood import Problem, log_likelihood, principal, taus, variances
from bayes_stpca.targets.stpca.pilot import find_modes, pilot_from
from bayes_stpca.targets.stpca.strict import StrictDensity
from bayes_stpca.targets.stpca.tabulation import Tabulation, Visits

_LEAST_SHARED_SD = 0.03
_STACKED_ROWS = 120  # Up to these, one batch of levels is quicker to compile, and as quick to run.
_SAME_SPAN = 0.7  # The cosine of the largest angle between the pilot's scores and the mode's.
_SAME_SCALES = 2.0  # On the log scale.
Collapsed = TypeVar("Collapsed", bound="CollapsedTarget")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CollapsedDensity:
    """The joint density of the data, the scores and the hyper-parameters.

    The source of the forms is a list with an entry for each level; or, if several tables are small
    enough to pad to one size, their stack. The three arrays after it have a first axis by level.
    """

    coordinates: Coordinates
    source: list[FormsTable | direct.Direct] | FormsTable
    gram: Array  # XXᵀ in the basis.
    squares: Array  # X's, for each weight.
    size: Array  # n and d.
    nugget_ratio: Array
    levels: tuple[Level, ...] = field(metadata={"static": True})
    shapes: tuple[tuple[int, ...], ...] = field(metadata={"static": True})  # Positions, by level.
    smooth: bool = field(metadata={"static": True})

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.with_penalty(x)[0]

    def with_penalty(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The log density, and the part of it that was taken off for leaving the table."""
        point = self.coordinates.unpack(x, jnp)
        s, directions, _ = principal(point, jnp)
        weights = point.weighted.weights
        fixed = jax.lax.stop_gradient(directions)  # One product gives the value and the gradient.

        def of_level(
            source: FormsTable | direct.Direct,
            gram: Array,
            squares: Array,
            size: Array,
            v: Variances,
            shape: Array,
        ) -> tuple[jax.Array, jax.Array]:
            forms = source.forms(shape, taus(v, s, self.smooth, jnp), directions, weights)
            unexplained = weights @ squares - jnp.sum((2 * directions - fixed) * (gram @ fixed))
            likelihood = log_likelihood(v, s, forms, unexplained, size, jnp)[0]
            return likelihood - size[1] * point.weighted.logdet / 2 - forms.outside, forms.outside

        each = [
            (variances(point.values, level, self.nugget_ratio), jnp.array([x[i] for i in shape]))
            for level, shape in zip(self.levels, self.shapes, strict=True)
        ]
        if isinstance(self.source, list):
            terms = [
                of_level(source, self.gram[i], self.squares[i], self.size[i], *each[i])
                for i, source in enumerate(self.source)
            ]
            likelihood, penalty = jnp.array(terms).sum(0)
        else:
            data = self.source, self.gram, self.squares, self.size
            batch = jax.tree.map(lambda *arrays: jnp.stack(arrays), *each)
            likelihood, penalty = map(jnp.sum, jax.vmap(of_level)(*data, *batch))  # type: ignore[arg-type]
        return likelihood + self.coordinates.log_prior(point), penalty


def collapsed_targets(problem: Problem, progress: Progress) -> Targets:
    """Search for the modes, and tabulate around each."""
    block = problem.blocks[0]
    if len(block.shape) > direct.MAX_TABULATED and not direct.can_serve(block, direct.MAX_SIDE):
        raise InputError(
            f"With by, or more than {direct.MAX_SIDE:,} features, at most {direct.MAX_TABULATED} "
            f"of the kernel's shape parameters can be free, not {len(block.shape)}: fix some."
        )
    modes = find_modes(problem, progress)
    targets = (_around(pilot, share, problem, progress) for pilot, share in modes.shares())
    return Targets([*targets], modes.names, modes.problems)


def _around(pilot: Pilot, share: Share, problem: Problem, progress: Progress) -> "CollapsedTarget":
    charted = chart_around(problem.model, problem.observations, problem.parameters, pilot, share)
    return with_tables(untabulated(CollapsedTarget(*charted, problem)), pilot, progress)


def untabulated(target: Collapsed) -> Collapsed:
    """With each block's data, which is enough to draw loadings."""
    rows = target.frame.project(target.problem.observations.rows)
    scales = target.coordinates.scales
    bare = (
        Tabulation(block, rows[:, block.positions], scales.lift if scales else None, target.weak)
        for block in target.problem.blocks
    )
    return replace(target, tabulations=tuple(bare))


def with_tables(target: Collapsed, pilot: Pilot, progress: Progress) -> Collapsed:
    """With first tables around the pilot, unless the direct formula is cheaper."""
    bare = target.tabulations
    if direct.is_cheaper(bare[0].block, len(bare[0].rows)):
        return target
    visits = target.visits_near(target.start)
    # Blocks that take turns creep along the ridge between their shapes and the scores.
    sd = pilot.sd.clip(_LEAST_SHARED_SD) if len(bare) > 1 else pilot.sd
    return replace(target, tabulations=tuple(t.around(visits, sd, progress) for t in bare))


@dataclass(frozen=True, eq=False)
class CollapsedTarget(ChartedScores, Target):  # type: ignore[override]
    """The posterior with the loadings integrated out."""

    problem: Problem
    tabulations: tuple[Tabulation, ...] = ()  # One for each block.
    most_stacked_rows: int = field(default=_STACKED_ROWS, kw_only=True)

    @cached_property
    def density(self) -> CollapsedDensity:  # type: ignore[override]
        blocks = self.problem.blocks
        n = len(self.frame.basis)
        data = [
            (t.rows @ t.rows.T, self.squares(t.rows), np.array([n, t.rows.shape[1]], dtype=float))
            for t in self.tabulations
        ]
        gram, squares, size = map(np.stack, zip(*data, strict=True))
        tables = [t.table for t in self.tabulations if t.table]
        is_stacked = len(tables) > 1 and n <= self.most_stacked_rows
        density = CollapsedDensity(
            self.coordinates,
            stacked(tables) if is_stacked else [*tables] or [self._direct()],
            gram,
            squares,
            size,
            nugget_ratio=blocks[0].nugget_ratio,
            levels=tuple(block.level for block in blocks),
            shapes=tuple(tuple(block.shape.tolist()) for block in blocks),
            smooth=blocks[0].smooth,
        )
        return jax.device_put(density)

    def _direct(self) -> direct.Direct:
        block = self.problem.blocks[0]
        rows = self.tabulations[0].rows
        return direct.Direct.of(block, rows, self.by_sample(rows), self.guess)

    def visits(self, points: np.ndarray) -> Visits:
        """What the tables are asked at (S, D) points."""
        point = self.coordinates.unpack(points.astype(float, copy=False))
        return Visits(point.scalars, *principal(point)[:2], point.weighted.weights)

    def visits_near(self, point: np.ndarray) -> Visits:
        """The same for likely scores around a point, at its hyper-parameters."""
        rng = np.random.default_rng(0)
        h = len(self.parameters)
        points = point + self.scale * rng.standard_normal((64, len(point)))
        points = np.array([self.randomise(each, rng) for each in points])
        points[:, :h] = point[:h]
        return self.visits(points)

    def follow(self, point: np.ndarray, progress: Progress) -> Target | None:
        visits = self.visits_near(point)
        moved = tuple(t.follow(visits, progress) for t in self.tabulations)
        return None if moved == self.tabulations else replace(self, tabulations=moved)

    def excursion(self, point: np.ndarray) -> float:
        """The largest |log w|. A table's errors, and rounding, are multiplied by the weights w."""
        scales = self.coordinates.scales
        if scales is None:
            return 0.0
        with np.errstate(all="ignore"):
            shifts = np.abs(self.coordinates.log_scales(point) - scales.pilot)
        return float(np.nan_to_num(shifts, nan=np.inf).max())

    def restarted(self, point: np.ndarray, progress: Progress) -> Target | None:
        reached = self.coordinates.unpack(point)
        share = self.coordinates.share
        anchors = self.frame.anchors
        cosines = np.linalg.svd(orthonormal(reached.scores)[:anchors], compute_uv=False)
        excursion = self.excursion(point)
        is_near = cosines.min(initial=1) > _SAME_SPAN and excursion < _SAME_SCALES
        # Rival modes have divided the space between them, so only a failing table moves one.
        if is_near or (share.is_used.sum() > 1 and excursion < FAR_EXCURSION):
            return None
        draws = self.draws(reached._replace(scores=reached.scores[None]), np.zeros(1), None)
        whitening = self.frame.whitening
        if whitening and reached.log_scales is not None:
            values = {name: float(reached.values[name]) for name in whitening.values}
            scales = np.exp(reached.log_scales)
            whitening = Whitening.of(whitening.design, scales, values)._replace(sd=whitening.sd)
        pilot = pilot_from(self.problem, reached.scalars, draws.scores[0], whitening, progress)
        target = _around(pilot, share.moved(self.frame, pilot.frame), self.problem, progress)
        return target.anchored() if self.anchors > anchors else target

    def narrowed(self, mode: np.ndarray, sd: np.ndarray, progress: Progress) -> Target:
        visits = self.visits_near(mode)
        narrower = tuple(t.narrowed(visits, sd, progress) for t in self.tabulations)
        return self if narrower == self.tabulations else replace(self, tabulations=narrower)

    def review(self, points: np.ndarray, progress: Progress) -> Review:
        visits = self.visits(points)
        errors, better = zip(*(t.review(visits, progress) for t in self.tabulations), strict=True)
        # The blocks' errors are independent, and each is already the worst of its probes.
        error = max(errors) if len(errors) == 1 else max(*errors, float(np.linalg.norm(errors)))
        return Review(
            error, None if better == self.tabulations else replace(self, tabulations=better)
        )

    def strict_density(self) -> Density:
        first = self.tabulations[0]
        block = self.problem.blocks[0]
        if not self._has_edge:
            return self.density
        if not direct.applies(block, direct.MAX_SIDE):
            return StrictDensity(self.density, None)
        plain = replace(self.density, source=[self._direct()])
        return (
            plain if direct.is_quick(block, len(first.rows)) else StrictDensity(self.density, plain)
        )

    def audit(self, points: np.ndarray) -> Review:
        block = self.problem.blocks[0]
        visits = self.visits(points)
        if not self._has_edge or direct.is_quick(block, len(self.tabulations[0].rows)):
            return Review(0.0)
        is_cut = any(t.is_near_edge(visits) for t in self.tabulations)
        problem = (
            "The points reach the edge of the likelihood's table, beyond which log_density is "
            "minus infinity, so a tail may be cut off: fix the kernel's shape, or use nuts."
        )
        error = float(np.linalg.norm([t.error_within(visits) for t in self.tabulations]))
        if is_cut and not direct.applies(block, direct.MAX_SIDE):
            return Review(error, problems=(problem,))
        return Review(error)

    @property
    def _has_edge(self) -> bool:
        """Whether the density reads a table. White noise alone has nothing to look up."""
        first = self.tabulations[0]
        return first.table is not None and bool(first.block.k or first.block.smooth)

    def centre(self, mode: np.ndarray) -> Draws:
        return LoadingSampler(self, self.tabulations, mode[None]).means()

    def jobs(self, points: np.ndarray) -> list[Job]:
        return LoadingSampler(self, self.tabulations, points).jobs()
