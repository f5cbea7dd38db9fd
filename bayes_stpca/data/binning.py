"""Averaging runs of neighbours along an axis."""

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.axes import extent, locations_of, stretches
from bayes_stpca.data.censoring import censored_sides, has_censoring, with_sides
from bayes_stpca.data.formats.options import option

_MOST_LOST = 0.2  # Of a bin's cells.


def binned(
    data: xr.DataArray, dim: str, size: int, source: str, *, is_training: bool
) -> xr.DataArray:
    """The means of `size` neighbours, without what is left before each gap and at the end.

    A bin with a censored cell is censored on that side. With cells on both sides it is missing.
    """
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

    # The true mean lies beyond the mean of the readings and limits, if these are all on one side.
    bins = data.copy(data=sides).coarsen({dim: size})
    highest = bins.reduce(np.max).values
    lowest = bins.reduce(np.min).values
    return with_sides(means.where(highest - lowest < 2), np.sign(highest + lowest))


def _mean_of_rest(values: np.ndarray, axis: tuple[int, ...]) -> np.ndarray:
    return np.nansum(values, axis) / (~np.isnan(values)).sum(axis).clip(1)
