"""From an Excel workbook to rows of cells."""

import math
import warnings
import zlib
from contextlib import closing
from pathlib import Path
from typing import IO, Self
from zipfile import BadZipFile

from bayes_stpca._errors import InputError
from bayes_stpca.data.formats.files import open_bytes, require_small_parts
from bayes_stpca.data.formats.options import key, listing, option
from bayes_stpca.data.formats.text import Row, tidy

WORKBOOKS = (".xlsx", ".xlsm")


class Uncomputed(float):
    """A cell that shows an error, or a formula that was saved without its value. It is NaN."""

    shown: str

    def __new__(cls, shown: str) -> Self:
        cell = super().__new__(cls, math.nan)
        cell.shown = shown
        return cell

    def __str__(self) -> str:
        return self.shown


def workbook_rows(path: Path, worksheet: str | None) -> list[Row]:
    """The rows of the worksheet of that name, or of the only one that holds anything."""
    try:
        with open_bytes(path) as file, warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # On styles that openpyxl does not keep.
            require_small_parts(file, path)
            filled = {name: rows for name, rows in _sheets(file).items() if any(rows)}
    except InputError:
        raise
    except (BadZipFile, KeyError, ValueError, SyntaxError, EOFError, zlib.error) as error:
        raise InputError(f"{path.name} is not a complete workbook: save it again.") from error
    if not filled:
        return []
    chosen = [name for name in filled if worksheet is None or key(name) == key(worksheet)]
    if len(chosen) != 1:
        raise InputError(
            f"{path.name} has the worksheets {listing(filled)}: name one of them with "
            f"{option('worksheet')}."
        )
    rows = filled[chosen[0]]
    width = max(max(row, default=0) for row in rows) + 1
    return [
        Row(number, [row.get(column, "") for column in range(width)])
        for number, row in enumerate(rows, start=1)
        if row
    ]


def _sheets(file: IO[bytes]) -> dict[str, list[dict[int, object]]]:
    """For each row of each worksheet, the cells that hold something, by column."""
    # Not pandas.read_excel, which gives errors and formulas without values as missing cells.
    from openpyxl import load_workbook

    sheets: dict[str, list[dict[int, object]]] = {}
    formulas = []
    with closing(load_workbook(file, read_only=True, keep_links=False)) as book:
        for sheet in book.worksheets:
            sheet.reset_dimensions()
            rows = sheets[sheet.title] = []
            for cells in sheet.rows:
                found = {i: _content(cell.value, cell.data_type) for i, cell in enumerate(cells)}
                rows.append({column: cell for column, cell in found.items() if cell != ""})
                if any(cell.data_type == "f" for cell in cells):
                    formulas.append(sheet.title)
    # openpyxl gives either the formulas or their saved values.
    with closing(load_workbook(file, read_only=True, keep_links=False, data_only=True)) as book:
        for title in set(formulas):
            book[title].reset_dimensions()
            for row, cells in zip(sheets[title], book[title].rows, strict=True):
                for column in row:
                    if cells[column].value is not None or cells[column].data_type != "n":
                        row[column] = _content(cells[column].value, cells[column].data_type)
    return sheets


def _content(value: object, kind: str) -> object:
    if kind in ("e", "f"):
        return Uncomputed(value if isinstance(value, str) else "a formula")
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return "" if value is None else tidy(value) if isinstance(value, str) else value
