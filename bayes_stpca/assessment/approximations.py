"""Fitting a model's approximations beside its exact fit."""

from collections.abc import Iterable
from functools import partial

from bayes_stpca._progress import Progress
from bayes_stpca._runtime import numerics
from bayes_stpca.assessment.assess import seed_of
from bayes_stpca.assessment.steps import Steps
from bayes_stpca.inference.methods import approximations
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.inference.sampling.sampler import Settings
from bayes_stpca.published.variants import variants
from bayes_stpca.results.fit import Fit


def default_approximations(fit: Fit) -> list[str]:
    """The Laplace variants of the fit's model. The published ones take no gaps."""
    known = variants(fit.model).items()
    return [name for name, published in known if not (published and fit.observations.has_gaps)]


def approximate(fit: Fit, names: Iterable[str], steps: Steps, *, progress: bool) -> dict[str, Fit]:
    """Those of the named approximations that the model has and that succeed, with its seed."""
    available = approximations(fit.model)  # A scan that ends at no components leaves fewer.
    settings = Settings(seed=seed_of(fit))
    fits = {}
    with numerics(), Progress(progress) as bar:
        for name in filter(available.__contains__, names):
            step = f"laplace ({name})" if name in variants(fit.model) else name
            bar.prefix = f"{step.capitalize()}: "
            work = partial(available[name].fit, Posterior.behind(fit), settings, bar)
            if approximation := steps.attempt(step, work):
                fits[name] = approximation
    return fits
