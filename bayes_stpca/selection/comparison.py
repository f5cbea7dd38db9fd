"""Comparing models by their evidence."""

import itertools
import math
import warnings
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.special
import xarray as xr

from bayes_stpca._errors import Failure, InputError, require_choice
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import generator, numerics
from bayes_stpca.data.anomalies import anomalies, constant_features
from bayes_stpca.data.features import labelled
from bayes_stpca.data.folds import Split
from bayes_stpca.data.observations import Observations
from bayes_stpca.inference.batch import run_fits
from bayes_stpca.inference.marginal_likelihood.evidence import estimate_evidence, evidence_obstacle
from bayes_stpca.inference.methods import COMPARING, Method
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.inference.sampling import nuts
from bayes_stpca.models.base import Model, require_model
from bayes_stpca.results.evidence import Evidence
from bayes_stpca.results.fit import Fit
from bayes_stpca.selection import held_out
from bayes_stpca.selection.leave_one_out import FLAGGED, with_leave_one_out
from bayes_stpca.selection.sensitivity import WIDTHS, prior_sensitivity
from bayes_stpca.targets.cells.paths import CellPath, path_for


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Models side by side.

    Attributes
    ----------
    table
        By key, in the order given: `log_evidence`, its `error`, `reliable`, `log_bayes_factor`
        against the best, `probability` under equal prior odds, `method`, `problems` and `note`.
        `elpd_loo` sums `Fit.leave_one_out`, with the standard errors `elpd_loo_error` and, of its
        difference from the highest, `loo_difference_error`; `high_pareto_k` lists the samples for
        which it is not to be trusted. With folds also `held_out`, the summed log predictive
        density, `held_out_error`, the standard error of its difference from the highest, and
        `held_out_reliable`.
    best
        The key with the highest evidence; or, where the models differ in their units and the
        evidences are NaN, with the highest held-out density.
    fits
        By key; a model that failed has none.
    sensitivity
        The log Bayes factors under `narrower` and `wider` priors, and the `pareto_k` of the
        reweighting that gave them.
    notes
        What a reader must know before believing `best`.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> rng = np.random.default_rng(0)
    >>> data = rng.normal(size=(12, 1)) * np.sin(np.arange(30) / 4)
    >>> data += rng.normal(scale=0.1, size=(12, 30))
    >>> models = {k: bs.StPCA(k) for k in (0, 1)}
    >>> comparison = bs.compare_models(models, data, method="laplace", progress=False)
    >>> list(comparison.table.index), comparison.best
    ([0, 1], 1)
    """

    table: pd.DataFrame
    best: Any
    fits: dict[Any, Fit]
    sensitivity: pd.DataFrame
    notes: list[str]

    @property
    def reliable(self) -> bool:
        """Whether the best model's fit and evidence passed their checks."""
        return bool(self.table["reliable"].iloc[list(self.table.index).index(self.best)])

    def __str__(self) -> str:
        table = self.table.drop(columns=["problems", "note"]).dropna(axis=1, how="all")
        if "elpd_loo" in table:
            table[FLAGGED] = [len(samples) for samples in table[FLAGGED]]
        else:
            table = table.drop(columns=[FLAGGED], errors="ignore")
        shown = table.to_string(float_format="{:.2f}".format)
        headline = f"Best: {self.best}{'' if self.reliable else ' (NOT RELIABLE)'}"
        return "\n".join([shown, headline, *(f"Note: {note}" for note in self.notes)])

    __repr__ = __str__


def compare_models(
    models: Mapping[Any, Model] | Sequence[Model],
    data: Any,
    *,
    locations: Any = None,
    method: str = "nuts",
    folds: int | None = None,
    chains: int = 4,
    warmup: int | None = None,
    draws: int | None = None,
    target_accept: float | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Comparison:
    """Fit several models to the same data, and rank them by their evidence.

    Default priors depend on the data alone, so the models share them.

    Parameters
    ----------
    models
        By any keys. They must agree in `center`, and without `folds` also in `scale`,
        `transformation` and `adjust`. If those differ, the evidences are left out.
    method
        "nuts" for the exact evidence, or "laplace" for a quick approximation.
    folds
        Also refit without each of this many folds, keeping each `group` in one.
    chains, warmup, draws, target_accept
        As for `nuts`.
    data, locations
        As for `nuts`.
    seed, progress
        As for `nuts`.

    Returns
    -------
    A `Comparison`. A model that fails has a row with the reason.

    Raises
    ------
    InputError
        If the models' evidences would be densities of different numbers, and there are no `folds`.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> rng = np.random.default_rng(0)
    >>> data = rng.normal(size=(12, 1)) * np.sin(np.arange(30) / 4)
    >>> data += rng.normal(scale=0.1, size=(12, 30))
    >>> models = {k: bs.StPCA(k) for k in (0, 1)}
    >>> comparison = bs.compare_models(models, data, method="laplace", progress=False)
    >>> comparison.best
    1
    """
    require_choice("method", method, tuple(COMPARING))
    settings = nuts.Settings.checked(chains, warmup, draws, target_accept, seed)
    named = named_models(models, any_units=folds is not None)
    with numerics(), Progress(progress) as bar:
        array = labelled(data, locations)
        fitter = Fitter(COMPARING[method], settings, bar)
        splits = None if folds is None else held_out.split(array, folds, seed)
        if splits and len(_by_units(named)) > 1:
            why = "The models differ in scale, transformation or adjust"
            return _warned(_by_held_out(named, array, splits, fitter, why))
        observations = next(iter(named.values())).observe(array)
        resolved = _resolvable(named, observations)
        obstacles = (evidence_obstacle(model, observations) for model in resolved)
        if obstacle := next(filter(None, obstacles), ""):
            if not splits:
                raise InputError(obstacle)
            why = "The models have cells that cannot be integrated out"
            return _warned(_by_held_out(named, array, splits, fitter, why))
        given = named
        (named, adjustments) = _made_comparable(named, array)
        fits = {}
        estimates = {}
        outcomes = run_fits(
            lambda key: fitter.with_evidence(named[key], observations), [*named], bar, "{}: "
        )
        for key, outcome in outcomes.items():
            if isinstance(outcome, Failure):
                estimates[key] = no_evidence(outcome.message)
            else:
                fits[key], estimates[key] = outcome
        table = _table(estimates).assign(note=[adjustments.get(key, "") for key in named])
        table, of_leaving_out = with_leave_one_out(table, fits, observations.data, bar)
        if splits:
            table = table.assign(**fitter.held_out_columns(given, observations.data, splits))
    best = list(named)[int(np.nanargmax(table["log_evidence"]))]
    sensitivity = prior_sensitivity(fits, table, best)
    notes = [*_doubts(named, estimates, best), *dict.fromkeys(adjustments.values())]
    notes += [
        f"With {width} priors, {sensitivity[width].idxmax()} has the highest evidence."
        for width in WIDTHS
        if sensitivity[width].max() > 0
    ]
    if sensitivity["pareto_k"].isna().all():
        notes.append("No model has a prior to vary, so the sensitivity to priors is not known.")
    paths = {path_for(model, observations, fitter.method.max_cost) for model in resolved}
    if CellPath.IN_TURNS in paths and len(paths) > 1:
        notes.append(
            "Missing cells made the larger models hold their kernel's shape, which spares them a "
            "few nats that the others pay: fix the shape in all, or use method='laplace'."
        )
    notes += of_leaving_out + anomalies(observations) + constant_features(observations)
    if splits:
        notes += held_out.split_repeats(observations.data, splits)
    return _warned(Comparison(table, best, fits, sensitivity, notes))


def _resolvable(models: dict[Hashable, Model], observations: Observations) -> list[Model]:
    """The models with their default priors, less those whose own fit will fail and say why."""
    resolved = []
    for model in models.values():
        with suppress(InputError):
            resolved.append(model.resolve(observations))
    return resolved


def _warned(comparison: Comparison) -> Comparison:
    if not comparison.reliable:
        warnings.warn(comparison.notes[0], stacklevel=3)
    return comparison


def no_evidence(why: str) -> Evidence:
    """What stands for the evidence of a fit that failed."""
    return Evidence(math.nan, math.nan, "failed", (f"It failed: {why}",))


def named_models(models: object, *, any_units: bool = False) -> dict[Hashable, Model]:
    """Models by key. Unless `any_units`, their evidences are densities of the same numbers."""
    if not isinstance(models, Mapping | list | tuple) or not models:
        raise InputError("models must be a mapping such as {k: StPCA(k) for k in range(5)}.")
    items = models.items() if isinstance(models, Mapping) else enumerate(models)
    named = {key: require_model(model) for key, model in items}
    if len({model.center for model in named.values()}) > 1:
        raise InputError(
            "The models differ in center, so their evidences are densities of different data and "
            "cannot be compared: give them the same."
        )
    if len(_by_units(named)) > 1 and not any_units:
        raise InputError(
            "The models differ in scale, transformation or adjust, so their evidences are "
            "densities of different data and cannot be compared: give them the same, or compare "
            "their held-out densities with folds=5, or their fits by leave_one_out()."
        )
    return named


def _by_units(models: dict[Hashable, Model]) -> list[dict[Hashable, Model]]:
    """Sets of models that see the data alike."""
    sets: dict[Hashable, dict[Hashable, Model]] = {}
    for key, m in models.items():
        sets.setdefault((m.scale, m.transformation, m.knee, frozenset(m.adjust)), {})[key] = m
    return list(sets.values())


def _by_held_out(
    models: dict[Hashable, Model],
    data: xr.DataArray,
    splits: list[Split],
    fitter: "Fitter",
    why: str,
) -> Comparison:
    """The comparison of models whose evidences do not serve."""
    tuned, adjustments = _made_comparable(models, data)
    outcomes = run_fits(
        lambda key: fitter.fit(*tuned[key].prepare(data)), [*models], fitter.progress, "{}: "
    )
    fits = {key: fit for key, fit in outcomes.items() if not isinstance(fit, Failure)}
    problems = {
        key: f"It failed: {fit.message}" if isinstance(fit, Failure) else " ".join(fit.problems)
        for key, fit in outcomes.items()
    }
    index = pd.Index(list(models), name="model", tupleize_cols=False)
    blank = ["log_evidence", "error", "reliable", "log_bayes_factor", "probability", "method"]
    table = pd.DataFrame(math.nan, index, blank).assign(
        method="held out",
        problems=list(problems.values()),
        note=[adjustments.get(key, "") for key in models],
        **fitter.held_out_columns(models, data, splits),
    )
    table["reliable"] = table["held_out_reliable"] & (table["problems"] == "")
    if table["held_out"].isna().all():
        raise InputError(f"No model has a held-out density. {next(iter(problems.values()))}")
    best = list(models)[int(np.nanargmax(table["held_out"]))]
    doubted = [key for key, reliable in zip(models, table["reliable"], strict=True) if not reliable]
    notes = [
        f"{key} is not reliable. {problems[key] or 'A fit without one fold failed its checks.'}"
        for key in sorted(doubted, key=lambda key: key != best)
    ]
    notes.append(
        f"{why}, so their evidences are left out, and the best has the highest held-out density "
        "in the data's units."
    )
    table, of_leaving_out = with_leave_one_out(table, fits, data, fitter.progress)
    notes += of_leaving_out
    notes += [*dict.fromkeys(adjustments.values()), *held_out.split_repeats(data, splits)]
    return Comparison(table, best, fits, prior_sensitivity({}, table, best), notes)


@dataclass(frozen=True)
class Fitter:
    """One way of fitting, for many models."""

    method: Method
    settings: nuts.Settings
    progress: Progress

    def with_evidence(self, model: Model, observations: Observations) -> tuple[Fit, Evidence]:
        """A fit and its evidence, from one target."""
        model.check_fits(observations)
        fit = self.fit(model.resolve(observations), observations)
        rng = generator(self.settings.seed, "evidence")
        return fit, estimate_evidence(fit, "auto", rng, self.progress)

    def held_out_columns(
        self, models: dict[Hashable, Model], data: xr.DataArray, splits: list[Split]
    ) -> dict[str, object]:
        densities = np.full((len(models), len(data)), np.nan)
        reliable = [False] * len(models)

        @cache
        def tuned(fold: int) -> dict[Hashable, Model]:
            """Shared shapes must not have seen the samples that they are judged by."""
            return _made_comparable(models, data[splits[fold][0]])[0]

        def fit_to(key: Hashable, fold: int) -> Fit:
            return self.fit(*tuned(fold)[key].prepare(data[splits[fold][0]]))

        def density(key: Hashable) -> tuple[np.ndarray, bool]:
            return held_out.held_out_density(partial(fit_to, key), data, splits)

        outcomes = run_fits(density, [*models], self.progress, "{}, in folds: ")
        for i, (key, outcome) in enumerate(outcomes.items()):
            if isinstance(outcome, Failure):
                warnings.warn(f"{key} has no held-out density. {outcome.message}", stacklevel=3)
            else:
                densities[i], reliable[i] = outcome
        return {
            "held_out": densities.sum(1),
            "held_out_error": held_out.difference_errors(densities, data),
            "held_out_reliable": reliable,
        }

    def fit(self, model: Model, observations: Observations) -> Fit:
        """Of a resolved model."""
        return self.method.fit(Posterior(model, observations), self.settings, self.progress)


def _made_comparable(
    models: dict[Hashable, Model], data: xr.DataArray
) -> tuple[dict[Hashable, Model], dict[Hashable, str]]:
    """Let each model adjust its rivals in the same units, and note which were adjusted and how."""
    notes: dict[Hashable, str] = {}
    for rivals in _by_units(models):
        observed = cache(partial(next(iter(rivals.values())).observe, data))
        for key in list(rivals):
            try:
                changed, note = rivals[key].comparable(rivals, observed())
            except InputError:  # Its own fit will fail too, and say why.
                continue
            rivals |= changed
            notes |= dict.fromkeys(changed, note)
        models = models | rivals
    return models, notes


def _table(estimates: dict[Hashable, Evidence]) -> pd.DataFrame:
    values = np.array([estimate.log_evidence for estimate in estimates.values()])
    if np.isnan(values).all():
        key, first = next(iter(estimates.items()))
        raise InputError(f"No model has an evidence. For {key}: {first.problems[-1]}")
    factors = values - np.nanmax(values)
    columns = {
        "log_evidence": values,
        "error": [estimate.error for estimate in estimates.values()],
        "reliable": [estimate.reliable for estimate in estimates.values()],
        "log_bayes_factor": factors,
        "probability": np.exp(factors - scipy.special.logsumexp(factors[~np.isnan(factors)])),
        "method": [estimate.method for estimate in estimates.values()],
        "problems": [" ".join(estimate.problems) for estimate in estimates.values()],
    }
    return pd.DataFrame(columns, pd.Index(list(estimates), name="model", tupleize_cols=False))


def _doubts(
    models: dict[Hashable, Model], estimates: dict[Hashable, Evidence], best: Hashable
) -> list[str]:
    """Reasons to doubt the winner; that it is unreliable comes first."""
    top = estimates[best]
    notes = []
    if not top.reliable:
        notes.append(
            f"{best} has the highest evidence, but is not reliable. {' '.join(top.problems)}"
        )
    others = {key: estimate for key, estimate in estimates.items() if key != best}
    notes += [f"{key} is not reliable. {e.problems[0]}" for key, e in others.items() if e.problems]
    tried = {
        m.n_components for key, m in models.items() if not math.isnan(estimates[key].log_evidence)
    }
    if len(tried) > 1 and models[best].n_components == max(tried):
        notes.append(
            f"The best number of components, {max(tried)}, is the largest tried: try more, and "
            "check_model, as noise that is not white also asks for ever more."
        )
    ranked = sorted(
        (item for item in estimates.items() if not math.isnan(item[1].log_evidence)),
        key=lambda item: -item[1].log_evidence,
    )
    notes += [
        f"{first} and {second} differ by less than twice their error, so their order is not known."
        for (first, a), (second, b) in itertools.pairwise(ranked)
        if a.log_evidence - b.log_evidence <= 2 * math.hypot(a.error, b.error)
    ]
    if top.approximate:
        notes.append("These evidences are Laplace approximations, whose bias has no error bar.")
    return notes
