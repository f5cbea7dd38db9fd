"""The methods that a user can name, for the callers that run many fits."""

from typing import NamedTuple

from bayes_stpca._runtime import Progress
from bayes_stpca.inference.approximate import laplace
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.inference.sampling import nuts
from bayes_stpca.inference.sampling.sampler import Settings
from bayes_stpca.models.base import Model
from bayes_stpca.results.fit import Fit
from bayes_stpca.targets.base import MAX_COST, QUICK_COST

_FIRST_DRAWS = 500  # A brief fit is extended where these are too few to be reliable.


class Nuts(NamedTuple):
    max_cost: float = QUICK_COST  # Of missing cells; beyond it the kernel's shape is held.

    def check(self, model: Model) -> None:
        """It serves every model."""

    def fit(self, posterior: Posterior, settings: Settings, progress: Progress) -> Fit:
        return nuts.sample(posterior, settings, progress)

    def fit_briefly(self, posterior: Posterior, settings: Settings, draws: int) -> Fit:
        """Enough to thin to so many nearly independent draws."""
        length = max(_FIRST_DRAWS, draws)
        return nuts.sample(posterior, settings, Progress(False), length=length, with_estimate=False)


class Laplace(NamedTuple):
    variant: str | None = None  # The model's default.
    max_cost: float = MAX_COST

    def check(self, model: Model) -> None:
        """Refuse a model that lacks the variant."""
        laplace.resolve_variant(model, self.variant)

    def fit(self, posterior: Posterior, settings: Settings, progress: Progress) -> Fit:
        variant = laplace.resolve_variant(posterior.model, self.variant)
        draws = settings.draws or laplace.DRAWS
        return laplace.approximate(posterior, variant, draws, settings.seed, progress)

    def fit_briefly(self, posterior: Posterior, settings: Settings, draws: int) -> Fit:
        """So many draws, which are independent."""
        return self.fit(posterior, settings._replace(draws=draws), Progress(False))


Method = Nuts | Laplace
# Those whose evidences can rank any models.
COMPARING: dict[str, Method] = {"nuts": Nuts(), "laplace": Laplace()}
METHODS: dict[str, Method] = {**COMPARING, "block": Laplace("block")}
