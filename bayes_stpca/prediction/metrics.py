"""How good predictions were, with intervals that resample whole groups.

The resampling is Rubin's Bayesian bootstrap: each group gets an exponential weight, so no class is
ever absent from a resample. A share also gets Jeffreys's prior, half a group right and half a group
wrong. Without it, 14 people all predicted rightly would give an interval from 100% to 100%.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayes_stpca.prediction.numbers import INTERVAL

_RESAMPLES = 2000
_JEFFREYS = 0.5
_LEAST_PROBABILITY = np.finfo(float).eps  # As in scikit-learn's log loss.


class _Resamples:
    """Weights of the samples. The first row is the data themselves, and the rest are resamples."""

    def __init__(self, groups: np.ndarray, rng: np.random.Generator) -> None:
        self._rng = rng
        self._groups = np.unique(groups, return_inverse=True)[1]
        by_group = rng.exponential(size=(1 + _RESAMPLES, self._groups.max() + 1))
        by_group[0] = 1
        self.weights = by_group[:, self._groups]

    def mean(self, values: np.ndarray) -> np.ndarray:
        """The mean of (n,) values under each row of weights."""
        return self.weights @ values / self.weights.sum(1)

    def share(self, is_right: np.ndarray, among: np.ndarray, parts: int = 1) -> np.ndarray:
        """How often a thing holds `among` some samples, as one of `parts` that share the prior."""
        weights = self.weights[:, among]
        return self.with_prior(weights @ is_right[among] / weights.sum(1), among, parts)

    def with_prior(self, share: np.ndarray, among: np.ndarray, parts: int) -> np.ndarray:
        """A share among some samples, once the prior's groups, of their mean size, join them."""
        total = self.weights[:, among].sum(1)
        size = among.sum() / len(np.unique(self._groups[among]))
        right, wrong = size * self._rng.gamma(_JEFFREYS / parts, size=(2, len(total)))
        resampled = (share * total + right) / (total + right + wrong)
        return np.append(share[0], resampled[1:])

    def table(self, figures: dict[str, np.ndarray]) -> pd.DataFrame:
        """Each figure's `value`, and its interval, which one group alone cannot give."""
        rows = np.array(list(figures.values()))
        value = rows[:, 0]
        low, high = np.quantile(rows[:, 1:], [(1 - INTERVAL) / 2, (1 + INTERVAL) / 2], axis=1)
        columns = {"value": value, "low": np.minimum(low, value), "high": np.maximum(high, value)}
        table = pd.DataFrame(columns, pd.Index(list(figures), name="metric"))
        if not self._groups.any():
            table[["low", "high"]] = np.nan
        return table


def class_metrics(
    truth: np.ndarray,
    probability: np.ndarray,
    names: Sequence[str],
    groups: np.ndarray,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """For (n,) positions among the c classes' `names`, and (n, c) probabilities.

    The means over classes are over those that occur. With only one, the AUC is NaN.
    """
    resamples = _Resamples(groups, rng)
    is_right = probability.argmax(1) == truth
    members = {code: truth == code for code in np.unique(truth)}
    count = len(members)
    auc = np.full(1 + _RESAMPLES, np.nan)
    if count > 1:
        each = [
            resamples.with_prior(_auc(probability[:, code], among, resamples.weights), among, count)
            for code, among in members.items()
        ]
        auc = np.mean(each, axis=0)
    recalls = [resamples.share(is_right, among, count) for among in members.values()]
    given = probability[np.arange(len(truth)), truth]
    figures = {
        "accuracy": resamples.share(is_right, np.ones(len(truth), dtype=bool)),
        "balanced_accuracy": np.mean(recalls, axis=0),
        "auc": auc,
        "log_loss": resamples.mean(-np.log(given.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY))),
    }
    for code, among in members.items():
        figures[f"recall[{names[code]}]"] = resamples.share(is_right, among)
    return resamples.table(figures)


def number_metrics(
    truth: np.ndarray,
    predicted: np.ndarray,
    is_covered: np.ndarray,
    groups: np.ndarray,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """For (n,) numbers, and whether each lay in its interval. R² is NaN if they are all equal."""
    resamples = _Resamples(groups, rng)
    squared_error = resamples.mean((predicted - truth) ** 2)
    r2 = np.full(1 + _RESAMPLES, np.nan)
    if np.ptp(truth):
        centred = truth - truth.mean()
        r2 = 1 - squared_error / (resamples.mean(centred**2) - resamples.mean(centred) ** 2)
    coverage = resamples.share(is_covered, np.ones(len(truth), dtype=bool))
    return resamples.table({"rmse": np.sqrt(squared_error), "r2": r2, "coverage": coverage})


def _auc(score: np.ndarray, is_member: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted chance that a member outscores another sample, with ties as a half."""
    others = np.flatnonzero(~is_member)
    others = others[np.argsort(score[others])]
    below = np.pad(weights[:, others].cumsum(1), ((0, 0), (1, 0)))
    first = np.searchsorted(score[others], score[is_member], "left")
    last = np.searchsorted(score[others], score[is_member], "right")
    beaten = (below[:, first] + below[:, last]) / (2 * below[:, -1:])
    return np.average(beaten, axis=1, weights=weights[:, is_member])
