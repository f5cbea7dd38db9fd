"""Fixing K₀, the kernel's shape and nugget ratio, on which SpStPCA's normaliser depends."""

import math
from collections.abc import Hashable, Mapping

import numpy as np

from bayes_stpca._errors import InputError
from bayes_stpca._progress import Progress
from bayes_stpca.data.observations import Observations
from bayes_stpca.models import priors
from bayes_stpca.models.base import Model
from bayes_stpca.models.kernels import Kernel
from bayes_stpca.models.stpca.model import KernelModel, StPCA
from bayes_stpca.solvers.choice import require_spectral
from bayes_stpca.targets.stpca.likelihood import Problem
from bayes_stpca.targets.stpca.pilot import find_modes


def dense_mode(dense: StPCA, observations: Observations) -> dict[str, float]:
    """StPCA's hyper-parameters at their mode."""
    model = dense.resolve(observations)
    model.check_fits(observations)
    problem = Problem.of(model, observations)
    heaviest = find_modes(problem, Progress(False)).pilots[0]
    return {k: float(v) for k, v in problem.parameters.values(heaviest.x).items()}


def fixed(dense: StPCA, observations: Observations) -> Kernel:
    """The resolved kernel, with the shape and nugget that it leaves free taken from the data."""
    kernel = _resolved(dense, observations)
    sites = observations.sites
    require_spectral(
        kernel.correlation(dict.fromkeys(kernel.shape_parameters(), 1.0), sites.names), sites
    )
    is_open = any(
        priors.is_free(v) for k, v in kernel.hyperparameters().items() if k != "signal_variance"
    )
    if not is_open:
        return _filled(kernel, {}, 0.0)
    if np.ptp(observations.values, axis=0).any():
        values = dense_mode(dense, observations)
    else:  # A blank template for simulation, so the priors' medians stand in.
        parameters = priors.Parameters.of(kernel.hyperparameters())
        values = {name: float(v) for name, v in parameters.values(parameters.centre).items()}
    return _filled(kernel, values, kernel.nugget_at(values) / values["signal_variance"])


def shared(
    dense: StPCA, models: Mapping[Hashable, Model], observations: Observations
) -> dict[Hashable, Model]:
    """The models with the same kind of kernel, all at the shape that suits the largest of them."""
    kind = _kind(_resolved(dense, observations))
    family = {
        key: model
        for key, model in models.items()
        if isinstance(model, KernelModel) and not model.by and _can_fit(model, observations)
        if _kind(_resolved(model, observations)) == kind
    }
    most = max((model.n_components for model in family.values()), default=dense.n_components)
    source = fixed(dense._replace(n_components=most), observations)
    return {
        key: model._replace(
            kernel=_filled(
                _resolved(model, observations), source.shape_parameters(), source.nugget_ratio
            )
        )
        for key, model in family.items()
    }


def _resolved(model: KernelModel, observations: Observations) -> Kernel:
    return model.kernel.resolve(observations.sites, observations.variance)


def _filled(kernel: Kernel, values: Mapping[str, float], ratio: float) -> Kernel:
    """With whatever of the shape and the nugget is free set to these."""
    kernel = kernel.with_values(
        {k: values[k] for k, v in kernel.shape_parameters().items() if priors.is_free(v)}
    )
    nugget = kernel.hyperparameters().get("nugget")
    if nugget is None:
        return kernel
    if not priors.is_free(nugget):
        if not priors.is_free(kernel.signal_variance):
            return kernel
        ratio = nugget / math.exp(priors.log_moments(kernel.signal_variance)[0])
    return kernel._replace(nugget=None, _nugget_ratio=ratio)


def _kind(kernel: Kernel) -> Kernel:
    blank = kernel.with_values({"signal_variance": 1.0})
    return blank.with_values(dict.fromkeys(blank.hyperparameters(), 1.0))


def _can_fit(model: KernelModel, observations: Observations) -> bool:
    try:
        model.check_fits(observations)
        _resolved(model, observations)
    except InputError:
        return False
    return model.n_components > 0
