"""A DataFrame with a row per sample, whose headers are read as a table's are."""

from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.formats.cells import Table
from bayes_stpca.data.formats.headers import find_locations
from bayes_stpca.data.formats.options import Options
from bayes_stpca.data.formats.roles import find_roles, free_columns
from bayes_stpca.data.formats.tables import by_rows, feature_columns, like_ids_or_classes

_SOURCE = "The DataFrame"


def read_frame(
    frame: pd.DataFrame, options: Options | None = None, source: str = _SOURCE
) -> xr.DataArray:
    """The samples, whose ids are the index unless it only counts rows."""
    if frame.empty or frame.columns.nlevels > 1:
        raise InputError(
            "The DataFrame must have rows, and one level of columns: for several feature "
            "dimensions, pass a DataArray."
        )
    options = options or Options()
    index = frame.index
    width = frame.shape[1]
    if index.name is not None or not pd.api.types.is_integer_dtype(index):
        frame = frame.reset_index(allow_duplicates=True)
        frame = frame.astype(dict.fromkeys(frame.columns[: index.nlevels], str))
        are_ids = index.nlevels == 1 and (index.is_unique or index.name is None)
        if are_ids and options.id is None:
            options = replace(options, id=str(frame.columns[0]))
    kinds = np.array([dtype.kind for dtype in frame.dtypes])
    table = _as_table(frame, np.isin(kinds, ["i", "u", "f"]), index, source).with_marks(options)
    roles = find_roles(table, options)
    free = free_columns(table, roles)
    if options.columns:
        features = [c for c in table.find_all(options.columns, "columns") if c in free]
        located = find_locations(table.names, free).by_column
        others = sorted(set(free) - set(features) - set(located))
        return by_rows(table, roles, features, others, options)
    features = feature_columns(table, [c for c in free if c >= frame.shape[1] - width])

    is_float = kinds[features] == "f"
    if is_float.any() and len(find_locations(table.names, features).by_column) < len(features):
        for suspect in like_ids_or_classes(table.numbers[:, features]):
            if not is_float[suspect]:
                raise InputError(
                    f"{source}, {table.column_place(features[suspect])}: these integers look like "
                    "ids or classes; make the column the index or drop it if they are, or convert "
                    "it with astype(float) if they are measurements."
                )
    return by_rows(table, roles, features, sorted(set(free) - set(features)), options)


def _as_table(frame: pd.DataFrame, is_numeric: np.ndarray, index: pd.Index, source: str) -> Table:
    cells = frame.to_numpy(dtype=object, copy=True)
    cells[frame.isna().to_numpy()] = ""
    rows = [f"row {row!r}" for row in index.tolist()]
    parsed = Table.of(source, cells[:, ~is_numeric], rows, None)
    numbers = np.empty(cells.shape)
    is_text = np.zeros(cells.shape, dtype=bool)
    numbers[:, is_numeric] = frame.loc[:, is_numeric].to_numpy(dtype=float, na_value=np.nan)
    numbers[:, ~is_numeric] = parsed.numbers
    is_text[:, ~is_numeric] = parsed.is_text
    levels = [c for c, dtype in enumerate(frame.dtypes) if isinstance(dtype, pd.CategoricalDtype)]
    numbers[:, levels] = np.nan
    is_text[:, levels] = True
    return replace(
        parsed,
        keeps_gaps=True,
        is_typed=True,
        level_columns=levels,
        cells=cells,
        numbers=numbers,
        is_text=is_text,
        column_places=[f"column {number}" for number in range(1, cells.shape[1] + 1)],
        names=[str(name).strip() for name in frame.columns],
        doubtful_mark=None if is_numeric.all() else ",",
    )
