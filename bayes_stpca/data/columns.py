"""The columns that describe the samples, once they are read: finding one, and what it holds.

A column is a coordinate along `sample`, and holds levels, numbers or dates. `formats.column_types`
decides which, and leaves these attributes on the coordinate:

- `header`: the column's name as it was typed;
- `kind`: "number" or "levels", on a label that is stored as numbers;
- `merged`: the spellings that were taken as one level;
- `fault`: why the column cannot be used, if a cell could not be read.
"""

import numpy as np
import pandas as pd
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.formats.dates import are_run_together, date_readings, is_date_header
from bayes_stpca.data.formats.headers import name_and_units
from bayes_stpca.data.formats.options import key, listing, option
from bayes_stpca.data.formats.text import to_number

SAMPLE_ROLES = ("label", "group", "batch")


def is_unlabelled(values: np.ndarray | xr.DataArray) -> np.ndarray:
    """Which samples lack a value: a missing level is "", a number NaN, and a date NaT."""
    values = np.asarray(values)
    if values.dtype.kind in "UT":
        return values == ""
    if values.dtype.kind == "O":
        return np.array([bool(pd.isna(value)) or value == "" for value in values], dtype=bool)
    return np.asarray(pd.isna(values))


def column_names(data: xr.DataArray) -> list[str]:
    """The names of the samples' columns, without the ids."""
    along_samples = [str(name) for name, c in data.coords.items() if c.dims == ("sample",)]
    return [name for name in along_samples if name != "sample"]


def header_of(column: xr.DataArray) -> str:
    """A column's name as its owner typed it."""
    return str(column.attrs.get("header", column.name))


def column_name(data: xr.DataArray, header: str) -> str | None:
    """The coordinate that answers to a name or a header, in any case and with or without a unit."""
    names = column_names(data)
    if header in names or header == "sample":
        return header
    headers = {name: header_of(data[name]) for name in names}
    wanted = key(header)
    for spellings in (
        {name: key(name) for name in names},
        {name: key(typed) for name, typed in headers.items()},
        {name: name_and_units(typed)[0] for name, typed in headers.items()},
    ):
        matches = [name for name, spelling in spellings.items() if spelling == wanted]
        # A column that was given a role may also be kept under its own name.
        if len({headers[name] for name in matches}) == 1:
            return matches[0]
    is_ids = "sample" in data.coords and wanted in ("sample", key(header_of(data["sample"])))
    return "sample" if is_ids else None


def find_column(data: xr.DataArray, header: str) -> xr.DataArray:
    """The column that answers to `header`, for use in a model. Its `name` is the coordinate's."""
    name = column_name(data, header)
    if name is None:
        listed = ", ".join(map(repr, column_names(data))) or "none"
        raise InputError(f"The samples have no coordinate {header!r}; they have {listed}.")
    column = data[name]
    if "fault" in column.attrs and is_unlabelled(column).any():
        raise InputError(column.attrs["fault"])
    return column


def holds_numbers(column: xr.DataArray) -> bool:
    """Whether a column is a quantity, and not levels or dates. Groups and batches never are."""
    if column.dtype.kind not in "iuf":
        return False
    return column.name not in SAMPLE_ROLES or column.attrs.get("kind") == "number"


def as_times(column: xr.DataArray) -> np.ndarray:
    """(N,) floats: a number as it is, a date in days since 1970, and NaN where one is missing."""
    values = column.values
    if values.dtype.kind in "biuf":
        return values.astype(float)
    if values.dtype.kind == "m":
        return values / np.timedelta64(1, "D")
    if values.dtype.kind == "M":
        return _days(values)
    is_known = ~is_unlabelled(values)
    texts, positions = np.unique(values[is_known].astype(str), return_inverse=True)
    times = np.full(len(values), np.nan)
    times[is_known] = _times_of_texts(texts.tolist(), header_of(column))[positions]
    return times


def _times_of_texts(texts: list[str], header: str) -> np.ndarray:
    readings = date_readings(texts)
    if len(readings) == 1:
        return _days(*readings.values())
    if readings or (is_date_header(header) and are_run_together(texts)):
        raise InputError(
            f"The dates in {header}, such as {texts[0]!r}, are ambiguous, as the order of day, "
            f"month and year is not known: give {option('dates')} one of dmy, mdy and ymd, or "
            "write them as 2026-03-31."
        )
    numbers = [to_number(text) for text in texts]
    if None not in numbers:
        return np.array(numbers, dtype=float)
    # A month, such as 2026-03, is a level when it is read, but has a place in time too.
    dates = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True)
    if not dates.isna().any():
        return _days(dates.tz_localize(None).to_numpy())

    strays = [
        t for t, n in zip(texts, numbers, strict=True) if n is None and not date_readings([t])
    ]
    if not strays:
        raise InputError(
            f"The dates in {header} are written in more than one way ({listing(texts, 3)}): write "
            "them all as 2026-03-31."
        )
    raise InputError(
        f"A drift needs a number or a date such as 2026-03-31, and {header} holds "
        f"{strays[0]!r}: convert it, or make it an effect."
    )


def _days(dates: np.ndarray) -> np.ndarray:
    return (dates - np.datetime64(0, "s")) / np.timedelta64(1, "D")
