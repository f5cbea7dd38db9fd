"""StPCA's likelihood with the loadings integrated out.

With V = U diag(√s) Eᵀ, each uᵢᵀX is N(0, noise + sᵢK), and the other n − k directions are noise.
Levels are independent given the scores, so the likelihood is a sum with one such term for each.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayes_stpca._arrays import Array, Namespace
from bayes_stpca.data.features import Sites
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.base import Model
from bayes_stpca.models.kernels import Independent, Kernel
from bayes_stpca.models.levels import Level
from bayes_stpca.models.parts import Values
from bayes_stpca.models.priors import Parameters
from bayes_stpca.models.stpca.loadings import GaussianLoadings
from bayes_stpca.solvers.base import Correlation, Forms, Solver, Variances
from bayes_stpca.solvers.choice import solver_for
from bayes_stpca.targets.charts.coordinates import Point

VARIANCES = ("signal_variance", "nugget", "noise_variance", "smooth_noise_variance")


@dataclass(frozen=True, eq=False)
class Block:
    """One level's features, with its kernel and its share of the hyper-parameters."""

    level: Level
    positions: slice | np.ndarray
    sites: Sites
    kernel: Kernel
    parameters: Parameters  # Of the whole model.
    k: int
    smooth: bool  # Whether the noise has a smooth part.

    def index(self, names: Iterable[str]) -> np.ndarray:
        """The positions among the coordinates of those of its hyper-parameters that are free."""
        return self.parameters.index([self.level.key(name) for name in names])

    @cached_property
    def shape(self) -> np.ndarray:
        """The positions of its free shape parameters."""
        return self.index(self.kernel.shape_parameters())

    @cached_property
    def nugget_ratio(self) -> np.float64:
        """The part of the nugget that is a multiple of the signal variance."""
        return np.float64(self.kernel.nugget_at({"signal_variance": 1.0, "nugget": 0.0}))

    def variances(self, x: np.ndarray) -> Variances:
        """The variances at (..., h) coordinates, each with a last axis of length one."""
        at_level = self.parameters.values(x, names=map(self.level.key, VARIANCES))
        zero = np.zeros(x.shape[:-1])
        return Variances(
            *((v + zero)[..., None] for v in variances(at_level, self.level, self.nugget_ratio))
        )

    def correlation(self, shape: np.ndarray) -> Correlation | None:
        """R at the coordinates of the free shape parameters."""
        x = self.parameters.centre.copy()
        x[self.shape] = shape
        at_level = self.level.own(self.parameters.values(x), self.kernel.shape_parameters())
        return self.kernel.correlation(at_level, self.sites.names)

    def solver(self, shape: np.ndarray) -> Solver:
        """The same, factorised."""
        return solver_for(self.correlation(shape), self.sites)


@dataclass(frozen=True, eq=False)
class Problem:
    """A resolved StPCA model and its data."""

    model: Model
    observations: Observations
    parameters: Parameters
    blocks: tuple[Block, ...]

    @classmethod
    def of(cls, model: Model, observations: Observations) -> "Problem":
        """With one block for each level. Any model serves if it is white noise alone."""
        parameters = Parameters.of(model.hyperparameters())
        features = observations.features
        k = model.n_components
        smooth = not model.noise.is_white
        blocks = []
        for level in model.noise.levels.each:
            kernel: Kernel = Independent()
            if k or smooth:
                assert isinstance(model.loading_prior, GaussianLoadings)
                kernel = model.loading_prior.kernel_of(level)
            positions = level.positions(features)
            sites = level.sites(features)
            blocks.append(Block(level, positions, sites, kernel, parameters, k, smooth))
        return cls(model, observations, parameters, tuple(blocks))

    @property
    def k(self) -> int:
        """The number of components."""
        return self.model.n_components


def variances(values: Values, level: Level, nugget_ratio: Array) -> Variances:
    """A level's four variances, from the hyper-parameters that a model has."""
    at_level = level.own(values, VARIANCES)
    signal = at_level.get("signal_variance", 0.0)
    nugget = at_level["nugget"] if "nugget" in at_level else nugget_ratio * signal
    return Variances(
        signal, nugget, at_level["noise_variance"], at_level.get("smooth_noise_variance", 0.0)
    )


def taus(v: Variances, s: Array, smooth: bool, xp: Namespace = np) -> Array:
    """τ for each component, and last for the noise if that is smooth."""
    return v.tau(xp.concatenate([s, xp.zeros((*s.shape[:-1], 1))], -1) if smooth else s)


def log_likelihood(
    v: Variances,
    s: Array,
    forms: Forms,
    unexplained: Array,
    size: tuple[Array, Array],
    xp: Namespace = np,
) -> Array:
    """log p(X | V, hyper-parameters), as (..., 1), from `forms` at `taus`.

    The manual's mathematics has the formula, under "The collapsed likelihood". `s` is (..., k) and
    `size` is (n, d). `unexplained` is ‖X‖² − Σ‖uᵢᵀX‖², which smooth noise has no use for.
    """
    n, d = size
    k = s.shape[-1]
    white = v.white(s)
    components = d * xp.log(white) + forms.logdet[..., :k] + forms.quadratics / white
    noise_logdet = d * xp.log(v.noise)
    if forms.rest is not None:
        noise_logdet = noise_logdet + forms.logdet[..., k:]
        unexplained = forms.rest
    noise = (n - k) * noise_logdet + unexplained / v.noise
    return -0.5 * (n * d * math.log(2 * math.pi) + components.sum(-1, keepdims=True) + noise)


def principal(point: Point, xp: Namespace = np) -> tuple[Array, Array, Array]:
    """The (..., k) s, the (..., r, k + p) directions and the (..., k, k) E, where VᵀPV = E s Eᵀ.

    The first k directions are PVE/√s, and the last p are those that the precision P removes.
    """
    s, axes = xp.linalg.eigh(point.gram)
    removed = point.weighted.removed
    directions = point.weighted.scores[..., : removed.shape[-2], :] @ (
        axes / xp.sqrt(s)[..., None, :]
    )
    return s, xp.concatenate([directions, removed], -1), axes
