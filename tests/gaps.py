"""Small data with missing cells, and the dense noise that their tests compare with."""

import numpy as np
import xarray as xr


def gappy(seed=0, count=7, points=4):
    rng = np.random.default_rng(seed)
    values = np.tensordot(rng.normal(size=(count, 2)), rng.normal(size=(2, 2, points)), 1)
    values += 3 + 0.5 * rng.normal(size=values.shape)
    values[0, 1] = values[2, 0, 2:] = values[4, 1, 0] = np.nan
    coords = {"sensor": ["a", "b"], "t": np.arange(points), "age": ("sample", rng.random(count))}
    return xr.DataArray(values, coords, ("sample", "sensor", "t"))


def noise_matrix(model, values, observations):
    noise = model.noise.covariance(values, observations.features)
    return np.linalg.inv(noise.precision(np.eye(len(observations.scale)))[0])
