"""Test your own approximation. It saves its figure in the current folder."""

import jax
import numpy as np
import scipy.stats

import bayes_stpca as bs


# 1. Write the method as a function of a model, data and a seed.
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


# 2. Try it on one data set.
model = bs.GsPPCA(2)
data = bs.simulate(model, like=np.zeros((12, 30)))["X"]
mine = my_gaussian(model, data, seed=0)
print(f"Pareto k-hat: {mine.pareto_k:.2f}")

# 3. Measure it against the exact answer.
table = bs.check_approximation(bs.nuts(model, data), {"mine": mine})
print(table[["mean_shift", "sd_ratio", "coverage", "adequate"]].round(2))

# 4. Calibrate it on many data sets.
verdict = bs.calibrate(model, like=data, method=my_gaussian, replicates=100)
print(verdict)
bs.plots.calibration(verdict).savefig("own-method-ranks.png")
