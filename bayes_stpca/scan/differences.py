"""A term's difference at each single feature, by the regression on the term and its covariates."""

import numpy as np
import scipy.special

from bayes_stpca._runtime import checkpoint
from bayes_stpca.data.units import Units
from bayes_stpca.scan.contrasts import Contrast
from bayes_stpca.scan.regression import Estimates, Sandwich


def feature_estimates(units: Units, contrasts: list[Contrast], values: np.ndarray) -> Estimates:
    """(C, m) arrays for (N, m) values. A feature with NaNs rests on the units that have it."""
    rows = units.average(values)
    is_seen = ~np.isnan(rows)
    packed = np.packbits(is_seen, axis=0)
    _, first, pattern = np.unique(packed, axis=1, return_index=True, return_inverse=True)
    order = np.argsort(pattern.ravel(), kind="stable")
    alike = np.split(order, np.cumsum(np.bincount(pattern.ravel()))[:-1])

    estimates = np.full((len(Estimates._fields), len(contrasts), values.shape[1]), np.nan)
    for feature, features in zip(first, alike, strict=True):
        checkpoint()
        if (seen := np.flatnonzero(is_seen[:, feature])).size:
            responses = rows[np.ix_(seen, features)]
            regression = Sandwich.of(units, contrasts, rows=seen)
            parts = regression.estimate(responses - responses.mean(0))
            estimates[..., features] = np.broadcast_arrays(*parts)
    return Estimates(*estimates)


def pooled(each: list[Estimates]) -> Estimates:
    """From several completions of the data, by Rubin's rule: their spread adds to the error."""
    differences = np.array([estimates.difference for estimates in each])
    variance = np.mean([estimates.error**2 for estimates in each], axis=0)
    if len(each) > 1:
        variance += (1 + 1 / len(each)) * differences.var(0, ddof=1)
    return Estimates(differences.mean(0), np.sqrt(variance), each[0].freedom)


def summaries(estimates: Estimates, interval: float) -> dict[str, np.ndarray]:
    """Of Student's t about each estimate, which is the posterior under a flat prior."""
    difference, error, freedom = estimates
    half = scipy.special.stdtrit(freedom, (1 + interval) / 2) * error
    return {
        "mean": difference,
        "sd": error,
        "low": difference - half,
        "high": difference + half,
        "sign_probability": scipy.special.stdtr(freedom, difference / error),
    }
