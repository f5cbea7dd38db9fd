"""Steps of a Markov chain that know nothing of the model."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.special

_WIDTH_IN_MOVES = 20.0  # So wide that a draw is nearly independent of the last.
_WIDEST = 30.0
_ADAPTATION = 0.1
_NEAREST = 1e-12  # The rank of a value that stands on its floor, as a chain's first ones do.
_MOST_SHRINKS = 100
_LONGEST_DRIFT = 3.0  # In sds, beyond the length that is usual in so many dimensions.


def accepts(log_ratios: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Metropolis's rule for independent proposals. A ratio that is NaN is refused."""
    return log_ratios > -rng.exponential(size=np.shape(log_ratios))


class Slice:
    """Neal's slice sampler on a line, with a bracket that only shrinks."""

    def __init__(self, width: float = 3.0) -> None:
        self._width = width

    def step(
        self, log_density: Callable[[float], float], rng: np.random.Generator, adapts: bool
    ) -> float:
        """How far to move, for a log density of that distance."""
        level = log_density(0.0) - rng.exponential()
        low = -self._width * rng.random()
        high = low + self._width
        for _ in range(_MOST_SHRINKS):
            distance = low + (high - low) * rng.random()
            if log_density(distance) > level:
                if adapts:
                    wanted = min(_WIDTH_IN_MOVES * abs(distance), _WIDEST)
                    self._width += _ADAPTATION * (wanted - self._width)
                return distance
            if distance < 0:
                low = distance
            else:
                high = distance
        return 0.0


def drift_share(squared_length: np.ndarray, dimensions: int) -> np.ndarray:
    """The share of a whitened Newton step that is taken.

    Far from the mode a whole step could never be reversed, and so would always be refused.
    """
    longest = math.sqrt(dimensions) + _LONGEST_DRIFT
    return longest / np.maximum(np.sqrt(squared_length), longest)


class Relaxation(NamedTuple):
    """Gaussian draws that land on the far side of their mean (Adler, 1981).

    A standardised residual z becomes αz + √(1 − α²)·ξ. With a negative α, blocks that hold each
    other back move along their ridge several times as fast. At zero the draws are independent.
    """

    kept: float  # α.

    @property
    def fresh(self) -> float:
        """√(1 − α²)."""
        return math.sqrt(1 - self.kept**2)

    def step(self, residuals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """New standardised residuals."""
        return self.kept * residuals + self.fresh * rng.standard_normal(residuals.shape)

    def step_above(
        self, residuals: np.ndarray, floors: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """The same for standard normals that are cut off below, however far out in a tail.

        It steps the normal scores of their ranks in the truncated distribution.
        """
        log_masses = scipy.special.log_ndtr(-floors)
        if self.kept:
            log_ranks = np.minimum(scipy.special.log_ndtr(-residuals) - log_masses, -_NEAREST)
            scores = self.step(scipy.special.ndtri_exp(log_ranks), rng)
            log_ranks = scipy.special.log_ndtr(scores)
        else:
            log_ranks = -rng.exponential(size=len(floors))
        return np.maximum(-scipy.special.ndtri_exp(log_masses + log_ranks), floors)


INDEPENDENT = Relaxation(0.0)
