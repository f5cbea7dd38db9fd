"""The scale of each feature's noise, from a pilot PCA that knows nothing of the model."""

import numpy as np
from scipy.spatial import KDTree

from bayes_stpca.data.features import Features, Sites

_PILOT_RANK = 5
_PASSES = 3
_SHRINKAGE = 0.01  # The share of its level's typical variance that every feature is given.


def noise_sds(rows: np.ndarray, features: Features) -> np.ndarray:
    """The (d,) positive divisors of `scale="noise"`, from (n, d) zero-mean rows."""
    sites = features.sites
    variance = np.mean(rows**2, axis=0)
    floor = 1e-20 * variance.mean()
    nearest = _neighbours(sites) if sites.names else np.arange(len(sites))[:, None]
    # A feature with no location has no level of its own to be shrunk towards.
    category = sites.category if sites.names else np.zeros_like(sites.category)

    def steadied(variance: np.ndarray) -> np.ndarray:
        varies = variance > floor
        typical = np.full(len(sites), np.median(variance[varies]) if varies.any() else 1.0)
        for level in np.unique(category[varies]):
            typical[category == level] = np.median(variance[varies & (category == level)])
        return np.sqrt(variance[nearest].mean(1) + _SHRINKAGE * typical)

    total = steadied(variance)
    sds = total
    for _ in range(_PASSES):  # Unless the pilot is weighted, noisy features leak into quiet ones.
        residuals, leverage = pilot_residuals(rows / sds)
        sds = steadied(np.mean(residuals**2, axis=0) * sds**2 / (1 - leverage).clip(0.1))
    # Few samples miss directions in which the next will vary, most of all where the signal is.
    return sds * (total / sds) ** (1 / len(rows))


def pilot_residuals(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What a PCA leaves of zero-mean rows, and each feature's leverage. Their shape sets k."""
    n, d = rows.shape
    rank = min(_PILOT_RANK, min(n, d) // 4)
    if rank == 0:
        return rows, np.zeros(d)
    wide = rows if n <= d else rows.T
    axes = np.linalg.eigh(wide @ wide.T)[1][:, -rank:]
    if n <= d:
        axes = np.linalg.qr(rows.T @ axes)[0]
    return rows - rows @ axes @ axes.T, (axes**2).sum(1)


def _neighbours(sites: Sites) -> np.ndarray:
    """(d, m) positions of the features nearest to each one in its category, itself included."""
    # Ranks put axes of different units on one footing.
    steps = np.column_stack([np.unique(c, return_inverse=True)[1] for c in sites.points.T])
    count = min(2 * len(sites.names) + 3, len(sites))
    nearest = np.repeat(np.arange(len(sites))[:, None], count, axis=1)
    for level in np.unique(sites.category):
        members = np.flatnonzero(sites.category == level)
        m = min(count, len(members))
        closest = KDTree(steps[members]).query(steps[members], m)[1]
        nearest[members, :m] = members[np.reshape(closest, (len(members), m))]
    return nearest
