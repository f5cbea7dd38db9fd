"""The search for a posterior's modes.

A *pilot* is a quick first look at one mode, in NumPy. Each mode's target is the posterior times a
*share*, a smooth weight that falls with the distance from that mode; the shares sum to one. A
*shoulder* is a low rise beside a mode, which a sampler crosses freely and so needs no target.
`newton` and `optimisation` climb plain and compiled functions. The rest of `targets` and the layers
above may import it.
"""
