"""Data drawn from a model's priors, or from a fit's posterior."""

import math

import numpy as np
import xarray as xr

from bayes_stpca._arrays import Data
from bayes_stpca._errors import InputError, require_count
from bayes_stpca._runtime import generator, numerics
from bayes_stpca.data.features import Features, labelled
from bayes_stpca.data.observations import Observations
from bayes_stpca.data.transformation import Transformation
from bayes_stpca.inference.memory import MAX_BYTES
from bayes_stpca.models import priors
from bayes_stpca.models.base import Model, require_model
from bayes_stpca.models.scales import NOISE_SCALE
from bayes_stpca.results import layout
from bayes_stpca.results.fit import Fit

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
    `X`, its `signal` without noise, `scores`, `loadings`, `mean`, `component_variance`, every
    hyper-parameter, and for gsPPCA `included`. `X` and `signal` are in the units of `like`.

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
        knee = model.knee or (model.transformation == "asinh" or None)
        function = Transformation(model.transformation, knee and float(knee))
        observations = Observations(data, features, ones, model.center, model.adjust, function)
        vars(observations).update(variance=1.0, observed=0 * values)
    return model.resolve(observations), observations


def from_prior(
    model: Model, observations: Observations, count: int, rng: np.random.Generator
) -> xr.Dataset:
    """`simulate` for a resolved model."""
    values = priors.draw(model.hyperparameters(), rng)
    loadings = model.loading_prior.draw(values, observations.features, rng)
    # Around zero, a transformation's inverse would give data unlike any that it is meant for.
    mean = observations.offset * bool(model.transformation)
    return _dataset(
        model, observations, values, model.score_prior.mix(loadings, rng), mean, count, rng
    )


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
    return _dataset(fit.model, fit.observations, draws.values_at(i), loadings, mean, count, rng)


def _dataset(
    model: Model,
    observations: Observations,
    values: dict[str, float],
    loadings: np.ndarray,
    mean: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> xr.Dataset:
    features = observations.features
    k = len(loadings)
    # The samples take their design from the given ones in turn, and every effect is drawn afresh.
    like = observations.data.coords.to_dataset().isel(
        sample=np.arange(count) % len(observations.data)
    )["sample"]
    names = [name for name in (*model.effects, model.drift, *model.adjust) if name]
    scores = model.score_prior.draw(values, like, rng)
    signal = mean + scores @ loadings
    scales = model.noise.scales.draw(values, count, rng)
    noise = np.sqrt(scales)[:, None] * model.noise.covariance(values, features).draw(
        rng, signal.shape
    )
    by_feature = model.loading_prior.truths(loadings) | {"mean": mean}
    flat = {name: np.array(value) for name, value in values.items()}
    variables = {
        "X": features.expand(observations.to_data_units(signal + noise), "sample"),
        "signal": features.expand(observations.to_data_units(signal), "sample"),
        "scores": (("sample", "component"), scores),
        "loadings": layout.by_component(features, loadings),
        "component_variance": ("rank", np.linalg.eigvalsh(loadings @ loadings.T)[::-1].clip(0)),
        **{name: features.expand(truth) for name, truth in by_feature.items()},
        **layout.hyperparameters(model.variables(), flat, (), features),
    }
    if NOISE_SCALE in model.variables():
        variables[NOISE_SCALE.name] = ("sample", scales)
    coords = {name: like[name].variable for name in names}
    return xr.Dataset(variables, coords | {"sample": np.arange(count), "rank": np.arange(k)})


def _require_same_features(like: xr.DataArray, observations: Observations) -> None:
    if like.shape[1:] != observations.data.shape[1:]:
        raise InputError(
            f"A fit simulates its own features, of the shape {observations.data.shape[1:]}, and "
            f"like= has {like.shape[1:]}: leave it out, or simulate from fit.model."
        )
