"""Laplace's and the variational approximations."""
