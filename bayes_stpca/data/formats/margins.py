"""Finding a table among a file's rows: below a title or a preamble, and above a footer."""

from collections import Counter
from statistics import median_high

import numpy as np

from bayes_stpca.data.formats.headers import ID_NAME, UNIT, is_axis_name
from bayes_stpca.data.formats.options import key
from bayes_stpca.data.formats.patterns import counts_rows
from bayes_stpca.data.formats.text import Row, to_number

_CELLS_COMPARED = 8


def usual_width(rows: list[Row]) -> int:
    return median_high(row.width for row in rows)


def without_comments(rows: list[Row]) -> list[Row]:
    """Drop the rows that begin with # and hold no number, below the first that holds one."""
    start = next((i for i, row in enumerate(rows) if _holds_number(row)), len(rows))
    is_kept = (not str(row.cells[0]).startswith("#") or _holds_number(row) for row in rows[start:])
    return rows[:start] + [row for row, keep in zip(rows[start:], is_kept, strict=True) if keep]


def without_title(rows: list[Row]) -> list[Row]:
    """Drop the leading rows that begin with text and fill at most half of the table's width."""
    width = usual_width(rows)
    margin = min(next(i for i, cell in enumerate(row.cells) if cell != "") for row in rows)
    for start, row in enumerate(rows):
        first = next(cell for cell in row.cells if cell != "")
        if to_number(first) is not None or 2 * (row.width - margin) > width - margin:
            return rows[start:]
    return rows


def without_preamble(rows: list[Row], decimal: str | None) -> list[Row]:
    """One sample's rows of numbers and their header, without an instrument's notes around them.

    Nothing between the first row of numbers and the last is dropped, so that damage is noticed.
    """
    shapes = [
        (row.width, tuple(to_number(c, decimal) is not None for c in row.cells[:_CELLS_COMPARED]))
        for row in rows
    ]
    counts = Counter(shape for shape, row in zip(shapes, rows, strict=True) if _holds_number(row))
    if not counts:
        return rows
    # Settings are a name and a number, or one number, and there may be more of them than points.
    width, numeric = usual = max(counts, key=lambda s: counts[s] * sum(s[1][: s[0]]) ** 4)
    lead = next(i for i, cell in enumerate(rows[shapes.index(usual)].cells) if cell != "")

    def is_damaged_data(position: int) -> bool:
        row = rows[position]
        begins_alike = shapes[position][1][lead : lead + 1] == numeric[lead : lead + 1]
        return begins_alike and _holds_number(row)

    start = shapes.index(usual)
    end = len(rows) - shapes[::-1].index(usual)
    while start > 0 and len(rows[start - 1].cells) > 1 and is_damaged_data(start - 1):
        start -= 1
    while end < len(rows) and is_damaged_data(end):
        end += 1
    return _headers(rows[:start], rows[start], width - lead) + rows[start:end]


def with_corner(rows: list[Row]) -> list[Row]:
    """Line a header up with its columns, where R or NumPy wrote it one cell short or long."""
    header = rows[0]
    body = rows[1:]
    if not body:
        return rows
    width = usual_width(body)
    if header.cells[0] == "#" and header.width == width + 1:
        return [Row(header.line, header.cells[1:]), *body]
    if header.width != width - 1 or len(header.cells) != len(body[0].cells) - 1:
        return rows
    firsts = np.array([to_number(row.cells[0]) for row in body], dtype=float)
    has_row_names = bool(np.isnan(firsts).all()) or counts_rows(firsts)
    # A row that has only lost its last cell still has its text above the text below.
    above, below = ([to_number(cell) is None for cell in row.cells] for row in rows[:2])
    is_id = ID_NAME.fullmatch(key(header.cells[0]))
    is_cut_short = above == below[:-1] or (is_id and not any(below[1:2]))
    if has_row_names and not is_cut_short:
        return [Row(header.line, ["", *header.cells]), *body]
    return rows


def _headers(above: list[Row], first: Row, width: int) -> list[Row]:
    """Those of the rows above the numbers that name the columns, and give their units."""

    # Two columns are also the shape of an instrument's settings, so more is asked of their names.
    def fits(row: Row) -> bool:
        filled = sum(cell != "" for cell in row.cells)
        if width > 2:
            return 2 * filled > width or row.width == first.width
        is_setting = len(above) > 1 and _holds_number(row) and not is_axis_name(str(row.cells[0]))
        names_empty_column = first.width == 1 and row.width == len(first.cells)
        return (row.width == first.width or names_empty_column) and not is_setting

    # A rule, or a word such as DATA, may part the names from the numbers.
    above = above[:-1] if len(above) > 1 and above[-1].width == 1 < width else above
    if len(above) > 1 and above[-2].width == above[-1].width == first.width:
        names, second = above[-2:]
        are_names = not _holds_number(names) and (width > 2 or is_axis_name(str(names.cells[0])))
        # Below the names are units, or else a first point whose location is damaged.
        gives_units = any(UNIT.fullmatch(key(cell)) for cell in second.cells)
        is_point = _holds_number(second) and not is_axis_name(str(second.cells[0]))
        if are_names and (gives_units or is_point):
            return [names, second]
    return above[-1:] if above and fits(above[-1]) else []


def _holds_number(row: Row) -> bool:
    return any(cell != "" and to_number(cell) is not None for cell in row.cells)
