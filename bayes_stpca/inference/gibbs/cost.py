"""Where the blocked sampler is the better of the two exact ones.

The rates were measured on one core of an AMD EPYC. They only rank the samplers, so they need be
right only to within a factor of about two.
"""

from bayes_stpca.data.observations import Observations
from bayes_stpca.inference.gibbs import limits
from bayes_stpca.inference.gibbs.grids import LevelGrid, level_grids
from bayes_stpca.models.base import Model
from bayes_stpca.targets.base import QUICK_COST
from bayes_stpca.targets.cells.paths import CellPath, path_for
from bayes_stpca.targets.stpca.likelihood import Problem

_SWEEPS = 5200  # Of a default fit.
_NODES = 20  # That the chains visit along one shape parameter.
# Seconds.
_PER_SWEEP = 3e-3
_PER_CELL = 1e-8
_PER_LOADING = 2e-7
_PER_PRODUCT = 5e-11  # Of two numbers, in a rotation.
_PER_BAND_NUMBER = 1e-9
_PER_CUBED_SIDE = 5e-11  # Of a decomposition.
_LEAST_ROWS = 10  # Rotating fewer takes as long, since the basis must still be read.
# What NUTS takes: in turns with the missing cells, and for each cell if the noise scales are free.
_IN_TURNS = 250.0
_WITH_OPTIONS = 45.0
_PER_ROBUST_CELL = 6e-4
_LEAST_SAMPLES = 20


def takes_over_gaps(model: Model, observations: Observations) -> bool:
    """Whether `nuts` should hand a resolved model over: it alone takes censored cells."""
    if observations.is_censored:
        return True
    if path_for(model, observations, QUICK_COST) is not CellPath.IN_TURNS:
        return False
    if limits.obstacle(model, observations):
        return False
    return _seconds(model, observations) < _IN_TURNS + 3 * _robust_seconds(model, observations)


def is_quicker(model: Model, observations: Observations) -> bool:
    """Whether to prefer it to NUTS for a resolved model.

    That is so wherever NUTS would integrate missing cells out with dense matrices in each gradient.
    Without gaps it is so for traces with noise scales or levels, which are what slow NUTS down.
    It is not tried on few samples or on images, where it gains nothing.
    """
    if path_for(model, observations, QUICK_COST) is CellPath.DENSE:
        return not limits.obstacle(model, observations)
    if observations.has_gaps:
        return takes_over_gaps(model, observations)
    if limits.obstacle(model, observations) or not (model.robust or model.by):
        return False
    if (
        len(observations.data) < _LEAST_SAMPLES
        or len(Problem.of(model, observations).blocks[0].shape) > 1
    ):
        return False
    return _seconds(model, observations) < _WITH_OPTIONS + _robust_seconds(model, observations)


def _robust_seconds(model: Model, observations: Observations) -> float:
    return _PER_ROBUST_CELL * observations.is_missing.size if model.robust else 0.0


def _seconds(model: Model, observations: Observations) -> float:
    """About the CPU time of a default fit."""
    levels = level_grids(Problem.of(model, observations))
    effects = sum(z.shape[1] for z in model.score_prior.effects.columns(observations.data))
    shifts = (model.n_components + 4) * effects**2 * (len(observations.data) + 3 * effects)
    shared = _SWEEPS * (_PER_SWEEP + _PER_PRODUCT * shifts)
    return shared + sum(_level_seconds(level, observations) for level in levels)


def _level_seconds(level: LevelGrid, observations: Observations) -> float:
    block = level.block
    count = len(observations.data)
    shapes = len(block.shape)
    sweep = len(level) * (_PER_CELL * count + _PER_LOADING * (block.k + 1))
    rows = 0
    if not block.smooth:
        rows = (2 + shapes) * max(block.k, _LEAST_ROWS)
    elif level.is_filled or observations.is_missing[:, level.features].any():
        rows = (3 + shapes) * max(count, _LEAST_ROWS)
        sweep += _PER_BAND_NUMBER * limits.band_numbers(level, observations)
    sweep += _PER_PRODUCT * rows * len(level) * sum(level.sides)
    decomposition = _PER_CUBED_SIDE * sum(side**3 for side in level.sides)
    return _SWEEPS * sweep + _NODES**shapes * decomposition
