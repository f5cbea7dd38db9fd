"""The exact posterior."""

import time
import warnings
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from bayes_stpca._errors import InputError, require_count
from bayes_stpca._fork import require_jax
from bayes_stpca._runtime import Progress, generator, numerics
from bayes_stpca.data.anomalies import anomalies
from bayes_stpca.data.observations import Observations
from bayes_stpca.inference.chains import STATISTICS, Chains
from bayes_stpca.inference.geometry import Settled, settle
from bayes_stpca.inference.memory import fits_in_memory, require_memory, require_warmup_memory
from bayes_stpca.models.ascent import climb
from bayes_stpca.models.base import Model, require_model
from bayes_stpca.models.target import TABLE_TOLERANCE, Draws, Target
from bayes_stpca.results import layout
from bayes_stpca.results.alignment import canonical
from bayes_stpca.results.collection import Collection
from bayes_stpca.results.fit import Fit, add_log_likelihood, assemble
from bayes_stpca.results.verdict import MAX_DIVERGENT_SHARE, judge_mixing

DRAWS, WARMUP = 1000, 200
_ACCEPTS = (0.85, 0.95, 0.99)  # Tried in turn while too many draws diverge.
_MAX_EXTENSION = 4
_MAX_TABLES = 4


class Settings(NamedTuple):
    """The sampler's options. None leaves one to the sampler."""

    chains: int = 4
    warmup: int | None = None
    draws: int | None = None
    target_accept: float | None = None
    seed: int = 0

    @classmethod
    def checked(cls, chains: Any, warmup: Any, draws: Any, accept: Any, seed: Any) -> "Settings":
        """From a user's arguments."""
        if accept is not None and not (isinstance(accept, Real) and 0 < float(accept) < 1):
            raise InputError(f"target_accept must be between 0 and 1, not {accept!r}.")
        return cls(
            require_count("chains", chains),
            None if warmup is None else require_count("warmup", warmup, minimum=0),
            None if draws is None else require_count("draws", draws),
            None if accept is None else float(accept),
            require_count("seed", seed, minimum=0),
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

    Parameters
    ----------
    model
        `StPCA`, `SpStPCA` or `GsPPCA`.
    data, locations
        A DataArray, a DataFrame, or an array with samples first; and the features' (d, q)
        locations, if the data do not carry them.
    warmup
        Iterations a chain. 200 by default, as the chains start from the mode and its curvature.
    draws
        A chain. If left out, 1,000, and up to four times that while only R-hat or ESS falls short.
    target_accept
        If left out, 0.85, raised to 0.95 and 0.99 while too many draws diverge.

    Returns
    -------
    A `Fit`. Print it for the verdict.
    """
    settings = Settings.checked(chains, warmup, draws, target_accept, seed)
    with numerics(), Progress(progress) as bar:
        model, observations = require_model(model)._prepare(data, locations)
        for caution in anomalies(observations) + model._cautions():
            warnings.warn(caution, stacklevel=2)
        return sample(model, observations, settings, bar)


def sample(
    model: Model,
    observations: Observations,
    settings: Settings,
    progress: Progress,
    *,
    settled: Settled | None = None,
    length: int | None = None,
    with_estimate: bool = True,
) -> Fit:
    """`nuts` for a resolved model. `length` is the number of draws to start from."""
    began, length = time.perf_counter(), settings.draws or length or DRAWS
    require_feasible(model, observations, settings)
    rng = generator(settings.seed, "nuts")
    target, mode, geometry, _ = settled or prepare_target(model, observations, progress)
    centre = _centre(target, mode.point)
    reference = canonical(centre.loadings[0], model._rotates)
    estimate = target.estimate(centre) if with_estimate else centre
    point = Collection.of_point(model, observations, reference, estimate)

    run = _Run(Chains(target, geometry, settings.chains, rng, progress), settings, progress)
    run.start(length)
    while True:
        may_extend = settings.draws is None and run.length < _MAX_EXTENSION * DRAWS
        may_extend = may_extend and fits_in_memory(model, observations, 2 * len(run.flat_points))
        may_extend = may_extend and run.table_error < TABLE_TOLERANCE and not target.problems
        if may_extend and run.mixes_slowly():  # Known before the loadings are drawn, which is dear.
            run.extend()
            continue
        jobs = run.chains.target.jobs(run.flat_points)
        shape = (settings.chains, run.length)
        draws = Collection(model, observations, reference, shape).run(jobs, rng, progress)
        groups = layout.groups(model, observations, draws, point)
        fit = assemble(
            model,
            observations,
            groups | {"sample_stats": layout.by_draw(run.statistics())},
            method="nuts",
            settings={k: v for k, v in settings._asdict().items() if v is not None},
            problems=[*target.problems, *run.problems],
            table_error=run.table_error,
        )
        if not may_extend or (verdict := fit._verdict()).faults or not verdict.slow_mixing:
            break
        run.extend()
    add_log_likelihood(fit)
    fit.idata.attrs["seconds"] = time.perf_counter() - began
    return fit


def require_feasible(model: Model, observations: Observations, settings: Settings) -> None:
    """Refuse at once what could not be finished."""
    require_jax()
    model._refuse_jeffreys()
    require_memory(model, observations, settings.chains * (settings.draws or DRAWS))
    require_warmup_memory(model, observations, settings.chains, settings.warmup or WARMUP)


def prepare_target(model: Model, observations: Observations, progress: Progress) -> Settled:
    """The target and its mode, which depend on no seed."""
    return settle(model._target(observations, progress), reach=1.5)


def _centre(target: Target, mode: np.ndarray) -> Draws:
    if not target.weak:
        return target.centre(mode)
    anchored = target.anchored()
    free = np.flatnonzero(~anchored.held)
    return anchored.centre(climb(anchored.surrogate, anchored.start, free, anchored.scale[free])[0])


class _Run:
    """Draws that start afresh if the table or the step size turns out not to serve them."""

    def __init__(self, chains: Chains, settings: Settings, progress: Progress) -> None:
        self.chains, self._progress, self._count = chains, progress, settings.chains
        self._warmup = WARMUP if settings.warmup is None else settings.warmup
        self._accepts = [settings.target_accept] if settings.target_accept else list(_ACCEPTS)
        self._tables = 1

    @property
    def length(self) -> int:
        return self._points.shape[1]

    @property
    def flat_points(self) -> np.ndarray:
        return self._points.reshape(-1, self._points.shape[-1])

    def start(self, length: int) -> None:
        self._progress.stage("Sampling", self._count * (self._warmup + length))
        self.chains.warm_up(self._warmup, self._accepts[0])
        self._points, _, self._statistics = self.chains.sample(length)
        self._review()

    def extend(self) -> None:
        self._progress.stage("Sampling further", self._count * self.length)
        points, _, statistics = self.chains.sample(self.length)
        self._points = np.concatenate([self._points, points], axis=1)
        self._statistics = np.concatenate([self._statistics, statistics], axis=1)
        self._review()

    def mixes_slowly(self) -> bool:
        own = np.moveaxis(self._points[..., : len(self.chains.target.parameters)], -1, 0)
        verdict = judge_mixing(dict(enumerate([*own, self.statistics()["lp"]])))
        return bool(verdict.slow_mixing and not verdict.faults)

    def statistics(self) -> dict[str, np.ndarray]:
        found = dict(zip(STATISTICS, np.moveaxis(self._statistics, -1, 0), strict=True))
        steps, target = found["n_steps"].astype(int), self.chains.target
        leaves = steps // target.stride
        return found | {
            "n_steps": steps,
            "diverging": found["diverging"] > 0,
            "tree_depth": np.floor(np.log2(leaves)).astype(int) + 1,
            "reached_max_tree_depth": leaves == 2**target.max_tree_depth - 1,
        }

    def _review(self) -> None:
        self.table_error, better, self.problems = self.chains.target.review(self.flat_points)
        diverges = self._statistics[..., STATISTICS.index("diverging")].mean() > MAX_DIVERGENT_SHARE
        if better and not self.table_error < TABLE_TOLERANCE and self._tables < _MAX_TABLES:
            self.chains.target, self._tables = better, self._tables + 1
            self.start(self.length)
        elif diverges and len(self._accepts) > 1 and self._warmup:
            del self._accepts[0]
            self.start(self.length)
