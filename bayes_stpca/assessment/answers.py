"""Each term's answer: its row of the report's first table, its sentences, and what is drawn."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayes_stpca._runtime import numerics
from bayes_stpca._text import bayes_factor, rounded
from bayes_stpca.assessment.effects.maps import Map, strength
from bayes_stpca.assessment.effects.places import place_of, unit_suffix
from bayes_stpca.assessment.effects.wording import SOME_EVIDENCE, grade_of
from bayes_stpca.assessment.validation import Validation
from bayes_stpca.data.columns import as_times, find_column, holds_numbers
from bayes_stpca.data.labellings import classes
from bayes_stpca.data.terms import part_names
from bayes_stpca.results.fit import Fit

_MOST_CLASSES = 8  # That can be told apart by colour.
_NOTHING = "–"


class TermAnswer(NamedTuple):
    """What the study says of one term, each part in a few words."""

    term: str
    evidence: str
    place: str
    size: str
    prediction: str
    on_difference: tuple[str, ...] = ()  # The same in whole sentences.
    on_prediction: tuple[str, ...] = ()


class Portrait(NamedTuple):
    """One term as it is drawn, in the units that were measured."""

    means: dict[str, np.ndarray]  # (d,) for each class.
    difference: Map
    regions: pd.DataFrame  # Those of that difference, best first.


class Crossing(NamedTuple):
    """An interaction's samples at the top of its best region."""

    place: str
    names: tuple[str, str]  # Of the term along the axis, and of the one that has a line a level.
    samples: pd.DataFrame  # The `along` and `across` level of each sample, and its `value`.


def term_answer(
    fit: Fit,
    row: Mapping[Any, Any],
    regions: pd.DataFrame | None,
    validation: Validation | None,
) -> TermAnswer:
    """From the term's `row` of `compare_effects`, with its `effect`, and its `shown_regions`."""
    place = _NOTHING
    size = _NOTHING
    if regions is not None and len(regions):
        best = regions.to_dict("records")[0]
        place = place_of(fit.observations.features, best)
        size = size_of(fit, best)
    prediction = _NOTHING if validation is None else _prediction(validation)
    return TermAnswer(row["effect"], _evidence(row), place, size, prediction)


def size_of(fit: Fit, region: Mapping[Any, Any]) -> str:
    """A region's difference at its top, with its interval; or its bound."""
    unit = unit_suffix(fit.observations)
    level = region.get("level_", region["level"])
    subject = f"{level} less {region['versus']}" if region["versus"] else "Per unit"
    if region["is_bound"] and region["low"] > 0:
        return f"{subject}: at least {rounded(region['low'])}{unit}"
    if region["is_bound"] and region["high"] < 0:
        return f"{subject}: at most {rounded(region['high'])}{unit}"
    size, low, high = (rounded(region[name]) for name in ("difference", "low", "high"))
    return f"{subject}: {size}{unit} ({low} to {high})"


def shown_regions(regions: pd.DataFrame, row: Mapping[Any, Any]) -> pd.DataFrame:
    """One term's regions; or none, if there is no evidence of a difference to place."""
    has_difference = row["reliable"] and row["log_bayes_factor"] >= SOME_EVIDENCE
    return regions[(regions["effect"] == row["effect"]) & has_difference]


def portrait(fit: Fit, term: str, regions: pd.DataFrame) -> Portrait:
    """With the comparison that has the best region, or else the strongest of the first."""
    with numerics():
        contrasts = fit.scanner.contrasts(term)  # Those of the regions: each level less the rest.
    levels = regions["level_" if "level_" in regions else "level"]
    if len(regions):
        contrasts = [each for each in contrasts if each.level == levels.iloc[0]]
    maps = [
        Map(term, each.level, each.versus, fit.contrast_map(term, [each], measured=True))
        for each in contrasts[:_MOST_CLASSES]
    ]
    difference = max(maps, key=lambda each: np.mean(strength(fit, each) ** 2))
    regions = regions[levels == difference.level]

    observations = fit.observations
    values = pd.DataFrame(observations.features.flatten(observations.data.values))
    names = _class_names(observations.data, term)
    if len(set(names)) > _MOST_CLASSES:
        names = np.where(names == difference.level, names, "the others")
    means = {str(name): rows.mean().to_numpy() for name, rows in values.groupby(names)}
    return Portrait(means, difference, regions)


def crossing(fit: Fit, term: str, regions: pd.DataFrame) -> Crossing | None:
    """None unless the term is an interaction that has a region."""
    observations = fit.observations
    data = observations.data
    first, *others = part_names(data, term)
    if not others or regions.empty:
        return None
    best = regions.to_dict("records")[0]
    top = {dim: int(np.argmax(data[dim].values == best[dim])) for dim in observations.features.dims}
    rest = ":".join(others)
    samples = pd.DataFrame(
        {
            "along": _class_names(data, rest),
            "across": _class_names(data, first),
            "value": data.isel(top).values,
        }
    )
    return Crossing(place_of(observations.features, best, top=True), (rest, first), samples)


def _class_names(data: xr.DataArray, term: str) -> np.ndarray:
    """(N,) each sample's level or cell. A number or a date is split at the middle of its values."""
    parts = []
    for part in part_names(data, term):
        column = find_column(data, part)
        levels, codes = classes(data, str(column.name))
        if holds_numbers(column) or (column.dtype.kind == "M" and len(levels) > _MOST_CLASSES):
            values = as_times(column)
            is_high = values > np.median(np.unique(values))
            parts.append(np.where(is_high, f"high {part}", f"low {part}"))
        else:
            parts.append(np.array(levels)[codes])
    return np.array([", ".join(cell) for cell in zip(*parts, strict=True)])


def _evidence(row: Mapping[Any, Any]) -> str:
    value = row["log_bayes_factor"]
    if math.isnan(value):
        return "Cannot be tested"
    grade = grade_of(value)
    if not row["reliable"]:
        words = "Not to be trusted"
    elif grade is None:
        words = "Open"
    else:
        words = f"{grade.capitalize()} {'for' if value > 0 else 'against'}"
    return f"{words} (Bayes factor {bayes_factor(value)})"


def _prediction(validation: Validation) -> str:
    metrics = validation.metrics
    names = {"auc": "AUC", "balanced_accuracy": "balanced accuracy", "rmse": "RMSE", "r2": "R²"}
    parts: list[str] = []
    for name, words in names.items():
        if name not in metrics.index or pd.isna(metrics.loc[name, "value"]):
            continue
        value, low, high = (
            rounded(figure) if name == "rmse" else f"{figure:z.2f}" for figure in metrics.loc[name]
        )
        has_interval = not parts and metrics.loc[name].notna().all()
        parts.append(f"{words} {value} ({low} to {high})" if has_interval else f"{words} {value}")
    return ", ".join(parts) or _NOTHING
