"""Estimators of the evidence: quadrature, bridge sampling, tempered SMC and annealing.

`evidence` starts from a fit, and `integration` picks the estimator for one target. The sampler
imports it to weigh rival modes, and the layers above `inference` to compare models and effects.
"""
