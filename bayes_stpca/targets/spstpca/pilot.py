"""SpStPCA's targets, which are placed at the modes of a StPCA that is like it."""

import math
from functools import partial

from bayes_stpca._progress import Progress
from bayes_stpca.data.observations import Observations
from bayes_stpca.models import priors
from bayes_stpca.models.spstpca.model import SparseModel
from bayes_stpca.models.spstpca.normaliser import normaliser_for
from bayes_stpca.targets.base import Target, Targets
from bayes_stpca.targets.charts.coordinates import ChartedScores, chart_around
from bayes_stpca.targets.search.modes import Pilot
from bayes_stpca.targets.spstpca import estimate
from bayes_stpca.targets.spstpca.target import sparse_target
from bayes_stpca.targets.stpca.likelihood import Problem
from bayes_stpca.targets.stpca.pilot import find_modes


def sparse_targets(model: SparseModel, observations: Observations, progress: Progress) -> Targets:
    """One target for each mode of a StPCA whose loadings are a priori as large as this model's.

    The L1 term shrinks a loading's prior variance from a to a·ρ, where ρ comes from the variational
    Gaussian at the priors' medians. If the pilot's signal variance comes out g times a·ρ, the
    target starts from g·a and √g·b, which leaves t = √a/b, and so ρ, as they were.
    """
    normaliser = normaliser_for(model.kernel, observations.sites)
    column = normaliser.column
    log_signal, log_signal_sd = priors.log_moments(model.kernel.signal_variance)
    log_scale, log_scale_sd = priors.log_moments(model.l1_scale)
    t = math.exp(model.loading_prior.log_t(0))
    shrinkage = column.variance(column.precision(t)) / column.variance(0.0)
    variance = math.exp(log_signal) * shrinkage
    spread = math.hypot(log_signal_sd, 2 * log_scale_sd * (1 - shrinkage))
    prior = priors.or_log_normal(None, variance, spread) if spread > 1e-3 else variance
    problem = Problem.of(model.dense(model.kernel.scaled_to(prior)), observations)
    modes = find_modes(problem, progress)
    parameters = priors.Parameters.of(model.hyperparameters())

    def translated(pilot: Pilot) -> Pilot:
        values = problem.parameters.values(pilot.x)
        growth = values["signal_variance"] / variance
        values["signal_variance"] = math.exp(log_signal) * growth
        values["l1_scale"] = math.exp(log_scale) * math.sqrt(growth)
        return pilot._replace(x=parameters.near(values), sd=parameters.spread)

    modes = modes._replace(pilots=list(map(translated, modes.pilots)))
    sharpen = partial(estimate.sharpen, observations.rows, column, parameters)
    targets: list[Target] = []
    for pilot, share in modes.shares():
        scores = ChartedScores(*chart_around(model, observations, parameters, pilot, share))
        targets.append(sparse_target(scores, observations.rows, normaliser, sharpen, progress))
    return Targets(targets, modes.names, modes.problems)
