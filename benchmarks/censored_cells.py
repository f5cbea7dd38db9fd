"""How well clipped cells of real data are recovered, and how often equal groups seem to differ.

    python -m benchmarks.censored_cells ionvision.npz --top 0.05 --bin 3
    python -m benchmarks.censored_cells nmr.npz --bottom 0.2 --bin 8
    python -m benchmarks.censored_cells --equal-groups 20

The data are binned first and then clipped. The model is `choose_model`'s pick for the clipped data.
"""

import argparse
import math
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import bayes_stpca as bs
from bayes_stpca.data.censoring import censored_sides
from benchmarks.real_data import timed

SHORT = {"chains": 1, "warmup": 100, "draws": 200}


def clipped(data: xr.DataArray, bottom: float, top: float) -> xr.DataArray:
    """With these shares of all the cells censored."""
    low = data.quantile(bottom).item() if bottom else None
    high = data.quantile(1 - top).item() if top else None
    return bs.prepare(data.drop_attrs(deep=False), limits=(low, high))


def recovery(fit: bs.Fit, truth: xr.DataArray) -> dict[str, float]:
    """Over the censored cells of the features that at least half of the samples measured."""
    data = fit.observations.data
    is_censored = censored_sides(data) != 0
    is_judged = is_censored & (is_censored.mean(0) <= 0.5)
    filled = fit.impute()
    hidden = truth.values[is_judged]
    limits = data.values[is_judged]
    guesses = {"ours": filled["mean"].values[is_judged], "limit": limits, "half": limits / 2}
    is_covered = (filled["low"].values <= truth.values) & (truth.values <= filled["high"].values)
    errors = {f"error of {k}": math.sqrt(np.mean((v - hidden) ** 2)) for k, v in guesses.items()}
    return {"cells": is_judged.sum(), "coverage": is_covered[is_judged].mean()} | errors


def equal_groups(seed: int) -> xr.DataArray:
    """20 traces of 30 points whose label means nothing, with a tenth censored at each end."""
    rng = np.random.default_rng(seed)
    time = np.linspace(0, 10, 30)
    waves = np.array([2 * np.sin(time / 2), 1.2 * np.sin(time + 1)])
    values = rng.normal(size=(20, 2)) @ waves + rng.normal(0, 0.4, (20, 30))
    coords = {"sample": np.arange(20), "label": ("sample", ["a", "b"] * 10), "time": time}
    return clipped(xr.DataArray(values, coords, ("sample", "time")), 0.1, 0.1)


def log_factors(studies: int, **settings: Any) -> np.ndarray:
    """The label's, in so many studies with equal groups."""
    model = bs.StPCA(2, effects=["label"], unequal_components=True)
    factors = []
    for seed in range(studies):
        fit = bs.gibbs(model, equal_groups(seed), progress=False, **settings)
        factors.append(bs.compare_effects(fit, progress=False).loc["label", "log_bayes_factor"])
    return np.array(factors)


def measure(truth: xr.DataArray, data: xr.DataArray, *, complete: bool, **settings: Any) -> None:
    """Print the times, the verdict, the coverage and the root mean square errors."""
    with timed("choice"):
        choice = bs.choose_model(data, progress=False)
    print(choice.code, f"on {data.shape}, with {np.count_nonzero(data['censored']):,} censored")
    if complete and (truth.min() > 0 or choice.model.transformation in (None, "asinh")):
        with timed("complete"):
            bs.gibbs(choice.model, truth, progress=False, **settings)
    with timed("censored"):
        fit = bs.gibbs(choice.model, data, progress=False, **settings)
    print(*str(fit).splitlines()[:2], *fit.problems, sep="\n")
    print(f"masked: {fit.observations.never_measured.sum():,}")
    print(*(f"{name}: {value:.4g}" for name, value in recovery(fit, truth).items()), sep="\n")


def main() -> None:
    """Measure on one file, or on simulated studies."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path, nargs="?")
    parser.add_argument("--top", type=float, default=0.0, help="the share that is clipped there")
    parser.add_argument("--bottom", type=float, default=0.0)
    parser.add_argument("--bin", type=int)
    parser.add_argument("--equal-groups", type=int, default=0, help="simulate so many studies")
    parser.add_argument("--no-complete", action="store_true", help="skip the complete data's fit")
    parser.add_argument("--short", action="store_true", help="take one chain of 200 draws")
    options = parser.parse_args()
    settings = SHORT if options.short else {}
    if options.equal_groups:
        factors = np.exp(log_factors(options.equal_groups, **settings))
        print(f"{np.sum(factors >= 10)} reach a Bayes factor of 10:", np.sort(factors).round(2))
    if options.file:
        truth = bs.read(options.file, bin=options.bin).astype(float)
        data = clipped(truth, options.bottom, options.top)
        measure(truth, data, complete=not options.no_complete, **settings)


if __name__ == "__main__":
    main()
