"""The level at which a term is tested: which samples are averaged, and which are independent.

A term that is constant within subjects is compared between subjects, or between the batches or days
that fix it. A term that varies within subjects is compared within them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg
import scipy.sparse
import xarray as xr

from bayes_stpca.data.columns import column_name, find_column, header_of
from bayes_stpca.data.design import Term
from bayes_stpca.data.folds import GROUP
from bayes_stpca.data.nesting import (
    count,
    fixes,
    fixing_columns,
    joined,
    level_codes,
    replicates,
    row_codes,
)
from bayes_stpca.data.terms import (
    AnyTerm,
    Drift,
    Interaction,
    Roles,
    effect_term,
    is_group,
    term_in_role,
)

SAMPLE = "sample"
# The share of a term's variation that must lie within subjects, for it to be compared there.
_LEAST_WITHIN = 0.2
_NEGLIGIBLE = 1e-8  # A singular value, among columns whose entries are about one.


@dataclass(frozen=True, eq=False)
class Units:
    """One term's regression. Each of its U rows is the mean of some of the N samples."""

    term: AnyTerm
    row: np.ndarray  # (N,) each sample's; −1 if it lacks a value that the regression needs.
    unit: np.ndarray  # (U,) each row's independent unit. Only a subject can have several rows.
    name: str  # Of the column whose levels are the units, or "sample".
    columns: np.ndarray  # (U, L) the term's.
    covariates: np.ndarray  # (U, p) with the intercept, or with one for each subject.
    is_nuisance: bool  # Whether it only groups the samples, as a subject or a day may.

    @classmethod
    def of(cls, data: xr.DataArray, roles: Roles, name: str) -> "Units":
        """For one of the effects or the drift, with all the other terms as covariates."""
        term = term_in_role(data, roles, name)
        others = _other_terms(data, roles, term)
        is_used = np.all([each.is_known(data) for each in (term, *others)], axis=0)
        columns = term.columns(data)
        unit, unit_name, others = _independent_units(data, roles, term, others, is_used)

        keys = unit[:, None]
        if unit_name == GROUP and varies_within(columns[is_used], unit[is_used]):
            keys = np.column_stack([unit, columns])
        row = np.full(len(unit), -1)
        row[is_used] = row_codes(keys[is_used])
        averaging = _averaging(row)
        first = np.flatnonzero(is_used)[np.unique(row[is_used], return_index=True)[1]]
        unit = np.unique(unit[first], return_inverse=True)[1]

        is_within = count(unit) < len(unit)
        intercepts = np.eye(count(unit))[unit] if is_within else np.ones((len(unit), 1))
        design = _Covariates(averaging @ columns, intercepts)
        for other in others:
            values = other.columns(data)
            is_constant = fixes(row[is_used], row_codes(values[is_used]))
            design.add(other, averaging @ values, is_constant=is_constant)
        if unit_name == GROUP:
            unit_name = header_of(data[GROUP])
        is_nuisance = design.holds_another or (is_group(data, name) and name != roles.names[0])
        return cls(term, row, unit, unit_name, design.columns, design.covariates, is_nuisance)

    @property
    def count(self) -> int:
        """The independent units."""
        return count(self.unit)

    @property
    def is_within(self) -> bool:
        """Whether the term is compared within subjects."""
        return self.count < len(self.unit)

    @cached_property
    def freedom(self) -> int:
        """The rows that are left for the variance."""
        return len(self.unit) - rank(self.columns, self.covariates)

    @cached_property
    def is_confounded(self) -> bool:
        """Whether the design leaves nothing to test the term with."""
        return not self.freedom or rank(self.columns, self.covariates) == rank(self.covariates)

    def average(self, values: np.ndarray) -> np.ndarray:
        """The (U, m) means of (N, m) values over their numbers; NaN where a row has none."""
        is_seen = ~np.isnan(values)
        if is_seen.all():
            return np.asarray(self._averaging @ values)
        seen = self._averaging @ (1.0 * is_seen)
        return (self._averaging @ np.where(is_seen, values, 0.0)) / np.where(seen, seen, np.nan)

    @cached_property
    def _averaging(self) -> scipy.sparse.csr_array:
        return _averaging(self.row)


def asked_among(data: xr.DataArray, effects: Sequence[str]) -> tuple[str, ...]:
    """The effects that a lab asks about: the first, and the others that do not only group samples.

    Those that only group them are the group, the batch, and any that fixes an earlier effect.
    """
    asked = list(effects[:1])
    for name in effects[1:]:
        term = effect_term(data, name)
        is_design = is_group(data, name) or column_name(data, name) == "batch"
        if isinstance(term, Term) and term.levels is not None:
            earlier = (row_codes(effect_term(data, each).columns(data)) for each in asked)
            is_design |= any(fixes(level_codes(data, name), values) for values in earlier)
        if not is_design:
            asked.append(name)
    return tuple(asked)


def independent_groups(data: xr.DataArray, name: str) -> np.ndarray:
    """(N,) integers for the sets that folds must keep whole when a term is predicted.

    They are the groups, joined by any column that fixes the term, such as the day of measurement.
    """
    groups = replicates(data)
    term = effect_term(data, name)
    values = row_codes(term.columns(data))
    for column in fixing_columns(data, term, ()):
        coarser = joined(groups, column.codes)
        if column.can_be_unit and count(coarser) > min(count(values), count(column.codes) - 1):
            groups = coarser
    return groups


def varies_within(columns: np.ndarray, groups: np.ndarray) -> bool:
    """Whether enough of the variation of (N, L) columns lies within the groups to compare there."""
    groups = np.unique(groups, return_inverse=True)[1]
    within = columns - (_averaging(groups) @ columns)[groups]
    return bool(np.sum(within**2) > _LEAST_WITHIN * np.sum((columns - columns.mean(0)) ** 2))


def rank(*blocks: np.ndarray) -> int:
    """Of some blocks of columns, side by side."""
    return int(np.sum(scipy.linalg.svdvals(np.hstack(blocks)) > _NEGLIGIBLE))


class _Covariates:
    """Gathers those that can be estimated beside a term, at the level of its rows."""

    def __init__(self, columns: np.ndarray, intercepts: np.ndarray) -> None:
        self.columns = columns
        self.covariates = intercepts
        self.holds_another = False
        self._intercepts = intercepts
        self._span = rank(columns, intercepts)

    def add(self, other: AnyTerm, values: np.ndarray, *, is_constant: bool) -> None:
        """A column of the samples that is constant within the rows is added whatever it costs."""
        if rank(values, self._intercepts) == rank(self._intercepts):
            return
        is_inside = rank(self.columns, values, self._intercepts) == self._span
        if is_inside and rank(values, self._intercepts) < self._span:
            self.holds_another |= isinstance(other, Term)
        elif is_constant and isinstance(other, Term):
            self.covariates = np.hstack([self.covariates, values])
        elif isinstance(other, Drift):
            for shape in values.T:
                self._add_if_affordable(shape[:, None])
        else:
            self._add_if_affordable(values)

    def _add_if_affordable(self, values: np.ndarray) -> None:
        """The term must stay estimable, with half of the degrees of freedom that it has alone."""
        wider = np.hstack([self.covariates, values])
        before = rank(self.columns, self.covariates)
        after = rank(self.columns, wider)
        is_estimable = after - rank(wider) == before - rank(self.covariates)
        freedom = len(wider) - after
        if is_estimable and (after == before or 2 * freedom >= len(wider) - self._span):
            self.covariates = wider


def _other_terms(data: xr.DataArray, roles: Roles, term: AnyTerm) -> list[AnyTerm]:
    """Single columns first. An interaction's parts count even if the model lacks them."""
    others = [term_in_role(data, roles, name) for name in roles.names if name != term.name]
    if isinstance(term, Interaction):
        others += term.parts
    others = [other for other in others if not is_group(data, other.name)]
    return sorted(others, key=lambda other: not isinstance(other, Term))


def _independent_units(
    data: xr.DataArray, roles: Roles, term: AnyTerm, others: list[AnyTerm], is_used: np.ndarray
) -> tuple[np.ndarray, str, list[AnyTerm]]:
    """Each sample's unit, what the units are called, and the terms that are left as covariates."""
    if is_group(data, term.name):
        return np.arange(len(is_used)), SAMPLE, others
    groups = replicates(data)
    columns = term.columns(data)[is_used]
    values = row_codes(columns)

    fixing = {}
    covariates: list[AnyTerm] = []
    for other in others:
        if isinstance(other, Interaction) or other.levels is None:
            covariates.append(other)
            continue
        codes = level_codes(data, other.name)
        is_fixing = fixes(codes[is_used], values)
        is_inside_groups = fixes(codes[is_used], groups[is_used])
        if is_fixing and not is_inside_groups:
            fixing[header_of(find_column(data, other.name))] = codes
        if isinstance(other, Drift) or not (is_fixing or is_inside_groups):
            covariates.append(other)
    if not isinstance(term, Drift):
        unmodelled = fixing_columns(data, term, roles.names)
        fixing |= {header_of(data[c.name]): c.codes for c in unmodelled if c.can_be_unit}
    if not fixing:
        return groups, GROUP if count(groups) < len(groups) else SAMPLE, covariates

    # A subject who has several of the term's values would join all their days into one unit.
    units = np.arange(len(groups)) if varies_within(columns, groups[is_used]) else groups
    for codes in fixing.values():
        units = joined(units, codes)
    return units, min(fixing, key=lambda name: count(fixing[name])), covariates


def _averaging(row: np.ndarray) -> scipy.sparse.csr_array:
    """(U, N) weights that give each row the mean of its samples."""
    samples = np.flatnonzero(row >= 0)
    sizes = np.bincount(row[samples])
    entries = 1 / sizes[row[samples]], (row[samples], samples)
    return scipy.sparse.csr_array(entries, (len(sizes), len(row)))
