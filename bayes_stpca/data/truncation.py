"""A normal value of which it is known on which side of a limit it lies."""

import math
from typing import NamedTuple

import numpy as np
import scipy.special

_FAR = 100.0  # Sds on the wrong side, from which a series is more accurate than the formulas.


class Tail(NamedTuple):
    """The standard normal, given that it exceeds −h. So h > 0 if the bound is likely kept."""

    mean: np.ndarray  # λ = φ(h) / Φ(h).
    excess: np.ndarray  # h + λ, the mean distance beyond the limit.
    variance: np.ndarray  # 1 − λ(h + λ).

    @classmethod
    def of(cls, h: np.ndarray) -> "Tail":
        """For any finite h."""
        mean = math.sqrt(2 / math.pi) / scipy.special.erfcx(-h / math.sqrt(2))
        is_far = h < -_FAR
        inverse = 1 / np.maximum(-h, _FAR)
        excess = np.where(is_far, inverse * (1 - 2 * inverse**2), h + mean)
        variance = np.where(is_far, inverse**2 * (1 - 6 * inverse**2), 1 - mean * excess)
        return cls(mean, excess, variance)


def bounded_cells(
    means: np.ndarray,
    sds: np.ndarray,
    limits: np.ndarray,
    sides: np.ndarray,
    rng: np.random.Generator | None,
) -> np.ndarray:
    """Normal draws above (side 1) or below (−1) their limits, or free (0); without `rng`, means."""
    h = np.where(sides == 0, 0.0, sides * (means - limits) / sds)
    if rng is None:
        return np.where(sides == 0, means, limits + sides * sds * Tail.of(h).excess)
    log_tails = np.where(sides == 0, 0.0, scipy.special.log_ndtr(h))
    standard = scipy.special.ndtri_exp(log_tails - rng.exponential(size=h.shape))
    return np.where(
        sides == 0, means + sds * standard, limits + sides * sds * (h - standard).clip(0)
    )
