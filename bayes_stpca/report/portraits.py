"""The picture that opens a study's report: the classes' means, and where they differ."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from bayes_stpca.assessment.answers import Portrait
from bayes_stpca.report import sheet
from bayes_stpca.report.canvas import Canvas, Scale
from bayes_stpca.report.overview import value_label
from bayes_stpca.report.sheet import COLOURS, GREY, PLAIN, Sheet
from bayes_stpca.results.fit import Fit

_WIDE = (12.0, 4.4)  # Inches.
_NARROW = (4.2, 4.6)
_MOST_MARKED = 30  # Regions.
_MOST_MEAN_IMAGES = 2
_REGION = "#F0E442"

Region = Mapping[Any, Any]  # A row of `Fit.regions`.


def drawn(fit: Fit, portrait: Portrait, *, narrow: bool) -> Figure:
    """For a wide screen, or a `narrow` one. Where not every level fits, the best region's does."""
    features = fit.observations.features
    canvas = Canvas(features, most_images=math.inf)
    regions = portrait.regions.head(_MOST_MARKED).to_dict("records")
    values = portrait.difference.values
    difference = np.array(
        [features.flatten(values[name].values) for name in ("mean", "low", "high")]
    )
    best_level = 0
    if regions and not canvas.tick_names:
        best_level = canvas.levels.index(canvas.level_of(regions[0]))
    label = value_label(fit.observations.data)
    if not canvas.is_line:
        return _images(canvas, portrait, difference, regions, best_level, label, narrow)
    levels = [best_level] if narrow else list(range(len(canvas.levels)))
    return _traces(canvas, portrait, difference, regions, levels, label, narrow)


def _traces(
    canvas: Canvas,
    portrait: Portrait,
    difference: np.ndarray,
    regions: list[Region],
    levels: list[int],
    label: str,
    narrow: bool,
) -> Figure:
    """A column for each level, with the means above the (3, d) difference and its interval."""
    figure = Figure(_NARROW if narrow else _WIDE, layout="constrained")
    grid = figure.subplots(2, len(levels), sharex=True, squeeze=False)
    means = canvas.arrange(np.array([*portrait.means.values()]))
    differences = canvas.arrange(difference)
    for (above, below), level in zip(grid.T, levels, strict=True):
        for i, row in enumerate(means[:, level]):
            canvas.lines(above, row[None], COLOURS[i])
        canvas.band(below, differences[1:, level], GREY)
        canvas.lines(below, differences[:1, level], "black")
        below.axhline(0, color=GREY, lw=0.6, zorder=0)
        above.set_title(sheet.short(canvas.levels[level], 100 // len(levels)), size=9, **PLAIN)
        for axes in (above, below):
            axes.spines[["top", "right"]].set_visible(False)
            axes.set_xmargin(0.01)
            sheet.tidy(axes)
            for region in regions:
                if canvas.tick_names or canvas.level_of(region) == canvas.levels[level]:
                    axes.axvspan(*_span(canvas, region, 0), color=_REGION, alpha=0.35, zorder=0)
        if canvas.tick_names:
            sheet.name_ticks(below.xaxis, canvas.tick_names, 20 if narrow else 60, 12)
            below.tick_params("x", labelrotation=90)
        else:
            below.locator_params(axis="x", nbins=5 if narrow else max(12 // len(levels), 3))
            below.xaxis.set_inverted(canvas.is_reversed[-1])
    grid[0, 0].set_ylabel(sheet.short(f"mean {label}", 30), fontsize=9, **PLAIN)
    grid[1, 0].set_ylabel("difference", fontsize=9)
    figure.supxlabel(sheet.short(canvas.x_label, 60), fontsize=9, **PLAIN)

    entries = {name: sheet.swatch(COLOURS[i]) for i, name in enumerate(portrait.means)}
    _legend(figure, entries, columns=2 if narrow else len(COLOURS))
    return figure


def _legend(figure: Figure, entries: Mapping[str, Any], columns: int) -> None:
    look: sheet.Style = {"frameon": False, "fontsize": 9, "handlelength": 1.2, "ncols": columns}
    # Named afterwards, as a legend drops what starts with an underscore.
    legend = figure.legend(entries.values(), ["-"] * len(entries), loc="outside upper left", **look)
    letters = int(12 * figure.get_figwidth() / min(columns, len(entries)))
    for text, name in zip(legend.get_texts(), entries, strict=True):
        text.set(text=sheet.short(name, letters), **PLAIN)


def _images(
    canvas: Canvas,
    portrait: Portrait,
    difference: np.ndarray,
    regions: list[Region],
    level: int,
    label: str,
    narrow: bool,
) -> Figure:
    """Of one level: two classes' means, the difference, and how large it is at least."""
    compared = (portrait.difference.level, portrait.difference.versus)
    names = sorted(portrait.means, key=lambda name: name not in compared)[:_MOST_MEAN_IMAGES]
    page = Sheet(len(names) + 2, columns=1 if narrow else len(names) + 2)
    scale = Scale.of([portrait.means[name] for name in names])
    for name in names:
        canvas.image(page, portrait.means[name], level, f"Mean of {name}", label, scale)

    mean, low, high = difference
    least = np.where(low > 0, low, np.where(high < 0, high, 0.0))
    scale = Scale.of(mean, signed=True)
    for values, title in ((mean, portrait.difference.title), (least, "At least")):
        axes = canvas.image(page, values, level, title, "difference", scale)
        for region in regions:
            if canvas.tick_names or canvas.level_of(region) == canvas.levels[level]:
                _outline(axes, canvas, region)
    return page.figure


def _outline(axes: Axes, canvas: Canvas, region: Region) -> None:
    left, right = _span(canvas, region, 0)
    bottom, top = _span(canvas, region, 1)
    axes.add_artist(Rectangle((left, bottom), right - left, top - bottom, fill=False, lw=1.0))


def _span(canvas: Canvas, region: Region, axis: int) -> tuple[float, float]:
    """A region's ends along x (0) or y (1), half a step beyond its outermost features."""
    names = canvas.axis_names if canvas.kind == "points" else canvas.axis_names[::-1]
    if axis == len(names):  # The categorical axis.
        position = canvas.tick_names.index(canvas.level_of(region))
        return position - 0.5, position + 0.5
    step = float(np.median(np.diff(np.unique(canvas.y if axis else canvas.x).astype(float))))
    return region[f"{names[axis]}_from"] - step / 2, region[f"{names[axis]}_to"] + step / 2
