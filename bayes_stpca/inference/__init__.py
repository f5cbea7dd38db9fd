"""The methods that turn a model and its data into a fit, and the evidence of that fit.

A `Posterior` holds the targets and their modes, which every method shares. `sampling` has NUTS,
`gibbs` the blocked sampler, `approximate` Laplace and variational fits, and `marginal_likelihood`
the evidence. `methods` lists them by name, and `outside` and `given_draws` take in a user's own.
This package imports `results`, `published`, `targets` and the layers below them. `selection` and
those above may import it.
"""
