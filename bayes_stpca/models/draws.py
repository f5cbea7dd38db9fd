"""Draws of all of a model's variables, as plain arrays."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bayes_stpca._arrays import Array
from bayes_stpca.solvers.base import Solver
from bayes_stpca.solvers.subspace import SubspaceDraws


class Draws(NamedTuple):
    """B complete draws, before alignment."""

    values: Mapping[str, Array]  # Every hyper-parameter: (B,), or a scalar where it is fixed.
    scores: np.ndarray  # (B, n, k), of the rows.
    loadings: np.ndarray  # (B, k, d)
    variables: Mapping[str, np.ndarray] = {}  # (B, ...) the others that the model declares.
    solvers: Sequence[Sequence[Solver]] = ()  # R by level and draw, where that is at hand.
    cells: np.ndarray | None = None  # (B, M) the missing ones, in the model's units.
    projection: SubspaceDraws | None = None  # If there is one, the loadings are in its coordinates.
