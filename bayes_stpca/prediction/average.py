"""Every view at every penalty, weighted by how well it predicts held-out groups."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayes_stpca._runtime import checkpoint
from bayes_stpca.data.folds import Split, split
from bayes_stpca.prediction import linear
from bayes_stpca.prediction.linear import Rule
from bayes_stpca.prediction.question import Blend, Question
from bayes_stpca.prediction.views import Samples, View

GUESSING = "guessing"
_FOLDS = 8
_FEWER_FOLDS = 4  # With many samples a quarter of them is not missed, and each fold is dear.
_MANY_SAMPLES = 400
_NEGLIGIBLE = 1e-6  # Of the largest weight. Lighter candidates are not fitted to all the samples.


class _Member(NamedTuple):
    """A view's rules at the penalties that have some weight."""

    view: View
    rule: Rule
    candidates: np.ndarray  # Their positions in the blend.


@dataclass(frozen=True, eq=False)
class Average:
    """The fitted predictor, for samples with no gaps."""

    members: list[_Member]
    blend: Blend
    view_weights: dict[str, float]  # Largest first. They sum to one.
    tested: np.ndarray  # The positions of the training samples that the weights rest on.

    @classmethod
    def of(
        cls,
        views: list[View],
        training: Samples,
        question: Question,
        groups: np.ndarray,
        rng: np.random.Generator,
    ) -> "Average":
        """Weigh the candidates in folds of whole groups, and then fit them to all the samples."""
        splits = _inner_splits(question, groups, rng)
        tested = np.concatenate([np.zeros(0, dtype=int), *(test for _, test in splits)])
        # Only one view's columns are held at a time, as each may be larger than the data.
        outputs = [_held_out(view, training, question, splits) for view in views]
        blend = question.blend(np.concatenate(outputs), tested, len(np.unique(groups[tested])))

        names = [name for view in views for name in _names(view)]
        weights = blend.weights.reshape(len(names), len(question.penalties))
        is_kept = dict(zip(names, weights >= _NEGLIGIBLE * weights.max(), strict=True))
        members = []
        everyone = np.arange(len(groups))
        for view in views:
            if not any(is_kept[name].any() for name in _names(view)):
                continue
            for part, columns in _parts(view, training, question):
                if (kept := np.flatnonzero(is_kept[part.name])).size:
                    penalties = question.penalties[kept]
                    rule = question.rule(columns, training.adjusted, everyone, penalties)
                    first = names.index(part.name) * len(question.penalties)
                    members.append(_Member(part, rule, first + kept))

        by_view = dict(zip(names, weights.sum(1).tolist(), strict=True))
        if blend.guessing:
            by_view[GUESSING] = blend.guessing
        return cls(members, blend, dict(sorted(by_view.items(), key=lambda p: -p[1])), tested)

    def predict(self, samples: Samples) -> np.ndarray:
        """A row for each sample, as the blend gives it."""
        outputs = [
            rule.outputs(view.columns(samples), samples.adjusted) for view, rule, _ in self.members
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


def _names(view: View) -> list[str]:
    return [f"{count} {view.name}" for count in view.counts] or [view.name]


def _held_out(view: View, training: Samples, question: Question, splits: list[Split]) -> np.ndarray:
    """The (parts × penalties, t, c) outputs for the folds' test samples, end to end."""
    columns = view.fitted(training)[1]
    adjusted = training.adjusted
    if not view.counts:
        columns = linear.in_fewest_columns(columns)
    candidates = len(_names(view)) * len(question.penalties)
    by_fold = [np.zeros((candidates, 0, question.outputs))]
    for used, test in splits:
        checkpoint()
        parts = [columns]
        if view.counts:  # Chosen anew in each fold, or the held-out samples would flatter them.
            best = linear.best_columns(columns, question.design, adjusted, used, max(view.counts))
            parts = [columns[:, best[:count]] for count in view.counts]
        outputs = []
        for part in parts:
            rule = question.rule(part[used], adjusted[used], used, question.penalties)
            outputs.append(rule.outputs(part[test], adjusted[test]))
        by_fold.append(np.concatenate(outputs))
    return np.concatenate(by_fold, axis=1)


def _parts(view: View, training: Samples, question: Question) -> Iterator[tuple[View, np.ndarray]]:
    """The fitted views that this one stands for, each with the training samples' columns."""
    fitted, columns = view.fitted(training)
    if not view.counts:
        yield fitted, columns
        return
    everyone = np.arange(len(columns))
    most = max(view.counts)
    best = linear.best_columns(columns, question.design, training.adjusted, everyone, most)
    for name, count in zip(_names(view), view.counts, strict=True):
        yield fitted.narrowed(name, best[:count]), columns[:, best[:count]]
