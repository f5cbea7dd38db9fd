"""StPCA on large data with missing cells, for a sampler that draws the cells in turn.

Each completion of the data needs a table of its own. One over τ alone takes a moment, and one over
the kernel's shape does not, so the shape is held where stochastic EM leaves it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.special

from bayes_stpca._progress import Progress
from bayes_stpca._runtime import generator
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.draws import Draws
from bayes_stpca.models.noise import Covariance
from bayes_stpca.models.scales import NOISE_SCALE
from bayes_stpca.targets.base import Augmented, Job, Target, Targets
from bayes_stpca.targets.cells.conditional import GapNoise
from bayes_stpca.targets.charts.coordinates import chart_around
from bayes_stpca.targets.search.modes import MIN_MASS, Modes
from bayes_stpca.targets.stpca.likelihood import Problem
from bayes_stpca.targets.stpca.pilot import find_modes
from bayes_stpca.targets.stpca.target import CollapsedTarget, untabulated, with_tables

_ROUNDS, _SWEEPS = 3, 5  # Of stochastic EM, and of the cells and loadings within each.


@dataclass(frozen=True, eq=False)
class AugmentedTarget(CollapsedTarget, Augmented):  # type: ignore[override]
    """The posterior given one completion of the data."""

    gaps: GapNoise | None = None

    @property
    def cells(self) -> np.ndarray:
        return self.problem.observations.values[self.problem.observations.is_missing]

    def given(self, cells: np.ndarray, *, tabulated: bool = True) -> "AugmentedTarget":
        observations = self.problem.observations.completed(cells)
        rows = self.frame.project(observations.rows)
        return replace(
            self,
            problem=replace(self.problem, observations=observations),
            tabulations=tuple(
                t.of_rows(rows[:, t.block.positions], tabulated=tabulated) for t in self.tabulations
            ),
        )

    def redraw(self, point: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        assert self.gaps is not None
        draws = next(self.jobs(point[None])[0].run(rng))
        observations = self.problem.observations
        design = observations.design
        noise = self._noise(draws)
        scales = draws.variables.get(NOISE_SCALE.name, np.ones((1, len(design.data))))[0]
        residuals = design.to_samples(observations.rows - draws.scores[0] @ draws.loadings[0])
        if design.center:
            weights, covariance = design.regression(scales)
            errors = noise.draw(rng, (len(weights), residuals.shape[1]))
            coefficients = weights @ residuals + np.linalg.cholesky(covariance) @ errors
            residuals = residuals - design.columns @ coefficients
        return self.cells + self.gaps.steps(residuals, noise, scales, rng)

    def restarted(self, point: np.ndarray, progress: Progress) -> None:
        """The completion goes with the pilot, so the two stay together."""

    def factorised(self) -> "AugmentedTarget":
        """With the gaps' noise factorised at the start."""
        observations = self.problem.observations
        noise = self._noise(self.centre(self.start))
        gaps = GapNoise.of(observations.is_missing, noise, observations.sites.category)
        return replace(self, gaps=gaps)

    def centre(self, mode: np.ndarray) -> Draws:
        return self._with_cells(super().centre(mode))

    def jobs(self, points: np.ndarray) -> list[Job]:
        def run(job: Job, rng: np.random.Generator) -> Iterator[Draws]:
            return map(self._with_cells, job.run(rng))

        return [Job(job.indices, partial(run, job)) for job in super().jobs(points)]

    def _with_cells(self, draws: Draws) -> Draws:
        cells = self.cells
        return draws._replace(cells=np.broadcast_to(cells, (len(draws.scores), len(cells))))

    def _noise(self, draw: Draws) -> Covariance:
        values = {name: float(np.ravel(value)[0]) for name, value in draw.values.items()}
        features = self.problem.observations.features
        return self.problem.model.noise.covariance(values, features, draw.solvers)


def stochastic_em(
    problem: Problem, progress: Progress
) -> tuple[dict[str, float], Observations, tuple[str, ...]]:
    """The free shape parameters' estimates, a likely completion, and the search's problems.

    The cells are drawn and not optimised, as their joint mode would leave too little noise.
    """
    rng = generator(0, "stochastic EM")
    gaps = None
    for _ in range(_ROUNDS):
        target = _heaviest(problem, find_modes(problem, progress))
        progress.stage("Drawing the missing cells")
        target = target.factorised() if gaps is None else replace(target, gaps=gaps)
        for _ in range(_SWEEPS):
            cells = target.redraw(target.randomise(target.start, rng), rng)
            target = target.given(cells, tabulated=False)
        problem = target.problem
        gaps = target.gaps
    modes = find_modes(problem, progress)
    names = problem.parameters.names
    values = problem.parameters.values(modes.pilots[0].x)
    shapes = {names[i]: float(values[names[i]]) for block in problem.blocks for i in block.shape}
    return shapes, problem.observations, _problems(modes)


def augmented_targets(problem: Problem, progress: Progress) -> Targets:
    """For a model whose shapes are fixed, and a likely completion."""
    modes = find_modes(problem, progress)
    progress.stage("Factorising the noise in the gaps")
    target: Target = with_tables(_heaviest(problem, modes).factorised(), modes.pilots[0], progress)
    return Targets([target], modes.names[:1], _problems(modes))


def _heaviest(problem: Problem, modes: Modes) -> AugmentedTarget:
    ((pilot, share),) = modes._replace(pilots=modes.pilots[:1]).shares()
    charted = chart_around(problem.model, problem.observations, problem.parameters, pilot, share)
    return untabulated(AugmentedTarget(*charted, problem))


def _problems(modes: Modes) -> tuple[str, ...]:
    if scipy.special.softmax([pilot.log_mass for pilot in modes.pilots])[0] > 1 - MIN_MASS:
        return modes.problems
    return (
        f"The posterior has several modes, such as {modes.names[0]} and {modes.names[1]}, and with "
        "so many missing cells only the first can be sampled: use another number of components, "
        "or narrower priors.",
    )
