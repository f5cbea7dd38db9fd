"""The blocked sampler for StPCA, in plain NumPy, which has nothing to compile.

`sampler` is the way in, and `limits` says what it serves. A `chain` sweeps over the moves in
`levels`, `scores`, `scales` and `cells`, most of which use the `collapsed` likelihood in the
eigenbases that `grids` keeps. `warmup` starts and tunes the chains. Only the rest of `inference`
and the layers above it import this package.
"""
