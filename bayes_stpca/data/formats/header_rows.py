"""Tables with more than one row above their numbers: samples in columns, or sensors over times."""

from dataclasses import replace

import numpy as np

from bayes_stpca.data.formats.cells import Table
from bayes_stpca.data.formats.headers import (
    ANNOTATION_NAME,
    ID_NAME,
    INDEX_NAME,
    SPECTRAL_NAME,
    UNIT,
    column_key,
    find_locations,
    is_axis_name,
    name_and_units,
)
from bayes_stpca.data.formats.options import Options, key
from bayes_stpca.data.formats.patterns import counts_rows, is_ordered, is_regular
from bayes_stpca.data.formats.sensors import sensor_grid


def turned(table: Table) -> Table:
    """A table of samples in columns, turned so that its first row is the axis."""
    return _without_units(_axis_first(_without_row_numbers(table.transposed())))


def has_axis_in_corner(table: Table, options: Options) -> bool:
    """Whether a turned table's corner names its axis or its ids, and no option has claimed it."""
    corner = column_key(str(table.cells[0, 0]))
    is_annotation = ANNOTATION_NAME.fullmatch(corner) and not corner.startswith("sample")
    is_claimed = is_annotation or corner in map(column_key, options.roles.values())
    if is_claimed or "id" in options.roles or len(table.cells) < 2:
        return False
    if not corner and _has_second_row_of_text(table):
        return True
    return bool(table.is_text[0, 0] or table.is_text[1:, 0].all())


def with_ids(table: Table, options: Options) -> tuple[Table, str]:
    """A turned table with its header, in which the ids are headed "id"; and the axis's header.

    The ids are the file's top row. Where that repeats itself and other rows follow above the
    numbers, it describes the samples as they do, and the axis is named beside the last of them.
    """
    names = list(table.names)
    located = find_locations(names, range(len(names))).by_column
    rows_above = min(located, default=2 if _has_second_row_of_text(table) else 1)
    # An id or two that recur are a slip, and are refused as such.
    are_ids = rows_above < 2 or 3 * _distinct(table, 0) > 2 * len(table.cells)
    axis_header = names[0] if are_ids or is_axis_name(names[0]) else ""
    if are_ids:
        names[0] = "id"
    elif not names[0] or axis_header:
        names[0] = table.column_places[0]
    elif ID_NAME.fullmatch(key(names[0])):
        names[0] += ":"  # Which makes it a column like any other.

    last = rows_above - 1
    is_beside_axis = last > 0 and is_axis_name(names[last]) and table.is_text[:, last].all()
    has_role = column_key(names[last]) in map(column_key, options.roles.values())
    if is_beside_axis and not is_axis_name(axis_header):
        axis_header = names[last]
        if not has_role:
            is_unique = _distinct(table, last) == len(table.cells)
            names[last] = "id" if is_unique and not are_ids else table.column_places[last]
    return replace(table, names=names), axis_header


def with_joined_headers(table: Table) -> Table:
    """A table whose row of sensors and row of times below it are one row, as in W1C_1.

    A sensor's name may stand above its first time only, as that of merged cells does.
    """
    if len(table.cells) < 3:
        return table
    is_timed = np.isfinite(table.numbers[1]) & np.isnan(table.numbers[0])
    has_name = table.cells[0] != ""
    named_at = np.maximum.accumulate(np.where(has_name, np.arange(len(has_name)), 0))
    timed = np.flatnonzero(is_timed)
    joined = [f"{table.cells[0, named_at[column]]}_{table.cells[1, column]}" for column in timed]
    grid = sensor_grid(joined, fewest=2)
    if grid is None or grid.positions.size < len(timed):
        return table

    # pandas puts the name of its index in a third row, and those of its header's rows above that.
    height = 3 if (table.cells[2, timed] == "").all() else 2
    cells = table.cells.copy()
    for column in np.flatnonzero(~is_timed):
        filled = [cell for cell in cells[:height, column] if cell != ""]
        cells[0, column] = filled[-1] if filled else ""
    if height == 2 and (table.cells[:2, 0] != "").all() and is_axis_name(str(cells[0, 0])):
        cells[0, 0] = ""
    cells[0, timed] = joined
    is_text = table.is_text.copy()
    is_text[0] = cells[0] != ""
    return replace(table, cells=cells, is_text=is_text).take([0, *range(height, len(cells))])


def _has_second_row_of_text(turned_table: Table) -> bool:
    return len(turned_table.names) > 1 and bool(turned_table.is_text[:, 1].all())


def _distinct(table: Table, column: int) -> int:
    return len(set(table.texts(column).tolist()))


def _axis_first(table: Table) -> Table:
    """With its axis as the first row, if a name shows that another row is the axis."""
    names = [name_and_units(str(cell))[0] for cell in table.cells[:, 0]]
    if is_axis_name(str(table.cells[0, 0])) or is_regular(table.numbers[0, 1:]):
        return table
    axis = next((row for row, name in enumerate(names) if SPECTRAL_NAME.fullmatch(name)), 0)
    return table.take([axis, *(row for row in range(len(names)) if row != axis)])


def _without_units(table: Table) -> Table:
    """Without the units that stood below its header."""
    cells = table.cells[:, 1:2]
    if cells.size and all(UNIT.fullmatch(key(cell)) for cell in cells.flat):
        lines = table.transposed()
        return lines.take([0, *range(2, len(lines.cells))]).transposed()
    return table


def _without_row_numbers(table: Table) -> Table:
    """Without the row numbers that pandas or R wrote before its axis."""
    if len(table.cells) < 3 or not INDEX_NAME.fullmatch(key(table.cells[0, 0])):
        return table
    axis = table.numbers[1, 1:]
    is_axis = is_regular(axis) or (is_axis_name(str(table.cells[1, 0])) and is_ordered(axis))
    if is_axis and counts_rows(table.numbers[0, 1:]):
        return table.take(range(1, len(table.cells)))
    return table
