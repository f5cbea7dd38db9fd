"""Which models and data the blocked sampler serves."""

import numpy as np

from bayes_stpca._errors import InputError
from bayes_stpca.data.observations import Observations
from bayes_stpca.inference.gibbs.grids import LevelGrid, level_grids
from bayes_stpca.models.base import Model
from bayes_stpca.models.noise import Noise
from bayes_stpca.models.scales import LogNormalScales, Scales
from bayes_stpca.models.scores import ScorePrior
from bayes_stpca.models.stpca.loadings import GaussianLoadings
from bayes_stpca.solvers.choice import MAX_SIDE
from bayes_stpca.targets.stpca.likelihood import Problem

MAX_BAND_NUMBERS = 1.25e8  # Of the factors of the hidden cells' precision.
MAX_HIDDEN_FEATURES = 6000  # In one level, under smooth noise.


def require_model(model: Model) -> None:
    """Refuse a model that has other parts than StPCA's own."""
    if reason := _model_obstacle(model):
        raise InputError(f"{reason}: use nuts.")


def require_served(model: Model, observations: Observations) -> None:
    """Refuse also a resolved model on data that are past a limit."""
    if _model_obstacle(model):
        observations.require_uncensored(type(model).__name__)
    require_model(model)
    if reason := obstacle(model, observations):
        other = "" if observations.is_censored else "use nuts, or "
        raise InputError(f"{reason}: {other}bin or crop the data.")


def obstacle(model: Model, observations: Observations) -> str:
    """Why the sampler cannot serve a resolved model on these data; empty if it can."""
    if reason := _model_obstacle(model):
        return reason
    levels = level_grids(Problem.of(model, observations))
    side = max(max(level.sides, default=0) for level in levels)
    if side > MAX_SIDE:
        return (
            f"gibbs would decompose a {side:,} x {side:,} matrix for each shape of the kernel, and "
            f"its limit is {MAX_SIDE:,}"
        )
    if model.noise.is_white:
        return ""
    numbers = sum(band_numbers(level, observations) for level in levels)
    features = max(observations.is_missing[:, level.features].any(0).sum() for level in levels)
    if numbers > MAX_BAND_NUMBERS or features > MAX_HIDDEN_FEATURES:
        return "These gaps are too many or too long for gibbs to redraw under smooth noise"
    return ""


def band_numbers(level: LevelGrid, observations: Observations) -> float:
    """At most so many numbers hold the factor of a level's hidden cells under smooth noise."""
    is_hidden = observations.is_missing[:, level.features]
    masked = len(level) - len(level.features)
    category = level.block.sites.category
    longest = max(is_hidden[:, category == each].sum(1).max() for each in np.unique(category))
    return float(is_hidden.sum() + masked * len(is_hidden)) * float(longest + masked)


def _model_obstacle(model: Model) -> str:
    if type(model.loading_prior) is not GaussianLoadings:
        return f"gibbs serves only StPCA's Gaussian loadings, and not {type(model).__name__}"
    is_own_noise = type(model.noise) is Noise
    is_own_noise &= type(model.noise.scales) in (Scales, LogNormalScales)
    if not (is_own_noise and type(model.score_prior) is ScorePrior):
        return (
            f"gibbs knows only StPCA's own noise and scores, which {type(model).__name__} replaces"
        )
    return ""
