"""Cross-validated predictive density, by refitting."""

from collections.abc import Callable

import numpy as np
import xarray as xr
from sklearn.model_selection import GroupKFold

from bayes_stpca._errors import InputError, require_count
from bayes_stpca.results.fit import Fit

_MIN_GROUPS = 3  # A label with fewer values is a class, and no subject.


def split(data: xr.DataArray, folds: int, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Training and test positions, with each `group` whole in one fold."""
    has_groups = "group" in data.coords and data["group"].dims == ("sample",)
    groups = data["group"].values if has_groups else np.arange(len(data))
    if require_count("folds", folds, minimum=2) > len(np.unique(groups)):
        raise InputError(
            f"{folds} folds are more than the {len(np.unique(groups))} "
            f"{'groups' if has_groups else 'samples'} in the data: use fewer."
        )
    return list(
        GroupKFold(folds, shuffle=True, random_state=seed % 2**32).split(groups, groups=groups)
    )


def split_repeats(data: xr.DataArray, splits: list[tuple[np.ndarray, np.ndarray]]) -> list[str]:
    """A note on each label that may mark repeated samples, and that the folds cut through."""
    labels = {str(name): c.values for name, c in data.coords.items() if c.dims == ("sample",)}
    notes = []
    for name in [] if "group" in labels else sorted(labels.keys() - {"label", "batch"}):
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
    splits: list[tuple[np.ndarray, np.ndarray]],
) -> tuple[np.ndarray, bool]:
    """Each sample's log density under a fit without its fold, and whether all were reliable."""
    density = np.empty(len(data))
    reliable = True
    for fold, (_, test) in enumerate(splits):
        fit = fit_to(fold)
        density[test] = fit.log_predictive(data[test]).values
        reliable &= fit.reliable
    return density, reliable
