"""Data drawn from a model's priors, or from a fit's posterior."""

import math

import numpy as np
import xarray as xr

from bayes_stpca._arrays import Data
from bayes_stpca._errors import InputError, require_count
from bayes_stpca._runtime import generator, numerics
from bayes_stpca.data.features import Features, labelled
from bayes_stpca.data.observations import Observations
from bayes_stpca.data.terms import used_columns
from bayes_stpca.data.transformation import Transformation
from bayes_stpca.inference.memory import MAX_BYTES
from bayes_stpca.models.base import Model, require_model
from bayes_stpca.models.scales import NOISE_SCALE
from bayes_stpca.models.simulation import Simulated, draw_prior, draw_samples
from bayes_stpca.results import layout
from bayes_stpca.results.fit import Fit
from bayes_stpca.results.variances import Variation

_COPIES = 2  # The data and their signal are both returned.


def simulate(
    model_or_fit: Model | Fit,
    *,
    like: Data = None,
    locations: Data = None,
    n_samples: int | None = None,
    seed: int = 0,
) -> xr.Dataset:
    """Draw a data set, with the truth behind it.

    Parameters
    ----------
    model_or_fit
        A model draws its hyper-parameters and loadings from their priors, and has zero mean. A fit
        takes them and the mean from one of its draws.
    like, locations
        Data that give the features, the number of samples and the scale of any default priors. A
        fit has its own.
    n_samples
        How many samples to draw, if not as many as `like` or the fit has.
    seed
        The same seed gives the same result.

    Returns
    -------
    `X`, its `signal` without noise, `scores`, `loadings`, `mean`, `component_variance`,
    `loading_eigenvalue`, every hyper-parameter, and for gsPPCA `included`. `X` and `signal` are in
    the units of `like`.

    Raises
    ------
    InputError
        If a model comes without `like`, or has an improper prior.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> bs.simulate(bs.StPCA(2), like=np.zeros((10, 40)))["X"].shape
    (10, 40)
    """
    rng = generator(seed, "simulate")
    with numerics():
        if isinstance(model_or_fit, Fit):
            observations = model_or_fit.observations
            data = observations.data if like is None else labelled(like, locations)
            _require_same_features(data, observations)
            return _from_fit(model_or_fit, _sample_count(data, n_samples), rng)
        if like is None:
            raise InputError("simulate needs like=, data that give the features and their number.")
        model, observations = template(require_model(model_or_fit), like, locations)
        return from_prior(model, observations, _sample_count(observations.data, n_samples), rng)


def template(model: Model, like: Data, locations: Data) -> tuple[Model, Observations]:
    """The model resolved on `like`. Blank data only give a shape, and count as of unit variance."""
    data = labelled(like, locations)
    features = Features.of(data)
    values = features.flatten(data.values)
    if not values.size or not np.isfinite(values).all() or np.ptp(values, axis=0).any():
        observations = model.observe(data)
    else:
        ones = np.ones(values.shape[1])
        knee = (model.knee or 1.0) if model.transformation == "asinh" else None
        function = Transformation(model.transformation, knee)
        observations = Observations(data, features, ones, model.center, model.adjust, function)
        vars(observations).update(variance=1.0, observed=0 * values)
    return model.resolve(observations), observations


def from_prior(
    model: Model, observations: Observations, count: int, rng: np.random.Generator
) -> xr.Dataset:
    """`simulate` for a resolved model."""
    # Around zero, a transformation's inverse would give data unlike any that it is meant for.
    mean = observations.offset if model.transformation else np.zeros(len(observations.scale))
    return _dataset(model, observations, draw_prior(model, observations, count, rng), mean)


def _sample_count(like: xr.DataArray, n_samples: int | None) -> int:
    count = len(like) if n_samples is None else require_count("n_samples", n_samples)
    if _COPIES * 8 * count * math.prod(like.shape[1:]) > MAX_BYTES:
        raise InputError(
            f"{count:,} samples would need more than the limit of {MAX_BYTES // 2**30} GB: give a "
            "smaller n_samples."
        )
    return count


def _from_fit(fit: Fit, count: int, rng: np.random.Generator) -> xr.Dataset:
    draws = fit.flat_draws()
    i = int(rng.integers(len(draws)))
    loadings = draws.loadings[i].copy()
    mean = draws.means[i].copy()
    simulated = draw_samples(fit.model, fit.observations, draws.values_at(i), loadings, count, rng)
    return _dataset(fit.model, fit.observations, simulated, mean)


def _dataset(
    model: Model, observations: Observations, simulated: Simulated, mean: np.ndarray
) -> xr.Dataset:
    features = observations.features
    loadings = simulated.loadings
    count, k = simulated.scores.shape
    signal = mean + simulated.signal
    by_rank = Variation.of(simulated.contrasts[None], loadings[None]).by_rank()
    by_feature = model.loading_prior.truths(loadings) | {"mean": mean}
    flat = {name: np.array(value) for name, value in simulated.values.items()}
    variables = {
        "X": observations.as_data(signal + simulated.noise, "sample"),
        "signal": observations.as_data(signal, "sample"),
        "scores": (("sample", "component"), simulated.scores),
        "loadings": layout.by_component(features, loadings),
        **{name: ("rank", eigenvalues[0]) for name, eigenvalues in by_rank.items()},
        **{name: features.expand(truth) for name, truth in by_feature.items()},
        **layout.hyperparameters(model.variables(), flat, (), features),
    }
    if NOISE_SCALE in model.variables():
        variables[NOISE_SCALE.name] = ("sample", simulated.noise_scales)
    names = used_columns(observations.data, model.terms)
    coords = {name: simulated.samples[name].variable for name in names}
    return xr.Dataset(variables, coords | {"sample": np.arange(count), "rank": np.arange(k)})


def _require_same_features(like: xr.DataArray, observations: Observations) -> None:
    if like.shape[1:] != observations.data.shape[1:]:
        raise InputError(
            f"A fit simulates its own features, of the shape {observations.data.shape[1:]}, and "
            f"like= has {like.shape[1:]}: leave it out, or simulate from fit.model."
        )
