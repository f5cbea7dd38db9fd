"""Where to try a kernel's shape, so that no peak falls between the tries.

A length changes the correlations slowly, and a dozen tries cover its prior. A period changes them
so fast that hundreds are needed. The kernel itself says which it is.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

STEPS = np.linspace(-3.75, 3.75, 11)  # In prior sds.
MAX_STEPS = 2000
_ALIKE = 0.75  # The centred alignment of neighbouring tries' correlation matrices.
_SKETCH = (12, 300)  # The rows and columns that stand for a whole matrix.


class Scan(NamedTuple):
    """Steps along a line of shapes."""

    steps: np.ndarray
    is_resolved: bool  # False if `MAX_STEPS` were too few.


def sketch_points(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A few locations, and many, between which correlations are compared."""
    shuffled = np.random.default_rng(0).permutation(np.unique(points, axis=0))
    return shuffled[: _SKETCH[0]], shuffled[: _SKETCH[1]]


def resolved(sketch: Callable[[float], np.ndarray]) -> Scan:
    """`STEPS`, halved wherever the correlations that `sketch` gives at two neighbours differ."""

    def pattern(step: float) -> np.ndarray:
        values = np.nan_to_num(np.ravel(sketch(step)))
        centred = values - values.mean()
        return centred / max(np.linalg.norm(centred), 1e-9)

    patterns = {step: pattern(step) for step in STEPS}
    while True:
        steps = sorted(patterns)
        middles = [
            (low + high) / 2
            for low, high in itertools.pairwise(steps)
            # A kernel that jumps is never alike across its jump.
            if np.sum((patterns[low] - patterns[high]) ** 2) > 2 * (1 - _ALIKE)
            and high - low > 1e-5
        ]
        if not middles or len(steps) + len(middles) > MAX_STEPS:
            return Scan(np.array(steps), not middles)
        patterns |= {step: pattern(step) for step in middles}


def peaks(values: np.ndarray) -> list[tuple[int, float]]:
    """The local maxima along a line, each with a generous bound on the height of its summit."""
    padded = np.pad(values, 1, "reflect")
    left = padded[:-2]
    right = padded[2:]
    with np.errstate(invalid="ignore"):
        drops = np.nan_to_num(values - np.minimum(left, right), posinf=0.0)
    is_peak = np.isfinite(values) & (values >= left) & (values >= right)
    return [(int(i), values[i] + drops[i] / 2) for i in np.flatnonzero(is_peak)]
