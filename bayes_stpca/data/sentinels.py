"""Values that stand for a lost reading, which a fit would take for the largest signal of all."""

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.features import Features

# What loggers write for a lost reading, and the ends of their integer types.
_NINES = (999, 999.9, 999.25, 999.99, 9999, 9999.9, 9999.99, 99999, 999999, 9999999, 99999999)
_INTEGER_ENDS = (-(2**15), 2**15 - 1, 2**16 - 1, -(2**31), 2**31 - 1, 2**32 - 1)
_CODES = np.array([*_NINES, *(-code for code in _NINES), *_INTEGER_ENDS])
_OVERFLOW = 1e30
_CODE_RANGES = 3  # A known code lies this many times its feature's range beyond that range.
_LONE_GAP = 10  # Any other value lies this many times as far out as every cell but its like.


def is_code(values: np.ndarray) -> np.ndarray:
    """Whether each value is a well-known code, also as single precision stores it."""
    codes = np.concatenate([_CODES, _CODES.astype(np.float32)])
    return np.isin(values, codes) | (np.abs(values) >= _OVERFLOW)


def refuse_sentinels(data: xr.DataArray, features: Features, *, is_transformed: bool) -> None:
    """Refuse the data's least or greatest value if it cannot be a reading like the others.

    That is so of a well-known code far outside its feature's range. It is so too of any one value
    that lies far beyond all else and holds most of the variation, unless the data are to be
    transformed, which is how a true reading of that size is fitted.
    """
    values = features.flatten(data.values)
    for extreme in (np.nanmin(values), np.nanmax(values)):
        is_extreme = values == extreme
        advice = ""
        if is_code(extreme):
            is_sentinel = is_extreme & _is_beyond_range(values, extreme)
        elif extreme and not is_transformed and _is_lone(values, is_extreme):
            is_sentinel = is_extreme
            advice = " If it is a real one, fit transformation='asinh' (--transformation asinh)."
        else:
            continue
        if not is_sentinel.any():
            continue
        sample, feature = np.argwhere(is_sentinel)[0]
        count = int(is_extreme.sum())
        exact = repr(float(extreme)).removesuffix(".0")
        others = f", in {count:,} cells in all," if count > 1 else ""
        raise InputError(
            f"The value {extreme:.10g} of sample {data['sample'].values[sample]} at "
            f"{features.name(feature)}{others} is so far from the other readings that it looks "
            "like the mark of a lost or overflowed one. Either fit it as missing, by reading with "
            f"missing=[{exact}] (--missing {exact}) or making it NaN; or correct it, "
            f"or drop the sample.{advice}"
        )


def _is_beyond_range(values: np.ndarray, code: float) -> np.ndarray:
    """(d,) whether the code is far outside each feature's readings, among (N, d) values."""
    is_reading = ~(np.isnan(values) | is_code(values))
    if not is_reading.any():
        return np.zeros(values.shape[1], dtype=bool)
    low = values.min(0, where=is_reading, initial=np.inf)
    high = values.max(0, where=is_reading, initial=-np.inf)
    # A feature with too few readings to have a range is measured by all the data.
    has_range = (is_reading.sum(0) > 2) & (high > low)
    low = np.where(has_range, low, low.min())
    high = np.where(has_range, high, high.max())
    return np.maximum(low - code, code - high) > _CODE_RANGES * (high - low)


def _is_lone(values: np.ndarray, is_extreme: np.ndarray) -> bool:
    """Whether some cells lie far beyond all others, measured from their features' other cells."""
    is_other = ~(np.isnan(values) | is_extreme)
    counts = is_other.sum(0)
    if (counts <= is_extreme.sum(0)).any():  # The usual value of a feature marks nothing.
        return False
    distances = np.abs(values - values.sum(0, where=is_other) / counts)
    ordinary = distances[is_other]
    unit = ordinary.max()
    if not unit:
        return False
    extreme = distances[is_extreme] / unit
    return bool(extreme.max() > _LONE_GAP and extreme @ extreme > np.sum((ordinary / unit) ** 2))
