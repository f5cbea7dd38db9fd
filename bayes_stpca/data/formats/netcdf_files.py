"""netCDF files that other programs wrote, by the CF conventions."""

from numbers import Real
from pathlib import Path

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.formats.files import ending, open_bytes, require_unpackable

NETCDF = (".nc", ".nc4", ".cdf", ".netcdf")


def load_netcdf(path: Path) -> xr.Dataset:
    """The file's variables, with their times as they are stored and their text decoded."""
    with open_bytes(path) as file:
        source = path if path.suffix.lower() == ending(path) else file
        with xr.open_dataset(source, decode_times=False, decode_timedelta=False) as dataset:
            require_unpackable(path, sum(map(_stored_size, dataset.variables.values())))
            dataset = dataset.load().drop_encoding()
    for name, variable in list(dataset.variables.items()):
        if variable.dtype.kind in "OS":
            dataset[name] = variable.copy(data=decoded_texts(variable.values))
    return dataset


def with_dates(data: xr.DataArray, source: str) -> xr.DataArray:
    """With the samples' dates as dates, and their durations in days.

    A file counts both in a unit of its writer's choice, and dates from such an epoch too. An axis
    of the features keeps its numbers.
    """
    for name, column in data.coords.items():
        if column.dims != ("sample",) or column.dtype.kind not in "iuf":
            continue
        stored = column.variable.to_base_variable()
        units = str(column.attrs.get("units", ""))
        if " since " in units:
            try:
                dates = xr.coders.CFDatetimeCoder(use_cftime=False).decode(stored).load()
            except (ValueError, OverflowError) as error:
                calendar = column.attrs.get("calendar", "standard")
                raise InputError(
                    f"{source}: {name} is in {units!r} of the {calendar} calendar, which gives no "
                    "dates: save it in days, hours or seconds of the standard one."
                ) from error
            data = data.assign_coords({name: dates.copy(deep=False)})
            data[name].encoding = {}
        elif str(column.attrs.get("dtype", "")).startswith("timedelta64"):
            durations = xr.coders.CFTimedeltaCoder().decode(stored).values
            days = durations / np.timedelta64(1, "D")
            data = data.assign_coords({name: ("sample", days, {"units": "days"})})
    return data


def with_plain_attributes(data: xr.DataArray) -> xr.DataArray:
    """Without scalar coordinates, and with only the attributes that are text or a number."""
    data = data.drop_vars([name for name in data.coords if data[name].ndim == 0])
    for holder in (data, *data.coords.values()):
        holder.attrs = {
            name: value for name, value in holder.attrs.items() if isinstance(value, str | Real)
        }
    return data


def decoded_texts(values: np.ndarray) -> np.ndarray:
    """Text without its padding. Bytes that name no encoding are UTF-8, or else Latin-1."""

    def decoded(value: object) -> str:
        if not isinstance(value, bytes):
            return str(value)
        try:
            return value.decode("utf-8")
        except UnicodeDecodeError:
            return value.decode("latin-1")

    texts = [decoded(value).strip(" \0\t\r\n") for value in values.flat]
    return np.array(texts, dtype=str).reshape(values.shape)


def _stored_size(variable: xr.Variable) -> int:
    return variable.size * np.dtype(variable.encoding.get("dtype", variable.dtype)).itemsize
