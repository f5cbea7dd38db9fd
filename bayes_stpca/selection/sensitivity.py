"""How Bayes factors move when the priors are made wider or narrower."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd
import scipy.special

from bayes_stpca._runtime import numerics
from bayes_stpca.models import priors
from bayes_stpca.results import layout
from bayes_stpca.results.fit import Fit
from bayes_stpca.results.statistics import MAX_PARETO_K, pareto_k

# Factors that stretch every prior about its median, on the log scale if it is a positive one's.
# Twice as wide would give weights of infinite variance wherever the data say little.
WIDTHS = {"narrower": 1 / 1.4, "wider": 1.4}


def prior_sensitivity(fits: Mapping[Any, Fit], table: pd.DataFrame, best: Any) -> pd.DataFrame:
    """Log Bayes factors against `best` under other priors, by reweighting each fit's draws.

    They are NaN, and not reliable, where neither model has a prior to vary.
    """
    with numerics():
        weights = {key: w for key, fit in fits.items() if (w := _log_weights(fit)) is not None}
    changes = {
        key: scipy.special.logsumexp(w, 1) - math.log(w.shape[1]) for key, w in weights.items()
    }
    tails = {key: max(map(pareto_k, w)) for key, w in weights.items()}
    rows = []
    for key, factor in table["log_bayes_factor"].items():
        moved = [math.nan] * len(WIDTHS)
        tail = math.nan
        if key in fits and (varied := [each for each in (key, best) if each in weights]):
            moved = factor + changes.get(key, 0.0) - changes.get(best, 0.0)
            tail = max(tails[each] for each in varied)
        rows.append([factor, *moved, tail, tail <= MAX_PARETO_K])
    columns = ["log_bayes_factor", *WIDTHS, "pareto_k", "reliable"]
    return pd.DataFrame(rows, table.index, columns)


def _log_weights(fit: Fit) -> np.ndarray | None:
    """(width, draws) log ratios of the changed priors to those that were used, if any were."""
    values = layout.hyperparameter_values(fit.model, fit.idata["posterior"].to_dataset())
    varied = {
        name: prior
        for name, prior in fit.model.hyperparameters().items()
        if np.ptp(values[name]) and not priors.is_improper(prior)  # Tuned ones use no prior.
    }
    if not varied:
        return None
    parameters = priors.Parameters.of(varied)
    # For log-normal priors the stand-in is exact, and compiles nothing.
    density: Callable[[Any], Any] = parameters.rough_log_prior
    if parameters.others:
        density = jax.jit(jax.vmap(parameters.log_prior))
    x = parameters.coordinates(values).reshape(-1, len(varied))
    centre = parameters.centre
    stretched = [
        density(centre + (x - centre) / width) - len(varied) * math.log(width)
        for width in WIDTHS.values()
    ]
    return np.array(stretched) - np.asarray(density(x))
