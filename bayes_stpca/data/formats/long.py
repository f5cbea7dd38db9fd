"""A long table, which has a row for each value."""

import numpy as np
import pandas as pd
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.censoring import with_sides
from bayes_stpca.data.formats.cells import Table
from bayes_stpca.data.formats.column_types import level_key
from bayes_stpca.data.formats.headers import find_locations, name_and_units
from bayes_stpca.data.formats.options import Options, listing, option
from bayes_stpca.data.formats.patterns import counts_rows
from bayes_stpca.data.formats.roles import annotations, find_roles, free_columns, require_ids
from bayes_stpca.data.formats.samples import annotate, roster, with_columns
from bayes_stpca.data.formats.strays import require_no_summary_id


def read_long(table: Table, options: Options) -> xr.DataArray:
    """The samples in a table whose header, if it has one, is still its first row."""
    table = table.with_header() if _has_header(table, options) else table
    roles = find_roles(table, options, repeated_ids=True)
    if "id" not in roles:
        raise InputError(f"{table.source}: name the column of sample ids with {option('id')}.")
    require_ids(table, roles["id"])
    table.require_computed(list(roles.values()))
    value = table.find(str(options.value), "value")
    free = [column for column in free_columns(table, roles) if column != value]
    axes = table.find_all(options.axes, "axes")

    owners = pd.factorize(table.texts(roles["id"]))[0]  # Each row's sample.
    first_rows = np.unique(owners, return_index=True)[1]
    varying = [c for c in free if _varies(table, c, first_rows[owners]).any()]
    constant = [column for column in free if column not in axes and column not in varying]
    columns = annotations(table.take(first_rows.tolist()), roles, constant)
    samples = annotate(roster(columns, len(first_rows)), options, table.source)
    if len(samples) < len(first_rows):
        table = table.take(np.flatnonzero(np.isin(owners, samples.values)).tolist())
        owners = pd.factorize(table.texts(roles["id"]))[0]
        first_rows = np.unique(owners, return_index=True)[1]
    require_no_summary_id(table, roles["id"])
    for role, column in roles.items():
        if (differs := _varies(table, column, first_rows[owners])).any():
            raise InputError(
                f"{table.place(int(differs.argmax()), column)}: the sample has a second {role}; "
                "give each sample one."
            )

    axes = axes or _shared_axes(table, owners, varying)
    if not axes:
        raise InputError(f"{table.source}: name the coordinate columns with {option('axes')}.")
    return with_columns(_measurements(table, owners, value, axes), samples, options, table.source)


def _varies(table: Table, column: int, first_rows: np.ndarray) -> np.ndarray:
    """Which rows differ from the first of their sample, in more than spelling."""
    cells = table.cells[:, column]
    if table.is_text[:, column].any() or (cells == cells[first_rows]).all():
        codes, distinct = pd.factorize(table.texts(column))
        levels = pd.factorize(np.array([level_key(text) for text in distinct]))[0][codes]
        return levels != levels[first_rows]
    numbers = table.numbers[:, column]
    return (numbers != numbers[first_rows]) & ~(np.isnan(numbers) & np.isnan(numbers[first_rows]))


def _measurements(table: Table, owners: np.ndarray, value: int, axes: list[int]) -> xr.DataArray:
    """The column `value`, by the sample that owns each row and by the coordinates in `axes`."""
    names, units = zip(
        *(name_and_units(table.names[c] or table.column_places[c]) for c in axes), strict=True
    )
    coordinates, implied_units = zip(*(_coordinate(table, c) for c in axes), strict=True)
    features, points = pd.MultiIndex.from_arrays(coordinates).factorize()
    if (repeated := pd.MultiIndex.from_arrays([owners, features]).duplicated()).any():
        raise InputError(
            f"{table.source}, {table.row_places[repeated.argmax()]}: a second value for the same "
            f"sample and place; remove it, or name all coordinate columns with {option('axes')}."
        )
    if len(points) > 2 * np.bincount(owners).max():
        raise InputError(
            f"{table.source}: the samples differ in {listing(names)}; name only the coordinates "
            f"that they share with {option('axes')}, or give each sample a file of its own and "
            f"read them with {option('resample')}."
        )
    places = pd.DataFrame(points.tolist(), columns=list(names))

    def arranged(cells: np.ndarray) -> xr.DataArray:
        rows = np.full((owners.max() + 1, len(points)), np.nan)
        rows[owners, features] = cells[:, 0]
        return _on_grid(rows, places)

    data = arranged(table.values([value], gaps=True, bounds=True))
    if table.sides is not None:
        data = with_sides(data, arranged(table.censoring([value])).values)
    data.attrs = table.shared_units([value])
    for name, implied, attrs, column in zip(names, implied_units, units, axes, strict=True):
        data[name].attrs.update(implied or attrs or table.shared_units([column]))
    return data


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


def _coordinate(table: Table, column: int) -> tuple[np.ndarray, dict[str, str]]:
    """A column of places or of names, and the units that its cells imply."""
    # Among names, even NA is one: it is sodium in capitals.
    if np.isfinite(table.numbers[:, column]).any() or (table.cells[:, column] == "").any():
        return table.locations(column), {}
    table.require_computed([column])
    codes, names = pd.factorize(table.texts(column))
    located, units = find_locations(names.tolist(), range(len(names)))
    if len(located) < len(names):
        return table.texts(column), {}
    return np.array([*located.values()])[codes], {"units": units} if units else {}
