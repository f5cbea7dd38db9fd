"""NUTS on any model's targets: its chains, its restarts, and the mixture over modes.

`nuts` is the way in, and hands censored cells and most large data with gaps to `inference.gibbs`.
`augmentation` draws the missing cells in turns where that sampler does not serve. Only the rest of
`inference` and the layers above it import this package.
"""
