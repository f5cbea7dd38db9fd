"""Estimators for scikit-learn's pipelines and cross-validation.

`transformer` wraps any model, `averaged` wraps the averaged predictor, and `classifier` is gsHDDA.
They only translate between scikit-learn's conventions and ours. Only the studies and the command
line may import them.
"""

from bayes_stpca.estimators.averaged import AveragedClassifier, AveragedRegressor
from bayes_stpca.estimators.classifier import GsHDDA
from bayes_stpca.estimators.transformer import BayesianPCA

__all__ = ["AveragedClassifier", "AveragedRegressor", "BayesianPCA", "GsHDDA"]
