"""What was read, in words, so that a misread shows before anything is fitted."""

from collections import Counter

import numpy as np
import xarray as xr

from bayes_stpca.data.formats.options import listing
from bayes_stpca.data.normalisation import METHODS
from bayes_stpca.data.record import Record


def describe(data: xr.DataArray) -> list[str]:
    """Lines on the samples, each dimension, the mask, the labels and the preparation."""
    samples = data.sizes["sample"]
    features = data.size // samples
    source = f"{data.attrs['source']}: " if "source" in data.attrs else ""
    units = f", in {data.attrs['units']}" if "units" in data.attrs else ""
    lines = [f"{source}{_count(samples, 'sample')} of {_count(features, 'feature')}{units}"]
    lines += [_dimension(data, str(dim)) for dim in data.dims if dim != "sample"]
    if masked := int(data.isnull().all("sample").sum()):
        lines.append(f"masked: {_count(masked, 'feature')}, left out of the fit")

    gaps = np.isnan(data.values).reshape(samples, -1).sum(1) - masked
    if count := int(gaps.sum()):
        share = count / (samples * (features - masked))
        among = int(np.count_nonzero(gaps))
        lines.append(f"missing: {_count(count, 'cell')} ({share:.1%}) in {_count(among, 'sample')}")
    if data["sample"].dtype.kind in "OUT":
        lines.append(f"ids: {listing(data['sample'].values, 3)}")
    labels = [c for name, c in data.coords.items() if c.dims == ("sample",) and name != "sample"]
    lines += [_label(coordinate) for coordinate in labels] or ["labels: none"]
    if "preparation" in data.attrs:
        lines.append(f"prepared: {_preparation(Record.parse(data.attrs['preparation']))}")
    if "credit" in data.attrs:
        lines.append(f"credit: {data.attrs['credit']}")
    return lines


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


def _label(coordinate: xr.DataArray) -> str:
    if coordinate.dtype.kind == "f":
        return f"{coordinate.name} (not a feature): numbers {_range(coordinate)}"
    values = coordinate.values
    if values.dtype.kind == "M":
        values = np.datetime_as_string(values, unit="auto")
    counts = Counter(values.astype(str).tolist())
    levels = listing((f"{level or 'blank'} × {count}" for level, count in counts.items()), 5)
    return f"{coordinate.name} (not a feature): {levels}"


def _preparation(record: Record) -> str:
    steps = ["resampled to common axes"] * record.resample
    steps += [f"baseline over {d} {_span(*ends)} subtracted" for d, ends in record.baseline.items()]
    steps += [f"{dim} cropped {_span(*ends)}" for dim, ends in record.crop.items()]
    for dim, ranges in record.exclude.items():
        steps += [f"{dim} {_span(*ends)} excluded" for ends in ranges]
    steps += [f"{dim} aligned by at most {shift:g}" for dim, shift in record.align.items()]
    steps += [f"{dim} averaged in bins of {size}" for dim, size in record.bin.items()]
    if record.normalise is not None:
        steps.append(f"normalised by {METHODS[record.normalise]}")
    if record.min_sd is not None:
        masked = _count(len(record.masked), "feature")
        steps.append(f"{masked} with an sd of at most {record.min_sd:g} masked")
    return "; ".join(steps)


def _range(coordinate: xr.DataArray) -> str:
    span = _span(float(coordinate.min()), float(coordinate.max()))
    return f"{span} {coordinate.attrs.get('units', '')}".rstrip()


def _span(low: float | None, high: float | None) -> str:
    start = "the start" if low is None else f"{low:g}"
    end = "the end" if high is None else f"{high:g}"
    return f"from {start} to {end}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
