"""The Bayes factor of a t-test, and the rule that picks discoveries among many such factors."""

import math

import numpy as np

_PRIOR_SDS = (0.5, 1.0, 2.0, 4.0)  # Of a difference, in sds of a unit's value.


def log_t_factor(t: np.ndarray, freedom: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """For a difference against none, from its t, ν and v, which broadcast.

    v is the estimate's variance in units of the values' own, and the difference is N(0, g) a priori
    in those units. With c = 1 + g/v, the factor is averaged over √g = 0.5, 1, 2 and 4 of

        c^(−1/2) · [(1 + t²/ν) / (1 + t²/cν)]^((ν+1)/2).

    Where there is no t, the factor is one.
    """
    ratio = t**2 / freedom
    terms = []
    for sd in _PRIOR_SDS:
        widening = 1 + sd**2 / variance
        terms.append(-(np.log(widening) + (freedom + 1) * np.log1p(ratio / widening)) / 2)
    value = log_mean_exp(np.array(terms)) + (freedom + 1) / 2 * np.log1p(ratio)
    return np.where(np.isnan(value), 0.0, value)


def log_mean_exp(logs: np.ndarray) -> np.ndarray:
    """Along the first axis. It is several times quicker than SciPy's `logsumexp`."""
    top = logs.max(0)
    return top + np.log(np.exp(logs - top).mean(0))


def discoveries(log_weighted: np.ndarray, fdr: float, earlier: int = 0) -> np.ndarray:
    """Which of some weighted Bayes factors eⱼ pass the e-BH rule of Wang and Ramdas (2022).

    It keeps the m largest, for the largest m with (m + `earlier` discoveries) · e₍ₘ₎ ≥ 1 / fdr.
    """
    least = -math.log(fdr * (len(log_weighted) + earlier))
    falling = -np.sort(-log_weighted[log_weighted >= least])
    passes = falling + np.log(np.arange(1, len(falling) + 1) + earlier) >= -math.log(fdr)
    if not passes.any():
        return np.zeros(len(log_weighted), dtype=bool)
    return np.asarray(log_weighted >= falling[passes][-1])
