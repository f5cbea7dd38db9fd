"""Letting draws with nearly the same kernel shape share one factorisation."""

import numpy as np

_STEP = 0.02  # For each parameter, on the log scale.


def group_shapes(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each of the (S, q) draws' group, and each group's mean shape."""
    count = shapes.shape[1]
    step = np.maximum(_STEP * count, shapes.std(0) / (10 if count == 1 else 3))
    groups = np.unique(np.round(shapes / step), axis=0, return_inverse=True)[1].ravel()
    sums = np.zeros((groups.max() + 1, count))
    np.add.at(sums, groups, shapes)
    return groups, sums / np.bincount(groups)[:, None]
