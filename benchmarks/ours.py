"""The package's own cases. Each returns what it measured."""

import statistics
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import bayes_stpca as bs
from bayes_stpca.studies.recipes import N_COMPONENTS, sparse_recipe
from benchmarks import data
from benchmarks.efficiency import HYPERPARAMETERS, summarise
from benchmarks.phases import phases

Result = dict[str, Any]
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


def thesis_warm() -> Result:
    """The peers' data, as new data in a process that has fitted others."""
    _thesis_fit(data.COMPARED_SEED + 1)
    return _thesis_fit(data.COMPARED_SEED)


def block() -> Result:
    scans = data.thesis(data.COMPARED_SEED)
    call = partial(bs.laplace, data.THESIS_MODEL, scans, variant="block", progress=False)
    fit, seconds = _timed(call)
    return {"seconds": seconds, "reliable": fit.reliable, "problems": fit.problems}


def faims(k: int, **size: Any) -> Result:
    return _nuts(bs.StPCA(k), data.faims(**size), "simulated FAIMS")[1]


def spectra(k: int, file: str | None = None, **size: Any) -> Result:
    if file:
        return _nuts(bs.StPCA(k), bs.read(file), Path(file).name)[1]
    return _nuts(bs.StPCA(k), data.spectra(**size), "simulated spectra")[1]


def command_help(repeats: int) -> Result:
    command = [Path(sysconfig.get_path("scripts")) / "bayes-stpca", "--help"]
    call = partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)
    return {"seconds": statistics.median(_timed(call)[1] for _ in range(repeats))}


def vem(repeats: int) -> Result:
    sets = [sparse_recipe(40, "gaussian", seed)[0] for seed in range(repeats + 1)]
    _, *warm = (_timed(partial(bs.vem, bs.GsPPCA(N_COMPONENTS), x)) for x in sets)
    return {
        "seconds": statistics.median(seconds for _, seconds in warm),
        "reliable": all(found.converged for found, _ in warm),
    }


def calibration(replicates: int) -> Result:
    options = {"like": np.zeros((10, 20)), "replicates": replicates, "progress": False}
    found, seconds = _timed(partial(bs.calibrate, bs.StPCA(2), **options))
    size = f"{replicates} replicates, N = 10, d = 20, k = 2"
    return {"seconds": seconds, "reliable": bool(found.passed), "data": size}


def _thesis_fit(seed: int) -> Result:
    fit, found = _nuts(data.THESIS_MODEL, data.thesis(seed), "simulated")
    posterior = fit.idata["posterior"]
    hyper = np.stack([posterior[name].values for name in HYPERPARAMETERS], axis=-1)
    steps = float(fit.idata["sample_stats"]["n_steps"].mean())
    mixing = summarise(hyper, posterior["component_variance"].values)
    return found | mixing | {"gradients_per_draw": steps}


def _nuts(model: bs.StPCA, x: Any, source: str) -> tuple[bs.Fit, Result]:
    with phases() as by_phase:
        fit, seconds = _timed(partial(bs.nuts, model, x, progress=False))
    shape, used = " x ".join(f"{side:,}" for side in x.shape[1:]), int(x[0].count())
    shape += f", {used:,} unmasked" if used < x[0].size else ""
    return fit, {
        "data": f"{source}, N = {len(x)}, d = {shape}, k = {model.n_components}",
        "seconds": seconds,
        "phases": by_phase,
        "reliable": fit.reliable,
        "problems": fit.problems,
        "draws": fit.idata["posterior"].sizes["draw"],
        **fit.diagnostics,
    }


def _timed(call: Callable[[], Any]) -> tuple[Any, float]:
    began = time.perf_counter()
    return call(), time.perf_counter() - began
