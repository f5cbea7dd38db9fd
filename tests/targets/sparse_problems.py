"""Small problems for SpStPCA's MAP."""

import numpy as np

from bayes_stpca.models.kernels import Matern
from bayes_stpca.published.sparse.path import map_path
from bayes_stpca.solvers.choice import spectral_for
from bayes_stpca.solvers.spectral import Spectral
from bayes_stpca.targets.spstpca.descent import SparseProblem
from tests.solvers.cases import correlation_of, grid_sites, lengths


def jeffreys(noise):
    return -np.log(noise)


def matern(*shape, nugget=0.01, scale=1.0, **options):
    sites = grid_sites(*shape, **options)
    spectral = spectral_for(correlation_of(Matern(length=lengths(sites, scale)), sites), sites)
    return Spectral(spectral.eigenvalues + nugget, spectral.basis)


def low_rank(d, rank):
    full = matern(d, nugget=0.0)
    return Spectral(full.eigenvalues * (np.arange(d) >= d - rank), full.basis)


def matrix_of(covariance):
    basis = covariance.basis
    return basis.restore(basis.rotate(np.eye(len(covariance.eigenvalues))) * covariance.eigenvalues)


def simulated(covariance, n=12, k=2, b=0.3, noise_prior=jeffreys, seed=0):
    rng = np.random.default_rng(seed)
    w = covariance.draw(rng, k)
    rows = rng.standard_normal((n, k)) @ (w * (np.abs(w) > 0.5))
    return SparseProblem(rows + 0.5 * rng.standard_normal(rows.shape), covariance, b, noise_prior)


def fitted(problem, k=2):
    return map_path(problem, [problem.l1_scale], k, 0.25)[0]
