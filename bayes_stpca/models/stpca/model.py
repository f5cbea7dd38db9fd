"""StPCA's definition."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from bayes_stpca._errors import InputError, require_choice
from bayes_stpca._runtime import Progress
from bayes_stpca.data.features import Sites
from bayes_stpca.data.observations import Observations
from bayes_stpca.models import priors
from bayes_stpca.models.base import Model
from bayes_stpca.models.kernels import Independent, Kernel, Matern
from bayes_stpca.models.stpca.likelihood import Problem
from bayes_stpca.models.stpca.target import collapsed_targets
from bayes_stpca.models.target import Targets
from bayes_stpca.solvers.base import Solver
from bayes_stpca.solvers.choice import solver_for


@dataclass(frozen=True, eq=False, repr=False)
class KernelModel(Model):
    """A model whose loadings have a kernel."""

    kernel: Kernel = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kernel is None:
            self._set("kernel", Matern())
        if not isinstance(self.kernel, Kernel):
            raise InputError(f"kernel must be such as kernels.Matern(), not {self.kernel!r}.")

    def resolve(self, observations: Observations) -> Model:
        kernel = self.kernel.resolve(observations.sites, observations.variance)
        return super().resolve(observations)._replace(kernel=kernel)

    def with_values(self, values: Mapping[str, Any]) -> Model:
        return super().with_values(values)._replace(kernel=self.kernel.with_values(values))

    def describe(self) -> list[str]:
        ratio = getattr(self.kernel, "_nugget_ratio", None)
        tied = [] if ratio is None else [f"nugget = {ratio:.4g} × signal_variance"]
        return super().describe() + tied

    def _covariance(self, values: Mapping[str, Any], sites: Sites, smooth: Any, white: Any) -> Any:
        """smooth·R + white·I, dense."""
        correlation = self.kernel.correlation(values, sites.names, jnp)
        matrix = correlation.matrix(sites) if correlation else jnp.eye(len(sites))
        return smooth * matrix + white * jnp.eye(len(sites))


@dataclass(frozen=True, eq=False, repr=False)
class StPCA(KernelModel):
    """Structured PCA: each column of the loadings is N(0, K) a priori.

    A hyper-parameter takes a number (fixed), a NumPyro distribution (its prior), or nothing (a
    default prior scaled to the data).

    Parameters
    ----------
    n_components
        k. Zero is pure noise.
    kernel
        From `bayes_stpca.kernels`; Matérn 3/2 by default. `Independent()` gives PPCA.
    noise_variance
        Of the white noise. `"jeffreys"` is the improper prior of the thesis's block variant.
    center
        Whether the data have an unknown mean, which is integrated out under a flat prior.
    scale
        Divide by each feature's sd (`"feature"`), by its square root (`"pareto"`), or by one sd
        for each level of the named dimension.
    smooth_noise, smooth_noise_variance
        Add noise with the kernel's correlation and this variance.
    """

    _: KW_ONLY
    smooth_noise: bool = False
    smooth_noise_variance: priors.Hyperparameter = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("smooth_noise", self.smooth_noise, (True, False))
        name = "smooth_noise_variance"
        self._set(name, priors.checked(name, self.smooth_noise_variance))
        if self.smooth_noise_variance is not None and not self.smooth_noise:
            raise InputError("smooth_noise_variance has no effect without smooth_noise=True.")

    def resolve(self, observations: Observations) -> Model:
        model: Any = super().resolve(observations)
        if not self.smooth_noise:
            return model
        if isinstance(model.kernel, Independent):
            raise InputError("Smooth noise needs numeric locations and a kernel with a length.")
        smooth = priors.or_log_normal(self.smooth_noise_variance, observations.variance / 10, 2.0)
        return model._replace(smooth_noise_variance=smooth)

    def hyperparameters(self) -> dict[str, Any]:
        hyperparameters = super().hyperparameters()
        if self.smooth_noise:
            hyperparameters["smooth_noise_variance"] = self.smooth_noise_variance
        if self.n_components:
            return hyperparameters | self.kernel.hyperparameters()
        return hyperparameters | (self.kernel.shape_parameters() if self.smooth_noise else {})

    def _loadings(self, values: Mapping[str, Any], sites: Sites) -> Any:
        shape = (len(sites), self.n_components)
        white = numpyro.sample("white_loadings", dist.Normal().expand(shape).to_event(2))
        if not self.n_components:
            return white
        signal, nugget = values["signal_variance"], self.kernel.nugget_at(values)
        # Without a floor under the nugget, a smooth K has no Cholesky factor in this precision.
        floor = 10 * len(sites) * jnp.finfo(white.dtype).eps * signal
        covariance = self._covariance(values, sites, signal, jnp.maximum(nugget, floor))
        return jnp.linalg.cholesky(covariance) @ white

    def likelihood(self, signal: Any, values: Mapping[str, Any], sites: Sites) -> Any:
        if not self.smooth_noise:
            return super().likelihood(signal, values, sites)
        variances = values["smooth_noise_variance"], values["noise_variance"]
        return dist.MultivariateNormal(
            signal, self._covariance(values, sites, *variances)
        ).to_event(1)

    def draw_loadings(
        self, values: Mapping[str, float], sites: Sites, rng: np.random.Generator
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        shape = (self.n_components, len(sites))
        if not self.n_components:
            return np.zeros(shape), {}
        solver = solver_for(self.kernel.correlation(values, sites.names), sites)
        return solver.draw_sum(
            rng, values["signal_variance"], self.kernel.nugget_at(values), shape
        ), {}

    def noise_solver(self, values: Mapping[str, float], sites: Sites) -> Solver | None:
        if not self.smooth_noise:
            return None
        return solver_for(self.kernel.correlation(values, sites.names), sites)

    @property
    def has_white_noise(self) -> bool:
        return not self.smooth_noise

    def problem(self, observations: Observations) -> Problem:
        kernel = self.kernel if self.n_components or self.smooth_noise else Independent()
        parameters = priors.Parameters.of(self.hyperparameters())
        return Problem(observations, self.n_components, kernel, parameters)

    def targets(self, observations: Observations, progress: Progress) -> Targets:
        return collapsed_targets(self.problem(observations), progress)
