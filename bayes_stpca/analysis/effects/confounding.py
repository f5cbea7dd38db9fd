"""What the study's design cannot tell apart, whatever the data are."""

from typing import NamedTuple

import numpy as np
import scipy.linalg
import xarray as xr

from bayes_stpca.data.design import Term, sample_times
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.effects import Effects

_WHOLLY, _LARGELY = 0.99, 0.8  # Shares of one variable's variation that another accounts for.
_DRIFT_DEGREE = 3  # Of the polynomials that stand for a slow drift.


class Caveat(NamedTuple):
    """A sentence on an effect, and whether it spoils the Bayes factor."""

    sentence: str
    is_fatal: bool = False


def caveats(effects: Effects, observations: Observations) -> dict[str, list[Caveat]]:
    """By effect. A `group` or `batch` counts even where the model leaves it out."""
    known = (*effects.names, *observations.adjust)
    left_out = [n for n in ("group", "batch") if n not in known and divides(observations.data, n)]
    spans = {name: _span(name, effects, observations) for name in (*effects.names, *left_out)}
    spans = {name: span for name, span in spans.items() if span.size}

    def inside(name: str, other: str) -> float:
        return float(np.sum((spans[other].T @ spans[name]) ** 2) / spans[name].shape[1])

    def is_same(name: str, other: str) -> bool:
        return min(inside(name, other), inside(other, name)) > _WHOLLY

    found: dict[str, list[Caveat]] = {name: [] for name in effects.names}
    for name, own in found.items():
        for other in (other for other in spans if other != name and name in spans):
            share = inside(name, other)
            if other in left_out and any(is_same(other, e) for e in found if e != name):
                continue  # The model has it under another name.
            if is_same(name, other):
                own.append(_same(name, other))
            elif other in left_out:
                own += _left_out(name, other, share)
            elif share > _LARGELY and other != "group":  # Subjects are meant to be nested.
                own.append(_nested(name, other, share, is_drift=name == effects.drift))
    return found


def divides(data: xr.DataArray, name: str) -> bool:
    """Whether the samples have this coordinate, with several levels and a repeat in some level."""
    is_there = name in data.coords and data[name].dims == ("sample",)
    return is_there and 0 < int(level_codes(data, name).max()) < len(data) - 1


def level_codes(data: xr.DataArray, name: str) -> np.ndarray:
    """Each sample's level as an integer. Blanks count as one level."""
    return np.unique(data[name].values.astype(str), return_inverse=True)[1]


def _span(name: str, effects: Effects, observations: Observations) -> np.ndarray:
    """An orthonormal basis of the differences between samples that a variable can make."""
    data = observations.data
    if name == effects.drift:
        times = sample_times(data, name)
        columns = np.vander((times - times.mean()) / times.std(), _DRIFT_DEGREE + 1)
    elif name in effects.names:
        columns = Term.of(data, name).columns(data)
    else:
        codes = level_codes(data, name)
        columns = np.eye(codes.max() + 1)[codes]
    rows = observations.design.to_rows(columns - columns.mean(0))
    axes, lengths, _ = scipy.linalg.svd(rows, full_matrices=False)
    return axes[:, lengths > 1e-8 * np.linalg.norm(columns)]


def _same(name: str, other: str) -> Caveat:
    return Caveat(
        f"{name} is fully confounded with {other}: they divide the samples alike, so a difference "
        f"may come from either. Only samples that vary one but not the other can tell.",
        is_fatal=True,
    )


def _nested(name: str, other: str, share: float, *, is_drift: bool) -> Caveat:
    if share > _WHOLLY:
        # Subjects differ at random, but batches need not; a drift is told apart by its smoothness.
        return Caveat(
            f"{name} is fully confounded with {other}, which determines it, so a difference counts "
            f"only if the values of {other} otherwise differ at random: vary it within {other}.",
            is_fatal=other == "batch" and not is_drift,
        )
    return Caveat(
        f"{name} is largely confounded with {other}, which accounts for {share:.0%} of its "
        f"variation, so few samples tell them apart. Vary {name} within {other}."
    )


def _left_out(name: str, other: str, share: float) -> list[Caveat]:
    if other == "group":
        sentence = (
            "The model leaves out the data's group, so replicates of a subject pass for "
            "independent evidence: add group to the effects."
        )
        return [Caveat(sentence, is_fatal=share > 1 - _WHOLLY)]
    if share > _LARGELY:
        sentence = (
            f"{name} is {'fully' if share > _WHOLLY else 'largely'} confounded with batch, which "
            "the model leaves out: add batch to the effects."
        )
        return [Caveat(sentence, is_fatal=True)]
    return [Caveat("The model leaves out the data's batch: add it to the effects.")]
