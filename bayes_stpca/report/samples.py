"""Figures of the samples: as read, as the priors imagine them, de-noised, and as scores."""

import itertools
import math
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from bayes_stpca._errors import InputError, require_count
from bayes_stpca._runtime import generator, numerics
from bayes_stpca.data.labellings import classes, is_continuous, labellings, numbers
from bayes_stpca.data.transformation import Transformation
from bayes_stpca.inference.simulation import from_prior
from bayes_stpca.report import sheet
from bayes_stpca.report.canvas import Canvas, Scale
from bayes_stpca.report.components import chosen_components, interval, kept_draws, transformed_units
from bayes_stpca.report.overview import overview, value_label
from bayes_stpca.report.sheet import COLOURS, GREY, Sheet
from bayes_stpca.results import layout
from bayes_stpca.results.fit import Fit, require_fit

_PRIOR_SETS = 2
_PRIOR_SAMPLES = 6
_ADJUSTED_DRAWS = 40
_ALL_NAMED, _MOST_NAMED = 20, 8  # Samples, among the scores.


def data(fit: Fit) -> Figure:
    """The data as read: up to 60 traces coloured by label, or the mean image of each label.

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
        If `fit` is not a fit.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> rng = np.random.default_rng(0)
    >>> data = rng.normal(size=(12, 1)) * np.sin(np.arange(30) / 4)
    >>> data += rng.normal(scale=0.1, size=(12, 30))
    >>> fit = bs.laplace(bs.StPCA(1), data, progress=False)
    >>> figure = bs.plots.data(fit)
    """
    return overview(require_fit(fit).observations.data)


def prior_predictive(fit: Fit, *, seed: int = 0) -> Figure:
    """Samples less their mean, beside two data sets drawn from the priors, where most varies.

    Parameters
    ----------
    fit
        A fit by any method.
    seed
        For the draws from the priors.

    Returns
    -------
    A matplotlib `Figure`.

    Raises
    ------
    InputError
        If `fit` is not a fit.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> rng = np.random.default_rng(0)
    >>> data = rng.normal(size=(12, 1)) * np.sin(np.arange(30) / 4)
    >>> data += rng.normal(scale=0.1, size=(12, 30))
    >>> fit = bs.laplace(bs.StPCA(1), data, progress=False)
    >>> figure = bs.plots.prior_predictive(fit)
    """
    observations = require_fit(fit).observations
    rng = generator(seed, "prior predictive")
    canvas = Canvas(observations.features)
    features = observations.features
    centred = (observations.values - observations.offset) * observations.scale
    sets = {"Data less their mean" if fit.model.center else "Data": rng.permutation(centred)}
    # Left in the transformed units: the inverse of a broad prior's draw would overflow.
    model = replace(fit.model, transformation=None, knee=None)
    plain = replace(observations, transformation=Transformation())
    with numerics():
        for i in range(_PRIOR_SETS):
            drawn = from_prior(model, plain, _PRIOR_SAMPLES, rng)["X"]
            sets[f"Prior draw {i}"] = features.flatten(drawn.values)
    spread = canvas.arrange(centred.var(0)).reshape(len(canvas.levels), -1)
    level = int(np.nansum(spread, 1).argmax())
    label = f"value ({transformed_units(fit)})"
    page = Sheet(len(sets), wide=canvas.is_wide)
    for i, (title, rows) in enumerate(sets.items()):
        if canvas.is_line:
            axes = canvas.panel(page, canvas.titled(title, level), label)
            shown = canvas.arrange(rows[:_PRIOR_SAMPLES])[:, level]
            canvas.lines(axes, shown, COLOURS[bool(i)], alpha=0.7, lw=0.7)
        else:
            canvas.image(page, rows[0], level, title, label, Scale.of(rows[0], signed=True))
    return page.figure


def denoised(fit: Fit, *, samples: ArrayLike | None = None) -> Figure:
    """Training samples, their de-noised signal and their residuals.

    Parameters
    ----------
    fit
        A fit by any method.
    samples
        Their positions. By default they are those with the median and the largest residuals.

    Returns
    -------
    A matplotlib `Figure`.

    Raises
    ------
    InputError
        If a position is out of range.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> rng = np.random.default_rng(0)
    >>> data = rng.normal(size=(12, 1)) * np.sin(np.arange(30) / 4)
    >>> data += rng.normal(scale=0.1, size=(12, 30))
    >>> fit = bs.laplace(bs.StPCA(1), data, progress=False)
    >>> figure = bs.plots.denoised(fit, samples=[0])
    """
    observations = require_fit(fit).observations
    canvas = Canvas(observations.features)
    ids = observations.data.sample
    label = value_label(observations.data)
    means, scores, loadings = kept_draws(fit)
    residuals = _residuals(fit)
    order = np.argsort((residuals**2).sum(1))
    chosen = {order[len(order) // 2]: "Typical sample", order[-1]: "Worst sample"}
    if samples is not None:
        chosen = {require_count("samples", i, 0): "Sample" for i in np.ravel(samples).tolist()}
        if not chosen or max(chosen) >= len(order):
            raise InputError(f"samples must be positions from 0 to {len(order) - 1}.")
    page = canvas.sheet(3 * len(chosen))
    for i, role in chosen.items():
        name = f"{role} {sheet.short(str(ids.values[i]), 14)}"
        measured = observations.features.flatten(observations.data.values[i])
        centre = observations.values[i] - residuals[i]
        clean = observations.to_data_units(centre)
        rest = measured - clean
        # About the mean signal, which also holds what is adjusted for.
        signal = means + np.einsum("bk,bkd->bd", scores[:, i], loadings)
        signal = observations.to_data_units(signal - signal.mean(0) + centre)
        scale = Scale.of(measured)
        band = interval(signal) if canvas.is_line else None
        for level in canvas.images:
            show = partial(canvas.show, page, label=label, level=level)
            (first,) = show(measured, f"{name}, as read", scale=scale)
            (second,) = show(clean, f"{name}, de-noised", band=band, scale=scale)
            show(rest, f"{name}, residual", scale=Scale.of(rest, signed=True))
        if canvas.is_line:
            ends = (*first.get_ylim(), *second.get_ylim())
            for axes in (first, second):
                axes.set_ylim(min(ends), max(ends))
    canvas.key(page)
    return page.figure


def residuals(fit: Fit) -> Figure:
    """The residuals' root mean square at each feature, which the model takes to be even.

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
        If `fit` is not a fit.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> rng = np.random.default_rng(0)
    >>> data = rng.normal(size=(12, 1)) * np.sin(np.arange(30) / 4)
    >>> data += rng.normal(scale=0.1, size=(12, 30))
    >>> fit = bs.laplace(bs.StPCA(1), data, progress=False)
    >>> figure = bs.plots.residuals(fit)
    """
    canvas = Canvas(require_fit(fit).observations.features)
    page = canvas.sheet(1)
    label = "scaled units" if fit.model.scale else f"value ({transformed_units(fit)})"
    spread = np.sqrt((_residuals(fit) ** 2).mean(0))
    for axes in canvas.show(page, spread, "Root mean square residual", label):
        if canvas.is_line:
            axes.set_ylim(bottom=0)
    canvas.key(page)
    return page.figure


def scores(fit: Fit, *, by: str | None = None, components: ArrayLike | None = None) -> Figure:
    """Mean scores with 90% intervals, coloured `by` a coordinate of the samples (the label).

    Ids stand beside up to 20 samples, as far as there is room; of more, beside the 8 outermost.

    Parameters
    ----------
    fit
        A fit by any method.
    by
        The coordinate of the samples to colour by. By default it is the label.
    components
        Which to draw, counted from 0.

    Returns
    -------
    A matplotlib `Figure`.

    Raises
    ------
    InputError
        If the samples lack that coordinate, or the fit such a component.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> rng = np.random.default_rng(0)
    >>> data = rng.normal(size=(12, 1)) * np.sin(np.arange(30) / 4)
    >>> data += rng.normal(scale=0.1, size=(12, 30))
    >>> fit = bs.laplace(bs.StPCA(1), data, progress=False)
    >>> figure = bs.plots.scores(fit)
    """
    shown = chosen_components(fit, components)
    array = fit.observations.data
    by = next(iter(labellings(array)), None) if by is None else by
    if by is not None and by not in (known := layout.sample_coordinates(array)):
        raise InputError(f"by must be one of {', '.join(map(repr, known))}, not {by!r}.")
    draws = fit.idata["posterior"].to_dataset()["scores"].values
    draws = draws.reshape(-1, *draws.shape[2:])
    # The last column is the sample's position, against which a lone component is drawn.
    position = np.arange(len(array))
    centre = np.column_stack([draws.mean(0), position])
    low, high = (np.column_stack([end, position]) for end in interval(draws))
    pairs = _pairs(shown)
    is_number = by is not None and is_continuous(array[by])
    names, codes = classes(array, None if is_number else by)
    entries = {n: sheet.swatch(sheet.colour(i), sheet.marker(i)) for i, n in enumerate(names) if n}
    page = Sheet(len(pairs) + sheet.key_cells([*entries]))
    size = np.clip(1500 / len(array), 9, 30)
    panels = []
    for x, y in pairs:
        labels = (f"score on component {i}" if i >= 0 else "sample, in order" for i in (x, y))
        panels.append(
            axes := page.panel(f"Scores by {by}" if by else "Scores", *labels, bar=is_number)
        )
        axes.locator_params(axis="x", integer=x < 0)
        axes.hlines(centre[:, y], low[:, x], high[:, x], color=GREY, lw=0.6, alpha=0.5, zorder=1)
        axes.vlines(centre[:, x], low[:, y], high[:, y], color=GREY, lw=0.6, alpha=0.5, zorder=1)
        points = centre[:, [x, y]] - np.median(centre[:, [x, y]], axis=0)
        outermost = np.argsort(-((points / (points.std(0) + 1e-300)) ** 2).sum(1), kind="stable")
        most = len(array) if len(array) <= _ALL_NAMED else _MOST_NAMED
        ids = array["sample"].values
        outermost = outermost[: 3 * most]
        sheet.name_points(axes, ids, centre[:, x], centre[:, y], outermost, most)
        if is_number:
            look: sheet.Style = {"cmap": Scale(0, 1, diverging=False).colours}
            look["c"] = numbers(array[by])
            is_date = array[by].dtype.kind == "M"
            dots = axes.scatter(centre[:, x], centre[:, y], size, plotnonfinite=True, **look)
            units = f"{by} (days since the first)" if is_date else sheet.with_units(by, array[by])
            sheet.colour_bar(axes, dots, units)
            continue
        for i in range(len(names)):
            points = centre[codes == i][:, [x, y]].T
            axes.plot(*points, sheet.marker(i), color=sheet.colour(i), ms=math.sqrt(size), mew=0)
    page.key(panels, entries, by or "")
    return page.figure


def _pairs(shown: list[int]) -> list[tuple[int, int]]:
    """Every pair of a few components, or each of many with its neighbour."""
    if len(shown) <= 3:
        return [*itertools.combinations(shown, 2)] or [(-1, shown[0])]
    starts = (min(i, len(shown) - 2) for i in range(0, len(shown), 2))
    return [(shown[i], shown[i + 1]) for i in starts]


def _residuals(fit: Fit) -> np.ndarray:
    """(N, d) scaled data less their posterior mean signal."""
    means, scores, loadings = kept_draws(fit)
    signal = means.mean(0) + np.tensordot(scores, loadings, ((0, 2), (0, 1))) / len(means)
    if fit.model.adjust:
        draws = fit.flat_draws(_ADJUSTED_DRAWS)
        columns = fit.observations.design.columns
        signal += columns[:, 1:] @ sum(map(draws.adjustment, range(len(draws)))) / len(draws)
    return fit.observations.values - signal
