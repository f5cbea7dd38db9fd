"""Estimators for scikit-learn's pipelines and cross-validation."""

from bayes_stpca.estimators.classifier import GsHDDA

__all__ = ["GsHDDA"]
