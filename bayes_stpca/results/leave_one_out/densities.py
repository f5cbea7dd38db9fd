"""The integrated densities of a fit's samples, and the estimate that they give.

    ℓᵢ = log ∫ p(xᵢ | v, the others and their scores, θ) p(v | the other scores, the design) dv

The posterior without sample i is the whole posterior reweighted by exp(−ℓᵢ).
"""

import numpy as np
import pandas as pd
import scipy.special
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca._runtime import numerics, parallel_map
from bayes_stpca.data.censoring import has_censoring
from bayes_stpca.data.folds import sample_groups
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.base import Model
from bayes_stpca.models.gsppca.model import SpikeAndSlab
from bayes_stpca.models.priors import is_free
from bayes_stpca.models.stpca.loadings import GaussianLoadings
from bayes_stpca.results.draws import FlatDraws
from bayes_stpca.results.leave_one_out.gaussian import GaussianFeatures
from bayes_stpca.results.leave_one_out.others import ScoreBatch
from bayes_stpca.results.leave_one_out.quadrature import Quadrature
from bayes_stpca.results.leave_one_out.selected import SelectedFeatures
from bayes_stpca.results.statistics import smoothed_weights
from bayes_stpca.targets.base import batches

DRAWS = 1000  # Of every fit, so that their errors and k-hats compare.
_ALONE = 1 - 1e-9  # The leverage of a sample that has a free column to itself.
_RESCALED_DRAWS = 4
_RESCALED_SAMPLES = 200


@numerics()
def log_densities(draws: FlatDraws) -> np.ndarray:
    """(B, N) ℓ, in the data's own units."""
    model = draws.model
    observations = draws.observations
    require_available(model, observations)
    values = observations.design.to_samples(observations.rows)
    is_selected = model.n_components and isinstance(model.loading_prior, SpikeAndSlab)
    features = (SelectedFeatures if is_selected else GaussianFeatures)(draws, values)
    size = ScoreBatch(draws, np.zeros(1, dtype=int)).others.start.shape[1]
    quadrature = Quadrature(size, is_dear=features.is_dear)

    def of_draws(part: slice) -> np.ndarray:
        batch = ScoreBatch(draws, np.arange(len(draws))[part])
        return quadrature.log_integral(features.integrand(batch)).reshape(len(batch.at), -1)

    parts = batches(len(draws), 4 * features.numbers_per_draw)  # Small enough for the cache.
    densities = np.concatenate([*parallel_map(of_draws, parts)])
    if model.scale is not None:
        densities += _rescaling(draws, values, features, quadrature, densities)
    given = observations.features.flatten(observations.data.values)
    slopes = observations.transformation.log_slope(given) - np.log(observations.scale)
    return densities + slopes.sum(1)


def require_available(model: Model, observations: Observations) -> None:
    """Refuse what has no integrated density, in one sentence that says what to use."""
    remedy = "use compare_models(folds=), which refits."
    if model.n_components and type(model.loading_prior) not in (GaussianLoadings, SpikeAndSlab):
        raise InputError(
            f"{type(model).__name__}'s loadings cannot be integrated out, so it has no "
            f"leave-one-out densities: {remedy}"
        )
    if observations.has_gaps or has_censoring(observations.data):
        raise InputError(
            f"Data with missing or censored cells have no leave-one-out densities: {remedy}"
        )
    leverage = (np.linalg.qr(observations.design.columns)[0] ** 2).sum(1)
    if leverage.max() > _ALONE:
        raise InputError(
            f"Sample {observations.data['sample'].values[leverage.argmax()]} is alone in a level "
            "that is adjusted for, so the others cannot predict it: drop it, or make that "
            "coordinate an effect."
        )


def repeats_note(data: xr.DataArray) -> list[str]:
    """A sentence if some samples share a group."""
    if len(np.unique(sample_groups(data))) == len(data):
        return []
    return [
        "Leave-one-out keeps a sample's repeats in, so it judges a further sample of a known "
        "group: to judge new groups, use compare_models(folds=)."
    ]


def by_sample(densities: np.ndarray, observations: Observations) -> pd.DataFrame:
    """Each sample's `elpd` by Pareto-smoothed importance sampling, and the weights' `pareto_k`."""
    rows = []
    for density in densities.T:
        weights, tail = smoothed_weights(-density)
        rows.append((scipy.special.logsumexp(density, b=weights), tail))
    index = pd.Index(observations.data["sample"].values, name="sample")
    return pd.DataFrame(rows, index, ["elpd", "pareto_k"])


def _rescaling(
    draws: FlatDraws,
    values: np.ndarray,
    features: GaussianFeatures | SelectedFeatures,
    quadrature: Quadrature,
    densities: np.ndarray,
) -> np.ndarray:
    """(N,) what each density changes by when the divisors are estimated without its sample.

    They are fixed before the fit, so no weight can leave the sample out of them, and each would
    flatter the total by about a nat. The change hardly depends on the draw. Among very many
    samples it is small, and most get the mean of some.
    """
    count, d = values.shape
    samples = np.unique(np.arange(_RESCALED_SAMPLES) * count // _RESCALED_SAMPLES)
    chosen = np.unique((2 * np.arange(_RESCALED_DRAWS) + 1) * len(draws) // (2 * _RESCALED_DRAWS))
    each_draw = [ScoreBatch(draws, np.array([draw])) for draw in chosen]
    scores = draws.observations.design.to_rows(each_draw[0].scores[0])
    axes = np.linalg.qr(draws.observations.design.to_samples(scores))[0]
    residuals = values - axes @ (axes.T @ values)
    squares = (residuals**2).sum(0)

    def change(part: slice) -> np.ndarray:
        some = samples[part]
        factors = np.array([_factors(draws, i, squares - residuals[i] ** 2) for i in some])
        changes = []
        for batch in each_draw:
            rows = batch.rows(values, some) * factors[:, None]
            rescaled = quadrature.log_integral(features.integrand_of(batch, some, rows))
            changes.append(rescaled - densities[batch.at[0], some])
        return np.mean(changes, 0) + np.log(factors).sum(1)

    parts = batches(len(samples), d * (draws.model.n_components + 1))
    changes = np.concatenate([*parallel_map(change, parts)])
    shifts = np.full(count, changes.mean())
    shifts[samples] = changes
    return shifts


def _factors(draws: FlatDraws, sample: int, squares: np.ndarray) -> np.ndarray:
    """(d,) that take the data to the scaling that the other samples give.

    A free noise variance would follow a level's common factor, so that factor is set to keep the
    others' squared residuals, `squares`, at their sum.
    """
    model = draws.model
    whole = draws.observations
    others = model.observe(whole.data[np.delete(np.arange(len(whole.data)), sample)])
    divisors = whole.features.flatten(others.features.expand(others.scale).values)
    factors = np.nan_to_num(whole.scale / divisors, nan=1.0)  # A feature may now be constant.
    for level in model.noise.levels.each:
        if is_free(level.pick(model.noise_variance)):
            at = level.positions(whole.features)
            factors[at] /= np.sqrt(np.average(factors[at] ** 2, weights=squares[at]))
    return factors
