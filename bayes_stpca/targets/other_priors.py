"""A posterior's targets under other priors on its effects, with no new search and no new tables.

The pilots leave the effects out, and the tables are of the data alone, so both still serve.
"""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from bayes_stpca.data.observations import Observations
from bayes_stpca.models.base import Model
from bayes_stpca.models.priors import Parameters
from bayes_stpca.targets.base import Target
from bayes_stpca.targets.charts.coordinates import ChartedScores
from bayes_stpca.targets.spstpca.target import SparseTarget
from bayes_stpca.targets.stpca.likelihood import Problem
from bayes_stpca.targets.stpca.target import CollapsedTarget

_Charted = TypeVar("_Charted", bound=ChartedScores)


def under_priors_of(
    model: Model, observations: Observations, target: Target, near: np.ndarray
) -> Target | None:
    """For a resolved model that differs from the target's only in the priors of its effects.

    The search for the new mode starts at the hyper-parameters of the point `near`. A user's own
    kind of target gives None.
    """
    parameters = Parameters.of(model.hyperparameters())
    is_changed = parameters.centre != target.parameters.centre
    guess = np.where(is_changed, parameters.centre, near[: len(parameters)])
    if isinstance(target, SparseTarget):
        start = np.concatenate([guess, near[len(parameters) :]])
        return replace(target, scores=_moved(target.scores, parameters, guess), start=start)
    if isinstance(target, CollapsedTarget):
        return replace(_moved(target, parameters, guess), problem=Problem.of(model, observations))
    return _moved(target, parameters, guess) if isinstance(target, ChartedScores) else None


def _moved(charted: _Charted, parameters: Parameters, guess: np.ndarray) -> _Charted:
    """The borders between the modes move with the priors' centres, as every pilot would."""
    share = charted.coordinates.share
    centres = np.array(share.centres)
    centres[:, : len(parameters)] += parameters.centre - charted.parameters.centre
    coordinates = charted.coordinates._replace(
        parameters=parameters, share=share._replace(centres=centres)
    )
    return replace(charted, coordinates=coordinates, guess=guess)
