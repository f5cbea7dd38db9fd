"""Steps of a Markov chain that know nothing of the model."""

import math
from collections.abc import Callable

import numpy as np
import scipy.special

# An exact Gaussian draw is replaced by one on the far side of its mean (Adler, 1981), which takes
# two blocks that hold each other back along their ridge several times as fast.
RELAXATION = -0.6
FRESHNESS = math.sqrt(1 - RELAXATION**2)
_WIDTH_IN_MOVES = 20.0  # So wide that a draw is nearly independent of the last.
_WIDEST = 30.0
_ADAPTATION = 0.1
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


def beyond(
    means: np.ndarray,
    sds: np.ndarray,
    limits: np.ndarray,
    sides: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Normal draws above (side 1) or below (side −1) their limits, right however far in a tail."""
    log_tails = scipy.special.log_ndtr(sides * (means - limits) / sds)
    standard = scipy.special.ndtri_exp(log_tails - rng.exponential(size=len(means)))
    slack = sides * (means - limits) - sds * standard
    return limits + sides * slack.clip(0)
