"""Preparing samples, with a record by which new samples get the same."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from bayes_stpca._errors import InputError, require_choice
from bayes_stpca.data.alignment import Profiles, shifted
from bayes_stpca.data.axes import (
    OPEN,
    Axes,
    Range,
    Ranges,
    crop_to,
    extent,
    inside,
    is_numeric,
    locations_of,
    match_axes,
    numeric_dims,
    require_dims,
)
from bayes_stpca.data.binning import binned
from bayes_stpca.data.censoring import (
    ABOVE,
    BELOW,
    censor,
    censored_sides,
    has_censoring,
    is_marked_only,
    require_uncensored,
    with_sides,
)
from bayes_stpca.data.derivatives import differentiated
from bayes_stpca.data.formats.options import option
from bayes_stpca.data.interpolation import BLURRED_BY_RESAMPLING, covered, resample
from bayes_stpca.data.normalisation import (
    METHODS,
    normalised,
    quotient_reference,
    require_whole,
    scatter_reference,
)
from bayes_stpca.data.record import (
    Derivatives,
    Exclusions,
    Record,
    checked_bins,
    checked_derivatives,
    checked_exclusions,
    checked_limits,
    checked_ranges,
    checked_sd,
    checked_shifts,
    raw_window,
)

# The share of a training axis that a new, resampled sample may fall short of.
_MOST_UNCOVERED = 0.03
_TRAINING = "the training data"


def prepare(
    data: xr.DataArray,
    *,
    limits: Range | None = None,
    baseline: Ranges | None = None,
    crop: Ranges | None = None,
    exclude: Exclusions | None = None,
    align: Mapping[str, float] | None = None,
    bin: int | Mapping[str, int] | None = None,
    normalise: str | None = None,
    derivative: Derivatives | None = None,
    min_sd: float | None = None,
) -> xr.DataArray:
    """Prepare samples as `read` does, and record it so that a fit treats new samples alike.

    The steps run in the order of the parameters. None of them uses a label.

    Parameters
    ----------
    data
        Raw samples, along the dimension ``"sample"`` or else the first.
    limits
        The lowest and highest value that can be measured, with None for no limit:
        ``(0.45, None)``. A cell at or beyond one is censored. It then holds the limit, and the
        coordinate ``censored`` is −1 there (below) or 1 (above). If some features have cells that
        were read as ``<LOD``, and only other features have readings under the limit, and many of
        them, then those readings are kept.
    baseline
        Subtract each trace's mean over a range: ``{"time": (0, 8)}``.
    crop
        Keep a range, ends included and None for open: ``{"time": (10, None)}``.
    exclude
        Drop ranges, ends included: ``{"ppm": [(4.5, 5.0)]}``.
    align
        Shift each sample to match the samples' aligned mean, by at most so much, in the axis's
        units: ``{"ppm": 0.02}``. The coordinate ``shift_ppm`` says how far each lay above it.
    bin
        Average this many neighbours, along every numeric dimension or by dimension.
    normalise
        ``"area"`` divides each sample by its sum. ``"pqn"`` then also divides it by its median
        quotient to the median sample. ``"snv"`` gives each sample a mean of 0 and an sd of 1.
        ``"msc"`` removes the offset and slope of each sample's line on the mean sample.
    derivative
        Take the Savitzky-Golay derivative of an order, over 7 points or over so many:
        ``{"nm": 1}`` or ``{"nm": (2, 11)}``.
    min_sd
        Mask the features whose standard deviation over the samples is at most this.

    Returns
    -------
    The prepared samples, with the record in ``attrs["preparation"]``.

    Raises
    ------
    InputError
        If a step does not suit the data or would blur a censored cell, or if the data were
        prepared before.

    Examples
    --------
    >>> import xarray as xr
    >>> from bayes_stpca import prepare
    >>> coords = {"sample": ["a", "b"], "ppm": [1.0, 2.0, 4.7]}
    >>> raw = xr.DataArray([[1.0, 3.0, 90.0], [4.0, 4.0, 70.0]], coords)
    >>> prepare(raw, exclude={"ppm": [(4.5, 5.0)]}, normalise="area").values.tolist()
    [[0.25, 0.75], [0.5, 0.5]]
    """
    if not isinstance(data, xr.DataArray) or data.ndim < 2 or data.dtype.kind not in "biuf":
        raise InputError(
            "prepare takes a DataArray of numbers, samples by features: make one with read or "
            "xarray.DataArray."
        )
    source = data.attrs.get("source", "The data")
    require_choice("normalise", normalise, (None, *METHODS))
    if "sample" not in data.dims:
        data = data.drop_vars("sample", errors="ignore").rename({data.dims[0]: "sample"})
    record = Record(
        limits=checked_limits(limits),
        baseline=checked_ranges("baseline", baseline),
        crop=checked_ranges("crop", crop),
        exclude=checked_exclusions(exclude),
        align=checked_shifts(align),
        bin=checked_bins(bin, data, source),
        normalise=normalise,
        derivative=checked_derivatives(derivative),
        min_sd=checked_sd(min_sd),
    )
    if record == Record():
        return data
    if "preparation" in data.attrs:
        done = Record.parse(data.attrs["preparation"])
        is_censored_twice = done.prepared_limits or (done.limits and record.limits)
        if done.changes_values or done.crop or done.exclude or is_censored_twice:
            raise InputError(f"{source} was prepared before: start again from the raw samples.")
        record.resample = done.resample
        record.limits = record.limits or done.limits
        record.marked_limits = done.marked_limits

    # A dimension without coordinates would forget its positions once some are dropped.
    data = data.assign_coords({dim: data[dim].variable for dim in numeric_dims(data)})
    data = crop_to(data, raw_window(crop, baseline), source)
    record.raw_axes = _axes(data)
    if record.limits:
        _set_marked_limits_apart(data, record)
        data = censor(data, record.limits or OPEN)
        if record.resample:
            require_uncensored(data, source, BLURRED_BY_RESAMPLING)
    data = _transform(data, record, source, is_training=True)
    record.axes = _axes(data)
    if record.min_sd is not None:
        record.masked = _quiet_features(data, record.min_sd, source)
    return _finish(data, record).assign_attrs(preparation=record.text())


def _set_marked_limits_apart(data: xr.DataArray, record: Record) -> None:
    """Such limits censor no plain number, in these samples or in new ones."""
    low, high = record.limits or OPEN
    marked_low = low if is_marked_only(data, BELOW, low) else None
    marked_high = high if is_marked_only(data, ABOVE, high) else None
    record.marked_limits = checked_limits((marked_low, marked_high)) or record.marked_limits
    record.limits = checked_limits(
        (low if marked_low is None else None, high if marked_high is None else None)
    )


def record_resampling(data: xr.DataArray) -> xr.DataArray:
    """Note that the samples were interpolated to their axes, as new ones then are."""
    record = Record(resample=True, raw_axes=_axes(data), axes=_axes(data))
    return data.assign_attrs(preparation=record.text())


def record_limits(data: xr.DataArray, low: xr.DataArray, high: xr.DataArray) -> xr.DataArray:
    """Censor samples as they stand, prepared or not, as new ones then are after their steps.

    The limits lie along the same dimensions of the data, if any, and are NaN where there is none.
    """
    record = Record(raw_axes=_axes(data), axes=_axes(data))
    if "preparation" in data.attrs:
        record = Record.parse(data.attrs["preparation"])
    # A fit may have renamed a dimension, which the record knows by the name that it was read with.
    renamed = [dim for dim in data.dims[1:] if dim not in record.axes]
    as_read = dict(zip(renamed, [dim for dim in record.axes if dim not in data.dims], strict=False))
    limits = xr.Dataset({"low": low, "high": high})
    limits = limits.rename({dim: name for dim, name in as_read.items() if dim in limits.dims})
    if record.prepared_limits:
        earlier_low, earlier_high = _prepared_limits(limits, record)
        limits = limits.fillna({"low": earlier_low, "high": earlier_high})
    record.prepared_limits = {
        "levels": {dim: limits[dim].values.tolist() for dim in limits["low"].dims},
        "low": np.where(limits["low"].isnull(), np.array(None), limits["low"]).ravel().tolist(),
        "high": np.where(limits["high"].isnull(), np.array(None), limits["high"]).ravel().tolist(),
    }
    return censor(data, (low.variable, high.variable)).assign_attrs(preparation=record.text())


def _prepared_limits(
    data: xr.DataArray | xr.Dataset, record: Record
) -> tuple[xr.Variable, xr.Variable]:
    """The lower and upper ones for the data's own levels."""
    levels = record.prepared_limits["levels"]

    def of_data(flat: list[float | None]) -> xr.Variable:
        values = np.array(flat, dtype=float).reshape([len(labels) for labels in levels.values()])
        limits = xr.DataArray(values, levels, list(levels))
        return limits.reindex({dim: data[dim].values for dim in levels}).variable

    return of_data(record.prepared_limits["low"]), of_data(record.prepared_limits["high"])


def apply_preparation(record: str, new: xr.DataArray) -> xr.DataArray:
    """Prepare new samples as the training samples were, with their references and mask."""
    if new.attrs.get("preparation") == record:
        return new
    wanted = Record.parse(record)
    done = Record.parse(new.attrs.get("preparation", "{}"))
    source = new.attrs.get("source", "The new data")
    if wanted.prepared_limits and done == replace(wanted, prepared_limits={}):
        return censor(new, _prepared_limits(new, wanted)).assign_attrs(preparation=record)

    # Cropping and resampling do not count: files whose axes differ cannot be stacked without.
    if done.changes_values or done.exclude:
        if done.masked or _effect(done) != _effect(wanted):
            raise InputError(
                f"{source} was prepared differently from the training data: pass the raw "
                "samples, which the fit prepares itself."
            )
        is_prepared = True
    else:
        is_prepared = _looks_prepared(new, wanted)
    if is_prepared:
        new = match_axes(new, _arrays(wanted.axes), {}, source, _TRAINING)
    else:
        axes = _arrays(wanted.raw_axes)
        window = raw_window(wanted.crop, wanted.baseline)
        if wanted.limits:  # Before resampling, which would move a cell off its limit.
            new = censor(new, wanted.limits)
        if wanted.resample:
            new = _resampled(new, axes, source)
        new = match_axes(new, axes, window, source, _TRAINING)
        new = _transform(new, wanted, source, is_training=False)
    return _finish(new, wanted).assign_attrs(preparation=record)


def _effect(record: Record) -> str:
    """What a record does to a sample's values, in a form that compares."""
    steps = replace(record, resample=False, min_sd=None, prepared_limits={}, marked_limits=None)
    return replace(steps, raw_axes={}, axes={}, masked=[]).text()


def _looks_prepared(new: xr.DataArray, record: Record) -> bool:
    """Whether samples that carry no record can only be prepared ones."""
    shape = {dim: len(values) for dim, values in record.axes.items()}
    if {dim: size for dim, size in new.sizes.items() if dim != "sample"} != shape:
        return False
    if record.axes != record.raw_axes and (record.bin or record.exclude):
        if not record.resample:
            return True
        # A raw sample that is to be resampled may have any number of points.
        return all(new[dim].values.tolist() == values for dim, values in record.axes.items())
    # Otherwise only the mask can show it. Without that, samples on the raw axes count as raw.
    features = new.transpose(..., *shape).values.reshape(-1, math.prod(shape.values()))
    return bool(record.masked) and bool(np.isnan(features[:, record.masked]).all())


def _resampled(new: xr.DataArray, axes: Axes, source: str) -> xr.DataArray:
    require_dims(new, axes, source, _TRAINING)
    for dim in numeric_dims(new):
        locations = new[dim].values
        target = axes[dim]
        if not is_numeric(target):
            continue
        if np.sum(~covered(locations, target)) > max(1, _MOST_UNCOVERED * len(target)):
            raise InputError(
                f"{source} has {dim} at {extent(locations)}, which do not cover the training "
                f"data's {extent(target)}: fit again on a range that all share, with "
                f"{option('crop')}."
            )
    return resample(new, axes)


def _transform(
    data: xr.DataArray, record: Record, source: str, *, is_training: bool
) -> xr.DataArray:
    """The steps from the baseline to the derivative. Training samples record their references."""
    data = data.transpose("sample", ...).astype(float)
    if record.baseline:
        data = _subtract_baseline(data, record.baseline, source)
    data = crop_to(data, record.crop, source)
    for dim in record.exclude:
        data = _exclude(data, dim, record, source)
    for dim in record.align:
        data = _align(data, dim, record, source, is_training)
    for dim, size in record.bin.items():
        data = binned(data, dim, size, source, is_training=is_training)
    if record.normalise is not None:
        data = _normalise(data, record.normalise, record, source, is_training)
    for dim, (order, window) in record.derivative.items():
        require_uncensored(data, source, _blurred_by("derivative"))
        data = _without_units(differentiated(data, dim, order, window, source))
    return data


def _subtract_baseline(data: xr.DataArray, ranges: Ranges, source: str) -> xr.DataArray:
    region = crop_to(data, ranges, source, "baseline")
    require_uncensored(
        region,
        source,
        f"so its baseline is unknown: give {option('baseline')} another range, or leave it out",
    )
    return data.copy(data=(data - region.mean(list(ranges))).values)


def _align(
    data: xr.DataArray, dim: str, record: Record, source: str, is_training: bool
) -> xr.DataArray:
    largest = record.align[dim]
    _require_room(locations_of(data, dim, "align", source), dim, largest, source)
    require_uncensored(data, source, _blurred_by("align"))
    profiles = Profiles.of(data, dim)
    if is_training:
        record.alignment_references[dim] = profiles.reference(largest).tolist()
    shifts, _ = profiles.shifts(np.array(record.alignment_references[dim]), largest)
    return shifted(data, dim, shifts)


def _normalise(
    data: xr.DataArray, method: str, record: Record, source: str, is_training: bool
) -> xr.DataArray:
    if is_training:
        require_whole(data, data.notnull().any("sample").values, method)
        if method == "pqn":
            record.quotient_reference = quotient_reference(data, source).tolist()
        elif method == "msc":
            record.scatter_reference = scatter_reference(data, source).tolist()
    if method == "msc":  # Which keeps the units of its reference.
        return normalised(data, method, np.array(record.scatter_reference), source)
    return _without_units(normalised(data, method, np.array(record.quotient_reference), source))


def _without_units(data: xr.DataArray) -> xr.DataArray:
    data = data.copy(deep=False)
    data.attrs = {name: value for name, value in data.attrs.items() if name != "units"}
    return data


def _blurred_by(step: str) -> str:
    return (
        f"and {option(step)} would mix its limit into its neighbours: leave that out, or drop the "
        f"range with {option('exclude')}"
    )


def _exclude(data: xr.DataArray, dim: str, record: Record, source: str) -> xr.DataArray:
    locations = locations_of(data, dim, "exclude", source)
    is_kept = np.ones(len(locations), dtype=bool)
    for bounds in record.exclude[dim]:
        is_kept &= ~inside(locations, bounds)
    if not is_kept.any():
        raise InputError(
            f"{source}: {dim} has {extent(locations)}, all inside the ranges of "
            f"{option('exclude')}; give narrower ones."
        )
    return data.isel({dim: is_kept})


def _require_room(locations: np.ndarray, dim: str, largest: float, source: str) -> None:
    if len(locations) < 4 or largest > np.ptp(locations) / 2:
        raise InputError(
            f"{source}: {dim} has {extent(locations)}, too short for shifts of {largest:g}; give "
            f"{option('align')} at most half the range of an axis of 4 points or more."
        )


def _quiet_features(data: xr.DataArray, min_sd: float, source: str) -> list[int]:
    """The flat positions of the features whose standard deviation is at most `min_sd`."""
    if len(data) < 2:
        raise InputError(f"{source}: {option('min_sd')} needs several samples; leave it out.")
    values = data.values.reshape(len(data), -1)
    # The shift makes a constant feature's deviation exactly zero.
    table = pd.DataFrame(values)
    sd = (table - table.max()).std().to_numpy(copy=True)
    # Limits hide how much a feature varies, unless they are all that it has.
    is_censored = censored_sides(data).reshape(values.shape) != 0
    is_measured = ~is_censored & np.isfinite(values)
    sd[is_censored.any(axis=0) & is_measured.any(axis=0)] = np.inf
    if not (sd > min_sd).any():
        raise InputError(
            f"{source}: no feature has a standard deviation above {min_sd:g}; give a smaller "
            f"{option('min_sd')}."
        )
    return np.flatnonzero(sd <= min_sd).tolist()


def _finish(data: xr.DataArray, record: Record) -> xr.DataArray:
    """Mask the quiet features, and bring the marks of censored cells up to date."""
    is_kept = np.ones([len(values) for values in record.axes.values()], dtype=bool)
    is_kept.flat[record.masked] = False
    data = data.where(xr.Variable(list(record.axes), is_kept))
    if record.prepared_limits:
        return censor(data, _prepared_limits(data, record))
    return with_sides(data, censored_sides(data)) if has_censoring(data) else data


def _axes(data: xr.DataArray) -> dict[str, list]:
    return {str(dim): data[dim].values.tolist() for dim in data.dims if dim != "sample"}


def _arrays(axes: dict[str, list]) -> Axes:
    return {dim: np.array(values) for dim, values in axes.items()}
