"""The one reading of a column that describes the samples: as levels, numbers or dates.

Tables, sheets, arrays and DataFrames all pass their cells here. `data.columns` lists the
attributes that are left on the result.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
import xarray as xr

from bayes_stpca.data.formats.dates import are_run_together, date_readings, is_date_header
from bayes_stpca.data.formats.headers import (
    CODED_NAME,
    NAMING_NAME,
    SUBJECT_NAME,
    column_key,
    name_and_units,
)
from bayes_stpca.data.formats.options import Missing, Options, key, listing, option
from bayes_stpca.data.formats.text import GROUPED, to_number

# Letter case matters in the first, as Na is sodium, Null a genotype and Nan a name.
_NO_LEVEL = re.compile(
    r"NA|na|NaN|nan|NAN|NULL|null|NaT|<NA>|(?i:\?*|#?n/a|n\.a\.?|unknown|unlabell?ed)"
)
_NO_NUMBER = re.compile(r"[-–—.]+|none|missing|n\.?d\.?", re.IGNORECASE)
_PLAIN_NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?")
_PADDING = re.compile(r"(?<!\d)\s+|\s+(?!\d)")
_MOST_CODES = 10


def read_column(column: xr.DataArray, options: Options) -> xr.Variable:
    """A column's cells, of any type, as levels (text), numbers (floats) or dates."""
    header = str(column.attrs.get("header", column.name))
    attrs = {**column.attrs, "header": header}
    attrs.pop("kind", None)
    if column.dtype.kind in "mM" and column.name not in ("label", "group", "batch"):
        return xr.Variable("sample", column.values, attrs)
    texts = cell_texts(column.values)
    names = {key(header), key(column.name), name_and_units(header)[0]}
    is_verbatim = any(key(name) in names for name in options.categorical)
    is_naming = column.name in ("group", "batch") or NAMING_NAME.fullmatch(column_key(header))
    is_levels = is_verbatim or is_naming or column.attrs.get("kind") == "levels"
    is_coded = column.name == "label" or bool(CODED_NAME.fullmatch(column_key(header)))

    if column.dtype.kind == "b":
        return xr.Variable("sample", texts if column.name == "label" else column.values, attrs)
    numbers, strays = _numbers(texts, options)
    is_absent = _is_absent(texts, numbers, options.missing)
    if is_verbatim:
        is_absent = is_absent if not strays.any() else texts == ""
        return xr.Variable("sample", np.where(is_absent, "", texts), attrs)
    if column.name in ("group", "batch") and strays.any():
        is_absent &= np.strings.lower(texts) != "na"  # Someone's initials, or a region.
    texts = np.where(is_absent, "", texts)
    numbers[is_absent] = np.nan
    strays &= ~is_absent

    dates = _dates(texts, header, options.dates)
    if dates is not None and not (is_levels or column.name == "label"):
        return xr.Variable("sample", dates, attrs)
    if dates is not None and options.dates:
        texts = cell_texts(dates)
    # Digits such as 31012026 are no quantity, and a drift refuses them until their order is given.
    is_undated = is_date_header(header) and are_run_together(np.unique(texts[texts != ""]).tolist())
    if is_levels or is_undated or not _are_quantities(numbers, strays, is_coded=is_coded):
        return _levels(texts, attrs)
    if strays.any():
        attrs["fault"] = _fault(column, texts, strays, header)
    if column.name == "label":
        attrs["kind"] = "number"
    return xr.Variable("sample", numbers, attrs)


def tidy_column(column: xr.DataArray) -> xr.Variable:
    """A DataArray's own coordinate. Its type is trusted, but its levels are read as a file's."""
    attrs = dict(column.attrs)
    values = np.asarray(column.values)
    if values.dtype.kind in "iuf":
        if column.name == "label" and "kind" not in attrs:
            attrs["kind"] = "levels" if _are_codes(values[np.isfinite(values)]) else "number"
        if column.name not in ("label", "group", "batch") and is_date_header(str(column.name)):
            dates = _dates(cell_texts(values), str(column.name), None)
            values = values if dates is None else dates
    elif values.dtype.kind not in "bmM":
        texts = cell_texts(values)
        is_absent = _is_absent(texts, np.full(len(texts), np.nan), None)
        if column.name in ("group", "batch"):
            is_absent &= np.strings.lower(texts) != "na"
        return _levels(np.where(is_absent, "", texts), attrs)
    return xr.Variable("sample", values, attrs)


def cell_texts(values: np.ndarray) -> np.ndarray:
    """Cells of any type as text without padding, and as "" where they are missing."""
    if values.dtype.kind == "M":
        return np.where(np.isnat(values), "", np.datetime_as_string(values, unit="auto"))
    return np.array([_text(cell) for cell in values.tolist()], dtype=str)


def level_key(text: str) -> str:
    """What the spellings of one level share: no case, padding or full stop, one number format."""
    if _NO_LEVEL.fullmatch(text):
        return ""
    text = normalize("NFKC", text)
    if _PLAIN_NUMBER.fullmatch(text):
        # Not a float, which would round two long ids to one.
        digits = f"{Decimal(text.replace(',', '.')):f}"
        return digits.rstrip("0").removesuffix(".") if "." in digits else digits
    return _PADDING.sub("", text.casefold()).removesuffix(".")


def subject_column(data: xr.DataArray, names: Sequence[str]) -> str | None:
    """Of some columns, the one that is headed as subjects are, and ties most repeats together."""
    counts = {}
    for name in names:
        header = column_key(str(data[name].attrs.get("header", name)))
        if not SUBJECT_NAME.fullmatch(header) or name in ("label", "group", "batch"):
            continue
        texts = cell_texts(data[name].values)
        known = texts[texts != ""]
        count = len(np.unique(known))
        # A column "patient" with two values says who is one.
        fewest = 3 if header in ("patient", "donor", "volunteer") else 2
        if fewest <= count < len(known):
            counts[name] = count
    return min(counts, key=counts.__getitem__, default=None)


def own_groups(groups: xr.Variable, ids: np.ndarray) -> xr.Variable:
    """With a group of its own for each sample that has none."""
    texts = cell_texts(groups.values)
    if (texts != "").all():
        return groups.copy()
    alone = np.strings.add("sample ", ids.astype(str))
    return xr.Variable("sample", np.where(texts == "", alone, texts), groups.attrs)


def _text(cell: Any) -> str:
    if isinstance(cell, bytes):
        cell = cell.decode(errors="replace")
    if isinstance(cell, str):
        return normalize("NFC", cell.strip())
    if pd.isna(cell) is True:
        return ""
    return str(cell).removesuffix(".0") if isinstance(cell, Real) else str(cell)


def _numbers(texts: np.ndarray, options: Options) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's number or NaN, and which cells hold text that does not just say "no number"."""
    distinct, positions = np.unique(texts, return_inverse=True)
    cells = distinct.tolist()
    parsed = [math.nan if _NO_NUMBER.fullmatch(c) else to_number(c, options.decimal) for c in cells]
    numbers = np.array(parsed, dtype=float)
    strays = np.array([number is None for number in parsed], dtype=bool) | np.isinf(numbers)
    # In 950 and 1,200 the comma may as well group thousands.
    has_comma = np.array(["," in cell for cell in cells], dtype=bool) & np.isfinite(numbers)
    is_grouped = all(GROUPED["."].fullmatch(cell) for cell in distinct[has_comma].tolist())
    if options.decimal is None and is_grouped and np.isfinite(numbers[~has_comma]).any():
        strays |= has_comma
    numbers[strays] = np.nan
    return numbers[positions], strays[positions]


def _is_absent(texts: np.ndarray, numbers: np.ndarray, missing: Missing | None) -> np.ndarray:
    """Which cells say that the value is not known, or hold a mark that `missing=` lists."""
    marks = missing or Missing()
    distinct, positions = np.unique(texts, return_inverse=True)
    is_mark = [_NO_LEVEL.fullmatch(t) or t.casefold() in marks.texts for t in distinct.tolist()]
    # The marks are meant for the measurements too, so those that are usual values here are spared.
    spared = (-1, 0, 1) if _are_codes(numbers[np.isfinite(numbers)]) else (0,)
    sentinels = [mark for mark in marks.numbers if mark not in spared]
    return np.array(list(map(bool, is_mark)), dtype=bool)[positions] | np.isin(numbers, sentinels)


def _dates(texts: np.ndarray, header: str, order: str | None) -> np.ndarray | None:
    """The cells as dates, if all are and there is one way to read them."""
    is_known = texts != ""
    distinct, positions = np.unique(texts[is_known], return_inverse=True)
    cells = distinct.tolist()
    if all(map(str.isdecimal, cells)) and not (is_date_header(header) and are_run_together(cells)):
        order = None  # Which would make a date of any number with five to eight digits.
    readings = list(date_readings(cells, order).values()) if cells else []
    if len(readings) != 1:
        return None
    dates = np.full(len(texts), np.datetime64("NaT", "ns"))
    dates[is_known] = readings[0][positions]
    return dates


def _are_quantities(numbers: np.ndarray, strays: np.ndarray, *, is_coded: bool) -> bool:
    """Whether a column holds numbers, perhaps with a few cells of text, and not levels."""
    known = numbers[np.isfinite(numbers)]
    if len(known) <= strays.sum():
        return False
    if not strays.any():
        return not (is_coded and _are_codes(known))
    # Doses of 0.5, 1.5 and control are levels.
    are_few = _are_codes(known) or 2 * len(np.unique(known)) <= min(len(known), 2 * _MOST_CODES)
    return not (are_few and (is_coded or strays.sum() > 1))


def _are_codes(numbers: np.ndarray) -> bool:
    """Whether numbers are a few whole codes: two, up to ten that repeat, or a count from 0 or 1."""
    codes, counts = np.unique(numbers, return_counts=True)
    if (codes != np.round(codes)).any():
        return False
    if len(codes) <= 2:
        return True
    count_up = codes[0] in (0, 1) and bool((np.diff(codes) == 1).all())
    if len(codes) <= _MOST_CODES:
        return count_up or 2 * len(codes) <= len(numbers)
    return count_up and bool((counts > 1).all())


def _levels(texts: np.ndarray, attrs: dict[Any, Any]) -> xr.Variable:
    """Each level in its most frequent spelling, or for a number in its shortest."""
    spellings = defaultdict(list)
    for text, _ in Counter(texts.tolist()).most_common():
        # The cells that mean "not known" are blank by now, so an NA that is left is a level.
        spellings[level_key(text) or text.casefold()].append(text)
    chosen: dict[str, str] = {}
    merges = []
    for alike in spellings.values():
        level = min(alike, key=len) if _PLAIN_NUMBER.fullmatch(alike[0]) else alike[0]
        chosen |= dict.fromkeys(alike, level)
        if len(alike) > 1:
            others = " and ".join(repr(text) for text in alike if text != level)
            merges.append(f"{others} as {level!r}")
    if merges:
        attrs = {**attrs, "merged": listing(merges, 5)}
    return xr.Variable("sample", np.array([chosen[text] for text in texts.tolist()], str), attrs)


def _fault(column: xr.DataArray, texts: np.ndarray, strays: np.ndarray, header: str) -> str:
    row = int(strays.argmax())
    cell = str(texts[row])
    start = f"{header} holds numbers, but {cell[:40]!r} for sample {column['sample'].values[row]}"
    if GROUPED["."].fullmatch(cell):
        return f"{start}: name the decimal mark with {option('decimal')}."
    return (
        f"{start}: correct the cell, leave the sample out with {option('drop')}, or read the "
        f"column as classes with {option('categorical')}."
    )
