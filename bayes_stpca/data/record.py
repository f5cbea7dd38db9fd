"""The record of a preparation, and the checks on the options that go into it."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, Self

import xarray as xr

from bayes_stpca._errors import InputError, require_count
from bayes_stpca.data.axes import OPEN, Range, Ranges, numeric_dims
from bayes_stpca.data.derivatives import DEFAULT_WINDOW, least_window
from bayes_stpca.data.formats.options import option
from bayes_stpca.data.normalisation import METHODS

Exclusions = Mapping[str, Sequence[Range]]
Derivatives = Mapping[str, int | tuple[int, int]]

_HIGHEST_ORDER = 4
# A saved fit knows samples that were prepared for it by the text of their record. These fields are
# written only if they are used, so that the text of every other preparation stays as it was saved.
_OPTIONAL = ("limits", "marked_limits", "derivative", "prepared_limits", "scatter_reference")


@dataclass
class Record:
    """What was done to the training samples, and all that is needed to do it to another."""

    resample: bool = False
    limits: Range | None = None
    marked_limits: Range | None = None  # Those that hold only for the cells that a file marks.
    baseline: dict[str, Range] = field(default_factory=dict)
    crop: dict[str, Range] = field(default_factory=dict)
    exclude: dict[str, list[Range]] = field(default_factory=dict)
    align: dict[str, float] = field(default_factory=dict)
    bin: dict[str, int] = field(default_factory=dict)
    normalise: str | None = None
    derivative: dict[str, tuple[int, int]] = field(default_factory=dict)  # Order and window.
    min_sd: float | None = None
    # Of the values that the other steps give: "levels" has the labels by dimension, and "low" and
    # "high" are flat over those, with None for no limit.
    prepared_limits: dict[str, Any] = field(default_factory=dict)
    # What the training samples gave:
    raw_axes: dict[str, list] = field(default_factory=dict)
    axes: dict[str, list] = field(default_factory=dict)
    alignment_references: dict[str, list[list[float]]] = field(default_factory=dict)
    quotient_reference: list[float] = field(default_factory=list)
    scatter_reference: list[float] = field(default_factory=list)
    masked: list[int] = field(default_factory=list)  # Flat positions.

    @classmethod
    def parse(cls, text: str) -> Self:
        """The record in `attrs["preparation"]`. A step that it does not name was not done."""
        return cls(**json.loads(text))

    def text(self) -> str:
        """The record as it is kept in `attrs["preparation"]`."""
        fields = vars(self).items()
        return json.dumps({name: kept for name, kept in fields if kept or name not in _OPTIONAL})

    @property
    def changes_values(self) -> bool:
        """Whether more was done than choosing locations and marking the cells at a limit."""
        steps = (self.baseline, self.align, self.bin, self.normalise, self.derivative)
        return any(steps) or self.min_sd is not None

    def steps(self) -> list[str]:
        """What was done, in order and in words."""
        steps = []
        if self.resample:
            steps.append("resampled to common axes")
        if self.limits:
            steps.append(_censoring(*self.limits))
        if self.marked_limits:
            steps.append(
                f"{_censoring(*self.marked_limits)} only where the file says so, as other features "
                "have many readings beyond that"
            )
        for dim, ends in self.baseline.items():
            steps.append(f"baseline over {dim} {_span(*ends)} subtracted")
        steps += [f"{dim} cropped {_span(*ends)}" for dim, ends in self.crop.items()]
        for dim, ranges in self.exclude.items():
            steps += [f"{dim} {_span(*ends)} excluded" for ends in ranges]
        steps += [f"{dim} aligned by at most {shift:g}" for dim, shift in self.align.items()]
        steps += [f"{dim} averaged in bins of {size}" for dim, size in self.bin.items()]
        if self.normalise is not None:
            steps.append(f"normalised by {METHODS[self.normalise]}")
        for dim, (order, window) in self.derivative.items():
            steps.append(f"derivative of order {order} along {dim}, over {window} points")
        if self.min_sd is not None:
            features = "1 feature" if len(self.masked) == 1 else f"{len(self.masked):,} features"
            steps.append(f"{features} with an sd of at most {self.min_sd:g} masked")
        if self.prepared_limits:
            steps.append("censored at the limits that the readings show")
        return steps


def raw_window(crop: Ranges | None, baseline: Ranges | None) -> Ranges:
    """The ranges of the raw data that are needed: the crop, widened to hold the baseline."""
    window = checked_ranges("crop", crop)
    for dim, (low, high) in checked_ranges("baseline", baseline).items():
        if dim in window:
            start, end = window[dim]
            window[dim] = (
                None if start is None or low is None else min(start, low),
                None if end is None or high is None else max(end, high),
            )
    return window


def checked_ranges(step: str, ranges: Ranges | None) -> dict[str, Range]:
    try:
        return {dim: _rising(ends) for dim, ends in dict(ranges or {}).items()}
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{step} must give a range for each dimension, such as {{'time': (0, 60)}}, not "
            f"{ranges!r}."
        ) from error


def checked_exclusions(exclude: Exclusions | None) -> dict[str, list[Range]]:
    try:
        return {dim: list(map(_rising, ranges)) for dim, ranges in dict(exclude or {}).items()}
    except (TypeError, ValueError) as error:
        raise InputError(
            "exclude must give a list of ranges for each dimension, such as "
            f"{{'ppm': [(4.5, 5)]}}, not {exclude!r}."
        ) from error


def checked_shifts(align: Mapping[str, float] | None) -> dict[str, float]:
    if align is None:
        return {}
    if not isinstance(align, Mapping) or not all(_is_size(s) and s > 0 for s in align.values()):
        raise InputError(
            "align must give the largest shift for each dimension as a positive number, such as "
            f"{{'ppm': 0.02}}, not {align!r}."
        )
    return {dim: float(shift) for dim, shift in align.items()}


def checked_bins(
    bin: int | Mapping[str, int] | None, data: xr.DataArray, source: str
) -> dict[str, int]:
    if bin is None:
        return {}
    if isinstance(bin, Mapping):
        return {dim: require_count("bin", size) for dim, size in bin.items()}
    if not (dims := numeric_dims(data)):
        raise InputError(f"{source} has no numeric dimension: leave out {option('bin')}.")
    return dict.fromkeys(dims, require_count("bin", bin))


def checked_derivatives(derivative: Derivatives | None) -> dict[str, tuple[int, int]]:
    """The order and the window by dimension."""
    if derivative is None:
        return {}
    refusal = InputError(
        f"{option('derivative')} must give each dimension an order from 1 to {_HIGHEST_ORDER}, or "
        "that and a larger, odd number of points of at least 3, such as {'nm': 1} or "
        f"{{'nm': (2, 11)}}, not {derivative!r}."
    )
    if not isinstance(derivative, Mapping):
        raise refusal
    filters = {}
    for dim, given in derivative.items():
        numbers = given if isinstance(given, Sequence) else (given, DEFAULT_WINDOW)
        if len(numbers) != 2 or not all(map(_is_whole, numbers)):
            raise refusal
        order, window = map(int, numbers)
        if not 1 <= order <= _HIGHEST_ORDER or window % 2 == 0 or window < least_window(order):
            raise refusal
        filters[dim] = (order, window)
    return filters


def checked_limits(limits: Range | None) -> Range | None:
    """The lower and upper limit, each None if there is none; or None if there is neither."""
    if limits is None:
        return None
    refusal = InputError(
        f"{option('limits')} must be the lowest and the highest value that can be measured, in "
        f"that order and with None for no limit, such as (0.45, None), not {limits!r}."
    )
    try:
        low, high = limits
        lowest = -math.inf if low is None else low + 0.0
        highest = math.inf if high is None else high + 0.0
        is_rising = bool(lowest < highest)
    except (TypeError, ValueError) as error:
        raise refusal from error
    if not is_rising:
        raise refusal
    ends = _rising((lowest, highest))
    return None if ends == OPEN else ends


def checked_sd(min_sd: float | None) -> float | None:
    if min_sd is not None and not _is_size(min_sd):
        raise InputError(f"{option('min_sd')} must be a number of at least 0, not {min_sd!r}.")
    return None if min_sd is None else float(min_sd)


def _is_size(value: object) -> bool:
    return isinstance(value, Real) and 0 <= float(value) < math.inf


def _is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _span(low: float | None, high: float | None) -> str:
    start = "the start" if low is None else f"{low:g}"
    end = "the end" if high is None else f"{high:g}"
    return f"from {start} to {end}"


def _censoring(low: float | None, high: float | None) -> str:
    sides = []
    if low is not None:
        sides.append(f"at or below {low:g}")
    if high is not None:
        sides.append(f"at or above {high:g}")
    return f"censored {' and '.join(sides)}"


def _rising(ends: Iterable[float | None]) -> Range:
    """A range with its lower end first, and None for an open end."""
    low, high = ends
    lowest = -math.inf if low is None else low + 0.0
    highest = math.inf if high is None else high + 0.0
    low, high = (None if math.isinf(end) else float(end) for end in sorted((lowest, highest)))
    return low, high
