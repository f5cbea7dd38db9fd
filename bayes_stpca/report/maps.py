"""Figures of the effects: their shares, and where they move the features."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from bayes_stpca._errors import InputError
from bayes_stpca.assessment.answers import Crossing
from bayes_stpca.assessment.effects.maps import Map, maps_of, strength
from bayes_stpca.report import sheet
from bayes_stpca.report.canvas import Canvas, Scale
from bayes_stpca.report.components import interval, transformed_units
from bayes_stpca.report.sheet import COLOURS, GREY, Sheet
from bayes_stpca.results.fit import Fit, require_fit

MOST_DRAWN = 6  # Maps of one effect, and half as many where each takes two images.
_DODGE = 0.3  # Of the distance between levels, over which their lines' points are spread.


def effect(fit: Fit, name: str, between: Sequence[object] | None = None) -> Figure:
    """An effect's maps: traces with 90% bands, or images beside the probability of a rise.

    Parameters
    ----------
    fit
        A fit by any method.
    name, between
        As for `Fit.effect`. Of many levels, those that differ most are drawn.

    Returns
    -------
    A matplotlib `Figure`.

    Raises
    ------
    InputError
        If the model lacks the effect.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> scans = bs.datasets.simulated_scans()
    >>> fit = bs.laplace(bs.StPCA(2, effects=["label"]), scans, progress=False)
    >>> figure = bs.plots.effect(fit, "label")
    """
    return drawn(fit, maps_of(require_fit(fit), name, between))


def drawn(fit: Fit, maps: list[Map]) -> Figure:
    """`effect`, from its maps."""
    canvas = Canvas(fit.observations.features)
    label = f"difference ({transformed_units(fit)})"
    order = np.argsort(
        [-np.mean(strength(fit, shown_map) ** 2) for shown_map in maps], kind="stable"
    )
    shown = [maps[i] for i in np.sort(order[: count_drawn(canvas)])]
    page = canvas.sheet(len(shown)) if canvas.is_line else canvas.sheet(2 * len(shown), columns=2)
    scale = Scale.of([_flat(fit, shown_map, "mean") for shown_map in shown], signed=True)
    for shown_map in shown:
        mean, positive, *band = (
            _flat(fit, shown_map, name) for name in ("mean", "sign_probability", "low", "high")
        )
        if canvas.is_line:
            (axes,) = canvas.show(page, mean, shown_map.title, label, band=np.array(band))
            axes.axhline(0, color=GREY, lw=0.6, zorder=0)
            continue
        for level in canvas.images:
            canvas.image(page, mean, level, shown_map.title, label, scale)
            chances = Scale(0, 1, diverging=True)
            canvas.image(page, positive, level, shown_map.title, "P(difference > 0)", chances)
    canvas.key(page)
    return page.figure


def count_drawn(canvas: Canvas) -> int:
    """The most maps of one effect that get a figure."""
    return MOST_DRAWN if canvas.is_line else MOST_DRAWN // 2


def shares(fit: Fit) -> Figure:
    """Each effect's share of the scores' variance, and the rest, with 90% intervals.

    Parameters
    ----------
    fit
        A fit by any method.

    Returns
    -------
    A matplotlib `Figure`.

    Raises
    ------
    InputError
        If the model has no effects.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> scans = bs.datasets.simulated_scans()
    >>> fit = bs.laplace(bs.StPCA(2, effects=["label"]), scans, progress=False)
    >>> figure = bs.plots.shares(fit)
    """
    if not (names := require_fit(fit).model.score_prior.effects.names):
        raise InputError("Only a model with effects or a drift has shares.")
    draws = fit.flat_draws(with_loadings=False).variables["effect_share"]
    draws = 100 * np.column_stack([draws, 1 - draws.sum(1)])
    page = Sheet(1)
    places = np.arange(len(names) + 1)
    axes = page.panel("Shares of the scores' variance", "share (%)", left=1.3)
    axes.barh(places, draws.mean(0), 0.6, color=[COLOURS[4]] * len(names) + ["#CCCCCC"])
    axes.hlines(places, *interval(draws), color="black", lw=1.2)
    sheet.name_ticks(axes.yaxis, [*names, "the rest"], 16, 16)
    axes.set(xlim=(0, 100), ylim=(len(places) - 0.5, -0.5))
    return page.figure


def cells(crossing: Crossing, label: str) -> Figure:
    """An interaction's samples at one feature, with a line through the means of each level."""
    along, across = crossing.names
    samples = crossing.samples
    ticks, places = np.unique(samples["along"], return_inverse=True)
    names = sorted(set(samples["across"]))
    page = Sheet(1 + sheet.key_cells(names))
    axes = page.panel(f"At {crossing.place}", along, label)
    offsets = np.linspace(-_DODGE / 2, _DODGE / 2, len(names))
    entries = {}
    for i, (name, offset) in enumerate(zip(names, offsets, strict=True)):
        is_shown = (samples["across"] == name).to_numpy()
        values = samples["value"][is_shown]
        means = values.groupby(places[is_shown]).mean()
        axes.plot(places[is_shown] + offset, values, ".", color=sheet.colour(i), alpha=0.4, mew=0)
        axes.plot(means.index + offset, means, marker=sheet.marker(i), color=sheet.colour(i))
        entries[name] = sheet.swatch(sheet.colour(i), sheet.marker(i))
    sheet.name_ticks(axes.xaxis, [str(tick) for tick in ticks], 6, 48 // min(len(ticks), 6))
    axes.set_xlim(-0.5, len(ticks) - 0.5)
    page.key([axes], entries, across)
    return page.figure


def _flat(fit: Fit, effect_map: Map, name: str) -> np.ndarray:
    return fit.observations.features.flatten(effect_map.values[name].values)
