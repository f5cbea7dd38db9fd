"""The one way from a model and its data to targets."""

from functools import singledispatch

from bayes_stpca._errors import InputError
from bayes_stpca._progress import Progress
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.base import Model
from bayes_stpca.models.gsppca.model import GsPPCA
from bayes_stpca.models.spstpca.model import SparseModel
from bayes_stpca.models.stpca.model import StPCA
from bayes_stpca.targets.base import Targets
from bayes_stpca.targets.cells.structured import marginal_targets
from bayes_stpca.targets.gsppca.target import mixture_targets
from bayes_stpca.targets.spstpca.pilot import sparse_targets
from bayes_stpca.targets.stpca.likelihood import Problem
from bayes_stpca.targets.stpca.target import collapsed_targets


@singledispatch
def targets_of(model: Model, observations: Observations, progress: Progress) -> Targets:
    """The posterior of a resolved model in fast coordinates, as one target for each mode.

    Any missing cells are integrated out. A new kind of model gives its own function of the same
    three arguments to `targets_of.register`; a subclass of one of ours needs none.
    """
    name = type(model).__name__
    raise InputError(
        f"Nothing says how {name} is fitted: give a function of (model, observations, progress) to "
        f"bayes_stpca.targets.build.targets_of.register({name})."
    )


@targets_of.register(StPCA)
def _gaussian(model: Model, observations: Observations, progress: Progress) -> Targets:
    """For Gaussian loadings, and for any model that has no components."""
    problem = Problem.of(model, observations)
    if observations.has_gaps:
        return marginal_targets(problem, progress)
    return collapsed_targets(problem, progress)


@targets_of.register(SparseModel)
def _sparse(model: SparseModel, observations: Observations, progress: Progress) -> Targets:
    if not model.n_components:
        return _gaussian(model, observations, progress)
    return sparse_targets(model, observations, progress)


@targets_of.register(GsPPCA)
def _spike_and_slab(model: GsPPCA, observations: Observations, progress: Progress) -> Targets:
    if not model.n_components:
        return _gaussian(model, observations, progress)
    progress.stage("Searching for modes")
    return mixture_targets(model, observations)
