"""Data sets and reference cases that several test modules share."""

import json
from contextlib import contextmanager
from pathlib import Path

import jax
import numpy as np
import numpyro.distributions as dist
import scipy.linalg
import xarray as xr

import bayes_stpca as bs
from bayes_stpca import kernels

INPUTS = Path(__file__).parent / "inputs"  # Simulated data that were once handled wrongly.


def exact_case(name):
    """A brute-force reference: its model, its data, and the file's content."""
    case = json.loads((Path(__file__).parent / "exact" / f"{name}.json").read_text())
    priors = {key: _prior(value) for key, value in case["priors"].items()}
    data = xr.DataArray(case["X"], dims=("sample", "t"))
    if case["model"] == "GsPPCA":
        return bs.GsPPCA(case["n_components"], **priors), data, case
    own = {key: priors.pop(key) for key in ("signal_variance", "length", "nugget")}
    if case.get("smooth_noise"):
        priors["smooth_noise"] = True
    kernel = kernels.SquaredExponential(**own)
    model = getattr(bs, case["model"])(case["n_components"], kernel, **priors)
    return model, data.assign_coords(t=np.ravel(case["locations"])), case


def thesis_benchmark(shared):
    """The stored draw of the thesis's benchmark: its data and locations."""
    stem = shared / "reference" / "stpca_benchmark"
    return (np.loadtxt(f"{stem}_{part}.csv", delimiter=",") for part in ("X", "locations"))


def traces(seed=0, n=12, d=30, strengths=(2.0, 1.2), noise=0.4):
    """Smooth waves in white noise, with labels and a mean. One shape compiles once."""
    rng, time = np.random.default_rng(seed), np.linspace(0, 10, d)
    waves = np.reshape([np.sin((i + 1) * time / 2 + i) for i in range(len(strengths))], (-1, d))
    values = rng.normal(size=(n, len(waves))) * strengths @ waves + noise * rng.normal(size=(n, d))
    coords = {
        "sample": [f"s{i}" for i in range(n)],
        "label": ("sample", np.resize(["a", "b"], n)),
        "time": ("time", time, {"units": "s"}),
    }
    return xr.DataArray(values + 3, coords, ("sample", "time"))


def _prior(value):
    if not isinstance(value, dict):
        return value
    ((name, arguments),) = value.items()
    return getattr(dist, name)(*arguments)


@contextmanager
def compilations():
    """A list that gains an entry whenever JAX compiles."""
    compiled = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            compiled.append(duration)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield compiled
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def rival_sensors(count):
    """Sensors that share one direction, and each have an equally strong one of their own.

    A second component can explain any one of those, so there is a mode for each sensor.
    """
    rows = np.random.default_rng(0).normal(size=(16, 60)) / 4
    rows[1] *= 40
    rows[2] *= 12
    sensors = []
    for own in range(2, 2 + count):
        order = np.arange(16)
        order[[2, own]] = own, 2
        sensors.append(scipy.linalg.hadamard(16) @ rows[order])
    coords = {"sensor": list("abcde")[:count], "label": ("sample", ["ill", "well"] * 8)}
    return xr.DataArray(np.stack(sensors, 1), coords, ("sample", "sensor", "t"))
