"""Results as flat tables and as JSON-ready records."""

import math
from typing import Any

import numpy as np
import pandas as pd
import scipy.stats
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.assessment.assessment import Assessment
from bayes_stpca.assessment.effects.maps import Map
from bayes_stpca.results import layout
from bayes_stpca.results.evidence import Evidence
from bayes_stpca.results.fit import Fit
from bayes_stpca.results.statistics import INTERVAL

_ENDS = ((1 - INTERVAL) / 2, (1 + INTERVAL) / 2)
_MAP_COLUMNS = ("sd", "low", "high", "sign_probability", "components")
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
    mean = summary["loadings_mean"]
    sd = summary["loadings_sd"]
    if "feature_draws" in fit.idata.children and math.prod(draws.shape[:2]) < _MIN_QUANTILE_DRAWS:
        low, high = (mean + z * sd for z in scipy.stats.norm.ppf(_ENDS))
    else:
        low, high = np.quantile(draws.values, _ENDS, axis=(0, 1))
    names = [name for name in ("sign_probability", "inclusion_probability") if name in summary]
    extra = {name: summary[name] for name in names}
    return _long(mean, sd=sd, low=low, high=high, map=fit.mode["loadings"], **extra)


def effects(assessment: Assessment) -> pd.DataFrame:
    """The table from `compare_effects`, or only a header for a model without effects."""
    if not assessment.fit.model.score_prior.effects.names:
        return pd.DataFrame(columns=["effect", "share", "low", "high", "log_bayes_factor", "error"])
    return _required(assessment.effects).reset_index()


def regions(assessment: Assessment) -> pd.DataFrame:
    """A row for each region of each term."""
    if not assessment.fit.model.score_prior.effects.names:
        dims = assessment.fit.observations.features.dims
        return pd.DataFrame(columns=["effect", *dims, "difference", "low", "high"])
    return _required(assessment.regions)


def maps(assessment: Assessment) -> pd.DataFrame:
    """A row for each map and feature."""
    parts = [
        _long(each.values["mean"], each, **{name: each.values[name] for name in _MAP_COLUMNS})
        for term_maps in assessment.maps.values()
        for each in term_maps
    ]
    if parts:
        return pd.concat(parts)
    if "effect maps" in assessment.failures:
        return _required(None)
    dims = assessment.fit.observations.features.dims
    return pd.DataFrame(columns=[*Map._fields[:3], *dims, "mean", *_MAP_COLUMNS])


def validation(assessment: Assessment) -> pd.DataFrame:
    """The held-out predictions of the main term, or only a header if there are none."""
    if assessment.validation is None:
        return pd.DataFrame(columns=["sample", "fold", "truth", "predicted"])
    return assessment.validation.predictions.reset_index()


def outliers(assessment: Assessment) -> pd.DataFrame:
    """A row for each sample."""
    return _required(assessment.outliers).reset_index()


def records(table: pd.DataFrame | None) -> list[dict[Any, Any]] | None:
    """A table's rows, each with its index."""
    return None if table is None else table.reset_index().to_dict("records")


def evidence_record(evidence: Evidence | None) -> dict[str, Any] | None:
    """An evidence with its verdict."""
    return None if evidence is None else vars(evidence) | {"reliable": evidence.reliable}


def _required(table: pd.DataFrame | None) -> pd.DataFrame:
    if table is None:
        raise InputError("The step that makes its table gave no result.")
    return table


def _long(mean: xr.DataArray, leading: Map | None = None, /, **others: Any) -> pd.DataFrame:
    columns = {"mean": mean, **others}
    first = dict(zip(Map._fields[:3], leading, strict=False)) if leading else {}

    def flat(values: Any) -> np.ndarray:
        if isinstance(values, xr.DataArray):
            values = values.variable.set_dims(dict(mean.sizes)).values
        return values.ravel()

    along_one = [name for name, coordinate in mean.coords.items() if coordinate.ndim == 1]
    names = sorted(
        along_one, key=lambda name: (mean.dims.index(mean[name].dims[0]), name not in mean.dims)
    )
    places = {f"{name}_" if name in columns | first else name: mean[name] for name in names}
    return pd.DataFrame(first | {name: flat(values) for name, values in (places | columns).items()})
