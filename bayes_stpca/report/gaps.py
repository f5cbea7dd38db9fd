"""Where cells are missing or censored, and how a fit fills them."""

import numpy as np
from matplotlib.figure import Figure

from bayes_stpca._errors import InputError
from bayes_stpca.data.censoring import ABOVE, BELOW, censored_sides
from bayes_stpca.report import sheet
from bayes_stpca.report.canvas import Canvas, Scale
from bayes_stpca.report.overview import value_label
from bayes_stpca.report.sheet import COLOURS, Sheet
from bayes_stpca.results.fit import Fit, require_fit

_SHOWN = 2  # Samples.


def missing(fit: Fit) -> Figure:
    """How often each feature is missing, and the samples that lack most, as read and filled in.

    Parameters
    ----------
    fit
        A fit of data with missing cells.

    Returns
    -------
    A matplotlib `Figure`.

    Raises
    ------
    InputError
        If no cell is missing.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> data = np.random.default_rng(0).normal(size=(12, 30))
    >>> data[4, 7] = np.nan
    >>> figure = bs.plots.missing(bs.laplace(bs.StPCA(0), data, progress=False))
    """
    observations = require_fit(fit).observations
    features = observations.features
    is_missing = features.flatten(observations.data.isnull().values)
    if not is_missing.any():
        raise InputError("No cell of these data is missing, so there is nothing to fill in.")
    canvas = Canvas(features)
    label = value_label(observations.data)
    filled = fit.impute()
    counts = is_missing.sum(1)
    shown = [i for i in np.argsort(-counts, kind="stable")[:_SHOWN] if counts[i]]
    page = canvas.sheet(1 + 2 * len(shown))
    canvas.show(page, 100 * is_missing.mean(0), "Samples that lack the feature", "percent")
    for i in shown:
        name = f"Sample {sheet.short(str(observations.data['sample'].values[i]), 14)}"
        mean, *ends = (features.flatten(filled[key].values[i]) for key in ("mean", "low", "high"))
        given = np.where(is_missing[i], np.nan, mean)
        scale = Scale.of(mean)
        for level in canvas.images:
            (first,) = canvas.show(page, given, f"{name}, as read", label, scale=scale, level=level)
            (second,) = canvas.show(
                page, mean, f"{name}, filled", label, band=np.array(ends), scale=scale, level=level
            )
            first.set(xlim=second.get_xlim(), ylim=second.get_ylim())
    canvas.key(page)
    return page.figure


def censored(fit: Fit) -> Figure:
    """How often each feature is censored, and which cells are, in the order of the data."""
    observations = fit.observations
    sides = observations.features.flatten(censored_sides(observations.data))
    canvas = Canvas(observations.features)
    page = Sheet(len(canvas.images) + 1, wide=canvas.is_wide)
    canvas.show(page, 100 * np.mean(sides != 0, axis=0), "Samples that are censored", "percent")
    axes = page.panel("Censored cells", "feature, in order", "sample, in order")
    entries = {}
    for side, name, colour in ((BELOW, "under a limit", COLOURS[0]), (ABOVE, "over", COLOURS[5])):
        samples, features = np.nonzero(sides == side)
        if len(samples):
            axes.plot(features, samples, "|", color=colour, ms=min(120 / len(sides), 8))
            entries[name] = sheet.swatch(colour, "s")
    axes.set(xlim=(-0.5, sides.shape[1] - 0.5), ylim=(len(sides) - 0.5, -0.5))
    page.key([axes], entries)
    return page.figure
