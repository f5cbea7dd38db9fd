"""The exact posterior."""

import math
import time
from dataclasses import asdict
from typing import Any

from bayes_stpca._progress import Progress
from bayes_stpca._runtime import generator, numerics
from bayes_stpca.data.observations import Observations
from bayes_stpca.inference.gibbs import sampler as gibbs
from bayes_stpca.inference.gibbs.cost import takes_over_gaps
from bayes_stpca.inference.memory import fits_in_memory, require_memory, require_warmup_memory
from bayes_stpca.inference.mode import centre_of
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.inference.sampling.mixture import Mixture
from bayes_stpca.inference.sampling.sampler import DRAWS, WARMUP, Settings
from bayes_stpca.models.base import Model
from bayes_stpca.results import layout
from bayes_stpca.results.fit import Fit
from bayes_stpca.targets.base import QUICK_COST, TABLE_TOLERANCE

_MAX_EXTENSION = 4
_HANDED_OVER = (
    "NUTS cannot integrate these missing or censored cells out, so nuts handed the fit to gibbs, "
    "the blocked sampler, which redraws them in every sweep and is exact too."
)


def nuts(
    model: Model,
    data: Any,
    *,
    locations: Any = None,
    chains: int = 4,
    warmup: int | None = None,
    draws: int | None = None,
    target_accept: float | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Fit:
    """Sample the exact posterior with NumPyro's NUTS.

    StPCA on censored cells, and on most large data with missing ones, is handed to `gibbs`. The
    fit's `method` and a note then say so.

    Parameters
    ----------
    model
        `StPCA`, `SpStPCA` or `GsPPCA`.
    data
        A DataArray, a DataFrame or an array, with the samples first. NaN marks a missing cell, and
        a feature that is NaN in every sample is left out.
    locations
        The features' (d, q) locations, if the data do not carry them.
    chains
        The number of chains. They run on threads.
    warmup
        The number of warm-up iterations in each chain. It is 200 by default, which is enough
        because the chains start from the mode and its curvature.
    draws
        The number of draws in each chain. By default it is 1,000, and is doubled up to twice while
        R-hat or the effective sample size is all that falls short.
    target_accept
        The acceptance rate that the step size is tuned for. By default it is 0.85, or 0.7 for
        SpStPCA with over 5,000 loadings. It is raised to 0.95 and then 0.99 while too many draws
        diverge.
    seed
        The same seed gives the same result.
    progress
        Whether to show a progress bar.

    Returns
    -------
    A `Fit`. Print it for the verdict.

    Raises
    ------
    InputError
        If the data do not suit the model, or the fit would pass a limit on its size.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> data = np.random.default_rng(0).normal(size=(12, 30))
    >>> fit = bs.nuts(bs.StPCA(0), data, progress=False)
    >>> fit.reliable
    True
    """
    settings = Settings.checked(chains, warmup, draws, target_accept, seed)
    with numerics(), Progress(progress) as bar:
        return sample(Posterior.of(model, data, locations), settings, bar)


def sample(
    posterior: Posterior,
    settings: Settings,
    progress: Progress,
    *,
    length: int | None = None,
    with_estimate: bool = True,
    max_cost: float | None = None,
) -> Fit:
    """`nuts` on a posterior. `length` is the number of draws to start from.

    With `max_cost` it never hands over, and integrates missing cells out up to that cost.
    """
    if max_cost is None and takes_over_gaps(posterior.model, posterior.observations):
        settings = settings._replace(target_accept=None)
        return gibbs.sample(posterior, settings, progress, length=length, notes=(_HANDED_OVER,))
    began = time.perf_counter()
    rng = generator(settings.seed, "nuts")
    require_feasible(posterior.model, posterior.observations, settings)
    posterior = posterior.within(QUICK_COST if max_cost is None else max_cost, progress)
    model = posterior.model
    observations = posterior.observations
    (_, names, unfound) = posterior.targets(progress)
    modes = posterior.modes(progress)
    mixture = Mixture(modes, settings, settings.draws or length or DRAWS, rng, progress)
    while True:
        shape = mixture.shape
        heaviest = mixture.runs[0]
        may_extend = settings.draws is None and shape[1] < _MAX_EXTENSION * DRAWS
        may_extend = may_extend and fits_in_memory(model, observations, 2 * math.prod(shape))
        may_extend = may_extend and heaviest.table_error < TABLE_TOLERANCE and not unfound
        if not (may_extend and heaviest.mixing().needs_more_draws):
            weights, evidence = mixture.weigh(names)
            runs, jobs, statistics = mixture.draw(weights)
            target, mode, _, _ = modes[weights.values.argmax()]
            centre = centre_of(target, mode.point)
            estimate = target.estimate(centre) if with_estimate else centre
            problems = dict.fromkeys(problem for run in runs for problem in run.problems)
            fit = posterior.fit(
                posterior.collect(centre, estimate, jobs, shape, rng, progress)
                | {"sample_stats": layout.by_draw(statistics)},
                method="nuts",
                settings={k: v for k, v in settings._asdict().items() if v is not None},
                problems=[*unfound, *weights.problems, *problems],
                notes=weights.notes,
                table_error=max(run.table_error for run in runs),
                **({"evidence_of_modes": asdict(evidence)} if evidence else {}),
            )
            if not (may_extend and (weights.problems or fit.verdict().needs_more_draws)):
                break
        mixture.extend()
    fit.idata.attrs["seconds"] = time.perf_counter() - began
    return fit


def require_feasible(model: Model, observations: Observations, settings: Settings) -> None:
    """Refuse at once what could not be finished."""
    if observations.is_censored:
        gibbs.require_feasible(model, observations, settings)
    require_memory(model, observations, settings.chains * (settings.draws or DRAWS))
    require_warmup_memory(model, observations, settings.chains, settings.warmup or WARMUP)
