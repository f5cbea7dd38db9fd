"""Cross-validated predictive density, by refitting."""

from collections.abc import Callable

import numpy as np
import xarray as xr
from sklearn.model_selection import GroupKFold

from bayes_stpca._errors import InputError, require_count
from bayes_stpca.results.fit import Fit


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


def held_out_density(
    fit_to: Callable[[xr.DataArray], Fit],
    data: xr.DataArray,
    splits: list[tuple[np.ndarray, np.ndarray]],
) -> tuple[np.ndarray, bool]:
    """Each sample's log density under a fit without its fold, and whether all were reliable."""
    density, reliable = np.empty(len(data)), True
    for training, test in splits:
        fit = fit_to(data[training])
        density[test] = fit.log_predictive(data[test]).values
        reliable &= fit.reliable
    return density, reliable
