"""The simulated inputs, so that the benchmarks need no file."""

import numpy as np
import scipy.ndimage
import xarray as xr

import bayes_stpca as bs
from bayes_stpca.data.faims import simulate_faims
from bayes_stpca.studies.recipes import thesis_recipe

THESIS_MODEL = bs.StPCA(4, bs.kernels.SquaredExponential())
COMPARED_SEED = 0  # Of the thesis data that every sampler is compared on.
_COMPOUNDS = 12
_PEAKS = 8
_HALF_WIDTH = 0.01


def thesis(seed: int, lengths: int = 1) -> xr.DataArray:
    """As a labelled image, the same data get a length for each dimension."""
    scans = thesis_recipe(15, seed)["X"]
    side = np.linspace(0, 1, 21)
    if lengths == 1:
        return scans
    pixels = scans.values.reshape(-1, len(side), len(side))
    return xr.DataArray(pixels, {"y": side, "x": side}, ("sample", "y", "x"))


def as_study(traces: xr.DataArray) -> xr.DataArray:
    """(sample, ppm) spectra cut into two sensors, with a label and a batch."""
    count = len(traces)
    half = traces.shape[1] // 2
    coordinates = {
        "sensor": ["first", "second"],
        "time": np.arange(half),
        "label": ("sample", np.resize(["ill", "well"], count)),
        "batch": ("sample", np.resize(["a", "b", "c"], count)),
    }
    values = traces.values[:, : 2 * half].reshape(count, 2, half)
    return xr.DataArray(values, coordinates, ("sample", "sensor", "time"))


def faims(n_samples: int, shape: tuple[int, int], masked: bool = False) -> xr.DataArray:
    """The mask takes the quieter half of the pixels. Smoothing keeps that half contiguous."""
    scans = simulate_faims(n_samples, shape, 0)
    if not masked:
        return scans
    variance = scipy.ndimage.gaussian_filter(scans.values.var(0), np.divide(shape, 25))
    return scans.where(xr.Variable(scans.dims[1:], variance > np.median(variance)))


def spectra(n_samples: int, points: int) -> xr.DataArray:
    """Mixtures of compounds with Lorentzian peaks, from 0.5 to 9.5 ppm with the water cut out."""
    rng = np.random.default_rng(0)
    ppm = 0.5 + 8.5 * (np.arange(points) + 0.5) / points
    ppm[ppm > 4.5] += 0.5
    centres = rng.uniform(0.5, 9.5, (_COMPOUNDS, _PEAKS, 1))
    heights = rng.lognormal(0, 0.5, centres.shape)
    pure = np.sum(heights / (1 + ((ppm - centres) / _HALF_WIDTH) ** 2), axis=1)
    amounts = rng.lognormal(0, 0.5, (n_samples, _COMPOUNDS)) * 0.7 ** np.arange(_COMPOUNDS)
    values = amounts @ pure + rng.normal(0, 0.01, (n_samples, points))
    return xr.DataArray(values, {"ppm": ppm}, ("sample", "ppm"))
