"""Approximate posteriors: Laplace's Gaussian at each mode, and the variational ones.

`importance` judges and corrects them by their density ratios. The table of methods, and the layers
above `inference`, may import this package.
"""
