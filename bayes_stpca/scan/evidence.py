"""The evidence of every window on one term."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.special

from bayes_stpca._runtime import checkpoint
from bayes_stpca.data.units import Units
from bayes_stpca.data.windows import Windows
from bayes_stpca.scan.contrasts import Contrast
from bayes_stpca.scan.factors import log_mean_exp, log_t_factor
from bayes_stpca.scan.regression import Regression

_UNITS_PER_SCORE = 4
# A peak may take a component for itself, whose score then hides it. So fewer scores are tried too.
_FEWER_SCORES = (1, 2, 3, 5, 8)
_SURE_T = 2.5  # A difference with a smaller t has no sure height.


class WindowEvidence(NamedTuple):
    """(W,) arrays. All but the first two are of each window's likeliest contrast."""

    log_factor: np.ndarray  # The mean over the contrasts and the regressions.
    plain_log_factor: np.ndarray  # The same by the regression without scores.
    contrast: np.ndarray  # Its position.
    is_rise: np.ndarray
    height: np.ndarray  # |δ|(1 − 2.5²/t²), in the model's units: a noisy place shrinks most.


@dataclass(frozen=True, eq=False)
class WindowTest:
    """Regresses every window on a term and its covariates, without the scores and with them."""

    windows: Windows
    units: Units
    contrasts: list[Contrast]
    values: np.ndarray  # (N, d) in the model's units, with no gaps.
    noise_scales: np.ndarray  # (N,)

    def evidence(self, scores: np.ndarray) -> WindowEvidence:
        """With the leading ones of (N, k) scores; if k is zero, by the first regression alone."""
        regressions = self._regressions(scores)
        rows = self.units.average(self.values)
        blocks = []
        for means in self.windows.blocks(rows - rows.mean(0)):
            checkpoint()
            blocks.append(self._of_block(regressions, means))
        return WindowEvidence(*map(np.concatenate, zip(*blocks, strict=True)))

    def log_bayes_factor(self, evidence: WindowEvidence) -> float:
        """The local one: the mean of the windows' factors, with the same weight for each width."""
        if self.units.is_confounded:
            return math.nan
        return float(scipy.special.logsumexp(evidence.log_factor + self.windows.log_prior))

    def _regressions(self, scores: np.ndarray) -> list[Regression]:
        """The first has equal weights: the noise scales describe only what the scores leave."""
        units = self.units
        regressions = [Regression.of(units, self.contrasts)]
        count = min(units.count, units.freedom + 2) // _UNITS_PER_SCORE
        if count := min(count, scores.shape[1]):
            variances = units.average(self.noise_scales[:, None])[:, 0]
            variances /= np.exp(np.log(variances).mean())
            covariates = units.average(scores[:, :count])
            regressions += [
                Regression.of(
                    units, self.contrasts, covariates=covariates[:, :k], variances=variances
                )
                for k in (*(fewer for fewer in _FEWER_SCORES if fewer < count), count)
            ]
        return regressions

    def _of_block(self, regressions: list[Regression], means: np.ndarray) -> WindowEvidence:
        estimates = [regression.estimate(means) for regression in regressions]
        differences = np.array([each.difference for each in estimates])
        errors = np.array([each.error for each in estimates])
        freedom = np.array([each.freedom for each in estimates])
        variances = np.array([typical_variance(each, self.contrasts) for each in regressions])
        factors = log_t_factor(differences / errors, freedom, variances[..., None])

        by_contrast = factors[0]
        if len(factors) > 1:  # Those with scores have half of the weight between them.
            by_contrast = np.logaddexp(factors[0], log_mean_exp(factors[1:])) - math.log(2)
        contrast = by_contrast.argmax(0)
        window = np.arange(means.shape[1])
        regression = factors[:, contrast, window].argmax(0)
        difference = differences[regression, contrast, window]
        size = np.abs(difference)
        doubt = _SURE_T * errors[regression, contrast, window]
        height = size - doubt**2 / np.fmax(size, doubt)
        log_factors = log_mean_exp(by_contrast), log_mean_exp(factors[0])
        return WindowEvidence(*log_factors, contrast, difference > 0, height)


def typical_variance(regression: Regression, contrasts: list[Contrast]) -> np.ndarray:
    """(C,) v for the Bayes factor, whose prior is on a number's difference over two of its sds."""
    return regression.variance * np.array([contrast.to_typical for contrast in contrasts]) ** 2
