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
    return bool(table.is_text[0, 0] or table.is_text[1:, 0].all())


def with_ids(table: Table) -> tuple[Table, str]:
    """A turned table with its header, in which the ids are headed "id"; and the axis's header.

    The ids are the file's top row. Where that repeats itself and other rows follow above the
    numbers, it describes the samples as they do, and the axis is named beside the last of them.
    """
    names = list(table.names)
    located = find_locations(names, range(len(names))).by_column
    rows_above = min(located, default=1)
    is_headed_as_ids = not names[0] or ID_NAME.fullmatch(key(names[0])) or is_axis_name(names[0])
    ids = 0 if rows_above < 2 or is_headed_as_ids or _is_unique(table, 0) else None
    axis_header = names[0] if ids == 0 else ""
    last = rows_above - 1
    if last > 0 and is_axis_name(names[last]) and not is_axis_name(axis_header):
        if not table.is_text[:, last].all():
            return replace(table, names=["id", *names[1:]] if ids == 0 else names), axis_header
        axis_header = names[last]
        names[last] = ""
        if ids is None and _is_unique(table, last):
            ids = last
    if ids is not None:
        names[ids] = "id"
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


def _is_unique(table: Table, column: int) -> bool:
    return len(set(table.texts(column).tolist())) == len(table.cells)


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
