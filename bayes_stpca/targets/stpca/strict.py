"""StPCA's density for methods that may go anywhere, and that nobody checks against the table.

Our sampler's density is clipped and penalised beyond its table. This one changes there to the
direct formula, or is zero if that would be too slow.
"""

from dataclasses import dataclass
from typing import Protocol

import jax
import jax.numpy as jnp

from bayes_stpca.targets.base import Density

_ROUNDING = 1e-18  # Of the penalty at an edge that is no limit, as τ = 0 is.


class Penalised(Protocol):
    """A density that knows where its table ends."""

    def with_penalty(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The log density, and the part of it that was taken off for leaving the table."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class StrictDensity:
    """A tabulated density, with what serves beyond its table."""

    tabulated: Penalised
    direct: Density | None

    def __call__(self, x: jax.Array) -> jax.Array:
        value, penalty = self.tabulated.with_penalty(x)
        is_beyond = penalty > _ROUNDING
        if self.direct is None:  # The penalty's slope stays, and leads an optimiser back.
            return value + jnp.where(is_beyond, -jnp.inf, 0.0)
        # The slope is taken inside the branch, so that points on the table pay for none of it.
        at = jax.lax.stop_gradient(x)
        exact, slope = jax.lax.cond(
            is_beyond, jax.value_and_grad(self.direct), lambda at: (0.0, 0 * at), at
        )
        return jnp.where(is_beyond, exact + slope @ (x - at), value)
