"""What every peer is given: the thesis data's contrasts, our resolved priors, and starts."""

from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.efficiency import HYPERPARAMETERS

CHAINS = 2  # One for each core, so that a peer pays for as little warm-up as it can.
_LEAST_EIGENVALUE = 1e-5  # Of one axis's correlation; the modes below it keep only the nugget.


def textbook_inputs(lengths: int = 1) -> dict[str, Any]:
    """The rows, locations and log-normal priors that `nuts` works with."""
    model, observations = data.THESIS_MODEL.prepare(data.thesis(data.COMPARED_SEED, lengths))
    priors = [model.hyperparameters()[name] for name in HYPERPARAMETERS[lengths]]
    n, d = observations.rows.shape
    return {
        "n": n,
        "d": d,
        "k": model.n_components,
        "X": observations.rows,
        "locations": observations.sites.points,
        "prior_loc": np.array([prior.loc for prior in priors]),
        "prior_scale": np.array([prior.scale for prior in priors]),
    }


def expert_inputs(lengths: int) -> tuple[dict[str, Any], list[dict[str, np.ndarray]]]:
    """The expert model's data, and a start near the posterior for each chain.

    Its scores are integrated out. Its loadings lie in the product of the m leading eigenvectors of
    one axis's correlation at a pilot length, so a step decomposes only an m x m matrix. Each
    coefficient is scaled by its rough posterior sd, which centres those that the data determine
    and leaves the rest non-centred. Outside the basis only the nugget is left, and it reduces to
    its part in the span of the data (`seen`) and a Wishart matrix (`unseen`).

    Only the step size is adapted: a fitted diagonal metric takes the loadings' rotation for their
    spread. The slowest direction is the loadings' common scale, so `speed` slows the undetermined
    coefficients to its pace. Otherwise they would end each trajectory before it had moved.
    """
    inputs = textbook_inputs(lengths)
    rows, points, n, d, k = (inputs.pop("X"), inputs.pop("locations"), *map(inputs.get, "ndk"))
    axis = np.unique(points[:, 0])
    squared_distance = np.subtract.outer(axis, axis) ** 2
    _, singular, directions = np.linalg.svd(rows, full_matrices=False)
    noise = np.sum(singular[k:] ** 2) / ((n - k) * (d - k))
    loadings = directions[:k] * singular[:k, None] / np.sqrt(n)
    signal, length = _pilot(loadings, squared_distance, noise / n)

    values, basis = np.linalg.eigh(np.exp(-0.5 * squared_distance / length**2))
    values, basis = values[values > _LEAST_EIGENVALUE], basis[:, values > _LEAST_EIGENVALUE]
    product = np.kron(basis, basis)
    m = len(values)
    inside = rows @ product
    inputs |= {
        "lengths": lengths,
        "m": m,
        "side": len(axis),
        "basis": basis,
        "squared_distance": squared_distance,
        "inside": inside,
        "outside": np.linalg.cholesky(rows @ rows.T - inside @ inside.T),
        "total": np.sum(rows**2),
        "precision": n / noise,
    }

    nugget = np.exp(inputs["prior_loc"][2] - 1)
    rng = np.random.default_rng(0)
    precision = 1 / (signal * np.kron(values, values) + nugget) + n / noise
    centre = (loadings @ product * (n / noise) / np.sqrt(precision)).T
    determined = n / noise / precision
    slowest = np.sqrt(2 * noise * k / np.sum(loadings**2))
    inputs["speed"] = slowest + (1 - slowest) * determined
    signal_sd = np.sqrt(2 / (k * determined.sum()))
    length_sds = [signal_sd / 5 * np.sqrt(lengths)] * lengths
    inputs["unit"] = np.array([np.sqrt(2 / (n * d)), signal_sd, 1.0, *length_sds])
    return inputs, [
        {
            "scaled": np.log([noise, signal, nugget, *[length] * lengths]) / inputs["unit"],
            "raw": (centre + rng.standard_normal(centre.shape)) / inputs["speed"][:, None],
            "seen": rng.standard_normal((n, k)),
            "unseen": np.sqrt(d - m * m - n) * np.eye(k),
        }
        for _ in range(CHAINS)
    ]


def _pilot(loadings: np.ndarray, squared_distance: np.ndarray, error: float) -> tuple[float, float]:
    """The signal variance and length under which PCA's loadings are likeliest."""
    signals = np.mean(loadings**2) * np.geomspace(0.2, 5, 25)
    images = loadings.reshape(-1, *squared_distance.shape)
    found = []
    for length in np.sqrt(squared_distance.max()) * np.geomspace(0.05, 1, 100):
        values, axes = np.linalg.eigh(np.exp(-0.5 * squared_distance / length**2))
        power = np.mean((axes.T @ images @ axes) ** 2, axis=0)
        variance = signals[:, None, None] * np.outer(values, values) + error
        costs = np.sum(np.log(variance) + power / variance, axis=(1, 2))
        found.append((costs.min(), signals[costs.argmin()], length))
    return min(found)[1:]
