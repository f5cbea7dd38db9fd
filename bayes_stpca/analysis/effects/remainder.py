"""The part of an effect's raw difference that the components leave in the residuals."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from bayes_stpca.analysis.effects.confounding import divides, level_codes
from bayes_stpca.data.design import Term
from bayes_stpca.results.fit import Fit

PERMUTATIONS = 499
_DRAWS = 100


class Remainder(NamedTuple):
    """Of one effect."""

    held: float  # The share of the raw difference's sum of squares that the components remove.
    p_value: float  # Of the difference in the residuals.


def remainders(fit: Fit, rng: np.random.Generator) -> dict[str, Remainder]:
    """By effect, in the model's units. A drift has none."""
    observations = fit.observations
    draws = fit.flat_draws(_DRAWS)
    data = observations.data
    design = observations.design
    signal = np.tensordot(draws.scores, draws.loadings, ((0, 2), (0, 1))) / len(draws)
    # A noisy sample counts for as little as it does in the fit.
    scales = draws.noise_scales.mean(0)
    estimator = design.regression(scales)[0]
    roots = scales[:, None] ** -0.5
    raw, left = (
        roots * (values - design.columns @ (estimator @ values))
        for values in (observations.values, observations.values - signal)
    )
    gram = left @ left.T
    free = scipy.linalg.orth(roots * design.columns)
    # Only the part of a labelling that the scores do not span can show in the residuals.
    spanned = scipy.linalg.orth(roots * np.hstack([design.columns, draws.scores.mean(0)]))
    room = np.eye(len(data)) * (1 + 1e-9) - spanned @ spanned.T

    terms = {name: Term.of(data, name) for name in (*fit.model.effects, *fit.model.adjust)}
    names = [name for name, term in terms.items() if term.levels is not None]
    codes = {name: level_codes(data, name) for name in names + ["group"] * divides(data, "group")}
    found = {}
    for name in fit.model.effects:
        columns = terms[name].columns(data)
        weighted = roots * columns
        span = scipy.linalg.orth(weighted - free @ (free.T @ weighted), rcond=1e-8)
        held = 1 - np.sum((span.T @ left) ** 2) / max(np.sum((span.T @ raw) ** 2), 1e-300)
        values = codes.get(name, columns[:, 0])
        shuffled = permutations(values, {n: c for n, c in codes.items() if n != name}, rng)
        observed, *chance = (_between(gram, v) / _between(room, v) for v in (values, *shuffled))
        as_large = np.sum(np.array(chance) >= observed * (1 - 1e-9))
        found[name] = Remainder(float(np.clip(held, 0, 1)), (1 + as_large) / (1 + len(chance)))
    return found


def _between(gram: np.ndarray, values: np.ndarray) -> float:
    """The sum of squares between integer levels, or along a number."""
    if values.dtype.kind == "f":
        centred = values - values.mean()
        return float(centred @ gram @ centred / (centred @ centred))
    sums = np.sum(gram, 1, where=values[:, None] == values)
    return float(sums @ (1 / np.bincount(values)[values]))


def permutations(
    values: np.ndarray, others: dict[str, np.ndarray], rng: np.random.Generator
) -> list[np.ndarray]:
    """Whole groups trade their values, and only within the levels of the other variables."""
    units = np.arange(len(values))
    # The coarsest variable that fixes the value, such as a subject or a batch, moves whole.
    for codes in others.values():
        if _is_constant_within(values, codes) and codes.max() < units.max():
            units = codes
    first = np.unique(units, return_index=True)[1]
    blocks = [c for c in others.values() if _is_constant_within(c, units)]
    blocks = [c[first] for c in blocks if not _is_constant_within(values, c)]
    strata = np.unique([np.zeros(len(first)), *blocks], axis=1, return_inverse=True)[1].ravel()
    found = []
    places = np.argsort(strata, kind="stable")
    for _ in range(PERMUTATIONS):
        moved = np.empty_like(first)
        moved[places] = first[np.lexsort([rng.random(len(first)), strata])]
        found.append(values[moved][units])
    return found


def _is_constant_within(values: np.ndarray, codes: np.ndarray) -> bool:
    return bool((values == values[np.unique(codes, return_index=True)[1]][codes]).all())
