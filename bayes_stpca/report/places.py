"""Where a map is strongest, in words."""

from typing import NamedTuple

import numpy as np
import scipy.ndimage
import xarray as xr

from bayes_stpca.data.features import Features

_NEAR_PEAK = 0.7  # Of a region's strength, to its peak's.
_WORTH_NAMING = 0.6  # Of a further region's peak, to the first's.


class Place(NamedTuple):
    """A connected region in which a map is strong and has one sign."""

    words: str
    peak: dict[str, int]  # Positions along the features' dimensions.
    is_rise: bool


def strongest_places(features: Features, strength: np.ndarray, most: int = 3) -> list[Place]:
    """For (d,) signed strengths, the strongest first."""
    array = features.expand(strength).fillna(0.0)
    axes = [dim for dim in features.dims if features.location_names(dim) == [dim]]
    order = {dim: np.argsort(array[dim].values, kind="stable") for dim in axes}
    array = array.isel(order)
    # Categories and scattered points have no neighbours.
    neighbours = np.zeros((3,) * array.ndim, dtype=bool)
    neighbours[tuple(slice(None) if dim in axes else 1 for dim in features.dims)] = True
    values = array.values
    places = list[Place]()
    left = np.abs(values)
    least = _WORTH_NAMING * np.abs(values).max()
    while len(places) < most and left.max() > least:
        peak = np.unravel_index(left.argmax(), left.shape)
        region, hill = (
            _connected(values / values[peak] > share, peak, neighbours) for share in (_NEAR_PEAK, 0)
        )
        at = dict(zip(features.dims, map(int, peak), strict=True))
        at |= {dim: int(order[dim][at[dim]]) for dim in axes}
        places.append(Place(_words(features, array, region), at, bool(values[peak] > 0)))
        left[hill] = 0.0
    return places


def _connected(mask: np.ndarray, cell: tuple, neighbours: np.ndarray) -> np.ndarray:
    labels = scipy.ndimage.label(mask, neighbours)[0]
    return np.asarray(labels == labels[cell])


def _words(features: Features, array: xr.DataArray, region: np.ndarray) -> str:
    parts = []
    for dim, positions in zip(features.dims, np.nonzero(region), strict=True):
        if not (names := features.location_names(dim)):
            parts.append(f"{dim} {array[dim].values[positions[0]]}")
        for name in names:
            values = array[name].values[positions]
            units = array[name].attrs.get("units", name)
            ends = (_rounded(end, array[name].values) for end in (values.min(), values.max()))
            span = " to ".join(dict.fromkeys(ends))
            parts.append(f"{name} {span}" + f" {units}" * (units != name))
    return ", ".join(parts)


def _rounded(value: float, locations: np.ndarray) -> str:
    """With the decimals that tell neighbours apart."""
    steps = np.diff(np.unique(locations))
    decimals = int(np.ceil(-np.log10(np.median(steps)) - 1e-6)) if len(steps) else 4
    return f"{round(float(value), max(decimals, 0)):z.12g}"
