"""One small array, and a writer of it for each format."""

import numpy as np
import xarray as xr
from scipy.io import savemat

X = np.arange(24.0).reshape(2, 3, 4)
AXES = {"sensor": ["a", "bb", "c"], "time": [0, 0.5, 1, 4]}
LABELS = ["sick", "healthy"]
EXPECTED = xr.DataArray(
    X, dims=("sample", *AXES), coords=AXES | {"sample": [0, 1], "label": ("sample", LABELS)}
)
ARRAYS = {"X": X, "dims": list(AXES), "labels": LABELS, **AXES}
WRITERS = {
    "x.npy": lambda path: np.save(path, X),
    "x.npz": lambda path: np.savez(path, **ARRAYS),
    "x.mat": lambda path: savemat(path, ARRAYS),
    "x.nc": lambda path: EXPECTED.transpose().to_netcdf(path, engine="h5netcdf"),
}
