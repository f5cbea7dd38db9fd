"""Classes: shrunk linear discriminants, each with a temperature that makes it a probability."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, logsumexp, softmax

from bayes_stpca.prediction import linear
from bayes_stpca.prediction.linear import LinearRules
from bayes_stpca.prediction.question import POWER, Blend, Question, Tested

# The temperatures make the likeliest class lead the next by so many nats, in a typical sample.
LEADS = np.geomspace(0.1, 100, 16)
_KNEE = 3.0  # In nats. Beyond it a class's deficit grows only as its log.
_PRIOR_OF_GUESSING = 0.1
_ABSENT = -1e100  # The output for a class that a fold's training lacks.


class Classes(Question):
    """Integer codes from 0, each of which occurs."""

    penalties = np.logspace(-6, 1, 8)

    def __init__(self, codes: np.ndarray) -> None:
        self.values = codes
        self.outputs = int(codes.max()) + 1
        self.design = np.eye(self.outputs)[codes]

    def rule(
        self, columns: np.ndarray, adjusted: np.ndarray, used: np.ndarray, penalties: np.ndarray
    ) -> LinearRules:
        """Discriminants (x − mⱼ/2)ᵀ(S + λI)⁻¹mⱼ / D, where mⱼ is the mean of class j.

        x and the means are taken about the mean of all, and S is the scatter within the classes.
        D, the mean of mⱼᵀ(S + λI)⁻¹mⱼ over the samples, gives the outputs one scale at any penalty
        and number of samples, so that a temperature carries over from the folds to the whole.
        """
        design = self.design[used]
        adjustment = linear.adjustment(columns, adjusted, design)
        rows = columns - adjusted @ adjustment
        centre = rows.mean(0)
        rows -= centre
        counts = design.sum(0)
        means = design.T @ rows / counts.clip(1)[:, None]
        rows -= design @ means
        freedom = len(rows) - np.count_nonzero(counts) - adjusted.shape[1]
        weights = linear.shrunk_solutions(rows, freedom, means.T, penalties)
        distances = np.einsum("lrc,cr->lc", weights, means)
        scale = (distances @ counts / len(rows)).clip(1e-30)[:, None]
        offsets = -(distances / 2 + centre @ weights) / scale
        offsets[:, counts == 0] = _ABSENT
        return LinearRules(weights / scale[..., None], offsets, adjustment)

    def is_testable(self, training: np.ndarray, test: np.ndarray) -> np.ndarray:
        known = np.unique(self.values[training])
        return np.isin(self.values[test], known) & (len(known) > 1)

    def blend(self, outputs: np.ndarray, tested: Tested) -> "ClassBlend":
        truth = self.values[tested.positions]
        return ClassBlend.of(outputs, truth, self.design.mean(0), tested.groups)


@dataclass(frozen=True, eq=False)
class ClassBlend(Blend):
    """A mixture of the probabilities of K candidates, each at T temperatures."""

    frequencies: np.ndarray  # (c,)
    temperatures: np.ndarray  # (K, T)
    shares: np.ndarray  # (K, T) the weight of each.
    guessing: float

    @classmethod
    def of(
        cls, outputs: np.ndarray, truth: np.ndarray, frequencies: np.ndarray, groups: int
    ) -> "ClassBlend":
        """From (K, t, c) held-out outputs, and the (t,) true classes.

        The likelihood is taken to the power groups / samples. It weighs a candidate's temperatures,
        and its mean over them weighs the candidate. The frequencies alone compete as well, so that
        noise is not believed. With nothing held out, the weights are the prior's.
        """
        temperatures = LEADS / _typical_leads(outputs)[:, None]
        samples = np.arange(len(truth))
        per_group = groups / max(len(truth), 1)
        log_likelihood = np.empty(temperatures.shape)
        for i, candidate in enumerate(outputs):
            logs = log_softmax(_logits(candidate, temperatures[i], frequencies), axis=-1)
            log_likelihood[i] = per_group * logs[:, samples, truth].sum(1)
        of_candidates = logsumexp(log_likelihood, axis=1) - np.log(len(LEADS))
        of_guessing = per_group * np.log(frequencies)[truth].sum()
        prior = np.full(len(outputs), (1 - _PRIOR_OF_GUESSING) / len(outputs))
        log_prior = np.log(np.append(prior, _PRIOR_OF_GUESSING))
        weights = softmax(log_prior + POWER * np.append(of_candidates, of_guessing))
        shares = weights[:-1, None] * softmax(log_likelihood, axis=1)
        return cls(frequencies, temperatures, shares, float(weights[-1]))

    @property
    def weights(self) -> np.ndarray:  # type: ignore[override]
        return self.shares.sum(1)

    def predict(self, outputs: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """(m, c) probabilities."""
        probability = np.tile(self.guessing * self.frequencies, (outputs.shape[1], 1))
        for i, candidate in zip(candidates, outputs, strict=True):
            logits = _logits(candidate, self.temperatures[i], self.frequencies)
            probability += np.tensordot(self.shares[i], softmax(logits, axis=-1), 1)
        return probability / probability.sum(1, keepdims=True)


def _logits(outputs: np.ndarray, temperatures: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """(T, m, c) log frequency − knee · asinh(temperature × gap / knee), from (m, c) outputs.

    A gap is how far a class's output lies below the largest. Real classes have heavier tails than
    a Gaussian, so an odd sample's huge gap is no reason for certainty.
    """
    gaps = outputs.max(1, keepdims=True) - outputs
    return np.log(frequencies) - _KNEE * np.arcsinh(temperatures[:, None, None] / _KNEE * gaps)


def _typical_leads(outputs: np.ndarray) -> np.ndarray:
    """(K,) the median gap between a sample's two largest outputs; one where there is none."""
    if not outputs.shape[1]:
        return np.ones(len(outputs))
    ranked = np.partition(outputs, -2, axis=-1)
    leads = np.median(ranked[..., -1] - ranked[..., -2], axis=1)
    return np.where(leads > 1e-12, leads, 1.0)
