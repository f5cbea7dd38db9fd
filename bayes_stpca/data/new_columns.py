"""New samples' columns, under the names and in the types and spellings of the training data's."""

import numpy as np
import xarray as xr

from bayes_stpca.data.columns import (
    column_name,
    column_names,
    header_of,
    holds_numbers,
    is_unlabelled,
)
from bayes_stpca.data.formats.column_types import cell_texts, level_key
from bayes_stpca.data.formats.dates import date_readings
from bayes_stpca.data.formats.text import to_number


def with_training_columns(new: xr.DataArray, training: xr.DataArray) -> xr.DataArray:
    """A few samples cannot show what a column holds or how it is spelled, so training does."""
    columns = {}
    for name in column_names(training):
        trained = training[name]
        source = name if name in column_names(new) else column_name(new, header_of(trained))
        if source not in (None, "sample") and name not in new.dims:
            columns[name] = _like(new[source], trained)
    return new.assign_coords(columns)


def _like(column: xr.DataArray, trained: xr.DataArray) -> xr.Variable:
    attrs = {"header": header_of(column), **column.attrs}
    attrs.pop("kind", None)
    if "kind" in trained.attrs:
        attrs["kind"] = trained.attrs["kind"]
    values = column.values
    is_number = values.dtype.kind in "iuf"
    if trained.dtype.kind in "OU":
        values = _respelled(column, trained.values.astype(str))
    elif trained.dtype.kind == "M" and is_number:
        values = np.full(len(values), np.datetime64("NaT", "ns"))
        attrs["fault"] = f"{header_of(column)} held dates in training: give the new ones as dates."
    elif trained.dtype.kind in "iuf" and values.dtype.kind == "M":
        values = _dates_as_numbers(values, trained)
        attrs["fault"] = f"{header_of(column)} held numbers in training: give the new ones so too."
    elif trained.dtype.kind in "iuf" and values.dtype.kind in "OU":
        numbers = [to_number(text) for text in cell_texts(values).tolist()]
        if None not in numbers:
            values = np.array(numbers, dtype=float)
            if not holds_numbers(trained) and np.array_equal(values, np.round(values)):
                values = values.astype(trained.dtype)
    return xr.Variable("sample", values, attrs)


def _respelled(column: xr.DataArray, trained: np.ndarray) -> np.ndarray:
    """Each level as training spelled it, and one that training lacked as it is."""
    levels = np.unique(trained[trained != ""]).tolist()
    texts = cell_texts(column.values).tolist()
    readings = list(date_readings(levels).values()) if column.dtype.kind == "M" else []
    if len(readings) == 1:
        spellings = dict(zip(cell_texts(readings[0]).tolist(), levels, strict=True))
        return np.array([spellings.get(text, text) for text in texts], dtype=str)
    by_key = {level_key(level): level for level in levels} | {"": ""}
    exact = set(levels)
    return np.array([t if t in exact else by_key.get(level_key(t)) or t for t in texts], dtype=str)


def _dates_as_numbers(dates: np.ndarray, trained: xr.DataArray) -> np.ndarray:
    """Numbers such as 20260131, if training holds its dates so; else NaN."""
    known = trained.values[~is_unlabelled(trained)]
    if not date_readings(np.unique(cell_texts(known)).tolist()):
        return np.full(len(dates), np.nan)
    digits = np.strings.replace(cell_texts(dates.astype("datetime64[D]")), "-", "")
    return np.array([to_number(text) for text in digits.tolist()], dtype=float)
