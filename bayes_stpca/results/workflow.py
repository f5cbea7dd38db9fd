"""The groups that ArviZ's predictive, prior-against-posterior and sensitivity functions read."""

import warnings
from collections.abc import Hashable

import numpy as np
import xarray as xr

from bayes_stpca._errors import require_count
from bayes_stpca._runtime import generator, numerics, parallel_map
from bayes_stpca.models import priors
from bayes_stpca.models.scales import NOISE_SCALE
from bayes_stpca.results import layout
from bayes_stpca.results.collection import FEATURE_BUDGET
from bayes_stpca.results.draws import FlatDraws

DRAWS = 500
_LEAST_DRAWS = 2
# ArviZ makes dimensions of these names itself, and fails on data that already have them.
_RENAMED = {"sample": "observation", "component": "principal_component", "group": "sample_group"}


def with_workflow_groups(
    tree: xr.DataTree, kept: FlatDraws, draws: int | None, seed: int
) -> xr.DataTree:
    """`Fit.workflow`, from a fit's tree and those of its draws that have their loadings."""
    count = _affordable(kept, draws)
    rng = generator(seed, "workflow")
    for name, prior in kept.model.hyperparameters().items():
        priors.require_proper(name, prior, "There is no prior predictive distribution")
    groups = {name: child.to_dataset() for name, child in tree.children.items()}
    # Power scaling weighs the posterior's draws by their log likelihood, which may be thinned.
    for name in groups.keys() & {"posterior", "sample_stats"}:
        groups[name] = groups[name].sel(draw=kept.group["draw"].values)
    groups = {name: group.copy(deep=True) for name, group in groups.items()}
    with numerics():
        prior, predicted = _prior(kept, count, rng)
        groups |= {
            "prior": prior[[name for name in prior.data_vars if name in groups["posterior"]]],
            "prior_predictive": _as_data(kept, predicted),
            "posterior_predictive": _as_data(kept, _replicates(kept, count, rng)),
            "log_prior": _log_prior(kept, groups["posterior"]),
        }
    # ArviZ cannot stack variables that have further coordinates. The data's groups keep them.
    for name in groups.keys() & {"posterior", "prior", "log_likelihood", "log_prior"}:
        groups[name] = groups[name].reset_coords(drop=True)
    names = _new_names(groups)
    renamed = {
        key: group.rename({k: v for k, v in names.items() if k in group.dims or k in group.coords})
        for key, group in groups.items()
    }
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=dict(tree.attrs)), **renamed})


def _affordable(kept: FlatDraws, draws: int | None) -> int:
    data = kept.observations.data
    k = kept.model.n_components
    bytes_each = 8 * (2 * data.size + k * (data[0].size + len(data)))
    room = max(FEATURE_BUDGET // bytes_each, _LEAST_DRAWS)
    if draws is not None and require_count("draws", draws) > room:
        warnings.warn(
            f"{draws:,} draws of the data would pass the budget of {FEATURE_BUDGET // 2**20} MB, "
            f"so {room:,} are made: bin the data for more.",
            stacklevel=4,
        )
    return min(DRAWS if draws is None else int(draws), room)


def _prior(kept: FlatDraws, count: int, rng: np.random.Generator) -> tuple[xr.Dataset, np.ndarray]:
    """The prior's draws, and their (count, N, d) data about the samples' own mean."""
    model = kept.model
    observations = kept.observations
    features = observations.features
    (n, d) = observations.values.shape
    k = model.n_components
    values = {name: np.empty(count) for name in model.hyperparameters()}
    loadings = np.empty((count, k, d))
    scores = np.empty((count, n, k))
    scales = np.empty((count, n))
    data = np.empty((count, n, d))
    for i in range(count):  # In turn, as a prior may have to be compiled or tabulated.
        own = priors.draw(model.hyperparameters(), rng)
        for name, value in own.items():
            values[name][i] = value
        loadings[i] = model.score_prior.mix(model.loading_prior.draw(own, features, rng), rng)
        scores[i] = model.score_prior.draw(own, observations.data, rng)
        scales[i] = model.noise.scales.draw(own, n, rng)
        noise = np.sqrt(scales[i, :, None]) * model.noise.covariance(own, features).draw(
            rng, (n, d)
        )
        data[i] = observations.offset + scores[i] @ loadings[i] + noise
    variances = np.linalg.eigvalsh(loadings @ loadings.mT)[:, ::-1].clip(0)
    variables = {
        **layout.hyperparameters(model.variables(), values, ("draw",), features),
        "component_variance": (("draw", "rank"), variances),
        "scores": (("draw", "sample", "component"), scores),
        "loadings": layout.by_component(features, loadings, "draw"),
        NOISE_SCALE.name: (("draw", "sample"), scales),
    }
    coords = {"draw": np.arange(count), "rank": np.arange(k)}
    prior = xr.Dataset(variables, {**layout.sample_coordinates(observations.data), **coords})
    return prior.expand_dims(chain=[0]), data


def _replicates(kept: FlatDraws, count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, N, d) the same samples with new noise, from draws spread over all the chains."""

    def replicate(item: tuple[int, np.random.Generator]) -> np.ndarray:
        signal = kept.signal(item[0])
        noise = kept.noise_at(item[0]).draw(item[1], signal.shape)
        return signal + np.sqrt(kept.noise_scales[item[0], :, None]) * noise

    chosen = [i * len(kept) // count for i in range(count)]
    return np.array([*parallel_map(replicate, zip(chosen, rng.spawn(count), strict=True))])


def _as_data(kept: FlatDraws, values: np.ndarray) -> xr.Dataset:
    """(count, N, d) values in the model's units, laid out as the observed data are."""
    observations = kept.observations
    with np.errstate(over="ignore"):  # A wide prior on a logarithm can pass the largest number.
        values = observations.to_data_units(values)
    array = observations.features.expand(values[None], *layout.SAMPLE_DIMS, "sample")
    coords = {"chain": [0], "draw": np.arange(len(values))}
    return xr.Dataset({"X": array}, {**layout.sample_coordinates(observations.data), **coords})


def _log_prior(kept: FlatDraws, posterior: xr.Dataset) -> xr.Dataset:
    """Of the free hyper-parameters. The priors below them are the model, and are not scaled."""
    model = kept.model
    values = layout.hyperparameter_values(kept.model, posterior)
    densities = {
        name: np.asarray(prior.log_prob(values[name]))
        if priors.is_free(prior)
        else 0 * values[name]
        for name, prior in model.hyperparameters().items()
    }
    free = [variable for variable in model.variables() if variable.name in posterior]
    arrays = layout.hyperparameters(free, densities, layout.SAMPLE_DIMS, kept.observations.features)
    return xr.Dataset(arrays, {dim: posterior[dim].values for dim in layout.SAMPLE_DIMS})


def _new_names(groups: dict[str, xr.Dataset]) -> dict[Hashable, str]:
    taken = {name for group in groups.values() for name in (*group.variables, *group.dims)}
    names: dict[Hashable, str] = {}
    for old, new in _RENAMED.items():
        while new in taken:
            new += "_"
        names[old] = new
    return names
