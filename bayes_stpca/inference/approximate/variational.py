"""Variational approximations of the collapsed posterior."""

import math
import time
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from bayes_stpca._errors import InputError, require_choice, require_count
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import generator, numerics
from bayes_stpca.inference.approximate.importance import Importance
from bayes_stpca.inference.geometry import precondition
from bayes_stpca.inference.memory import require_memory
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.inference.review import reviewed
from bayes_stpca.inference.whitening import WhiteDensity
from bayes_stpca.models.base import Model
from bayes_stpca.results.fit import Fit

DRAWS = 1000
_SHORTFALL = 0.1  # Nats.


class Family(NamedTuple):
    """A variational method."""

    function: str  # In `gaussians`, which is imported late because BlackJAX starts JAX.
    max_size: float = math.inf  # Coordinates.
    max_steps: int = 10**6


FAMILIES = {
    "meanfield": Family("meanfield"),
    "fullrank": Family("fullrank", max_size=1500),
    "pathfinder": Family("best_path", max_size=20_000, max_steps=1000),  # It keeps every step.
}


class _Attempt(NamedTuple):
    whitening: WhiteDensity
    points: np.ndarray
    log_terms: np.ndarray
    log_ratios: np.ndarray
    problems: list[str]
    table_error: float

    @property
    def bound(self) -> float:
        """The evidence lower bound, or ELBO."""
        return float(self.log_ratios.mean())

    @property
    def importance(self) -> Importance:
        return self.whitening.importance(self.log_ratios)


def variational(
    model: Model,
    data: Any,
    *,
    locations: Any = None,
    method: str = "meanfield",
    corrected: bool = False,
    draws: int = DRAWS,
    steps: int | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Fit:
    """Approximate the posterior by the Gaussian that one of BlackJAX's variational methods finds.

    The Gaussian is in the coordinates of `posterior`, where the loadings are integrated out and the
    curvature at the mode is already removed. It is therefore much closer than the same method would
    be on `numpyro_model`.

    Parameters
    ----------
    model, data, locations, seed, progress
        As for `nuts`.
    method
        "meanfield", "fullrank" or "pathfinder".
    corrected
        Resample the draws by Pareto-smoothed importance sampling, and estimate the evidence so.
    draws
        From the Gaussian.
    steps
        The most that the optimiser may take: by default 6,000, or 100 for each of Pathfinder's
        four paths.

    Returns
    -------
    A `Fit` with one chain. It is reliable if the optimiser converged and `pareto_k` is at most 0.7.
    Unless it is corrected, its `evidence` is the lower bound that was maximised.

    Raises
    ------
    InputError
        If an option is not valid, or the posterior has too many dimensions for the method.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> data = np.random.default_rng(0).normal(size=(12, 30))
    >>> fit = bs.variational(bs.StPCA(0), data, corrected=True, progress=False)
    >>> fit.method
    'variational (meanfield), corrected'
    """
    require_choice("method", method, tuple(FAMILIES))
    require_choice("corrected", corrected, (True, False))
    draws = require_count("draws", draws)
    seed = require_count("seed", seed, minimum=0)
    if steps is not None and (steps := require_count("steps", steps)) > FAMILIES[method].max_steps:
        raise InputError(
            f"{method!r} takes at most {FAMILIES[method].max_steps:,} steps, not {steps:,}."
        )
    with numerics(), Progress(progress) as bar:
        posterior = Posterior.of(model, data, locations)
        return approximate(posterior, method, draws, seed, bar, corrected=corrected, steps=steps)


def approximate(
    posterior: Posterior,
    method: str,
    draws: int,
    seed: int,
    progress: Progress,
    *,
    corrected: bool = False,
    steps: int | None = None,
) -> Fit:
    """`variational` on a posterior."""
    began = time.perf_counter()
    rng = generator(seed, "variational")
    model = posterior.model
    observations = posterior.observations
    family = FAMILIES[method]
    require_memory(model, observations, 2 * draws)
    if (size := model.sampled_size(*observations.rows.shape)) > family.max_size:
        raise InputError(
            f"This posterior has about {size:,} dimensions, and {method!r} serves at most "
            f"{family.max_size:,}: use 'meanfield', or bin the data."
        )
    attempts = [
        _attempt(whitening, family, draws, steps, rng, progress)
        for whitening in _charts(posterior, progress)
    ]
    best = max(attempts, key=lambda attempt: attempt.bound)
    importance = best.importance
    problems = best.problems
    # Missed mass lowers an estimate and may leave k-hat low, so a second chart is a second opinion.
    free = attempts[0].importance
    if best is not attempts[0] or any(_falls_short(free, a.importance) for a in attempts[1:]):
        problems.append(
            "A component cannot be told from the next direction in the data, so the Gaussian may "
            "miss part of the posterior without a high k-hat: use nuts, or another number of "
            "components."
        )
    taken = importance.resample(rng) if corrected else slice(None)
    settings: dict[str, object] = {"method": method, "draws": draws, "seed": seed}
    settings |= {name: v for name, v in (("corrected", corrected), ("steps", steps)) if v}
    name = f"variational ({method})"
    attrs = {
        "method": f"{name}, corrected" if corrected else name,
        "function": "variational",
        "settings": settings,
        "problems": problems + importance.problems(corrected=corrected),
        "table_error": best.table_error,
        "log_evidence": best.bound,
        **importance.attributes(with_evidence=corrected),
    }
    if not corrected:
        attrs["stray_draws"] = importance.stray_draws
    jobs = best.whitening.jobs(best.points[taken], best.log_terms[:, taken], rng)
    fit = posterior.complete(jobs, (1, draws), rng, progress, attrs)
    fit.idata.attrs["seconds"] = time.perf_counter() - began
    return fit


def _falls_short(estimate: Importance, other: Importance) -> bool:
    gap = other.log_evidence - estimate.log_evidence
    return gap > _SHORTFALL + 3 * math.hypot(estimate.error, other.error)


def _charts(posterior: Posterior, progress: Progress) -> list[WhiteDensity]:
    """The coordinates worth trying, the sampler's first. Both bound the same evidence.

    A weak component is left free to turn and flip. If it is nearly strong, that makes a ring or two
    peaks, of which a Gaussian covers only a part; anchored, it has one peak with heavy tails.
    """
    modes = posterior.modes(progress)
    anchored = [mode.target.anchored() if mode.target.weak else mode.target for mode in modes]
    if all(target is mode.target for target, mode in zip(anchored, modes, strict=True)):
        return [WhiteDensity(modes)]
    return [WhiteDensity(modes), WhiteDensity([precondition(t, 0.2, progress) for t in anchored])]


def _attempt(
    whitening: WhiteDensity,
    family: Family,
    draws: int,
    steps: int | None,
    rng: np.random.Generator,
    progress: Progress,
) -> _Attempt:
    """Fit and draw, afresh if the table turns out not to serve the draws."""
    from bayes_stpca.inference.approximate import gaussians

    samples: list[gaussians.Sample] = []

    def fitted_points(whitening: WhiteDensity) -> np.ndarray:
        progress.stage("Fitting the approximation")
        fit = getattr(gaussians, family.function)
        samples.append(fit(whitening.terms, whitening.start, draws, steps, rng))
        return samples[-1].points

    whitening, points, table_error, doubts = reviewed(whitening, fitted_points, progress)
    _, log_proposal, problems = samples[-1]
    log_terms = whitening.log_terms(points)
    log_ratios = scipy.special.logsumexp(log_terms, axis=0) - log_proposal
    return _Attempt(whitening, points, log_terms, log_ratios, [*problems, *doubts], table_error)
