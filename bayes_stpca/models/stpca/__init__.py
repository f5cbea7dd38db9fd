"""Structured PCA: a Gaussian process prior on each column of the loadings.

`model` has the arguments, and `loadings` the prior. The other two models build on these, and any
layer above may import them.
"""
