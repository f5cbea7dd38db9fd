"""Whether any small data set is far slower than others of its shape and k."""

import itertools
import statistics
import time
from collections import defaultdict
from typing import Any

import numpy as np
import xarray as xr

import bayes_stpca as bs
from benchmarks.phases import phases

_KINDS = (
    ({"sample": 12, "time": 60}, bs.kernels.Matern()),
    ({"sample": 12, "y": 9, "x": 14}, bs.kernels.SquaredExponential()),
)
_NEGLIGIBLE = 0.05  # Seconds of compilation.
_SETTINGS: dict[str, Any] = {"draws": 500, "target_accept": 0.9, "progress": False}


def spread(count: int) -> dict[str, Any]:
    """The CPU seconds of warm fits to traces and images from the default priors, at k = 1 to 3."""
    cells = itertools.cycle(itertools.product(_KINDS, (1, 2, 3)))
    seconds = defaultdict(list)
    flagged = 0
    for seed, ((sizes, kernel), k) in zip(range(count), cells, strict=False):
        model = bs.StPCA(k, kernel)
        shape = tuple(sizes.values())
        like = xr.DataArray(np.zeros(shape), {dim: np.arange(n) for dim, n in sizes.items()})
        fit, took = _warm_fit(model, bs.simulate(model, like=like, seed=seed)["X"])
        seconds[f"{' x '.join(map(str, shape))}, k = {k}"].append(took)
        flagged += not fit.reliable
    slowest = max(max(own) / statistics.median(own) for own in seconds.values())
    return {"slowest_over_median": slowest, "flagged": flagged, "cpu_seconds": dict(seconds)}


def _warm_fit(model: bs.StPCA, data: xr.DataArray) -> tuple[bs.Fit, float]:
    """A fit that had to compile anything is repeated."""
    for _ in range(2):
        with phases() as by_phase:
            began = time.process_time()
            fit = bs.nuts(model, data, **_SETTINGS)
            seconds = time.process_time() - began
        if not by_phase["compilation"] > _NEGLIGIBLE:
            break
    return fit, seconds
