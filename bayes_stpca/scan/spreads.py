"""Whether a term's units vary as the scores' prior supposes, and the evidence if they do not.

That prior gives every class one spread, and every component one ratio of the subjects' variance to
their repeats'. Where a small class varies more than that, its chance departures pass for a shift.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.special
import scipy.stats

from bayes_stpca.data.design import Term, as_text
from bayes_stpca.scan.evidence import typical_variance
from bayes_stpca.scan.factors import log_mean_exp, log_t_factor
from bayes_stpca.scan.regression import Sandwich
from bayes_stpca.scan.scanner import Scanner

_CHANCE = 0.02  # That a model which is right fails one of the two comparisons of variances.
_LEAST_EXCESS = 1.3  # Of a variance over the model's, for it to matter.
_LEVEL_CHANCE = 0.01
_LEAST_WIDENING = 1.5  # Of a level's spread over the others', for it to be named.
_FEWEST_UNITS = 3  # In a level, for it to have a spread.


class Excess(NamedTuple):
    """A difference of the scores that varies more between the units than the model supposes."""

    ratio: float  # Of its variance to the model's.
    log_bayes_factor: float  # The mean over the components, by t-tests that allow for it.


def excess_variance(scanner: Scanner, name: str, root: np.ndarray | None) -> Excess | None:
    """Compare each contrast's sandwich variance with the model's; None if they agree.

    `root` is the Cholesky factor of Ω, the scores' covariance between the samples under the other
    effects, or None for I. With w the contrast's weights and Σ the scores' residual covariance
    under Ω, the model's variance is wᵀΩw·Σ. The ratio is taken along the difference that was seen,
    Σ⁻¹δ, and on average over all directions. Under the model it has about a gamma distribution,
    with a mean of 1 and a variance of 2(1/ν − 1/n) over the number of directions, where ν and n
    are the degrees of freedom of the two variances.
    """
    units = scanner.units(name)
    contrasts = scanner.contrasts(name)
    regression = Sandwich.of(units, contrasts)
    scores = _projected_scores(scanner)
    root = np.eye(len(scores)) if root is None else root
    is_used = units.row >= 0
    term = units.term.columns(scanner.observations.data)
    fixed = np.column_stack(
        [np.ones(len(term)), is_used, term, scanner.observations.design.columns]
    )
    basis = scipy.linalg.orth(scipy.linalg.solve_triangular(root, fixed, lower=True), rcond=1e-9)
    spare = len(basis) - basis.shape[1]
    scores = scores[:, : spare // 2]
    if units.is_confounded or not scores.size:
        return None
    residuals = scipy.linalg.solve_triangular(root, scores, lower=True)
    residuals -= basis @ (basis.T @ residuals)
    white = units.average(scores @ _whitener(residuals.T @ residuals / spare))

    each = regression.estimate(white)
    seen = each.difference / np.linalg.norm(each.difference, axis=1, keepdims=True).clip(1e-300)
    along = np.diag(regression.estimate(white @ np.nan_to_num(seen).T).error) ** 2
    weights = regression.weights @ units.average(root)
    ratios = np.array([along, np.mean(each.error**2, axis=1)]) / np.sum(weights**2, axis=1)
    spread = 2 * (1 / regression.freedom - 1 / spare).clip(1e-6) / [[1], [white.shape[1]]]
    chances = scipy.special.gammaincc(1 / spread, ratios / spread)
    is_excess = (chances < _CHANCE / chances.size) & (ratios > _LEAST_EXCESS)
    if not is_excess.any():
        return None

    plain = regression.estimate(units.average(scores))
    variance = typical_variance(regression, contrasts)[:, None]
    factors = log_t_factor(plain.difference / plain.error, plain.freedom, variance)
    return Excess(float(ratios[is_excess].max()), float(log_mean_exp(factors.ravel())))


def wider_level(scanner: Scanner, name: str) -> tuple[str, float] | None:
    """The level whose units lie furthest from their mean, and how many times as far as the others.

    It is None unless a rank test finds that beyond chance, which one odd sample cannot bring about.
    """
    units = scanner.units(name)
    term = units.term
    if not isinstance(term, Term) or term.levels is None or units.is_within:
        return None
    basis = Sandwich.of(units, scanner.contrasts(name)).basis
    rows = units.average(_projected_scores(scanner)[:, : units.freedom // 4])
    if not rows.size:
        return None
    residuals = rows - basis @ (basis.T @ rows)
    distances = np.linalg.norm(residuals @ _whitener(residuals.T @ residuals), axis=1)
    distances /= np.sqrt((1 - np.sum(basis**2, axis=1)).clip(1e-9))
    wider = []
    for level, is_own in zip(as_text(term.levels), units.columns.T > 0.5, strict=True):
        inside = distances[is_own]
        outside = distances[~is_own]
        if min(len(inside), len(outside)) >= _FEWEST_UNITS:
            chance = scipy.stats.mannwhitneyu(inside, outside, alternative="greater").pvalue
            ratio = float(np.median(inside) / max(np.median(outside), 1e-9))
            if chance < _LEVEL_CHANCE / len(term.levels) and ratio >= _LEAST_WIDENING:
                wider.append((str(level), ratio))
    return max(wider, key=lambda pair: pair[1], default=None)


def _projected_scores(scanner: Scanner) -> np.ndarray:
    """(N, k) from the data alone. The posterior's are shrunk towards their class's mean."""
    return scanner.background.without(np.zeros(len(scanner.observations.scale), dtype=bool))


def _whitener(covariance: np.ndarray) -> np.ndarray:
    variances, axes = np.linalg.eigh(covariance)
    return axes / np.sqrt(variances.clip(1e-12 * variances.max() + 1e-300))
