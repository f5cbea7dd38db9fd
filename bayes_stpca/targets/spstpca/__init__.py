"""SpStPCA's posterior, whose loadings must be sampled.

`piloted` is the public model, which takes its kernel's `shape` from a pilot. `pilot` places the
targets of `target` and `density`. `estimate` gives the MAP with its exact zeros, by `descent` and
`lasso`. `targets.build`, `published` and the package's exports import it.
"""
