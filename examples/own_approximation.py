"""Take an approximation of your own to a calibration verdict: here, a plain Laplace by JAX."""

import argparse

import jax
import numpy as np
import scipy.stats

import bayes_stpca as bs

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--replicates", type=int, default=50)
options = parser.parse_args()


def my_gaussian(model, data, seed):
    """One Newton step from the start, and a Gaussian with the curvature that it used."""
    target = bs.posterior(model, data, progress=False)
    with jax.enable_x64(True):
        gradient = np.asarray(jax.grad(target.log_density)(target.start))
        curvatures, axes = np.linalg.eigh(-jax.hessian(target.log_density)(target.start))
    covariance = axes / curvatures.clip(min=0.5) @ axes.T  # A weak component has flat directions.
    gaussian = scipy.stats.multivariate_normal(target.start + covariance @ gradient, covariance)
    points = gaussian.rvs(1000, random_state=seed)
    return target.to_fit(points, method="my Gaussian", log_proposal=gaussian.logpdf(points))


model = bs.GsPPCA(2)
data = bs.simulate(model, like=np.zeros((12, 30)))["X"]
mine = my_gaussian(model, data, seed=0)
print(f"Pareto k-hat: {mine.pareto_k:.2f}")
print(bs.check_approximation(bs.nuts(model, data), mine).iloc[:, :4].round(2))
verdict = bs.calibrate(model, like=data, method=my_gaussian, replicates=options.replicates)
print(verdict)
