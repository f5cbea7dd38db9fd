"""What was read, in words, so that a misread shows before anything is fitted."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
import xarray as xr

from bayes_stpca._text import printable
from bayes_stpca.data.censoring import ABOVE, BELOW, censored_sides, has_censoring
from bayes_stpca.data.columns import (
    SAMPLE_ROLES,
    column_name,
    column_names,
    header_of,
    holds_numbers,
    is_unlabelled,
)
from bayes_stpca.data.formats.column_types import cell_texts
from bayes_stpca.data.formats.options import key, listing
from bayes_stpca.data.record import Record


def describe(data: xr.DataArray, used: Iterable[str] = ()) -> list[str]:
    """Lines on the samples, each dimension, the cells, the columns and the preparation.

    The lines go into reports, so they give values only for the roles and the columns in `used`.
    Other columns, which may hold names or birth dates, are only named.
    """
    samples = data.sizes["sample"]
    features = data.size // samples
    source = f"{data.attrs['source']}: " if "source" in data.attrs else ""
    units = f", in {data.attrs['units']}" if "units" in data.attrs else ""
    lines = [f"{source}{_count(samples, 'sample')} of {_count(features, 'feature')}{units}"]
    lines += [_dimension(data, str(dim)) for dim in data.dims if dim != "sample"]
    lines += _cells(data)
    if "left_out" in data.attrs:
        lines.append(f"left out: {data.attrs['left_out']}")
    if data["sample"].dtype.kind in "OUT":
        lines.append(f"ids: {listing(data['sample'].values, 3)}")
    if "sample_sheet" in data.attrs:
        lines.append(f"sheet: {data.attrs['sample_sheet']}")
    shown = {*SAMPLE_ROLES, *(column_name(data, header) for header in used)}
    for name in column_names(data):
        lines += _column(data[name], is_shown=name in shown)
    if not column_names(data):
        lines.append("labels: none")
    if "preparation" in data.attrs:
        lines.append(f"prepared: {'; '.join(Record.parse(data.attrs['preparation']).steps())}")
    if "credit" in data.attrs:
        lines.append(f"credit: {data.attrs['credit']}")
    return [printable(line).replace("\n", r"\n") for line in lines]


def _dimension(data: xr.DataArray, dim: str) -> str:
    size = data.sizes[dim]
    if data[dim].dtype.kind not in "iuf":
        return f"{dim}: {_count(size, 'level')} ({listing(data[dim].values)}), read as categories"
    places = [
        f"{name} {_range(coordinate)}"
        for name, coordinate in data.coords.items()
        if coordinate.dims == (dim,) and name != dim and coordinate.dtype.kind in "iuf"
    ]
    if places:
        return f"{dim}: {_count(size, 'scattered point')}, located by {', '.join(places)}"
    return f"{dim}: {_count(size, 'point')} {_range(data[dim])}, read as locations"


def _cells(data: xr.DataArray) -> list[str]:
    """The masked features, and the missing and censored cells of the others."""
    rows = data.values.reshape(len(data), -1)
    is_masked = np.isnan(rows).all(axis=0)
    lines = []
    if is_masked.any():
        lines.append(f"masked: {_count(int(is_masked.sum()), 'feature')}, left out of the fit")
    kinds = {"missing": np.isnan(rows)}
    if has_censoring(data):
        sides = censored_sides(data).reshape(rows.shape)
        kinds |= {"censored below": sides == BELOW, "censored above": sides == ABOVE}
    for kind, is_of_kind in kinds.items():
        cells = is_of_kind[:, ~is_masked]
        if not cells.any():
            continue
        among = _count(int(cells.any(axis=1).sum()), "sample")
        line = f"{kind}: {_count(int(cells.sum()), 'cell')} ({cells.mean():.1%}) in {among}"
        if kind != "missing":
            low = rows[is_of_kind].min()
            high = rows[is_of_kind].max()
            line += f", at {low:g}" if low == high else f", at limits from {low:g} to {high:g}"
        lines.append(line)
    return lines


def _column(column: xr.DataArray, *, is_shown: bool) -> list[str]:
    name = str(column.name)
    is_renamed = name in SAMPLE_ROLES and key(header_of(column)) != name
    origin = f"from {header_of(column)}" if is_renamed else "not a feature"
    is_absent = is_unlabelled(column)
    known = column[~is_absent]
    if not known.size:
        parts = []
    elif holds_numbers(column):
        parts = [f"numbers {_range(known)}" if is_shown else "numbers"]
    elif column.dtype.kind == "M":
        first, last = cell_texts(np.sort(known.values)[[0, -1]])
        parts = [f"dates from {first} to {last}" if is_shown else "dates"]
    else:
        counts = Counter(cell_texts(known.values).tolist())
        levels = listing((f"{level} × {count}" for level, count in counts.items()), 5)
        parts = [levels if is_shown else _count(len(counts), "level")]
    if is_absent.any():
        parts.append(f"{int(is_absent.sum()):,} {'unlabelled' if name == 'label' else 'missing'}")
    lines = [f"{name} ({origin}): {'; '.join(parts)}"]
    if "merged" in column.attrs:
        merges = column.attrs["merged"] if is_shown else "those that differ in case or format"
        lines.append(f"{name} has spellings that were merged: {merges}")
    return lines


def _range(coordinate: xr.DataArray) -> str:
    span = f"from {float(coordinate.min()):g} to {float(coordinate.max()):g}"
    return f"{span} {coordinate.attrs.get('units', '')}".rstrip()


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
