"""Cells and features that would mislead any fit, named so that the user can correct them."""

import numpy as np

from bayes_stpca.data.censoring import censored_sides
from bayes_stpca.data.features import Features
from bayes_stpca.data.observations import Observations

_EXTREME_CELL = 30  # Robust sds from the feature's median.
_DOMINANT_FEATURE = 100  # Times the sd of every ordinary feature.
_MAD_TO_SD = 1.4826
_MOST_NAMED = 8


def anomalies(observations: Observations) -> list[str]:
    """A sentence on extreme cells, or else on dominant features, if there are any."""
    return _extreme_cells(observations) or _dominant_features(observations)


def constant_features(observations: Observations) -> list[str]:
    """A sentence each on the features that never vary, and on those that were never measured."""
    return _constant_features(observations) + _censored_features(observations)


def _censored_features(observations: Observations) -> list[str]:
    is_masked = observations.never_measured
    if not is_masked.any():
        return []
    count = int(is_masked.sum())
    masked = Features(observations.features.active.copy(data=is_masked))
    names = "; ".join(masked.name(i) for i in range(min(count, _MOST_NAMED)))
    more = f"; and {count - _MOST_NAMED:,} more" if count > _MOST_NAMED else ""
    counted = "1 feature is" if count == 1 else f"{count:,} features are"
    return [
        f"{counted} censored in every sample, and so masked ({names}{more}): nothing can be said "
        "of differences there."
    ]


def _constant_features(observations: Observations) -> list[str]:
    values = observations.data.values
    is_masked = ~np.isnan(observations.constants)
    is_flat = np.fmin.reduce(values) == np.fmax.reduce(values)
    is_constant = is_masked | (is_flat & (np.isfinite(values).sum(0) > 1))
    is_constant &= ~censored_sides(observations.data).any(0)
    if not is_constant.any():
        return []
    count = int(is_constant.sum())
    counted = "1 feature is" if count == 1 else f"{count:,} features are"
    first = Features(observations.features.active.copy(data=is_constant)).name(0)
    if is_masked.any():
        return [f"{counted} constant, first at {first}, and so masked."]
    return [  # As in a fit that was saved in format 1.
        f"{counted} constant, first at {first}, and this fit's noise variance is therefore too "
        "low: fit again, which masks them."
    ]


def _extreme_cells(observations: Observations) -> list[str]:
    """Cells far outside their features' range that also hold most of the data's variation."""
    given = observations.features.flatten(observations.data.values)
    values = observations.values * observations.scale
    distances = np.abs(values - np.median(values, axis=0)) * ~observations.is_missing
    if not distances.any():
        return []
    # A feature that hardly varies is measured by the livelier ones, so that a lone peak passes.
    sds = _MAD_TO_SD * np.median(distances, axis=0)
    floor = np.quantile(sds, 0.9) or np.median(distances[distances > 0])
    is_extreme = distances > _EXTREME_CELL * np.maximum(sds, floor)
    squares = (distances / distances.max()) ** 2
    if squares[is_extreme].sum() < squares.sum() / 2:
        return []
    sample, feature = np.unravel_index(np.argmax(distances * is_extreme), values.shape)
    count = int(is_extreme.sum())
    which = "it holds" if count == 1 else f"the {count:,} cells like it hold"
    return [
        f"The value {given[sample, feature]:g} of sample "
        f"{observations.data['sample'].values[sample]} at {observations.features.name(feature)} "
        f"is so far from the others that {which} most of the data's variation: if that is a "
        "fault, correct it or make it NaN; if not, robust=True or a transformation weighs it less."
    ]


def _dominant_features(observations: Observations) -> list[str]:
    """A few features, parted from all the rest by a wide gap in their scaled sds."""
    values = observations.values
    sds = np.std(values - values[0], axis=0)
    order = np.argsort(-sds)[: np.count_nonzero(sds)]
    ratios = (sds[order[:-1]] / sds[order[1:]])[: len(order) // 2]
    if not ratios.size or ratios.max() < _DOMINANT_FEATURE:
        return []
    others = int(ratios.argmax())
    more = f", like {others:,} more," if others else ""
    return [
        f"The feature at {observations.features.name(order[0])}{more} has at least "
        f"{ratios.max():.3g} times the sd of all the rest, and so drowns them: "
        "mask it, convert its units, or use scale='feature' (--scale feature)."
    ]
