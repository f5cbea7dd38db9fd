"""Probabilities that come true, from log densities that are far too sure of themselves."""

from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

_KNEES = np.geomspace(0.01, 30, 12)  # In median gaps.
_LEADS = np.geomspace(0.01, 30, 60)  # What the median gap becomes, in nats.


class Softening(NamedTuple):
    """Class j has a probability in proportion to exp(−strength · asinh(gapⱼ / knee)).

    A gap is how far a class's log density lies below the largest, so the classes keep their order.
    A large knee leaves a plain temperature. A small one keeps a few odd samples, whose gaps are
    huge and mean little, from making all the others doubtful.
    """

    knee: float
    strength: float

    @classmethod
    def of(cls, joint: np.ndarray, truth: np.ndarray) -> "Softening":
        """The likeliest for held-out samples' (t, classes) log densities and (t,) true classes.

        As in Platt's scaling, one more sample is taken to be of any class, so that a few right
        answers do not give certainty. With nothing held out, the classes are nearly equally likely.
        """
        if not len(truth):
            return cls(1.0, _LEADS[0])
        gaps = np.sort(joint.max(1, keepdims=True) - joint, axis=1)[:, 1]
        typical = float(np.median(gaps)) or 1.0
        is_possible = np.isfinite(joint)
        targets = is_possible / is_possible.sum(1, keepdims=True) / len(truth)
        targets[np.arange(len(truth)), truth] += 1

        def log_likelihood(softening: Softening) -> float:
            return float(softening.log_probabilities(joint)[is_possible] @ targets[is_possible])

        grid = (cls(k * typical, lead / np.arcsinh(1 / k)) for k in _KNEES for lead in _LEADS)
        return max(grid, key=log_likelihood)

    def log_probabilities(self, joint: np.ndarray) -> np.ndarray:
        """(m, classes), from as many log joint densities."""
        gaps = joint.max(1, keepdims=True) - joint
        return log_softmax(-self.strength * np.arcsinh(gaps / self.knee), axis=1)
