"""The evidence of every window on one term."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.special

from bayes_stpca._runtime import checkpoint
from bayes_stpca.data.units import Units
from bayes_stpca.data.windows import Windows
from bayes_stpca.scan.contrasts import Contrast
from bayes_stpca.scan.factors import log_mean_exp, log_t_factor
from bayes_stpca.scan.regression import Sandwich

_UNITS_PER_SCORE = 4
# A peak may take a component for itself, whose score then hides it. So fewer scores are tried too.
_FEWER_SCORES = (1, 2, 3, 5, 8)
_NUMBERS_AT_ONCE = 2**16  # So that the regressions' arrays stay near the processor.
_FEWEST_AT_ONCE = 256  # Windows.
_OPPOSED_T = 2.0
_SURE_T = 2.5  # A difference with a smaller t has no sure height.


class WindowEvidence(NamedTuple):
    """(W,) arrays. The last three are of each window's likeliest contrast."""

    log_factor: np.ndarray  # The mean over the contrasts and the regressions.
    inner_log_factor: np.ndarray  # The same with no evidence from the window's surround.
    plain_log_factor: np.ndarray  # The same by the first regression alone.
    contrast: np.ndarray  # Its position.
    is_rise: np.ndarray
    height: np.ndarray  # |δ|(1 − 2.5²/t²), in the model's units: a noisy place shrinks most.


@dataclass(frozen=True, eq=False)
class WindowTest:
    """Regresses every window on a term and its covariates, in several ways.

    The first way has half of the weight. The others share the rest: with the leading scores as
    covariates too, which removes the variation that the components explain; and last with the
    window's surround subtracted as well, which removes a baseline that they do not.
    """

    windows: Windows
    units: Units
    contrasts: list[Contrast]
    values: np.ndarray  # (N, d) in the model's units, with no gaps.
    noise_scales: np.ndarray  # (N,)

    def evidence(self, scores: np.ndarray) -> WindowEvidence:
        """With the leading ones of (N, k) scores; if k is zero, by the first regression alone."""
        regressions = self._regressions(scores)
        rows = self.units.average(self.values)
        rows -= rows.mean(0)
        surrounds: Iterable[np.ndarray | None] = itertools.repeat(None)
        if len(regressions) > 1 and self.windows.width.any():
            surrounds = self.windows.surrounds(rows)
        step = max(_NUMBERS_AT_ONCE // max(len(rows), len(self.contrasts)), _FEWEST_AT_ONCE)
        blocks = []
        for means, surround in zip(self.windows.blocks(rows), surrounds, strict=False):
            for start in range(0, means.shape[1], step):
                checkpoint()
                part = np.s_[:, start : start + step]
                around = None if surround is None else surround[part]
                blocks.append(self._of_block(regressions, means[part], around))
        return WindowEvidence(*map(np.concatenate, zip(*blocks, strict=True)))

    def log_bayes_factor(self, evidence: WindowEvidence) -> float:
        """The local one: the mean of the windows' factors, with the same weight for each width."""
        if self.units.is_confounded:
            return math.nan
        return float(scipy.special.logsumexp(evidence.log_factor + self.windows.log_prior))

    def _regressions(self, scores: np.ndarray) -> list[Sandwich]:
        """The first has equal weights: the noise scales describe only what the scores leave."""
        units = self.units
        regressions = [Sandwich.of(units, self.contrasts)]
        count = min(min(units.count, units.freedom + 2) // _UNITS_PER_SCORE, scores.shape[1])
        if not count:
            return regressions
        # The scales themselves would rest the test on a few quiet samples, with few degrees of
        # freedom, and they hold only on average over the features.
        variances = np.sqrt(units.average(self.noise_scales[:, None])[:, 0])
        variances /= np.exp(np.log(variances).mean())
        covariates = units.average(scores)
        return regressions + [
            Sandwich.of(units, self.contrasts, covariates=covariates[:, :k], variances=variances)
            for k in (*(fewer for fewer in _FEWER_SCORES if fewer < count), count)
        ]

    def _of_block(
        self, regressions: list[Sandwich], means: np.ndarray, surround: np.ndarray | None
    ) -> WindowEvidence:
        means = np.ascontiguousarray(means)
        estimates = [regression.estimate(means) for regression in regressions]
        if surround is not None:
            estimates.append(regressions[-1].estimate(means - surround))
            regressions = [*regressions, regressions[-1]]
        differences, errors, freedom = map(np.array, zip(*estimates, strict=True))
        variances = np.array([typical_variance(each, self.contrasts) for each in regressions])
        factors = log_t_factor(differences / errors, freedom, variances[..., None])

        inner = factors
        if surround is not None:
            inner = np.concatenate([factors[:-1], factors[-1:].clip(max=0)])
            # A window that falls less than its surround has not risen.
            is_opposed = np.sign(differences[-1]) * differences[-2] < -_OPPOSED_T * errors[-2]
            factors[-1] = np.where(is_opposed, inner[-1], factors[-1])
        by_contrast = _mixed(factors)
        contrast = by_contrast.argmax(0)
        window = np.arange(means.shape[1])
        regression = factors[:, contrast, window].argmax(0)
        difference = differences[regression, contrast, window]
        size = np.abs(difference)
        doubt = _SURE_T * errors[regression, contrast, window]
        height = size - doubt**2 / np.fmax(size, doubt)
        log_factors = (
            log_mean_exp(by_contrast),
            log_mean_exp(_mixed(inner)),
            log_mean_exp(factors[0]),
        )
        return WindowEvidence(*log_factors, contrast, difference > 0, height)


def _mixed(factors: np.ndarray) -> np.ndarray:
    """The log mean over the first axis, in which the first regression has half of the weight."""
    if len(factors) == 1:
        return factors[0]
    return np.logaddexp(factors[0], log_mean_exp(factors[1:])) - math.log(2)


def typical_variance(regression: Sandwich, contrasts: list[Contrast]) -> np.ndarray:
    """(C,) v for the Bayes factor, whose prior is on a number's difference over two of its sds."""
    return regression.variance * np.array([contrast.to_typical for contrast in contrasts]) ** 2
