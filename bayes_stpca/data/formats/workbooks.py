"""From an Excel workbook to rows of cells."""

import io
import math
import re
import warnings
import zlib
from contextlib import closing
from pathlib import Path
from typing import IO, Self
from zipfile import BadZipFile, ZipFile

from bayes_stpca._errors import InputError
from bayes_stpca.data.formats.files import open_bytes, require_small_parts
from bayes_stpca.data.formats.options import key, listing, option
from bayes_stpca.data.formats.text import Row, tidy

WORKBOOKS = (".xlsx", ".xlsm")
# Excel's Strict Open XML differs from its usual format in these names, which openpyxl lacks.
_STRICT_NAMES = {
    b"http://purl.oclc.org/ooxml/spreadsheetml/main": (
        b"http://schemas.openxmlformats.org/spreadsheetml/2006/main"
    ),
    b"http://purl.oclc.org/ooxml/officeDocument/relationships": (
        b"http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    ),
}
_EMPTY_FILL = re.compile(rb"<(\w+:|)fill\s*(?:/>|>\s*</\1fill>)")
# openpyxl reports the first of these as set wherever it is absent.
_NOT_COMPUTED = re.compile(rb"""fullCalcOnLoad=["'](1|true)|calcOnSave=["'](0|false)""")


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
            filled = {name: rows for name, rows in _sheets(_mended(file)).items() if any(rows)}
    except InputError:
        raise
    except (
        BadZipFile,
        LookupError,
        TypeError,
        ValueError,
        SyntaxError,
        EOFError,
        zlib.error,
    ) as error:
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


def _mended(file: IO[bytes]) -> IO[bytes]:
    """The workbook; or a copy, if it has what Excel accepts and openpyxl does not."""
    with ZipFile(file) as archive:
        is_strict = any(name in _part(archive, "xl/workbook.xml") for name in _STRICT_NAMES)
        if not is_strict and not _EMPTY_FILL.search(_part(archive, "xl/styles.xml")):
            return file
        copy = io.BytesIO()
        with ZipFile(copy, "w") as mended:
            for name in set(archive.namelist()):
                content = _EMPTY_FILL.sub(rb"<\1fill><\1patternFill/></\1fill>", archive.read(name))
                for strict, usual in _STRICT_NAMES.items():
                    content = content.replace(strict, usual)
                mended.writestr(name, content)
    return copy


def _part(archive: ZipFile, name: str) -> bytes:
    return archive.read(name) if name in archive.namelist() else b""


def _sheets(file: IO[bytes]) -> dict[str, list[dict[int, object]]]:
    """For each row of each worksheet, the cells that hold something, by column."""
    # Not pandas.read_excel, which gives errors and formulas without values as missing cells.
    from openpyxl import load_workbook

    sheets: dict[str, list[dict[int, object]]] = {}
    with_formulas = set()
    with closing(load_workbook(file, read_only=True, keep_links=False)) as book:
        for sheet in book.worksheets:
            sheet.reset_dimensions()
            sheets[sheet.title] = []
            for cells in sheet.rows:
                contents = enumerate(_content(cell.value, cell.data_type) for cell in cells)
                sheets[sheet.title].append(
                    {column: cell for column, cell in contents if cell != ""}
                )
                if any(cell.data_type == "f" for cell in cells):
                    with_formulas.add(sheet.title)

    # A program that cannot compute formulas, such as XlsxWriter, saves 0 and asks Excel to do so.
    with ZipFile(file) as archive:
        are_zeros_doubtful = bool(_NOT_COMPUTED.search(_part(archive, "xl/workbook.xml")))
    # openpyxl gives either the formulas or their saved values.
    with closing(load_workbook(file, read_only=True, keep_links=False, data_only=True)) as book:
        for title in with_formulas:
            book[title].reset_dimensions()
            for row, cells in zip(sheets[title], book[title].rows, strict=True):
                for column in row:
                    saved = cells[column]
                    is_empty = saved.value is None or (are_zeros_doubtful and saved.value == 0)
                    if saved.data_type != "n" or not is_empty:
                        row[column] = _content(saved.value, saved.data_type)
    return sheets


def _content(value: object, kind: str) -> object:
    if kind in ("e", "f"):
        return Uncomputed(value if isinstance(value, str) else "a formula")
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str):
        return tidy(value)
    return "" if value is None else value
