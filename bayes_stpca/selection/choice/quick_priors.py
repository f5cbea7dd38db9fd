"""A model's own priors, in the form that the quick fits use."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bayes_stpca._errors import InputError
from bayes_stpca.data.features import Sites
from bayes_stpca.data.observations import Observations
from bayes_stpca.models import priors
from bayes_stpca.models.base import Model
from bayes_stpca.models.kernels import (
    Independent,
    Kernel,
    Matern,
    MelkumyanRamos,
    RationalQuadratic,
    SquaredExponential,
)
from bayes_stpca.models.levels import Level
from bayes_stpca.models.priors import Prior
from bayes_stpca.models.stpca.model import StPCA
from bayes_stpca.selection.choice.basis import KernelBasis, Profile

_STATIONARY = (Matern, MelkumyanRamos, RationalQuadratic, SquaredExponential)
_LEAST_SPREAD = 1e-3  # The sd that stands for a fixed value.
_LEAST_VARIANCE = 1e-30  # What stands for a nugget of zero.
_DESIGN = ("effects", "effect_variance", "drift", "drift_length")
_PREPARATION = ("center", "scale", "transformation", "knee", "adjust", "by", "robust")


@dataclass(frozen=True, eq=False)
class QuickPriors:
    """Normal priors, by level, on the logs of four variances and on the place of each length.

    The variances are those of the white noise, the smooth noise, the signal and the nugget.
    """

    centres: np.ndarray  # (levels, 4 + axes)
    spreads: np.ndarray
    is_relative: np.ndarray  # Whether a centre is to be scaled by the training data's variance.
    smooth_noise: bool
    robust: bool
    noise_spread: float | None  # If it is fixed.

    @classmethod
    def of(cls, model: StPCA, observations: Observations, basis: KernelBasis) -> "QuickPriors":
        """For a model as it was given. Its default priors are read as shares of the variance."""
        if reason := _obstacle(model):
            raise InputError(f"A quick fit cannot represent {reason}: fit it by nuts or laplace.")
        resolved = model.resolve(observations)
        rows = []
        for level in resolved.noise.levels.seen_in(observations.features).each:
            pairs = zip(_variances(model, level), _variances(resolved, level), strict=True)
            log_variance = math.log(level.variance(observations))
            variances = [_variance_prior(given, filled, log_variance) for given, filled in pairs]
            lengths = _length_priors(_kernel(resolved, level), observations.sites, basis)
            rows.append(np.vstack([variances, lengths]))
        centres, spreads, is_relative = np.transpose(rows, (2, 0, 1))
        is_fixed = model.noise_spread is not None and not priors.is_free(model.noise_spread)
        return cls(
            centres,
            spreads.clip(_LEAST_SPREAD),
            is_relative.astype(bool),
            model.smooth_noise,
            model.robust,
            model.noise_spread if is_fixed else None,
        )


def stand_in(model: Model) -> tuple[StPCA, str | None]:
    """The nearest model that a quick fit can represent; and what it had to leave out, if anything.

    The effects always go, since a quick fit must not see them.
    """
    settings = model.settings()
    if reason := _obstacle(model):
        settings = {name: settings[name] for name in _PREPARATION if name in settings}
        settings |= {"n_components": model.n_components, "smooth_noise": not model.noise.is_white}
    return StPCA(**{name: v for name, v in settings.items() if name not in _DESIGN}), reason


def kernel_basis(model: StPCA, sites: Sites) -> KernelBasis:
    """The basis of the model's kernel, with any shape other than its lengths at the median."""
    kernel = _kernels(model)[0].resolve(sites, 1.0)
    return KernelBasis.of(sites, None if isinstance(kernel, Independent) else _profile(kernel))


def _obstacle(model: Model) -> str | None:
    if not isinstance(model, StPCA) or type(model) is not StPCA:
        return f"the priors of {type(model).__name__}"
    kernels = _kernels(model)
    for kernel in kernels:
        if type(kernel) not in (Independent, *_STATIONARY):
            return f"a {type(kernel).__name__} kernel"
        if getattr(kernel, "taper", None) is not None:
            return "a tapered kernel"
    if len({(type(kernel), getattr(kernel, "nu", None)) for kernel in kernels}) > 1:
        return "kernels of several kinds"
    if any(map(priors.is_improper, model.hyperparameters().values())):
        return "an improper prior"
    return None


def _kernels(model: StPCA) -> list[Kernel]:
    return list(model.kernel.values()) if isinstance(model.kernel, Mapping) else [model.kernel]


def _kernel(model: StPCA, level: Level) -> Kernel:
    return level.pick(model.kernel) or Matern()


def _profile(kernel: Kernel) -> Profile:
    unit = kernel._replace(length=1.0)
    shape = {
        name: math.exp(priors.log_moments(p)[0]) for name, p in unit.shape_parameters().items()
    }
    correlation = unit.correlation(shape, ("distance",))
    assert correlation is not None and correlation.along is not None
    along = correlation.along
    return lambda distance: along(0, distance)


def _variances(model: StPCA, level: Level) -> list[Prior]:
    kernel = _kernel(model, level)
    smooth = level.pick(model.smooth_noise_variance) if model.smooth_noise else 0.0
    nugget = getattr(kernel, "nugget", 0.0)
    return [level.pick(model.noise_variance), smooth, kernel.signal_variance, nugget]


def _variance_prior(given: Prior, filled: Prior, log_variance: float) -> tuple[float, float, bool]:
    """The centre and the sd of a variance's log, and whether that centre is relative."""
    if filled is None or (not priors.is_free(filled) and not filled):
        return math.log(_LEAST_VARIANCE), 0.0, True
    centre, spread = priors.log_moments(filled)
    if given is None:
        return centre - log_variance, spread, True
    return centre, spread, False


def _length_priors(kernel: Kernel, sites: Sites, basis: KernelBasis) -> np.ndarray:
    """(axes, 3) in the same form."""
    if not len(basis.spectra):
        return np.zeros((0, 3))
    length = getattr(kernel, "length", 1.0)
    each = [length[name] if isinstance(length, Mapping) else length for name in sites.names]
    places, spreads = basis.placed(*np.transpose([priors.log_moments(prior) for prior in each]))
    return np.column_stack([places, spreads, np.zeros(len(places))])
