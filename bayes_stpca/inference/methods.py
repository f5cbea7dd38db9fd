"""The one table of the methods that a user can name, and the choice between the exact samplers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from bayes_stpca._errors import InputError
from bayes_stpca._progress import Progress
from bayes_stpca.data.observations import Observations
from bayes_stpca.inference.approximate import laplace, variational
from bayes_stpca.inference.gibbs import cost, limits
from bayes_stpca.inference.gibbs import sampler as gibbs
from bayes_stpca.inference.memory import require_memory
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.inference.sampling import nuts
from bayes_stpca.inference.sampling.sampler import Settings
from bayes_stpca.models.base import Model
from bayes_stpca.published.variants import variants
from bayes_stpca.results.fit import Fit
from bayes_stpca.targets.base import MAX_COST, QUICK_COST

_FIRST_DRAWS = 500  # A brief fit is extended where these are too few to be reliable.


class Method(ABC):
    """A way from a posterior to a fit."""

    is_exact = False  # Whether its draws are the posterior's own.
    max_cost = MAX_COST  # The most that integrating the missing cells out may add to a density.

    def check(self, model: Model) -> None:  # noqa: B027
        """Refuse a model that the method serves on no data."""

    def require_feasible(
        self, model: Model, observations: Observations, settings: Settings
    ) -> None:
        """Refuse at once a fit of this resolved model that could not be finished."""
        self.check(model)
        require_memory(model, observations, settings.draws or laplace.DRAWS)

    @abstractmethod
    def fit(self, posterior: Posterior, settings: Settings, progress: Progress) -> Fit:
        """The fit. An approximation reads only the settings' draws and seed."""

    def fit_briefly(self, posterior: Posterior, settings: Settings, draws: int) -> Fit:
        """A fit that can be thinned to so many nearly independent draws."""
        return self.fit(posterior, settings._replace(draws=draws), Progress(False))


class Nuts(Method):
    """The No-U-Turn sampler, which serves every model."""

    is_exact = True
    max_cost = QUICK_COST

    def require_feasible(
        self, model: Model, observations: Observations, settings: Settings
    ) -> None:
        nuts.require_feasible(model, observations, settings)

    def fit(self, posterior: Posterior, settings: Settings, progress: Progress) -> Fit:
        return nuts.sample(posterior, settings, progress)

    def fit_briefly(self, posterior: Posterior, settings: Settings, draws: int) -> Fit:
        length = max(_FIRST_DRAWS, draws)
        return nuts.sample(posterior, settings, Progress(False), length=length, with_estimate=False)


class Gibbs(Method):
    """The blocked sampler, which serves StPCA."""

    is_exact = True

    def check(self, model: Model) -> None:
        limits.require_model(model)

    def require_feasible(
        self, model: Model, observations: Observations, settings: Settings
    ) -> None:
        if settings.target_accept:
            raise InputError("gibbs has no target_accept: leave it out, or use nuts.")
        gibbs.require_feasible(model, observations, settings)

    def fit(self, posterior: Posterior, settings: Settings, progress: Progress) -> Fit:
        self.require_feasible(posterior.model, posterior.observations, settings)
        return gibbs.sample(posterior, settings, progress)

    def fit_briefly(self, posterior: Posterior, settings: Settings, draws: int) -> Fit:
        return gibbs.sample(posterior, settings, Progress(False), length=max(_FIRST_DRAWS, draws))


@dataclass(frozen=True)
class Laplace(Method):
    """A Gaussian at each mode, or one of the published variants."""

    variant: str | None = None  # None is the model's default.
    corrected: bool = False

    def check(self, model: Model) -> None:
        laplace.resolve_variant(model, self.variant)

    def fit(self, posterior: Posterior, settings: Settings, progress: Progress) -> Fit:
        variant = laplace.resolve_variant(posterior.model, self.variant)
        draws = settings.draws or laplace.DRAWS
        return laplace.approximate(
            posterior, variant, draws, settings.seed, progress, corrected=self.corrected
        )


@dataclass(frozen=True)
class Variational(Method):
    """The Gaussian of one family that is nearest to the posterior."""

    family: str
    corrected: bool = False

    def fit(self, posterior: Posterior, settings: Settings, progress: Progress) -> Fit:
        draws = settings.draws or laplace.DRAWS
        return variational.approximate(
            posterior, self.family, draws, settings.seed, progress, corrected=self.corrected
        )


SAMPLERS: dict[str, Method] = {"nuts": Nuts(), "gibbs": Gibbs()}
# Those whose evidences can rank any models.
COMPARING: dict[str, Method] = {**SAMPLERS, "laplace": Laplace()}
METHODS: dict[str, Method] = {**COMPARING, "block": Laplace("block")}


def approximations(model: Model) -> dict[str, Method]:
    """A model's Laplace variants and variational families, and each one's correction if any."""
    by_name: dict[str, Method] = {}
    for variant, published in variants(model).items():
        by_name[variant] = Laplace(variant)
        if not published:  # A published variant has no density to correct.
            by_name[f"{variant}-corrected"] = Laplace(variant, corrected=True)
    for family in variational.FAMILIES:
        by_name[family] = Variational(family)
        by_name[f"{family}-corrected"] = Variational(family, corrected=True)
    return by_name


def quicker_sampler(model: Model, observations: Observations) -> str:
    """The name of the exact sampler that should fit this resolved model sooner."""
    return "gibbs" if cost.is_quicker(model, observations) else "nuts"
