"""gsPPCA's definition."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from bayes_stpca._fork import require_jax
from bayes_stpca._runtime import Progress
from bayes_stpca.data.features import Sites
from bayes_stpca.data.observations import Observations
from bayes_stpca.models import priors
from bayes_stpca.models.base import Model
from bayes_stpca.models.gsppca.target import mixture_targets
from bayes_stpca.models.stpca.model import StPCA
from bayes_stpca.models.target import Targets


@dataclass(frozen=True, eq=False, repr=False)
class GsPPCA(Model):
    """Globally sparse PPCA: a feature is in all the components or in none.

    Parameters
    ----------
    n_components, noise_variance, center, scale
        As for `StPCA`. Scaling by feature hides the variance that selection goes by.
    loading_variance
        Of each loading of an included feature.
    inclusion_rate
        The prior probability that a feature is included; uniform by default.
    """

    _: KW_ONLY
    loading_variance: priors.Hyperparameter = None
    inclusion_rate: priors.Hyperparameter = None

    @property
    def by_feature(self) -> tuple[str, ...]:
        return ("inclusion_probability",) if self.n_components else ()

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("loading_variance", priors.checked("loading_variance", self.loading_variance))
        rate = priors.checked("inclusion_rate", self.inclusion_rate, high=1.0, closed=True)
        self._set("inclusion_rate", rate)

    def resolve(self, observations: Observations) -> Model:
        require_jax()
        uniform = dist.Beta(1.0, 1.0, validate_args=False)
        return (
            super()
            .resolve(observations)
            ._replace(
                loading_variance=priors.or_log_normal(
                    self.loading_variance, observations.variance, 1.5
                ),
                inclusion_rate=uniform if self.inclusion_rate is None else self.inclusion_rate,
            )
        )

    def hyperparameters(self) -> dict[str, Any]:
        own = {"loading_variance": self.loading_variance, "inclusion_rate": self.inclusion_rate}
        return super().hyperparameters() | (own if self.n_components else {})

    def cautions(self) -> list[str]:
        if self.scale != "feature":
            return []
        return [
            "scale='feature' gives every feature the same variance, which defeats gsPPCA's "
            "selection: use scale='pareto' or none."
        ]

    def _loadings(self, values: Mapping[str, Any], sites: Sites) -> Any:
        shape = (len(sites), self.n_components)
        white = numpyro.sample("white_loadings", dist.Normal().expand(shape).to_event(2))
        if not self.n_components:
            return white
        with numpyro.plate("features", len(sites)):
            included = numpyro.sample("included", dist.Bernoulli(values["inclusion_rate"]))
        return jnp.sqrt(values["loading_variance"]) * included[..., None] * white

    def draw_loadings(
        self, values: Mapping[str, float], sites: Sites, rng: np.random.Generator
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        included = rng.random(len(sites)) < values.get("inclusion_rate", 0.0)
        white = rng.standard_normal((self.n_components, len(sites)))
        return np.sqrt(values.get("loading_variance", 0.0)) * included * white, {
            "included": included
        }

    def targets(self, observations: Observations, progress: Progress) -> Targets:
        if not self.n_components:
            return StPCA(0, noise_variance=self.noise_variance).targets(observations, progress)
        progress.stage("Searching for modes")
        parameters = priors.Parameters.of(self.hyperparameters())
        return mixture_targets(observations.rows, self.n_components, parameters)
