"""The one choice of how a model's missing cells are dealt with."""

from enum import Enum, auto

from bayes_stpca._errors import InputError
from bayes_stpca._progress import Progress
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.base import Model
from bayes_stpca.models.stpca.model import StPCA
from bayes_stpca.targets.base import MAX_COST, TOO_COSTLY, Targets
from bayes_stpca.targets.cells import structured
from bayes_stpca.targets.cells.augmented import augmented_targets, stochastic_em
from bayes_stpca.targets.cells.conditional import require_affordable
from bayes_stpca.targets.stpca.likelihood import Problem


class CellPath(Enum):
    """What becomes of the missing cells."""

    COMPLETE = auto()  # There are none.
    BY_FEATURE = auto()  # Features are independent given the scores, and each leaves its own out.
    DENSE = auto()  # They are integrated out with dense matrices.
    IN_TURNS = auto()  # They are drawn in turns with the rest, which gives no evidence.


def path_for(model: Model, observations: Observations, budget: float = MAX_COST) -> CellPath:
    """For a resolved model, and a method that can afford `budget` dense operations a density."""
    if not observations.has_gaps:
        return CellPath.COMPLETE
    if observations.is_censored:
        return CellPath.IN_TURNS
    cost = marginal_cost(model, observations)
    if not cost:
        return CellPath.BY_FEATURE
    return CellPath.DENSE if cost <= budget else CellPath.IN_TURNS


def require_integrable(model: Model, observations: Observations) -> None:
    """Refuse data whose missing cells cannot be integrated out, as an evidence needs them to be."""
    observations.require_uncensored("A method that integrates the gaps out")
    if path_for(model, observations) is CellPath.IN_TURNS:
        raise InputError(TOO_COSTLY)


def marginal_cost(model: Model, observations: Observations) -> float:
    """The dense operations that integrating the missing cells out adds to each density."""
    if not (observations.has_gaps and isinstance(model, StPCA)):
        return 0.0
    return structured.marginal_cost(Problem.of(model, observations))


def in_turns(
    model: Model, observations: Observations, progress: Progress
) -> tuple[Model, Observations, Targets]:
    """The model with its kernel's shape held, a likely completion of the data, and its targets."""
    observations.require_uncensored("This method")
    if not model.noise.is_white:
        require_affordable(observations.is_missing, observations.sites.category)
    shapes, completed, problems = stochastic_em(Problem.of(model, observations), progress)
    held = model.with_values(shapes)
    targets = augmented_targets(Problem.of(held, completed), progress)
    return held, completed, targets._replace(problems=problems or targets.problems)
