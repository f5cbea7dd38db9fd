"""One measure for every sampler, taken on the quantities that no rotation changes."""

from typing import Any

import numpy as np
from arviz_stats.base import array_stats

_VARIANCES = ("noise_variance", "signal_variance", "nugget")
# By the number of lengths.
HYPERPARAMETERS = {1: (*_VARIANCES, "length"), 2: (*_VARIANCES, "length[y]", "length[x]")}


def summarise(hyper: np.ndarray, variances: np.ndarray) -> dict[str, Any]:
    """From (chain, draw, h) hyper-parameters and (chain, draw, k) falling eigenvalues of WᵀW.

    Moments are those of the logs, as the nugget's posterior spans orders of magnitude.
    """
    names = [*HYPERPARAMETERS[hyper.shape[-1] - len(_VARIANCES)]]
    names += [f"component_variance[{i}]" for i in range(variances.shape[-1])]
    logs = np.moveaxis(np.log(np.concatenate([hyper, variances], axis=-1)), -1, 0)
    columns = {
        "log_mean": logs.mean((1, 2)),
        "log_sd": logs.std((1, 2), ddof=1),
        "log_mean_error": array_stats.mcse(logs, method="mean"),
        "ess_bulk": array_stats.ess(logs, method="bulk"),
    }
    return {
        "chains": logs.shape[1],
        "draws": logs.shape[2],
        "ess": float(columns["ess_bulk"].min()),
        "r_hat": float(array_stats.rhat(logs).max()),
        "quantities": {
            name: {key: float(column[i]) for key, column in columns.items()}
            for i, name in enumerate(names)
        },
    }
