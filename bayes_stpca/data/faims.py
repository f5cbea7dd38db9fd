"""Simulated FAIMS scans, made from a sketch of the instrument and not from any of our models."""

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError, require_count

# By ion: the terms in field² and field⁴ of its compensation voltage (V), the field at which its
# transmission has fallen to 1/e (as a share of the largest), and its current at no field (pA).
_REACTANT = (-6.5, 1.5, 0.9, 3.0)
_ANALYTES = ((4.5, -1.0, 1.1, 1.0), (-3.0, 3.6, 1.3, 0.8))
_MARKER_RISE = 0.6  # Of the first analyte's log concentration in the cases.
_DILUTE_RISE = 0.2
_BUILD_UP = 1.2  # Of the second's, from the first batch to the last.
_NOISE = 0.06  # pA.
_DRIFT = 0.002  # V, of the whole scan along the compensation voltage.


def simulate_faims(
    n_samples: int = 20,
    shape: tuple[int, int] = (32, 12),
    seed: int = 0,
    batches: int = 0,
    *,
    dilute: bool = False,
) -> xr.DataArray:
    """Ion current over compensation voltage and dispersion field, of controls and cases in turn.

    Each ion is a plume that leaves 0 V along a curve, and fades, as the field rises. The analytes
    have log-normal concentrations and take their charge from the reactant ion, so the response
    saturates. Cases have more of the first analyte. With `batches`, the scans are measured in so
    many runs, over which the second analyte builds up in the instrument.

    `dilute` analytes take too little charge to compete for it, and vary about equally. Those scans
    suit the published StPCA, whose components are of one size.
    """
    if np.shape(shape) != (2,):
        raise InputError(f"shape must be the numbers of voltages and of fields, not {shape!r}.")
    rng = np.random.default_rng(require_count("seed", seed, minimum=0))
    is_case = np.arange(require_count("n_samples", n_samples)) % 2 == 1
    voltage = np.linspace(-6, 6, require_count("shape", shape[0], minimum=2))
    field = np.linspace(0, 1, require_count("shape", shape[1], minimum=2))

    concentration = rng.lognormal(0, 0.4, (n_samples, len(_ANALYTES)))
    concentration[is_case, 0] *= np.exp(_DILUTE_RISE if dilute else _MARKER_RISE)
    batch = np.arange(n_samples) * require_count("batches", batches, minimum=0) // n_samples
    concentration[:, 1] *= np.exp(_BUILD_UP * batch / max(batches - 1, 1))
    charge = np.column_stack([np.full(n_samples, 2.0), concentration])
    if not dilute:
        charge *= 4 / charge.sum(1, keepdims=True)

    current = np.empty((n_samples, *shape))
    for scan, amounts, drift in zip(current, charge, rng.normal(0, _DRIFT, n_samples), strict=True):
        scan[:] = rng.normal(0, _NOISE, shape)
        for amount, (square, fourth, reach, height) in zip(
            amounts, (_REACTANT, *_ANALYTES), strict=True
        ):
            offset = voltage[:, None] - drift - square * field**2 - fourth * field**4
            decay = (offset / (0.7 + 0.3 * field)) ** 2 / 2 + (field / reach) ** 2
            scan += amount * height * np.exp(-decay)

    coords = {
        "sample": [f"scan_{i + 1:0{len(str(n_samples))}}" for i in range(n_samples)],
        "label": ("sample", np.where(is_case, "case", "control")),
        "compensation_voltage": ("compensation_voltage", voltage, {"units": "V"}),
        "dispersion_field": ("dispersion_field", 100 * field, {"units": "%"}),
    }
    dims = ("sample", "compensation_voltage", "dispersion_field")
    attrs = {"source": "Simulated FAIMS scans", "units": "pA"}
    scans = xr.DataArray(current, coords, dims, name="X", attrs=attrs)
    days = [f"day {i + 1}" for i in batch]
    return scans.assign_coords(batch=("sample", days)) if batches else scans
