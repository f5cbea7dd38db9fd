"""A fit's draws in the terms of the generative NumPyro function."""

import numpy as np

from bayes_stpca.models.priors import is_free
from bayes_stpca.models.scores import COMPONENT_COVARIANCE
from bayes_stpca.results.draws import FlatDraws


def site_values(draws: FlatDraws, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """(B, ...) of every site but the data."""
    model = draws.model
    observations = draws.observations
    sites = {n: draws.values[n] for n, p in model.hyperparameters().items() if is_free(p)}
    # A variable with labels of its own, as the effects' shares are, follows from the others.
    drawn = {variable.name for variable in model.variables() if not variable.labels}
    sites |= {name: value for name, value in draws.variables.items() if name in drawn}
    unmixed = draws.loadings
    if COMPONENT_COVARIANCE.name in sites:
        unmixed = np.linalg.solve(np.linalg.cholesky(sites[COMPONENT_COVARIANCE.name]), unmixed)
    sites |= model.loading_prior.sites(draws.values, unmixed.mT, observations.features, rng)
    sites |= {"loadings": draws.loadings.mT, "scores": observations.design.to_rows(draws.scores)}
    return {name: np.array(value) for name, value in sites.items()}
