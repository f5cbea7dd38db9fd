"""The exact posterior of StPCA, by blocks."""

import math
import time
from typing import Any

import numpy as np

from bayes_stpca._progress import Progress
from bayes_stpca._runtime import generator, numerics
from bayes_stpca.data.observations import Observations
from bayes_stpca.inference.gibbs import cost, limits, starts
from bayes_stpca.inference.gibbs.chain import Shared
from bayes_stpca.inference.gibbs.stream import Stream, trial
from bayes_stpca.inference.gibbs.warmup import sweeps_in_all, warmed_up
from bayes_stpca.inference.memory import require_memory
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.inference.sampling.sampler import DRAWS, Settings
from bayes_stpca.models.base import Model, require_model
from bayes_stpca.results import layout
from bayes_stpca.results.fit import Fit
from bayes_stpca.results.verdict import Verdict
from bayes_stpca.targets.stpca.likelihood import Problem

WARMUP = 300
_TRIAL_SHARE = 1 / 3  # Of the warm-up, which measures how quickly the tuned chains mix.
_DRAWS_PER_EFFECTIVE = 4.0  # That the sweeps from one draw to the next are chosen for.
_MOST_SWEEPS_IF_RELIABLE = 4.0  # To a draw.
_MOST_SWEEPS = 16.0
_MARGIN = 1.2  # On the lengthening of a run, so that one is usually enough.
_APART_R_HAT = 1.2  # Beyond this, a longer run would not bring the chains together.
_APART_TRIAL_R_HAT = 1.3  # The same for a trial, whose shortness raises R-hat.
_NOTABLE_GAIN = 200.0  # Nats.
_LEAST_CELL_MOVES = 0.02


class UnweighableModes(Exception):
    """The chains stay in modes that NUTS could not weigh either."""


def gibbs(
    model: Model,
    data: Any,
    *,
    locations: Any = None,
    chains: int = 4,
    warmup: int | None = None,
    draws: int | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Fit:
    """Sample StPCA's exact posterior block by block, with nothing to compile.

    It is much quicker than `nuts` on many samples with the options for real data, and it redraws
    missing and censored cells as it goes.

    Parameters
    ----------
    model
        `StPCA`, with any of its options and priors.
    data, locations
        As for `nuts`.
    chains
        The number of chains. They start apart, and from every mode that a search finds.
    warmup
        The number of warm-up sweeps in each chain, 300 by default.
    draws
        The number of draws in each chain. Chains that mix slowly take several sweeps to a draw. By
        default there are 1,000 draws. While R-hat or the effective sample size is all that falls
        short, the chains run on, and are thinned to that number.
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
        If the data do not suit the model, or this sampler does not serve them. `nuts` may.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> data = np.random.default_rng(0).normal(size=(12, 30))
    >>> fit = bs.gibbs(bs.StPCA(0), data, progress=False)
    >>> fit.method, fit.reliable
    ('gibbs', True)
    """
    settings = Settings.checked(chains, warmup, draws, None, seed)
    limits.require_model(require_model(model))
    with numerics(), Progress(progress) as bar:
        return sample(Posterior.of(model, data, locations), settings, bar)


def require_feasible(model: Model, observations: Observations, settings: Settings) -> None:
    """Refuse at once what could not be finished."""
    limits.require_served(model, observations)
    model.refuse_jeffreys()
    require_memory(model, observations, settings.chains * (settings.draws or DRAWS))


def sample(
    posterior: Posterior,
    settings: Settings,
    progress: Progress,
    *,
    length: int | None = None,
    start: Fit | None = None,
    notes: tuple[str, ...] = (),
    may_give_up: bool = False,
) -> Fit:
    """`gibbs` on a posterior.

    `length` is the number of draws, if the settings leave it open. `start` is a fit of the same
    data by a model that differs only in its priors: the chains begin at its draws, with no search.
    With `may_give_up` it raises `UnweighableModes` as soon as they show, in place of a flagged fit.
    """
    began = time.perf_counter()
    require_feasible(posterior.model, posterior.observations, settings)
    rng = generator(settings.seed, "gibbs")
    problem = Problem.of(posterior.model, posterior.observations)
    shared = Shared.of(problem)
    if start is None:
        origins = starts.around_modes(problem, shared.grids, settings.chains, rng, progress)
    else:
        origins = starts.from_fit(problem, start, settings.chains)
    warmup = WARMUP if settings.warmup is None else settings.warmup
    trial_length = max(round(_TRIAL_SHARE * warmup), 1)
    tuning = max(warmup - trial_length, 0)
    total = sweeps_in_all(origins, settings.chains, tuning) + settings.chains * trial_length
    progress.stage("Warming up", total)
    chains, gain = warmed_up(shared, origins, settings.chains, tuning, rng, progress)
    centre, slowness, r_hat = trial(chains, trial_length, progress)
    nuts_can_weigh = _nuts_can_weigh(posterior.model, posterior.observations, len(origins.modes))
    may_give_up = may_give_up and not nuts_can_weigh
    # Hidden cells slow the chains down, which so short a run could not tell from separate modes.
    if may_give_up and r_hat > _APART_TRIAL_R_HAT and not problem.observations.has_gaps:
        progress.stage("Waiting for the chains to meet", settings.chains * 2 * trial_length)
        centre, slowness, r_hat = trial(chains, 2 * trial_length, progress)
        if r_hat > _APART_TRIAL_R_HAT:
            raise UnweighableModes
    sweeps = float(np.clip(slowness / _DRAWS_PER_EFFECTIVE, 1, _MOST_SWEEPS_IF_RELIABLE))
    stream = Stream(chains, settings.draws or length or DRAWS, sweeps, progress)
    collection = posterior.collection(centre, stream.shape)
    progress.stage("Sampling", stream.remaining)
    while True:
        groups = posterior.groups(collection.run(stream.jobs(), rng, Progress(False)), centre)
        attrs = {
            "method": "gibbs",
            "settings": {k: v for k, v in settings._asdict().items() if v is not None},
            "sweeps_per_draw": stream.sweeps,
            "lattice_error": stream.lattice_error,
            "table_error": 0.0,
            "searched_modes": len(origins.modes),
            "notes": [*notes, *_mode_notes(origins.modes, gain)],
        }
        groups["sample_stats"] = layout.by_draw({"lp": stream.log_densities})
        verdict = posterior.fit(groups, **attrs, problems=[]).verdict()
        is_apart = verdict.figures["r_hat"] > _APART_R_HAT
        if gain < _NOTABLE_GAIN:  # Else the search's modes have been superseded.
            is_apart = is_apart or not origins.are_all_visited(stream.points)
        if is_apart and may_give_up:
            raise UnweighableModes
        problems = [
            *origins.problems,
            *_problems(stream, is_apart, origins.modes, posterior),
        ]
        if len(origins.modes) > settings.chains:
            problems.append(
                f"The search found {len(origins.modes)} modes, which is more than there are "
                "chains to sample them: use more chains, or nuts."
            )
        factor = lengthening(stream, verdict, wants_ample=length is None and start is None)
        if settings.draws or problems or factor < _MARGIN:
            break
        stream.thin(factor, collection.thin(factor))
        progress.stage("Sampling further", stream.remaining)
    return posterior.fit(groups, **attrs, problems=problems, seconds=time.perf_counter() - began)


def lengthening(stream: Stream, verdict: Verdict, *, wants_ample: bool) -> float:
    """How many times as long a run should be, to be reliable and then to have an ample ESS."""
    wanted = math.prod(stream.shape) / _DRAWS_PER_EFFECTIVE
    figures = verdict.figures
    if verdict.needs_more_draws:
        shortfall = wanted / min(figures["ess_bulk"], figures["ess_tail"])
        return min(max(2.0, _MARGIN * shortfall), _MOST_SWEEPS / stream.sweeps)
    if wants_ample and not verdict.faults and figures["ess_bulk"] < wanted:
        return min(_MARGIN * wanted / figures["ess_bulk"], _MOST_SWEEPS_IF_RELIABLE / stream.sweeps)
    return 1.0


def nuts_may_succeed(fit: Fit) -> bool:
    """Whether an unreliable fit by this sampler is worth repeating by NUTS.

    It is not where chains found modes that the search did not, for NUTS would not see those.
    """
    if cost.takes_over_gaps(fit.model, fit.observations):
        return False
    return fit.idata.attrs["searched_modes"] > 1 or fit.diagnostics["r_hat"] <= _APART_R_HAT


def _nuts_can_weigh(model: Model, observations: Observations, searched_modes: int) -> bool:
    return searched_modes > 1 and not cost.takes_over_gaps(model, observations)


def _mode_notes(modes: list[str], gain: float) -> list[str]:
    notes = []
    if len(modes) > 1:
        notes.append(
            f"The search found {len(modes)} modes, and chains started from each: "
            f"{'; '.join(modes)}. A mean may blend them, so look at the draws."
        )
    if modes and gain > _NOTABLE_GAIN:
        notes.append(
            f"In warm-up a chain found a mode about {gain:,.0f} nats heavier than the search had, "
            "and all were moved to it. The posterior is rugged, so more chains may find another."
        )
    return notes


def _problems(stream: Stream, is_apart: bool, modes: list[str], posterior: Posterior) -> list[str]:
    """Those that more sweeps would not cure."""
    problems = []
    if is_apart and stream.shape[1] >= 100:
        remedy = (
            "The search found only one, so nuts would miss the rest: use another number of "
            "components."
        )
        observations = posterior.observations
        if _nuts_can_weigh(posterior.model, observations, len(modes)):
            remedy = f"They may be {'; '.join(modes)}: use nuts, which can weigh those."
        elif observations.is_censored:
            remedy = "Mask the features that few samples measured, or use fewer components."
        elif observations.has_gaps:
            remedy = "Use another number of components, or drop the samples that lack most."
        problems.append(
            f"The chains do not cross between different modes, so gibbs cannot weigh them. {remedy}"
        )
    if stream.fewest_cell_moves < _LEAST_CELL_MOVES and stream.shape[1] >= 100:
        problems.append(
            "The hidden cells of a sample hardly ever moved, as its noise is far from what the "
            "model expects: use robust=True, or drop that sample."
        )
    return problems
