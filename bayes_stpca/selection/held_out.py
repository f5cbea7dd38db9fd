"""Cross-validated predictive density, by refitting."""

from collections.abc import Callable, Sequence

import numpy as np
import xarray as xr

from bayes_stpca._runtime import generator
from bayes_stpca.data import folds
from bayes_stpca.results.fit import Fit

_MIN_GROUPS = 3  # A label with fewer values is a class, and no subject.


def split(data: xr.DataArray, count: int, seed: int) -> list[folds.Split]:
    """Training and test positions, with each `group` whole in one fold."""
    return folds.split(folds.sample_groups(data), count, generator(seed, "folds"))


def total_errors(values: np.ndarray, data: xr.DataArray) -> np.ndarray:
    """The standard errors of the sums of (..., N) values by sample.

    Repeats are not independent, so the unit is the group: with e the sum of a group's values less
    their overall mean, the variance is Σe²·G/(G − 1) for G groups. One group gives NaN.
    """
    groups = folds.sample_groups(data)
    count = groups.max() + 1
    if count == 1:
        return np.full(values.shape[:-1], np.nan)
    sums = np.zeros((count, *values.shape[:-1]))
    np.add.at(sums, groups, np.moveaxis(values - values.mean(-1, keepdims=True), -1, 0))
    return np.sqrt((sums**2).sum(0) * count / (count - 1))


def difference_errors(densities: np.ndarray, data: xr.DataArray) -> np.ndarray:
    """Of each model's total less the highest, from (models, N) log densities that may be NaN."""
    highest = np.nan_to_num(densities.sum(1), nan=-np.inf).argmax()
    return total_errors(densities - densities[highest], data)


def split_repeats(data: xr.DataArray, splits: Sequence[tuple[np.ndarray, np.ndarray]]) -> list[str]:
    """A note on each label that may mark repeated samples, and that the folds cut through."""
    labels = {str(name): c.values for name, c in data.coords.items() if c.dims == ("sample",)}
    notes = []
    for name in [] if folds.has_groups(data) else sorted(labels.keys() - {"label", "batch"}):
        levels, level = np.unique(labels[name], return_inverse=True)
        parted = {i for training, test in splits for i in set(level[training]) & set(level[test])}
        if parted and len(levels) >= _MIN_GROUPS:
            notes.append(
                f"{len(parted)} of the {len(levels)} values of {name} lie in more than one fold, "
                "which flatters the held-out densities if they mark repeats: keep them whole by "
                f'reading with group="{name}" (--group), or by renaming that coordinate to group.'
            )
    return notes


def held_out_density(
    fit_to: Callable[[int], Fit],
    data: xr.DataArray,
    splits: Sequence[tuple[np.ndarray, np.ndarray]],
) -> tuple[np.ndarray, bool]:
    """Each sample's log density under a fit without its fold, and whether all were reliable."""
    density = np.empty(len(data))
    reliable = True
    for fold, (_, test) in enumerate(splits):
        fit = fit_to(fold)
        density[test] = fit.log_predictive(data[test]).values
        reliable &= fit.reliable
    return density, reliable
