"""The package's own cases. Each returns what it measured."""

import statistics
import subprocess
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import bayes_stpca as bs
from bayes_stpca.studies.recipes import N_COMPONENTS, sparse_recipe
from benchmarks import data, release
from benchmarks.efficiency import HYPERPARAMETERS, summarise
from benchmarks.machine import timed
from benchmarks.phases import gradients_alone, phases

Result = dict[str, Any]
_ALL_OPTIONS: dict[str, Any] = {
    "smooth_noise": True,
    "unequal_components": True,
    "robust": True,
    "by": "sensor",
    "transformation": "asinh",
    "effects": ["label", "batch"],
}
_EARLIER_FITS = 5
_IMPORTS = (
    "import time; began = time.perf_counter(); from bayes_stpca import StPCA, kernels, nuts; "
    "print(time.perf_counter() - began)"
)


def thesis(repeats: int) -> Result:
    """The first fit, then warm fits of new data."""
    first, *warm = (_thesis_fit(data.COMPARED_SEED + i) for i in range(repeats + 1))
    imports = float(subprocess.check_output([sys.executable, "-c", _IMPORTS]))
    typical = sorted(warm, key=lambda fit: fit["seconds"])[len(warm) // 2]
    return {
        **first,
        "import_seconds": imports,
        "warm": typical | {"reliable": all(fit["reliable"] for fit in warm)},
        "warm_seconds": [fit["seconds"] for fit in warm],
    }


def thesis_warm(lengths: int) -> Result:
    """The peers' data, as new data in a process that has fitted others.

    A table comes in a few sizes, each compiled once, so one earlier fit is not enough.
    """
    for i in range(1, _EARLIER_FITS + 1):
        _thesis_fit(data.COMPARED_SEED + i, lengths)
    return _thesis_fit(data.COMPARED_SEED, lengths)


def comparison(most: int) -> Result:
    models = {k: bs.StPCA(k, data.THESIS_MODEL.kernel) for k in range(1, most + 1)}
    scans = data.thesis(data.COMPARED_SEED)
    found, seconds = timed(partial(bs.compare_models, models, scans, progress=False))
    return {
        "seconds": seconds,
        "data": f"k = 1 to {most}",
        "reliable": bool(found.table["reliable"].all()),
        "ess_bulk": min(fit.diagnostics["ess_bulk"] for fit in found.fits.values()),
        "evidence_error": float(found.table["error"].max()),
        "log_evidences": found.table["log_evidence"].tolist(),
    }


def block() -> Result:
    scans = data.thesis(data.COMPARED_SEED)
    call = partial(bs.laplace, data.THESIS_MODEL, scans, variant="block", progress=False)
    fit, seconds = timed(call)
    return {"seconds": seconds, "reliable": fit.reliable, "problems": fit.problems}


def faims(k: int, **size: Any) -> Result:
    return _nuts(bs.StPCA(k), data.faims(**size), "simulated FAIMS")[1]


def spectra(
    k: int, file: str | None, sparse: bool = False, all_options: bool = False, **size: Any
) -> Result:
    x = bs.read(file) if file else data.spectra(**size)
    model = bs.SpStPCA(k) if sparse else bs.StPCA(k)
    if all_options:
        x = data.as_study(x)
        model = bs.StPCA(k, **_ALL_OPTIONS)
    return _nuts(model, x, Path(file).name if file else "simulated spectra")[1]


def vem(repeats: int) -> Result:
    sets = [sparse_recipe(40, "gaussian", seed)[0] for seed in range(repeats + 1)]
    _, *warm = (timed(partial(bs.vem, bs.GsPPCA(N_COMPONENTS), x)) for x in sets)
    return {
        "seconds": statistics.median(seconds for _, seconds in warm),
        "reliable": all(found.converged for found, _ in warm),
    }


def calibration(replicates: int) -> Result:
    options = {"like": np.zeros((10, 20)), "replicates": replicates, "progress": False}
    found, seconds = timed(partial(bs.calibrate, bs.StPCA(2), **options))
    size = f"{replicates} replicates, N = 10, d = 20, k = 2"
    return {"seconds": seconds, "reliable": bool(found.passed), "data": size}


def _thesis_fit(seed: int, lengths: int = 1) -> Result:
    fit, found = _nuts(data.THESIS_MODEL, data.thesis(seed, lengths), "simulated")
    posterior = fit.idata["posterior"]
    hyper = np.dstack([posterior[name].values for name in HYPERPARAMETERS[1]])
    steps = float(fit.idata["sample_stats"]["n_steps"].mean())
    mixing = summarise(hyper, posterior["component_variance"].values)
    return found | mixing | {"gradients_per_draw": steps}


def _nuts(model: Any, x: Any, source: str) -> tuple[bs.Fit, Result]:
    with nullcontext({}) if release.is_imported() else phases() as by_phase:
        fit, seconds = timed(partial(bs.nuts, model, x, progress=False))
    shape = " x ".join(f"{side:,}" for side in x.shape[1:])
    used = int(x[0].count())
    shape += f", {used:,} unmasked" if used < x[0].size else ""
    return fit, {
        "data": f"{source}, N = {len(x)}, d = {shape}, k = {model.n_components}",
        "seconds": seconds,
        **({"phases": by_phase, "gradients_alone": gradients_alone(fit)} if by_phase else {}),
        "reliable": fit.reliable,
        "problems": fit.problems,
        "draws": fit.idata["posterior"].sizes["draw"],
        **fit.diagnostics,
    }
