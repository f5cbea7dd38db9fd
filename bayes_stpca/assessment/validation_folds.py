"""The outer folds of a validation, and a sentence for each sample that they cannot test."""

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca._text import listed
from bayes_stpca.assessment.validation_sentences import samples_are, some_of, unlabelled_note
from bayes_stpca.data.columns import find_column, holds_numbers
from bayes_stpca.data.folds import Split, sample_groups, split
from bayes_stpca.data.labellings import level_names
from bayes_stpca.prediction.outcome import PredictedColumn


def outer_splits(
    data: xr.DataArray,
    outcome: PredictedColumn,
    adjust: tuple[str, ...],
    wanted: int,
    rng: np.random.Generator,
) -> tuple[list[Split], list[str]]:
    """Folds of positions in the data, in which every test sample can be predicted; and notes."""
    notes = []
    if len(outcome.known) < len(data):
        notes.append(unlabelled_note(outcome.header, len(data) - len(outcome.known)))
    unit = "group" if len(np.unique(outcome.groups)) < len(outcome.groups) else "sample"
    if len(np.unique(outcome.groups)) < len(np.unique(sample_groups(data)[outcome.known])):
        notes.append(
            f"Another column, such as a day or a batch, fixes {outcome.header}, so its levels are "
            "the groups that are held out whole."
        )
    is_testable = np.ones(len(outcome.known), dtype=bool)
    if outcome.levels is not None and (is_lone := outcome.groups_by_level() == 1).any():
        if is_lone.all():
            raise InputError(
                f"Each class of {outcome.header} has only one {unit}, so none can be held out and "
                f"predicted: add {unit}s."
            )
        is_testable = ~is_lone[outcome.values]
        notes.append(
            f"There is only one {unit} of {some_of(level_names(outcome.levels[is_lone]))}, which "
            f"cannot be both learnt and held out, so the figures leave it out: add {unit}s."
        )
    count = len(np.unique(outcome.groups[is_testable]))
    too_few = InputError(
        f"Too few {unit}s have a value of {outcome.header} to learn from some and predict others: "
        f"add {unit}s."
    )
    if count < 2:
        raise too_few
    if count < wanted:
        notes.append(f"There are only {count} {unit}s to hold out, so there are {count} folds.")

    groups = outcome.groups[is_testable]
    testable = outcome.known[is_testable]
    strata = outcome.values[is_testable]
    splits = []
    unadjustable = 0
    for _, chosen in split(groups, min(wanted, count), rng, strata=strata):
        test = testable[chosen]
        training = outcome.known[~np.isin(outcome.groups, groups[chosen])]
        if len(np.unique(data[outcome.name].values[training])) < 2:
            reason = f"{outcome.header} is the same in all the others"
            notes.append(f"{samples_are(len(test))} not scored, as {reason}.")
            continue
        is_adjustable = _has_known_levels(data, adjust, training)[test]
        unadjustable += int((~is_adjustable).sum())
        if is_adjustable.any():
            splits.append(Split(training, test[is_adjustable]))
    if unadjustable:
        note = (
            f"{samples_are(unadjustable)} not scored, as no other fold has the same level of "
            f"{listed(adjust)} to adjust by: make that an effect instead."
        )
        if not splits:
            raise InputError(note)
        notes.append(note)
    if not splits:
        raise too_few
    return splits, notes


def _has_known_levels(data: xr.DataArray, adjust: tuple[str, ...], known: np.ndarray) -> np.ndarray:
    """(N,) whether each sample's adjusted levels are among those of the samples at `known`."""
    is_known = np.ones(len(data), dtype=bool)
    for name in adjust:
        column = find_column(data, name)
        if not holds_numbers(column):
            is_known &= np.isin(column.values, column.values[known])
    return is_known
