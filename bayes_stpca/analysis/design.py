"""A study's design: which of the samples' columns the model is given, and in which role."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import xarray as xr

from bayes_stpca._arrays import Data
from bayes_stpca._errors import InputError
from bayes_stpca._text import listed
from bayes_stpca.data.censoring import has_censoring
from bayes_stpca.data.columns import column_names, find_column, header_of, holds_numbers
from bayes_stpca.data.design import as_text, is_missing
from bayes_stpca.data.features import labelled
from bayes_stpca.data.folds import GROUP, has_groups
from bayes_stpca.data.labellings import labellings
from bayes_stpca.data.nesting import (
    CARRIED,
    count,
    fixes,
    fixing_columns,
    level_codes,
    replicates,
)
from bayes_stpca.data.terms import (
    Roles,
    effect_term,
    is_group,
    part_names,
    used_columns,
)
from bayes_stpca.data.units import asked_among, varies_within

_FEWEST_PAIRED = 5  # Subjects, for the model to give each an offset of its own.
_MOST_NAMED = 5  # Samples, in a note.


@dataclass(frozen=True, eq=False)
class StudyDesign:
    """What a model of the study is to be given.

    Attributes
    ----------
    data
        All the samples, with the column that marks their repeats as `group`.
    effects, drift, adjust
        The model's arguments.
    asked
        The terms that the lab asks about, with the main one first.
    columns
        The samples' coordinates that the model or the folds use.
    labelled
        (N,) whether each sample has the values that it needs to train the model.
    notes
        What was decided for the user, in sentences.
    """

    data: xr.DataArray
    effects: tuple[str, ...]
    drift: str | None
    adjust: tuple[str, ...]
    asked: tuple[str, ...]
    columns: tuple[str, ...]
    labelled: np.ndarray
    notes: tuple[str, ...]


def study_design(
    data: Data,
    *,
    effects: Sequence[str] | str | None = (),
    drift: str | None = None,
    adjust: Sequence[str] | str | None = (),
    carry: Sequence[str] = (),
) -> StudyDesign:
    """Give every column that bears on the comparison a role.

    Without `effects` the question is the label. The group and the batch are always allowed for, and
    so is any other column that fixes an asked term. The columns in `carry` are exempt from that.

    Raises
    ------
    InputError
        If a name is no column, or a column fixes an asked term and cannot serve as its unit.
    """
    array = labelled(data)
    for name in used_columns(array, tuple(carry)):
        array = array.assign_coords({name: array[name].assign_attrs({CARRIED: 1})})
    draft = _Draft(array, _names("effects", effects), drift, _names("adjust", adjust))
    draft.find_question()
    draft.find_labelled()
    asked = asked_among(draft.training, draft.effects)
    for name in asked:
        draft.find_units(name)
    draft.allow_for_design(asked)

    columns = used_columns(draft.data, draft.roles.names)
    if has_groups(draft.data) and GROUP not in columns:
        columns.append(GROUP)
    roles = draft.roles
    return StudyDesign(
        draft.data,
        roles.effects,
        roles.drift,
        roles.adjust,
        asked,
        tuple(columns),
        draft.is_labelled,
        tuple(draft.notes),
    )


@dataclass(eq=False)
class _Draft:
    """A design, as its roles are filled in."""

    data: xr.DataArray
    effects: list[str]
    drift: str | None
    adjust: list[str]
    notes: list[str] = field(default_factory=list)
    is_labelled: np.ndarray = field(init=False)
    _units: list[str] = field(default_factory=list)  # Columns that were found to fix a term.

    @property
    def roles(self) -> Roles:
        return Roles(tuple(self.effects), self.drift, tuple(self.adjust))

    @property
    def training(self) -> xr.DataArray:
        return self.data[self.is_labelled]

    def find_question(self) -> None:
        """The label unless effects were named; and the parts of every interaction."""
        if not self.effects and self._is_free("label") and self._divides(self.data, "label"):
            self.effects.append("label")
        for name in tuple(self.effects):
            for part in part_names(self.data, name):
                if self._is_free(str(find_column(self.data, part).name)):
                    self.effects.append(part)
                    self.notes.append(f"{part} is an effect too, since {name} builds on it.")
        if not self.effects:
            taken = {*used_columns(self.data, self.roles.names), GROUP, "batch"}
            others = [name for name in labellings(self.data) if name not in {*taken, "label"}]
            remedy = f"--effects {others[0]}" if others else "--label or --sample-sheet"
            self.notes.append(f"There are no labels to compare: name some, as with {remedy}.")

    def find_labelled(self) -> None:
        """A sample trains the model if it has a value of every term that was named."""
        self.is_labelled = np.ones(len(self.data), dtype=bool)
        for name in used_columns(self.data, self.roles.names):
            lacks = is_missing(self.data[name])
            if lacks.all():
                raise InputError(f"{name} is missing in every sample: fill it in, or leave it out.")
            if lacks.any() and (name != GROUP or GROUP in self.adjust):
                self.is_labelled &= ~lacks
                ids = [str(each) for each in self.data["sample"].values[lacks]]
                if len(ids) > _MOST_NAMED:
                    ids = [*ids[:_MOST_NAMED], f"{len(ids) - _MOST_NAMED} more"]
                self.notes.append(
                    f"The model is trained without {listed(ids)}, for want of a "
                    f"{header_of(self.data[name])}."
                )

    def find_units(self, name: str) -> None:
        """Model each column that fixes a term as its unit: as the group, if there is none yet."""
        while True:
            training = self.training
            known = (*self.roles.names, *self._units)
            columns = fixing_columns(training, effect_term(training, name), known)
            if not columns:
                return
            column = columns[-1]  # The finest is the likeliest to be the subject.
            header = header_of(self.data[column.name])
            if column.name == "batch":  # It has its role, and `compare_effects` judges it.
                self._units.append(column.name)
            elif not column.can_be_unit:
                raise InputError(_needs_role(column.name, header, name))
            elif count(replicates(training)) == len(training):
                self.data = self.data.assign_coords({GROUP: _as_levels(self.data[column.name])})
                self.notes.append(
                    f"Samples that share a {header} always share their {name}, so they count as "
                    f"repeats, and {header} is the group."
                )
            else:
                self.data = self.data.assign_coords(
                    {column.name: _as_levels(self.data[column.name])}
                )
                self._units.append(column.name)
                self.notes.append(
                    f"Samples that share a {header} always share their {name}, so {header} is an "
                    f"effect too, and {name} is compared between its levels."
                )

    def allow_for_design(self, asked: tuple[str, ...]) -> None:
        """Add the group, the batch and the units that were found."""
        training = self.training
        has_group = any(is_group(training, name) for name in self.roles.names)
        is_paired = False
        if not has_group and self._is_free(GROUP) and self._divides(training, GROUP):
            is_paired = self._is_paired(asked)
            if is_paired:
                self.adjust.append(GROUP)
                self.notes.append(
                    f"{listed(asked)} {'varies' if len(asked) == 1 else 'vary'} within each "
                    f"{header_of(training[GROUP])}, so each has an offset of its own, and is "
                    "compared with itself."
                )
            else:
                self.effects.append(GROUP)
        groups = replicates(training)
        for name in ("batch", *self._units):
            if not (self._is_free(name) and self._divides(training, name)):
                continue
            codes = level_codes(training, name)
            is_absorbed = is_paired or GROUP in self.adjust or fixes(codes, groups)
            if not (is_absorbed and fixes(groups, codes)):
                self.effects.append(name)

    def _is_paired(self, asked: tuple[str, ...]) -> bool:
        """Whether free offsets for the groups would leave every term something to go on."""
        training = self.training
        groups = replicates(training)
        # An offset cannot be estimated at a feature that all the samples of a group lack.
        is_blank = np.isnan(training.values)
        has_gaps = has_censoring(training) or (is_blank.any(0) & ~is_blank.all(0)).any()
        if not asked or has_gaps or is_missing(training[GROUP]).any():
            return False
        if self.drift and fixes(groups, level_codes(training, self.drift)):
            return False
        terms = [effect_term(training, name) for name in self.effects]
        is_within = all(varies_within(term.columns(training), groups) for term in terms)
        return is_within and int(np.sum(np.bincount(groups) > 1)) >= _FEWEST_PAIRED

    def _is_free(self, name: str) -> bool:
        """Whether the data have this column, and it is no term by itself yet."""
        single = [each for each in self.roles.names if len(part_names(self.data, each)) == 1]
        return name in column_names(self.data) and name not in used_columns(self.data, (*single,))

    def _divides(self, data: xr.DataArray, name: str) -> bool:
        """Whether a column can be an effect; if not, a note says why."""
        column = find_column(data, name)
        values = column.values[~is_missing(column)]
        if count(values) < 2:
            self.notes.append(f"All samples are of one {name}, so {name} is not an effect.")
            return False
        if count(values) == len(values) and not holds_numbers(column):
            self.notes.append(f"Each sample is a {name} of its own, so {name} is not an effect.")
            return False
        return True


def _names(option: str, given: Sequence[str] | str | None) -> list[str]:
    if given is None or isinstance(given, str):
        return [given] if given else []
    if not (np.iterable(given) and all(isinstance(name, str) for name in given)):
        raise InputError(f"{option} must be a list of names, not {given!r}.")
    return list(given)


def _as_levels(column: xr.DataArray) -> xr.Variable:
    """The column as text, since numbers that mark repeats are names and not amounts."""
    texts = np.where(is_missing(column), "", as_text(column.values))
    return xr.Variable("sample", texts, {"header": header_of(column)})


def _needs_role(name: str, header: str, term: str) -> str:
    return (
        f"The column {header} fixes {term}, and has too few values for {term} to be compared "
        f"across them, so a difference could come from either. If it is a condition of "
        f"measurement, read it with batch={header!r} (--batch {header}). If it only restates or "
        f"follows from {term}, set it aside with data.drop_vars({name!r}) (--carry {header})."
    )
