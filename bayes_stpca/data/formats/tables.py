"""What a table's cells mean: a row per sample, a row per value, or the trace of one sample."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.formats.cells import MISSING, Table, read_table, to_number
from bayes_stpca.data.formats.options import ROLES, TABLE_SYNTAX, Options, key, option

ID_NAME = re.compile(r"(sample[_.-]?)?id|sample([_.-]?(name|no\.?|number))?|file[_.-]?(name)?")
ANNOTATION_NAME = re.compile(
    r"(.*[_.-])?(id|label|class|group|batch|target|category|subject|patient|replicate)s?"
    r"|index|no\.?|#|unnamed:_0"
)
SUMMARY_ID = re.compile(r"((grand_)?totals?|sum|mean|average|median|sd|std|stdev):?")
TIME_NAME = re.compile(r"t|time([_.-].*|stamp)?|seconds")
NAME_AND_UNITS = re.compile(r"(.+?)\s*[(\[](.+)[)\]]")


def read_samples(path: Path, options: Options) -> xr.DataArray:
    """A table of many samples, wide or long."""
    table = read_table(path, options)
    if options.value is not None:
        options.allow_only((*TABLE_SYNTAX, *ROLES, "axes", "value"), path.name, "a long table")
        return _long(table if options.header == 0 else table.with_header(), options)
    options.allow_only((*TABLE_SYNTAX, *ROLES, "columns", "transpose"), path.name, "a wide table")
    if options.transpose:
        table = table.transposed()
        if _first_column_names_samples(table, options):
            return _below_axis_name(table.with_header(), options)
    return _wide(table.with_header() if _has_header(table, options) else table, options)


def read_frame(frame: pd.DataFrame) -> xr.DataArray:
    """A DataFrame with a row per sample, whose index holds the ids unless it only counts rows."""
    if frame.empty or frame.columns.nlevels > 1:
        raise InputError(
            "The DataFrame must have rows, and one level of columns: for several feature "
            "dimensions, pass a DataArray."
        )
    options, index = Options(), frame.index
    counts_rows = index.name is None and pd.api.types.is_integer_dtype(index)
    if not counts_rows:
        frame = frame.reset_index(allow_duplicates=True)
        frame = frame.astype(dict.fromkeys(frame.columns[: index.nlevels], str))
        if index.nlevels == 1 and (index.is_unique or index.name is None):
            options = Options(id=str(frame.columns[0]))
    cells = frame.to_numpy(dtype=object, copy=True)
    cells[frame.isna().to_numpy()] = ""
    table = Table.of("The DataFrame", cells, [f"row {row!r}" for row in index.tolist()], None)
    names = [str(name).strip() for name in frame.columns]
    return _wide(replace(table, names=names, doubtful_mark=","), options)


def read_trace(path: Path, options: Options) -> xr.DataArray:
    """One sample, with a row per time (or other location) and a column per sensor."""
    options.allow_only((*TABLE_SYNTAX, "columns", "axes", "transpose"), path.name, "one sample")
    table = read_table(path, options)
    if options.transpose:
        table = table.transposed()
    found_header = _text_above_numbers(table) or table.cells[0, 0] == ""
    if options.header or (options.header is None and found_header):
        table = table.with_header()

    sensors = table.find_all(options.columns, "columns")
    axis = _trace_axis(table, options, sensors)
    sensors = sensors or np.flatnonzero(~table.is_text.all(axis=0)).tolist()
    sensors = [column for column in sensors if column != axis]
    _require_features(table, sensors)
    name, attrs = _name_and_units("time" if axis is None else table.names[axis] or "time")
    locations = np.arange(float(len(table.cells))) if axis is None else _locations(table, axis)
    trace = xr.DataArray(
        table.values(sensors, gaps=True).T,
        dims=("sensor", name),
        coords={"sensor": _feature_names(table, sensors), name: (name, locations, attrs)},
    )
    return trace.squeeze("sensor", drop=True) if len(sensors) == 1 else trace


def find_roles(table: Table, options: Options) -> dict[str, int]:
    """The id, label, group and batch columns: as the options say, or else by their names."""
    roles = {role: table.find(name, role) for role, name in options.roles.items()}
    for column, name in enumerate(map(key, table.names)):
        unnamed_index = column == 0 and name in ("", "unnamed:_0") and any(table.names)
        # Fractions below a blank corner are measurements that lack a header, not an index.
        is_index = unnamed_index and not (np.modf(table.numbers[:, 0])[0] ** 2 > 0).any()
        role = "id" if ID_NAME.fullmatch(name) or is_index else name
        if role in ROLES and column not in roles.values():
            roles.setdefault(role, column)
    return roles


def annotations(table: Table, roles: dict[str, int], others: list[int]) -> dict[str, np.ndarray]:
    """Per-sample coordinates, from the columns that have a role and from `others`."""
    found = {}
    for role, column in roles.items():
        found[role] = table.texts(column)
        absent = MISSING if role == "label" else {""}
        if blank := [row for row, text in enumerate(found[role]) if text.casefold() in absent]:
            raise InputError(
                f"{table.place(blank[0], column)}: the sample has no {role}; fill it in or drop "
                "the sample."
            )
    for column in others:
        if (table.cells[:, column] == "").all():
            continue
        name = key(table.names[column] or table.column_places[column]).replace("/", "_")
        is_measurement = not (table.is_text[:, column].any() or ANNOTATION_NAME.fullmatch(name))
        while name in (*found, *ROLES, "sample", "feature"):
            name += "_"
        found[name] = table.numbers[:, column] if is_measurement else table.texts(column)
    return found


def _wide(table: Table, options: Options) -> xr.DataArray:
    roles = find_roles(table, options)
    free = [column for column in range(len(table.names)) if column not in roles.values()]
    if options.columns:
        chosen = table.find_all(options.columns, "columns")
        features = [column for column in chosen if column not in roles.values()]
        others = sorted(set(free) - set(features) - set(_located(table, free)))
    else:
        features = _feature_columns(table, free)
        others = sorted(set(free) - set(features))
    _require_features(table, features)
    values = table.values(features)

    per_sample = annotations(table, roles, others)
    if "id" in roles:
        _require_sample_ids(table, roles["id"])
        per_sample["sample"] = per_sample.pop("id")
    data = xr.DataArray(values, dims=("sample", "feature"))
    if any(table.names):
        data = data.assign_coords(feature=_feature_names(table, features))
    return data.assign_coords({name: ("sample", column) for name, column in per_sample.items()})


def _first_column_names_samples(table: Table, options: Options) -> bool:
    """Whether a transposed table's top row held ids, which no option or name has claimed."""
    corner = key(table.cells[0, 0])
    is_claimed = ANNOTATION_NAME.fullmatch(corner) or corner in map(key, options.roles.values())
    if is_claimed or "id" in options.roles or len(table.cells) < 2:
        return False
    return bool(table.is_text[0, 0] or table.is_text[1:, 0].all())


def _below_axis_name(table: Table, options: Options) -> xr.DataArray:
    """A transposed table whose first column holds the ids, below the name of the axis."""
    data = _wide(replace(table, names=["id", *table.names[1:]]), options)
    name, attrs = _name_and_units(table.names[0])
    if name and not ID_NAME.fullmatch(name) and name not in data.coords:
        data = data.rename(feature=name)
        data[name].attrs.update(attrs)
    return data


def _long(table: Table, options: Options) -> xr.DataArray:
    roles = find_roles(table, options)
    if "id" not in roles:
        raise InputError(f"{table.source}: name the column of sample ids with {option('id')}.")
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
    free = [column for column in range(len(table.names)) if column not in (value, *roles.values())]
    axes = table.find_all(options.axes, "axes") or [c for c in free if varies[:, c].any()]
    if not axes:
        raise InputError(f"{table.source}: name the coordinate columns with {option('axes')}.")

    names, units = zip(
        *(_name_and_units(table.names[c] or table.column_places[c]) for c in axes), strict=True
    )
    points = pd.MultiIndex.from_arrays([_coordinate(table, column) for column in axes])
    features, points = points.factorize()
    if (repeated := pd.MultiIndex.from_arrays([samples, features]).duplicated()).any():
        raise InputError(
            f"{table.source}, {table.row_places[repeated.argmax()]}: a second value for the same "
            f"sample and place; remove it, or name all coordinate columns with {option('axes')}."
        )
    values = np.full((len(ids), len(points)), np.nan)
    values[samples, features] = table.values([value], gaps=True)[:, 0]
    data = _on_grid(values, pd.DataFrame(points.tolist(), columns=list(names)))
    for name, attrs in zip(names, units, strict=True):
        data[name].attrs.update(attrs)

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


def _coordinate(table: Table, column: int) -> np.ndarray:
    if table.is_text[:, column].all():
        return table.texts(column)
    return _locations(table, column)


def _locations(table: Table, column: int) -> np.ndarray:
    locations = table.values([column], gaps=True)[:, 0]
    if (missing := np.isnan(locations)).any():
        raise InputError(
            f"{table.place(int(missing.argmax()), column)}: the location is missing; fill it in or "
            "delete the row."
        )
    return locations


def _has_header(table: Table, options: Options) -> bool:
    """Whether the first row names the columns, which is in doubt if it holds numbers."""
    if options.header is not None:
        return options.header > 0
    words = [key(cell) for cell in table.cells[0, table.is_text[0]]]
    named = {key(name) for name in options.roles.values()}
    if (
        _text_above_numbers(table)
        or (table.cells[0, 0] == "" and (table.cells[1:, 0] != "").all())
        or any(w in named or ID_NAME.fullmatch(w) or ANNOTATION_NAME.fullmatch(w) for w in words)
    ):
        return True
    numbers = table.numbers[:, np.isfinite(table.numbers).all(axis=0)]
    if len(numbers) < 2 or not numbers.size:
        return not numbers.size

    first, rest = numbers[0], numbers[1:]
    centre = np.median(rest, axis=0)
    like_a_sample = (
        np.linalg.norm(first - centre) <= 4 * np.linalg.norm(rest - centre, axis=1).max()
    )
    ordered_by_design = len(first) >= 8 and not _is_ordered(rest[0])
    if _is_evenly_spaced(first) or (
        _is_ordered(first) and (ordered_by_design or not like_a_sample)
    ):
        return True
    if like_a_sample and not _is_ordered(first):
        return False
    raise InputError(
        f"{table.source}, {table.row_places[0]}: these numbers may be locations or a sample; give "
        f"{option('header')} the header's line number, or 0 if there is none."
    )


def _text_above_numbers(table: Table) -> bool:
    """Whether the first row is mostly text, or begins with text, above columns of numbers."""
    above_numbers = table.is_text[0, np.isfinite(table.numbers[1:]).any(axis=0)]
    return bool(above_numbers.any() or table.is_text[0].all())


def _is_ordered(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool((steps > 0).all() or (steps < 0).all())


def _is_evenly_spaced(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return len(steps) > 1 and steps[0] != 0 and np.allclose(steps, steps[0], rtol=0.02, atol=0)


def _located(table: Table, columns: list[int]) -> list[int]:
    """The columns whose header is a number."""
    return [c for c in columns if np.isfinite(np.array(to_number(table.names[c]), dtype=float))]


def _feature_columns(table: Table, free: list[int]) -> list[int]:
    """Which columns are measurements, when no option says so."""
    located = _located(table, free)
    has_no_numbers = table.is_text.any(axis=0) & np.isnan(table.numbers).all(axis=0)
    numeric = [
        column
        for column in free
        if not has_no_numbers[column] and not ANNOTATION_NAME.fullmatch(key(table.names[column]))
    ]
    if 2 * len(located) > len(numeric):
        between = range(located[0], located[-1])
        unlocated = sorted(set(numeric) - set(located))
        if strays := [c for c in unlocated if c in between or _has_lost_its_name(table, c)]:
            raise InputError(
                f"{table.source}, {table.column_place(strays[0])}: the header is not a number, as "
                f"those beside it are; correct it, or choose features with {option('columns')}."
            )
        return located

    if suspects := _like_ids_or_classes(table.numbers[:, numeric]):
        raise InputError(
            f"{table.source}, {table.column_place(numeric[suspects[0]])}: these whole numbers look "
            f"like ids or classes; name the column with {option('id')} or {option('label')}, or "
            f"list the features with {option('columns')}."
        )
    return numeric


def _like_ids_or_classes(numbers: np.ndarray) -> list[int]:
    """The columns of whole numbers that are unlike the measurements beside them."""
    rows, columns = numbers.shape
    whole = np.flatnonzero((numbers == np.round(numbers)).all(axis=0)).tolist()
    levels = {column: len(np.unique(numbers[:, column])) for column in whole}
    classes = [column for column in whole if 2 <= levels[column] <= min(10, rows / 2)]
    ids = [column for column in whole if levels[column] == rows > 4]
    counters = [0] if 0 in whole and rows > 3 and (np.diff(numbers[:, 0]) == 1).all() else []
    if 2 * len(whole) <= columns:
        return counters + classes + [c for c in ids if c == 0 or _is_ordered(numbers[:, c])]
    # The measurements are whole numbers too, so that alone is no sign.
    classes = classes if len(classes) <= min(2, columns / 3) else []
    return counters + classes + [c for c in ids if c == 0 and (np.diff(numbers[:, 0]) > 0).all()]


def _has_lost_its_name(table: Table, column: int) -> bool:
    """Whether a column holds numbers below a header that is blank, NaN or a spreadsheet's error."""
    name = table.names[column]
    is_nameless = to_number(name) is not None or name.startswith("#")
    return is_nameless and bool(np.isfinite(table.numbers[:, column]).any())


def _feature_names(table: Table, columns: list[int]) -> np.ndarray:
    if len(_located(table, columns)) == len(columns):
        return np.array([to_number(table.names[column]) for column in columns])
    return np.array([table.names[column] or table.column_places[column] for column in columns])


def _trace_axis(table: Table, options: Options, sensors: list[int]) -> int | None:
    """The column of locations: as the option says, named as time, or first and evenly spaced."""
    if len(options.axes) > 1:
        raise InputError(f"{table.source} is one trace: give {option('axes')} one column.")
    if options.axes:
        return table.find(options.axes[0], "axes")
    for column, name in enumerate(table.names):
        name, numbers = _name_and_units(name)[0], table.numbers[:, column]
        # A damaged column of times must not pass for a sensor, but T may be a temperature.
        is_surely_time = name != "t" and not sensors and np.isfinite(numbers).any()
        if TIME_NAME.fullmatch(name) and (is_surely_time or _is_ordered(numbers)):
            return column
    is_axis = len(table.names) > 1 and 0 not in sensors and _is_evenly_spaced(table.numbers[:, 0])
    return 0 if is_axis else None


def _name_and_units(header: str) -> tuple[str, dict[str, str]]:
    """Split a header such as 'Time (s)' into a dimension's name and its attributes."""
    match = NAME_AND_UNITS.fullmatch(header)
    name, attrs = (match[1], {"units": match[2]}) if match else (header, {})
    return key(name).replace("/", "_"), attrs


def _require_features(table: Table, columns: list[int]) -> None:
    if not columns:
        raise InputError(
            f"{table.source} has no column of numbers, only text: check the file, or say how it "
            f"is written with {option('separator')} and {option('decimal')}."
        )


def _require_sample_ids(table: Table, column: int) -> None:
    ids = table.texts(column).tolist()
    if SUMMARY_ID.fullmatch(key(ids[-1])):
        raise InputError(
            f"{table.place(len(ids) - 1, column)}: {ids[-1]!r} looks like a summary of the rows "
            "above; delete the row, or rename it if it is a sample."
        )
    if (repeated := pd.Index(ids).duplicated()).any():
        row = int(repeated.argmax())
        raise InputError(
            f"{table.place(row, column)}: the id {ids[row]!r} is a duplicate of "
            f"{table.row_places[ids.index(ids[row])]}; make the ids unique, name another column "
            f"with {option('id')}, or read a long table with {option('value')}."
        )
