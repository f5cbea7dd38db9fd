"""Which of a model's adjustments can be made in a sample from a new group."""

import numpy as np
import xarray as xr

from bayes_stpca.data.columns import find_column, holds_numbers
from bayes_stpca.data.folds import has_groups, sample_groups


def lasting_adjustments(data: xr.DataArray, adjust: tuple[str, ...]) -> tuple[str, ...]:
    """Those that are not the group itself, under any name.

    A paired study adjusts for its subjects, and a new subject has no offset to be adjusted by.
    """
    if not has_groups(data):
        return adjust
    groups = sample_groups(data)
    return tuple(name for name in adjust if not _is_group(find_column(data, name), groups))


def _is_group(column: xr.DataArray, groups: np.ndarray) -> bool:
    if holds_numbers(column):
        return False
    levels, codes = np.unique(column.values, return_inverse=True)
    pairs = np.unique(np.column_stack([codes, groups]), axis=0)
    return len(pairs) == len(levels) == len(np.unique(groups))
