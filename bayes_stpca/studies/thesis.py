"""Section 4.1 of Skinner's thesis, with the exact posterior beside its approximations."""

import time
from collections.abc import Collection, Iterable, Mapping
from functools import partial

import numpy as np
import pandas as pd
import scipy.linalg
import xarray as xr

from bayes_stpca import Evidence, Fit, StPCA, evidence, laplace, nuts
from bayes_stpca.inference.sampling.sampler import Settings
from bayes_stpca.models import ppca
from bayes_stpca.models.kernels import RationalQuadratic, SquaredExponential
from bayes_stpca.results import layout
from bayes_stpca.studies.recipes import THESIS_COMPONENTS, thesis_recipe
from bayes_stpca.studies.summaries import (
    ExperimentPlan,
    Panel,
    Summary,
    by,
    draw,
    mean_and_sd,
    tally,
    wide,
)

_N_SAMPLES = 15
_BAYESIAN = ("NUTS", "collapsed", "block")
_KERNELS = {
    "SE": SquaredExponential(),
    "tapered SE": SquaredExponential(taper=0.2),
    "RQ": RationalQuadratic(),
}
_PARAMETERS = ("signal_variance", "length", "nugget", "noise_variance")
_DATA = (
    "Simulated data, as in section 4.1 of Skinner's thesis: 15 images of 21 x 21 pixels with four "
    "components, from a squared exponential (SE) kernel. All hyper-parameters have their default "
    'priors. "collapsed" and "block" are the Laplace variants; the second is the thesis\'s.'
)


def recovery(full: bool) -> ExperimentPlan:
    """The subspace, the signal and the hyper-parameters, against PCA and PPCA."""
    experiment = partial(_recover, draws=None if full else 100)
    grid = {"technique": ["PCA", "PPCA", *_BAYESIAN]}
    return ExperimentPlan(experiment, grid, 50 if full else 2, _DATA, _recovery_summary)


def components(full: bool) -> ExperimentPlan:
    """The evidence for the number of components, under the true kind of kernel."""
    ks = tuple(range(1, 11)) if full else (3, 4)
    return _evidence_plan(ks, {"SE": ks}, full, _DATA)


def kernels(full: bool) -> ExperimentPlan:
    """The evidence for the kernel, crossed with the number of components."""
    # The radial RQ is no product over the axes, which makes it ten times as costly as the others.
    integrated = {"SE": [4], "tapered SE": [3, 4, 5], "RQ": [4] if full else []}
    ks = range(1, 11) if full else [4]
    integrated = {name: [k for k in wanted if k in ks] for name, wanted in integrated.items()}
    tried = ", ".join(f"{name} at k in {kept}" for name, kept in integrated.items() if kept)
    description = (
        f"{_DATA} The rivals are the SE tapered at 0.2 and the rational quadratic (RQ). To save "
        f"time, NUTS and the collapsed variant try only {tried}; `thesis-components` has the SE at "
        "every k."
    )
    return _evidence_plan(ks, integrated, full, description)


def _evidence_plan(
    ks: Iterable[int], integrated: Mapping[str, Collection[int]], full: bool, description: str
) -> ExperimentPlan:
    """`integrated` has, by kernel, the k for the methods that integrate over its parameters."""
    experiment = partial(_weigh, integrated=integrated, draws=500 if full else 100)
    grid: dict[str, Iterable] = {"k": ks, "kernel": list(integrated), "technique": _BAYESIAN}
    return ExperimentPlan(experiment, grid, 10 if full else 1, description, _evidence_summary)


def _recover(seed: int, technique: str, draws: int | None) -> dict[str, object]:
    truth = thesis_recipe(_N_SAMPLES, seed)
    data = truth["X"]
    signal = truth["signal"].values
    if technique in _BAYESIAN:
        model = StPCA(THESIS_COMPONENTS, _KERNELS["SE"])
        if technique == "NUTS":
            fit = nuts(model, data, draws=draws, seed=seed, progress=False)
        else:
            fit = laplace(model, data, variant=technique, seed=seed, progress=False)
        loadings = fit.idata["feature_summary"]["loadings_mean"].values
        denoised = fit.denoise(data).values
        low, high = np.quantile(fit.denoise(data, draws=True), [0.05, 0.95], axis=(1, 2))
        measures = {
            "reliable": fit.reliable,
            "coverage": np.mean((low <= signal) & (signal <= high)),
        }
        measures |= _estimates(fit, truth)
    else:
        loadings, denoised = _principal_components(data.values, shrink=technique == "PPCA")
        measures = {"reliable": True, "coverage": np.nan}
    angles = scipy.linalg.subspace_angles(loadings, truth["loadings"].values)
    error = np.sqrt(np.mean((denoised - signal) ** 2))
    return measures | {"angle": np.degrees(angles.max()), "signal_error": error}


def _principal_components(x: np.ndarray, shrink: bool) -> tuple[np.ndarray, np.ndarray]:
    """The leading axes and the samples projected on them; PPCA's posterior mean if shrunk."""
    k = THESIS_COMPONENTS
    mean = x.mean(axis=0)
    pca = ppca.principal_axes(x - mean)
    noise = pca.noise_variance(k) if shrink else 0.0
    loadings = pca.loadings(k, noise)
    return pca.axes[:, :k], mean + ppca.scores(x - mean, loadings, noise) @ loadings


def _estimates(fit: Fit, truth: xr.Dataset) -> dict[str, xr.DataArray]:
    values = layout.hyperparameter_values(fit.model, fit.idata["posterior"].to_dataset())
    ratios = np.array([values[name].ravel() / truth[name].item() for name in _PARAMETERS])
    low, median, high = np.quantile(ratios, [0.05, 0.5, 0.95], axis=1)
    # The block variant holds the kernel at a point, and so has no interval for it.
    covered = np.where(low < high, (low <= 1) & (high >= 1), np.nan)
    coords = {"parameter": list(_PARAMETERS)}
    return {"ratio": xr.DataArray(median, coords), "covered": xr.DataArray(covered, coords)}


def _recovery_summary(results: xr.Dataset) -> Summary:
    angle = results["angle"]
    yield "## Subspace and signal"
    yield (
        "Mean ± sd over the data sets. The angle is the largest between the estimated and the true "
        "subspace, which PCA and PPCA share. The error is the root mean square of the de-noised "
        "signal's, and the coverage is that of its 90% intervals."
    )
    # The margin keeps rounding from telling PCA's subspace from PPCA's.
    is_below = angle < angle.sel(technique="PPCA", drop=True) - 1e-9
    columns = {
        "angle (°)": mean_and_sd(by(angle, "technique"), 1),
        "sets with an angle below PPCA's": by(is_below, "technique").sum(),
        "error": mean_and_sd(by(results["signal_error"], "technique"), 3),
        "coverage (%)": mean_and_sd(by(100 * results["coverage"], "technique"), 1),
    }
    yield tally(results, "technique").assign(**columns)
    panels = [
        Panel("Largest angle to the true subspace", "degrees", _points(angle)),
        Panel("De-noised signal", "root mean square error", _points(results["signal_error"])),
        Panel("90% intervals of the signal", "coverage", _points(results["coverage"]), 0.9),
    ]
    yield "recovery", draw(panels, joined=False)
    if "ratio" not in results:
        return
    yield "## Hyper-parameters"
    yield "The ratio is the posterior median, or the block variant's tuned value, over the truth."
    ratio = results["ratio"]
    dims = ("parameter", "technique")
    yield (
        by(ratio, *dims)
        .median()
        .to_frame("median ratio")
        .assign(
            **{
                "sets": by(ratio, *dims).size(),
                "sets below the truth": by((ratio < 1).where(ratio.notnull()), *dims).sum(),
                "sets whose 90% interval holds it": by(results["covered"], *dims).sum(),
            }
        )
    )
    panels = [
        Panel(name, "estimate / truth", _points(ratio.sel(parameter=name)), 1.0)
        for name in _PARAMETERS
        if name != "nugget"  # At a millionth, the data only bound it from above.
    ]
    yield "hyperparameters", draw(panels, joined=False)


def _points(array: xr.DataArray) -> pd.DataFrame:
    return array.to_series().dropna().droplevel("replicate").to_frame("data sets")


def _weigh(
    seed: int,
    k: int,
    kernel: str,
    technique: str,
    integrated: Mapping[str, Collection[int]],
    draws: int,
) -> dict[str, object]:
    if technique != "block" and k not in integrated[kernel]:
        return {}
    model = StPCA(k, _KERNELS[kernel])
    data = thesis_recipe(_N_SAMPLES, seed)["X"]
    began = time.perf_counter()
    if technique == "NUTS":
        chains = 4 if k <= THESIS_COMPONENTS + 1 else 2  # Surplus components are slow to sample.
        estimate = _exact_evidence(model, data, Settings(chains, draws=draws, seed=seed))
    else:
        fit = laplace(model, data, variant=technique, draws=8, seed=seed, progress=False)
        estimate = evidence(fit, progress=False)
    return {
        "log_evidence": estimate.log_evidence,
        "error": estimate.error,
        "reliable": estimate.reliable,
        "seconds": time.perf_counter() - began,
    }


def _exact_evidence(model: StPCA, data: xr.DataArray, settings: Settings) -> Evidence:
    fit = nuts(model, data, **settings._asdict(), progress=False)
    return evidence(fit, seed=settings.seed, progress=False)


def _evidence_summary(results: xr.Dataset) -> Summary:
    log_evidence = results["log_evidence"]
    dims = ("kernel", "k", "technique")
    truth = {"kernel": "SE", "k": THESIS_COMPONENTS}
    factors = log_evidence - log_evidence.sel(truth, drop=True)
    errors = (log_evidence - log_evidence.sel(technique="NUTS", drop=True)).drop_sel(
        technique="NUTS"
    )

    yield "## The model chosen"
    yield "The number of data sets in which a model has the highest evidence of those tried."
    wins = by(log_evidence == log_evidence.max(["kernel", "k"]), *dims).sum()
    yield wide(wins).loc[lambda table: table.any(axis=1)]
    yield "## Log Bayes factors"
    yield f"Against the true model, SE with k = {THESIS_COMPONENTS}; mean ± sd over the data sets."
    yield wide(mean_and_sd(by(factors, *dims), 1))
    yield "## The approximations' errors"
    yield (
        "Log evidence less the exact one, whose own Monte Carlo error is at most "
        f"{results['error'].max():.2f} nats. The block variant tunes the kernel, where the others "
        "integrate over it."
    )
    yield wide(mean_and_sd(by(errors, *dims), 1))
    panels = [
        Panel(name, "mean log Bayes factor", table.mean("replicate").to_pandas(), 0.0, "symlog")
        for name, table in zip(results["kernel"].values, factors.transpose(*dims, ...), strict=True)
    ]
    yield "bayes_factors", draw(panels)
    yield "## Reliability"
    yield tally(results, *dims)
