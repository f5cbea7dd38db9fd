"""Judging and correcting an approximation by Pareto-smoothed importance sampling (PSIS)."""

import math
from typing import NamedTuple

import numpy as np
import scipy.special

from bayes_stpca.results.statistics import MAX_PARETO_K, smoothed_weights
from bayes_stpca.targets.base import Density
from bayes_stpca.targets.search.optimisation import evaluate_all

MIN_DRAWS = 25  # With fewer there is no tail to fit.
_MIN_EFFECTIVE = 100  # Draws, after a correction.
_EVEN = 0.999  # Of the draws: the effective size of weights that differ by only 3%.
_STRAY = 0.05  # Of the median weight.
_BATCH_NUMBERS = 2**23


class Importance(NamedTuple):
    """What the ratios of the posterior to an approximation say, at the approximation's draws."""

    weights: np.ndarray  # Smoothed, with a sum of one.
    pareto_k: float
    log_evidence: float
    error: float

    @classmethod
    def of(cls, log_ratios: np.ndarray, log_density_error: float = 0.0) -> "Importance":
        """From (S,) log ratios, and the error of any constant in the posterior's density."""
        count = len(log_ratios)
        if not np.isfinite(log_ratios).any():
            return cls(np.full(count, 1 / count), math.inf, math.nan, math.inf)
        # The smoothing is biased, so the evidence is the plain mean of the ratios.
        log_evidence = float(scipy.special.logsumexp(log_ratios)) - math.log(count)
        error = np.exp(log_ratios - log_evidence).std() / math.sqrt(count)
        return cls(
            *smoothed_weights(log_ratios), log_evidence, math.hypot(error, log_density_error)
        )

    @property
    def effective_size(self) -> float:
        """The number of the posterior's own draws that the weighted ones are worth."""
        return float(1 / np.sum(self.weights**2))

    @property
    def stray_draws(self) -> list[int]:
        """The positions of the draws at which the posterior has next to no density."""
        return np.flatnonzero(self.weights < _STRAY * np.median(self.weights)).tolist()

    def resample(self, rng: np.random.Generator) -> np.ndarray:
        """Systematically. Copies stay side by side, so that ArviZ's ESS allows for them."""
        count = len(self.weights)
        places = (np.arange(count) + rng.random()) / count
        return np.searchsorted(self.weights.cumsum()[:-1], places, side="right")

    def problems(self, *, corrected: bool) -> list[str]:
        """Why the approximation, or its correction, cannot be trusted."""
        if len(self.weights) < MIN_DRAWS:
            return [f"{len(self.weights)} draws are too few for a Pareto k-hat: take 1,000."]
        # K-hat is a shape with no scale, so it can be high where the ratios are all but equal.
        is_even = np.isfinite(self.pareto_k) and self.effective_size > _EVEN * len(self.weights)
        if not (self.pareto_k <= MAX_PARETO_K or (is_even and not corrected)):
            consequence = (
                "a few draws carry all the weight, and the correction and its evidence cannot be "
                "trusted"
                if corrected
                else "the approximation misses part of the posterior, and importance sampling "
                "cannot mend it"
            )
            return [
                f"The Pareto k-hat is {self.pareto_k:.2f}, over {MAX_PARETO_K}, so {consequence}: "
                "use nuts, or an approximation with wider tails."
            ]
        if corrected and self.effective_size < _MIN_EFFECTIVE:
            return [
                f"The corrected draws are worth only {self.effective_size:.0f} independent ones, "
                f"and should be worth {_MIN_EFFECTIVE}: take more draws."
            ]
        return []

    def attributes(self, *, with_evidence: bool) -> dict[str, float]:
        """For a fit."""
        figures = {"pareto_k": self.pareto_k, "importance_ess": self.effective_size}
        evidence = {"log_evidence": self.log_evidence, "log_evidence_error": self.error}
        return figures | evidence if with_evidence else figures


def log_densities(density: Density, points: np.ndarray) -> np.ndarray:
    """At (S, D) points, in batches so that their gradients take little memory."""
    parts = np.array_split(points, min(-(-points.size // _BATCH_NUMBERS), len(points)))
    return np.concatenate([evaluate_all(density, part)[0] for part in parts])
