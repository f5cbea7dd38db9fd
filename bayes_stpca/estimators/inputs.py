"""From what scikit-learn passes to the package's labelled arrays."""

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_consistent_length, column_or_1d

from bayes_stpca._errors import InputError
from bayes_stpca.data.features import column_order, labelled
from bayes_stpca.data.observations import MIN_SAMPLES


def on_headers(values: np.ndarray, frame: object) -> np.ndarray | xr.DataArray:
    """The values in their own order, located by the frame's headers if those are all numbers."""
    headers = list(getattr(frame, "columns", ()))
    if not headers or headers == list(range(len(headers))):
        return values
    try:
        row = labelled(pd.DataFrame(np.nan_to_num(values[:MIN_SAMPLES]), columns=headers))
    except InputError:
        return values
    dim = row.dims[1]
    if row.shape[1:] != values.shape[1:] or row[dim].dtype.kind != "f":
        return values
    return xr.DataArray(values, {dim: row.sel(column_order(row))[dim].variable}, ("sample", dim))


def group_codes(groups: ArrayLike, samples: ArrayLike) -> np.ndarray:
    """(N,) integers for a user's groups. A sample whose group is missing is one of its own."""
    check_consistent_length(samples, groups)
    codes = pd.factorize(column_or_1d(groups), sort=True)[0]
    return np.where(codes < 0, len(codes) + np.arange(len(codes)), codes)
