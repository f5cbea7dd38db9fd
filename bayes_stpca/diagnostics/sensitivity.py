"""How Bayes factors move when the priors are made wider or narrower."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import scipy.special

from bayes_stpca.results import layout
from bayes_stpca.results.fit import Fit
from bayes_stpca.results.statistics import MAX_PARETO_K, pareto_k

# Factors on the sd of every log-normal prior, as all the defaults on variances and lengths are.
# Twice as wide would give weights of infinite variance wherever the data say little.
WIDTHS = {"narrower": 1 / 1.4, "wider": 1.4}


def prior_sensitivity(fits: Mapping[Any, Fit], table: pd.DataFrame, best: Any) -> pd.DataFrame:
    """Log Bayes factors against `best` under other priors, by reweighting each fit's draws."""
    weights = {key: _log_weights(fit) for key, fit in fits.items()}
    changes = {
        key: scipy.special.logsumexp(w, 1) - math.log(w.shape[1]) for key, w in weights.items()
    }
    tails = {key: max(map(pareto_k, w)) for key, w in weights.items()}
    rows = []
    for key, factor in table["log_bayes_factor"].items():
        moved = factor + changes[key] - changes[best] if key in fits else [math.nan] * len(WIDTHS)
        tail = max(tails[key], tails[best]) if key in fits else math.nan
        rows.append([factor, *moved, tail, tail <= MAX_PARETO_K])
    columns = ["log_bayes_factor", *WIDTHS, "pareto_k", "reliable"]
    return pd.DataFrame(rows, table.index, columns)


def _log_weights(fit: Fit) -> np.ndarray:
    """(width, draws) log ratios of the changed prior to the one that was used."""
    values = layout.hyperparameter_values(fit.model, fit.idata["posterior"].to_dataset())
    widths = np.array([*WIDTHS.values()])[:, None]
    total = np.zeros((len(widths), values["noise_variance"].size))
    for name, prior in fit.model._hyperparameters().items():
        if type(prior) is dist.LogNormal and np.ptp(values[name]):  # Tuned ones use no prior.
            z = (np.log(values[name].ravel()) - prior.loc) / prior.scale
            total += z**2 / 2 * (1 - widths**-2) - np.log(widths)
    return total
