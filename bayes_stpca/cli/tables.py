"""Results as flat tables and as JSON-ready records."""

import math
from typing import Any

import numpy as np
import pandas as pd
import scipy.stats
import xarray as xr

from bayes_stpca.data.labellings import level_names
from bayes_stpca.report.maps import Map, effect_maps
from bayes_stpca.results import layout
from bayes_stpca.results.evidence import Evidence
from bayes_stpca.results.fit import Fit
from bayes_stpca.results.statistics import INTERVAL

_ENDS = ((1 - INTERVAL) / 2, (1 + INTERVAL) / 2)
_MAP_COLUMNS = ("sd", "low", "high", "sign_probability")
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


def effects(fit: Fit, table: pd.DataFrame | None) -> pd.DataFrame:
    """The table from `compare_effects`, or only a header for a model without effects."""
    if table is not None:
        return table.reset_index()
    if fit.model.score_prior.effects.names:
        raise RuntimeError("The effects could not be compared.")
    return pd.DataFrame(columns=["effect", "share", "low", "high", "log_bayes_factor", "error"])


def maps(fit: Fit) -> pd.DataFrame:
    """A row for each map and feature."""
    parts = [
        _long(found.values["mean"], found, **{name: found.values[name] for name in _MAP_COLUMNS})
        for each in effect_maps(fit).values()
        for found in each
    ]
    columns = [*Map._fields[:3], *fit.observations.features.dims, "mean", *_MAP_COLUMNS]
    return pd.concat(parts) if parts else pd.DataFrame(columns=columns)


def predictions(fit: Fit, new: xr.DataArray, effect: str | None) -> pd.DataFrame:
    """A row for each new sample."""
    columns: dict[str, Any] = {}
    found = xr.Dataset() if effect is None else fit.predict(new, effect)
    if "probability" in found:
        levels = level_names(found["level"].values)
        chances = found["probability"].values
        columns["predicted"] = np.array(levels)[chances.argmax(1)]
        columns |= {f"probability_{n}": c for n, c in zip(levels, chances.T, strict=True)}
    else:
        columns |= {str(name): array.values for name, array in found.items()}
    columns |= {f"score_{i}": scores for i, scores in enumerate(fit.transform(new).values.T)}
    distances = fit.outliers(new)
    table = pd.DataFrame(columns, distances.index).assign(
        **{c: distances[c].values for c in distances}
    )
    return table.reset_index()


def records(table: pd.DataFrame | None) -> list[dict[Any, Any]] | None:
    """A table's rows, each with its index."""
    return None if table is None else table.reset_index().to_dict("records")


def evidence_record(evidence: Evidence | None) -> dict[str, Any] | None:
    """An evidence with its verdict."""
    return None if evidence is None else vars(evidence) | {"reliable": evidence.reliable}


def _long(mean: xr.DataArray, leading: Map | None = None, /, **others: Any) -> pd.DataFrame:
    columns = {"mean": mean, **others}
    first = dict(zip(Map._fields[:3], leading, strict=False)) if leading else {}

    def flat(values: Any) -> np.ndarray:
        if isinstance(values, xr.DataArray):
            values = values.variable.set_dims(dict(mean.sizes)).values
        return values.ravel()

    names = sorted(
        mean.coords, key=lambda name: (mean.dims.index(mean[name].dims[0]), name not in mean.dims)
    )
    places = {f"{name}_" if name in columns | first else name: mean[name] for name in names}
    return pd.DataFrame(first | {name: flat(values) for name, values in (places | columns).items()})
