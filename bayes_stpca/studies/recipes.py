"""The papers' simulated data, with the truth behind them."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bayes_stpca import StPCA, simulate
from bayes_stpca._errors import InputError, require_choice, require_count
from bayes_stpca.models.kernels import SquaredExponential
from bayes_stpca.models.ppca import principal_axes

N_FEATURES = 200
N_RELEVANT = 20
N_COMPONENTS = 10
_BLOCKS = 4
_CORRELATION = 0.3
_NOISE_VARIANCE = 1 / 3

THESIS_COMPONENTS = 4
THESIS_NOISE = 1.8
THESIS_KERNEL = SquaredExponential(signal_variance=2.0, length=0.2, nugget=1e-6)


def thesis_recipe(n: int, seed: int, *, noise_variance: float = THESIS_NOISE) -> xr.Dataset:
    """Draw n images of 21 x 21 pixels as in section 4.1 of Skinner's thesis, with `simulate`.

    `X` carries its pixels as locations in the unit square, so a kernel has one radial length.
    """
    side = np.linspace(0, 1, 21)
    pixels = np.stack(np.meshgrid(side, side, indexing="ij"), axis=-1).reshape(-1, 2)
    model = StPCA(THESIS_COMPONENTS, THESIS_KERNEL, noise_variance=noise_variance)
    blank = np.zeros((require_count("n", n), len(pixels)))
    return simulate(model, like=blank, locations=pixels, seed=seed)


def sparse_recipe(n: int, noise: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw n x 200 data of 10 components on 20 variables, and the boolean mask of those variables.

    The loadings are PPCA's, fitted to n draws of four equicorrelated blocks of variables, with all
    rows but 20 set to zero. `noise` is "gaussian" or "laplace", of variance 1/3.

    The recipe is ours. The gsPPCA slides do not give theirs; the noise level was tuned so that the
    authors' code scores about as published under Gaussian noise. Under Laplace noise it does not.
    """
    require_count("n", n, minimum=N_COMPONENTS + 2)
    require_choice("noise", noise, ("gaussian", "laplace"))
    rng = np.random.default_rng(require_count("seed", seed, minimum=0))
    shape = (n, N_FEATURES)

    common = np.repeat(rng.normal(size=(n, _BLOCKS)), N_FEATURES // _BLOCKS, axis=1)
    blocks = np.sqrt(_CORRELATION) * common + np.sqrt(1 - _CORRELATION) * rng.normal(size=shape)
    pca = principal_axes(blocks - blocks.mean(axis=0))
    loadings = pca.loadings(N_COMPONENTS, pca.noise_variance(N_COMPONENTS)).T
    # An axis's sign is up to the linear algebra library; the data for a seed must not be.
    loadings *= np.sign(loadings[0])
    loadings[N_RELEVANT:] = 0

    signal = rng.normal(size=(n, N_COMPONENTS)) @ loadings.T
    order = rng.permutation(N_FEATURES)
    unit = rng.normal(size=shape) if noise == "gaussian" else rng.laplace(0, np.sqrt(0.5), shape)
    return signal[:, order] + np.sqrt(_NOISE_VARIANCE) * unit, order < N_RELEVANT


def f_score(selected: ArrayLike, support: ArrayLike) -> float:
    """The harmonic mean of precision and recall of one boolean mask against the true one."""
    chosen = np.asarray(selected)
    true = np.asarray(support)
    if chosen.dtype != bool or true.dtype != bool or chosen.shape != true.shape:
        raise InputError("selected and support must be boolean masks of the same shape.")
    sizes = chosen.sum() + true.sum()
    return float(2 * np.sum(chosen & true) / sizes) if sizes else 1.0
