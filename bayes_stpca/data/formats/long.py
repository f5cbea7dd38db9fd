"""A long table, which has a row for each value."""

import numpy as np
import pandas as pd
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.formats.cells import Table
from bayes_stpca.data.formats.headers import name_and_units
from bayes_stpca.data.formats.options import Options, listing, option
from bayes_stpca.data.formats.patterns import counts_rows
from bayes_stpca.data.formats.roles import annotations, find_roles, free_columns
from bayes_stpca.data.formats.strays import require_no_summary_id


def read_long(table: Table, options: Options) -> xr.DataArray:
    """The samples in a table whose header, if it has one, is still its first row."""
    table = table.with_header() if _has_header(table, options) else table
    roles = find_roles(table, options, repeated_ids=True)
    if "id" not in roles:
        raise InputError(f"{table.source}: name the column of sample ids with {option('id')}.")
    require_no_summary_id(table, roles["id"])
    value = table.find(str(options.value), "value")
    samples, ids = pd.factorize(annotations(table, roles, [])["id"])
    first_rows = np.unique(samples, return_index=True)[1]
    varies = table.cells != table.cells[first_rows][samples]
    for role, column in roles.items():
        if varies[:, column].any():
            raise InputError(
                f"{table.place(varies[:, column].argmax(), column)}: the sample has a second "
                f"{role}; give each sample one."
            )
    free = [column for column in free_columns(table, roles) if column != value]
    axes = table.find_all(options.axes, "axes")
    axes = axes or _shared_axes(table, samples, [c for c in free if varies[:, c].any()])
    if not axes:
        raise InputError(f"{table.source}: name the coordinate columns with {option('axes')}.")

    names, units = zip(
        *(name_and_units(table.names[c] or table.column_places[c]) for c in axes), strict=True
    )
    points = pd.MultiIndex.from_arrays([_coordinate(table, column) for column in axes])
    features, points = points.factorize()
    if (repeated := pd.MultiIndex.from_arrays([samples, features]).duplicated()).any():
        raise InputError(
            f"{table.source}, {table.row_places[repeated.argmax()]}: a second value for the same "
            f"sample and place; remove it, or name all coordinate columns with {option('axes')}."
        )
    if len(points) > 2 * np.bincount(samples).max():
        raise InputError(
            f"{table.source}: the samples differ in {listing(names)}; name only the coordinates "
            f"that they share with {option('axes')}, or give each sample a file of its own and "
            f"read them with {option('resample')}."
        )
    values = np.full((len(ids), len(points)), np.nan)
    values[samples, features] = table.values([value], gaps=True)[:, 0]
    data = _on_grid(values, pd.DataFrame(points.tolist(), columns=list(names)))
    data.attrs = table.shared_units([value])
    for name, attrs, column in zip(names, units, axes, strict=True):
        data[name].attrs.update(attrs or table.shared_units([column]))

    constant = [column for column in free if column not in axes and not varies[:, column].any()]
    per_sample = annotations(table, roles, constant)
    per_sample["sample"] = per_sample.pop("id")
    return data.assign_coords({n: ("sample", c[first_rows]) for n, c in per_sample.items()})


def _on_grid(values: np.ndarray, points: pd.DataFrame) -> xr.DataArray:
    """Features at `points`, on a grid if they fill at least half of it, and else scattered."""
    data = xr.DataArray(values, dims=("sample", "feature"))
    if points.nunique().astype(float).prod() > 2 * len(points):
        return data.assign_coords({name: ("feature", np.array(points[name])) for name in points})
    indices, levels = zip(*(pd.factorize(points[name]) for name in points), strict=True)
    grid = np.full((len(values), *map(len, levels)), np.nan)
    grid[:, *indices] = values
    coords = {name: np.array(level) for name, level in zip(points, levels, strict=True)}
    return xr.DataArray(grid, dims=("sample", *points), coords=coords)


def _has_header(table: Table, options: Options) -> bool:
    if options.header is not None:
        return options.header > 0
    first = table.numbers[0]
    return not str(options.value).isdecimal() or not np.isfinite(first).any() or counts_rows(first)


def _shared_axes(table: Table, samples: np.ndarray, varying: list[int]) -> list[int]:
    """Of the columns that vary within a sample, leave out further measurements, such as an sd.

    A coordinate takes the same values in every sample.
    """
    shared = []
    for column in varying:
        cells = pd.DataFrame({"sample": samples, "level": pd.factorize(table.cells[:, column])[0]})
        counts = cells.value_counts().groupby("level")
        if ((counts.size() == samples.max() + 1) & (counts.nunique() == 1)).all():
            shared.append(column)
    places = pd.MultiIndex.from_arrays([samples, *(table.cells[:, column] for column in shared)])
    return shared if shared and places.is_unique else varying


def _coordinate(table: Table, column: int) -> np.ndarray:
    return table.texts(column) if table.is_text[:, column].all() else table.locations(column)
