"""The report's figures. Each function returns a matplotlib `Figure` that pyplot does not hold."""

from bayes_stpca.report.comparisons import approximation, calibration, evidence
from bayes_stpca.report.components import inclusion, loadings, sparsity
from bayes_stpca.report.gaps import missing
from bayes_stpca.report.maps import effect, shares
from bayes_stpca.report.outliers import noise_scales, outliers
from bayes_stpca.report.predictions import validation
from bayes_stpca.report.sampler import energy, prior_posterior, ranks
from bayes_stpca.report.samples import data, denoised, prior_predictive, residuals, scores

__all__ = [
    "approximation",
    "calibration",
    "data",
    "denoised",
    "effect",
    "energy",
    "evidence",
    "inclusion",
    "loadings",
    "missing",
    "noise_scales",
    "outliers",
    "prior_posterior",
    "prior_predictive",
    "ranks",
    "residuals",
    "scores",
    "shares",
    "sparsity",
    "validation",
]
