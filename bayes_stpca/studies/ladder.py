"""From the thesis's block Laplace to free NUTS, one approximation at a time."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

import pandas as pd
import xarray as xr

from bayes_stpca import Evidence, Fit, StPCA, check_approximation, evidence, laplace, nuts
from bayes_stpca.models.kernels import Kernel, SquaredExponential
from bayes_stpca.studies.recipes import (
    THESIS_COMPONENTS,
    THESIS_KERNEL,
    THESIS_NOISE,
    thesis_recipe,
)
from bayes_stpca.studies.summaries import ExperimentPlan, Panel, Summary, by, draw, tally, wide

RUNGS = ("block tuned", "block fixed", "collapsed fixed", "NUTS fixed", "collapsed free")
_REAL_COMPONENTS = 3
_MEASURES = ["mean_shift", "sd_ratio", "coverage", "adequate"]
_OVERALL = ["principal_angle", "evidence_error", "seconds"]
_READING = (
    'The kernel is "tuned" and then held, "fixed", or "free" under its default priors; the noise '
    "variance is always free. Against NUTS with the kernel fixed, a fixed rung shows the error of "
    "its Gaussian alone, and NUTS fixed against NUTS free shows what fixing the kernel does. The "
    "measures are `check_approximation`'s, and include the Monte Carlo error of both fits. An "
    "evidence error between a fixed and a free kernel is partly a Bayes factor."
)


def plan(full: bool, sets: Mapping[str, xr.DataArray]) -> ExperimentPlan:
    """On the thesis's images over sample size and noise, or on the data sets given."""
    draws = 500 if full else 100
    if sets:
        description = (
            f"Measured data, with {_REAL_COMPONENTS} components and the default Matérn kernel, "
            f"which is fixed at the posterior medians of free NUTS. {_READING}"
        )
        return ExperimentPlan(
            partial(_measured, draws=draws), {"data": sets}, 1, description, _summary
        )
    grid: dict[str, Iterable] = {"n": [15], "noise_variance": [THESIS_NOISE]}
    if full:
        grid = {"n": [8, 15, 40], "noise_variance": [THESIS_NOISE, 16.0, 64.0]}
    description = (
        "Simulated data: n of the thesis's images, in which a pixel's signal has a variance of 8 "
        f"on average. The kernel is fixed at the truth. {_READING}"
    )
    return ExperimentPlan(
        partial(_simulated, draws=draws), grid, 3 if full else 1, description, _summary
    )


def _simulated(seed: int, n: int, noise_variance: float, draws: int) -> dict[str, object]:
    data = thesis_recipe(n, seed, noise_variance=noise_variance)["X"]
    return _climb(StPCA(THESIS_COMPONENTS, SquaredExponential()), THESIS_KERNEL, data, draws, seed)


def _measured(seed: int, data: xr.DataArray, draws: int) -> dict[str, object]:
    return _climb(StPCA(_REAL_COMPONENTS), None, data, draws, seed)


def _climb(
    free: StPCA, truth: Kernel | None, data: xr.DataArray, draws: int, seed: int
) -> dict[str, object]:
    exact = partial(nuts, data=data, draws=draws, seed=seed, progress=False)
    approximate = partial(laplace, data=data, draws=2 * draws, seed=seed, progress=False)
    standards = {"NUTS free": exact(free)}
    fixed = StPCA(free.n_components, truth or standards["NUTS free"].kernel)
    standards["NUTS fixed"] = exact(fixed)
    evidences = {name: evidence(fit, seed=seed, progress=False) for name, fit in standards.items()}
    fits = {
        "block tuned": approximate(free, variant="block"),
        "block fixed": approximate(fixed, variant="block"),
        "collapsed fixed": approximate(fixed),
        "NUTS fixed": _as_approximation(standards["NUTS fixed"], evidences["NUTS fixed"]),
        "collapsed free": approximate(free),
    }
    rivals = {"NUTS free": fits, "NUTS fixed": {name: fits[name] for name in RUNGS[1:3]}}
    tables = {
        name: check_approximation(fit, rivals[name], evidence=evidences[name])
        for name, fit in standards.items()
    }
    table = pd.concat(tables, names=["standard", "rung", "quantity"]).astype(float)
    overall = table[_OVERALL].groupby(["standard", "rung"]).first()
    verdicts: dict[str, Fit | Evidence] = {**fits, **evidences}
    reliable = pd.Series({name: verdict.reliable for name, verdict in verdicts.items()})
    return {
        **{name: table[name].to_xarray() for name in _MEASURES},
        **{name: overall[name].to_xarray() for name in _OVERALL},
        "reliable": reliable.rename_axis("fit").to_xarray(),
        "exact_seconds": standards["NUTS free"].idata.attrs["seconds"],
    }


def _as_approximation(fit: Fit, exact: Evidence) -> Fit:
    """A NUTS fit that carries its evidence, as a Laplace fit does, to spare a second estimate."""
    tree = fit.idata.copy()
    tree.attrs = tree.attrs | {"method": "nuts (kernel fixed)", "log_evidence": exact.log_evidence}
    return replace(fit, idata=tree)


def _summary(results: xr.Dataset) -> Summary:
    cell = [str(dim) for dim in results["failure"].dims[:-1]]
    results = results.sel(rung=list(RUNGS), standard=["NUTS fixed", "NUTS free"])
    signal = results.sel(quantity="signal")
    adequate = results["adequate"]
    measures = {
        "signal: shift in sds": signal["mean_shift"],
        "signal: sd ratio": signal["sd_ratio"],
        "signal: coverage": signal["coverage"],
        "loadings: sd ratio": results["sd_ratio"].sel(quantity="loadings"),
        "angle (°)": results["principal_angle"],
        "evidence error": results["evidence_error"],
    }
    dims = ["standard", "rung"]
    yield "## Where each rung is adequate"
    yield (
        "The data sets in which the loadings, the scores and the signal are all adequate, then "
        "those in which every quantity is, out of all."
    )
    for quantities in (["loadings", "scores", "signal"], adequate["quantity"]):
        passed = by(adequate.sel(quantity=quantities).min("quantity"), *cell, *dims)
        counts = passed.agg(lambda x: f"{x.sum():.0f} of {len(x)}").reset_index(dims, name="sets")
        label = counts["rung"] + " against " + counts["standard"]
        yield wide(counts.set_index(label, append=True)["sets"])
    yield "## The errors"
    yield "Medians over the data sets of a cell."
    yield pd.DataFrame({name: by(x, *cell, *dims).median() for name, x in measures.items()})
    yield "## By quantity"
    yield "Medians over all data sets, and the share of them in which a quantity is adequate."
    groups = {name: by(results[name], *dims, "quantity") for name in _MEASURES}
    adequacy = groups.pop("adequate").mean()
    yield pd.DataFrame({name: x.median() for name, x in groups.items()}).assign(adequate=adequacy)

    ideals = (0.0, 1.0, 0.9, 1.0, 0.0, 0.0)
    for standard in results["standard"].values:
        panels = []
        for (name, array), ideal in zip(measures.items(), ideals, strict=True):
            table = wide(by(array.sel(standard=standard), *cell, "rung").median())
            labels = [", ".join(map(str, row)) for row in table.index.to_frame().astype(str).values]
            table = table.set_axis(pd.Index(labels, name=", ".join(cell)))
            panels.append(Panel(f"Against {standard}", name, table, ideal))
        yield f"against_{standard.split()[1]}", draw(panels, joined=False)
    yield "## Reliability"
    yield "Unreliable fits in each cell. For NUTS this includes its evidence."
    counts = tally(results, *cell, "fit")
    runs = counts.groupby(cell, sort=False).first()[["fits", "failed"]]
    yield runs.rename(columns={"fits": "data sets"}).join(wide(counts["unreliable"]))
