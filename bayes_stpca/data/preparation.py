"""Baselines, cropping, binning and masking, recorded so that new samples get the same."""

import json
import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_stpca._errors import InputError, require_count
from bayes_stpca.data.formats.options import key, listing, option

Ranges = Mapping[str, tuple[float | None, float | None]]
Axes = Mapping[str, np.ndarray]

STEPS = ("baseline", "crop", "bin", "min_sd")
# A step this many times as long as the steps beside it is a gap, which no bin may span.
GAP_RATIO = 3


def prepare(
    data: xr.DataArray,
    *,
    crop: Ranges | None = None,
    bin: int | Mapping[str, int] | None = None,
    baseline: Ranges | None = None,
    min_sd: float | None = None,
) -> xr.DataArray:
    """Subtract a baseline, crop, bin and mask, in that order; `read` describes the options.

    What was done is kept in `attrs["preparation"]`, for `apply_preparation`.
    """
    if not (crop or baseline or bin is not None or min_sd is not None):
        return data
    source = data.attrs.get("source", "The data")
    if "preparation" in data.attrs:
        raise InputError(f"{source} was prepared before: start again from the raw samples.")
    if min_sd is not None and not (isinstance(min_sd, Real) and 0 <= min_sd < math.inf):
        raise InputError(f"{option('min_sd')} must be a number of at least 0, not {min_sd!r}.")
    record: dict[str, Any] = {
        "baseline": _checked_ranges("baseline", baseline),
        "crop": _checked_ranges("crop", crop),
        "bin": _bin_sizes(data, bin, source),
        "min_sd": None if min_sd is None else float(min_sd),
    }
    data = crop_to(data, raw_window(crop, baseline), source)
    record["raw_axes"] = _axes(data)
    data = _transform(data, record, source)
    record["axes"] = _axes(data)
    record["masked"] = [] if min_sd is None else _quiet_features(data, min_sd, source)
    return _mask(data, record).assign_attrs(preparation=json.dumps(record))


def apply_preparation(record: str, new: xr.DataArray) -> xr.DataArray:
    """Prepare new samples as the training samples were, with the training mask."""
    if new.attrs.get("preparation") == record:
        return new
    wanted = json.loads(record)
    source = new.attrs.get("source", "The new data")
    done = json.loads(new.attrs.get("preparation", "{}"))
    axes = {dim: np.array(values) for dim, values in wanted["axes"].items()}
    raw_axes = {dim: np.array(values) for dim, values in wanted["raw_axes"].items()}

    # Cropping changes no value, and files of different lengths cannot be stacked without it.
    if done.get("baseline") or done.get("bin") or done.get("min_sd") is not None:
        if done["masked"] or any(done[step] != wanted[step] for step in STEPS[:3]):
            raise InputError(
                f"{source} was prepared differently from the training data: pass the raw "
                "samples, which the fit prepares itself."
            )
        is_prepared = True
    else:
        is_prepared = _looks_prepared(new, wanted)
    if is_prepared:
        new = match_axes(new, axes, {}, source, "the training data")
    else:
        window = raw_window(wanted["crop"], wanted["baseline"])
        new = match_axes(new, raw_axes, window, source, "the training data")
        new = _transform(new, wanted, source)
    return _mask(new, wanted).assign_attrs(preparation=record)


def raw_window(crop: Ranges | None, baseline: Ranges | None) -> Ranges:
    """The ranges of the raw data that are needed: the crop, widened to hold the baseline."""
    window = _checked_ranges("crop", crop)
    for dim, bounds in _checked_ranges("baseline", baseline).items():
        if dim in window:
            low, high = zip(window[dim], bounds, strict=True)
            window[dim] = (None if None in low else min(low), None if None in high else max(high))
    return window


def crop_to(data: xr.DataArray, ranges: Ranges, source: str, step: str = "crop") -> xr.DataArray:
    """The part of the data inside the ranges, ends included."""
    for dim, bounds in ranges.items():
        locations = _locations(data, dim, step, source)
        inside = _inside(locations, bounds)
        if not inside.any():
            raise InputError(
                f"{source}: {dim} has {_extent(locations)}, none inside the range of "
                f"{option(step)}; give one that overlaps."
            )
        data = data.isel({dim: inside})
    return data


def match_axes(
    data: xr.DataArray, axes: Axes, window: Ranges, source: str, reference: str
) -> xr.DataArray:
    """Put data on `axes`, from which its own may differ by less than half a step.

    Locations outside `window` are dropped. Any other that is left over is an error.
    """
    dims = [dim for dim in data.dims if dim != "sample"]
    if set(dims) != set(axes):
        raise InputError(
            f"{source} has the dimensions ({listing(dims)}), but {reference} has "
            f"({listing(axes)}): give samples of one kind."
        )
    for dim, target in axes.items():
        own = data[dim].values
        if _is_numeric(own) and _is_numeric(target):
            positions = _nearest(own, target, window.get(dim, (None, None)))
            remedy = f"keep a range that all share with {option('crop')}"
        else:
            positions = _same_levels(own, target)
            remedy = f"choose those that all share with {option('columns')}"
        if positions is None:
            raise InputError(
                f"{source} has {dim} at {_extent(own)}, but {reference} has {_extent(target)}: "
                f"{remedy}."
            )
        data = data.isel({dim: positions})
        if dim in data.coords:
            data = data.assign_coords({dim: (dim, target, data[dim].attrs)})
    return data.transpose(..., *axes)


def _nearest(own: np.ndarray, target: np.ndarray, bounds: Any) -> np.ndarray | None:
    """Where each target lies among `own`, or None if one is missing or one is left over."""
    steps = np.diff(np.sort(target if len(target) > 1 else own))
    half_step = np.median(steps) / 2 if steps.size else math.inf
    order = np.argsort(own)
    positions = order[np.searchsorted((own[order][1:] + own[order][:-1]) / 2, target)]
    # A location within half a step of the window's edge may fall on either side of it.
    left_over = _inside(np.delete(own, positions), bounds, margin=-half_step)
    is_close = np.abs(own[positions] - target) < half_step
    is_one_to_one = len(np.unique(positions)) == len(target) and not left_over.any()
    return positions if is_close.all() and is_one_to_one else None


def _same_levels(own: np.ndarray, target: np.ndarray) -> np.ndarray | None:
    for spelling in (str, key):
        levels, wanted = list(map(spelling, own)), list(map(spelling, target))
        if sorted(levels) == sorted(wanted) and len(set(levels)) == len(levels):
            return pd.Index(levels).get_indexer(wanted)
    return None


def _looks_prepared(new: xr.DataArray, record: dict[str, Any]) -> bool:
    """Whether samples that carry no record can only be prepared ones."""
    shape = {dim: len(values) for dim, values in record["axes"].items()}
    if {dim: size for dim, size in new.sizes.items() if dim != "sample"} != shape:
        return False
    if any(size > 1 for size in record["bin"].values()):
        return True
    # Otherwise preparing again does no harm, unless the mask has cut into the baseline.
    features = new.transpose(..., *shape).values.reshape(-1, math.prod(shape.values()))
    return bool(record["masked"]) and bool(np.isnan(features[:, record["masked"]]).all())


def _transform(data: xr.DataArray, record: dict[str, Any], source: str) -> xr.DataArray:
    data = data.astype(float)
    if record["baseline"]:
        region = crop_to(data, record["baseline"], source, "baseline")
        data = data.copy(data=(data - region.mean(list(record["baseline"]))).values)
    data = crop_to(data, record["crop"], source)
    for dim, size in record["bin"].items():
        data = _bin(data, dim, size, source)
    return data


def _bin(data: xr.DataArray, dim: str, size: int, source: str) -> xr.DataArray:
    """Average runs of neighbours, dropping what is left before each gap and at the end."""
    locations = _locations(data, dim, "bin", source)
    order = np.argsort(locations)
    steps = np.diff(locations[order])
    beside = np.maximum(np.r_[0, steps][:-1], np.r_[steps, 0][1:])
    runs = np.split(order, np.flatnonzero((steps > GAP_RATIO * beside) & (beside > 0)) + 1)
    kept = np.concatenate([run[: len(run) - len(run) % size] for run in runs])
    if not kept.size:
        raise InputError(
            f"{source}: {dim} has {_extent(locations)}, too few for bins of {size}; give a "
            f"smaller {option('bin')}."
        )
    others = [name for name in data.coords if name != dim and dim in data[name].dims]
    # numpy's mean, unlike xarray's, masks a bin that holds a masked feature.
    binned = data.drop_vars(others).isel({dim: kept}).coarsen({dim: size})
    return binned.reduce(np.mean, keep_attrs=True)


def _quiet_features(data: xr.DataArray, min_sd: float, source: str) -> list[int]:
    """The flat positions of the features whose standard deviation is at most `min_sd`."""
    if data.sizes.get("sample", 1) < 2:
        raise InputError(f"{source}: {option('min_sd')} needs several samples; leave it out.")
    values = data.transpose("sample", ...).values.reshape(data.sizes["sample"], -1)
    # The shift makes a constant feature's deviation exactly zero.
    sd = np.std(values - values[0], axis=0, ddof=1)
    if not (sd > min_sd).any():
        raise InputError(
            f"{source}: no feature has a standard deviation above {min_sd:g}; give a smaller "
            f"{option('min_sd')}."
        )
    return np.flatnonzero(sd <= min_sd).tolist()


def _mask(data: xr.DataArray, record: dict[str, Any]) -> xr.DataArray:
    keep = np.ones([len(values) for values in record["axes"].values()], dtype=bool)
    keep.flat[record["masked"]] = False
    return data.where(xr.Variable(list(record["axes"]), keep))


def _checked_ranges(step: str, ranges: Ranges | None) -> dict[str, Any]:
    """The ranges with rising ends, as JSON can hold them: an open end is None."""
    checked = {}
    try:
        for dim, (low, high) in dict(ranges or {}).items():
            ends = -math.inf if low is None else low + 0.0, math.inf if high is None else high + 0.0
            checked[dim] = tuple(None if math.isinf(end) else float(end) for end in sorted(ends))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{step} must give a range for each dimension, such as {{'time': (0, 60)}}, not "
            f"{ranges!r}."
        ) from error
    return checked


def _bin_sizes(data: xr.DataArray, bin: int | Mapping[str, int] | None, source: str) -> dict:
    if bin is None:
        return {}
    if isinstance(bin, Mapping):
        return {dim: require_count("bin", size) for dim, size in bin.items()}
    if not (dims := _numeric_dims(data)):
        raise InputError(f"{source} has no numeric dimension: leave out {option('bin')}.")
    return dict.fromkeys(dims, require_count("bin", bin))


def _numeric_dims(data: xr.DataArray) -> list[str]:
    """The feature dimensions that are axes, unlike categories and lists of scattered points."""
    scattered = {c.dims[0] for name, c in data.coords.items() if c.ndim == 1 and name != c.dims[0]}
    return [
        str(dim)
        for dim in data.dims
        if dim != "sample" and _is_numeric(data[dim].values)
        if dim in data.coords or dim not in scattered
    ]


def _locations(data: xr.DataArray, dim: str, step: str, source: str) -> np.ndarray:
    if dim not in (dims := _numeric_dims(data)):
        remedy = f"give {option(step)} one of {listing(dims)}" if dims else f"leave out {step}"
        raise InputError(f"{source} has no numeric dimension {dim!r}: {remedy}.")
    return data[dim].values


def _axes(data: xr.DataArray) -> dict[str, list]:
    return {str(dim): data[dim].values.tolist() for dim in data.dims if dim != "sample"}


def _inside(locations: np.ndarray, bounds: Any, margin: float = 0.0) -> np.ndarray:
    low, high = bounds
    # So that the end 0.3 takes in the location 0.1 + 0.2.
    margin += 1e-12 * np.abs(locations).max(initial=0)
    inside = np.ones(len(locations), dtype=bool)
    if low is not None:
        inside &= locations >= low - margin
    if high is not None:
        inside &= locations <= high + margin
    return inside


def _is_numeric(values: np.ndarray) -> bool:
    return values.dtype.kind in "iuf"


def _extent(values: np.ndarray) -> str:
    if _is_numeric(values):
        return f"{len(values)} points from {values.min():g} to {values.max():g}"
    return f"{len(values)} levels ({listing(values, 12)})"
