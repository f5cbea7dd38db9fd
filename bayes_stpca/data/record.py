"""The record of a preparation, and the checks on the options that go into it."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Self

import xarray as xr

from bayes_stpca._errors import InputError, require_count
from bayes_stpca.data.axes import Range, Ranges, numeric_dims
from bayes_stpca.data.formats.options import option

Exclusions = Mapping[str, Sequence[Range]]


@dataclass
class Record:
    """What was done to the training samples, and all that is needed to do it to another."""

    resample: bool = False
    baseline: dict[str, Range] = field(default_factory=dict)
    crop: dict[str, Range] = field(default_factory=dict)
    exclude: dict[str, list[Range]] = field(default_factory=dict)
    align: dict[str, float] = field(default_factory=dict)
    bin: dict[str, int] = field(default_factory=dict)
    normalise: str | None = None
    min_sd: float | None = None
    # What the training samples gave:
    raw_axes: dict[str, list] = field(default_factory=dict)
    axes: dict[str, list] = field(default_factory=dict)
    alignment_references: dict[str, list[list[float]]] = field(default_factory=dict)
    quotient_reference: list[float] = field(default_factory=list)
    masked: list[int] = field(default_factory=list)  # Flat positions.

    @classmethod
    def parse(cls, text: str) -> Self:
        """The record in `attrs["preparation"]`. A step that it does not name was not done."""
        return cls(**json.loads(text))

    def text(self) -> str:
        return json.dumps(vars(self))

    @property
    def changes_values(self) -> bool:
        """Whether more was done than choosing locations."""
        return bool(
            self.baseline or self.align or self.bin or self.normalise or self.min_sd is not None
        )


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


def checked_sd(min_sd: float | None) -> float | None:
    if min_sd is not None and not _is_size(min_sd):
        raise InputError(f"{option('min_sd')} must be a number of at least 0, not {min_sd!r}.")
    return None if min_sd is None else float(min_sd)


def _is_size(value: object) -> bool:
    return isinstance(value, Real) and 0 <= float(value) < math.inf


def _rising(ends: Iterable[float | None]) -> Range:
    """A range with its lower end first, and None for an open end."""
    low, high = ends
    numbers = -math.inf if low is None else low + 0.0, math.inf if high is None else high + 0.0
    low, high = (None if math.isinf(end) else float(end) for end in sorted(numbers))
    return low, high
