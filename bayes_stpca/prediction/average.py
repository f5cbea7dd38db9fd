"""Every view at every penalty, weighted by how well it predicts held-out groups."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayes_stpca._runtime import checkpoint
from bayes_stpca.data.folds import Split, split
from bayes_stpca.prediction import linear
from bayes_stpca.prediction.filters import Filters
from bayes_stpca.prediction.linear import LinearRules
from bayes_stpca.prediction.question import Blend, Question, Tested
from bayes_stpca.prediction.views import Inputs, View, views_of

GUESSING = "guessing"
_FOLDS = 8
_FEWER_FOLDS = 4  # With many samples a quarter of them is not missed, and each fold is dear.
_MANY_SAMPLES = 400
_MOST_LEVERAGE = 0.9
_NEGLIGIBLE = 1e-4  # Of the largest weight. Lighter candidates are not fitted to all the samples.


class _Member(NamedTuple):
    """A view's rules at the penalties that have some weight."""

    view: View
    columns: np.ndarray | slice  # Those of the view that the rules read.
    rule: LinearRules
    candidates: np.ndarray  # Their positions in the blend.


@dataclass(frozen=True, eq=False)
class Average:
    """The fitted predictor, for samples with no gaps."""

    members: list[_Member]
    blend: Blend
    view_weights: dict[str, float]  # Largest first. They sum to one.
    is_tested: bool  # Whether any sample could be held out. Else the weights are the prior's.

    @classmethod
    def of(
        cls,
        training: Inputs,
        filters: Filters,
        question: Question,
        groups: np.ndarray,
        rng: np.random.Generator,
    ) -> "Average":
        """Weigh the candidates in folds of whole groups, and then fit them to all the samples."""
        splits = _inner_splits(question, groups, rng)
        positions = np.concatenate([np.zeros(0, dtype=int), *(test for _, test in splits)])
        fold = np.repeat(np.arange(len(splits)), [len(test) for _, test in splits])
        tested = Tested(positions, fold, len(np.unique(groups[positions])))
        everyone = np.arange(len(groups))
        subsets = [*(used for used, _ in splits), everyone]
        views = views_of(training, filters, question.design, subsets)
        # Only one view's columns are held at a time, as each may be larger than the data.
        outputs = [_held_out(view, training, question, splits) for view in views]
        leverage = min(training.scores.shape[1] / len(groups), _MOST_LEVERAGE)
        for i, view in enumerate(views):
            if view.is_of_scores:
                outputs[i] = question.of_new_samples(outputs[i], tested, leverage)
        blend = question.blend(np.concatenate(outputs), tested)

        weights = blend.weights.reshape(len(views), len(question.penalties))
        members = []
        for i, view in enumerate(views):
            if (kept := np.flatnonzero(weights[i] >= _NEGLIGIBLE * weights.max())).size:
                fitted, columns = view.fitted(training)
                chosen = slice(None) if view.chosen is None else view.chosen[-1]
                penalties = question.penalties[kept]
                rule = question.rule(columns[:, chosen], training.adjusted, everyone, penalties)
                members.append(_Member(fitted, chosen, rule, i * weights.shape[1] + kept))

        by_view = {view.name: float(row.sum()) for view, row in zip(views, weights, strict=True)}
        if blend.guessing:
            by_view[GUESSING] = blend.guessing
        heaviest_first = dict(sorted(by_view.items(), key=lambda item: -item[1]))
        return cls(members, blend, heaviest_first, tested.groups > 0)

    def predict(self, samples: Inputs) -> np.ndarray:
        """A row for each sample, as the blend gives it."""
        outputs = [
            rule.outputs(view.columns(samples)[:, chosen], samples.adjusted)
            for view, chosen, rule, _ in self.members
        ]
        candidates = np.concatenate([member.candidates for member in self.members])
        return self.blend.predict(np.concatenate(outputs), candidates)


def _inner_splits(question: Question, groups: np.ndarray, rng: np.random.Generator) -> list[Split]:
    """Folds whose test sets hold only the samples that could be predicted."""
    folds = min(_FOLDS if len(groups) <= _MANY_SAMPLES else _FEWER_FOLDS, len(np.unique(groups)))
    if folds < 2:
        return []
    return [
        Split(training, test[question.is_testable(training, test)])
        for training, test in split(groups, folds, rng, strata=question.values)
    ]


def _held_out(view: View, training: Inputs, question: Question, splits: list[Split]) -> np.ndarray:
    """The (penalties, t, c) outputs for the folds' test samples, end to end."""
    columns = view.fitted(training)[1]
    if view.chosen is None:
        columns = linear.in_fewest_columns(columns)
    adjusted = training.adjusted
    by_fold = [np.zeros((len(question.penalties), 0, question.outputs))]
    for fold, (used, test) in enumerate(splits):
        checkpoint()
        chosen = columns if view.chosen is None else columns[:, view.chosen[fold]]
        rule = question.rule(chosen[used], adjusted[used], used, question.penalties)
        by_fold.append(rule.outputs(chosen[test], adjusted[test]))
    return np.concatenate(by_fold, axis=1)
