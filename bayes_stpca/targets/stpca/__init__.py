"""StPCA's posterior with the loadings integrated out.

`likelihood` has the formula, with one *block* for each level's features. `pilot` finds the modes
with the steps in `optimiser` and `scan`. `tabulation` keeps a table around the *visits*, the points
at which the likelihood is read, unless `direct` is cheaper. `target` puts these together. The
other models' targets, `published` and `inference` may import it.
"""
