"""StPCA's likelihood with the loadings integrated out.

With V = U diag(√s) Eᵀ, each uᵢᵀX is N(0, noise + sᵢK), and the other n − k directions are noise.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayes_stpca.data.observations import Observations
from bayes_stpca.models.kernels import Kernel
from bayes_stpca.models.priors import Parameters
from bayes_stpca.solvers.base import Correlation, Forms, Solver, Variances
from bayes_stpca.solvers.choice import solver_for


@dataclass(frozen=True, eq=False)
class Problem:
    """A resolved StPCA model and its data."""

    observations: Observations
    k: int
    kernel: Kernel
    parameters: Parameters

    @cached_property
    def shape(self) -> np.ndarray:
        """The positions of the free shape parameters among the coordinates."""
        return self.parameters.index(self.kernel.shape_parameters())

    @property
    def smooth(self) -> bool:
        """Whether the noise has a smooth part."""
        return "smooth_noise_variance" in (*self.parameters.names, *self.parameters.fixed)

    @cached_property
    def nugget_ratio(self) -> np.float64:
        """The part of the nugget that is a multiple of the signal variance."""
        return np.float64(self.kernel.nugget_at({"signal_variance": 1.0, "nugget": 0.0}))

    def variances(self, x: np.ndarray) -> Variances:
        """The variances at (..., h) coordinates, each with a last axis of length one."""
        found = variances(self.parameters.values(x), self.nugget_ratio)
        zero = np.zeros(x.shape[:-1])
        return Variances(*((v + zero)[..., None] for v in found))

    def correlation(self, shape: np.ndarray) -> Correlation | None:
        """R at the coordinates of the free shape parameters."""
        x = self.parameters.centre.copy()
        x[self.shape] = shape
        return self.kernel.correlation(self.parameters.values(x), self.observations.sites.names)

    def solver(self, shape: np.ndarray) -> Solver:
        """The same, factorised."""
        return solver_for(self.correlation(shape), self.observations.sites)


def variances(values: Mapping[str, Any], nugget_ratio: Any) -> Variances:
    """The four variances, from the hyper-parameters that a model has."""
    signal = values.get("signal_variance", 0.0)
    nugget = values["nugget"] if "nugget" in values else nugget_ratio * signal
    return Variances(
        signal, nugget, values["noise_variance"], values.get("smooth_noise_variance", 0.0)
    )


def taus(v: Variances, s: Any, smooth: bool, xp: Any = np) -> Any:
    """τ for each component, and last for the noise if that is smooth."""
    return v.tau(xp.concatenate([s, xp.zeros((*s.shape[:-1], 1))], -1) if smooth else s)


def log_likelihood(
    v: Variances, s: Any, forms: Forms, unexplained: Any, size: tuple[Any, Any], xp: Any = np
) -> Any:
    """log p(X | V, hyper-parameters), as (..., 1), from `forms` at `taus`.

    `unexplained` is ‖X‖² − Σ‖uᵢᵀX‖², which smooth noise has no use for.
    """
    (n, d), k, white = size, s.shape[-1], v.white(s)
    components = d * xp.log(white) + forms.logdet[..., :k] + forms.own / white
    noise_logdet = d * xp.log(v.noise)
    if forms.rest is not None:
        noise_logdet = noise_logdet + forms.logdet[..., k:]
        unexplained = forms.rest
    noise = (n - k) * noise_logdet + unexplained / v.noise
    return -0.5 * (n * d * math.log(2 * math.pi) + components.sum(-1, keepdims=True) + noise)


def solved_forms(
    solver: Solver, rows: np.ndarray, directions: np.ndarray, at: np.ndarray, smooth: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What `Forms.of` takes, at the values `at` of τ. Only smooth noise needs the rest."""
    projected, k = directions.T @ rows, directions.shape[1]
    # Taken as a difference, the rest would be lost beside components that are far larger.
    both = np.vstack([projected, rows - directions @ projected]) if smooth else projected
    h, diagonal = solver.diagonal_forms(both, at)
    return h, diagonal[:, k:].sum(1), diagonal[:, :k]


def principal(scores: Any, r: int, xp: Any = np) -> tuple[Any, Any, Any]:
    """s, the first r rows of U, and E, from (..., m, k) scores."""
    s, axes = xp.linalg.eigh(scores.mT @ scores)
    return s, scores[..., :r, :] @ (axes / xp.sqrt(s)[..., None, :]), axes
