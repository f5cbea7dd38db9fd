"""The prior on σ² as the block variant needs it: a density in σ² itself, not in its log."""

import math
from collections.abc import Callable

import jax
import numpy as np
import scipy.optimize

from bayes_stpca.models.priors import Parameters

_NAME = "noise_variance"


class NoisePrior:
    """A density on (low, high), or a fixed value where those are equal."""

    def __init__(self, parameters: Parameters) -> None:
        self.is_free = _NAME in parameters.names
        self._traced: Callable[[float], tuple[jax.Array, ...]] | None = None
        self._centre = 0.0
        self._spread = math.inf  # Jeffreys's is a log-normal without end.
        if not self.is_free:
            self.low = float(parameters.fixed[_NAME])
            self.high = self.low
            return
        i = parameters.names.index(_NAME)
        # Just inside the support, where the density is finite.
        self.low = max(parameters.bounds[i, 0] * (1 + 1e-12), 1e-150)
        self.high = parameters.bounds[i, 1] * (1 - 1e-12) if parameters.bounded[i][1] else 1e150
        if _NAME not in parameters.others:
            self._centre = parameters.centre[i]
            self._spread = parameters.spread[i]
        elif parameters.others[_NAME] is not None:
            density = parameters.others[_NAME].log_prob
            slope = jax.grad(density)
            self._traced = jax.jit(lambda x: (density(x), slope(x), jax.grad(slope)(x)))

    def terms(self, noise: float) -> tuple[float, float, float]:
        """The log density, and its first two derivatives."""
        if not self.is_free:
            return 0.0, 0.0, 0.0
        if self._traced:
            value, slope, curvature = map(float, self._traced(float(noise)))
            return value, slope, curvature
        z = (math.log(noise) - self._centre) / self._spread
        width = self._spread * math.sqrt(2 * math.pi) if self._spread < math.inf else 1.0
        pull = 1 + z / self._spread
        return (
            -math.log(noise * width) - z**2 / 2,
            -pull / noise,
            (pull - self._spread**-2) / noise**2,
        )

    def mode(self, squares: float, count: int) -> float:
        """The most probable σ², given the sum of squares of `count` residuals."""
        if not self.is_free:
            return self.low

        def slope(noise: float) -> float:
            return (squares / noise - count) / 2 + noise * self.terms(noise)[1]

        near = self.clip(squares / count)
        rising = slope(near) > 0
        while (far := self.clip(near * 2 if rising else near / 2)) != near:
            if (slope(far) > 0) != rising:
                return scipy.optimize.brentq(slope, near, far, xtol=1e-14 * near)
            near = far
        return near

    def clip(self, noise: float) -> float:
        """The nearest value that the prior allows."""
        return float(np.clip(noise, self.low, self.high))
