"""The ways in which the samples' columns divide them, for sentences, tables and colours."""

import numpy as np
import xarray as xr

from bayes_stpca.data.columns import SAMPLE_ROLES, holds_numbers

_MOST_LEVELS = 8  # A number with more values is shown as a number. Each level has a colour.


def labellings(array: xr.DataArray) -> list[str]:
    """The samples' coordinates that are worth a colour: label, batch, group, then any others."""
    first = {"label": 0, "batch": 1, "group": 2}
    names = [
        str(name)
        for name, coordinate in array.coords.items()
        if coordinate.dims == ("sample",)
        and name != "sample"
        and (count := len(classes(array, str(name))[0])) > 1
        and (count < len(array) or name == "label" or is_continuous(array[name]))
    ]
    return sorted(names, key=lambda name: first.get(name, len(first)))


def is_continuous(coordinate: xr.DataArray) -> bool:
    """Whether it takes a colour bar: numbers or dates, with too many values for a colour each."""
    is_date = coordinate.dtype.kind == "M" and coordinate.name not in SAMPLE_ROLES
    return (holds_numbers(coordinate) or is_date) and len(np.unique(coordinate)) > _MOST_LEVELS


def numbers(coordinate: xr.DataArray) -> np.ndarray:
    """A continuous coordinate's values; dates as days since the first."""
    values = coordinate.values
    if values.dtype.kind == "M":
        return (values - np.nanmin(values)) / np.timedelta64(1, "D")
    return values.astype(float)


def classes(array: xr.DataArray, by: str | None) -> tuple[list[str], np.ndarray]:
    """The names of the classes and each sample's; one without a name if `by` is None."""
    if by is None:
        return [""], np.zeros(len(array), dtype=int)
    levels, codes = np.unique(array[by].values, return_inverse=True)
    return level_names(levels), codes


def level_names(levels: np.ndarray) -> list[str]:
    """As a reader would write them."""
    if levels.dtype.kind == "M":
        levels = np.datetime_as_string(levels, unit="auto")
    return [str(level) or "blank" for level in levels]
