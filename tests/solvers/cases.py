"""Sites and kernels on which solvers are compared with the dense matrix."""

import numpy as np

from bayes_stpca.data.features import Sites


def grid_sites(*shape, categories=1, keep=1.0, uneven=False, shuffled=False, seed=0):
    """A grid of unit spacing, perhaps with uneven gaps, a mask, or its features out of order."""
    rng = np.random.default_rng(seed)
    axes = [np.cumsum(rng.uniform(0.05, 3, n)) if uneven else np.arange(float(n)) for n in shape]
    category, *columns = (a.ravel() for a in np.meshgrid(range(categories), *axes, indexing="ij"))
    chosen = rng.permutation(len(category))[: round(keep * len(category))]
    chosen = chosen if shuffled else np.sort(chosen)
    return Sites(np.column_stack(columns)[chosen], tuple("xyz"[: len(shape)]), category[chosen])


def scattered_sites(d, q=2, categories=1, seed=0):
    """Uniform points in a box of side ten."""
    rng = np.random.default_rng(seed)
    points, category = rng.uniform(0, 10, (d, q)), rng.integers(categories, size=d)
    return Sites(points, tuple("xyz"[:q]), category, scattered=True)


def correlation_of(kernel, sites):
    """R for a kernel whose shape is fixed."""
    kernel = kernel.resolve(sites, 1.0)
    return kernel.correlation(kernel.shape_parameters(), sites.names)


def lengths(sites, scale=1.0):
    """A different length for each axis."""
    return {name: scale * (2.5 - 0.7 * i) for i, name in enumerate(sites.names)}


def assert_gaussian(draws, mean, covariance):
    """The sample's mean and second moments are within 5.5 standard errors, entry by entry."""
    count, variance = len(draws), np.diag(covariance)
    centred = draws - mean
    assert np.all(np.abs(centred.mean(0)) < 5.5 * np.sqrt(variance / count))
    error = np.sqrt((np.outer(variance, variance) + covariance**2) / count)
    assert np.all(np.abs(centred.T @ centred / count - covariance) < 5.5 * error)
