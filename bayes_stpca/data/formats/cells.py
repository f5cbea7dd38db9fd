"""A rectangle of cells that know their place in the file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from bayes_stpca._errors import InputError
from bayes_stpca.data.censoring import BELOW
from bayes_stpca.data.formats import margins
from bayes_stpca.data.formats.files import ending, read_text
from bayes_stpca.data.formats.headers import UNIT, column_key, find_locations
from bayes_stpca.data.formats.limits import read_bound
from bayes_stpca.data.formats.options import Options, gap_remedy, key, listing, option
from bayes_stpca.data.formats.text import GROUPED, OTHER_MARK, find_separator, text_rows, to_number
from bayes_stpca.data.formats.workbooks import WORKBOOKS, Uncomputed, workbook_rows


@dataclass(frozen=True)
class Table:
    """Cells, their values as numbers, and their names once a header has been taken off."""

    source: str
    cells: np.ndarray
    numbers: np.ndarray  # NaN where a cell is missing or text
    is_text: np.ndarray
    row_places: list[str]
    column_places: list[str]
    names: list[str]
    doubtful_mark: str | None = None  # the mark that could as well group thousands in this file
    units: Sequence[str] = ()  # by column, if a row below the header gave them
    keeps_gaps: bool = False
    sides: np.ndarray | None = None  # -1 or 1 where a cell is a bound, if any is
    is_typed: bool = False  # whether the cells come from a DataFrame, and not from a file
    level_columns: Sequence[int] = ()  # those whose type says that their numbers are names

    @classmethod
    def of(cls, source: str, cells: np.ndarray, rows: list[str], decimal: str | None) -> Self:
        """Parse an object array of cells, whose rows are at the places `rows`."""
        parsed = np.asarray(np.frompyfunc(lambda cell: to_number(cell, decimal), 1, 1)(cells))
        is_text = np.equal(parsed, np.array(None))
        columns = [f"column {number}" for number in range(1, cells.shape[1] + 1)]
        return cls(source, cells, parsed.astype(float), is_text, rows, columns, [""] * len(columns))

    def with_marks(self, options: Options) -> Self:
        """With the texts that `missing=` lists as gaps, and each bound as its limit and side."""
        numbers = self.numbers.copy()
        is_text = self.is_text.copy()
        sides = np.zeros(is_text.shape, dtype=np.int8)
        gap_marks = options.missing.texts if options.missing else ()
        low, high = options.limits or (None, None)
        codes, texts = pd.factorize(self.cells[self.is_text])
        readings = np.tile([np.nan, 1.0, 0.0], (len(texts), 1))  # The number, is_text and side.
        for code, text in enumerate(map(str, texts)):
            if text.casefold() in gap_marks:
                readings[code] = np.nan, False, 0
            elif bound := read_bound(text, options.decimal):
                side, limit = bound
                if limit is None:
                    limit = low if side == BELOW else high
                if limit is not None:
                    readings[code] = limit, False, side
        for array, reading in zip((numbers, is_text, sides), readings[codes].T, strict=True):
            array[self.is_text] = reading
        return replace(
            self,
            numbers=numbers,
            is_text=is_text,
            sides=sides if sides.any() else None,
            keeps_gaps=self.keeps_gaps or options.missing is not None,
        )

    def censoring(self, columns: Sequence[int]) -> np.ndarray:
        """For the cells of some columns, -1 if the value lies below the number, 1 above, else 0."""
        if self.sides is None:
            return np.zeros((len(self.cells), len(columns)), dtype=np.int8)
        return self.sides[:, columns]

    def transposed(self) -> Self:
        return replace(
            self,
            cells=self.cells.T,
            numbers=self.numbers.T,
            is_text=self.is_text.T,
            sides=None if self.sides is None else self.sides.T,
            row_places=self.column_places,
            column_places=self.row_places,
            names=[""] * len(self.cells),
        )

    def with_header(self) -> Self:
        """The table below the first row, named by it, without a row of units or its repeats."""
        # numpy.savetxt writes its header as a comment.
        names = [str(cell).removeprefix("# ") for cell in self.cells[0]]
        has_units = self._second_row_gives_units()
        units = [str(cell).strip("()[]") for cell in self.cells[1]] if has_units else []
        # Files that were joined end to end bring their headers along.
        is_data = (self.cells != self.cells[0]).any(axis=1)
        if has_units:
            is_data &= (self.cells != self.cells[1]).any(axis=1)
        if not is_data.any():
            raise InputError(f"{self.source} has a header but no data: check that it is complete.")
        return replace(self.take(np.flatnonzero(is_data).tolist()), names=names, units=units)

    def _second_row_gives_units(self) -> bool:
        if len(self.cells) < 3 or np.isfinite(self.numbers[1]).any():
            return False
        is_numeric = ~self.is_text[2]
        units = [key(cell) for cell in self.cells[1, is_numeric & self.is_text[1]]]
        beside = [key(cell) for cell in self.cells[1, ~is_numeric]]
        if not units or not all(re.fullmatch(r"-?|\W?units?\W?", cell) for cell in beside):
            return False
        # With no id or label beside them, the words may be a sample's failed readings.
        return bool(beside) or any(map(UNIT.fullmatch, units))

    def shared_units(self, columns: Sequence[int]) -> dict[str, str]:
        """The attributes of some columns: their units, if all have the same."""
        units = {self.units[column] for column in columns} if self.units else {""}
        return {"units": units.pop()} if len(units) == 1 and units != {""} else {}

    def take(self, rows: Sequence[int]) -> Self:
        return replace(
            self,
            cells=self.cells[rows],
            numbers=self.numbers[rows],
            is_text=self.is_text[rows],
            sides=None if self.sides is None else self.sides[rows],
            row_places=[self.row_places[row] for row in rows],
        )

    def texts(self, column: int) -> np.ndarray:
        return np.array([str(cell) for cell in self.cells[:, column]])

    def column_place(self, column: int) -> str:
        name = self.names[column]
        return self.column_places[column] + (f" ({name!r})" if name else "")

    def place(self, row: int, column: int) -> str:
        return f"{self.source}, {self.row_places[row]}, {self.column_place(column)}"

    def find(self, name: str, asked_by: str) -> int:
        """The column of this name, or else at this position, counted from 1."""
        keys = [column_key(other) for other in self.names]
        if column_key(name) in keys:
            return keys.index(column_key(name))
        if name.isdecimal() and 1 <= int(name) <= len(keys):
            return int(name) - 1
        known = f"{listing(filter(None, self.names))}, or " if any(self.names) else ""
        raise InputError(
            f"{self.source} has no column {name!r}: give {option(asked_by)} one of {known}"
            f"the positions 1 to {len(keys)}."
        )

    def find_all(self, names: Sequence[str], asked_by: str) -> list[int]:
        """The columns given by names, positions, and ranges of positions such as 3-8.

        A whole number is a position even where headers are numbers, as it is in a range.
        """
        columns: list[int] = []
        for name in names:
            span = re.fullmatch(r"(\d+)(?:\s*-\s*(\d+))?", name)
            if span is None or (span[2] and name in self.names):
                columns.append(self.find(name, asked_by))
                continue
            first = int(span[1])
            last = int(span[2] or span[1])
            if not 1 <= first <= last <= len(self.names):
                raise InputError(
                    f"{self.source} has no columns at {name}: give {option(asked_by)} rising "
                    f"positions from 1 to {len(self.names)}."
                )
            columns.extend(range(first - 1, last))
        return list(dict.fromkeys(columns))

    def values(
        self, columns: Sequence[int], *, gaps: bool = False, bounds: bool = False
    ) -> np.ndarray:
        """The numbers in some columns. Unless `gaps`, only whole columns may be missing.

        With `bounds`, a cell such as <0.45 gives its limit, and the caller asks for `censoring`.
        """
        values = self.numbers[:, columns]
        is_text = self.is_text[:, columns]
        if not bounds:
            is_text = is_text | (self.censoring(columns) != 0)
        if is_text.any():
            row, position = np.argwhere(is_text)[0]
            cell = str(self.cells[row, columns[position]])
            remedy = f"correct it, or choose the numeric columns with {option('columns')}"
            if any(pattern.fullmatch(cell) for pattern in GROUPED.values()):
                remedy = f"name its decimal mark with {option('decimal')}"
            elif bounds and (bound := read_bound(cell, None)):
                end = "lower" if bound[0] == BELOW else "upper"
                remedy = f"it marks a detection limit, so give the {end} of {option('limits')}"
            raise InputError(
                f"{self.place(row, columns[position])}: {cell[:40]!r} is not a number; {remedy}."
            )
        self.require_computed(columns)
        unusable = np.isinf(values)
        if not (gaps or self.keeps_gaps):
            unusable |= np.isnan(values) & ~np.isnan(values).all(0)
        if unusable.any():
            row, position = np.argwhere(unusable)[0]
            cell = str(self.cells[row, columns[position]])
            remedy = gap_remedy(values[row, position])
            raise InputError(
                f"{self.place(row, columns[position])}: the value is "
                f"{repr(cell) if cell else 'missing (NaN)'}; {remedy}."
            )
        self._check_decimal_mark(columns)
        return values

    def locations(self, column: int) -> np.ndarray:
        """The numbers in a column in which none may be missing."""
        locations = self.values([column], gaps=True)[:, 0]
        if (missing := np.isnan(locations)).any():
            raise InputError(
                f"{self.place(int(missing.argmax()), column)}: the location is missing; fill it in "
                "or delete the row."
            )
        return locations

    def features(self, columns: Sequence[int]) -> tuple[np.ndarray, dict[str, str]]:
        """The coordinate that some columns' headers give, and its attributes."""
        if not columns:
            raise InputError(
                f"{self.source} has no column of numbers, only text: check the file, or say how it "
                f"is written with {option('separator')} and {option('decimal')}."
            )
        located, units = find_locations(self.names, columns)
        if len(located) == len(columns):
            return np.array([*located.values()]), {"units": units} if units else {}
        return np.array([self.names[c] or self.column_places[c] for c in columns]), {}

    def has_text_above_numbers(self) -> bool:
        """Whether the first row is all text, or has some above a column of numbers."""
        above_numbers = self.is_text[0, np.isfinite(self.numbers[1:]).any(axis=0)]
        return bool(above_numbers.any() or self.is_text[0].all())

    def require_computed(self, columns: Sequence[int]) -> None:
        """Refuse a workbook's errors and formulas without values, which would pass for missing."""
        is_suspect = np.isnan(self.numbers[:, columns]) & ~self.is_text[:, columns]
        for row, position in np.argwhere(is_suspect).tolist():
            if isinstance(cell := self.cells[row, columns[position]], Uncomputed):
                raise InputError(
                    f"{self.place(row, columns[position])}: the cell holds {str(cell)[:40]!r} and "
                    "no value; correct or recalculate it in a spreadsheet program, and save again."
                )

    def _check_decimal_mark(self, columns: Sequence[int]) -> None:
        """Either mark was taken as decimal: refuse a file in which one may group thousands."""
        if self.doubtful_mark is None:
            return
        block = self.cells[:, columns]
        if self.sides is not None:
            block = np.frompyfunc(_without_sign, 1, 1)(block)
        texts = [cell for cell in block.flat if isinstance(cell, str)]
        marked = {mark: [cell for cell in texts if mark in cell] for mark in ".,"}
        mixed = all(marked.values())
        for mark in ".," if mixed else self.doubtful_mark:
            if marked[mark] and all(map(GROUPED[OTHER_MARK[mark]].fullmatch, marked[mark])):
                row, position = np.argwhere(block == marked[mark][0])[0]
                raise InputError(
                    f"{self.place(row, columns[position])}: in {marked[mark][0]!r} the {mark!r} "
                    f"may mark decimals or thousands; name the decimal mark with "
                    f"{option('decimal')}."
                )


def _without_sign(cell: object) -> object:
    """The number in a bound, and nothing for one in words."""
    if not isinstance(cell, str) or (bound := read_bound(cell, None)) is None:
        return cell
    return "" if bound[1] is None else cell.lstrip("<>≤≥＜＞= ")


def read_table(
    path: Path, options: Options, *, is_trace: bool = False, is_sheet: bool = False
) -> Table:
    """The rectangle of cells in a file, without its title, comments, empty rows and margins.

    A trace may also have a preamble and a footer.
    """
    if ending(path) in WORKBOOKS:
        rows = workbook_rows(path, options.worksheet)
        unit = "row"
        separator = None
    else:
        text = read_text(path, options.encoding)
        separator = options.separator or find_separator(
            text, has_preamble=is_trace, is_sheet=is_sheet
        )
        rows = text_rows(path.name, text, separator)
        unit = "line"
    rows = [row for row in rows if row.width and row.line >= (options.header or 0)]
    if not rows:
        below = f" from {unit} {options.header} on" if options.header else ""
        raise InputError(f"{path.name} is empty{below}: give a file that holds data.")
    rows = margins.without_comments(rows)
    if is_trace:
        rows = margins.without_preamble(rows, options.decimal)
    elif not options.header:
        rows = margins.without_title(rows)
    rows = margins.with_corner(rows)

    width = max(margins.usual_width(rows), rows[0].width)
    if options.missing and not is_trace:  # A run that stopped early may leave its row short.
        rows = [row._replace(cells=[*row.cells, *[""] * (width - len(row.cells))]) for row in rows]
    for row in rows:
        if len(row.cells) < width or row.width > width:
            remedy = (
                f"say how the file is written with {option('header')} and {option('separator')}"
            )
            if is_sheet:  # Those options are for the measurements' files.
                remedy = "delete it if it is a title or a note"
            raise InputError(
                f"{path.name}, {unit} {row.line}: the table has {width} columns, but this {unit} "
                f"has {row.width} and begins with {str(row.cells[0])[:20]!r}; correct it, or "
                f"{remedy}."
            )
    grid = np.array([row.cells[:width] for row in rows], dtype=object)
    used = np.flatnonzero((grid != "").any(axis=0))
    places = [f"{unit} {row.line}" for row in rows]
    table = Table.of(path.name, grid[:, used[0] :], places, options.decimal)
    # Semicolons go with decimal commas, and every other separator with decimal points.
    unusual_mark = "." if separator == ";" else ","
    table = replace(table, doubtful_mark=None if options.decimal else unusual_mark)
    return table.with_marks(options)
