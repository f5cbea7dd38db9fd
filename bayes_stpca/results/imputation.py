"""Missing and censored cells filled in, with their intervals."""

import numpy as np
import xarray as xr

from bayes_stpca.data.censoring import ABOVE, BELOW, censored_sides
from bayes_stpca.data.observations import Observations
from bayes_stpca.results import layout
from bayes_stpca.results.statistics import INTERVAL

MOST_NUMBERS = 2**24  # Of the draws of new samples' cells.


def hidden_cells(observations: Observations, data: xr.DataArray) -> np.ndarray:
    """(m, d) whether each cell of an unmasked feature is missing or censored."""
    return observations.features.flatten(np.isnan(data.values) | (censored_sides(data) != 0))


def imputed(observations: Observations, data: xr.DataArray, cells: np.ndarray) -> xr.Dataset:
    """`Fit.impute`, from (B, M) draws of the data's hidden cells in the model's units."""
    features = observations.features
    given = features.flatten(data.values)
    is_missing = hidden_cells(observations, data)
    scale = np.broadcast_to(observations.scale, given.shape)[is_missing]
    draws = observations.transformation.inverse(cells * scale)
    sides = features.flatten(censored_sides(data))[is_missing]
    # The way through the model's units and back may round a draw past its limit.
    least = np.where(sides == ABOVE, given[is_missing], -np.inf)
    most = np.where(sides == BELOW, given[is_missing], np.inf)
    draws = draws.clip(least, most)
    # With Weibull's positions, a further draw falls inside as often as is stated.
    ends = np.quantile(draws, [(1 - INTERVAL) / 2, (1 + INTERVAL) / 2], 0, method="weibull")
    summaries = {
        "mean": draws.mean(0).clip(least, most),
        "sd": draws.std(0),
        "low": ends[0],
        "high": ends[1],
    }
    is_constant = ~np.isnan(observations.constants)
    constants = data.values[:, is_constant]  # A new sample keeps what it has there.
    constants = np.where(np.isnan(constants), observations.constants[is_constant], constants)
    arrays = {}
    for name, values in summaries.items():
        whole = np.zeros(given.shape) if name == "sd" else given.astype(float)
        whole[is_missing] = values
        arrays[name] = features.expand(whole, "sample")
        if is_constant.any():
            arrays[name].values[:, is_constant] = 0.0 if name == "sd" else constants
    return xr.Dataset(arrays, layout.sample_coordinates(data))
