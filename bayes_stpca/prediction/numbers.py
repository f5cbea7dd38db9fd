"""Numbers: ridge regressions, with intervals from their held-out errors."""

from dataclasses import dataclass

import numpy as np
import scipy.stats
from scipy.special import softmax

from bayes_stpca.prediction import linear
from bayes_stpca.prediction.linear import LinearRules
from bayes_stpca.prediction.question import POWER, Blend, Question, Tested

INTERVAL = 0.9


class Numbers(Question):
    """Finite values that are not all equal. The rules work on them standardised."""

    penalties = np.logspace(-8, 2, 21)
    outputs = 1

    def __init__(self, values: np.ndarray) -> None:
        self.centre = float(values.mean())
        self.sd = float(values.std())
        self.values = (values - self.centre) / self.sd
        self.design = np.column_stack([np.ones(len(values)), self.values])

    def rule(
        self, columns: np.ndarray, adjusted: np.ndarray, used: np.ndarray, penalties: np.ndarray
    ) -> LinearRules:
        """ȳ + (x − x̄)ᵀ(XᵀX + λI)⁻¹Xᵀy, where X holds the centred columns."""
        values = self.values[used]
        adjustment = linear.adjustment(columns, adjusted, self.design[used])
        rows = columns - adjusted @ adjustment
        centre = rows.mean(0)
        rows -= centre
        freedom = len(rows) - 1 - adjusted.shape[1]
        weights = linear.shrunk_solutions(rows, freedom, rows.T @ values[:, None], penalties)
        return LinearRules(weights, values.mean() - centre @ weights, adjustment)

    def is_testable(self, training: np.ndarray, test: np.ndarray) -> np.ndarray:
        return np.ones(len(test), dtype=bool)

    def of_new_samples(self, outputs: np.ndarray, tested: Tested, leverage: float) -> np.ndarray:
        """A number is biased by it, so the errors are divided by 1 − leverage."""
        values = self.values[tested.positions, None]
        return values + (outputs - values) / (1 - leverage)

    def blend(self, outputs: np.ndarray, tested: Tested) -> "NumberBlend":
        """The weights, and the error of the weighted mean.

        Each fold's error is taken with weights from the other folds alone, as the weights flatter
        the errors that they were chosen by.
        """
        if not tested.groups:
            weights = np.full(len(outputs), 1 / len(outputs))
            return NumberBlend(weights, self.centre, self.sd, 1.0, 1)
        errors = outputs[..., 0] - self.values[tested.positions]
        squares = 0.0
        for fold in np.unique(tested.fold):
            is_other = tested.fold != fold
            weights = _weights(errors[:, is_other], tested.groups * is_other.mean())
            squares += np.sum((weights @ errors[:, ~is_other]) ** 2)
        weights = _weights(errors, tested.groups)
        return NumberBlend(weights, self.centre, self.sd, squares / errors.shape[1], tested.groups)


def _weights(errors: np.ndarray, groups: float) -> np.ndarray:
    """(K,) from (K, t) errors, whose normal likelihood is (mean square)^(−groups / 2)."""
    return softmax(-POWER * groups / 2 * np.log((errors**2).mean(1).clip(1e-30)))


@dataclass(frozen=True, eq=False)
class NumberBlend(Blend):
    """A weighted mean of the candidates. Its variance is its held-out error, and their spread."""

    weights: np.ndarray
    centre: float
    sd: float
    squared_error: float  # Of the weighted mean in the held-out groups, standardised.
    groups: int
    guessing: float = 0.0  # The largest penalties stand in for it.

    def predict(self, outputs: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """(m, 2) the first two moments of the standardised number."""
        weights = self.weights[candidates] / self.weights[candidates].sum()
        guesses = outputs[..., 0]
        return np.column_stack([weights @ guesses, weights @ guesses**2 + self.squared_error])

    def summary(self, moments: np.ndarray) -> dict[str, np.ndarray]:
        """The `mean`, `sd`, `low` and `high` in the number's units, from (m, 2) moments.

        The interval is Student's, as the error is itself estimated from few groups.
        """
        first, second = moments.T
        mean = self.centre + self.sd * first
        sd = self.sd * np.sqrt((second - first**2).clip(self.squared_error))
        reach = sd * scipy.stats.t.ppf((1 + INTERVAL) / 2, max(self.groups - 1, 1))
        return {"mean": mean, "sd": sd, "low": mean - reach, "high": mean + reach}
