"""What the average needs to know of the thing that it predicts."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from bayes_stpca.prediction.linear import LinearRules

# Candidates are weighted by their held-out likelihood to this power. Many of them differ only by
# luck, and the whole likelihood would leave nearly all the weight to the luckiest.
POWER = 0.5


class Tested(NamedTuple):
    """The t training samples that were predicted in the inner folds."""

    positions: np.ndarray  # (t,) among the training samples.
    fold: np.ndarray  # (t,)
    groups: int  # That they belong to. They are worth no more independent samples than that.


class Blend(ABC):
    """The weights of K candidates, and the way from their outputs to one prediction."""

    weights: np.ndarray  # (K,) They sum to one with `guessing`.
    guessing: float  # The weight of ignoring the data.

    @abstractmethod
    def predict(self, outputs: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """A row for each sample, from the (K', m, c) outputs of the candidates at these positions.

        The rows are linear in the predictive distribution, so that they can be averaged.
        """


class Question(ABC):
    """The class or the number of each of n training samples."""

    values: np.ndarray  # (n,) integer codes of classes, or floats.
    design: np.ndarray  # (n, ·) columns whose span holds the values and a constant.
    penalties: np.ndarray  # (L,) the strengths of shrinkage that are tried.
    outputs: int  # c, the number of a rule's outputs.

    @abstractmethod
    def rule(
        self, columns: np.ndarray, adjusted: np.ndarray, used: np.ndarray, penalties: np.ndarray
    ) -> LinearRules:
        """The rules that the samples at the positions `used` teach, given their columns alone."""

    @abstractmethod
    def is_testable(self, training: np.ndarray, test: np.ndarray) -> np.ndarray:
        """Whether each test sample could be predicted at all from these training samples."""

    def of_new_samples(self, outputs: np.ndarray, tested: Tested, leverage: float) -> np.ndarray:
        """(L, t, c) held-out outputs from scores, as they would be for samples that no fit saw.

        The model was fitted to the held-out samples too, without their labels, and each has a mean
        `leverage` on its components. A new sample's scores lie nearer to the mean than theirs. That
        keeps the order of the classes, so by default nothing is changed.
        """
        return outputs

    @abstractmethod
    def blend(self, outputs: np.ndarray, tested: Tested) -> Blend:
        """Weigh K candidates by their (K, t, c) outputs for the held-out samples."""
