"""What in the samples' columns would mislead a study: QC samples, and gaps that go with a class."""

import re
from collections.abc import Iterable

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.columns import as_times, header_of, holds_numbers, is_unlabelled
from bayes_stpca.data.formats.dates import are_run_together, date_readings, is_date_header
from bayes_stpca.data.formats.options import key, listing, option
from bayes_stpca.data.sentinels import is_code

_CONTROL_SAMPLE = re.compile(
    r"(.*[^a-z])?(p?qcs?|quality.control|pool(ed)?|blanks?|blk|ltr|sst|calibra(nt|tor))([^a-z].*)?"
    r"|solvent|std.?\d*"
)
_SIGNIFICANT = 0.01
_SENTINEL_RANGES = 3


def column_notes(data: xr.DataArray, names: Iterable[str]) -> list[str]:
    """A sentence on each doubt about these columns, whose values it may quote."""
    notes = []
    has_controls = False
    for name in names:
        column = data[name]
        if "fault" in column.attrs and is_unlabelled(column).any():
            notes.append(column.attrs["fault"])
        if holds_numbers(column):
            notes += _sentinel(column)
        if column.dtype.kind not in "OU":
            continue
        levels = np.unique(column.values[~is_unlabelled(column)].astype(str)).tolist()
        notes += _unread_dates(column, levels)
        if not has_controls:
            controls = _control_samples(column, levels)
            has_controls = bool(controls)
            notes += controls
    return notes


def gaps_by_label(data: xr.DataArray) -> list[str]:
    """A note if the samples' numbers of missing cells go with the label, by a test of ranks."""
    if "label" not in data.coords or data["label"].dims != ("sample",):
        return []
    is_known = ~is_unlabelled(data["label"])
    labels = data["label"].values[is_known]
    gaps = np.isnan(data.values).reshape(len(data), -1).sum(axis=1)[is_known]
    levels = np.unique(labels)
    if len(np.unique(gaps)) < 2 or len(levels) < 2 or len(labels) < 4:
        return []
    from scipy import stats  # Slow to import, and seldom needed.

    if holds_numbers(data["label"]):
        p_value = stats.spearmanr(labels, gaps).pvalue
        where = "they change in number with it"
    else:
        p_value = stats.kruskal(*(gaps[labels == level] for level in levels)).pvalue
        gaps = gaps - np.isnan(data.values).all(axis=0).sum()
        worst = max(levels, key=lambda level: gaps[labels == level].mean())
        where = f"{gaps[labels == worst].sum():,} of {gaps.sum():,} are in {worst}"
    if not p_value < _SIGNIFICANT:
        return []
    return [
        f"The missing cells go with the label ({where}), so they are probably not random, and "
        "filling them in shrinks the difference: if they lie under a detection limit, write them "
        f"as <LOD and give {option('limits')} in place of {option('missing')}."
    ]


def _sentinel(column: xr.DataArray) -> list[str]:
    is_mark = is_code(column.values)
    others = column.values[~is_mark & ~is_unlabelled(column)]
    for mark in np.unique(column.values[is_mark]):
        if others.size and abs(mark - np.median(others)) > _SENTINEL_RANGES * np.ptp(others):
            return [
                f"{header_of(column)} holds {mark:.10g}, which usually marks a missing value: "
                f"correct it, or read it as one with missing=[{mark:.10g}] (--missing-value "
                f"{mark:.10g})."
            ]
    return []


def _control_samples(column: xr.DataArray, levels: list[str]) -> list[str]:
    controls = [level for level in levels if _CONTROL_SAMPLE.fullmatch(key(level))]
    if not controls or len(controls) == len(levels):
        return []
    count = int(np.isin(column.values, controls).sum())
    flag = f"--drop {column.name}={','.join(controls[:8])}"
    return [
        f"By their {header_of(column)} ({listing(controls)}), {count:,} of the samples look like "
        "QC samples or blanks, which differ from any study's samples and so pass for an effect: "
        f"unless they are what you study, leave them out with drop= ({flag})."
    ]


def _unread_dates(column: xr.DataArray, levels: list[str]) -> list[str]:
    """Dates that stayed text, which does no harm until they are needed as times."""
    is_named = is_date_header(header_of(column))
    could_be_dates = len(date_readings(levels)) > 1 or (is_named and are_run_together(levels))
    if not levels or not (could_be_dates or (is_named and any(date_readings([t]) for t in levels))):
        return []
    try:
        as_times(column)
    except InputError as refusal:
        return [f"A drift would be refused. {refusal}"]
    return []
