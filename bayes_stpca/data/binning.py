"""Averaging runs of neighbours along an axis."""

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.axes import extent, locations_of, stretches
from bayes_stpca.data.censoring import censored_sides, first_cell, has_censoring, with_sides
from bayes_stpca.data.formats.options import option

_MOST_LOST = 0.2  # Of a bin's cells.


def binned(
    data: xr.DataArray, dim: str, size: int, source: str, *, is_training: bool
) -> xr.DataArray:
    """The means of `size` neighbours, without what is left before each gap and at the end."""
    locations = locations_of(data, dim, "bin", source)
    kept = np.concatenate([run[: len(run) - len(run) % size] for run in stretches(locations)])
    if not kept.size:
        raise InputError(
            f"{source}: {dim} has {extent(locations)}, too few for bins of {size}; give a "
            f"smaller {option('bin')}."
        )
    data = data.isel({dim: kept})
    sides = censored_sides(data) if has_censoring(data) else None
    data = data.drop_vars([name for name in data.coords if name != dim and dim in data[name].dims])

    # A masked feature masks its bin. A few gaps do not: the bin is then the mean of the rest.
    lost = data.isnull().astype(int)
    if is_training:
        lost = lost + size * data.isnull().all("sample")
    is_kept = lost.coarsen({dim: size}).reduce(np.sum) <= _MOST_LOST * size
    means = data.coarsen({dim: size}).reduce(_mean_of_rest, keep_attrs=True).where(is_kept.variable)
    if sides is None:
        return means

    cell_sides = data.copy(data=np.where(np.isnan(data.values), np.nan, sides))
    bins = cell_sides.coarsen({dim: size})
    mean_sides = bins.reduce(_mean_of_rest).values
    has_censored_cell = abs(cell_sides).coarsen({dim: size}).reduce(np.nansum).values > 0
    # The mean of measured cells and limits is no limit: it lies near the true mean, wherever that
    # is, and a fit that took it for one would push the bin away from it.
    is_mixed = has_censored_cell & (np.abs(mean_sides) < 1) & is_kept.values
    if is_mixed.any():
        raise InputError(
            f"{source}, the bin at {first_cell(means, is_mixed)} is censored in part, so its mean "
            f"is neither a value nor a limit: leave out {option('bin')}, or drop that range with "
            f"{option('exclude')}."
        )
    return with_sides(means, mean_sides)


def _mean_of_rest(values: np.ndarray, axis: tuple[int, ...]) -> np.ndarray:
    return np.nansum(values, axis) / (~np.isnan(values)).sum(axis).clip(1)
