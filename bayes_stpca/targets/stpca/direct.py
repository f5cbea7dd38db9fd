"""When StPCA does without a table, and the kernel as the direct formula needs it."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from bayes_stpca._arrays import Array
from bayes_stpca.models.kernels import Kernel
from bayes_stpca.models.priors import Parameters
from bayes_stpca.solvers.base import Forms
from bayes_stpca.solvers.choice import is_kronecker
from bayes_stpca.solvers.direct import Rows, direct_forms
from bayes_stpca.solvers.eigen import is_mirrored
from bayes_stpca.targets.stpca.likelihood import Block

MAX_TABULATED = 3  # Free shape parameters.
MAX_SIDE = 1000  # Of a matrix that is decomposed in every gradient.
QUICK_SIDE = 32  # Up to this side, that costs less than reading a table of two shape parameters.
_QUICK_CELLS = 20_000  # And up to this many numbers rotated.


def applies(block: Block, most: int) -> bool:
    """Whether the formula applies, with no matrix to decompose that has a side over `most`."""
    if block.level.dim or is_independent(block):
        return not block.level.dim
    return max(_sides(block)) <= most


def can_serve(block: Block, most: int) -> bool:
    """Whether it applies, and could spare the sampler a table over the kernel's shape."""
    return bool(len(block.shape)) and applies(block, most)


def is_quick(block: Block, n: int) -> bool:
    """Whether the formula costs about as little as reading a table of n rows."""
    is_small = (block.k + n * block.smooth) * len(block.sites) <= _QUICK_CELLS
    return is_small and applies(block, QUICK_SIDE)


def is_cheaper(block: Block, n: int) -> bool:
    """Whether a table of n rows would cost more than it saves."""
    if len(block.shape) > (1 if is_quick(block, n) else MAX_TABULATED):
        return True
    if block.smooth or not (block.k and can_serve(block, MAX_SIDE)):
        return False
    # A gradient's measured costs: a table's grows as n², and the formula's only as n.
    formula = 8 * sum(side**2 for side in _sides(block)) + len(block.sites) * (n / 18 + 3 * block.k)
    return formula < len(block.shape) * n**2


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Direct:
    """Has a table's `forms`, with no window."""

    parameters: Parameters
    rows: Rows
    samples: Array  # (N or n, features): the rows that the weights weigh.
    offsets: tuple[Array, ...]  # Along each axis of a grid; none if R is dense.
    points: Array  # Of a dense R, with the mask of pairs in one category.
    same: Array
    kernel: Kernel = field(metadata={"static": True})  # With its numbers blanked.
    names: tuple[str, ...] = field(metadata={"static": True})  # Of the locations' coordinates.
    shape: tuple[int, ...] = field(metadata={"static": True})
    k: int = field(metadata={"static": True})
    mirrored: tuple[int, ...] = field(metadata={"static": True})  # The long, evenly spaced axes.

    @classmethod
    def of(cls, block: Block, rows: np.ndarray, samples: np.ndarray, x: np.ndarray) -> "Direct":
        """For the data in the chart's basis, and hyper-parameters near the coordinates `x`."""
        sites = block.sites
        kernel = block.kernel
        blank = kernel.with_values(dict.fromkeys(kernel.hyperparameters(), 1.0))
        statics = blank, sites.names, tuple(block.shape.tolist()), block.k
        offsets: tuple[np.ndarray, ...] = ()
        points = None
        same = None
        if sites.grid and _on_grid(block):
            order = np.argsort(sites.grid.cells)
            rows = rows[:, order]
            samples = samples[:, order]
            offsets = tuple(np.abs(axis[:, None] - axis) for axis in sites.grid.axes)
        elif not is_independent(block):
            points = sites.points
            same = sites.category[:, None] == sites.category
        compact = Rows.of(rows, block.k, block.variances(x).noise.item())
        mirrored = tuple(i for i, a in enumerate(offsets) if len(a) > QUICK_SIDE and is_mirrored(a))
        return cls(block.parameters, compact, samples, offsets, points, same, *statics, mirrored)

    def forms(
        self, shape: jax.Array, taus: jax.Array, directions: jax.Array, weights: jax.Array
    ) -> Forms:
        """At the coordinates of the free shape parameters."""
        x = jnp.asarray(self.parameters.centre).at[np.array(self.shape, dtype=int)].set(shape)
        correlation = self.kernel.correlation(self.parameters.values(x, jnp), self.names, jnp)
        if correlation is None:
            factors: list[Array] = [jnp.eye(1)]
        elif self.offsets:
            assert correlation.along is not None
            factors = [correlation.along(*item) for item in enumerate(self.offsets)]
        else:
            factors = [correlation.between(self.points, self.points) * self.same]
        return direct_forms(
            factors, self.rows, self.samples, taus, directions, weights, self.k, self.mirrored
        )


def is_independent(block: Block) -> bool:
    """Whether R is the identity."""
    return block.correlation(block.parameters.centre[block.shape]) is None


def _sides(block: Block) -> tuple[int, ...]:
    """Of the matrices that the formula decomposes."""
    grid = block.sites.grid
    return grid.shape[1:] if grid and _on_grid(block) else (len(block.sites),)


def _on_grid(block: Block) -> bool:
    correlation = block.correlation(block.parameters.centre[block.shape])
    if correlation is None or correlation.along is None:
        return False
    return is_kronecker(correlation, block.sites)
