"""From delimited text or a workbook to a rectangle of cells that know their place in the file."""

import csv
import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from numbers import Real
from pathlib import Path
from statistics import median_high
from typing import Any, Self
from unicodedata import normalize
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from bayes_stpca._errors import InputError
from bayes_stpca.data.formats.options import Options, key, listing, option

WORKBOOKS = (".xlsx", ".xlsm")
SEPARATORS = "\t;|, "
MISSING = frozenset({"", "nan", "na", "n/a", "#n/a", "null"})
# For each decimal mark, a number whose thousands are grouped by the other mark.
GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
OTHER_MARK = {".": ",", ",": "."}

Row = tuple[int, list[Any]]  # the line number and the cells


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

    @classmethod
    def of(cls, source: str, cells: np.ndarray, rows: list[str], decimal: str | None) -> Self:
        """Parse an object array of cells, whose rows are at the places `rows`."""
        parsed = np.frompyfunc(to_number, 2, 1)(cells, decimal)
        is_text = parsed == None  # noqa: E711 (elementwise)
        columns = [f"column {number}" for number in range(1, cells.shape[1] + 1)]
        return cls(source, cells, parsed.astype(float), is_text, rows, columns, [""] * len(columns))

    def transposed(self) -> Self:
        return replace(
            self,
            cells=self.cells.T,
            numbers=self.numbers.T,
            is_text=self.is_text.T,
            row_places=self.column_places,
            column_places=self.row_places,
            names=[""] * len(self.cells),
        )

    def with_header(self) -> Self:
        """The table below the first row, named by that row."""
        if len(self.cells) < 2:
            raise InputError(f"{self.source} has a header but no data: check that it is complete.")
        # numpy.savetxt writes its header as a comment.
        names = [str(cell).removeprefix("# ") for cell in self.cells[0]]
        return replace(self.take(range(1, len(self.cells))), names=names)

    def take(self, rows: Sequence[int]) -> Self:
        return replace(
            self,
            cells=self.cells[rows],
            numbers=self.numbers[rows],
            is_text=self.is_text[rows],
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
        keys = [key(other) for other in self.names]
        if key(name) in keys:
            return keys.index(key(name))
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
        found: list[int] = []
        for name in names:
            span = re.fullmatch(r"(\d+)(?:\s*-\s*(\d+))?", name)
            if span is None or (span[2] and name in self.names):
                found.append(self.find(name, asked_by))
                continue
            first, last = int(span[1]), int(span[2] or span[1])
            if not 1 <= first <= last <= len(self.names):
                raise InputError(
                    f"{self.source} has no columns at {name}: give {option(asked_by)} rising "
                    f"positions from 1 to {len(self.names)}."
                )
            found.extend(range(first - 1, last))
        return list(dict.fromkeys(found))

    def values(self, columns: Sequence[int], *, gaps: bool = False) -> np.ndarray:
        """The numbers in some columns. Unless `gaps`, only whole columns may be missing."""
        values = self.numbers[:, columns]
        is_text = self.is_text[:, columns]
        if is_text.any():
            row, position = np.argwhere(is_text)[0]
            cell = str(self.cells[row, columns[position]])
            remedy = f"correct it, or choose the numeric columns with {option('columns')}"
            if any(pattern.fullmatch(cell) for pattern in GROUPED.values()):
                remedy = f"name its decimal mark with {option('decimal')}"
            raise InputError(
                f"{self.place(row, columns[position])}: {cell[:40]!r} is not a number; {remedy}."
            )
        unusable = np.isinf(values) if gaps else ~np.isfinite(values) & ~np.isnan(values).all(0)
        if unusable.any():
            row, position = np.argwhere(unusable)[0]
            cell = str(self.cells[row, columns[position]])
            raise InputError(
                f"{self.place(row, columns[position])}: the value is "
                f"{repr(cell) if cell else 'missing (NaN)'}; drop the sample, or mask the feature "
                "by leaving it empty in every sample."
            )
        self._check_decimal_mark(columns)
        return values

    def _check_decimal_mark(self, columns: Sequence[int]) -> None:
        """Either mark was taken as decimal: refuse a file in which one may group thousands."""
        if self.doubtful_mark is None:
            return
        block = self.cells[:, columns]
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


def to_number(cell: Any, decimal: str | None = None) -> float | None:
    """A cell's value: NaN if it is missing, None if it is text."""
    if not isinstance(cell, str):
        return float(cell) if isinstance(cell, float | Real) and type(cell) is not bool else None
    if decimal and GROUPED[decimal].fullmatch(cell):
        cell = cell.replace(OTHER_MARK[decimal], "")
    try:
        # Python would read the id 2024_01 as a number.
        return None if "_" in cell else float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return math.nan if cell.casefold() in MISSING else None


def read_text(path: Path, encoding: str | None) -> str:
    """The text of a file, in UTF-8 unless another encoding is given."""
    remedy = f"name its encoding, such as cp1252 or utf-16, with {option('encoding')}"
    try:
        text = path.read_text(encoding=encoding or "utf-8")
    except UnicodeError as error:
        raise InputError(f"{path.name} is not {encoding or 'UTF-8'} text: {remedy}.") from error
    except LookupError as error:
        raise InputError(f"{path.name}: the encoding {encoding!r} is unknown; {remedy}.") from error
    if "\0" in text:
        raise InputError(f"{path.name} is not {encoding or 'UTF-8'} text: {remedy}.")
    return text.removeprefix("\ufeff")


def read_table(path: Path, options: Options) -> Table:
    """The rectangle of cells in a file, without its title, empty rows and empty margins."""
    if path.suffix.lower() in WORKBOOKS:
        rows, unit, separator = _workbook_rows(path, options.worksheet), "row", None
    else:
        text = read_text(path, options.encoding)
        separator = options.separator or _find_separator(text)
        rows, unit = _text_rows(path.name, text, separator), "line"
    rows = [(line, cells) for line, cells in rows if _width(cells)]
    if options.header:
        rows = [(line, cells) for line, cells in rows if line >= options.header]
    if not rows:
        below = f" from {unit} {options.header} on" if options.header else ""
        raise InputError(f"{path.name} is empty{below}: give a file that holds data.")

    width = median_high(_width(cells) for _, cells in rows)
    if not options.header:
        rows = _without_title(rows, width)
    width = max(width, _width(rows[0][1]))
    for line, cells in rows:
        if len(cells) < width or _width(cells) > width:
            raise InputError(
                f"{path.name}, {unit} {line}: the table has {width} columns, but this {unit} has "
                f"{_width(cells)}; correct it, or say how the file is written with "
                f"{option('header')} and {option('separator')}."
            )

    grid = np.array([cells[:width] for _, cells in rows], dtype=object)
    used = np.flatnonzero((grid != "").any(axis=0))
    places = [f"{unit} {line}" for line, _ in rows]
    table = Table.of(path.name, grid[:, used[0] :], places, options.decimal)
    # Semicolons go with decimal commas, and every other separator with decimal points.
    unusual_mark = "." if separator == ";" else ","
    return replace(table, doubtful_mark=None if options.decimal else unusual_mark)


def _tidy(cell: str) -> str:
    """Text without padding, and with accents in one form, so that equal labels compare equal."""
    return normalize("NFC", cell.strip())


def _width(cells: list[Any]) -> int:
    """The number of cells up to the last that holds something."""
    return next((end for end in range(len(cells), 0, -1) if cells[end - 1] != ""), 0)


def _without_title(rows: list[Row], width: int) -> list[Row]:
    """Drop the leading rows that begin with text and fill at most half of the table's width."""
    margin = min(next(i for i, cell in enumerate(cells) if cell != "") for _, cells in rows)
    for start, (_, cells) in enumerate(rows):
        first = next(cell for cell in cells if cell != "")
        if to_number(first) is not None or 2 * (_width(cells) - margin) > width - margin:
            return rows[start:]
    return rows


def _find_separator(text: str) -> str:
    """The separator that splits most of the first lines, and of those leaves the most numbers."""
    lines = list(islice((line[:2000] for line in io.StringIO(text) if line.strip()), 50))

    def merit(separator: str) -> tuple[bool, int]:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows = [[cell.strip() for cell in row] for row in reader]
        numbers = sum(cell != "" and to_number(cell) is not None for row in rows for cell in row)
        return 2 * sum(len(row) > 1 for row in rows) > len(rows), numbers

    return max(SEPARATORS, key=merit)


def _text_rows(source: str, text: str, separator: str) -> list[Row]:
    # Not pandas.read_csv, which pads a short row in silence and forgets line numbers.
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        return [(reader.line_num, list(map(_tidy, cells))) for cells in reader]
    except csv.Error as error:
        raise InputError(
            f"{source}, line {reader.line_num}: {error}; check the quotes and the separator."
        ) from error


def _workbook_rows(path: Path, worksheet: str | None) -> list[Row]:
    try:
        sheets = pd.read_excel(
            path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    except (BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise InputError(f"{path.name} is not a complete workbook: save it again.") from error
    filled = {name: sheet for name, sheet in sheets.items() if not sheet.empty}
    if not filled:
        return []
    chosen = [name for name in filled if worksheet is None or key(name) == key(worksheet)]
    if len(chosen) != 1:
        raise InputError(
            f"{path.name} has the worksheets {listing(filled)}: name one of them with "
            f"{option('worksheet')}."
        )
    return [
        (number, [_tidy(cell) if isinstance(cell, str) else cell for cell in cells])
        for number, cells in enumerate(filled[chosen[0]].to_numpy().tolist(), start=1)
    ]
