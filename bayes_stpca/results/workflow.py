"""The groups that ArviZ's predictive, prior-against-posterior and sensitivity functions read."""

import math
import warnings

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError, require_count
from bayes_stpca._runtime import generator, numerics, parallel_map
from bayes_stpca.models import priors
from bayes_stpca.models.distributions import as_written
from bayes_stpca.models.scales import NOISE_SCALE
from bayes_stpca.models.simulation import draw_prior
from bayes_stpca.results import export, layout
from bayes_stpca.results.collection import FEATURE_BUDGET
from bayes_stpca.results.draws import FlatDraws
from bayes_stpca.results.leave_one_out import densities
from bayes_stpca.results.variances import Variation

_LEAST_DRAWS = 2
_LEAST_REWEIGHTED = 20  # The posterior is not thinned to match fewer predictive draws.


def with_workflow_groups(
    tree: xr.DataTree, kept: FlatDraws, draws: int | None, seed: int, budget: int = FEATURE_BUDGET
) -> xr.DataTree:
    """`Fit.workflow`, from a fit's tree and those of its draws that have their loadings."""
    count = _affordable(kept, draws, budget)
    rng = generator(seed, "workflow")
    for name, prior in kept.model.hyperparameters().items():
        priors.require_proper(name, prior, "There is no prior predictive distribution")
    posterior = export.spread_over(kept, count if count >= _LEAST_REWEIGHTED else densities.DRAWS)
    posterior = export.without_strays(posterior, tree)
    replicated = export.spread_over(posterior, count)
    groups = export.groups_at(tree, posterior)
    with numerics():
        prior, prior_predictive = _prior(kept, count, rng)
        groups |= {
            "prior": prior[[name for name in prior.data_vars if name in posterior.group]],
            "prior_predictive": prior_predictive,
            "posterior_predictive": _replicates(replicated, rng),
            "log_prior": _log_prior(posterior),
            "log_likelihood": _log_likelihood(posterior),
        }
    return export.as_tree(groups, tree.attrs)


def _affordable(kept: FlatDraws, draws: int | None, budget: int) -> int:
    data = kept.observations.data
    k = kept.model.n_components
    bytes_each = 8 * (2 * data.size + k * (data[0].size + len(data)))
    room = max(budget // bytes_each, _LEAST_DRAWS)
    if draws is not None and require_count("draws", draws) > room:
        warnings.warn(
            f"{draws:,} draws of the data would pass the budget of {budget // 2**20} MB, "
            f"so {room:,} are made: bin the data for more.",
            stacklevel=4,
        )
    return min(densities.DRAWS if draws is None else int(draws), room)


def _prior(kept: FlatDraws, count: int, rng: np.random.Generator) -> tuple[xr.Dataset, xr.Dataset]:
    """The prior's draws, and their data about the samples' own mean."""
    model = kept.model
    observations = kept.observations
    features = observations.features
    # In turn, as a prior may have to be compiled or tabulated.
    simulated = [draw_prior(model, observations, len(observations.data), rng) for _ in range(count)]
    values = {
        name: np.array([each.values[name] for each in simulated])
        for name in model.hyperparameters()
    }
    loadings = np.array([each.loadings for each in simulated])
    variation = Variation.of(np.array([each.contrasts for each in simulated]), loadings)
    variables = {
        **layout.hyperparameters(model.variables(), values, ("draw",), features),
        **{name: (("draw", "rank"), sizes) for name, sizes in variation.by_rank().items()},
        "scores": (("draw", "sample", "component"), np.array([each.scores for each in simulated])),
        "loadings": layout.by_component(features, loadings, "draw"),
        NOISE_SCALE.name: (("draw", "sample"), np.array([each.noise_scales for each in simulated])),
    }
    coords = {"draw": np.arange(count), "rank": np.arange(model.n_components)}
    prior = xr.Dataset(variables, {**layout.sample_coordinates(observations.data), **coords})
    prior = prior.expand_dims(chain=[0])
    data = np.array([observations.offset + each.signal + each.noise for each in simulated])
    return prior, _as_data(FlatDraws(model, observations, prior), data)


def _replicates(draws: FlatDraws, rng: np.random.Generator) -> xr.Dataset:
    """The same samples with new noise, at each of the draws."""

    def replicate(item: tuple[int, np.random.Generator]) -> np.ndarray:
        draw, stream = item
        signal = draws.signal(draw)
        noise = draws.noise_at(draw).draw(stream, signal.shape)
        return signal + np.sqrt(draws.noise_scales[draw, :, None]) * noise

    return _as_data(draws, np.array([*parallel_map(replicate, enumerate(rng.spawn(len(draws))))]))


def _as_data(draws: FlatDraws, values: np.ndarray) -> xr.Dataset:
    """(B, N, d) values in the model's units, laid out as the observed data are."""
    observations = draws.observations
    by_chain = values.reshape(*draws.shape, *values.shape[1:])
    with np.errstate(over="ignore"):  # A wide prior on a logarithm can pass the largest number.
        array = observations.as_data(by_chain, *layout.SAMPLE_DIMS, "sample")
    coords = {dim: draws.group[dim].values for dim in layout.SAMPLE_DIMS}
    return xr.Dataset({"X": array}, {**layout.sample_coordinates(observations.data), **coords})


def _log_prior(draws: FlatDraws) -> xr.Dataset:
    """Of the free hyper-parameters. The priors below them are the model, and are not scaled."""
    model = draws.model
    values = layout.hyperparameter_values(model, draws.group)
    terms = {name: np.zeros(draws.shape) for name in values}
    for name, prior in model.hyperparameters().items():
        if priors.is_free(prior):
            terms[name] = np.asarray(as_written(prior).log_prob(values[name]))
    free = [variable for variable in model.variables() if variable.name in draws.group]
    arrays = layout.hyperparameters(free, terms, layout.SAMPLE_DIMS, draws.observations.features)
    return xr.Dataset(arrays, {dim: draws.group[dim].values for dim in layout.SAMPLE_DIMS})


def _log_likelihood(draws: FlatDraws) -> xr.Dataset:
    """Variables whose sum, which power scaling takes, is the joint log likelihood.

    `X` holds the integrated densities, which do not multiply to it. Without those the joint
    likelihood is in two parts, so that ArviZ's `loo` refuses it.
    """
    constant, misfit = np.transpose([*parallel_map(lambda i: _joint(draws, i), range(len(draws)))])
    try:
        integrated = densities.log_densities(draws)
    except InputError as error:
        group = export.by_draw(draws, {"joint_constant": constant, "joint_misfit": misfit})
        return group.assign_attrs(note=str(error))
    remainder = constant + misfit - integrated.sum(1)
    return export.by_draw(draws, {"X": integrated, "joint_remainder": remainder})


def _joint(draws: FlatDraws, draw: int) -> tuple[float, float]:
    """The two terms of log p(X | all the variables), with any hidden cells at their draws."""
    residuals = draws.data_at(draw) - draws.signal(draw)
    count, d = residuals.shape
    scales = draws.noise_scales[draw]
    solved, logdet = draws.noise_at(draw).precision(residuals)
    constant = -(count * (logdet + d * math.log(2 * math.pi)) + d * np.log(scales).sum()) / 2
    return constant, -((residuals * solved).sum(1) / scales).sum() / 2
