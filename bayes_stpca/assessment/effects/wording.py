"""What a fit says of each of its effects, in plain sentences that are true as worded."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayes_stpca._runtime import numerics
from bayes_stpca._text import bayes_factor, listed, rounded
from bayes_stpca.assessment.effects.maps import located_terms
from bayes_stpca.assessment.effects.places import region_sentences, unit_suffix
from bayes_stpca.data.terms import Interaction, is_group, part_names
from bayes_stpca.data.units import SAMPLE, asked_among
from bayes_stpca.results.fit import Fit
from bayes_stpca.scan.scanner import Scanner
from bayes_stpca.scan.spreads import wider_level

_GRADES = ((100, "decisive"), (10, "strong"), (3, "weak"))  # Jeffreys's, but for the last word.
SOME_EVIDENCE = math.log(3)
_PLAIN = math.log(100)  # For an interaction that nobody asked about.
_MOST_CROSSED = 4  # Terms, whose pairs are scanned for one.
_MOST_CELLS = 24  # In such a pair.


def effect_findings(fit: Fit, effects: pd.DataFrame) -> dict[str, list[str]]:
    """The sentences on each row of the table from `compare_effects`."""
    rows: dict[Any, Any] = effects.to_dict("index")
    with numerics():
        located = located_terms(fit)
        findings = {
            name: _on_effect(fit.scanner, name, row, is_located=name in located)
            for name, row in rows.items()
        }
        for name, sentence in _unasked_interactions(fit.scanner):
            findings[name].append(sentence)
    return findings


def grade_of(log_factor: float) -> str | None:
    """How strong a Bayes factor is, for or against; None if it leaves the question open."""
    return next((word for least, word in _GRADES if abs(log_factor) >= math.log(least)), None)


def _verdict(scanner: Scanner, name: str, log_factor: float) -> str:
    """One sentence on whether a term makes a difference."""
    claim = _claim(scanner, name)
    if math.isnan(log_factor) and scanner.units(name).is_confounded:
        return f"The study's design cannot tell whether {claim}, so there is no Bayes factor."
    if math.isnan(log_factor):
        return f"No Bayes factor could be computed on whether {claim}."
    grade = grade_of(log_factor)
    factor = f"Bayes factor {bayes_factor(log_factor)}"
    if grade is None:
        return f"The data leave open whether {claim} ({factor})."
    if log_factor < 0:
        return (
            f"There is {grade} evidence against the claim that {claim} ({factor}), which holds "
            "only for differences of the size that the priors expect."
        )
    return f"There is {grade} evidence that {claim} ({factor})."


def _on_effect(
    scanner: Scanner, name: str, row: Mapping[str, Any], *, is_located: bool
) -> list[str]:
    value = row["log_bayes_factor"]
    opening = _verdict(scanner, name, value)
    if math.isnan(value):
        return [opening]
    if not row["reliable"]:
        return [f"Not to be trusted: {opening[0].lower()}{opening[1:]}"]
    if row["components_log_bayes_factor"] >= SOME_EVIDENCE and value >= SOME_EVIDENCE:
        opening += (
            f" That accounts for {row['share']:.0%} ({100 * row['low']:.0f} to {row['high']:.0%}) "
            "of the scores' variance."
        )
    if not is_located:
        return [opening]

    sentences = [opening + _units(scanner, name)]
    if value < SOME_EVIDENCE:
        sentences.append(_what_could_be_seen(scanner, name))
    elif regions := scanner.regions(name):
        sentences += region_sentences(scanner.observations, name, regions)
    else:
        sentences.append(f"No single place differs clearly enough by {name} to be named.")
    if wider := wider_level(scanner, name):
        sentences.append(
            f"The samples whose {name} is {wider[0]} have a larger spread: they vary about "
            f"{rounded(wider[1], 2)} times as much as the others. That is not counted as a "
            "difference in the mean."
        )
    return sentences


def _claim(scanner: Scanner, name: str) -> str:
    units = scanner.units(name)
    if name == scanner.roles.drift:
        return f"the samples drift over {name}"
    if isinstance(units.term, Interaction):
        first, *others = (part.name for part in units.term.parts)
        return f"the effect of {first} depends on {listed(others)}, the interaction {name}"
    if is_group(scanner.observations.data, name) and units.is_nuisance:
        return f"the replicates within a {name} are alike"
    return f"the samples differ by {name}"


def _units(scanner: Scanner, name: str) -> str:
    units = scanner.units(name)
    if units.name == SAMPLE:
        return ""
    side = "within" if units.is_within else "between"
    return f" The comparison is {side} the {units.count:,} values of {units.name}."


def _what_could_be_seen(scanner: Scanner, name: str) -> str:
    """For the contrast in the middle, if there are several."""
    sizes = scanner.detectable(name)
    sizes = sizes[np.isfinite(sizes).any(1)]
    unit = unit_suffix(scanner.observations)
    if not scanner.contrasts(name)[0].versus:
        unit += f" per unit of {name}"
    if 2 * len(sizes) < len(scanner.contrasts(name)):
        errors = scanner.differences(name, scanner.contrasts(name), measured=True).error
        return (
            f"The study has too few independent samples to have found a difference by {name} at a "
            "single feature, however large. The standard error at a typical feature is "
            f"{rounded(float(np.nanmedian(errors)), 2)}{unit}."
        )
    typical = float(np.median(np.nanmedian(sizes, axis=1)))
    largest = float(np.median(np.nanmax(sizes, axis=1)))
    return (
        f"The study could have seen a difference by {name} of about {rounded(typical, 2)}{unit} at "
        f"a typical feature, and of {rounded(largest, 2)} at the most variable one. It may have "
        "missed a smaller one."
    )


def _unasked_interactions(scanner: Scanner) -> list[tuple[str, str]]:
    """A sentence on each that is plain in the data, with the term that it is to follow."""
    data = scanner.observations.data
    parts = [part_names(data, name) for name in asked_among(data, scanner.roles.effects)]
    single = [names[0] for names in parts if len(names) == 1 and ":" not in names[0]]
    sentences = []
    for first, second in itertools.combinations(single[:_MOST_CROSSED], 2):
        cells = math.prod(scanner.units(name).columns.shape[1] for name in (first, second))
        if cells > _MOST_CELLS or any({first, second} == set(names) for names in parts):
            continue
        name = f"{first}:{second}"
        value = scanner.with_effect(name).log_bayes_factor(name)
        if value >= _PLAIN:
            sentence = (
                f"The effect of {first} plainly depends on {second} (local Bayes factor "
                f"{bayes_factor(value)}), so the averages over each may hide it. That is an "
                f"interaction: add {name} to the effects."
            )
            sentences.append((first, sentence))
    return sentences
