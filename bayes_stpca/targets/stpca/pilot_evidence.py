"""Laplace's evidence from a pilot alone, with nothing to compile.

The scores are V = U diag(√s) Eᵀ, and only U and s matter. The curvature in log s and the variances
comes from differences, that in the kernel's shape from its profile, and that in U from the gains of
its directions. What ties those three blocks together is left out, which costs up to a few nats.
"""

import itertools
import math

import numpy as np

from bayes_stpca._progress import Progress
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.base import Model
from bayes_stpca.models.stpca.model import StPCA
from bayes_stpca.targets.charts.chart import Frame, log_frames
from bayes_stpca.targets.stpca.likelihood import Problem
from bayes_stpca.targets.stpca.optimiser import Ascent, Optimiser
from bayes_stpca.targets.stpca.pilot import find_peaks

_LOG_2PI = math.log(2 * math.pi)


def pilot_evidence(model: Model, observations: Observations, progress: Progress) -> float | None:
    """That of the heaviest mode. None if the pilot only stands in for some part of the model."""
    n, d = observations.rows.shape
    # With more samples than features it was up to 17 nats too low.
    if type(model) is not StPCA or observations.has_gaps or n > d:
        return None
    problem = Problem.of(model, observations)
    has_options = model.robust or model.by or model.unequal_components
    if has_options or model.score_prior.effects.variables() or problem.parameters.others:
        return None
    peaks, _ = find_peaks(problem, progress)
    state, pilot = max(peaks, key=lambda peak: peak[1].log_mass)
    return state.value + _of_hyperparameters(problem, state) + _of_scores(pilot.frame)


def _of_hyperparameters(problem: Problem, state: Ascent) -> float:
    """Their prior's normaliser, and the volume that they and log s take."""
    (block,) = problem.blocks
    covariance = Optimiser(problem).covariance(state)
    volume = np.linalg.slogdet(covariance)[1] / 2 + np.log(state.sd[block.shape]).sum()
    return float(volume + problem.k * _LOG_2PI / 2 - np.log(problem.parameters.spread).sum())


def _of_scores(frame: Frame) -> float:
    """What the pilot's prior lacks of the true one and its Jacobian, and the volume of U."""
    n = len(frame.basis)
    s = frame.norms
    k = len(s)
    gains = frame.strengths
    total = log_frames(k, k) - k * math.log(2) - (k - 1) * np.log(s).sum() / 2
    total += frame.log_volume
    for i, j in itertools.combinations(range(k), 2):
        # Turning i into j moves VᵀV off its diagonal, which the prior alone holds to some width.
        curvature = gains[i, i] - gains[i, j] + gains[j, j] - gains[j, i]
        precision = max(curvature / max(s[i] - s[j], 1e-100) ** 2, n / (s[i] * s[j]))
        total -= math.log(precision) / 2
    return float(total - k * (k + 1) / 4 * _LOG_2PI)
