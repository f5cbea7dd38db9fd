"""Figures of the effects: their shares, and where they move the features."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from bayes_stpca._errors import InputError
from bayes_stpca._runtime import Result
from bayes_stpca.data.design import Term, sample_times
from bayes_stpca.data.labellings import level_names
from bayes_stpca.report import sheet
from bayes_stpca.report.canvas import Canvas, Scale
from bayes_stpca.report.components import interval, transformed_units
from bayes_stpca.report.sheet import COLOURS, GREY, Sheet
from bayes_stpca.results.fit import Fit, require_fit

AVERAGE = "the average"
MOST_DRAWN = 6  # Maps of one effect, and half as many where each takes two images.
_REFERENCES = ("control", "healthy", "well", "normal", "background", "blank", "no", "false", "0")


class Map(NamedTuple):
    """One of an effect's maps: a `level` less what it is set against, or with neither a slope."""

    effect: str
    level: str
    versus: str
    values: xr.Dataset  # As from `Fit.effect`, on the features' dimensions alone.

    @property
    def title(self) -> str:
        if not self.versus:
            return f"Per unit of {self.effect}"
        return f"{self.effect}: {self.level} less {self.versus}"


def once_per_fit(compute: Callable[[Fit], Result]) -> Callable[[Fit], Result]:
    """A dear result that tables, sentences and figures share. It must not refer to the fit."""
    results: WeakKeyDictionary[Fit, Any] = WeakKeyDictionary()

    @wraps(compute)
    def cached(fit: Fit) -> Result:
        if fit not in results:
            results[fit] = compute(fit)
        return results[fit]  # type: ignore[no-any-return]

    return cached


@once_per_fit
def effect_maps(fit: Fit) -> dict[str, list[Map]]:
    """Of every effect but the `group`, which is only allowed for."""
    names = fit.model.score_prior.effects.names
    return {name: maps_of(fit, name) for name in names if name != "group"}


def maps_of(fit: Fit, name: str, between: Sequence[object] | None = None) -> list[Map]:
    """Two levels give their difference, and a drift its last time less its first."""
    data = fit.observations.data
    if between is None and name == fit.model.drift:
        times = sample_times(data, name)
        between = [*data[name].values[[times.argmax(), times.argmin()]]]
    elif between is None and name in fit.model.effects:
        levels = Term.of(data, name).levels
        if levels is not None and len(levels) == 2:
            between = sorted(levels, key=lambda level: str(level).casefold() in _REFERENCES)
    found = fit.effect(name, between)
    if between is not None:
        level, versus = level_names(np.array([*between]))
        return [Map(name, level, versus, found)]
    if found["mean"].dims == fit.observations.features.dims:
        return [Map(name, "", "", found)]
    names = level_names(found["level"].values)
    return [Map(name, n, AVERAGE, found.isel(level=i, drop=True)) for i, n in enumerate(names)]


def strength(fit: Fit, found: Map) -> np.ndarray:
    """(d,) the map in sds of each feature, and zero where its interval holds zero."""
    observations = fit.observations
    mean, low, high = (_flat(fit, found, name) for name in ("mean", "low", "high"))
    sd = np.sqrt(np.mean(observations.rows**2, axis=0)) * observations.scale
    # A feature that hardly varies would magnify what the kernel smooths into it.
    floor = 0.1 * np.median(sd[sd > 0])
    return np.where((low > 0) | (high < 0), mean / np.hypot(sd, floor), 0.0)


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
    order = np.argsort([-np.mean(strength(fit, found) ** 2) for found in maps], kind="stable")
    shown = [maps[i] for i in np.sort(order[: count_drawn(canvas)])]
    page = canvas.sheet(len(shown)) if canvas.is_line else canvas.sheet(2 * len(shown), columns=2)
    scale = Scale.of([_flat(fit, found, "mean") for found in shown], signed=True)
    for found in shown:
        mean, positive, *band = (
            _flat(fit, found, name) for name in ("mean", "sign_probability", "low", "high")
        )
        if canvas.is_line:
            (axes,) = canvas.show(page, mean, found.title, label, band=np.array(band))
            axes.axhline(0, color=GREY, lw=0.6, zorder=0)
            continue
        for level in canvas.images:
            canvas.image(page, mean, level, found.title, label, scale)
            chances = Scale(0, 1, diverging=True)
            canvas.image(page, positive, level, found.title, "P(difference > 0)", chances)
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


def _flat(fit: Fit, found: Map, name: str) -> np.ndarray:
    return fit.observations.features.flatten(found.values[name].values)
