"""Figures of held-out predictions."""

import numpy as np
import pandas as pd
import sklearn.metrics
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayes_stpca._errors import InputError
from bayes_stpca.assessment.validation import Validation
from bayes_stpca.report import sheet
from bayes_stpca.report.sheet import COLOURS, GREY, Sheet

_BINS = 5  # Of the calibration plot.
_MOST_COUNTED = 12  # Classes, for the confusion table to show its numbers.


def validation(result: Validation) -> Figure:
    """ROC curves, the confusion table and the calibration; or a number predicted against true.

    Parameters
    ----------
    result
        From `validate`, or an `Analysis`.

    Returns
    -------
    A matplotlib `Figure`.

    Raises
    ------
    InputError
        If `result` is not a `Validation`.

    Examples
    --------
    >>> import bayes_stpca as bs
    >>> result = bs.validate(bs.datasets.simulated_scans(), "label", progress=False)
    >>> figure = bs.plots.validation(result)
    """
    if not isinstance(result, Validation):
        raise InputError(f"This needs the result of validate, not {type(result).__name__}.")
    if result.confusion is None:
        page = Sheet(1)
        _against_truth(page, result.predictions, result.name)
        return page.figure

    rows = result.predictions
    probabilities = rows.filter(regex="^probability_")
    names = [column.removeprefix("probability_") for column in probabilities]
    is_true = rows["truth"].astype(str).to_numpy()[:, None] == np.array(names)
    curves = _curves(names, is_true, probabilities.to_numpy())
    page = Sheet(3 + sheet.key_cells([*curves]))
    axes = page.panel("ROC curve", "1 − specificity", "sensitivity")
    for i, (false_rate, true_rate) in enumerate(curves.values()):
        axes.plot(false_rate, true_rate, color=COLOURS[i], lw=1.5)
    _diagonal(axes)
    _confusion(page, result.confusion)
    _calibration(page, is_true, probabilities.to_numpy())
    page.key([axes], {name: sheet.swatch(COLOURS[i]) for i, name in enumerate(curves)})
    return page.figure


def _curves(
    names: list[str], is_true: np.ndarray, probabilities: np.ndarray
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """One for two classes, one for each of a few, and one of all the pooled for many."""
    columns = {name: (is_true[:, i], probabilities[:, i]) for i, name in enumerate(names)}
    if len(names) == 2:
        del columns[names[1]]
    elif len(names) > len(COLOURS):
        columns = {"all classes": (is_true.ravel(), probabilities.ravel())}
    return {
        name: sklearn.metrics.roc_curve(truth, scores)[:2]
        for name, (truth, scores) in columns.items()
        if truth.any() and not truth.all()
    }


def _confusion(page: Sheet, counts: pd.DataFrame) -> None:
    axes = page.panel("Confusion table", "predicted", "true", left=1.2)
    shares = counts.to_numpy() / counts.to_numpy().sum(1, keepdims=True).clip(1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    shown = min(counts.shape[1], 6)
    sheet.name_ticks(axes.xaxis, [*map(str, counts.columns)], shown, 36 // shown)
    sheet.name_ticks(axes.yaxis, [*map(str, counts.index)], _MOST_COUNTED, 11)
    if max(counts.shape) > _MOST_COUNTED:
        return
    for (row, column), count in np.ndenumerate(counts.to_numpy()):
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, str(count), ha="center", va="center", color=colour, fontsize=9)


def _calibration(page: Sheet, is_true: np.ndarray, probabilities: np.ndarray) -> None:
    axes = page.panel("Calibration", "predicted probability", "share that came true")
    pairs = pd.DataFrame({"said": probabilities.ravel(), "came_true": is_true.ravel()})
    bins = pairs.groupby(np.minimum(pairs["said"] * _BINS, _BINS - 1).astype(int))
    means = bins.mean()
    areas = 15 + 150 * np.sqrt(bins.size() / len(pairs))
    axes.scatter(means["said"], means["came_true"], areas, COLOURS[0], lw=0, clip_on=False)
    _diagonal(axes)


def _against_truth(page: Sheet, rows: pd.DataFrame, name: str) -> None:
    axes = page.panel("Predicted against true", f"true {name}", "predicted")
    axes.vlines(rows["truth"], rows["low"], rows["high"], color=GREY, lw=0.6)
    axes.plot(rows["truth"], rows["predicted"], "o", color=COLOURS[0], ms=3.5, mew=0)
    middle = rows["truth"].median()
    axes.axline((middle, middle), slope=1, color=GREY, lw=0.8, ls="--")


def _diagonal(axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], color=GREY, lw=0.8, ls="--", zorder=0)
    axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
