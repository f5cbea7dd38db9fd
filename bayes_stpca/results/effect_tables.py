"""A fit's scan, and its maps and regions as labelled results."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.features import Features
from bayes_stpca.data.terms import Roles
from bayes_stpca.results.draws import FlatDraws
from bayes_stpca.results.shifts import coefficients
from bayes_stpca.results.statistics import INTERVAL
from bayes_stpca.scan.contrasts import Contrast
from bayes_stpca.scan.differences import summaries
from bayes_stpca.scan.regression import Estimates
from bayes_stpca.scan.scanner import Region, Scanner

_COMPLETIONS = 20  # Of the censored cells.


def scanner_of(draws: FlatDraws, with_cells: FlatDraws) -> Scanner:
    """With the posterior means of the scores, the noise scales and the unobserved cells."""
    model = draws.model
    observations = draws.observations
    cell_draws = np.zeros((0, 0))
    if observations.has_gaps:
        cells = with_cells.cells
        observations = observations.completed(cells.mean(0))
        cell_draws = cells[:: -(-len(cells) // _COMPLETIONS)].copy()
    length = float(np.median(draws.values["drift_length"])) if model.drift else None
    roles = Roles(model.effects, model.drift, model.adjust, length)
    scores = draws.scores.mean(0)
    return Scanner(observations, roles, scores, draws.noise_scales.mean(0), list(cell_draws))


def effect_map(
    scanner: Scanner, draws: FlatDraws, name: str, contrasts: list[Contrast], *, measured: bool
) -> xr.Dataset:
    """`Fit.effect`, with the dimension `level` if there are several contrasts."""
    observations = scanner.observations
    features = observations.features
    has_levels = len(contrasts) > 1
    if has_levels and "level" in features.active.coords:
        raise InputError("The features have a coordinate named level: give between=(a, b).")
    maps = summaries(scanner.differences(name, contrasts, measured=measured), INTERVAL)

    effects = draws.model.score_prior.effects
    weights = np.array([contrast.weights for contrast in contrasts])
    shifts = coefficients(effects, observations.data, draws.values, draws.scores)[name]
    moves = weights @ shifts[:, : weights.shape[1]]
    held = np.tensordot(moves, draws.loadings, ((0, 2), (0, 1))) / len(draws) * observations.scale
    maps["components"] = held * scanner.slopes if measured else held

    if not has_levels:
        return xr.Dataset({key: features.expand(rows[0]) for key, rows in maps.items()})
    by_level = xr.Dataset({key: features.expand(rows, "level") for key, rows in maps.items()})
    return by_level.assign_coords(level=scanner.units(name).term.levels)


def region_table(features: Features, regions: list[Region]) -> pd.DataFrame:
    """`Fit.regions`. An empty table has the same columns."""
    columns: dict[Hashable, np.ndarray] = {}
    for dim in features.dims:
        for name in dict.fromkeys([dim, *features.location_names(dim)]):
            places = features.by_feature(features.active[name])
            columns[name] = places[[region.extent.top for region in regions]]
            if places.dtype.kind in "iuf":
                inside = [places[region.extent.features] for region in regions]
                columns[f"{name}_from"] = np.array([each.min() for each in inside], places.dtype)
                columns[f"{name}_to"] = np.array([each.max() for each in inside], places.dtype)

    estimates = np.reshape([region.estimate for region in regions], (-1, len(Estimates._fields)))
    sizes = summaries(Estimates(*estimates.T), INTERVAL)
    results = {
        "difference": sizes["mean"],
        "low": sizes["low"],
        "high": sizes["high"],
        "log_bayes_factor": np.array([region.extent.log_factor for region in regions], float),
        "is_bound": np.array([region.is_bound for region in regions], bool),
        "level": np.array([region.contrast.level for region in regions], str),
        "versus": np.array([region.contrast.versus for region in regions], str),
    }
    # A dimension keeps its own name, even if it is called "level".
    return pd.DataFrame(columns | {f"{k}_" if k in columns else k: v for k, v in results.items()})
