"""What the average needs to know of the thing that it predicts."""

from abc import ABC, abstractmethod

import numpy as np

from bayes_stpca.prediction.linear import Rule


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
    ) -> Rule:
        """The rules that the samples at the positions `used` teach, given their columns alone."""

    @abstractmethod
    def is_testable(self, training: np.ndarray, test: np.ndarray) -> np.ndarray:
        """Whether each test sample could be predicted at all from these training samples."""

    @abstractmethod
    def blend(self, outputs: np.ndarray, tested: np.ndarray, groups: int) -> Blend:
        """Weigh K candidates by their (K, t, c) outputs for the t held-out samples at `tested`.

        Those samples belong to so many `groups`, and are worth no more independent ones.
        """
