"""Rows of a table that would pass for samples, but are summaries, headers or an axis."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from bayes_stpca._errors import InputError
from bayes_stpca.data.formats.cells import Table
from bayes_stpca.data.formats.headers import (
    DATE_NAME,
    ID_NAME,
    SPECTRAL_NAME,
    TIME_NAME,
    column_key,
    find_locations,
    is_axis_name,
    name_and_units,
)
from bayes_stpca.data.formats.options import Options, key, option
from bayes_stpca.data.formats.patterns import (
    counts_rows,
    is_ordered,
    is_regular,
    is_row_of_locations,
)
from bayes_stpca.data.formats.roles import find_roles, is_annotation, require_ids, row_numbers

_SUMMARY = re.compile(
    r"((grand_|sub)?totals?|mean|average|avg|median|std?\.?_?dev\.?|standard_deviation):?"
)
# These may be initials or a standard, and so count only at the foot of a table.
_LAST_SUMMARY = re.compile(r"(sum|sd|std|sem|%?_?rsd|variance|minimum|maximum):?")
_CLASS_ROW = re.compile(r"(label|class|group|batch)(e?s)?")
_BINS = re.compile(r"bin|bucket|range|ppm")
_ROWS_TRIED = 4  # At the head for further headers, and at the foot for unnamed summaries.
_ROUNDING = 0.005  # Of a summary, in the features' sds.


def require_sample_ids(table: Table, column: int) -> None:
    """Refuse an id that is a duplicate, or that is the name of a summary or of a header."""
    require_ids(table, column)
    require_no_summary_id(table, column)
    ids = table.texts(column).tolist()
    header = key(table.names[column])
    for row, name in enumerate(map(key, ids)):
        is_heading = name == header or SPECTRAL_NAME.fullmatch(name_and_units(name)[0])
        numbers = table.numbers[row, np.isfinite(table.numbers[row])] if is_heading else None
        if numbers is not None and len(numbers) > 2 and is_ordered(numbers):
            raise InputError(f"{_second_header(table, row)}.")
    if (repeated := pd.Index(ids).duplicated()).any():
        row = int(repeated.argmax())
        raise InputError(
            f"{table.place(row, column)}: the id {ids[row]!r} is a duplicate of "
            f"{table.row_places[ids.index(ids[row])]}; make the ids unique, name another column "
            f"with {option('id')}, or read a long table with {option('value')}."
        )


def require_no_summary_id(table: Table, column: int) -> None:
    """Refuse an id such as Total or Mean."""
    ids = pd.Series(table.texts(column))
    for row, name in ids.drop_duplicates().items():
        is_last = row == len(ids) - 1
        if _SUMMARY.fullmatch(key(name)) or (is_last and _LAST_SUMMARY.fullmatch(key(name))):
            raise InputError(
                f"{table.place(row, column)}: {name!r} looks like a summary of other rows; delete "
                "the row, or rename it if it is a sample."
            )


def require_no_summary(table: Table, values: np.ndarray) -> None:
    """Refuse a row near the foot that is the mean, sum or sd of those above, by any name."""
    values = values[:, np.isfinite(values).all(axis=0)]
    for row in range(max(len(values) - _ROWS_TRIED, 4), len(values)):
        above = values[:row]
        with np.errstate(over="ignore", invalid="ignore"):
            sd = above.std(axis=0, ddof=1)
            summaries = {"mean": above.mean(axis=0), "sum": above.sum(axis=0), "sd": sd}
            for name, summary in summaries.items():
                if (sd > 0).sum() > 3 and (np.abs(values[row] - summary) <= _ROUNDING * sd).all():
                    raise InputError(
                        f"{table.source}, {table.row_places[row]}: these values are the {name} of "
                        "the rows above; delete the row, and any other summary."
                    )


def require_one_header(table: Table, values: np.ndarray) -> None:
    """Refuse a second row of locations below the header."""
    values = values[:, np.isfinite(values).all(axis=0)]
    for row in reversed(range(min(_ROWS_TRIED - 1, len(values)))):
        if is_ordered(values[0]) and is_row_of_locations(values[row], values[row + 1 :]):
            raise InputError(
                f"{_second_header(table, row)}; if it is a sample, give {option('header')} the "
                "line of the true header."
            )


def require_no_heading(table: Table, options: Options) -> None:
    """Refuse a row of headings that each span several columns, above the row of their names."""
    if options.header is not None or len(table.cells) < 3 or (table.cells[0, 1:] != "").all():
        return
    for column in np.flatnonzero(table.is_text[1]):
        name = table.cells[1, column]
        is_header = ID_NAME.fullmatch(key(name)) or _CLASS_ROW.fullmatch(key(name))
        if is_header and np.sum(table.cells[:, column] == name) == 1:
            place = table.row_places[1]
            number = place.split()[-1]
            raise InputError(
                f"{table.source}, {place}: this looks like a second header, below a row of "
                f"headings; make it the header with header={number} (--header {number})."
            )


def require_no_row_of_classes(table: Table, options: Options) -> None:
    """Refuse a table whose first row gives each column's class, or whose ids are bins' ranges."""
    if len(table.cells) < 3 or len(table.names) < 5:
        return
    # The headers of such a table are its samples' ids, so none but the first has a role.
    has_roles = any(find_roles(table, Options()).values()) or any(
        column_key(header) in map(column_key, table.names[1:]) for header in options.roles.values()
    )
    if has_roles:
        return
    remedy = (
        f"give {option('transpose')} if each column is a sample, or list the features with "
        f"{option('columns')} if each row is"
    )
    firsts = table.texts(0).tolist()
    classes = table.cells[0, 1:].tolist()
    counts = Counter(classes)
    do_repeat = sum(count > 1 for count in counts.values()) > 1 and 2 * len(counts) <= len(classes)
    is_whole_row = (np.round(table.numbers[:3, 1:]) == table.numbers[:3, 1:]).all(axis=1)
    are_codes = is_whole_row[0] and not is_whole_row[1:].any() and len(counts) <= 5
    is_named = _CLASS_ROW.fullmatch(column_key(firsts[0])) and firsts.count(firsts[0]) == 1
    is_like_classes = do_repeat and (are_codes or table.is_text[0, 1:].all())
    is_above_numbers = table.is_text[0, 0] and np.isfinite(table.numbers[-1, 1:]).any()
    if is_above_numbers and (is_named or is_like_classes):
        raise InputError(
            f"{table.source}, {table.row_places[0]}: {firsts[0][:40]!r} looks like a row of "
            f"classes; {remedy}."
        )
    # Ids such as 1-2 and 3-4 are ranges too, so the spelling or the header must say so.
    is_bin = re.search(r"\d(\.\.|…)", firsts[0]) or _BINS.search(key(table.names[0]))
    is_axis = is_bin and table.is_text[:, 0].all()
    if is_axis and len(find_locations(firsts, range(len(firsts))).by_column) == len(firsts):
        raise InputError(
            f"{table.source}, {table.column_place(0)}: these look like an axis; {remedy}."
        )


def require_samples_in_rows(table: Table, roles: dict[str, int], *, is_located: bool) -> None:
    """Refuse a table whose first column is an axis, so that its columns are the samples."""
    column = next((c for c in row_numbers(table) if not counts_rows(table.numbers[:, c])), None)
    column = len(row_numbers(table)) if column is None else column
    names = [] if is_located else [name_and_units(header)[0] for header in table.names]
    column = next((c for c, name in enumerate(names) if SPECTRAL_NAME.fullmatch(name)), column)
    others = [c for c in roles.values() if table.names[c]]
    header = table.names[column]
    numbers = table.numbers[:, column]
    if others or is_annotation(table, column) or len(numbers) < 3 or not is_ordered(numbers):
        return
    name = name_and_units(header)[0]
    if is_located:
        is_axis = bool(SPECTRAL_NAME.fullmatch(name)) and not counts_rows(numbers)
    elif DATE_NAME.fullmatch(name):
        is_axis = bool(TIME_NAME.fullmatch(name)) and name != "timestamp"
    elif is_axis_name(header):
        is_axis = len(numbers) > 4 or bool(SPECTRAL_NAME.fullmatch(name))
    else:
        # Ids mostly go up in ones, and in a dilution series every feature runs one way.
        is_series = all(map(is_ordered, table.numbers[:, column + 1 : column + 4].T))
        is_axis = len(numbers) >= 10 and is_regular(numbers)
        is_axis = is_axis and 1 not in np.diff(numbers) and not is_series
    if is_axis:
        raise InputError(
            f"{table.source}, {table.column_place(column)}: these numbers look like an axis; give "
            f"{option('transpose')} if each other column is a sample, or list the features with "
            f"{option('columns')} if each row is."
        )


def _second_header(table: Table, row: int) -> str:
    place = table.row_places[row]
    message = f"{table.source}, {place}: this looks like a second header, not a sample; delete it"
    unit, _, number = place.partition(" ")
    if row < _ROWS_TRIED and unit != "column" and number.isdecimal():
        return f"{message}, or make it the header with header={number} (--header {number})"
    return message
