"""What a model is: its parts, their priors, and the code that generates data from them.

A `Model` is an immutable specification, made of a prior on the loadings, a noise and a prior on the
scores. Nothing here fits one. This package imports only `solvers` and `data`, and no optimiser,
table or chart; `targets` and every layer above it may import it.
"""
