"""A table of many samples, and what its columns mean when it has a row for each."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.formats import strays
from bayes_stpca.data.formats.cells import Table, read_table
from bayes_stpca.data.formats.headers import (
    ANNOTATION_NAME,
    DATE_NAME,
    ID_NAME,
    INDEX_NAME,
    SPECTRAL_NAME,
    UNIT,
    find_locations,
    is_axis_name,
    name_and_units,
    number_in,
)
from bayes_stpca.data.formats.long import read_long
from bayes_stpca.data.formats.options import ROLES, TABLE_SYNTAX, Options, key, option
from bayes_stpca.data.formats.patterns import (
    counts_rows,
    is_evenly_spaced,
    is_like,
    is_ordered,
    is_regular,
)
from bayes_stpca.data.formats.roles import annotations, find_roles, free_columns, is_annotation
from bayes_stpca.data.formats.text import to_number


def read_samples(path: Path, options: Options) -> xr.DataArray:
    """A table of many samples, wide or long."""
    table = read_table(path, options)
    if options.value is not None:
        options.allow_only((*TABLE_SYNTAX, *ROLES, "axes", "value"), path.name, "a long table")
        return read_long(table, options)
    options.allow_only((*TABLE_SYNTAX, *ROLES, "columns", "transpose"), path.name, "a wide table")
    if options.transpose:
        table = _axis_first(_without_row_numbers(table.transposed()))
        table = _without_units(table)
        if _first_column_names_samples(table, options):
            return _below_axis_name(table.with_header(), options)
    return _wide(table.with_header() if _has_header(table, options) else table, options)


def feature_columns(table: Table, free: list[int]) -> list[int]:
    """Which columns are measurements, by their headers and by whether they hold numbers."""
    located = list(find_locations(table.names, free).by_column)
    has_no_numbers = table.is_text.any(axis=0) & np.isnan(table.numbers).all(axis=0)
    numeric = [
        column
        for column in free
        if not has_no_numbers[column] and not is_annotation(table, column)
        if not DATE_NAME.fullmatch(name_and_units(table.names[column])[0])
    ]
    if 2 * len(located) <= len(numeric):
        return numeric
    between = range(located[0], located[-1])
    unlocated = sorted(set(numeric) - set(located))
    if odd := [c for c in unlocated if c in between or _is_misspelt(table, c, located)]:
        raise InputError(
            f"{table.source}, {table.column_place(odd[0])}: the header is not a number, as those "
            f"beside it are; correct it, or choose features with {option('columns')}."
        )
    return located


def by_rows(
    table: Table, roles: dict[str, int], features: list[int], others: list[int]
) -> xr.DataArray:
    """A sample from each row, described by the columns that have a role and by `others`."""
    names, attrs = table.features(features)
    if "id" in roles:
        strays.require_sample_ids(table, roles["id"])
    data = xr.DataArray(
        table.values(features), dims=("sample", "feature"), attrs=table.shared_units(features)
    )
    if any(table.names):
        data = data.assign_coords(feature=("feature", names, attrs))
    per_sample = annotations(table, roles, others)
    if "id" in roles:
        per_sample["sample"] = per_sample.pop("id")
    return data.assign_coords({name: ("sample", column) for name, column in per_sample.items()})


def _wide(table: Table, options: Options) -> xr.DataArray:
    roles = find_roles(table, options)
    free = free_columns(table, roles)
    located = find_locations(table.names, free).by_column
    if options.columns:
        chosen = table.find_all(options.columns, "columns")
        features = [column for column in chosen if column not in roles.values()]
        others = sorted(set(free) - set(features) - set(located))
    else:
        features = feature_columns(table, free)
        others = sorted(set(free) - set(features))
        is_located = features == list(located)
        if not (options.transpose or options.roles):
            strays.require_samples_in_rows(table, roles, is_located=is_located)
        if not is_located and (suspects := like_ids_or_classes(table.numbers[:, features])):
            raise InputError(
                f"{table.source}, {table.column_place(features[suspects[0]])}: these whole numbers "
                f"look like ids or classes; name the column with {option('id')} or "
                f"{option('label')}, or list the features with {option('columns')}."
            )
    # Where a row of locations is the header, the ids are below the name of their axis.
    is_named_below = SPECTRAL_NAME.fullmatch(name_and_units(table.names[0])[0])
    if is_named_below and 0 in others and table.is_text[:, 0].all() and "id" not in roles:
        roles["id"] = others.pop(0)
    if options.header is None and any(table.names):
        strays.require_one_header(table, table.numbers[:, features])
    data = by_rows(table, roles, features, others)
    strays.require_no_summary(table, data.values)
    return data


def _axis_first(table: Table) -> Table:
    """A transposed table whose first row is its axis, if a name shows that another row is."""
    names = [name_and_units(str(cell))[0] for cell in table.cells[:, 0]]
    if is_axis_name(str(table.cells[0, 0])) or is_regular(table.numbers[0, 1:]):
        return table
    axis = next((row for row, name in enumerate(names) if SPECTRAL_NAME.fullmatch(name)), 0)
    return table.take([axis, *(row for row in range(len(names)) if row != axis)])


def _without_units(table: Table) -> Table:
    """A transposed table without the units that stood below its header."""
    cells = table.cells[:, 1:2]
    if cells.size and all(UNIT.fullmatch(key(cell)) for cell in cells.flat):
        lines = table.transposed()
        return lines.take([0, *range(2, len(lines.cells))]).transposed()
    return table


def _without_row_numbers(table: Table) -> Table:
    """A transposed table without the row numbers that pandas or R wrote before its axis."""
    if len(table.cells) < 3 or not INDEX_NAME.fullmatch(key(table.cells[0, 0])):
        return table
    axis = table.numbers[1, 1:]
    is_axis = is_regular(axis) or (is_axis_name(str(table.cells[1, 0])) and is_ordered(axis))
    if is_axis and counts_rows(table.numbers[0, 1:]):
        return table.take(range(1, len(table.cells)))
    return table


def _first_column_names_samples(table: Table, options: Options) -> bool:
    """Whether a transposed table's top row held ids, which no option or name has claimed."""
    corner = key(table.cells[0, 0])
    is_claimed = ANNOTATION_NAME.fullmatch(corner) or corner in map(key, options.roles.values())
    if is_claimed or "id" in options.roles or len(table.cells) < 2:
        return False
    return bool(table.is_text[0, 0] or table.is_text[1:, 0].all())


def _below_axis_name(table: Table, options: Options) -> xr.DataArray:
    """A transposed table whose first column holds the ids, below the name of the axis."""
    data = _wide(replace(table, names=["id", *table.names[1:]]), options)
    name, attrs = name_and_units(table.names[0])
    if name and not ID_NAME.fullmatch(name) and name not in data.coords:
        data = data.rename(feature=name)
        data[name].attrs.update(attrs)
    return data


def _has_header(table: Table, options: Options) -> bool:
    """Whether the first row names the columns, which is in doubt if it holds numbers."""
    if options.header is not None:
        return options.header > 0
    words = [key(cell) for cell in table.cells[0, table.is_text[0]]]
    named = {key(name) for name in options.roles.values()}
    if (
        table.has_text_above_numbers()
        or (table.cells[0, 0] == "" and (table.cells[1:, 0] != "").all())
        or any(w in named or ID_NAME.fullmatch(w) or ANNOTATION_NAME.fullmatch(w) for w in words)
    ):
        return True
    numbers = table.numbers[:, np.isfinite(table.numbers).all(axis=0)]
    if len(numbers) < 2 or not numbers.size:
        return not numbers.size

    first = numbers[0]
    rest = numbers[1:]
    like_a_sample = is_like(first, rest)
    ordered_by_design = len(first) >= 8 and not is_ordered(rest[0])
    if is_evenly_spaced(first) or (is_ordered(first) and (ordered_by_design or not like_a_sample)):
        return True
    if like_a_sample and not is_ordered(first):
        return False
    raise InputError(
        f"{table.source}, {table.row_places[0]}: these numbers may be locations or a sample; give "
        f"{option('header')} the header's line number, or 0 if there is none."
    )


def like_ids_or_classes(numbers: np.ndarray) -> list[int]:
    """The columns of whole numbers that are unlike the measurements beside them."""
    rows, columns = numbers.shape
    whole = np.flatnonzero((numbers == np.round(numbers)).all(axis=0)).tolist()
    levels = {column: len(np.unique(numbers[:, column])) for column in whole}
    classes = [column for column in whole if 2 <= levels[column] <= min(10, rows / 2)]
    ids = [column for column in whole if levels[column] == rows > 4]
    counters = [0] if 0 in whole and rows > 3 and (np.diff(numbers[:, 0]) == 1).all() else []
    if 2 * len(whole) <= columns:
        return counters + classes + [c for c in ids if c == 0 or is_ordered(numbers[:, c])]
    # The measurements are whole numbers too, so that alone is no sign.
    classes = classes if len(classes) <= min(2, columns / 3) else []
    return counters + classes + [c for c in ids if c == 0 and (np.diff(numbers[:, 0]) > 0).all()]


def _is_misspelt(table: Table, column: int, located: list[int]) -> bool:
    """Whether a column of numbers beside the located ones has lost its location to a slip."""
    name = table.names[column]
    is_nameless = to_number(name) is not None or name.startswith("#")
    run = [column, *located[:2]] if column < located[0] else [*located[-2:], column]
    goes_on = is_evenly_spaced(np.array([number_in(table.names[c]) for c in run]))
    goes_on = goes_on and run[-1] - run[0] == 2
    return (is_nameless or goes_on) and bool(np.isfinite(table.numbers[:, column]).any())
