"""The groups of a fit's DataTree: building them, and reading plain arrays back."""

from collections.abc import Hashable, Iterable, Mapping

import numpy as np
import pandas as pd
import xarray as xr

from bayes_stpca._arrays import Array
from bayes_stpca.data.features import Features
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.base import Model
from bayes_stpca.models.parts import FEATURES, Variable
from bayes_stpca.models.priors import is_free
from bayes_stpca.results.collection import Collection
from bayes_stpca.results.shifts import EFFECT_SHIFT, shift_variable
from bayes_stpca.results.variances import BY_RANK

SAMPLE_DIMS = ("chain", "draw")
MISSING = "missing_value"


def groups(
    model: Model, observations: Observations, draws: Collection, mode: Collection
) -> dict[str, xr.Dataset]:
    """Every group but `sample_stats`."""
    features = observations.features
    small, large = _variables(model, observations, draws)
    point = xr.merge(_variables(model, observations, mode), compat="override", join="exact")
    by_name = {
        "posterior": small.assign(large) if draws.stride == 1 else small,
        "feature_summary": _feature_summary(model, features, draws),
        "mode": point.isel(chain=0, draw=0, drop=True),
        "observed_data": observations.data.to_dataset(),
        "constant_data": features.expand(observations.scale).to_dataset(name="scale"),
    }
    return by_name if draws.stride == 1 else by_name | {"feature_draws": large}


def by_draw(variables: Mapping[str, np.ndarray]) -> xr.Dataset:
    """(chain, draw) arrays as a group."""
    shape = next(iter(variables.values())).shape
    coords = dict(zip(SAMPLE_DIMS, map(np.arange, shape), strict=True))
    return xr.Dataset({name: (SAMPLE_DIMS, v) for name, v in variables.items()}, coords)


def by_component(features: Features, rows: np.ndarray, *leading: str) -> xr.DataArray:
    """(..., k, d) rows on the features' own dimensions, with the component last."""
    array = features.expand(rows, *leading, "component").transpose(..., "component")
    return array.assign_coords(component=np.arange(rows.shape[-2]))


def hyperparameters(
    variables: Iterable[Variable],
    values: Mapping[str, np.ndarray],
    dims: tuple[str, ...],
    features: Features,
) -> dict[str, xr.DataArray]:
    """Flat values over `dims`, as the variables that they are entries of."""
    arrays = {}
    for variable in (variable for variable in variables if variable.priors):
        flat = np.stack([values[name] for name in variable.priors], -1)
        labels = {dim: list(variable.labels[dim]) for dim in variable.dims}
        shaped = flat.reshape(flat.shape[:-1] + tuple(map(len, labels.values())))
        array = xr.DataArray(shaped, labels, (*dims, *variable.dims))
        for dim in set(variable.dims) & set(features.dims):  # As the data have it, masks and all.
            axis = features.active[dim]
            array = array.reindex({dim: axis.values.astype(str)})
            array = array.assign_coords({dim: axis.variable})
        arrays[variable.name] = array
    return arrays


def sample_coordinates(data: xr.DataArray) -> dict[Hashable, xr.Variable]:
    """The ids and labels that ride along with the samples."""
    return {name: c.variable for name, c in data.coords.items() if c.dims == ("sample",)}


def with_loadings(tree: xr.DataTree) -> xr.Dataset:
    """The posterior at those draws whose variables by feature were kept."""
    posterior = tree["posterior"].to_dataset()
    if "feature_draws" not in tree.children:
        return posterior
    large = tree["feature_draws"].to_dataset()
    return posterior.sel(chain=large["chain"], draw=large["draw"]).assign(large)


def hyperparameter_values(model: Model, group: xr.Dataset) -> dict[str, np.ndarray]:
    """Every hyper-parameter by its flat name, over whichever of (chain, draw) the group has."""
    shape = [group.sizes[dim] for dim in SAMPLE_DIMS if dim in group.dims]
    values = {}
    for variable in model.variables():
        if _has_prior(variable):
            array = group[variable.name]
            for dim, labels in variable.labels.items():
                array = array.isel(
                    {dim: pd.Index(array[dim].values.astype(str)).get_indexer(labels)}
                )
            entries = np.moveaxis(array.values.reshape(*shape, -1), -1, 0)
        for i, (name, prior) in enumerate(variable.priors.items()):
            values[name] = np.asarray(entries[i]) if is_free(prior) else np.full(shape, prior)
    return values


def by_feature(model: Model) -> list[str]:
    """The probabilities by feature that come with each draw."""
    return [variable.name for variable in model.variables() if FEATURES in variable.dims]


def invariants(model: Model, group: xr.Dataset) -> dict[str, np.ndarray]:
    """The free hyper-parameters and the components' sizes, which no rotation changes."""
    values = hyperparameter_values(model, group)
    free = {name: values[name] for name, p in model.hyperparameters().items() if is_free(p)}
    return free | by_rank(model, group)


def by_rank(model: Model, group: xr.Dataset) -> dict[str, np.ndarray]:
    """The components' sizes under flat names, such as `component_variance[0]`."""
    return {
        f"{name}[{rank}]": group[name].values[..., rank]
        for name in BY_RANK
        if name in group
        for rank in range(model.n_components)
    }


def flat_loadings(group: xr.Dataset, features: Features) -> np.ndarray:
    """(..., k, d) loadings of the unmasked features."""
    if "loadings" not in group:
        means = features.flatten(group["mean"].values)
        return np.zeros((*means.shape[:-1], 0, means.shape[-1]))
    return features.flatten(group["loadings"].transpose(..., "component", *features.dims).values)


def _variables(
    model: Model, observations: Observations, draws: Collection
) -> tuple[xr.Dataset, xr.Dataset]:
    """Those without feature dimensions, and those with."""
    features = observations.features
    k = model.n_components
    chains, length = draws.shape
    coords: dict[Hashable, Array] = {"chain": np.arange(chains), "draw": np.arange(length)}
    free = filter(_has_prior, model.variables())
    small: dict[str, object] = {**hyperparameters(free, draws.values, SAMPLE_DIMS, features)}
    for variable in model.variables():
        if variable.name in draws.variables:
            small[variable.name] = ((*SAMPLE_DIMS, *variable.dims), draws.variables[variable.name])
            coords |= {dim: list(labels) for dim, labels in variable.labels.items()}
            coords |= sample_coordinates(observations.data) if "sample" in variable.dims else {}
    large = {name: features.expand(v, *SAMPLE_DIMS) for name, v in draws.by_feature.items()}
    if observations.has_gaps:
        large[MISSING] = xr.DataArray(draws.cells, dims=(*SAMPLE_DIMS, "missing_cell"))
    if k:
        for name, eigenvalues in draws.by_rank.items():
            small[name] = ((*SAMPLE_DIMS, "rank"), eigenvalues)
        small["explained_variance"] = ((*SAMPLE_DIMS, "component"), draws.explained_variance)
        small["scores"] = ((*SAMPLE_DIMS, "sample", "component"), draws.scores)
        effects = model.score_prior.effects
        if effects.names:
            small[EFFECT_SHIFT] = shift_variable(
                effects, observations.data, draws.values, draws.scores, draws.rng
            )
        coords |= {"rank": np.arange(k), "component": np.arange(k)}
        coords |= sample_coordinates(observations.data)
        large = {"loadings": by_component(features, draws.loadings, *SAMPLE_DIMS)} | large
    kept = {"chain": coords["chain"], "draw": coords["draw"][:: draws.stride]}
    return xr.Dataset(small, coords), xr.Dataset(large, kept)


def _feature_summary(model: Model, features: Features, draws: Collection) -> xr.Dataset:
    summaries = {}
    if model.n_components:
        summaries = {k: by_component(features, v) for k, v in draws.loading_summaries().items()}
    for name in by_feature(model):
        means, errors = draws.chain_means(name)
        summaries[name] = features.expand(means.mean(0))
        summaries[f"{name}_by_chain"] = features.expand(means, "chain")
        summaries[f"{name}_error_by_chain"] = features.expand(errors, "chain")
    return xr.Dataset(summaries)


def _has_prior(variable: Variable) -> bool:
    return any(map(is_free, variable.priors.values()))
