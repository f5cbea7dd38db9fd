"""How far each sample lies from the others: within the components, and away from them.

A training sample is always measured against a reference that leaves it out. So it has the same
limits as a new sample, and cannot hide by taking a component for itself.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.linalg
import scipy.stats
import xarray as xr

from bayes_stpca._arrays import Array
from bayes_stpca.results.imputation import hidden_cells
from bayes_stpca.results.prediction import Predictor

FALSE_ALARMS = 0.01
_FOLDS = 40
_FOLD_WORK = 3e9  # Fewer folds keep their eigendecompositions within about this many operations.
_FEWEST_GROUPS = 10  # With fewer, a group is too large a part of the data to leave out.
_FAR = 1e-3  # A sample beyond this tail is dropped from the reference of the others.
_RIDGE = 1e-9


class Samples(NamedTuple):
    """m samples as a fit sees them."""

    values: np.ndarray  # (m, d) transformed and scaled, less the training mean.
    fixed: np.ndarray  # (m, p) the columns of the mean and of what is adjusted for.
    scores: np.ndarray  # (m, k) posterior means.
    # (m,) hidden cells, which have their expected values above. A censored one counts in part.
    gaps: np.ndarray | int = 0


class Distance(NamedTuple):
    """One kind of distance."""

    values: np.ndarray  # (m,)
    limit: Callable[[float], np.ndarray | float]  # Which this share of ordinary samples passes.


def find_outliers(predictor: Predictor, new: xr.DataArray | None) -> pd.DataFrame:
    """`outlier_table` for a fit, by sample id."""
    observations = predictor.observations
    data = predictor.observations.data

    def samples(array: xr.DataArray) -> Samples:
        values = observations.to_model_units(observations.features.flatten(array.values))
        if (is_missing := hidden_cells(observations, array)).any():
            values[is_missing] = predictor.cells(array, None).mean(0)
        columns = observations.design.columns_of(array)
        scores = predictor.mean_scores(array)
        return Samples(
            values - observations.offset, columns, scores, predictor.unknown_counts(array)
        )

    medians = {name: float(np.median(draws)) for name, draws in predictor.draws.values.items()}
    noise = predictor.model.noise.covariance(medians, observations.features)
    # Replicates would vouch for each other; but an adjusted level must stay in the reference.
    by_group = "group" in data.coords and data["group"].dims == ("sample",)
    table = outlier_table(
        samples(data),
        None if new is None else samples(new),
        lambda rows: noise.precision(rows)[0],
        data["group"].values if by_group and not observations.adjust else None,
    )
    return table.set_axis(pd.Index((data if new is None else new)["sample"].values, name="sample"))


def outlier_table(
    training: Samples,
    new: Samples | None,
    precision: Callable[[np.ndarray], np.ndarray],
    groups: np.ndarray | None = None,
) -> pd.DataFrame:
    """Distances, limits and flags of the new samples, or else of the training samples.

    `precision` multiplies rows by the inverse of the noise's covariance.
    """
    (count, k) = training.scores.shape
    p = training.fixed.shape[1]
    residuals = _Residuals.of(training, precision, groups)
    kept = np.ones(count, dtype=bool)
    distances = score_distance(training, kept), residuals.distance(kept)
    # An outlier in the reference widens the limits, and can hide another.
    is_far = np.any([d.values > d.limit(_FAR) for d in distances], axis=0)
    if is_far.any() and count - is_far.sum() >= max(count / 2, k + p + 3):
        kept = ~is_far
    if new is not None or not kept.all():
        distances = score_distance(training, kept, new), residuals.distance(kept, new)
    score, residual = distances
    rate = FALSE_ALARMS / (2 if k else 1)
    table = pd.DataFrame({"score_distance": score.values, "residual_distance": residual.values})
    table = table.assign(score_limit=score.limit(rate), residual_limit=residual.limit(rate))
    beyond = (score.values > table["score_limit"]) | (residual.values > table["residual_limit"])
    return table.assign(flagged=beyond)


def score_distance(training: Samples, kept: np.ndarray, new: Samples | None = None) -> Distance:
    """The root of Hotelling's T² against the `kept` training samples, other than the one itself."""
    judged = training if new is None else new
    (_, k) = training.scores.shape
    if not k:
        return Distance(np.zeros(len(judged.scores)), lambda rate: math.inf)
    fixed = training.fixed[kept]
    scores = training.scores[kept]
    inverse = _inverse(fixed.T @ fixed)
    coefficients = inverse @ fixed.T @ scores
    centred = scores - fixed @ coefficients
    errors = judged.scores - judged.fixed @ coefficients
    leverage = (judged.fixed @ inverse * judged.fixed).sum(1)
    share = (errors @ _inverse(centred.T @ centred) * errors).sum(1)
    is_inside = kept if new is None else np.zeros(len(errors), dtype=bool)
    # Sherman and Morrison's formula takes a sample out of the mean and the scatter.
    share /= np.where(is_inside, (1 - leverage - share).clip(_RIDGE), 1 + leverage)
    rows = len(scores) - fixed.shape[1] - is_inside
    freedom = rows - k + 1

    def limit(rate: float) -> np.ndarray:
        ratio = scipy.stats.f.isf(rate, k, freedom.clip(1)) / freedom.clip(1)
        return np.where(freedom > 0, np.sqrt(rows * k * ratio), np.inf)

    return Distance(np.sqrt(rows * share), limit)


@dataclass(frozen=True, eq=False)
class _Residuals:
    """Distances from the plane of a PCA of other samples, where the fit's noise is white."""

    training: Samples
    precision: Callable[[np.ndarray], np.ndarray]
    whitener: np.ndarray  # (d, r) to white coordinates in the training samples' span.
    fold: np.ndarray  # (N,)

    @classmethod
    def of(
        cls,
        training: Samples,
        precision: Callable[[np.ndarray], np.ndarray],
        groups: np.ndarray | None,
    ) -> "_Residuals":
        count, d = training.values.shape
        span = np.linalg.qr(training.values.T)[0].T if count < d else np.eye(d)
        solved = precision(span)
        root = np.linalg.cholesky(solved @ span.T)
        whitener = scipy.linalg.solve_triangular(root, solved, lower=True).T
        unit = np.arange(count)
        if groups is not None and len(np.unique(groups)) >= _FEWEST_GROUPS:
            unit = np.unique(groups, return_inverse=True)[1]
        folds = int(np.clip(_FOLD_WORK / (count * min(count, d) ** 2), 5, _FOLDS))
        return cls(training, precision, whitener, unit % folds)

    def distance(self, kept: np.ndarray, new: Samples | None = None) -> Distance:
        """In noise sds: about one for an ordinary sample."""
        values, fixed, scores, gaps = self.training
        white = values @ self.whitener
        whole = values.shape[1] - scores.shape[1]
        freedom = np.broadcast_to(np.maximum(whole - gaps, 1), len(values))
        squares = np.empty(len(values))
        for fold in np.unique(self.fold):
            out = self.fold == fold
            squares[out] = self._squares(
                white, kept & ~out, white[out], fixed[out], freedom[out] / max(whole, 1)
            )
        reference = (squares / freedom)[kept]
        usual = float(np.median(freedom))
        if new is not None:
            freedom = np.maximum(whole - new.gaps, 1)
            known = freedom / max(whole, 1)
            inside = new.values @ self.whitener
            outside = (new.values * self.precision(new.values)).sum(1) - (inside**2).sum(1)
            squares = self._squares(white, kept, inside, new.fixed, known, outside.clip(0))
        return Distance(
            np.sqrt(squares / freedom), lambda rate: residual_limit(reference, usual, rate, freedom)
        )

    def _squares(
        self,
        white: np.ndarray,
        others: np.ndarray,
        judged: np.ndarray,
        judged_fixed: np.ndarray,
        known: np.ndarray,
        outside: np.ndarray | float = 0.0,
    ) -> np.ndarray:
        """Squared residuals, less the part that the error of the mean and the plane explains.

        That error is in every cell, but noise is only in the share of them that is `known`.
        """
        fixed = self.training.fixed[others]
        rows = white[others]
        inverse = _inverse(fixed.T @ fixed)
        coefficients = inverse @ fixed.T @ rows
        rows = rows - fixed @ coefficients
        judged = judged - judged_fixed @ coefficients
        k = min(self.training.scores.shape[1], len(rows) - fixed.shape[1])
        error = (judged_fixed @ inverse * judged_fixed).sum(1)
        if k > 0:
            r = rows.shape[1]
            sizes, axes = scipy.linalg.eigh(rows.T @ rows, subset_by_index=(r - k, r - 1))
            along = judged @ axes
            judged = judged - along @ axes.T
            error += along**2 @ (1 / sizes.clip(_RIDGE))
        return ((judged**2).sum(1) + outside) / (1 + error / known)


def residual_limit(variances: np.ndarray, usual: float, rate: float, freedom: Array) -> Array:
    """The residual sd that a share `rate` of samples like these exceeds, if they have `freedom`.

    These have about the `usual` degrees of freedom.
    The log of a variance has a χ²'s spread, and whatever more these show: real samples differ in
    their noise. The median and its absolute deviation are used, which outliers barely move.
    """
    logs = np.log(variances.clip(np.finfo(float).tiny))
    count = len(variances)
    low, middle, high = np.log(scipy.stats.chi2.ppf([0.25, 0.5, 0.75], usual) / usual)
    end = np.log(scipy.stats.chi2.isf(rate, freedom) / freedom)
    seen = scipy.stats.median_abs_deviation(logs) / 0.6745
    by_chance = (high - low) / 2 / 0.6745
    more = max(seen**2 - by_chance**2, 0) * scipy.stats.t.isf(rate, count / 2) ** 2
    # The median's own error counts twice: in the prediction, and so that most fits keep the rate.
    error = math.sqrt(math.pi / 2 / count) * max(seen, by_chance)
    reach = np.sqrt((end - middle) ** 2 + more + (scipy.stats.norm.isf(rate) * error) ** 2)
    return np.exp((np.median(logs) + error + reach) / 2)


def _inverse(scatter: np.ndarray) -> np.ndarray:
    """A direction that the reference lacks gets a vast variance."""
    diagonal = np.diag(scatter)
    return np.linalg.inv(scatter + np.diag(_RIDGE * np.where(diagonal > 0, diagonal, 1.0) + 1e-15))
