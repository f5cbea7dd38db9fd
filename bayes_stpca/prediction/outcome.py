"""The column of the samples that is to be predicted."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.columns import find_column, header_of, holds_numbers, is_unlabelled
from bayes_stpca.data.folds import GROUP
from bayes_stpca.data.labellings import level_names
from bayes_stpca.data.units import independent_groups


@dataclass(frozen=True, eq=False)
class PredictedColumn:
    """The values of the n samples that have one. The others neither teach nor test."""

    name: str  # Of the coordinate.
    header: str  # For sentences.
    known: np.ndarray  # (n,) the samples' positions in the data.
    values: np.ndarray  # (n,) floats, or positions among the levels.
    levels: np.ndarray | None  # None for a number.
    groups: np.ndarray  # (n,) integers for the sets of samples that folds keep whole.

    @classmethod
    def of(cls, data: xr.DataArray, name: str) -> "PredictedColumn":
        """Refuse a column from which nothing could be learnt."""
        column = find_column(data, name)
        header = header_of(column)
        known = np.flatnonzero(~is_unlabelled(column))
        if not len(known):
            raise InputError(f"No sample has a value of {header}, so there is nothing to predict.")
        values = column.values[known]
        levels, codes = np.unique(values, return_inverse=True)
        if len(levels) == 1:
            raise InputError(
                f"{header} is {level_names(levels)[0]} in every sample that has it, so there is "
                "nothing to predict: add samples with other values."
            )
        if holds_numbers(column) and np.isinf(values).any():
            sample = data["sample"].values[known[np.isinf(values).argmax()]]
            raise InputError(f"{header} is infinite in sample {sample}: correct it, or blank it.")
        groups = known
        if column.name != GROUP and (holds_numbers(column) or len(levels) < len(known)):
            groups = independent_groups(data, str(column.name))[known]
        if not holds_numbers(column):
            return cls(str(column.name), header, known, codes, levels, groups)
        return cls(str(column.name), header, known, values.astype(float), None, groups)

    def groups_by_level(self) -> np.ndarray:
        """How many groups hold each level."""
        return np.bincount(np.unique(np.column_stack([self.values, self.groups]), axis=0)[:, 0])
