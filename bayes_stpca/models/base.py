"""What the three models share: X = 1μᵀ + VWᵀ + noise, with standard normal scores V."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from bayes_stpca._errors import InputError, require_choice, require_count
from bayes_stpca._runtime import Progress, numerics
from bayes_stpca.data.anomalies import anomalies
from bayes_stpca.data.features import Sites, labelled
from bayes_stpca.data.observations import Observations
from bayes_stpca.models import priors
from bayes_stpca.models.specification import Specification
from bayes_stpca.models.target import Targets
from bayes_stpca.solvers.base import Solver

MAX_SAMPLES = 20_000
MAX_SMALLER_SIDE = 1500


@dataclass(frozen=True, eq=False, repr=False)
class Model(Specification, ABC):
    """A prior on the loadings. A subclass gives its generative form and its `Target`."""

    n_components: int
    _: KW_ONLY
    noise_variance: priors.Hyperparameter | str = None
    center: bool = True
    scale: str | None = None

    # Whether the prior is invariant to all rotations of the components, or only to signs and order.
    rotates: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self._set("n_components", require_count("n_components", self.n_components, minimum=0))
        require_choice("center", self.center, (True, False))
        if not (isinstance(self.noise_variance, str) and self.noise_variance == priors.JEFFREYS):
            self._set("noise_variance", priors.checked("noise_variance", self.noise_variance))

    def numpyro_model(self, data: Any, *, locations: Any = None) -> Callable[..., None]:
        """The plain generative NumPyro function, for `Predictive`, `MCMC` or an extension.

        The function has zero mean, and generates the n rows whose density is the evidence: the
        N − 1 orthonormal contrasts of the scaled data, or the samples if `center` is False. Its
        sites are the free hyper-parameters, `loadings` (d, k), `scores` (n, k) and `X` (n, d).
        Called with no argument it conditions on the data; `X=None` leaves `X` to be drawn.
        It computes in the caller's JAX precision, and float32 is often too little.
        """
        with numerics():
            model, observations = self.prepare(data, locations, fitting=False)
            hyperparameters = model.hyperparameters()
            for name, prior in hyperparameters.items():
                priors.require_proper(name, prior, "The model is not generative")
            sample_loadings = model.loading_sampler(observations.sites)
        n, k = len(observations.rows), self.n_components

        def generative(X: Any = observations.rows) -> None:
            values = {
                name: numpyro.sample(name, prior) if priors.is_free(prior) else prior
                for name, prior in hyperparameters.items()
            }
            loadings = numpyro.deterministic("loadings", sample_loadings(values))
            scores = numpyro.sample("scores", dist.Normal().expand([n, k]).to_event(2))
            likelihood = model.likelihood(scores @ loadings.T, values, observations.sites)
            numpyro.sample("X", likelihood, obs=X)

        return generative

    def prepare(
        self, data: Any, locations: Any = None, *, fitting: bool = True
    ) -> tuple["Model", Observations]:
        """Check the data against this model, and resolve its default priors."""
        observations = self.observe(data, locations)
        if fitting:
            self.check_fits(observations)
        return self.resolve(observations), observations

    def observe(self, data: Any, locations: Any = None) -> Observations:
        return Observations.of(labelled(data, locations), center=self.center, scale=self.scale)

    def check_size(self, observations: Observations) -> None:
        (n, d), k = observations.rows.shape, self.n_components
        if k >= min(n, d):
            raise InputError(
                f"{k} components are too many for {len(observations.data)} samples of {d} "
                f"features: use at most {min(n, d) - 1}."
            )
        if n > MAX_SAMPLES or min(n, d) > MAX_SMALLER_SIDE:
            raise InputError(
                f"{len(observations.data):,} samples of {d:,} features are past the limit of "
                f"{MAX_SAMPLES:,} samples, or {MAX_SMALLER_SIDE:,} if there are more features than "
                "that: fit a subset of the samples, or bin the features."
            )

    def check_fits(self, observations: Observations) -> None:
        self.check_size(observations)
        spectrum, k = observations.spectrum, self.n_components
        if priors.is_free(self.noise_variance) and spectrum[k:].sum() < 1e-13 * spectrum.sum():
            for cause in anomalies(observations):
                raise InputError(cause)
            raise InputError(
                f"{k} components explain the data exactly, so the noise variance would be zero: "
                "use fewer, or drop duplicated samples."
            )

    def refuse_jeffreys(self) -> None:
        if isinstance(self.noise_variance, str):
            raise InputError(
                "noise_variance='jeffreys' is improper, so there is no exact evidence, and it "
                "serves only the thesis's own approximations (variant='block'): give it a number "
                "or a proper prior, or leave it to the default."
            )

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def resolve(self, observations: Observations) -> "Model":
        """This model with every default prior filled in."""
        noise = priors.or_log_normal(self.noise_variance, observations.variance / 5, 2.0)
        return self._replace(noise_variance=noise)

    def hyperparameters(self) -> dict[str, Any]:
        """Those that the density depends on, by their flat names."""
        return {"noise_variance": self.noise_variance}

    def describe(self) -> list[str]:
        """A line on each hyper-parameter."""
        return [f"{name} {priors.describe(p)}" for name, p in self.hyperparameters().items()]

    def with_values(self, values: Mapping[str, Any]) -> "Model":
        """This model with some flat hyper-parameters replaced by numbers or priors."""
        return self._replace(**{k: v for k, v in values.items() if k in self.__dataclass_fields__})

    def loading_sampler(self, sites: Sites) -> Callable[[Mapping[str, Any]], Any]:
        """`_loadings` for these sites. It is called outside any trace, so it may tabulate."""
        return partial(self._loadings, sites=sites)

    def likelihood(self, signal: Any, values: Mapping[str, Any], sites: Sites) -> Any:
        return dist.Normal(signal, jnp.sqrt(values["noise_variance"])).to_event(2)

    def noise_solver(self, values: Mapping[str, float], sites: Sites) -> Solver | None:
        """The correlation of the noise's smooth part, if it has one."""
        return None

    @property
    def by_feature(self) -> tuple[str, ...]:
        """The probabilities by feature that come with each draw."""
        return ()

    @property
    def has_white_noise(self) -> bool:
        return True

    def comparable(
        self, models: Mapping[Any, "Model"], observations: Observations
    ) -> tuple[dict[Any, "Model"], str]:
        """Those unresolved `models` that must change to be compared fairly with this, and how."""
        return {}, ""

    def cautions(self) -> list[str]:
        """Sentences on settings that are allowed, but unwise."""
        return []

    def sampled_size(self, n: int, d: int) -> int:
        """About how many numbers the sampler draws at a time."""
        return min(n, d + self.n_components) * self.n_components

    @abstractmethod
    def _loadings(self, values: Mapping[str, Any], sites: Sites) -> Any:
        """The NumPyro statements that generate (d, k) loadings."""

    @abstractmethod
    def draw_loadings(
        self, values: Mapping[str, float], sites: Sites, rng: np.random.Generator
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """(k, d) loadings from the same prior at any size, and further truths by feature."""

    @abstractmethod
    def targets(self, observations: Observations, progress: Progress) -> Targets:
        """The posterior in fast coordinates."""


def require_model(model: Any) -> Model:
    """Refuse what is not a model, as happens when the arguments are swapped."""
    if not isinstance(model, Model):
        raise InputError(f"A model such as StPCA(3) is needed here, not {type(model).__name__}.")
    return model
