"""Putting new samples on the features of the training data."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.axes import match_axes
from bayes_stpca.data.features import check_cells, column_order, labelled, saved_name
from bayes_stpca.data.missing import require_few
from bayes_stpca.data.normalisation import require_whole
from bayes_stpca.data.observations import Observations
from bayes_stpca.data.preparation import apply_preparation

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
        new = new.rename({new.dims[1]: features.dims[0]}) if len(features.dims) == 1 else new
    else:
        new = _from_array(new, training, locations)
    if not len(new):
        raise InputError("The new data hold no samples.")

    if record is not None:
        # The record knows the dimensions by the names that they were read with.
        as_read = {saved_name(dim): dim for dim in json.loads(record)["axes"]}
        as_read = {name: dim for name, dim in as_read.items() if name != dim and name in new.dims}
        new = apply_preparation(record, new.rename(as_read))
        new = new.rename({dim: name for name, dim in as_read.items()})
    if (
        not all(
            new.indexes.get(dim, pd.Index([])).equals(training.data.indexes[dim])
            for dim in features.dims
        )
        or new.ndim != training.data.ndim
    ):
        axes = {dim: training.data[dim].values for dim in features.dims}
        new = match_axes(new, axes, {}, "The new data", "the training data")
    new = new.transpose("sample", *features.dims)
    _check_points(new, training)
    check_cells(new, features.active)
    require_whole(new, features.active.values, json.loads(record or "{}").get("normalise"))
    require_few(int(np.isnan(features.flatten(new.values)).sum()))
    return new


def _as_batch(sample: xr.DataArray) -> xr.DataArray:
    """One sample, with its id and labels along a sample dimension again."""
    labels = {name: ("sample", c.values[None]) for name, c in sample.coords.items() if not c.dims}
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
