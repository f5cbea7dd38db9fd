"""Which density serves StPCA when cells are missing."""

from dataclasses import dataclass, field

import jax
import numpy as np

from bayes_stpca._arrays import Array, Namespace
from bayes_stpca._errors import InputError
from bayes_stpca._progress import Progress
from bayes_stpca.models.levels import Level
from bayes_stpca.models.parts import Values
from bayes_stpca.targets.base import MAX_COST, TOO_COSTLY, Target, Targets
from bayes_stpca.targets.cells import dense
from bayes_stpca.targets.cells.by_feature import ByFeatureTarget
from bayes_stpca.targets.charts.coordinates import chart_around
from bayes_stpca.targets.stpca.direct import is_independent
from bayes_stpca.targets.stpca.likelihood import Problem, variances
from bayes_stpca.targets.stpca.pilot import find_modes


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _IndependentLoadings:
    """PPCA's `FeaturePrior`."""

    membership: Array  # (levels, d)
    nugget_ratio: Array
    levels: tuple[Level, ...] = field(metadata={"static": True})

    @classmethod
    def of(cls, problem: Problem) -> "_IndependentLoadings":
        membership = np.zeros((len(problem.blocks), len(problem.observations.scale)))
        for row, block in zip(membership, problem.blocks, strict=True):
            row[block.positions] = 1.0
        levels = tuple(block.level for block in problem.blocks)
        return cls(membership, problem.blocks[0].nugget_ratio, levels)

    def variances(self, values: Values, xp: Namespace) -> tuple[Array, Array]:
        each = [variances(values, level, self.nugget_ratio) for level in self.levels]
        signal, noise = xp.array([(v.signal + v.nugget, v.noise) for v in each]).T @ self.membership
        return signal, noise

    def mixed(self, log_ratios: Array, values: Values, xp: Namespace) -> tuple[Array, Array]:
        return log_ratios, xp.full(log_ratios.shape, xp.inf)

    def variables(self, probability: np.ndarray) -> dict[str, np.ndarray]:
        return {}


def marginal_cost(problem: Problem) -> float:
    """The dense operations in a density of the observed cells; none if the features part."""
    return 0.0 if all(map(is_independent, problem.blocks)) else dense.cost(problem)


def marginal_targets(problem: Problem, progress: Progress) -> Targets:
    """The modes are searched for on roughly filled data, and then found on the observed cells."""
    problem.observations.require_uncensored("This method")
    if (cost := marginal_cost(problem)) > MAX_COST:
        raise InputError(TOO_COSTLY)
    modes = find_modes(problem, progress)
    observations = problem.observations
    targets: list[Target] = []
    for pilot, share in modes.shares():
        charted = chart_around(problem.model, observations, problem.parameters, pilot, share)
        if cost:
            targets.append(dense.DenseTarget(*charted, observations, problem.blocks))
        else:
            targets.append(
                ByFeatureTarget(*charted, observations, _IndependentLoadings.of(problem))
            )
    return Targets(targets, modes.names, modes.problems)
