"""Undoing the symmetry of the components, so that draws of them can be averaged."""

import numpy as np
import scipy.optimize


def canonical(loadings: np.ndarray, rotates: bool) -> np.ndarray:
    """(k, d) loadings in order of falling norm, each with its largest entry positive.

    Where the model allows rotations, they are first turned to their principal axes.
    """
    if rotates:
        loadings = np.linalg.eigh(loadings @ loadings.T)[1].T @ loadings
    loadings = loadings[np.argsort(-np.linalg.norm(loadings, axis=1), kind="stable")]
    largest = np.take_along_axis(loadings, np.abs(loadings).argmax(1)[:, None], 1)
    return np.where(largest < 0, -loadings, loadings)


def alignments(loadings: np.ndarray, reference: np.ndarray, rotates: bool) -> np.ndarray:
    """The (B, k, k) symmetries that take (B, k, d) loadings closest to the reference.

    They are rotations (Procrustes), or else signed permutations, which keep zeros.
    """
    overlaps = reference @ loadings.mT
    if rotates:
        left, _, right = np.linalg.svd(overlaps)
        return left @ right
    permutations = np.zeros_like(overlaps)
    for permutation, overlap in zip(permutations, overlaps, strict=True):
        pairs = scipy.optimize.linear_sum_assignment(np.abs(overlap), maximize=True)
        permutation[pairs] = np.where(overlap[pairs] < 0, -1.0, 1.0)
    return permutations
