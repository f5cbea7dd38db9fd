"""New samples' axes, under the training data's names and over their range."""

from collections.abc import Hashable

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.axes import Axes, extent, inside, is_numeric, numeric_dims, usual_step
from bayes_stpca.data.censoring import censored_sides, with_sides
from bayes_stpca.data.columns import column_name, column_names
from bayes_stpca.data.formats.gaps import padded
from bayes_stpca.data.formats.headers import find_locations
from bayes_stpca.data.formats.options import option
from bayes_stpca.data.formats.sensors import sensor_grid, split_sensors
from bayes_stpca.data.formats.units import require_same_axis_units, require_same_quantity
from bayes_stpca.data.interpolation import covered, resample
from bayes_stpca.data.record import Record

NEW = "The new data"
TRAINING = "the training data"


def with_training_dims(new: xr.DataArray, training: xr.DataArray) -> xr.DataArray:
    """The samples with the dimensions of the training data, if they are in the same units."""
    if new.ndim == 2 and training.ndim == 3:
        new = split_sensors(new, (), NEW)
    if new.ndim == 3 and training.ndim == 2:
        new = _side_by_side(new, training[training.dims[1]])
    unknown = [dim for dim in new.dims if dim not in training.dims]
    lacking = [dim for dim in training.dims if dim not in new.dims]
    if len(unknown) == len(lacking) == 1:
        require_same_axis_units(new[unknown[0]], training[lacking[0]], NEW, TRAINING)
        new = new.drop_vars(lacking, errors="ignore").rename({unknown[0]: lacking[0]})
    require_same_quantity(new, training, NEW, TRAINING)
    for dim in set(new.dims[1:]) & set(training.dims):
        if not is_numeric(training[dim].values):
            new = _with_training_levels(new, training, dim)
    return new


def over_training_range(new: xr.DataArray, axes: Axes) -> xr.DataArray:
    """Interpolate to `axes` and pad to their ends, as far as the samples' reading asked for it."""
    record = Record.parse(new.attrs.get("preparation", "{}"))
    if record.changes_values or record.exclude:
        return new
    keeps_gaps = new.attrs.get("gaps") == "kept"
    for dim in _shared_axes(new, axes):
        is_covered = covered(new[dim].values, axes[dim])
        if record.resample and is_covered.any():
            own_axes = {name: new[name].values for name in numeric_dims(new)}
            new = resample(new, own_axes | {dim: axes[dim][is_covered]})
        if keeps_gaps:
            new = padded(new, {dim: axes[dim]})
    return new


def axis_refusal(new: xr.DataArray, axes: Axes) -> InputError | None:
    """Why the samples do not lie on `axes`, with a remedy that needs no new fit if there is one."""
    for dim in _shared_axes(new, axes):
        locations = new[dim].values
        target = axes[dim]
        margin = usual_step(target) / 2
        is_reached = inside(target, (locations.min(), locations.max()), margin)
        is_within = inside(locations, (target.min(), target.max()), margin)
        reached = np.sort(target[is_reached])
        within = np.sort(locations[is_within])
        do_line_up = len(reached) == len(within) and (np.abs(reached - within) < margin).all()
        remedies = []
        if not do_line_up:
            remedies.append(f"{option('resample')} to interpolate them")
            is_reached = covered(locations, target)
        elif not is_within.all():
            remedies.append(f"{option('crop')} to keep the training data's range")
        if not is_reached.all():
            remedies.append(f"{option('missing')} to take the rest as missing")
        if remedies:
            remedy = "read them with " + " and ".join(remedies)
            if not is_reached.any():
                remedy = "they share no range, so check the axis's unit and origin"
            return InputError(
                f"{NEW} have {dim} at {extent(locations)}, but {TRAINING} have {extent(target)}: "
                f"{remedy}."
            )
    return None


def _shared_axes(new: xr.DataArray, axes: Axes) -> list[str]:
    return [dim for dim in numeric_dims(new) if dim in axes and is_numeric(axes[dim])]


def _with_training_levels(new: xr.DataArray, training: xr.DataArray, dim: Hashable) -> xr.DataArray:
    """For a dimension that training took as names."""
    levels = training[dim].values.astype(str).tolist()
    values = new[dim].values
    if is_numeric(values):  # Training may have kept such headers as 1.00...1.04 for names.
        located = find_locations(levels, range(len(levels))).by_column
        names = {location: levels[position] for position, location in located.items()}
        if all(location in names for location in values.tolist()):
            return new.assign_coords({dim: [names[location] for location in values.tolist()]})
        return new
    # Among headers that are names, a blank or numeric label passes for a feature.
    strays = [v for v in values.tolist() if v not in levels and column_name(training, str(v))]
    if not strays or new.ndim != 2:
        return new
    columns = {v: ("sample", new.sel({dim: v}).values) for v in strays}
    return new.drop_sel({dim: strays}).assign_coords(columns)


def _side_by_side(new: xr.DataArray, headers: xr.DataArray) -> xr.DataArray:
    """Sensors by time as one row again, if training kept headers such as W1C_1 for names."""
    grid = sensor_grid(headers.values.astype(str).tolist())
    if grid is None or grid.positions.size != headers.size or new.dims[1] != "sensor":
        return new
    has_same_places = np.array_equal(new[new.dims[2]], grid.places)
    if not has_same_places or set(new["sensor"].values) != set(grid.sensors):
        return new
    new = new.sel(sensor=grid.sensors)
    coords = {name: new[name].variable for name in ("sample", *column_names(new))}
    coords[str(headers.name)] = headers.variable[grid.positions.ravel()]
    rows = new.values.reshape(len(new), -1)
    flat = xr.DataArray(rows, coords, ("sample", headers.name), name=new.name, attrs=new.attrs)
    return with_sides(flat, censored_sides(new).reshape(flat.shape))
