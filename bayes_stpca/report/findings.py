"""What a fit says of the study, in a few plain sentences, and whether they can be trusted."""

import json
import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pandas as pd

from bayes_stpca._errors import InputError
from bayes_stpca.analysis.effects.confounding import divides
from bayes_stpca.analysis.effects.table import SIGNIFICANT
from bayes_stpca.data.labellings import classes, is_continuous, labellings, numbers
from bayes_stpca.report.components import transformed_units
from bayes_stpca.report.maps import AVERAGE, Map, effect_maps, once_per_fit, strength
from bayes_stpca.report.outliers import excess
from bayes_stpca.report.places import strongest_places
from bayes_stpca.report.verdicts import Answer, Verdicts, listed
from bayes_stpca.results.fit import Fit
from bayes_stpca.selection.choice.validation import Validation, cross_validate

_GRADES = ((100, "decisive"), (10, "strong"), (3, "weak"))  # Jeffreys's, but for the last word.
_DESIGN = ("group", "batch")  # Effects that are allowed for, and not asked about.
_DOMINANT = 0.5  # Of a component's variance.
_MOST_NAMED = 5


@once_per_fit
def distances(fit: Fit) -> pd.DataFrame:
    """`fit.outliers()`."""
    return fit.outliers()


@once_per_fit
def validation(fit: Fit) -> Validation | None:
    """The one that `analyse` saved, or else that of the fit's own options."""
    if "validation" in fit.idata.attrs:
        saved = json.loads(fit.idata.attrs["validation"])
        return Validation(**saved) if saved else None
    has_question = fit.model.n_components and fit.model.effects
    return cross_validate(fit.observations.data, fit.model) if has_question else None


def findings(fit: Fit, effects: pd.DataFrame | None) -> list[str]:
    """Given the table from `compare_effects`, if there is one. What cannot be said is left out."""
    parts: list[Callable[[], list[str]]] = [lambda: _components(fit)]
    if effects is not None:
        first, *others = map(str, effects.index)
        parts = [lambda: _effect(fit, first, effects), lambda: _prediction(fit, first)]
        parts += [lambda name=name: _effect(fit, name, effects) for name in others]  # type: ignore[misc]
    found = []
    for part in (*parts, lambda: _unmodelled(fit), lambda: _odd(fit)):
        with suppress(InputError):
            found += part()
    return found


def trust(fit: Fit, effects: pd.DataFrame | None, verdicts: Verdicts) -> Answer:
    """One answer from the computation, the study's design and the model's checks."""
    question = "Can they be trusted?"
    details = list[str]()
    doubted = list[str]()
    if effects is not None:
        doubted = [*effects.index[~effects["reliable"].astype(bool)]]
        notes = effects["note"].iloc[np.argsort(effects["reliable"], kind="stable")]
        details = [f"{name}: {note}" for name, note in notes.items() if note]
        if not divides(data := fit.observations.data, "group"):
            why = "No group ties replicates together"
            if "group" in data.coords and len(classes(data, "group")[0]) == len(data):
                why = "Each sample is a group of its own"
            details.append(f"{why}, so the samples count as independent evidence.")
    if not fit.reliable:
        return Answer(question, False, "No. The computation failed its checks.")
    if doubted:
        return Answer(question, False, f"Not those on {listed(doubted)}.", tuple(details))
    passed = "The computation passed its checks"
    passed += ", and the design supports the comparison" * (effects is not None)
    doubt = "" if fit.is_exact else "it is an approximation"
    if verdicts.model.passed is False and not verdicts.model.is_minor:
        doubt = "the model does not fit in every respect, so intervals may be too narrow"
    if doubt:
        return Answer(question, False, f"With care. {passed}, but {doubt}.", tuple(details), True)
    return Answer(question, True, f"Yes. {passed}.", tuple(details))


def _effect(fit: Fit, name: str, effects: pd.DataFrame) -> list[str]:
    row = effects.loc[[name]].to_dict("records")[0]
    claim = f"samples drift over {name}" if name == fit.model.drift else f"samples differ by {name}"
    if name == "group":
        claim = "replicates within a group are alike"
    value = row["log_bayes_factor"]
    grade = next((word for least, word in _GRADES if abs(value) >= math.log(least)), None)
    factor = f"Bayes factor {_number(value)}"
    if grade is None:
        sentence = f"The data leave open whether the {claim} ({factor})."
    elif value < 0:
        sentence = f"There is {grade} evidence against the claim that the {claim} ({factor})."
    else:
        sentence = (
            f"There is {grade} evidence that the {claim} ({factor}). That accounts for "
            f"{row['share']:.0%} ({100 * row['low']:.0f} to {row['high']:.0%}) of the scores' "
            "variance."
        )
    if not row["reliable"]:
        return [f"Not to be trusted: {sentence[0].lower()}{sentence[1:]}"]
    is_asked = name == effects.index[0] or name not in _DESIGN
    if not (grade and value > 0 and is_asked and name in effect_maps(fit)):
        is_missed = name != "group" and row["residual_p"] <= SIGNIFICANT and value < math.log(3)
        return [sentence + f" But the residuals differ by {name}." * is_missed]
    if not math.isnan(row["held"]):
        rest = "still differ" if row["residual_p"] <= SIGNIFICANT else "show no more"
        sentence += f" The components hold {row['held']:.0%} of the raw difference, and the "
        sentence += f"residuals {rest}."
    return [sentence, *_where(fit, effect_maps(fit)[name])]


def _where(fit: Fit, maps: list[Map]) -> list[str]:
    found = max(maps, key=lambda each: np.mean(strength(fit, each) ** 2))
    strengths = strength(fit, found)
    if not (places := strongest_places(fit.observations.features, strengths)):
        return [f"No single feature surely differs by {found.effect}."]
    first, *others = places
    peak = found.values.isel(first.peak)
    units = transformed_units(fit)
    size = np.array([float(peak[name]) for name in ("mean", "low", "high")])
    mean = abs(size[0])
    (low, high) = np.sort(np.abs(size[1:]))
    amount = f"{mean:.3g} ({low:.3g} to {high:.3g}; {units})"
    if not found.versus:
        change = f"the value {'rises' if first.is_rise else 'falls'} by {amount} per unit"
    elif fit.model.transformation == "log":
        mean, low, high = np.exp(size)
        change = f"{found.level} is {mean:.3g} ({low:.3g} to {high:.3g}) times {found.versus}"
    else:
        side = "above" if first.is_rise else "below"
        change = f"{found.level} is {side} {found.versus} by {amount}"
    subject = f"The effect of {found.effect}"
    if found.versus == AVERAGE:
        subject = f"The {found.effect} that stands out most is {found.level}. It"
    sentence = f"{subject} is clearest at {first.words}, where at the peak {change}."
    if others:
        named = (f"{place.words} ({'higher' if place.is_rise else 'lower'})" for place in others)
        sentence += f" It is also clear at {'; and at '.join(named)}."
    sure = np.mean(strengths != 0)
    return [f"{sentence} The 90% interval excludes zero at {sure:.0%} of the features."]


def _prediction(fit: Fit, name: str) -> list[str]:
    if name in ("group", fit.model.drift):
        return []
    if (found := validation(fit)) is None:
        return [f"There are too few samples or groups to test how well {name} is predicted."]
    method = f"{found.folds} folds" + " of whole groups" * found.by_group + ", by quick fits"
    method += " that choose their model afresh" * (found.candidates > 1)
    if found.is_number:
        result = f"to within {found.score:.3g}, against {found.chance:.3g} by its mean"
    else:
        result = f"with {found.score:.0%} accuracy, against {found.chance:.0%} by guessing"
    return [f"In {found.samples:,} held-out samples, {name} is predicted {result} ({method})."]


def _components(fit: Fit) -> list[str]:
    if not (k := fit.model.n_components):
        return ["The model has no components: it takes all the variation for noise."]
    share = fit.idata["posterior"].to_dataset()["explained_variance"].values.mean((0, 1))
    found = f"The component holds {share[0]:.0%} of the variance."
    if k > 1:
        found = (
            f"The {k} components hold {share.sum():.0%} of the variance, the first {share[0]:.0%}."
        )
    if not fit.model.score_prior.effects.names and labellings(fit.observations.data):
        found += (
            " No groups were compared: bayes-stpca analyse, or a model with effects, does that."
        )
    return [found]


def _unmodelled(fit: Fit) -> list[str]:
    """A variable that the model lacks may still be what a component shows."""
    model = fit.model
    data = fit.observations.data
    found = []
    known = (*model.effects, *model.adjust, model.drift)
    if not model.n_components:
        return []
    scores = fit.flat_draws(with_loadings=False).scores.mean(0)
    for name in (name for name in labellings(data) if name not in known):
        levels, codes = classes(data, name)
        columns = np.eye(len(levels))[codes] if len(levels) <= len(data) / 2 else None
        if is_continuous(data[name]) and np.isfinite(values := numbers(data[name])).all():
            columns = np.vander(values - values.mean(), 2)
        if columns is None or scores.var(0).min() == 0:
            continue
        left = scores - columns @ np.linalg.lstsq(columns, scores)[0]
        share = 1 - (left**2).sum(0) / (len(data) - columns.shape[1]) / scores.var(0, ddof=1)
        if share.max() >= _DOMINANT:
            found.append(f"{name} accounts for {share.max():.0%} of component {share.argmax()}")
    return [f"Though the model does not know it, {listed(found[:_MOST_NAMED])}."] if found else []


def _odd(fit: Fit) -> list[str]:
    table = distances(fit)
    if not (count := int(table["flagged"].sum())):
        return ["No sample is odd."]
    ids = table.index[np.argsort(-excess(table), kind="stable")[: min(count, _MOST_NAMED)]]
    opening = f"{count} of the {len(table):,} samples {'is' if count == 1 else 'are'} odd"
    return [f"{opening}{', most of all samples' if count > len(ids) else ':'} {listed(ids)}."]


def _number(log_value: float) -> str:
    """A Bayes factor, which may be beyond a float."""
    if log_value > math.log(1e6) or log_value < math.log(1e-4):
        return f"10^{log_value / math.log(10):.0f}"
    return f"{float(f'{math.exp(log_value):.2g}'):,.7g}"
