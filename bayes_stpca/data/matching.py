"""Putting new samples on the features of the training data."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.axes import Axes, match_axes
from bayes_stpca.data.censoring import CENSORED, censored_sides, has_censoring
from bayes_stpca.data.features import check_cells, column_order, labelled, saved_name
from bayes_stpca.data.missing import require_few
from bayes_stpca.data.new_axes import (
    NEW,
    TRAINING,
    axis_refusal,
    over_training_range,
    with_training_dims,
)
from bayes_stpca.data.new_columns import with_training_columns
from bayes_stpca.data.normalisation import require_whole
from bayes_stpca.data.observations import Observations
from bayes_stpca.data.preparation import apply_preparation
from bayes_stpca.data.record import Record

_POINT_TOLERANCE = 1e-4  # For scattered locations, as a share of their extent.


def match(new: Any, training: Observations, locations: Any = None) -> xr.DataArray:
    """One sample or many, prepared and ordered as the training data are."""
    features = training.features
    record = training.data.attrs.get("preparation")
    if isinstance(new, pd.Series):
        new = new.to_frame().T.infer_objects()
    if isinstance(new, xr.Dataset) and "X" in new:
        new = new["X"]
    if isinstance(new, xr.DataArray):
        is_one = "sample" not in new.dims and new.ndim == len(features.dims)
        new = labelled(_as_batch(new) if is_one else new, locations)
    elif isinstance(new, pd.DataFrame):
        new = labelled(new, locations)
    else:
        new = _from_array(new, training, locations)
    if not len(new):
        raise InputError("The new data hold no samples.")

    new = with_training_columns(with_training_dims(new, training.data), training.data)
    new = _on_training_axes(new, training.data, record)
    new = new.transpose("sample", *features.dims)
    _check_points(new, training)
    check_cells(new, features.active)
    require_whole(new, features.active.values, json.loads(record or "{}").get("normalise"))
    require_few(int(features.flatten(np.isnan(new.values) | (censored_sides(new) != 0)).sum()))
    return new


def _on_training_axes(
    new: xr.DataArray, training: xr.DataArray, record: str | None
) -> xr.DataArray:
    """Prepared as the record says, and with the locations and levels in the training order."""
    axes = {str(dim): training[dim].values for dim in training.dims[1:]}
    steps = Record.parse(record or "{}")
    # The record knows the dimensions by the names that they were read with.
    as_read = {saved_name(dim): dim for dim in steps.axes if saved_name(dim) != dim}
    as_read = {name: dim for name, dim in as_read.items() if name in new.dims}
    raw_axes = {saved_name(dim): np.array(at) for dim, at in steps.raw_axes.items()} or axes
    given = new
    try:
        if not (steps.resample or _is_on(new, axes)):
            new = over_training_range(new, raw_axes)
        if record is not None:
            new = apply_preparation(record, new.rename(as_read))
            new = new.rename({dim: name for name, dim in as_read.items()})
        return new if _is_on(new, axes) else match_axes(new, axes, {}, NEW, TRAINING)
    except InputError as error:
        # The remedies for files that differ among themselves would not help here.
        is_about_axes = f", but {TRAINING} has " in str(error)
        is_raw = record is None or given.attrs.get("preparation") != record
        if is_about_axes and is_raw and (refusal := axis_refusal(given, raw_axes)):
            raise refusal from None
        raise


def _is_on(new: xr.DataArray, axes: Axes) -> bool:
    have_axes = (dim in new.dims and np.array_equal(new[dim], at) for dim, at in axes.items())
    return new.ndim == len(axes) + 1 and all(have_axes)


def _as_batch(sample: xr.DataArray) -> xr.DataArray:
    """One sample, with its id and labels along a sample dimension again."""
    labels = {
        name: coordinate.variable.set_dims(("sample", *coordinate.dims))
        for name, coordinate in sample.coords.items()
        if not coordinate.dims or (name == CENSORED and has_censoring(sample))
    }
    return sample.drop_vars(list(labels)).expand_dims("sample").assign_coords(labels)


def _from_array(new: Any, training: Observations, locations: Any) -> xr.DataArray:
    """A bare array has the training data's axes: as they were given, or as they were prepared."""
    active = training.features.active
    choices = [{dim: active[dim].values for dim in active.dims} | column_order(training.data)]
    if "preparation" in training.data.attrs:
        choices.insert(0, json.loads(training.data.attrs["preparation"])["raw_axes"])
    values = np.ma.filled(new.astype(float), np.nan) if np.ma.isMA(new) else np.asarray(new)
    for axes in choices:
        shape = tuple(map(len, axes.values()))
        flat = (int(np.prod(shape)),)
        if {values.shape, values.shape[1:]} & {shape, flat}:
            array = xr.DataArray(values.reshape(-1, *shape), axes, ("sample", *axes))
            return labelled(array, locations)
    wanted = ", ".join(f"{size} along {dim}" for dim, size in active.sizes.items())
    raise InputError(f"A sample needs {wanted}, but the new data have the shape {values.shape}.")


def _check_points(new: xr.DataArray, training: Observations) -> None:
    for dim in training.features.dims:
        for name in set(training.features.location_names(dim)) & set(new.coords) - {dim}:
            wanted = training.data[name].values
            if np.abs(new[name].values - wanted).max() > _POINT_TOLERANCE * np.ptp(wanted):
                raise InputError(
                    f"The new data have other locations ({name}) along {dim} than the training "
                    "data: interpolate them to the training locations."
                )
