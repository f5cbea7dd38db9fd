"""The differences that a term can be asked for, such as cases less controls."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayes_stpca._errors import InputError
from bayes_stpca.data.design import Term, as_text
from bayes_stpca.data.terms import AnyTerm, Drift, Interaction

AVERAGE = "the average"
REST = "the rest"
# Of two levels, one with such a name is subtracted from the other.
_REFERENCES = {"control", "healthy", "well", "normal", "background", "blank", "no", "false", "0"}
_REFERENCES |= {"placebo", "untreated", "none", "negative", "before", "pre", "baseline", "early"}
_LISTED = 12  # Levels, in a message.


class Contrast(NamedTuple):
    """A `level` less what it is set against; or, with neither, a slope per unit."""

    level: str
    versus: str
    weights: tuple[float, ...]  # Of the term's levels, or of its standardised number.
    to_typical: float = 1.0  # Turns a number's difference into that over two of its sds.

    def on_columns(self, term: AnyTerm) -> np.ndarray:
        """The weights of the coefficients of the term's columns."""
        weights = np.array(self.weights)
        return weights @ term.shapes if isinstance(term, Drift) else weights


def tested_contrasts(term: AnyTerm, counts: np.ndarray) -> list[Contrast]:
    """Two levels give their difference, and more give each level against the rest.

    The rest are weighted by their `counts` of units. An interaction takes the products of its
    parts' contrasts, with equal weights, and a drift the rise of the straight line through it.
    """
    if isinstance(term, Interaction):
        each = [tested_contrasts(part, np.ones(_size(part))) for part in term.parts]
        return [_product(term, contrasts) for contrasts in itertools.product(*each)]
    if term.levels is None:
        return level_contrasts(term)
    if isinstance(term, Drift):
        centred = term.times - term.times.mean()
        weights = np.ptp(centred) * centred / (centred @ centred)
        to_typical = 2 * centred.std() / np.ptp(centred)
        return [Contrast("the trend's end", "its start", tuple(weights), to_typical)]
    names = as_text(term.levels).tolist()
    if len(names) == 2:
        return [contrast_between(term, sorted(names, key=lambda n: n.casefold() in _REFERENCES))]
    contrasts = []
    for name, indicator in zip(names, np.eye(len(names)), strict=True):
        rest = counts * (1 - indicator)
        contrasts.append(Contrast(name, REST, tuple(indicator - rest / max(rest.sum(), 1))))
    return contrasts


def level_contrasts(term: AnyTerm) -> list[Contrast]:
    """Each level less the levels' average, or a number's slope."""
    if isinstance(term, Interaction):
        each = itertools.product(*map(level_contrasts, term.parts))
        products = [_product(term, contrasts) for contrasts in each]
        if term.levels is None:
            return products
        named = zip(products, term.levels, strict=True)
        return [product._replace(level=str(name), versus=AVERAGE) for product, name in named]
    if isinstance(term, Term) and term.levels is None:
        return [Contrast("", "", (1 / term.sd,), 2 * term.sd)]
    assert term.levels is not None
    rows = np.eye(len(term.levels)) - 1 / len(term.levels)
    names = as_text(term.levels).tolist()
    return [Contrast(name, AVERAGE, tuple(row)) for name, row in zip(names, rows, strict=True)]


def contrast_between(term: AnyTerm, between: Sequence[object]) -> Contrast:
    """For (a, b), a less b. An interaction also takes one such pair for each of its parts."""
    is_list = np.iterable(between) and not isinstance(between, str)
    pair: list[Any] = list(between) if is_list else []
    if isinstance(term, Interaction) and pair and all(np.ndim(each) == 1 for each in pair):
        if len(pair) != len(term.parts):
            raise InputError(f"between needs a pair for each part of {term.name}, not {between!r}.")
        return _product(term, list(map(contrast_between, term.parts, pair)))
    if len(pair) != 2:
        raise InputError(f"between must be two values of {term.name}, (a, b), not {between!r}.")

    each = level_contrasts(term)
    if term.levels is None:
        numbers = pd.to_numeric(pd.Series(pair), errors="coerce").to_numpy(float)
        if not np.isfinite(numbers).all():
            raise InputError(f"{term.name} is a number, so between must be two, not {between!r}.")
        step = numbers[0] - numbers[1]
        weights = step * np.array(each[0].weights)
        names = [f"{term.name} {number:g}" for number in numbers]
        to_typical = each[0].to_typical / abs(step or 1)
    else:
        first, second = (each[_position(term.name, term.levels, value)] for value in pair)
        weights = np.subtract(first.weights, second.weights)
        names = [first.level, second.level]
        to_typical = first.to_typical
    if not weights.any():
        raise InputError(f"between names the same {term.name} twice: give two different values.")
    return Contrast(names[0], names[1], tuple(weights), to_typical)


def _product(term: Interaction, contrasts: Sequence[Contrast]) -> Contrast:
    """A difference of differences, worded as one difference in two conditions."""
    weights = functools.reduce(np.kron, (np.array(contrast.weights) for contrast in contrasts))
    to_typical = math.prod(contrast.to_typical for contrast in contrasts)
    ordered = sorted(zip(term.parts, contrasts, strict=True), key=lambda pair: bool(pair[1].versus))
    *inner, (_, outer) = ordered
    if not outer.versus:
        return Contrast("", "", tuple(weights), to_typical)
    differences = (
        f"{contrast.level} less {contrast.versus}"
        if contrast.versus
        else f"the slope by {part.name}"
        for part, contrast in inner
    )
    level = f"{' for '.join(differences)} in {outer.level}"
    return Contrast(level, f"the same in {outer.versus}", tuple(weights), to_typical)


def _size(term: Term) -> int:
    return 1 if term.levels is None else len(term.levels)


def _position(name: str, levels: np.ndarray, value: object) -> int:
    texts = as_text(levels)
    matches = texts == str(value)
    if not matches.any() and not np.iterable(value):
        matches = np.array([level == value for level in levels])
    if not matches.any():
        listed = ", ".join(map(repr, texts[:_LISTED].tolist()))
        if len(texts) > _LISTED:
            listed += ", …"
        raise InputError(f"{name} has no level {value!r}; it has {listed}.")
    return int(matches.argmax())
