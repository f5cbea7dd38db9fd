"""A table of one sample, with a row per time or other location and a column per sensor."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.censoring import with_sides
from bayes_stpca.data.formats.cells import Table, read_table
from bayes_stpca.data.formats.dates import date_readings
from bayes_stpca.data.formats.headers import (
    ANNOTATION_NAME,
    ID_NAME,
    INDEX_NAME,
    OTHER_TIME_NAME,
    SPECTRAL_NAME,
    TIME_NAME,
    find_locations,
    is_axis_name,
    is_quantity,
    name_and_units,
)
from bayes_stpca.data.formats.options import TABLE_SYNTAX, Options, key, option
from bayes_stpca.data.formats.patterns import (
    counts_rows,
    is_evenly_spaced,
    is_ordered,
    is_regular,
    is_row_of_locations,
)

# Times that span less than this share of their size are read from a clock or a calendar.
_CLOCK_SPAN = 1e-3
_DAY = 86_400  # Seconds.
# A time of day or a duration, as spreadsheets, Python and pandas write them.
_CLOCK = re.compile(
    r"(?:(?P<days>\d+) days?,? )?(?P<hours>\d+):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>[0-5]\d(?:[.,]\d+)?))? ?(?P<half>[ap]m)?(?:Z|[+-]\d\d:?\d\d)?",
    re.IGNORECASE,
)


def read_trace(path: Path, options: Options) -> xr.DataArray:
    """One sample. With one sensor, it has no dimension for sensors."""
    options.allow_only((*TABLE_SYNTAX, "columns", "axes", "transpose"), path.name, "one sample")
    table = read_table(path, options, is_trace=not options.transpose)
    if options.transpose:
        table = table.transposed()
    if _has_header(table, options):
        table = table.with_header()

    sensors = table.find_all(options.columns, "columns")
    axis = _find_axis(table, options, sensors)
    if sensors == [axis] and not options.axes:
        axis = None
    if not sensors:
        # Numbers that were typed with their units are refused below, not left out as text.
        is_text = np.asarray(table.is_text.all(axis=0))
        is_read = [is_quantity(str(cell)) for cell in table.cells[0]] | ~is_text
        numeric = np.flatnonzero(is_read).tolist()
        sensors = [column for column in numeric if not _repeats_axis(table, column, axis)]
        if axis is None:
            _require_one_sample(table, sensors)
    sensors = [column for column in sensors if column != axis]
    if axis is None:
        axis = _column_of_times(table)
    if not options.columns:
        _require_measurements(table, sensors, axis)
    name, attrs = name_and_units("time" if axis is None else table.names[axis] or "time")
    if axis is None:
        locations = np.arange(float(len(table.cells)))
    elif table.is_text[:, axis].all():
        locations = seconds(table, axis)
        attrs = {"units": "s"}
    else:
        locations = _locations(table, axis)
        attrs = attrs or table.shared_units([axis])
    trace = xr.DataArray(
        table.values(sensors, gaps=True, bounds=True).T,
        dims=("sensor", name),
        coords={"sensor": ("sensor", *table.features(sensors)), name: (name, locations, attrs)},
        attrs=table.shared_units(sensors),
    )
    trace = with_sides(trace, table.censoring(sensors).T)
    return trace.squeeze("sensor", drop=True) if len(sensors) == 1 else trace


def _has_header(table: Table, options: Options) -> bool:
    first = table.numbers[0]
    if options.header == 0:
        return False
    # A damaged first point is no header, nor is one that `header` names after a preamble.
    if is_regular(table.numbers[:5, 0]) and not counts_rows(first):
        return len(first) > 3 and is_ordered(first[1:]) and bool(options.header)
    if options.header or table.has_text_above_numbers() or table.cells[0, 0] == "":
        return True
    return len(first) >= 8 and is_row_of_locations(first, table.numbers[1:])


def _find_axis(table: Table, options: Options, sensors: list[int]) -> int | None:
    """The column of locations: as the option says, by its name, or first and regular."""
    if len(options.axes) > 1:
        raise InputError(f"{table.source} is one trace: give {option('axes')} one column.")
    if options.axes:
        return table.find(options.axes[0], "axes")
    for kind in (TIME_NAME, SPECTRAL_NAME, OTHER_TIME_NAME):
        for column, header in enumerate(table.names):
            name = name_and_units(header)[0]
            numbers = table.numbers[:, column]
            # A damaged axis must not pass for a sensor, but T or a rise time may be one.
            is_doubtful = name == "t" or (kind is OTHER_TIME_NAME and column > 0)
            is_sure = not is_doubtful and not sensors and np.isfinite(numbers).any()
            runs_on = is_regular if kind is OTHER_TIME_NAME else is_ordered
            if kind.fullmatch(name) and (is_sure or runs_on(numbers)):
                return column

    numeric = np.flatnonzero(~table.is_text.all(axis=0)).tolist()
    if len(numeric) > 2 and _numbers_rows(table, numeric[0]) and _is_axis(table, numeric[1:]):
        numeric = numeric[1:]
    if len(numeric) > 1 and numeric[0] not in sensors and _is_axis(table, numeric):
        return numeric[0]
    return None


def _column_of_times(table: Table) -> int | None:
    """A column named as the time, whose cells are times that row numbers cannot stand for.

    Times written as text are mostly a logger's stamps, too coarse to line up between files. They
    are therefore passed over unless they fall, where row numbers would reverse the trace.
    """
    for column, header in enumerate(table.names):
        name = name_and_units(header)[0]
        is_named = (
            TIME_NAME.fullmatch(name) or OTHER_TIME_NAME.fullmatch(name) or name == "datetime"
        )
        if not (is_named and len(table.cells) > 1 and table.is_text[:, column].all()):
            continue
        try:
            times = seconds(table, column)
        except InputError:
            continue
        is_typed = not isinstance(table.cells[0, column], str)
        is_falling = times[-1] < times[0] and (np.diff(times) <= 0).all()
        if is_falling or (is_typed and is_ordered(times)):
            return column
    return None


def _require_measurements(table: Table, sensors: list[int], axis: int | None) -> None:
    """Refuse a file that holds nothing but its axis, which would pass for the measurements."""
    is_filled = np.isfinite(table.numbers).any(axis=0) | table.is_text.any(axis=0)
    filled = [column for column in (axis, *sensors) if column is not None and is_filled[column]]
    if not sensors or len(filled) != 1:
        return
    column = filled[0]
    is_like_axis = is_axis_name(table.names[column]) or is_evenly_spaced(table.numbers[:, column])
    if column == axis or is_like_axis:
        raise InputError(
            f"{table.source} has no column of numbers but what looks like its axis, "
            f"{table.column_place(column)}: export the measurements with it, or name that column "
            f"with {option('columns')} if it holds them."
        )


def _is_axis(table: Table, columns: list[int]) -> bool:
    """Whether the first of some columns holds locations, of which a few may be repeated."""
    header = table.names[columns[0]]
    numbers = table.numbers[:, columns[0]]
    distinct = numbers[np.r_[True, np.diff(numbers) != 0]]
    if is_axis_name(header) and len(distinct) > 1 and is_ordered(distinct):
        return True
    if columns[0] == 0 and is_evenly_spaced(numbers):
        return True
    if 4 * len(distinct) < 3 * len(numbers):
        return False
    if len(table.names) == 2 and not header:
        return len(distinct) > 3 and is_ordered(distinct)
    # A sensor that only rises has neighbours that do so too.
    others = (table.numbers[:, column] for column in columns[1:])
    return len(distinct) >= 8 and is_regular(distinct) and not any(map(is_ordered, others))


def _numbers_rows(table: Table, column: int) -> bool:
    name = key(table.names[column])
    is_unnamed = any(kind.fullmatch(name) for kind in (INDEX_NAME, ANNOTATION_NAME, ID_NAME))
    is_before_axis = is_axis_name(table.names[column + 1])
    return (is_unnamed or is_before_axis) and counts_rows(table.numbers[:, column])


def _repeats_axis(table: Table, column: int, axis: int | None) -> bool:
    """Whether a column only numbers the rows, or gives the axis again in other units."""
    numbers = table.numbers[:, column]
    if axis is None or len(numbers) < 4:
        return False
    is_counter = counts_rows(numbers) and column < axis
    return is_counter or (is_axis_name(table.names[column]) and is_regular(numbers))


def _require_one_sample(table: Table, sensors: list[int]) -> None:
    """Refuse a file without an axis whose headers or ids say that its rows are samples."""
    located = np.array([*find_locations(table.names, sensors).by_column.values()])
    has_ids = any(
        (ID_NAME.fullmatch(key(name)) or (column == 0 and not name))
        and table.is_text[:, column].all()
        and pd.Index(table.cells[:, column]).is_unique
        and not any(":" in cell for cell in table.texts(column)[:1])
        for column, name in enumerate(table.names)
        if any(table.names)
    )
    is_spectrum = len(located) >= 5 and is_ordered(located) and not counts_rows(located)
    if len(table.cells) > 1 and (has_ids or is_spectrum):
        raise InputError(
            f"{table.source} looks like a table with a row per sample, but a list, folder or "
            "pattern has one sample a file: join such tables in one file and give its path, or "
            f"list the sensors with {option('columns')} if the rows are times."
        )


def _locations(table: Table, axis: int) -> np.ndarray:
    """The axis; for a clock's times, the time since the first."""
    locations = table.locations(axis)
    name = name_and_units(table.names[axis])[0]
    is_time = TIME_NAME.fullmatch(name) or OTHER_TIME_NAME.fullmatch(name)
    # Without a name, only seconds since 1970 are so large.
    is_late = (is_time and locations.min() > 1e4) or (not name and locations.min() > 1e9)
    is_clock = is_late and np.ptp(locations) < _CLOCK_SPAN * locations.min()
    return locations - locations.min() if is_clock else locations


def seconds(table: Table, column: int) -> np.ndarray:
    """The seconds since the earliest of one trace's dates and times, times of day or durations."""
    texts = table.texts(column).tolist()
    clocks = [_CLOCK.fullmatch(text) for text in texts]
    if all(clocks):
        times = _past_midnights(np.array([_clock_seconds(clock) for clock in clocks if clock]))
        return times - times.min()

    dates = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True)
    if not dates.isna().any():
        return (dates - dates.min()).total_seconds().to_numpy()
    readings = [
        (reading - reading.min()) / np.timedelta64(1, "s")
        for reading in date_readings(texts).values()
    ]
    if readings:
        # Of day and month, the one that changes within a trace is the day.
        return min(readings, key=np.max)
    is_unlike_first = [not clock for clock in clocks] if clocks[0] else dates.isna()
    row = int(np.argmax(is_unlike_first))
    raise InputError(
        f"{table.place(row, column)}: {texts[row][:40]!r} is neither a number nor a time such as "
        f"2024-03-01 09:30:00; correct it, or give {option('axes')} another column."
    )


def _clock_seconds(clock: re.Match[str]) -> float:
    hours = int(clock["hours"])
    if clock["half"]:
        hours = hours % 12 + (12 if clock["half"].lower() == "pm" else 0)
    whole = _DAY * int(clock["days"] or 0) + 3600 * hours + 60 * int(clock["minutes"])
    return whole + float((clock["seconds"] or "0").replace(",", "."))


def _past_midnights(times: np.ndarray) -> np.ndarray:
    """Times of day, with a day added or taken off at each midnight. Durations stay as they are."""
    steps = np.diff(times)
    if times.max() >= _DAY or (steps >= 0).all():
        return times
    nearest = np.unwrap(times, period=_DAY)
    nearest_steps = np.diff(nearest)
    if (nearest_steps <= 0).all() or np.abs(nearest_steps).max() < _DAY / 4:
        return nearest
    # Readings that lie many hours apart are taken to be in order.
    return times + _DAY * np.r_[0, np.cumsum(steps < 0)]
