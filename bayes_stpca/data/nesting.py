"""Columns that fix a term, as a patient fixes a diagnosis: their samples are no separate evidence.

A partition of the samples is held as (N,) integer codes from zero.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse
import scipy.sparse.csgraph
import xarray as xr

from bayes_stpca.data.columns import column_names, find_column
from bayes_stpca.data.design import Term, as_text, is_missing
from bayes_stpca.data.folds import GROUP, sample_groups
from bayes_stpca.data.terms import AnyTerm, used_columns

CARRIED = "carried"  # An attribute of a column that its owner has declared no part of the design.
_CHANCE = 0.05
_MOST_IN_LONE_UNITS = 0.25  # The share of the samples whose class may have a single unit.
_FEWEST_VALUES = 8  # Of a number, for its values to be taken for subjects and not for doses.


class FixingColumn(NamedTuple):
    """A column with no role, within each of whose levels a term is constant."""

    name: str
    codes: np.ndarray  # (N,) its partition of all the samples.
    can_be_unit: bool  # Whether it has enough levels to compare the term's values across them.


def row_codes(columns: np.ndarray) -> np.ndarray:
    """The partition by the distinct rows of an (N, p) array."""
    return np.unique(columns, axis=0, return_inverse=True)[1].ravel()


def level_codes(data: xr.DataArray, name: str) -> np.ndarray:
    """The partition by a column. A sample that lacks a value is a level of its own."""
    column = find_column(data, name)
    is_blank = is_missing(column)
    levels, known = np.unique(as_text(column.values[~is_blank]), return_inverse=True)
    codes = np.empty(len(column), dtype=int)
    codes[~is_blank] = known
    codes[is_blank] = len(levels) + np.arange(is_blank.sum())
    return codes


def count(codes: np.ndarray) -> int:
    """The levels of a partition."""
    return len(np.unique(codes))


def fixes(codes: np.ndarray, other: np.ndarray) -> bool:
    """Whether the other partition is constant within each level of the first."""
    return count(row_codes(np.column_stack([codes, other]))) == count(codes)


def joined(codes: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The finest partition that keeps together the samples that either one does."""
    size = codes.max() + other.max() + 2
    ends = codes, codes.max() + 1 + other
    links = scipy.sparse.coo_array((np.ones(len(codes)), ends), (size, size))
    components = scipy.sparse.csgraph.connected_components(links, directed=False)[1]
    return np.unique(components[codes], return_inverse=True)[1]


def replicates(data: xr.DataArray) -> np.ndarray:
    """The samples' groups. One group for all says nothing, so each sample is then its own."""
    groups = sample_groups(data)
    return groups if groups.max() else np.arange(len(groups))


def fixing_columns(data: xr.DataArray, term: AnyTerm, known: tuple[str, ...]) -> list[FixingColumn]:
    """Those that fix a term beyond chance, other than the `known` terms' own; the coarsest first.

    What the group already keeps together does not count, and nor does an exact copy of the term.
    """
    is_known = term.is_known(data)
    values = row_codes(term.columns(data)[is_known])
    groups = replicates(data)[is_known]
    taken = {GROUP, *used_columns(data, (*known, term.name))}
    columns = []
    for name in column_names(data):
        if name in taken or data[name].attrs.get(CARRIED) or _is_copy(data, name, term):
            continue
        # A column with an unreadable cell is refused as a term, but may still mark repeats.
        codes = level_codes(data.assign_coords({name: data[name].drop_attrs()}), name)
        levels = codes[is_known]
        if fixes(levels, values) and _log_chance(levels, values, groups) < math.log(_CHANCE):
            is_filled = ~is_missing(data[name])[is_known]
            can_be_unit = _can_be_unit(levels, values, is_filled, is_number=term.levels is None)
            columns.append(FixingColumn(name, codes, can_be_unit))
    return sorted(columns, key=lambda column: count(column.codes))


def _is_copy(data: xr.DataArray, name: str, term: AnyTerm) -> bool:
    if not isinstance(term, Term):
        return False
    texts = as_text(data[name].values), as_text(find_column(data, term.name).values)
    return bool((texts[0] == texts[1])[term.is_known(data)].all())


def _log_chance(levels: np.ndarray, values: np.ndarray, groups: np.ndarray) -> float:
    """The log probability that every level is pure, if each group drew its value independently.

    With pᵥ the values' frequencies and mₗ the groups in a level, that is Σₗ log Σᵥ pᵥ^mₗ.
    """
    group_levels = np.unique(np.column_stack([groups, levels]), axis=0)[:, 1]
    group_values = np.unique(np.column_stack([groups, values]), axis=0)[:, 1]
    frequencies = np.bincount(group_values) / len(group_values)
    sizes = np.unique(group_levels, return_counts=True)[1]
    chances = (frequencies ** sizes[sizes > 1, None]).sum(1)
    return float(np.log(chances.clip(1e-300)).sum())


def _can_be_unit(
    levels: np.ndarray, values: np.ndarray, is_filled: np.ndarray, *, is_number: bool
) -> bool:
    """Not so for a recoding of the term, or for a stage that only the cases have."""
    if is_number and count(values) >= _FEWEST_VALUES:
        return True
    filled_values = np.unique(np.column_stack([levels, values])[is_filled], axis=0)[:, 1]
    units = np.bincount(filled_values, minlength=values.max() + 1)
    return bool(np.mean(units[values] < 2) <= _MOST_IN_LONE_UNITS)
