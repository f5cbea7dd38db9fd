"""Figures of samples that stand out: their distances, and their noise scales."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from bayes_stpca._arrays import Data
from bayes_stpca._errors import InputError
from bayes_stpca.assessment.remarks import excess
from bayes_stpca.report import sheet
from bayes_stpca.report.components import interval
from bayes_stpca.report.sheet import COLOURS, GREY, Sheet
from bayes_stpca.results.fit import Fit, require_fit
from bayes_stpca.results.statistics import MAX_PARETO_K

_WIDE_RANGE = 10  # Values that span more than this factor get a logarithmic axis.
_ODD = COLOURS[5]


def outliers(fit: Fit, new: Data = None, *, locations: Data = None) -> Figure:
    """Each sample's residual distance against its score distance, with limits and flagged ids.

    Parameters
    ----------
    fit
        A fit by any method.
    new, locations
        As for `Fit.outliers`.

    Returns
    -------
    A matplotlib `Figure`.

    Raises
    ------
    InputError
        If the new samples do not have the training data's features.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> rng = np.random.default_rng(0)
    >>> data = rng.normal(size=(12, 1)) * np.sin(np.arange(30) / 4)
    >>> data += rng.normal(scale=0.1, size=(12, 30))
    >>> fit = bs.laplace(bs.StPCA(1), data, progress=False)
    >>> figure = bs.plots.outliers(fit)
    """
    return distances(require_fit(fit).outliers(new, locations=locations))


def distances(table: pd.DataFrame) -> Figure:
    """`outliers`, from the table."""
    has_scores = table["score_distance"].any()
    flagged = table["flagged"].to_numpy()
    x = table["score_distance"].to_numpy() if has_scores else np.arange(len(table))
    y = table["residual_distance"].to_numpy()
    page = Sheet(1)
    axes = page.panel(
        f"Outliers ({flagged.sum()} of {len(table)} flagged)",
        "score distance" if has_scores else "sample, in order",
        "residual distance (noise sds)",
    )
    looks = {"ordinary": (~flagged, COLOURS[0], "o"), "flagged": (flagged, _ODD, "^")}
    for rows, colour, marker in looks.values():
        axes.plot(x[rows], y[rows], marker, color=colour, ms=4.5, mew=0)
    # The score limits of training samples differ a little, as each is left out of its own.
    limits = table[["score_limit", "residual_limit"]].median()
    axes.axhline(limits["residual_limit"], color=GREY, lw=0.8, ls="--")
    if np.isfinite(limits["score_limit"]):
        axes.axvline(limits["score_limit"], color=GREY, lw=0.8, ls="--")
        if x.max() > _WIDE_RANGE * limits["score_limit"]:
            _logarithmic(axes, "x")
    if y.max() > _WIDE_RANGE * limits["residual_limit"]:
        _logarithmic(axes, "y")
    sheet.name_points(axes, table.index, x, y, np.argsort(-excess(table))[: flagged.sum()])
    entries = {name: sheet.swatch(*look) for name, (rows, *look) in looks.items() if rows.any()}
    page.key([axes], entries | {"limit": sheet.swatch(GREY, line="--")})
    return page.figure


def noise_scales(fit: Fit) -> Figure:
    """A robust fit's noise scale by sample: medians with 90% intervals, and the largest's ids.

    Parameters
    ----------
    fit
        A fit of a model with `robust=True`.

    Returns
    -------
    A matplotlib `Figure`.

    Raises
    ------
    InputError
        If the model is not robust.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> rng = np.random.default_rng(0)
    >>> data = rng.normal(size=(12, 1)) * np.sin(np.arange(30) / 4)
    >>> data += rng.normal(scale=0.1, size=(12, 30))
    >>> fit = bs.laplace(bs.StPCA(1, robust=True), data, progress=False)
    >>> figure = bs.plots.noise_scales(fit)
    """
    if not require_fit(fit).model.robust:
        raise InputError("Only a model with robust=True has a noise scale for each sample.")
    draws = fit.flat_draws(with_loadings=False).noise_scales
    places = np.arange(draws.shape[1])
    medians = np.median(draws, axis=0)
    page = Sheet(1)
    axes = page.panel("Noise scales", "sample, in order", "relative noise variance")
    axes.locator_params(axis="x", integer=True)
    axes.vlines(places, *interval(draws), color=GREY, lw=0.6)
    axes.plot(places, medians, "o", color=COLOURS[0], ms=3.5, mew=0)
    axes.axhline(1, color=GREY, lw=0.6, zorder=0)
    _logarithmic(axes, "y")
    ids = fit.observations.data["sample"].values
    sheet.name_points(axes, ids, places, medians, np.argsort(-medians)[:3])
    return page.figure


def leave_one_out(table: pd.DataFrame) -> Figure:
    """Each sample's density when it is left out, and its k-hat, from `Fit.leave_one_out`."""
    page = Sheet(2)
    places = np.arange(len(table))
    is_doubtful = ~(table["pareto_k"] <= MAX_PARETO_K).to_numpy()
    panels = {
        "elpd": ("Density of each sample, left out", "log density (nats)", 1),
        "pareto_k": ("Whether that can be trusted", "Pareto k-hat", -1),
    }
    for column, (title, label, worst_first) in panels.items():
        values = table[column].to_numpy()
        axes = page.panel(title, "sample, in order", label)
        axes.locator_params(axis="x", integer=True)
        axes.plot(places[~is_doubtful], values[~is_doubtful], "o", color=COLOURS[0], ms=4, mew=0)
        axes.plot(places[is_doubtful], values[is_doubtful], "^", color=_ODD, ms=4.5, mew=0)
        order = np.argsort(worst_first * values)
        sheet.name_points(axes, table.index, places, values, order[np.isfinite(values[order])][:3])
    axes.axhline(MAX_PARETO_K, color=GREY, lw=0.8, ls="--")
    return page.figure


def _logarithmic(axes: Axes, which: str) -> None:
    axes.set(**{f"{which}scale": "log"})
    axis = axes.xaxis if which == "x" else axes.yaxis
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(_Plain(minor_thresholds=(1, 0.4)))
    axes.tick_params(which="minor", labelsize=8.5)


class _Plain(LogFormatter):
    """Labels the minor ticks that matplotlib would, as plain numbers."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}" if super().__call__(x, pos) else ""
