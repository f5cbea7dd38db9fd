"""From delimited text to rows of cells, and from a cell to a number."""

import csv
import io
import math
import re
from numbers import Real
from typing import NamedTuple
from unicodedata import normalize

from bayes_stpca._errors import InputError

SEPARATORS = "\t;|, "
MISSING = frozenset({"", "nan", "na", "n/a", "#n/a", "null"})
# For each decimal mark, a number whose thousands are grouped by the other mark.
GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
OTHER_MARK = {".": ",", ",": "."}
_BEGINS_WITH_NUMBER = re.compile(r"""[\s"]*[-+−]?[.,]?\d""")
_LINES_TRIED = 50


class Row(NamedTuple):
    line: int
    cells: list[object]

    @property
    def width(self) -> int:
        """The number of cells up to the last that holds something."""
        return next((n for n in range(len(self.cells), 0, -1) if self.cells[n - 1] != ""), 0)


def to_number(cell: object, decimal: str | None = None) -> float | None:
    """A cell's value: NaN if it is missing, None if it is text."""
    if not isinstance(cell, str):
        return float(cell) if isinstance(cell, float | Real) and type(cell) is not bool else None
    if decimal and GROUPED[decimal].fullmatch(cell):
        cell = cell.replace(OTHER_MARK[decimal], "")
    try:
        # Python would read the id 2024_01 as a number.
        return (
            None
            if "_" in cell
            else float(cell.replace(",", ".").replace("−", "-").replace("．", "."))
        )
    except ValueError:
        return math.nan if cell.casefold() in MISSING else None


def tidy(cell: str) -> str:
    """Text without padding, and with accents in one form, so that equal labels compare equal."""
    return normalize("NFC", cell.strip().removeprefix("\ufeff"))


def find_separator(text: str, *, has_preamble: bool = False, is_sheet: bool = False) -> str:
    """The separator that splits most of the lines tried, and of those leaves the most numbers.

    A sheet holds names and few numbers, so there a space counts only if nothing else splits it.
    """
    lines = [line[:2000] for line in io.StringIO(text) if line.strip()]
    if has_preamble and (numeric := list(filter(_BEGINS_WITH_NUMBER.match, lines))):
        # The line above the numbers is kept, as the header often settles it.
        lines = lines[: lines.index(numeric[0])][-1:] + numeric[len(numeric) // 2 :]

    def merit(separator: str) -> tuple[bool, bool, int]:
        reader = csv.reader(lines[:_LINES_TRIED], delimiter=separator, skipinitialspace=True)
        rows = [[cell.strip() for cell in row] for row in reader]
        numbers = sum(cell != "" and to_number(cell) is not None for row in rows for cell in row)
        splits_most = 2 * sum(len(row) > 1 for row in rows) > len(rows)
        return splits_most, not (is_sheet and separator == " "), numbers

    return max(SEPARATORS, key=merit)


def text_rows(source: str, text: str, separator: str) -> list[Row]:
    # Not pandas.read_csv, which pads a short row in silence and forgets line numbers.
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        return [Row(reader.line_num, list(map(tidy, cells))) for cells in reader]
    except csv.Error as error:
        raise InputError(
            f"{source}, line {reader.line_num}: {error}; check the quotes and the separator."
        ) from error
