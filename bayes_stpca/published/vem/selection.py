"""The published gsPPCA algorithm, on labelled data."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca._runtime import numerics
from bayes_stpca.models.gsppca.model import GsPPCA
from bayes_stpca.published.vem.algorithm import select_variables


@dataclass(frozen=True, eq=False)
class VemSelection:
    """The features that variational EM selects.

    Attributes
    ----------
    selected
        Boolean, on the data's feature dimensions. Masked features are False.
    ranking
        The unmasked features' flat positions, from the most relevant.
    relevance
        The relaxed inclusion weight that they are ranked by. It is no probability.
    evidence_path
        By `size`, the number of top-ranked features: the noiseless model's log evidence. It treats
        the loadings as drawn anew for each sample, so it is a criterion and no Bayes factor.
    """

    selected: xr.DataArray
    ranking: np.ndarray
    relevance: xr.DataArray
    evidence_path: pd.Series
    noise_variance: float
    converged: bool


def vem(
    model: GsPPCA, data: object, *, locations: object = None, noise: str = "bias_corrected"
) -> VemSelection:
    """gsPPCA's published method: rank the features by variational EM, and cut the ranking.

    The cut is made where the method's own evidence is highest.

    Parameters
    ----------
    model
        A `GsPPCA`. Its `n_components`, `center` and `scale` are used, and none of its priors.
    data, locations
        As for `nuts`.
    noise
        The estimator of the noise variance: "bias_corrected", "maximum_likelihood" or "median".

    Returns
    -------
    A record with the `selected` features, the evidence along the ranking, and whether EM
    `converged`.

    Raises
    ------
    InputError
        If the model has an option that the published method lacks, or a cell is missing.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> rng = np.random.default_rng(0)
    >>> data = rng.normal(size=(12, 1)) * np.sin(np.arange(30) / 4)
    >>> data += rng.normal(scale=0.1, size=(12, 30))
    >>> data[:, 10:] = rng.normal(scale=0.1, size=(12, 20))
    >>> bool(bs.vem(bs.GsPPCA(1), data).selected[6])
    True
    """
    if not isinstance(model, GsPPCA):
        raise InputError(f"vem needs a model such as GsPPCA(3), not {type(model).__name__}.")
    if model.adjust or model.unequal_components or not model.is_exchangeable:
        raise InputError(
            "vem is the slides' method, which has no unequal_components, robust, effects, drift "
            "or adjust: leave them out, or use nuts."
        )
    with numerics():
        observations = model.observe(data, locations)
        observations.require_complete("Variational EM", "use nuts or laplace")
        model.check_fits(observations)
        result = select_variables(
            observations.values - observations.offset, model.n_components, noise=noise
        )
    features = observations.features
    return VemSelection(
        selected=(features.expand(result.selected) == 1).rename("selected"),
        ranking=np.flatnonzero(features.active.values)[result.ranking],
        relevance=features.expand(result.u).rename("relevance"),
        evidence_path=pd.Series(
            result.log_evidence, pd.Index(result.sizes, name="size"), name="log_evidence"
        ),
        noise_variance=result.noise_variance,
        converged=result.converged,
    )
