"""The figures, and the page that shows them.

They draw a fit or an `Assessment`, and compute no result of their own. `plots`, the analysis, the
replicated experiments and the command line import this package.
"""
