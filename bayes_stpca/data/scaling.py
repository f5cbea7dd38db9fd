"""The scale of each feature's noise, from a pilot PCA that knows nothing of the model."""

import numpy as np
from scipy.spatial import KDTree

from bayes_stpca.data.features import Features, Sites

_PILOT_RANK = 5
_SHRINKAGE = 0.01  # The share of its level's typical variance that every feature is given.


def noise_sds(rows: np.ndarray, features: Features) -> np.ndarray:
    """The (d,) positive divisors of `scale="noise"`, from (n, d) zero-mean rows."""
    variance = np.mean(pilot_residuals(rows) ** 2, axis=0)
    floor = 1e-12 * np.mean(rows**2)
    if not (variance > floor).any():
        return np.ones(rows.shape[1])
    sites = features.sites
    typical = np.full(len(sites), np.median(variance[variance > floor]))
    if sites.names:
        for level in np.unique(sites.category):
            own = sites.category == level
            if (variance[own] > floor).any():
                typical[own] = np.median(variance[own & (variance > floor)])
        variance = variance[_neighbours(sites)].mean(1)
    return np.sqrt(variance + _SHRINKAGE * typical)


def pilot_residuals(rows: np.ndarray) -> np.ndarray:
    """What a PCA leaves of zero-mean rows; its rank depends only on their shape."""
    n, d = rows.shape
    rank = min(_PILOT_RANK, min(n, d) // 4)
    if rank == 0:
        return rows
    if n > d:
        axes = np.linalg.eigh(rows.T @ rows)[1][:, -rank:]
        return rows - rows @ axes @ axes.T
    axes = np.linalg.eigh(rows @ rows.T)[1][:, -rank:]
    return rows - axes @ (axes.T @ rows)


def _neighbours(sites: Sites) -> np.ndarray:
    """(d, m) positions of the features nearest to each one in its category, itself included."""
    # Ranks put axes of different units on one footing.
    steps = np.column_stack([np.unique(c, return_inverse=True)[1] for c in sites.points.T])
    count = min(2 * len(sites.names) + 3, len(sites))
    nearest = np.repeat(np.arange(len(sites))[:, None], count, axis=1)
    for level in np.unique(sites.category):
        own = np.flatnonzero(sites.category == level)
        m = min(count, len(own))
        found = KDTree(steps[own]).query(steps[own], m)[1]
        nearest[own, :m] = own[np.reshape(found, (len(own), m))]
    return nearest
