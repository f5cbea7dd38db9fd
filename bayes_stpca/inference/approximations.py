"""The built-in approximations of a model, by the names that the command line takes."""

from collections.abc import Callable
from functools import partial

from bayes_stpca._runtime import Progress
from bayes_stpca.inference.approximate import laplace, variational
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.models.base import Model
from bayes_stpca.published.variants import variants
from bayes_stpca.results.fit import Fit

Method = Callable[[Posterior, int, int, Progress], Fit]  # The ints are the draws and the seed.


def methods(model: Model) -> dict[str, Method]:
    """The Laplace variants, the variational methods, and the correction of each with a density."""
    found: dict[str, Method] = {}
    for name, published in variants(model).items():
        found[name] = partial(_run, laplace.approximate, name, False)
        if not published:
            found[f"{name}-corrected"] = partial(_run, laplace.approximate, name, True)
    for name in variational.FAMILIES:
        found[name] = partial(_run, variational.approximate, name, False)
        found[f"{name}-corrected"] = partial(_run, variational.approximate, name, True)
    return found


def _run(
    approximate: Callable[..., Fit],
    name: str,
    corrected: bool,
    posterior: Posterior,
    draws: int,
    seed: int,
    progress: Progress,
) -> Fit:
    return approximate(posterior, name, draws, seed, progress, corrected=corrected)
