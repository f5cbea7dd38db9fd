"""Data drawn from a model's priors, or from a fit's posterior."""

import math
from typing import Any

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError, require_count
from bayes_stpca._runtime import generator, numerics
from bayes_stpca.data.features import Features, labelled
from bayes_stpca.data.observations import Observations
from bayes_stpca.inference.memory import MAX_BYTES
from bayes_stpca.models import priors
from bayes_stpca.models.base import Model, require_model
from bayes_stpca.models.noise import Noise
from bayes_stpca.results import layout
from bayes_stpca.results.fit import Fit

_COPIES = 2  # The data and their signal are both returned.


def simulate(
    model_or_fit: Model | Fit,
    *,
    like: Any = None,
    locations: Any = None,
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

    Returns
    -------
    `X`, its `signal` without noise, `scores`, `loadings`, `mean`, `component_variance`, every
    hyper-parameter, and for gsPPCA `included`. `X` and `signal` are in the units of `like`.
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


def template(model: Model, like: Any, locations: Any) -> tuple[Model, Observations]:
    """The model resolved on `like`. Blank data only give a shape, and count as of unit variance."""
    data = labelled(like, locations)
    features = Features.of(data)
    values = features.flatten(data.values)
    if not values.size or not np.isfinite(values).all() or np.ptp(values, axis=0).any():
        observations = model.observe(data)
    else:
        observations = Observations(data, features, np.ones(values.shape[1]), model.center)
        vars(observations)["variance"] = 1.0
    return model.resolve(observations), observations


def from_prior(
    model: Model, observations: Observations, count: int, rng: np.random.Generator
) -> xr.Dataset:
    """`simulate` for a resolved model."""
    values = priors.draw(model.hyperparameters(), rng)
    loadings, truths = model.draw_loadings(values, observations.sites, rng)
    mean = np.zeros(loadings.shape[1])
    return _dataset(model, observations, values, loadings, truths | {"mean": mean}, count, rng)


def _sample_count(like: xr.DataArray, n_samples: int | None) -> int:
    count = len(like) if n_samples is None else require_count("n_samples", n_samples)
    if _COPIES * 8 * count * math.prod(like.shape[1:]) > MAX_BYTES:
        raise InputError(
            f"{count:,} samples would need more than the limit of {MAX_BYTES // 2**30} GB: give a "
            "smaller n_samples."
        )
    return count


def _from_fit(fit: Fit, count: int, rng: np.random.Generator) -> xr.Dataset:
    predictor = fit.predictor()
    draw = rng.integers(predictor.count)
    values = {name: float(value[draw]) for name, value in predictor.values.items()}
    truths = {"mean": predictor.means[draw].copy()}
    loadings = predictor.loadings[draw].copy()
    if "inclusion_probability" in fit.model.by_feature:
        truths["included"] = loadings.any(0)
    return _dataset(fit.model, fit.observations, values, loadings, truths, count, rng)


def _dataset(
    model: Model,
    observations: Observations,
    values: dict[str, float],
    loadings: np.ndarray,
    by_feature: dict[str, np.ndarray],
    count: int,
    rng: np.random.Generator,
) -> xr.Dataset:
    features, k = observations.features, len(loadings)
    scores = rng.standard_normal((count, k))
    signal = by_feature["mean"] + scores @ loadings
    noise = Noise.of(values, model.noise_solver(values, observations.sites)).draw(rng, signal.shape)
    variables = {
        "X": features.expand((signal + noise) * observations.scale, "sample"),
        "signal": features.expand(signal * observations.scale, "sample"),
        "scores": (("sample", "component"), scores),
        "loadings": layout.by_component(features, loadings),
        "component_variance": ("rank", np.linalg.eigvalsh(loadings @ loadings.T)[::-1].clip(0)),
        **{name: features.expand(truth) for name, truth in by_feature.items()},
        **layout.stacked({name: np.array(value) for name, value in values.items()}, ()),
    }
    return xr.Dataset(variables, {"sample": np.arange(count), "rank": np.arange(k)})


def _require_same_features(like: xr.DataArray, observations: Observations) -> None:
    if like.shape[1:] != observations.data.shape[1:]:
        raise InputError(
            f"A fit simulates its own features, of the shape {observations.data.shape[1:]}, and "
            f"like= has {like.shape[1:]}: leave it out, or simulate from fit.model."
        )
