"""Several sensors' traces in one row: side by side under their names, or end to end."""

import re
from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.censoring import censored_sides, with_sides
from bayes_stpca.data.formats.headers import AXIS_UNIT
from bayes_stpca.data.formats.options import key, listing, option

_PLACE = rf"(?:t|time)?=?(?P<at>\d+(?:[.,]\d+)?) ?(?P<units>{AXIS_UNIT.pattern})?"
# A colon parts no sensor from its time, as lipids are named so: PC 34:1.
_SPELLINGS = (
    re.compile(rf"(?P<sensor>.+?)(?:[-_ .@(\[]+|(?<=\d)(?=t)){_PLACE}[)\]]?", re.IGNORECASE),
    re.compile(rf"{_PLACE}[-_ .@]+(?P<sensor>.+)", re.IGNORECASE),
)
_TIME_UNIT = re.compile(r"[mµμu]?s|sec|min|h")
_FEWEST_POINTS = 4  # Fewer are more often replicates, or members of a family of compounds.


class SensorGrid(NamedTuple):
    """Headers that name each of S sensors at each of T places."""

    sensors: list[str]
    places: np.ndarray  # (T,)
    units: str
    positions: np.ndarray  # (S, T) positions among the headers.


def checked_sensors(sensors: Any) -> tuple[str, ...]:
    """The sensors' names, from the user's argument. Those of a count are its numbers."""
    if sensors is None:
        return ()
    if isinstance(sensors, str):
        sensors = int(sensors) if sensors.strip().isdecimal() else sensors.split(",")
    if isinstance(sensors, Integral) and not isinstance(sensors, bool):
        sensors = range(1, min(int(sensors), 10**6) + 1)
    names = tuple(str(name).strip() for name in sensors) if np.iterable(sensors) else ()
    if not names or len(set(names)) < len(names) or "" in names:
        raise InputError(f"{option('sensors')} must be a count of 1 or more, or distinct names.")
    return names


def sensor_grid(headers: Sequence[str], fewest: int = _FEWEST_POINTS) -> SensorGrid | None:
    """The largest series of headers such as W1C_1, if they are most and fill a grid."""
    for spelling in _SPELLINGS:
        cells: dict[str, dict[float, int]] = {}
        units = set()
        for position, header in enumerate(headers):
            if (match := spelling.fullmatch(header)) and re.search(r"[^\d.,\s-]", match["sensor"]):
                place = float(match["at"].replace(",", "."))
                if cells.setdefault(match["sensor"], {}).setdefault(place, position) != position:
                    return None
                units.add(match["units"] or "")
        traces = {sensor: at for sensor, at in cells.items() if len(at) >= fewest}
        places = sorted(next(iter(traces.values()), ()))
        is_full = len(traces) > 1 and all(sorted(at) == places for at in traces.values())
        if is_full and len(units) == 1 and 2 * len(traces) * len(places) > len(headers):
            positions = np.array([[at[place] for place in places] for at in traces.values()])
            return SensorGrid(list(traces), np.array(places), units.pop(), positions)
    return None


def split_sensors(data: xr.DataArray, names: Sequence[str], source: str) -> xr.DataArray:
    """Rows as sensors by time, if their headers say how, or if `names` lists the sensors."""
    if data.ndim != 2:
        if names:
            raise InputError(
                f"{source} already has the dimensions {listing(data.dims[1:])}: leave out "
                f"{option('sensors')}."
            )
        return data
    axis = data[data.dims[1]]
    grid = None
    if axis.dtype.kind in "OU":
        grid = sensor_grid(axis.values.astype(str).tolist(), 2 if names else _FEWEST_POINTS)
    if grid is not None and grid.positions.size < axis.size:
        grid = None
    if names:
        grid = _end_to_end(axis, names, source) if grid is None else _named(grid, names, source)
    if grid is None:
        return data

    dim = str(axis.name)
    # Abs_400 and Flu_400 lie along an axis that has no name, and times start near 0.
    starts_early = grid.places[0] <= 2 * np.ptp(grid.places) / max(len(grid.places) - 1, 1)
    is_time = _TIME_UNIT.fullmatch(key(grid.units)) if grid.units else starts_early or names
    if dim == "sensor" or (dim == "feature" and is_time):
        dim = "time"
    coords: dict[Any, Any] = {}
    for name, column in data.coords.items():
        if column.dims == ("sample",):
            coords[f"{name}_" if name in ("sensor", dim) else name] = column.variable
    coords["sensor"] = grid.sensors
    coords[dim] = (dim, grid.places, {"units": grid.units} if grid.units else {})
    values = data.values[:, grid.positions]
    split = xr.DataArray(values, coords, ("sample", "sensor", dim), attrs=data.attrs)
    return with_sides(split, censored_sides(data)[:, grid.positions])


def _named(grid: SensorGrid, names: Sequence[str], source: str) -> SensorGrid:
    """The headers' own grid, if the user's count of sensors agrees with it."""
    if len(names) != len(grid.sensors):
        raise InputError(
            f"{source}: the headers name {len(grid.sensors)} sensors ({listing(grid.sensors)}), "
            f"not {len(names)}; leave out {option('sensors')}."
        )
    is_count = all(map(str.isdecimal, names))
    are_same = set(map(key, names)) == set(map(key, grid.sensors))
    return grid if is_count or are_same else grid._replace(sensors=list(names))


def _end_to_end(axis: xr.DataArray, names: Sequence[str], source: str) -> SensorGrid:
    """Traces of one length, at the places of the first, or counted from 0."""
    if axis.size % len(names):
        raise InputError(
            f"{source} has {axis.size:,} values a sample, which {len(names)} sensors cannot share "
            f"equally: correct {option('sensors')}, or list the measurements with "
            f"{option('columns')}."
        )
    positions = np.arange(axis.size).reshape(len(names), -1)
    places = axis.values[positions[0]] if axis.dtype.kind in "iuf" else positions[0]
    if axis.dtype.kind in "iuf" and len(np.unique(places)) < len(places):
        raise InputError(
            f"{source}: the headers repeat within the first {len(places)} values, so these are not "
            f"one sensor's trace; correct {option('sensors')}, or put its columns together."
        )
    return SensorGrid(list(names), places.astype(float), axis.attrs.get("units", ""), positions)
