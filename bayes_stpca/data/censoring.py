"""Cells that are known only by a bound: under a detection limit, or at a sensor's ceiling.

Such a cell holds its limit. The int8 coordinate `censored`, which is shaped like the data and
present only if a cell is censored, says on which side of that limit the true value lies.
"""

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError

CENSORED = "censored"
BELOW = -1
ABOVE = 1
_FEW_READINGS = 20

Limit = float | xr.Variable | None  # A variable lies along some of the data's dimensions.


def has_censoring(data: xr.DataArray) -> bool:
    """Whether the data have the coordinate. A column of the samples may have its name too."""
    return CENSORED in data.coords and set(data[CENSORED].dims) == set(data.dims)


def censored_sides(data: xr.DataArray) -> np.ndarray:
    """BELOW, 0 or ABOVE for each cell, in the shape of the data. A missing cell has 0."""
    if not has_censoring(data):
        return np.zeros(data.shape, dtype=np.int8)
    sides = data[CENSORED].variable.transpose(*data.dims).values
    sides = np.where(np.isnan(data.values), 0, sides)
    if not np.isin(sides, (BELOW, 0, ABOVE)).all():
        raise InputError(
            f"The coordinate {CENSORED} must be -1 where the value lies below the cell's, 1 where "
            "it lies above, and else 0: correct it, or give it another name."
        )
    return sides.astype(np.int8)


def with_sides(data: xr.DataArray, sides: np.ndarray) -> xr.DataArray:
    """The data with `sides` as their coordinate, or with none if no cell is censored."""
    sides = np.where(np.isnan(data.values), 0, sides).astype(np.int8)
    if has_censoring(data):
        data = data.drop_vars(CENSORED)
    if not sides.any():
        return data
    if CENSORED in data.coords:
        raise InputError(
            f"The data have a column named {CENSORED}, which is the name that marks the cells at "
            "a limit: rename the column."
        )
    return data.assign_coords({CENSORED: (data.dims, sides)})


def censor(data: xr.DataArray, limits: tuple[Limit, Limit]) -> xr.DataArray:
    """Censor the cells at or beyond a limit. One that is censored already keeps its own."""
    values = data.values.astype(float)
    sides = censored_sides(data)
    is_measured = sides == 0
    for side, limit in zip((BELOW, ABOVE), limits, strict=True):
        if limit is None:
            continue
        bounds = limit.set_dims(data.sizes).values if isinstance(limit, xr.Variable) else limit
        is_beyond = is_measured & (side * values >= side * bounds)
        values = np.where(is_beyond, bounds, values)
        sides[is_beyond] = side
    return with_sides(data.copy(data=values), sides)


def is_marked_only(data: xr.DataArray, side: int, limit: float | None) -> bool:
    """Whether a limit plainly holds only at the features where the file itself marks cells with it.

    That is so if those features have no reading beyond it, while the others have more of them than
    there are marks. The instrument measured those, so they are not to be thrown away.
    """
    if limit is None or not has_censoring(data):
        return False
    sides = censored_sides(data)
    is_marked = (sides == side) & (data.values == limit)
    is_beyond = (sides == 0) & (side * data.values > side * limit)
    sample = data.get_axis_num("sample")
    if not is_marked.any() or (is_marked.any(sample) & is_beyond.any(sample)).any():
        return False
    return bool(is_beyond.sum() > max(is_marked.sum(), _FEW_READINGS))


def require_uncensored(data: xr.DataArray, source: str, consequence: str) -> None:
    """Refuse a censored cell by its place. `consequence` ends the sentence, with a remedy."""
    if has_censoring(data) and (is_censored := censored_sides(data) != 0).any():
        raise InputError(f"{source}, {first_cell(data, is_censored)} is censored, {consequence}.")


def first_cell(data: xr.DataArray, is_chosen: np.ndarray) -> str:
    """Where the first of some cells lies, for a message."""
    cell = np.unravel_index(is_chosen.argmax(), data.shape)
    return ", ".join(f"{dim} {data[dim].values[i]}" for dim, i in zip(data.dims, cell, strict=True))
