"""What tells an axis or a count of rows from measurements, by the numbers alone."""

import numpy as np

_MOST_STEP_RATIO = 4  # Of an axis's long steps to its short ones.
_FAR = 4  # Times the distance of the furthest sample from their median.


def is_ordered(values: np.ndarray) -> bool:
    """Whether the values only rise, or only fall."""
    steps = np.diff(values)
    return bool((steps > 0).all() or (steps < 0).all())


def is_evenly_spaced(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return len(steps) > 1 and steps[0] != 0 and np.allclose(steps, steps[0], rtol=0.02, atol=0)


def is_regular(values: np.ndarray) -> bool:
    """Whether the values run one way in similar steps, as sorted measurements do not."""
    if len(values) < 4 or not is_ordered(values):
        return False
    short, long = np.quantile(np.abs(np.diff(values)), [0.05, 0.95])
    return bool(long <= _MOST_STEP_RATIO * short)


def counts_rows(values: np.ndarray) -> bool:
    """Whether the values count up from 0 or from 1."""
    return bool(len(values) > 1 and values[0] in (0, 1) and (np.diff(values) == 1).all())


def is_whole(values: np.ndarray) -> bool:
    return bool((values == np.round(values)).all())


def is_like(row: np.ndarray, samples: np.ndarray) -> bool:
    """Whether a row lies among the samples, or not far outside them."""
    centre = np.median(samples, axis=0)
    with np.errstate(over="ignore"):
        reach = np.linalg.norm(samples - centre, axis=1).max()
        return bool(np.linalg.norm(row - centre) <= _FAR * reach)


def is_row_of_locations(row: np.ndarray, samples: np.ndarray) -> bool:
    """Whether a row runs one way, and differs from the samples in two ways of three."""
    if len(row) < 5 or len(samples) < 3 or not is_ordered(row):
        return False
    are_unordered = not any(map(is_ordered, samples[:3]))
    return is_evenly_spaced(row) + are_unordered + (not is_like(row, samples)) >= 2
