"""Estimators for scikit-learn's pipelines and cross-validation."""

from bayes_stpca.estimators.classifier import GsHDDA
from bayes_stpca.estimators.transformer import BayesianPCA

__all__ = ["BayesianPCA", "GsHDDA"]
