"""The maps and the regions of all of a fit's effects, as plain data for tables and figures."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayes_stpca._runtime import numerics
from bayes_stpca.data.terms import is_group
from bayes_stpca.data.units import asked_among
from bayes_stpca.results.effect_tables import region_table
from bayes_stpca.results.fit import Fit
from bayes_stpca.scan.contrasts import level_contrasts


class Map(NamedTuple):
    """One of an effect's maps: a `level` less what it is set against, or with neither a slope."""

    effect: str
    level: str
    versus: str
    values: xr.Dataset  # As from `Fit.effect`, on the features' dimensions alone.

    @property
    def title(self) -> str:
        """For a figure."""
        if not self.versus:
            return f"Per unit of {self.effect}"
        return f"{self.effect}: {self.level} less {self.versus}"


def effect_maps(fit: Fit, *, measured: bool = False) -> dict[str, list[Map]]:
    """Of every effect but a `group` that is only allowed for."""
    data = fit.observations.data
    names = fit.model.score_prior.effects.names
    mapped = [name for name in names if not is_group(data, name) or name in located_terms(fit)]
    return {name: maps_of(fit, name, measured=measured) for name in mapped}


def maps_of(
    fit: Fit, name: str, between: Sequence[object] | None = None, *, measured: bool = False
) -> list[Map]:
    """Two levels give their difference, and a drift the rise of its trend.

    More levels give each less their average, and a number its slope.
    """
    fit.require_effect(name)
    with numerics():
        contrasts = fit.scanner.contrasts(name, between)
    if len(contrasts) == 1:
        values = fit.contrast_map(name, contrasts, measured=measured)
        return [Map(name, contrasts[0].level, contrasts[0].versus, values)]
    contrasts = level_contrasts(fit.scanner.units(name).term)
    by_level = fit.contrast_map(name, contrasts, measured=measured)
    return [
        Map(name, contrast.level, contrast.versus, by_level.isel(level=i, drop=True))
        for i, contrast in enumerate(contrasts)
    ]


def strength(fit: Fit, effect_map: Map) -> np.ndarray:
    """(d,) a map in sds of each feature, and zero where its interval holds zero."""
    observations = fit.observations
    flatten = observations.features.flatten
    mean, low, high = (flatten(effect_map.values[name].values) for name in ("mean", "low", "high"))
    sd = np.sqrt(np.mean(observations.rows**2, axis=0)) * observations.scale
    # A feature that hardly varies would magnify a difference that is too small to matter.
    floor = 0.1 * np.median(sd[sd > 0])
    return np.where((low > 0) | (high < 0), mean / np.hypot(sd, floor), 0.0)


def located_terms(fit: Fit) -> tuple[str, ...]:
    """Those whose regions are reported: the effects that are asked about, and the drift."""
    effects = fit.model.score_prior.effects
    asked = asked_among(fit.observations.data, effects.effects)
    return (*asked, effects.drift) if effects.drift else asked


def all_regions(fit: Fit) -> pd.DataFrame:
    """`Fit.regions` of each of the `located_terms` in turn, after a column `effect`."""
    with numerics():
        pairs = [(n, region) for n in located_terms(fit) for region in fit.scanner.regions(n)]
    table = region_table(fit.observations.features, [region for _, region in pairs])
    table.insert(0, "effect", np.array([name for name, _ in pairs], str))
    return table
