"""When StPCA does without a table, and the kernel as the direct formula needs it."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from bayes_stpca._arrays import Array
from bayes_stpca.models.kernels import Kernel
from bayes_stpca.models.priors import Parameters
from bayes_stpca.models.stpca.likelihood import Problem
from bayes_stpca.solvers.base import Forms
from bayes_stpca.solvers.choice import is_kronecker
from bayes_stpca.solvers.direct import direct_forms

MAX_TABULATED = 3  # Free shape parameters.
MAX_SIDE = 1000  # Of a matrix that is decomposed in every gradient.
QUICK_SIDE = 32  # Up to this side, that costs less than reading a table of two shape parameters.
_QUICK_CELLS = 20_000  # And up to this many numbers rotated.


def side(problem: Problem) -> int:
    """Of the largest matrix that the direct formula decomposes."""
    sites = problem.observations.sites
    return max(sites.grid.shape[1:]) if sites.grid and _on_grid(problem) else len(sites)


def is_cheaper(problem: Problem) -> bool:
    """Whether a table would cost more than it saves."""
    (n, d), count = problem.observations.rows.shape, len(problem.shape)
    is_small = side(problem) <= QUICK_SIDE and (problem.k + n * problem.smooth) * d <= _QUICK_CELLS
    return count > MAX_TABULATED or (count > 1 and is_small)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Direct:
    """Has a table's `forms`, with no window."""

    parameters: Parameters
    rows: Array  # (n, categories, *sides)
    offsets: tuple[Array, ...]  # Along each axis of a grid; none if R is dense.
    points: Array  # Of a dense R, with the mask of pairs in one category.
    same: Array
    kernel: Kernel = field(metadata={"static": True})  # With its numbers blanked.
    names: tuple[str, ...] = field(metadata={"static": True})  # Of the locations' coordinates.
    shape: tuple[int, ...] = field(metadata={"static": True})
    k: int = field(metadata={"static": True})

    @classmethod
    def of(cls, problem: Problem, rows: np.ndarray) -> "Direct":
        """For the data in the chart's basis."""
        sites, kernel = problem.observations.sites, problem.kernel
        blank = kernel.with_values(dict.fromkeys(kernel.hyperparameters(), 1.0))
        statics = blank, sites.names, tuple(problem.shape.tolist()), problem.k
        if sites.grid and _on_grid(problem):
            rows = rows[:, np.argsort(sites.grid.cells)].reshape(-1, *sites.grid.shape)
            offsets = tuple(np.abs(axis[:, None] - axis) for axis in sites.grid.axes)
            return cls(problem.parameters, rows, offsets, None, None, *statics)
        same = sites.category[:, None] == sites.category
        return cls(problem.parameters, rows[:, None], (), sites.points, same, *statics)

    def forms(self, shape: jax.Array, taus: jax.Array, directions: jax.Array) -> Forms:
        """At the coordinates of the free shape parameters."""
        x = jnp.asarray(self.parameters.centre).at[np.array(self.shape)].set(shape)
        correlation = self.kernel.correlation(self.parameters.values(x, jnp), self.names, jnp)
        assert correlation is not None
        if self.offsets:
            assert correlation.along is not None
            factors = [correlation.along(*item) for item in enumerate(self.offsets)]
        else:
            factors = [correlation.between(self.points, self.points) * self.same]
        return direct_forms(factors, self.rows, taus, directions, self.k)


def _on_grid(problem: Problem) -> bool:
    correlation = problem.correlation(problem.parameters.centre[problem.shape])
    if correlation is None or correlation.along is None:
        return False
    return is_kronecker(correlation, problem.observations.sites)
