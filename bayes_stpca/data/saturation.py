"""Censoring the cells that plainly lie at a limit of which nobody has told."""

import numpy as np
import xarray as xr

from bayes_stpca._text import listed
from bayes_stpca.data.censoring import censored_sides
from bayes_stpca.data.formats.options import listing, option
from bayes_stpca.data.piles import by_level, cells_by_level, pile_limits
from bayes_stpca.data.preparation import record_limits


def censor_detected(
    data: xr.DataArray, transformation: str | None = None
) -> tuple[xr.DataArray, list[str]]:
    """The data with plain saturation censored, as new samples then are, and a sentence on it.

    Zeros are often true, so they count only under the `transformation` "log", which has no other
    way to take them, and only if the readings begin well above them.
    """
    low, high = (limits.where(limits != 0) for limits in pile_limits(data))
    notes = []
    if count := _cell_count(data, low, high):
        notes.append(
            f"The readings pile up at a limit, as a saturated sensor's do, so the {count:,} "
            f"cells {_where(data, low, high)} are treated as censored: known only to lie at or "
            f"beyond it. If the limit is another, give it with {option('limits')}."
        )
    if transformation == "log" and (detection := _detection_limits(data)) is not None:
        low = low.fillna(detection)
        notes.append(
            f"No reading lies between zero and {float(detection.min()):.4g}, so the "
            f"{int((data == 0).sum()):,} zeros are treated as censored: known only to lie under "
            f"the lowest reading. If you know the detection limit, give it with {option('limits')}."
        )
    return (record_limits(data, low, high) if notes else data), notes


def has_detection_zeros(data: xr.DataArray) -> bool:
    """Whether a logarithm would have zeros to censor."""
    return bool((data.values == 0).any()) and _detection_limits(data) is not None


def _detection_limits(data: xr.DataArray) -> xr.DataArray | None:
    """By level, just under its lowest reading, if the zeros plainly stand for lower ones."""
    cells = cells_by_level(data)
    is_read = (cells > 0).any((1, 2))
    has_zeros = (cells == 0).any((1, 2))
    if not (has_zeros & is_read).any() or (cells < 0).any():
        return None
    lowest = np.min(cells, axis=(1, 2), where=cells > 0, initial=np.inf)
    chosen = np.flatnonzero(has_zeros & is_read)
    if _begin_abruptly([cells], [lowest.min()]) and not _differ(cells[chosen], lowest.min()):
        limits = np.full(len(cells), lowest.min())
    elif _begin_abruptly(list(cells[chosen]), list(lowest[chosen])):
        limits = np.where(has_zeros & is_read, lowest, lowest.min())
    else:
        return None
    return by_level(data, np.nextafter(limits, 0))


def _begin_abruptly(groups: list[np.ndarray], lowest: list[float]) -> bool:
    """Whether more distinct values lie under twice the lowest than would if they went down to zero.

    In each group that number would be geometric, with a mean of 1 and a variance of 2.
    """
    counts = [
        len(np.unique(cells[(cells > least) & (cells < 2 * least)]))
        for cells, least in zip(groups, lowest, strict=True)
    ]
    return bool(np.mean(counts) >= 1 + 3 * np.sqrt(2 / len(counts)))


def _differ(cells: np.ndarray, least: float) -> bool:
    """Whether some of these levels stop short of the lowest reading by more than chance allows."""
    for level in cells:
        readings = np.sort(level[level > 0])
        if len(readings) > 5 and readings[0] - least > readings[5] - readings[0]:
            return True
    return False


def _cell_count(data: xr.DataArray, low: xr.DataArray, high: xr.DataArray) -> int:
    is_beyond = ((data <= low) | (data >= high)).transpose(*data.dims)
    return int(np.sum(is_beyond.values & (censored_sides(data) == 0)))


def _where(data: xr.DataArray, low: xr.DataArray, high: xr.DataArray) -> str:
    """Such as "at or above 521.5 (positive)"."""
    phrases = []
    for words, limits in ("at or below", low), ("at or above", high):
        for limit in np.unique(limits.values[np.isfinite(limits.values)]):
            phrase = f"{words} {limit:.6g}"
            if not (limits == limit).all():
                places = np.argwhere(limits.values == limit)
                names = [_level_name(data, limits, place) for place in places]
                phrase += f" ({listing(names, 3)})"
            phrases.append(phrase)
    return listed(phrases) if len(phrases) <= 4 else listing(phrases, 3)


def _level_name(data: xr.DataArray, limits: xr.DataArray, place: np.ndarray) -> str:
    return " ".join(str(data[dim].values[i]) for dim, i in zip(limits.dims, place, strict=True))
