"""Missing cells filled in, with their intervals."""

import numpy as np
import xarray as xr

from bayes_stpca.data.observations import Observations
from bayes_stpca.results import layout
from bayes_stpca.results.statistics import INTERVAL

MOST_NUMBERS = 2**24  # Of the draws of new samples' cells.


def imputed(observations: Observations, data: xr.DataArray, cells: np.ndarray) -> xr.Dataset:
    """`Fit.impute`, from (B, M) draws of the data's missing cells in the model's units."""
    features = observations.features
    given = features.flatten(data.values)
    is_missing = np.isnan(given)
    scale = np.broadcast_to(observations.scale, given.shape)[is_missing]
    draws = observations.transformation.inverse(cells * scale)
    # With Weibull's positions, a further draw falls inside as often as is stated.
    ends = np.quantile(draws, [(1 - INTERVAL) / 2, (1 + INTERVAL) / 2], 0, method="weibull")
    found = {"mean": draws.mean(0), "sd": draws.std(0), "low": ends[0], "high": ends[1]}
    arrays = {}
    for name, values in found.items():
        whole = np.zeros(given.shape) if name == "sd" else given.astype(float)
        whole[is_missing] = values
        arrays[name] = features.expand(whole, "sample")
    return xr.Dataset(arrays, layout.sample_coordinates(data))
