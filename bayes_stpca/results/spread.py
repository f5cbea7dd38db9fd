"""Whether a fit's scores spread alike in all directions, as the model's standard normal ones do.

Components that share one prior variance cannot differ much in size. Where the data's do, the
scores take up the difference. The fitted samples' signal and `component_variance` stay right, but
new samples that are simulated from the fit have components of too even a size.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import scipy.stats
import xarray as xr

from bayes_stpca._runtime import generator
from bayes_stpca.models.base import Model

_FALSE_ALARMS = 0.0005
_DRAWS = 100  # Of the posterior.
_REPLICATES = 2000


class Spread(NamedTuple):
    """The scores' largest variance in any direction over their smallest, and its limit."""

    ratio: float
    limit: float
    typical: float  # Of standard normal scores.

    @property
    def advice(self) -> str:
        """Empty if the ratio is within its limit."""
        if self.ratio <= self.limit:
            return ""
        return (
            f"The scores' variances differ {self.ratio:,.1f}-fold between directions, where "
            f"chance explains {self.limit:,.1f}-fold, so the components are more unequal than the "
            "prior expects. That leaves component_variance right. To simulate new samples as "
            "unequal, use StPCA or GsPPCA with unequal_components=True (--unequal-components)."
        )


def score_spread(model: Model, posterior: xr.Dataset) -> Spread | None:
    """None without two components to compare, and where effects make the scores uneven."""
    center = model.center
    if model.n_components < 2 or not model.score_prior.is_exchangeable:
        return None
    scores = posterior["scores"].transpose(..., "sample", "component").values
    count, k = scores.shape[-2:]
    scores = scores.reshape(-1, count, k)
    scores = scores[:: -(-len(scores) // _DRAWS)]
    if not np.isfinite(scores).all():
        return None
    if center:
        scores = scores - scores.mean(1, keepdims=True)
    # Under the model each draw has the prior's distribution, and their mean is less extreme.
    ratio = np.exp(_log_ratios(scores.mT @ scores).mean())
    return Spread(float(ratio), *chance_spread(count - center, k))


@lru_cache(maxsize=32)
def chance_spread(rows: int, k: int) -> tuple[float, float]:
    """The limit and the typical ratio, from Wishart draws. A fitted Gumbel tail errs upwards."""
    wishart = scipy.stats.wishart(rows, np.eye(k))
    replicated = _log_ratios(wishart.rvs(_REPLICATES, random_state=generator(0, "spread")))
    gumbel = scipy.stats.gumbel_r
    reach = (gumbel.isf(_FALSE_ALARMS) - gumbel.mean()) / gumbel.std()
    typical = float(np.exp(replicated.mean()))
    return typical * float(np.exp(reach * replicated.std())), typical


def _log_ratios(grams: np.ndarray) -> np.ndarray:
    eigenvalues = np.linalg.eigvalsh(grams)
    largest = eigenvalues[:, -1].clip(np.finfo(float).tiny)
    return -np.log((eigenvalues[:, 0] / largest).clip(np.finfo(float).eps))
