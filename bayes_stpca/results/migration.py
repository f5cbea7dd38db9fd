"""Bringing a fit that was saved in an earlier format up to the present one. Nothing is dropped."""

import xarray as xr

from bayes_stpca.models.base import Model
from bayes_stpca.results.recovery import with_component_variance

# Format 1's `log_likelihood` conditions on loadings that were fitted to the very sample, so ArviZ
# must not take it for a likelihood that it can leave out.
CONDITIONAL_LIKELIHOOD = "conditional_log_likelihood"


def migrated(tree: xr.DataTree, model: Model) -> xr.DataTree:
    """The tree in the present format."""
    if tree.attrs["format_version"] == 1:
        tree = _from_format_1(tree, model)
    return tree


def _from_format_1(tree: xr.DataTree, model: Model) -> xr.DataTree:
    data = tree["observed_data"].to_dataset()["X"]
    observations = model.observe_again(data, tree["constant_data"].to_dataset()["scale"])
    tree = with_component_variance(model, observations, tree)
    groups = {name: child.to_dataset() for name, child in tree.children.items()}
    if "log_likelihood" in groups:
        groups[CONDITIONAL_LIKELIHOOD] = groups.pop("log_likelihood")
    root = xr.Dataset(attrs=tree.attrs | {"format_version": 2})
    return xr.DataTree.from_dict({"/": root, **groups})
