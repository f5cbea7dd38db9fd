"""gsPPCA's posterior, with the loadings and the pattern of included features summed out.

`pilot` finds the modes, and `target` has the density. It needs no table, and is the shortest
example of a target. `targets.build` imports it.
"""
