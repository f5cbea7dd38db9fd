"""Sampling each mode apart, and drawing from the modes in proportion to their evidence."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayes_stpca._progress import Progress
from bayes_stpca.inference.geometry import Preconditioned
from bayes_stpca.inference.marginal_likelihood.integration import integrate_run, total
from bayes_stpca.inference.sampling.sampler import Run, Settings
from bayes_stpca.results.evidence import Evidence
from bayes_stpca.targets.base import Job, Target
from bayes_stpca.targets.search.modes import MIN_MASS

_RIVAL_DRAWS = 250  # A chain. They serve to weigh a mode, and more follow if it is heavy.
_MAX_WEIGHT_ERROR = 0.05
_STUCK_R_HAT = 1.1
_ROUGH_ERROR = 0.3  # Nats, for stuck chains or a bridge with little overlap.


class Weights(NamedTuple):
    """Each mode's share of the posterior."""

    names: Sequence[str]
    values: np.ndarray
    is_sure: bool = True

    def __str__(self) -> str:
        return "; ".join(f"{n} holds {w:.1%}" for n, w in zip(self.names, self.values, strict=True))

    @property
    def notes(self) -> list[str]:
        """A mean may lie between modes, where there is no mass."""
        note = (
            f"The posterior has {len(self.names)} modes, and the draws come from each in "
            f"proportion: {self}. A mean blends them, so look at the draws."
        )
        return [note] if self.is_sure and self.values.max() < 1 - MIN_MASS else []

    @property
    def problems(self) -> list[str]:
        """Doubt about the shares."""
        problem = (
            f"The posterior has {len(self.names)} modes whose weights are uncertain. As drawn, "
            f"{self}. Take more draws, or use another number of components or narrower priors."
        )
        return [] if self.is_sure else [problem]

    def choose(self, shape: int | tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """A mode for each draw, in random order and as near to the weights as can be."""
        if len(self.values) == 1:
            return np.zeros(shape, dtype=int)
        count = int(np.prod(shape))
        chosen = np.searchsorted(self.values.cumsum()[:-1], (np.arange(count) + 0.5) / count)
        return rng.permutation(chosen).reshape(shape)


class Mixture:
    """One run of NUTS for each mode."""

    def __init__(
        self,
        modes: list[Preconditioned],
        settings: Settings,
        length: int,
        rng: np.random.Generator,
        progress: Progress,
    ) -> None:
        self.runs = [Run(mode, settings, rng, progress) for mode in modes]
        self.shape = (settings.chains, length)
        self._rng = rng
        self._progress = progress
        for i, run in enumerate(self.runs):
            run.start(min(length, _RIVAL_DRAWS) if i else length)

    def extend(self) -> None:
        """Double the draws."""
        self.shape = self.shape[0], 2 * self.shape[1]
        for run in self.runs:
            run.extend(min(run.length, self.shape[1] - run.length))

    def integrate(self, method: str) -> list[Evidence]:
        """Each mode's part of the evidence."""
        self._progress.stage("Weighing the modes")
        return [integrate_run(run, method, self._rng, self._progress) for run in self.runs]

    def weigh(self, names: Sequence[str]) -> tuple[Weights, Evidence | None]:
        """The modes' weights, and the evidence if weighing them gave it soundly."""
        if len(self.runs) == 1:
            return Weights(names, np.ones(1)), None
        for method in ("bridge", "auto"):  # SMC is dear, and a light mode's weight may be rough.
            parts = self.integrate(method)
            whole = total(parts)
            count = len(parts)
            if not np.isfinite(whole.log_evidence):
                return Weights(names, np.full(count, 1 / count), is_sure=False), None
            weights = np.exp([part.log_evidence - whole.log_evidence for part in parts])
            is_rough = [
                not (part.reliable and run.mixing().figures["r_hat"] <= _STUCK_R_HAT)
                for part, run in zip(parts, self.runs, strict=True)
            ]
            errors = np.hypot([part.error for part in parts], _ROUGH_ERROR * np.array(is_rough))
            moved = np.linalg.norm(weights[:, None] * (np.eye(count) - weights) * errors, axis=1)
            if moved.max() <= _MAX_WEIGHT_ERROR or whole.reliable:
                break
        is_sure = bool(moved.max() <= _MAX_WEIGHT_ERROR)
        return Weights(names, weights, is_sure), whole if whole.reliable else None

    def draw(self, weights: Weights) -> tuple[list[Run], list[Job], dict[str, np.ndarray]]:
        """The runs that are drawn from, the work that completes the draws, and the statistics."""
        if len(self.runs) == 1:  # Selecting would copy the points, which can be very many.
            (run,) = self.runs
            return self.runs, run.chains.jobs(run.flat_points), run.statistics()
        chosen = weights.choose(self.shape, self._rng)
        jobs = []
        statistics = {
            name: np.empty(self.shape, v.dtype) for name, v in self.runs[0].statistics().items()
        }
        for mode in np.unique(chosen):
            run = self.runs[mode]
            is_own = chosen == mode
            run.extend(is_own.sum(1).max() - run.length)
            taken = np.nonzero(is_own)[0], is_own.cumsum(1)[is_own] - 1  # Each chain's, in order.
            jobs += placed_jobs(run.chains.target, run.points[taken], np.flatnonzero(is_own))
            for name, values in run.statistics().items():
                statistics[name][is_own] = values[taken]
        return [self.runs[mode] for mode in np.unique(chosen)], jobs, statistics


def placed_jobs(target: Target, points: np.ndarray, places: np.ndarray) -> list[Job]:
    """The work that completes (S, D) points, which go to these places among all the draws."""
    return [job.placed(places) for job in target.jobs(points)]
