"""A region in words: where it lies, and how large its difference is."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayes_stpca._text import rounded
from bayes_stpca.data.features import Features
from bayes_stpca.data.observations import Observations
from bayes_stpca.results.effect_tables import region_table
from bayes_stpca.scan.scanner import Region

_MOST_NAMED = 3  # Regions, in a sentence.


def place_of(features: Features, row: Mapping[str, Any], *, top: bool = False) -> str:
    """For a row of `Fit.regions`, such as "sensor CO, time 6 to 7 s"; or only its `top`."""
    parts = []
    for dim in features.dims:
        names = features.location_names(dim)
        if not names:
            parts.append(f"{dim} {row[dim]}")
        for name in names:
            coordinate = features.active[name]
            ends = [row[name]] if top else [row[f"{name}_from"], row[f"{name}_to"]]
            span = " to ".join(dict.fromkeys(_location(end, coordinate.values) for end in ends))
            unit = coordinate.attrs.get("units", name)
            parts.append(f"{name} {span}" if unit == name else f"{name} {span} {unit}")
    return ", ".join(parts)


def region_sentences(observations: Observations, name: str, regions: list[Region]) -> list[str]:
    """On the best of one term's regions, of which there must be one; and on the next few."""
    features = observations.features
    rows: list[Any] = region_table(features, regions[:_MOST_NAMED]).to_dict("records")
    place = place_of(features, rows[0])
    top = place_of(features, rows[0], top=True)
    at_top = "There" if top == place else f"At its top, {top},"
    change = _change(regions[0], rows[0], name, unit_suffix(observations))
    sentences = [f"The effect of {name} is clearest at {place}. {at_top} {change}."]
    if len(regions) > 1:
        others = zip(regions[1:], rows[1:], strict=False)
        named = (f"{place_of(features, row)} ({_direction(region)})" for region, row in others)
        sentence = f"It is also clear at {'; and at '.join(named)}."
        if len(regions) > len(rows):
            sentence += f" There are {len(regions):,} regions in all."
        sentences.append(sentence)
    return sentences


def unit_suffix(observations: Observations) -> str:
    """The measurements' unit after a space, if they have one."""
    unit = observations.data.attrs.get("units")
    return f" {unit}" if unit else ""


def _change(region: Region, row: Mapping[str, Any], name: str, unit: str) -> str:
    level = region.contrast.level
    versus = region.contrast.versus
    is_rise = region.extent.is_rise
    sign = 1 if is_rise else -1
    size = sign * row["difference"]
    low, high = sorted([sign * row["low"], sign * row["high"]])
    if versus:
        claim = f"{level} is {'above' if is_rise else 'below'} {versus}"
        per_unit = ""
    else:
        claim = f"the value {'rises' if is_rise else 'falls'}"
        per_unit = f" per unit of {name}"
    if region.is_bound and low > 0:
        return f"{claim} by at least {rounded(low)}{unit}{per_unit}, as many cells are censored"
    amount = f"{rounded(size)}{unit} (90% interval {rounded(low)} to {rounded(high)}){per_unit}"
    if low > 0:
        return f"{claim} by {amount}"
    return (
        f"{claim}, which shows only with its neighbours or once the background is allowed for: "
        f"that feature alone gives {amount}"
    )


def _direction(region: Region) -> str:
    if not region.contrast.versus:
        return "rising" if region.extent.is_rise else "falling"
    return f"{region.contrast.level} is {'higher' if region.extent.is_rise else 'lower'}"


def _location(value: float, locations: np.ndarray) -> str:
    """With the decimals that tell neighbours apart."""
    steps = np.diff(np.unique(locations))
    decimals = max(int(np.ceil(-np.log10(np.median(steps)) - 1e-6)), 0) if len(steps) else 4
    # A location such as 402.5 is given as it was typed, though 402 would tell it from 405.
    if abs(round(float(value), decimals + 1) - value) <= 1e-9 * abs(value):
        decimals += 1
    return f"{round(float(value), decimals):z.12g}"
