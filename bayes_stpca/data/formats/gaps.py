"""`read(missing=)`: the values that stand for a gap, and the padding of short traces."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.axes import Axes, inside, is_numeric, numeric_dims, usual_step
from bayes_stpca.data.censoring import censored_sides, has_censoring, with_sides
from bayes_stpca.data.formats.options import Missing


def missing_option(given: Any) -> Missing | None:
    """From the user's argument. Text that spells a number counts as that number."""
    if given is None or isinstance(given, bool | np.bool_):
        return Missing() if given else None
    marks = list(given) if np.iterable(given) and not isinstance(given, str) else [given]
    if not all(isinstance(mark, Real | str) for mark in marks):
        raise InputError(f"missing must be True, or values such as [-9999], not {given!r}.")
    numbers = []
    texts = []
    for mark in marks:
        try:
            numbers.append(float(mark))
        except ValueError:
            texts.append(mark.strip().casefold())
    return Missing(tuple(numbers), tuple(texts))


def unmarked(data: xr.DataArray, missing: Missing | None) -> xr.DataArray:
    """With NaN in place of the numbers that mean missing, also as single precision stores them."""
    if not (missing and missing.numbers):
        return data
    with np.errstate(over="ignore"):
        marks = [*missing.numbers, *np.array(missing.numbers, np.float32)]
    return data.where(~np.isin(data.values, marks))


def longest(samples: Sequence[xr.DataArray]) -> int:
    """The position of the sample whose axes the others are padded to."""
    return int(np.argmax([sample.size for sample in samples]))


def padded(sample: xr.DataArray, axes: Axes) -> xr.DataArray:
    """With NaN at those locations of `axes` that lie beyond its own ends."""
    for dim in numeric_dims(sample):
        if dim in axes and is_numeric(axes[dim]):
            locations = sample[dim].values
            target = axes[dim]
            is_within = inside(
                target, (locations.min(), locations.max()), margin=usual_step(target) / 2
            )
            sample = sample.reindex({dim: np.append(locations, target[~is_within])})
    return with_sides(sample, censored_sides(sample)) if has_censoring(sample) else sample
