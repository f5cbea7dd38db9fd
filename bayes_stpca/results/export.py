"""A fit's groups as ArviZ takes them: at common draws, and under names that it leaves free."""

import json
import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayes_stpca.results import layout
from bayes_stpca.results.draws import FlatDraws
from bayes_stpca.results.migration import CONDITIONAL_LIKELIHOOD

# ArviZ makes dimensions of these names itself, and fails on data that already have them.
_RENAMED = {"sample": "observation", "component": "principal_component", "group": "sample_group"}
# It cannot stack variables that have further coordinates. The data's groups keep them.
_STACKED = {"posterior", "feature_draws", "prior", "log_likelihood", "log_prior"}


def spread_over(draws: FlatDraws, count: int) -> FlatDraws:
    """`count` of the draws, rounded up to the same in each chain and evenly spaced; or them all."""
    chains, length = draws.shape
    each = min(math.ceil(count / chains), length)
    group = draws.group.isel(draw=np.arange(each) * length // each)
    return FlatDraws(draws.model, draws.observations, group)


def without_strays(draws: FlatDraws, tree: xr.DataTree) -> FlatDraws:
    """With a neighbour in place of each draw that an approximation put where the posterior is not.

    A Gaussian's tail may cross a cliff in the posterior. Leaving a sample out divides by its
    density, so one draw from beyond the cliff would take all the weight.
    """
    labels = draws.group["draw"].values
    is_stray = np.isin(labels, json.loads(tree.attrs.get("stray_draws", "[]")))
    if is_stray.all() or not is_stray.any():
        return draws
    sound = np.flatnonzero(~is_stray)
    nearest = sound[np.searchsorted(sound, np.arange(len(labels))) % len(sound)]
    group = draws.group.isel(draw=nearest).assign_coords(draw=labels)
    return FlatDraws(draws.model, draws.observations, group)


def groups_at(tree: xr.DataTree, draws: FlatDraws) -> dict[str, xr.Dataset]:
    """Copies of a fit's groups, with the posterior and the sampler's statistics at some draws."""
    groups = {name: child.to_dataset() for name, child in tree.children.items()}
    groups.pop(CONDITIONAL_LIKELIHOOD, None)
    groups["posterior"] = draws.group
    if "mean" in draws.group:
        groups.pop("feature_draws", None)
    if "sample_stats" in groups:
        groups["sample_stats"] = groups["sample_stats"].sel(draw=draws.group["draw"].values)
    return {name: group.copy(deep=True) for name, group in groups.items()}


def by_draw(draws: FlatDraws, variables: Mapping[str, np.ndarray]) -> xr.Dataset:
    """(B,) or (B, N) arrays as a group at these draws."""
    coords = {dim: draws.group[dim].values for dim in layout.SAMPLE_DIMS}
    group = xr.Dataset(coords=coords)
    for name, values in variables.items():
        shaped = values.reshape(*draws.shape, *values.shape[1:])
        group[name] = ((*layout.SAMPLE_DIMS, "sample")[: shaped.ndim], shaped)
    if "sample" in group.dims:
        group = group.assign_coords(sample=draws.observations.data["sample"].values)
    return group


def as_tree(groups: Mapping[str, xr.Dataset], attrs: Mapping[Hashable, Any]) -> xr.DataTree:
    """With none of the names that ArviZ needs for itself."""
    groups = {
        name: group.reset_coords(drop=True) if name in _STACKED else group
        for name, group in groups.items()
    }
    names = _free_names(groups)
    renamed = {
        key: group.rename({old: new for old, new in names.items() if _has(group, old)})
        for key, group in groups.items()
    }
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=dict(attrs)), **renamed})


def for_installed_arviz(tree: xr.DataTree) -> Any:
    """The tree itself, or before ArviZ 1 its `InferenceData`."""
    import arviz  # It is slow to import, and nothing else needs it.

    if not arviz.__version__.startswith("0."):
        return tree
    groups: dict[str, Any] = {name: child.to_dataset() for name, child in tree.children.items()}
    return arviz.InferenceData(attrs=tree.attrs, **groups)


def _has(group: xr.Dataset, name: Hashable) -> bool:
    return name in group.dims or name in group.coords


def _free_names(groups: Mapping[str, xr.Dataset]) -> dict[Hashable, str]:
    taken = {name for group in groups.values() for name in (*group.variables, *group.dims)}
    names: dict[Hashable, str] = {}
    for old, new in _RENAMED.items():
        while new in taken:
            new += "_"
        names[old] = new
    return names
