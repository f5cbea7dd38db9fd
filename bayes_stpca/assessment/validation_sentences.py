"""A validation's findings in plain words, each figure under its own name."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from bayes_stpca._text import listed, rounded
from bayes_stpca.data.folds import GROUP
from bayes_stpca.prediction.average import GUESSING
from bayes_stpca.prediction.filters import SLOPE_WIDTHS

_MOST_RECALLS = 4  # With more classes only the worst are named.
_WEIGHT_NAMED = 0.75  # Views are named until they hold so much of the weight.
_MOST_VIEWS = 3
_VIEWS = {
    "measured": "the data as measured",
    "standardised": "the standardised data",
    "transformed": "the transformed data",
    **{f"slope over {width} steps": f"the slopes over {width} steps" for width in SLOPE_WIDTHS},
    "transformed slope": "the slopes of the transformed data",
    "scores": "the model's scores",
    "neighbourhood": "the features around the best window",
    GUESSING: "the classes' frequencies alone",
}


def sentences_of(
    name: str, predictions: pd.DataFrame, metrics: pd.DataFrame, view_weights: pd.Series
) -> list[str]:
    """From the attributes of a `Validation`."""
    about = _number_sentences if "rmse" in metrics.index else _class_sentences
    first, *others = about(predictions["truth"], metrics)
    return [
        f"{_setting(predictions)}, the predictions of {name} had {first}",
        *others,
        _views(view_weights),
    ]


def unlabelled_note(header: str, count: int) -> str:
    """That so many samples have no true value."""
    return f"{samples_are(count)} not scored, for lack of a value of {header}."


def samples_are(count: int) -> str:
    """The start of a sentence about so many samples."""
    return "One sample is" if count == 1 else f"{count:,} samples are"


def some_of(names: Sequence[str], most: int = 5) -> str:
    """A list of the names, or of the first few."""
    if len(names) <= most:
        return listed(names)
    return listed([*names[: most - 1], f"{len(names) - most + 1} others"])


def _setting(predictions: pd.DataFrame) -> str:
    count = len(predictions)
    noun = "sample" if count == 1 else "samples"
    if "fold" not in predictions:
        return f"In {count:,} new {noun}"
    has_repeats = GROUP in predictions and 1 < predictions[GROUP].nunique() < count
    folds = f"{predictions['fold'].nunique()} folds{' of whole groups' if has_repeats else ''}"
    return f"In {count:,} {noun} held out in {folds}"


def _class_sentences(truth: pd.Series, metrics: pd.DataFrame) -> list[str]:
    shares = truth.value_counts(normalize=True)
    accuracy = _figure(metrics, "accuracy", _percent, is_first=True)
    if len(shares) == 1:
        return [
            f"an accuracy of {accuracy}.",
            f"All of those samples are {shares.index[0]}, so that is only the recall of one class, "
            "and says nothing of how well the classes are told apart.",
        ]
    sentences = [
        f"an accuracy of {accuracy}, against {_percent(shares.max())} for always naming the "
        "commonest class.",
        f"The balanced accuracy is {_figure(metrics, 'balanced_accuracy', _percent)}, the AUC "
        f"{_figure(metrics, 'auc', '{:.2f}'.format)}, and the log loss "
        f"{_figure(metrics, 'log_loss', _loss)}, against {_loss(-shares @ np.log(shares))} for "
        "guessing by the classes' frequencies.",
    ]
    recalls = {f"recall[{level}]": level for level in sorted(shares.index)}
    opening = "The recall is"
    if len(recalls) > _MOST_RECALLS:
        worst = metrics.loc[list(recalls), "value"].nsmallest(_MOST_RECALLS - 1).index
        recalls = {row: recalls[row] for row in worst}
        opening = "The lowest recalls are"
    each = (f"{_figure(metrics, row, _percent)} for {level}" for row, level in recalls.items())
    sentences.append(f"{opening} {listed(each)}.")
    if metrics.loc["auc", "low"] <= 0.5:
        sentences.append(
            "The AUC is not clearly above 0.5, so this may be no better than guessing."
        )
    return sentences


def _number_sentences(truth: pd.Series, metrics: pd.DataFrame) -> list[str]:
    error = f"a root mean square error of {_figure(metrics, 'rmse', rounded, is_first=True)}"
    covered = _figure(metrics, "coverage", _percent)
    coverage = f"The coverage of the predictions' 90% intervals is {covered}."
    if truth.nunique() == 1:
        return [f"{error}.", coverage]
    sentences = [
        f"{error}, against {rounded(truth.std(ddof=0))} for always naming the mean.",
        f"R² is {_figure(metrics, 'r2', _r2)}.",
        coverage,
    ]
    if metrics.loc["r2", "low"] <= 0:
        sentences.append("R² is not clearly above 0, so this may be no better than guessing.")
    return sentences


def _views(weights: pd.Series) -> str:
    count = min(int((weights.cumsum() < _WEIGHT_NAMED).sum()) + 1, _MOST_VIEWS)
    each = (
        f"{_VIEWS.get(str(view), f'the best {view}')} ({_percent(weight)})"
        for view, weight in weights.iloc[:count].items()
    )
    if count == 1:
        return f"Most of the weight went to {listed(each)}."
    return f"The views with the most weight were {listed(each)}."


def _figure(
    metrics: pd.DataFrame, row: str, written: Callable[[float], str], *, is_first: bool = False
) -> str:
    """A value and its interval. The first in a paragraph says what kind of interval they are."""
    value, low, high = metrics.loc[row, ["value", "low", "high"]]
    if np.isnan(low):
        return written(value)
    kind = "90% interval " if is_first else ""
    return f"{written(value)} ({kind}{written(low)} to {written(high)})"


def _percent(share: float) -> str:
    """Never 100% for less than all."""
    return f"{min(share, 0.999):.1%}" if 0.995 <= share < 1 else f"{share:.0%}"


def _loss(loss: float) -> str:
    return f"{loss:.2f}" if loss < 10 else rounded(loss)


def _r2(value: float) -> str:
    return f"{value:z.2f}" if -10 < value < 0.99 else rounded(value)
