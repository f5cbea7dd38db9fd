"""A small study with a planted effect, and its fit, which the tests of effects share."""

from functools import cache

import numpy as np
import xarray as xr

import bayes_stpca as bs
from bayes_stpca.data.terms import Roles
from bayes_stpca.scan.scanner import Scanner

ORDER = np.arange(36)
TIME = np.linspace(0, 10, 30)
PEAK = np.exp(-((TIME - 3) ** 2))  # Where the ill differ.
WAVE = np.sin(TIME / 2)  # Where age does.
MODEL = bs.StPCA(2, bs.kernels.Independent(), unequal_components=True, effects=["label", "age"])


def study(seed=0, size=3.0, slope=0.05):
    """The ill lie `size` above the well at the peak. The wave grows by `slope` a year."""
    rng = np.random.default_rng(seed)
    is_ill = ORDER % 3 == 0
    age = rng.uniform(20, 70, 36)
    scores = 0.5 * rng.normal(size=(36, 2)) + np.column_stack([size * is_ill, slope * age])
    coords = {
        "sample": [f"s{i}" for i in range(36)],
        "label": ("sample", np.where(is_ill, "ill", "well")),
        "age": ("sample", age),
        "time": ("time", TIME, {"units": "s"}),
    }
    values = scores @ [PEAK, WAVE] + 0.1 * rng.normal(size=(36, 30))
    return xr.DataArray(values, coords, ("sample", "time"))


def fit_to(data, model=MODEL):
    """By Laplace. Data of one shape compile once."""
    return bs.laplace(model, data, draws=200, progress=False)


@cache
def planted():
    """The fit of the default study. Tests must not change it."""
    return fit_to(study())


def named(prefix, codes):
    """Integer codes as the levels of a text column."""
    return np.array([f"{prefix} {code:02}" for code in codes])


def described(values=None, **columns):
    """Traces with these columns. By default they are 36 of white noise."""
    values = np.random.default_rng(0).normal(size=(36, 30)) if values is None else values
    coords = {name: ("sample", np.asarray(column)) for name, column in columns.items()}
    coords["sample"] = [f"s{i}" for i in range(len(values))]
    return xr.DataArray(values, coords | {"time": np.arange(values.shape[1])}, ("sample", "time"))


def scanned(data, k=2, **options):
    """The scan on the scores of a plain PCA, with `label` as the effect unless others are named."""
    model = bs.StPCA(k, **{"effects": ["label"]} | options)
    observations = model.observe(data)
    scores = np.linalg.svd(observations.values - observations.offset, full_matrices=False)[0]
    roles = Roles(model.effects, model.drift, model.adjust)
    return Scanner(observations, roles, scores[:, :k], np.ones(len(data)))
