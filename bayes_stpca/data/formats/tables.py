"""A table of many samples, and what its columns mean when it has a row for each."""

from pathlib import Path

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.censoring import with_sides
from bayes_stpca.data.formats import header_rows, strays
from bayes_stpca.data.formats.cells import Table, read_table
from bayes_stpca.data.formats.dates import is_date_header
from bayes_stpca.data.formats.headers import (
    ANNOTATION_NAME,
    DATE_NAME,
    ID_NAME,
    SPECTRAL_NAME,
    find_locations,
    name_and_units,
    number_in,
)
from bayes_stpca.data.formats.long import read_long
from bayes_stpca.data.formats.options import ROLES, TABLE_SYNTAX, Options, key, option
from bayes_stpca.data.formats.patterns import is_evenly_spaced, is_like, is_ordered
from bayes_stpca.data.formats.roles import annotations, find_roles, free_columns, is_annotation
from bayes_stpca.data.formats.samples import annotate, roster, with_columns
from bayes_stpca.data.formats.sensors import sensor_grid


def read_samples(path: Path, options: Options) -> xr.DataArray:
    """A table of many samples, wide or long."""
    table = read_table(path, options)
    if options.value is not None:
        options.allow_only((*TABLE_SYNTAX, *ROLES, "axes", "value"), path.name, "a long table")
        strays.require_no_heading(table, options)
        return read_long(table, options)
    options.allow_only((*TABLE_SYNTAX, *ROLES, "columns", "transpose"), path.name, "a wide table")
    if options.transpose:
        table = header_rows.turned(table)
        if header_rows.has_axis_in_corner(table, options):
            return _below_axis_name(table.with_header(), options)
    elif options.header != 0:
        table = header_rows.with_joined_headers(table)
        strays.require_no_heading(table, options)
    return _wide(table.with_header() if _has_header(table, options) else table, options)


def feature_columns(table: Table, free: list[int]) -> list[int]:
    """Which columns are measurements, by their headers and by whether they hold numbers."""
    located = _located(table, free)
    sides = table.censoring(range(len(table.names)))
    # Classes such as <50, 50-70 and >70 are not bounds on a measurement.
    has_words = table.is_text.any(axis=0) | ((sides < 0).any(axis=0) & (sides > 0).any(axis=0))
    has_no_numbers = has_words & (np.isnan(table.numbers) | (sides != 0)).all(axis=0)
    numeric = [
        column
        for column in free
        if not has_no_numbers[column] and not is_annotation(table, column)
        if not DATE_NAME.fullmatch(name_and_units(table.names[column])[0])
        if not is_date_header(table.names[column])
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
    table: Table, roles: dict[str, int], features: list[int], others: list[int], options: Options
) -> xr.DataArray:
    """A sample from each chosen row, described by the columns that have a role and by `others`."""
    names, attrs = table.features(features)
    samples = roster(annotations(table, roles, others), len(table.cells))
    samples = annotate(samples, options, table.source)
    if len(samples) < len(table.cells):
        table = table.take(samples.values.tolist())
    if "id" in roles:
        strays.require_sample_ids(table, roles["id"])
    values = table.values(features, bounds=True)
    if not table.is_typed:
        strays.require_no_summary(table, values)
    data = xr.DataArray(values, dims=("sample", "feature"), attrs=table.shared_units(features))
    if any(table.names):
        data = data.assign_coords(feature=("feature", names, attrs))
    if table.sides is not None:
        data = with_sides(data, table.censoring(features))
    return with_columns(data, samples, options, table.source)


def _wide(table: Table, options: Options) -> xr.DataArray:
    if not (options.transpose or options.columns):
        strays.require_no_row_of_classes(table, options)
    roles = find_roles(table, options)
    free = free_columns(table, roles)
    located = _located(table, free)
    if options.columns:
        chosen = table.find_all(options.columns, "columns")
        features = [column for column in chosen if column not in roles.values()]
        others = sorted(set(free) - set(features) - set(located))
    else:
        features = feature_columns(table, free)
        others = sorted(set(free) - set(features))
        is_located = features == located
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
    return by_rows(table, roles, features, others, options)


def _located(table: Table, free: list[int]) -> list[int]:
    """The columns whose headers give a place along an axis, with or without a sensor."""
    located = list(find_locations(table.names, free).by_column)
    if 2 * len(located) <= len(free) and (grid := sensor_grid([table.names[c] for c in free])):
        return [free[position] for position in np.sort(grid.positions, axis=None)]
    return located


def _below_axis_name(table: Table, options: Options) -> xr.DataArray:
    """A turned table whose ids stand beside the name of the axis."""
    table, header = header_rows.with_ids(table, options)
    data = _wide(table, options)
    name, attrs = name_and_units(header.rstrip(": "))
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
    is_nameless = name.startswith("#") or name in ("", "NA", "NaN", "nan", "inf")
    run = [column, *located[:2]] if column < located[0] else [*located[-2:], column]
    goes_on = is_evenly_spaced(np.array([number_in(table.names[c]) for c in run]))
    goes_on = goes_on and run[-1] - run[0] == 2
    return (is_nameless or goes_on) and bool(np.isfinite(table.numbers[:, column]).any())
