"""Exact Bayesian PCA with structured priors, beside its Laplace approximations."""
