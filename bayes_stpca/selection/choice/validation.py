"""How well the first effect is predicted in folds that neither a fit nor a choice has seen."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca._runtime import Progress, generator, numerics, parallel_map
from bayes_stpca.data.design import Term
from bayes_stpca.models.base import Model
from bayes_stpca.selection.choice.choose import folded
from bayes_stpca.selection.choice.folds import Candidate, Evaluator, Scores, Split
from bayes_stpca.selection.choice.steps import Search

_FOLDS = 4


class Validation(NamedTuple):
    """Of plug-in fits. A `score` is an accuracy, or for a number a root mean square error."""

    name: str
    is_number: bool
    score: float
    chance: float  # The score of always guessing the commonest level, or the mean.
    log_loss: float  # Of a number, once it is standardised.
    samples: int  # That could be predicted.
    folds: int
    by_group: bool
    candidates: int  # That competed anew within each fold.


def cross_validate(
    data: xr.DataArray,
    model: Model,
    rivals: Sequence[Candidate] = (),
    seed: int = 0,
    progress: Progress | None = None,
) -> Validation | None:
    """For the model's options, or for a choice among `rivals`; None if too little is predicted."""
    rivals = list(rivals or [Candidate.like(model)])
    (progress or Progress(False)).stage("Predicting held-out samples")
    with numerics():
        evaluator, groups, _ = folded(data, model, generator(seed, "validation"), most=_FOLDS)
        assert evaluator.labels is not None
        if not (rivals := _feasible(rivals, evaluator)):
            return None
        picks = _picks(evaluator, rivals, groups)
        each = parallel_map(
            lambda pair: _in_split(evaluator, pair[0], [pair[1]])[0],
            zip(evaluator.splits, picks, strict=True),
        )
        _, log_probability, guess = np.fmax.reduce([*each])  # Each is NaN outside its own fold.

    term = Term.of(data, model.effects[0])
    is_known = ~np.isnan(log_probability)
    columns = evaluator.labels.first[is_known]
    guess = guess[is_known]
    is_number = term.levels is None
    if len(np.unique(columns, axis=0)) < 2:
        return None
    if is_number:
        score = term.sd * np.sqrt(np.mean((guess - columns[:, 0]) ** 2))
        chance = term.sd * columns.std()
    else:
        score = np.mean(guess == columns.argmax(1))
        chance = columns.mean(0).max()
    figures = float(score), float(chance), -float(log_probability[is_known].mean())
    by_group = len(np.unique(groups)) < len(groups)
    return Validation(term.name, is_number, *figures, len(guess), len(picks), by_group, len(rivals))


def _picks(evaluator: Evaluator, rivals: list[Candidate], groups: np.ndarray) -> list[Candidate]:
    """Each fold's, by the other folds alone. A fit without two folds serves them both."""
    tests = [test for _, test in evaluator.splits]
    pairs = list(itertools.combinations(range(len(tests)), 2))
    both = [np.union1d(tests[i], tests[j]) for i, j in pairs]
    splits = [(np.setdiff1d(np.arange(len(groups)), test), test) for test in both]
    inner = _feasible(rivals, evaluator.with_splits(splits)) if len(tests) > 2 else []
    if len(inner) < 2:
        return rivals[:1] * len(tests)
    tables = np.array([*parallel_map(lambda split: _in_split(evaluator, split, inner), splits)])
    picks = []
    for fold, test in enumerate(tests):
        table = np.fmax.reduce(tables[[fold in pair for pair in pairs]])
        table[..., test] = np.nan
        scores = [Scores(*rows) for rows in table]
        search = Search(lambda *_, s=scores, **__: s, groups, 1, Progress(False))
        picks.append(search.by_labels(inner) or inner[0])
    return picks


def _in_split(evaluator: Evaluator, split: Split, rivals: list[Candidate]) -> list[Scores]:
    return evaluator.with_splits([split]).scores(rivals, labels=True)


def _feasible(rivals: list[Candidate], evaluator: Evaluator) -> list[Candidate]:
    try:
        rows = min(evaluator.fewest_rows, evaluator.values.shape[1])
    except InputError:
        return []
    return [rival for rival in rivals if 0 < rival.n_components < rows]
