"""The real e-noses: their exact fits, and `analyse` on them. The release runs these too."""

import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import bayes_stpca as bs
from benchmarks import data, release
from benchmarks.machine import timed

Result = dict[str, Any]
_OPTIONS: dict[str, Any] = {
    "by": "sensor",
    "smooth_noise": True,
    "robust": True,
    "unequal_components": True,
}
_PROVISIONAL = "Provisional findings"


def exact_fit(file: str | None, k: int, **options: Any) -> Result:
    """With every option, by the sampler that `analyse` would take."""
    sampler = bs.nuts if release.is_imported() else bs.gibbs
    return _fit(sampler, bs.StPCA(k, **_OPTIONS, **options), _read(file))


def with_gaps(file: str | None, k: int) -> Result:
    """5% of the cells are missing, and every fifth sample lacks a sensor or some times."""
    given = _read(file)
    given = given.where(np.random.default_rng(0).random(given.shape) > 0.05)
    _, sensors, times = given.shape
    for turn, sample in enumerate(range(0, len(given), 5)):
        if turn % 2:
            given[sample, :, 2 * times // 5 : 3 * times // 5] = np.nan
        else:
            given[sample, turn % sensors] = np.nan
    return _fit(bs.nuts, bs.StPCA(k, **_OPTIONS, transformation="log"), given)


def analysis(file: str | None) -> Result:
    """From the start of its process. Without provisional findings, the first come at the end."""
    with tempfile.TemporaryDirectory() as folder:
        if file is None:
            file = f"{folder}/simulated.nc"
            _read(None).to_netcdf(file)
        out = Path(folder, "out")
        command = [sys.executable, "-m", "bayes_stpca", "analyse", file, "--out", str(out)]
        began = time.perf_counter()
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            lines = [(time.perf_counter() - began, line) for line in process.stdout or ()]
        seconds = time.perf_counter() - began
        if not (out / "summary.json").exists():
            raise RuntimeError("".join(line for _, line in lines))
        summary = json.loads((out / "summary.json").read_text())
    return {
        "seconds": seconds,
        "first_seconds": next((at for at, line in lines if _PROVISIONAL in line), seconds),
        "reliable": summary["reliable"],
        "problems": summary["problems"],
        **summary["diagnostics"],
    }


def _read(file: str | None) -> xr.DataArray:
    """A smoke run has no file."""
    if file:
        return bs.read(file)
    study = data.as_study(data.spectra(12, 40)) + 1
    return study.assign_coords(group=("sample", np.arange(12) % 6))


def _fit(sampler: Any, model: Any, given: xr.DataArray) -> Result:
    before = time.process_time()
    fit, seconds = timed(partial(sampler, model, given, progress=False))
    return {
        "data": f"{' x '.join(map(str, given.shape))}, k = {model.n_components}, by {fit.method}",
        "seconds": seconds,
        "cpu_seconds": time.process_time() - before,
        "reliable": fit.reliable,
        "problems": fit.problems,
        **fit.diagnostics,
    }
