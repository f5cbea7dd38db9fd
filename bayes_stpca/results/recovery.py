"""`component_variance` for a fit in format 1, which saved only the eigenvalues of WᵀW."""

import numpy as np
import xarray as xr

from bayes_stpca.data.observations import Observations
from bayes_stpca.models.base import Model
from bayes_stpca.results import layout
from bayes_stpca.results.draws import FlatDraws
from bayes_stpca.results.variances import Variation


def with_component_variance(
    model: Model, observations: Observations, tree: xr.DataTree
) -> xr.DataTree:
    """A copy in which the saved eigenvalues are `loading_eigenvalue`, beside the held variances.

    A draw that kept its loadings gets the exact variances. One that did not gets their exact sum,
    and a close estimate of how that is divided.
    """
    if not model.n_components:
        return tree
    tree = tree.copy()
    mode = FlatDraws(model, observations, tree["mode"].to_dataset())
    kept = FlatDraws.of(model, observations, tree)
    every = FlatDraws.of(model, observations, tree, with_loadings=False)
    variations = {"mode": _exact(mode), "posterior": _exact(kept)}
    if len(kept) < len(every):
        variations["posterior"] = _between(kept, every)
    for name, variation in variations.items():
        group = tree[name].to_dataset()
        saved = group["component_variance"]
        held = variation.by_rank()["component_variance"].reshape(saved.shape)
        tree[name] = group.assign(loading_eigenvalue=saved, component_variance=(saved.dims, held))
    return tree


def _exact(draws: FlatDraws) -> Variation:
    return Variation.of(draws.observations.design.to_rows(draws.scores), draws.loadings)


def _between(kept: FlatDraws, every: FlatDraws) -> Variation:
    """At all the draws, of which only `kept` have their loadings.

    Each draw's `explained_variance` gives the diagonal of its sums of squares M. Their
    correlations are those of the chain's last kept signal, seen in this draw's own scores.
    """
    design = every.observations.design
    chains, length = every.shape
    labels = every.group[layout.SAMPLE_DIMS[1]].values
    last = np.searchsorted(kept.group[layout.SAMPLE_DIMS[1]].values, labels, "right") - 1
    nearest = (np.arange(chains)[:, None] * kept.shape[1] + last).ravel()
    gram = _exact(kept).gram[nearest]
    basis = np.linalg.qr(design.to_rows(every.scores))[0]
    overlap = basis.mT @ design.to_rows(kept.scores)[nearest]
    borrowed = overlap @ gram @ overlap.mT

    noise = every.model.noise.total_variance(every.values, every.observations.features)
    noise = design.size * noise * every.noise_scales.mean(1)
    shares = every.group["explained_variance"].values.reshape(chains * length, -1)
    diagonal = shares * (noise / (1 - shares.sum(1)))[:, None]
    stretch = np.sqrt(diagonal / np.einsum("bii->bi", borrowed).clip(np.finfo(float).tiny))
    return Variation(gram, stretch[:, :, None] * borrowed * stretch[:, None], design.size)
