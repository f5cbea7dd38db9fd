"""How well hidden cells of real data are filled in, and what that costs.

    python -m benchmarks.missing_cells wine.npz --every 4 --bin time=2

It hides 5% of the cells at random, and in every fourth sample the last 10 to 40% along the last
dimension. The model is `choose_model`'s pick for the complete data.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import bayes_stpca as bs
from benchmarks.real_data import timed


def hidden(shape: tuple[int, ...], rng: np.random.Generator) -> dict[str, np.ndarray]:
    """The two kinds of gap."""
    blocks = np.zeros(shape, dtype=bool)
    for sample in blocks[::4]:
        sample[..., round(shape[-1] * rng.uniform(0.6, 0.9)) :] = True
    return {"cells": (rng.random(shape) < 0.05) & ~blocks, "blocks": blocks}


def iterative_pca(values: np.ndarray, k: int) -> np.ndarray:
    """Fill with the means, and then again and again with the best fit of rank k."""
    flat = values.reshape(len(values), -1)
    filled = np.where(np.isnan(flat), np.nanmean(flat, 0), flat)
    for _ in range(200):
        centred = filled - filled.mean(0)
        axes = np.linalg.eigh(centred @ centred.T)[1][:, len(flat) - k :]
        filled = np.where(np.isnan(flat), filled.mean(0) + axes @ (axes.T @ centred), flat)
    return filled.reshape(values.shape)


def interpolation(values: np.ndarray) -> np.ndarray:
    """Of each centred trace along the last dimension, holding its last value."""
    mean = np.nanmean(values, 0)
    lines = pd.DataFrame((values - mean).reshape(-1, values.shape[-1]).T)
    return mean + lines.interpolate(limit_direction="both").to_numpy().T.reshape(values.shape)


def measure(data: xr.DataArray, *, complete: bool) -> None:
    """Print the times, the verdict, the coverage and the root mean square errors."""
    choice = bs.choose_model(data, progress=False)
    kinds = hidden(data.shape, np.random.default_rng(0))
    kinds["both"] = kinds["cells"] | kinds["blocks"]
    print(choice.code, f"on {data.shape}, with {kinds['both'].sum():,} cells hidden")
    if complete:
        with timed("complete"):
            bs.nuts(choice.model, data, progress=False)
    gappy = data.where(~kinds["both"])
    with timed("with gaps"):
        fit = bs.nuts(choice.model, gappy, progress=False)
    print(*str(fit).splitlines()[:2], *fit.problems, sep="\n")
    filled = fit.impute()
    truth = data.values
    guesses = {
        "ours": filled["mean"].values,
        "means": np.nanmean(gappy.values, 0) + 0 * truth,
        "iterative PCA": iterative_pca(gappy.values, choice.model.n_components),
        "interpolation": interpolation(gappy.values),
    }
    is_covered = ((filled["low"] <= data) & (data <= filled["high"])).values
    table = {
        kind: {name: np.sqrt(np.mean((g - truth)[at] ** 2)) for name, g in guesses.items()}
        | {"coverage": is_covered[at].mean()}
        for kind, at in kinds.items()
    }
    print(pd.DataFrame(table).T.to_string(float_format="{:.3g}".format))


def main() -> None:
    """Measure on one file."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take every so-manyth sample")
    parser.add_argument("--bin", help="such as time=2")
    parser.add_argument("--no-complete", action="store_true", help="skip the complete data's fit")
    options = parser.parse_args()
    dim, _, size = (options.bin or "").partition("=")
    data = bs.read(options.file, bin={dim: int(size)} if dim else None)
    measure(data[:: options.every].astype(float), complete=not options.no_complete)


if __name__ == "__main__":
    main()
