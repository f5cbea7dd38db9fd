"""SpStPCA's MAP, at fixed values of a and b."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from bayes_stpca.models import ppca
from bayes_stpca.models.draws import Draws
from bayes_stpca.models.priors import Parameters
from bayes_stpca.models.spstpca.prior import Column
from bayes_stpca.solvers.spectral import Spectral
from bayes_stpca.targets.spstpca.descent import SparseMode, SparseProblem, find_map


class MapEstimate(NamedTuple):
    """A MAP estimate, with what it was found for."""

    problem: SparseProblem
    mode: SparseMode
    values: Mapping[str, float]

    def draws(self) -> Draws:
        """The estimate as one draw."""
        loadings = self.mode.loadings[None]
        noise = self.mode.noise_variance
        scores = ppca.scores(self.problem.rows, loadings, noise)
        return Draws({**self.values, "noise_variance": noise}, scores, loadings)


def problem_at(
    rows: np.ndarray, column: Column, parameters: Parameters, values: Mapping[str, float]
) -> SparseProblem:
    """The posterior of the loadings and the noise, with the other hyper-parameters fixed."""
    covariance = Spectral(values["signal_variance"] * column.eigenvalues, column.basis)
    is_free = "noise_variance" in parameters.names
    prior = partial(parameters.log_density, "noise_variance") if is_free else None
    return SparseProblem(rows, covariance, values["l1_scale"], prior)


def from_centre(
    rows: np.ndarray, column: Column, parameters: Parameters, centre: Draws
) -> MapEstimate:
    """The MAP next to the variational mean, at its a and b."""
    values = {name: float(np.ravel(value)[0]) for name, value in centre.values.items()}
    problem = problem_at(rows, column, parameters, values)
    return MapEstimate(
        problem, find_map(problem, centre.loadings[0], values["noise_variance"]), values
    )


def sharpen(rows: np.ndarray, column: Column, parameters: Parameters, centre: Draws) -> Draws:
    """`from_centre`, as a draw."""
    return from_centre(rows, column, parameters, centre).draws()
