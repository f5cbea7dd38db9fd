"""gsPPCA's definition."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from bayes_stpca._arrays import Array
from bayes_stpca._fork import require_jax
from bayes_stpca.data.features import Features
from bayes_stpca.data.observations import Observations
from bayes_stpca.models import priors
from bayes_stpca.models.base import Model
from bayes_stpca.models.parts import FEATURES, LoadingPrior, Values, Variable

INCLUSION = Variable("inclusion_probability", (FEATURES,))


@dataclass(frozen=True)
class SpikeAndSlab(LoadingPrior):
    """A feature's loadings are all zero, or else independent normals."""

    k: int
    variance: priors.Prior
    rate: priors.Prior

    def variables(self) -> list[Variable]:
        scalars = {"loading_variance": self.variance, "inclusion_rate": self.rate}
        return [*(Variable.scalar(*item) for item in scalars.items()), INCLUSION] if self.k else []

    def defaults(self, observations: Observations) -> dict[str, object]:
        if (rate := self.rate) is None:
            require_jax()  # A Beta holds JAX arrays.
            rate = dist.Beta(1.0, 1.0, validate_args=False)
        return {
            "loading_variance": priors.or_log_normal(self.variance, observations.variance, 1.5),
            "inclusion_rate": rate,
        }

    def statements(self, features: Features) -> Callable[[Values], Array]:
        def generate(values: Values) -> Array:
            shape = (len(features.sites), self.k)
            white = numpyro.sample("white_loadings", dist.Normal().expand(shape).to_event(2))
            if not self.k:
                return white
            with numpyro.plate("features", shape[0]):
                included = numpyro.sample("included", dist.Bernoulli(values["inclusion_rate"]))
            return jnp.sqrt(values["loading_variance"]) * included[..., None] * white

        return generate

    def draw(self, values: Values, features: Features, rng: np.random.Generator) -> np.ndarray:
        included = rng.random(len(features.sites)) < values.get("inclusion_rate", 0.0)
        white = rng.standard_normal((self.k, len(included)))
        return np.sqrt(values.get("loading_variance", 0.0)) * included * white

    def sites(
        self, values: Values, loadings: np.ndarray, features: Features, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        if not self.k:
            return {"white_loadings": loadings}
        included = loadings.any(-1)
        white = rng.standard_normal(loadings.shape)
        white[included] = (loadings / np.sqrt(values["loading_variance"])[:, None, None])[included]
        return {"white_loadings": white, "included": included.astype(int)}

    def truths(self, loadings: np.ndarray) -> dict[str, np.ndarray]:
        return {"included": np.asarray(loadings.any(0))}


@dataclass(frozen=True, eq=False, repr=False)
class GsPPCA(Model):
    """Globally sparse PPCA: a feature is in all the components or in none.

    Parameters
    ----------
    n_components, noise_variance, center, scale, transformation, knee
        As for `StPCA`. Scaling by feature hides the variance that selection goes by.
    unequal_components, robust, noise_spread, effects, effect_variance, drift, drift_length, adjust
        As for `StPCA`.
    by
        It is refused, as selection compares all the features on one scale.
    loading_variance
        The variance of each loading of an included feature.
    inclusion_rate
        The prior probability that a feature is included; uniform by default.

    Raises
    ------
    InputError
        If an argument is not valid, or has no effect without another.

    Examples
    --------
    >>> from bayes_stpca import GsPPCA
    >>> GsPPCA(2, inclusion_rate=0.1)
    GsPPCA(n_components=2, center=True, inclusion_rate=0.1)
    """

    _: KW_ONLY
    loading_variance: priors.Prior = None
    inclusion_rate: priors.Prior = None

    _lacks: ClassVar[tuple[str, ...]] = ("by",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_prior("loading_variance")
        rate = priors.checked("inclusion_rate", self.inclusion_rate, high=1.0, closed=True)
        self._set("inclusion_rate", rate)

    @property
    def loading_prior(self) -> SpikeAndSlab:
        return SpikeAndSlab(self.n_components, self.loading_variance, self.inclusion_rate)

    def cautions(self) -> list[str]:
        if self.scale != "feature":
            return []
        return [
            "scale='feature' gives every feature the same variance, which defeats gsPPCA's "
            "selection: use scale='pareto' or none."
        ]
