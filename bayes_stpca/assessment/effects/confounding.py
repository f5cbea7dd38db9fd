"""What the study's design cannot tell apart, whatever the data are."""

from typing import NamedTuple

import numpy as np
import scipy.linalg
import xarray as xr

from bayes_stpca.data.columns import column_name, column_names, header_of
from bayes_stpca.data.design import sample_times
from bayes_stpca.data.folds import GROUP
from bayes_stpca.data.nesting import count, fixing_columns, level_codes
from bayes_stpca.data.observations import Observations
from bayes_stpca.data.terms import Roles, effect_term, is_group
from bayes_stpca.data.units import SAMPLE, Units

# Shares of one variable's variation that another accounts for.
_WHOLLY = 0.99
_LARGELY = 0.8
_DRIFT_DEGREE = 3  # Of the polynomials that stand for a slow drift.


class Caveat(NamedTuple):
    """A sentence on an effect, and whether it spoils the Bayes factor."""

    sentence: str
    is_fatal: bool = False


def caveats(units: Units, roles: Roles, observations: Observations) -> list[Caveat]:
    """On one effect. A column of the design counts even where the model leaves it out."""
    data = observations.data
    name = units.term.name
    overlaps = _Overlaps(roles, observations)
    remarks = []
    for other in overlaps.others(name):
        share = overlaps.inside(name, other)
        if overlaps.is_same(name, other):
            remarks.append(_same(name, other))
        elif other in overlaps.left_out:
            remarks.append(_left_out(name, other, share))
        elif share > _LARGELY and not is_group(data, other):  # Subjects are meant to be nested.
            remarks.append(_nested(name, other, share))
    if not (units.is_nuisance or name == roles.drift):
        ignored = fixing_columns(data, units.term, (*roles.names, *overlaps.left_out))
        remarks += [_ignored(name, column.name, header_of(data[column.name])) for column in ignored]
    if units.is_confounded and not any(remark.is_fatal for remark in remarks):
        remarks.append(_no_freedom(units))
    return remarks


def divides(data: xr.DataArray, name: str) -> bool:
    """Whether the samples have this coordinate, with several levels and a repeat in some level."""
    return name in column_names(data) and 1 < count(level_codes(data, name)) < len(data)


class _Overlaps:
    """How much of each variable's variation lies in the span of each other one."""

    def __init__(self, roles: Roles, observations: Observations) -> None:
        data = observations.data
        self._modelled = [name for name in (*roles.effects, roles.drift) if name]
        named = {GROUP if is_group(data, n) else column_name(data, n) for n in roles.names}
        self.left_out = [n for n in (GROUP, "batch") if n not in named and divides(data, n)]
        spans = {n: _span(n, roles, observations) for n in (*self._modelled, *self.left_out)}
        self._spans = {name: span for name, span in spans.items() if span.size}

    def others(self, name: str) -> list[str]:
        """All but those that are left out, and that the model has under another name."""
        modelled = [other for other in self._modelled if other != name and other in self._spans]
        left_out = [other for other in self.left_out if other in self._spans]
        left_out = [o for o in left_out if not any(self.is_same(o, each) for each in modelled)]
        return modelled + left_out if name in self._spans else []

    def inside(self, name: str, other: str) -> float:
        """The share of the first that the second accounts for."""
        span = self._spans[name]
        return float(np.sum((self._spans[other].T @ span) ** 2) / span.shape[1])

    def is_same(self, name: str, other: str) -> bool:
        """Whether each accounts for the other."""
        return min(self.inside(name, other), self.inside(other, name)) > _WHOLLY


def _span(name: str, roles: Roles, observations: Observations) -> np.ndarray:
    """An orthonormal basis of the differences between samples that a variable can make."""
    data = observations.data
    if name == roles.drift:
        times = sample_times(data, name)
        columns = np.vander((times - times.mean()) / times.std(), _DRIFT_DEGREE + 1)
    elif name in roles.effects:
        term = effect_term(data, name)
        is_known = term.is_known(data)
        columns = term.columns(data)
        columns[~is_known] = columns[is_known].mean(0)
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


def _nested(name: str, other: str, share: float) -> Caveat:
    if share > _WHOLLY:
        return Caveat(
            f"{name} is fixed by {other}, so a difference counts only if the values of {other} "
            f"otherwise differ at random: vary {name} within {other} to be sure."
        )
    return Caveat(
        f"{name} is largely confounded with {other}, which accounts for {share:.0%} of its "
        f"variation, so few samples tell them apart. Vary {name} within {other}."
    )


def _left_out(name: str, other: str, share: float) -> Caveat:
    if other == GROUP:
        sentence = (
            "The model leaves out the data's group, so replicates of a subject pass for "
            "independent evidence: add group to the effects."
        )
        return Caveat(sentence, is_fatal=share > 1 - _WHOLLY)
    if share > _LARGELY:
        sentence = (
            f"{name} is {'fully' if share > _WHOLLY else 'largely'} confounded with batch, which "
            "the model leaves out: add batch to the effects."
        )
        return Caveat(sentence, is_fatal=True)
    return Caveat("The model leaves out the data's batch: add it to the effects.")


def _ignored(name: str, column: str, header: str) -> Caveat:
    return Caveat(
        f"Samples that share a {header} always share their {name}, and the model leaves {header} "
        f"out, so repeats may pass for evidence: read with group={header!r} or batch={header!r} "
        f"and add that to the effects. If it only follows from {name}, fit "
        f"data.drop_vars({column!r}).",
        is_fatal=True,
    )


def _no_freedom(units: Units) -> Caveat:
    name = units.term.name
    what = "samples" if units.name == SAMPLE else f"values of {units.name}"
    return Caveat(
        f"{name} is fully confounded with the other terms, which leave none of the {units.count} "
        f"{what} to test it with: measure more of those, or fit fewer terms.",
        is_fatal=True,
    )
