"""Globally sparse PPCA: a feature has loadings in all the components or in none.

`model` has both the arguments and the prior, and is the shortest example of a model. Any layer
above may import it.
"""
