"""Where a truth falls among a fit's draws, and whether many such ranks are uniform."""

from functools import lru_cache

import numpy as np
import pandas as pd
import scipy.stats
import xarray as xr

from bayes_stpca.models.base import Model
from bayes_stpca.models.scales import NOISE_SCALE
from bayes_stpca.results import layout
from bayes_stpca.results.draws import FlatDraws
from bayes_stpca.results.fit import Fit

DRAWS = 99  # Thinned to so few, a reliable fit's draws are as good as independent.
LEVELS = (50, 90, 95)
_FALSE_ALARMS = 0.008  # Over all quantities; under 1%, to allow for the simulated null.
_NULL_SIZE = 50_000


def positions(
    fit: Fit, model: Model, truth: xr.Dataset, rng: np.random.Generator
) -> dict[str, float]:
    """For each quantity, a number that is uniform on (0, 1) if the fit is calibrated."""
    kept = layout.with_loadings(fit.idata)
    total = kept.sizes["chain"] * kept.sizes["draw"]
    chains, draws = np.divmod(np.unique(np.arange(DRAWS) * total // DRAWS), kept.sizes["draw"])
    thinned = kept.isel(chain=xr.Variable("i", chains), draw=xr.Variable("i", draws))
    thinned = thinned.drop_vars(["chain", "draw"]).rename(i="draw")
    drawn = _quantities(fit, fit.model, thinned)
    true = _quantities(fit, model, truth.expand_dims("draw"))
    # Ties, as between exact zeros, are broken at random.
    return {
        name: ((values < true[name]).sum() + rng.random() * ((values == true[name]).sum() + 1))
        / (len(values) + 1)
        for name, values in drawn.items()
        if name in true
    }


def _quantities(fit: Fit, model: Model, group: xr.Dataset) -> dict[str, np.ndarray]:
    """Functions of one draw and the data. Aligned loadings are not: they depend on all draws."""
    observations = fit.observations
    k = model.n_components
    draws = FlatDraws(model, observations, group)
    values = draws.values
    loadings = draws.loadings
    means = draws.means
    scores = draws.scores
    n, d = observations.values.shape
    quantities = layout.invariants(model, group)
    if model is not fit.model:  # What another model holds fixed may be free in the fit.
        quantities |= values
    if k:
        for a, b in ((d // 2, d // 2), (d // 3, 2 * d // 3)):
            quantities[f"covariance[{a}, {b}]"] = (loadings[:, :, a] * loadings[:, :, b]).sum(1)
    if k or observations.center:
        for a, b in ((0, d // 2), (n - 1, d // 4)):
            quantities[f"signal[{a}, {b}]"] = means[:, b] + (scores[:, a] * loadings[:, :, b]).sum(
                1
            )
    if observations.has_gaps:
        quantities[f"{layout.MISSING}[0]"] = draws.cells[:, 0]
    if NOISE_SCALE.name in draws.variables:
        quantities[f"{NOISE_SCALE.name}[0]"] = draws.noise_scales[:, 0]
    quantities["log_likelihood"] = np.empty(len(draws))
    for i, scales in enumerate(draws.noise_scales):
        residuals = (draws.data_at(i) - draws.signal(i)) / np.sqrt(scales)[:, None]
        solved, logdet = draws.noise_at(i).precision(residuals)
        terms = n * logdet + d * np.log(scales).sum() + np.vdot(solved, residuals)
        quantities["log_likelihood"][i] = -0.5 * terms
    return quantities


def assess(ranks: pd.DataFrame) -> pd.DataFrame:
    """By quantity: the test of uniformity, and the coverage of central intervals.

    The statistic is the one behind simultaneous ECDF bands (Säilynoja, Bürkner and Vehtari, 2022):
    the smallest binomial tail probability anywhere along the ECDF.
    """
    counts = np.array([np.bincount(ranks[name], minlength=DRAWS + 1) for name in ranks])
    tails, null = _null(len(ranks))
    p_values = _p_value(_smallest_tail(counts, tails), null)
    table = {"p_value": p_values, "passed": p_values > _FALSE_ALARMS / len(counts)}
    edges = np.linspace(0, 100, DRAWS + 2)
    for level in LEVELS:
        inside = np.diff(edges.clip(50 - level / 2, 50 + level / 2)) / np.diff(edges)
        table[f"coverage_{level}"] = counts @ inside / len(ranks)
    return pd.DataFrame(table, pd.Index(ranks.columns, name="quantity"))


def band(replicates: int, quantities: int) -> np.ndarray:
    """The (2, DRAWS + 2) limits that an ECDF of ranks keeps everywhere if `assess` passes it."""
    tails, null = _null(replicates)
    allowed = _p_value(tails, null) > _FALSE_ALARMS / quantities
    ends = allowed.argmax(1), replicates - allowed[:, ::-1].argmax(1)
    return np.array([np.r_[0, end / replicates, 1] for end in ends])


def _p_value(statistic: np.ndarray, null: np.ndarray) -> np.ndarray:
    return (1 + np.searchsorted(null, statistic, "right")) / (1 + len(null))


@lru_cache(maxsize=1)
def _null(replicates: int) -> tuple[np.ndarray, np.ndarray]:
    """The tail probability by place and count, and the sorted statistic of uniform ranks."""
    binomial = scipy.stats.binom(replicates, np.arange(1, DRAWS + 1)[:, None] / (DRAWS + 1))
    counts = np.arange(replicates + 1)
    tails = np.minimum(binomial.cdf(counts), binomial.sf(counts - 1))
    uniform = np.full(DRAWS + 1, 1 / (DRAWS + 1))
    simulated = np.random.default_rng(0).multinomial(replicates, uniform, _NULL_SIZE)
    return tails, np.sort(_smallest_tail(simulated, tails))


def _smallest_tail(counts: np.ndarray, tails: np.ndarray) -> np.ndarray:
    return tails[np.arange(DRAWS), counts.cumsum(1)[:, :-1]].min(1)
