"""Keeping the samples' columns that nothing uses, such as names, out of every file."""

from collections.abc import Iterable

import xarray as xr

from bayes_stpca.data.columns import SAMPLE_ROLES, column_name, column_names, find_column
from bayes_stpca.data.terms import Roles, used_columns
from bayes_stpca.models.base import Model


def with_columns(data: xr.DataArray, used: Iterable[str], carry: Iterable[str]) -> xr.DataArray:
    """The data with only the `used` columns, and those that the user asked to `carry`."""
    kept = {column_name(data, name) for name in used}
    kept |= {str(find_column(data, name).name) for name in carry}
    return data.drop_vars([name for name in column_names(data) if name not in kept])


def columns_used_by(model: Model, data: xr.DataArray) -> list[str]:
    """Those that a model names; and the label, group and batch, which colour the figures."""
    roles = Roles(model.effects, model.drift, model.adjust)
    return [*SAMPLE_ROLES, *used_columns(data, roles.names)]
