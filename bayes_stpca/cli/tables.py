"""Results as flat tables and as JSON-ready records."""

import math
from typing import Any

import numpy as np
import pandas as pd
import scipy.stats
import xarray as xr

from bayes_stpca.results import layout
from bayes_stpca.results.evidence import Evidence
from bayes_stpca.results.fit import Fit
from bayes_stpca.results.statistics import INTERVAL

_ENDS = ((1 - INTERVAL) / 2, (1 + INTERVAL) / 2)
_MIN_QUANTILE_DRAWS = 200  # With fewer, a quantile is off by over 0.15 sd.


def scores(fit: Fit) -> pd.DataFrame:
    """A row for each sample and component."""
    if not fit.model.n_components:
        return pd.DataFrame(columns=["sample", "component", "mean", "sd", "low", "high"])
    draws = fit.idata["posterior"].to_dataset()["scores"]
    low, high = np.quantile(draws.values, _ENDS, axis=(0, 1))
    sd = draws.values.std((0, 1))
    return _long(draws.mean(layout.SAMPLE_DIMS), sd=sd, low=low, high=high, map=fit.mode["scores"])


def loadings(fit: Fit) -> pd.DataFrame:
    """A row for each feature and component; those of a masked feature are blank."""
    if not fit.model.n_components:
        dims = fit.observations.features.dims
        return pd.DataFrame(columns=[*dims, "component", "mean", "sd", "low", "high"])
    summary = fit.idata["feature_summary"].to_dataset()
    draws = layout.with_loadings(fit.idata)["loadings"]
    mean, sd = summary["loadings_mean"], summary["loadings_sd"]
    if "feature_draws" in fit.idata.children and math.prod(draws.shape[:2]) < _MIN_QUANTILE_DRAWS:
        low, high = (mean + z * sd for z in scipy.stats.norm.ppf(_ENDS))
    else:
        low, high = np.quantile(draws.values, _ENDS, axis=(0, 1))
    names = [name for name in ("sign_probability", "inclusion_probability") if name in summary]
    extra = {name: summary[name] for name in names}
    return _long(mean, sd=sd, low=low, high=high, map=fit.mode["loadings"], **extra)


def records(table: pd.DataFrame | None) -> list[dict[Any, Any]] | None:
    """A table's rows, each with its index."""
    return None if table is None else table.reset_index().to_dict("records")


def evidence_record(evidence: Evidence | None) -> dict[str, Any] | None:
    """An evidence with its verdict."""
    return None if evidence is None else vars(evidence) | {"reliable": evidence.reliable}


def _long(mean: xr.DataArray, **others: Any) -> pd.DataFrame:
    columns = {"mean": mean, **others}

    def flat(values: Any) -> np.ndarray:
        if isinstance(values, xr.DataArray):
            values = values.variable.set_dims(dict(mean.sizes)).values
        return values.ravel()

    names = sorted(
        mean.coords, key=lambda name: (mean.dims.index(mean[name].dims[0]), name not in mean.dims)
    )
    places = {f"{name}_" if name in columns else name: mean[name] for name in names}
    return pd.DataFrame({name: flat(values) for name, values in (places | columns).items()})
