"""Simulation-based calibration of posteriors, and of model probabilities."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.special
import xarray as xr

from bayes_stpca._errors import Failure, InputError, require_count
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import generator, numerics
from bayes_stpca.data.censoring import ABOVE, BELOW, with_sides
from bayes_stpca.data.observations import Observations
from bayes_stpca.diagnostics import ranks
from bayes_stpca.inference.batch import run_fits
from bayes_stpca.inference.methods import COMPARING, METHODS
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.inference.sampling import nuts
from bayes_stpca.inference.simulation import from_prior, template
from bayes_stpca.models import priors
from bayes_stpca.models.base import Model, require_model
from bayes_stpca.results.fit import Fit
from bayes_stpca.results.layout import MISSING
from bayes_stpca.selection.comparison import Fitter, named_models

_CHAINS = 2
_MAX_REPLICATES = 10**6
_MAX_FAILED_SHARE = 0.1
_PROBABILITY_BINS = (0, 0.05, 0.2, 0.4, 0.6, 0.8, 0.95, 1)

Method = Callable[[Model, xr.DataArray, int], Fit]  # A user's own; the int is a seed.
_Fitter = Callable[[Posterior, nuts.Settings], Fit]


class _WrongResult(Exception):
    """A user's method broke its contract, which no further replicate would change."""


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """Whether truths fall uniformly among the draws of fits to simulated data.

    Attributes
    ----------
    passed
        One verdict over all quantities, which a correct method fails less than 1% of the time.
    table
        By quantity: the `p_value` of uniformity, `passed`, and the coverage at 50, 90 and 95%.
    method, draws
        The method's name, and the number of draws that each truth is ranked among.
    ranks
        By replicate and quantity, from 0 to `draws`. Unreliable fits are included.
    unreliable, failures
        Why, by replicate, a fit failed its own checks or gave no result.
    frequencies
        For several models: how often the true one had each stated probability.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> calibration = bs.calibrate(
    ...     bs.StPCA(0), like=np.zeros((6, 8)), method="laplace", replicates=10, progress=False
    ... )
    >>> len(calibration.ranks)
    10
    """

    passed: bool
    table: pd.DataFrame
    ranks: pd.DataFrame
    method: str
    unreliable: dict[int, str]
    failures: dict[int, str]
    frequencies: pd.DataFrame | None = None
    draws: int = ranks.DRAWS

    @property
    def notes(self) -> list[str]:
        """What failed, in words."""
        total = len(self.ranks) + len(self.failures)
        notes = []
        if not self.table["passed"].all():
            notes.append(f"Not calibrated: {'; '.join(self.table.index[~self.table['passed']])}.")
        for what, reasons in (
            ("were unreliable", self.unreliable),
            ("gave no result", self.failures),
        ):
            first = "".join(f" Replicate {i}: {why}" for i, why in list(reasons.items())[:1])
            notes.append(f"{len(reasons)} of {total} replicates {what}.{first}")
        return notes

    def __str__(self) -> str:
        headline = f"Calibration of {self.method}: {'passed' if self.passed else 'FAILED'}"
        tables = [
            t.to_string(float_format="{:.3f}".format)
            for t in (self.table, self.frequencies)
            if t is not None
        ]
        return "\n".join([headline, *tables, *self.notes])

    __repr__ = __str__


class _Replicate(NamedTuple):
    positions: dict[str, float]
    problems: list[str]
    stated: tuple[tuple[float, bool], ...] = ()  # Each model's probability, and whether it is true.


def calibrate(
    model: Model | Mapping[Any, Model],
    *,
    like: Any,
    locations: Any = None,
    replicates: int = 200,
    method: str | Method = "nuts",
    truth: Model | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Calibration:
    """Fit data simulated from the priors, and test that the truth is like one more draw.

    Parameters
    ----------
    model
        With a mapping of models, each data set comes from one at random, and the probabilities
        that `compare_models` states are tested instead.
    like, locations
        Data that give the features, the number of samples and the scale of the default priors.
        These are resolved once, for simulating and fitting alike. Each data set lacks the cells
        that they lack, and has as many censored in each feature.
    replicates
        The number of data sets.
    method
        "nuts", "gibbs", "laplace" (the model's default variant), "block", or your own
        `function(model, data, seed)` that returns a `Fit`. It gets the model with its priors
        resolved and the data already transformed and scaled. It is called in float64, for one
        replicate at a time.
    truth
        Another model to simulate from, to see what a wrong model does.
    seed, progress
        As for `nuts`.

    Returns
    -------
    A `Calibration`. Print it for the verdict.

    Raises
    ------
    InputError
        If a prior is improper, every replicate fails, or `method` returns no fit of its data.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> def mine(model, data, seed):
    ...     return bs.laplace(model, data, draws=99, seed=seed, progress=False)
    >>> like = np.zeros((12, 30))
    >>> bs.calibrate(bs.StPCA(0), like=like, method=mine, replicates=5, progress=False).method
    'mine'
    """
    if not callable(method) and method not in tuple(METHODS):
        raise InputError(
            f"method must be one of {', '.join(map(repr, METHODS))}, or a function(model, data, "
            f"seed) that returns a Fit, not {method!r}."
        )
    label = getattr(method, "__name__", "your function") if callable(method) else method
    replicates = require_count("replicates", replicates)
    if replicates > _MAX_REPLICATES:
        raise InputError(
            f"{replicates:,} replicates, each a whole fit, are past the limit of "
            f"{_MAX_REPLICATES:,}: use fewer, as some hundreds show any fault that matters."
        )
    is_comparison = isinstance(model, Mapping)
    if is_comparison and (truth is not None or method not in tuple(COMPARING)):
        methods = " or ".join(map(repr, COMPARING))
        raise InputError(f"Several models are calibrated by {methods}, and with no truth.")
    given = named_models(model).values() if is_comparison else [require_model(model)]
    with numerics(), Progress(progress) as bar:
        resolved = [template(one, like, locations) for one in given]
        models = [one for one, _ in resolved]
        observations = resolved[0][1]
        sources = models if truth is None else [template(require_model(truth), like, locations)[0]]
        for one in models:
            one.check_size(observations)
            one.check_priors()
        for name, prior in (item for one in sources for item in one.hyperparameters().items()):
            priors.require_proper(name, prior, "Nothing can be simulated")
        if is_comparison:
            run = partial(_compare, models, observations, label)
        else:
            run = partial(_fit, models[0], sources[0], observations, _fitter(models[0], method))
        bar.stage(f"Calibrating on {replicates:,} simulated data sets", replicates)
        # A user's function may not be safe in threads, as NumPyro's handlers are not. The blocked
        # sampler's would only queue for Python's lock.
        threads = not (callable(method) or method == "gibbs" or observations.is_censored)
        try:
            outcomes = run_fits(
                partial(_replicate, run, seed), range(replicates), bar, threads=threads
            )
        except _WrongResult as error:
            raise InputError(str(error)) from None
    return _summarise(outcomes, label)


def _fitter(model: Model, method: str | Method) -> _Fitter:
    if callable(method):
        return partial(_by_function, method)
    METHODS[method].check(model)
    return partial(METHODS[method].fit_briefly, draws=ranks.DRAWS)


def _by_function(function: Method, posterior: Posterior, settings: nuts.Settings) -> Fit:
    """The function gets scaled data, since a scale estimated anew would not be the truth's."""
    observations = posterior.observations
    model = posterior.model.on_prepared_data()
    data = observations.data.copy(
        data=observations.features.expand(observations.recorded, "sample").values
    )
    fit = function(model, data, settings.seed)
    if not isinstance(fit, Fit):
        raise _WrongResult(
            f"method must return a Fit, not {type(fit).__name__}: make one with Posterior.to_fit "
            "or from_draws."
        )
    if not fit.observations.equals(model.observe(data)):
        raise _WrongResult("method returned a fit of other data: fit the data that it is given.")
    return fit


def _replicate(run: Callable[..., _Replicate], seed: int, index: int) -> _Replicate:
    rng = generator(seed, "calibrate", index)
    return run(rng, nuts.Settings(chains=_CHAINS, seed=int(rng.integers(2**31))))


def _simulated(
    model: Model, like: Observations, rng: np.random.Generator
) -> tuple[Observations, xr.Dataset]:
    """Data from the prior, with the gaps that `like` has; and the truth behind them."""
    truth = from_prior(model, like, len(like.data), rng)
    data = truth["X"].where(like.data.notnull().variable)
    if like.is_censored:
        data = _censored_like(data, like)
    observations = replace(like, data=data)
    if like.has_gaps:
        whole = like.to_model_units(like.features.flatten(truth["X"].values))
        truth[MISSING] = "missing_cell", whole[observations.is_missing]
    return observations, truth


def _censored_like(data: xr.DataArray, like: Observations) -> xr.DataArray:
    """Censor as many of each feature's lowest and highest cells as `like` has censored there.

    Each limit is the nearest value that is left. Limits that move with the data keep the ranks
    uniform under the mean's flat prior, which fixed ones would not.
    """
    values = like.features.flatten(data.values)
    ordered = np.sort(values, axis=0)  # With the NaNs last.
    features = np.arange(values.shape[1])
    low = ordered[(like.sides == BELOW).sum(0), features]
    high = ordered[(~np.isnan(values)).sum(0) - (like.sides == ABOVE).sum(0) - 1, features]
    sides = np.select([values < low, values > high], [BELOW, ABOVE])
    is_active = like.features.active.values
    clipped = data.values.copy()
    clipped[:, is_active] = values.clip(low, high)
    all_sides = np.zeros(data.shape)
    all_sides[:, is_active] = sides
    return with_sides(data.copy(data=clipped), all_sides)


def _fit(
    model: Model,
    source: Model,
    like: Observations,
    fitter: _Fitter,
    rng: np.random.Generator,
    settings: nuts.Settings,
) -> _Replicate:
    observations, truth = _simulated(source, like, rng)
    fit = fitter(Posterior(model, observations), settings)
    return _Replicate(ranks.positions(fit, source, truth, rng), fit.problems)


def _compare(
    models: list[Model],
    like: Observations,
    method: str,
    rng: np.random.Generator,
    settings: nuts.Settings,
) -> _Replicate:
    true = int(rng.integers(len(models)))
    observations = _simulated(models[true], like, rng)[0]
    fitter = Fitter(COMPARING[method], settings, Progress(False))
    estimates = [fitter.with_evidence(model, observations)[1] for model in models]
    stated = scipy.special.softmax([estimate.log_evidence for estimate in estimates])
    if not np.isfinite(stated).all():
        raise ArithmeticError("A model had no evidence.")
    share = rng.random() * stated[true]
    positions = {
        "model, in the order given": stated[:true].sum() + share,
        "model, by probability": stated[stated < stated[true]].sum() + share,
    }
    problems = [problem for estimate in estimates for problem in estimate.problems]
    return _Replicate(positions, problems, tuple((p, i == true) for i, p in enumerate(stated)))


def _summarise(outcomes: dict[int, _Replicate | Failure], method: str) -> Calibration:
    failures = {i: one.message for i, one in outcomes.items() if isinstance(one, Failure)}
    if len(failures) == len(outcomes):
        raise InputError(f"Every replicate failed. The first: {failures[0]}")
    finished = {i: one for i, one in outcomes.items() if not isinstance(one, Failure)}
    positions = pd.DataFrame.from_dict(
        {i: one.positions for i, one in finished.items()}, orient="index"
    )
    whole = (
        (positions * (ranks.DRAWS + 1)).clip(upper=ranks.DRAWS).astype(int).rename_axis("replicate")
    )
    table = ranks.assess(whole)
    frequencies = None
    pairs = [pair for one in finished.values() for pair in one.stated]
    stated = pd.DataFrame(pairs, columns=["stated", "observed"])
    if len(stated):
        bins = stated.groupby(
            pd.cut(stated["stated"].rename("probability"), _PROBABILITY_BINS, include_lowest=True),
            observed=True,
        )
        frequencies = bins.mean().assign(count=bins.size())
    return Calibration(
        passed=bool(table["passed"].all()) and len(failures) <= _MAX_FAILED_SHARE * len(outcomes),
        table=table,
        ranks=whole,
        method=method,
        unreliable={i: " ".join(one.problems) for i, one in finished.items() if one.problems},
        failures=failures,
        frequencies=frequencies,
    )
