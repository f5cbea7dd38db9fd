"""Figures of the loadings."""

import numpy as np
import scipy.special
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from bayes_stpca._errors import InputError, require_count
from bayes_stpca.report.canvas import Canvas, Scale
from bayes_stpca.report.sheet import GREY
from bayes_stpca.results import layout
from bayes_stpca.results.fit import Fit, require_fit
from bayes_stpca.results.statistics import INTERVAL

_ENDS = np.array([1 - INTERVAL, 1 + INTERVAL]) / 2
_MOST_DRAWS = 400
_FEW_DRAWS = 100


def loadings(fit: Fit, *, components: ArrayLike | None = None) -> Figure:
    """Mean loadings: traces with 90% bands, or images beside their sd. By default all of them.

    Parameters
    ----------
    fit
        A fit by any method.
    components
        Which to draw, counted from 0.

    Returns
    -------
    A matplotlib `Figure`.

    Raises
    ------
    InputError
        If the fit lacks such a component.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> rng = np.random.default_rng(0)
    >>> data = rng.normal(size=(12, 1)) * np.sin(np.arange(30) / 4)
    >>> data += rng.normal(scale=0.1, size=(12, 30))
    >>> fit = bs.laplace(bs.StPCA(1), data, progress=False)
    >>> figure = bs.plots.loadings(fit)
    """
    shown = chosen_components(fit, components)
    canvas = Canvas(fit.observations.features)
    means, sds = (_summary(fit, f"loadings_{name}") for name in ("mean", "sd"))
    shares = fit.idata["posterior"].to_dataset()["explained_variance"].values.mean((0, 1))
    units = loading_units(fit)
    draws = kept_draws(fit)[2] if canvas.is_line else None
    page = canvas.sheet(len(shown)) if canvas.is_line else canvas.sheet(2 * len(shown), columns=2)
    for i in shown:
        title = f"Component {i} ({shares[i]:.1%})"
        label = f"loading ({units})"
        if draws is None:
            for level in canvas.images:
                canvas.image(page, means[i], level, title, label, Scale.of(means[i], signed=True))
                canvas.show(page, sds[i], f"Sd of component {i}", f"sd ({units})", level=level)
            continue
        # Where few draws were kept, the sd of all of them says more than their quantiles.
        normal = means[i] + scipy.special.ndtri(_ENDS)[:, None] * sds[i]
        band = interval(draws[:, i]) if len(draws) >= _FEW_DRAWS else normal
        (axes,) = canvas.show(page, means[i], title, label, band=band)
        axes.axhline(0, color=GREY, lw=0.6, zorder=0)
    canvas.key(page)
    return page.figure


def sparsity(fit: Fit, *, components: ArrayLike | None = None) -> Figure:
    """The mode's loadings with their exact zeros, and the probability that each is positive.

    Parameters
    ----------
    fit
        A fit by any method.
    components
        Which to draw, counted from 0.

    Returns
    -------
    A matplotlib `Figure`.

    Raises
    ------
    InputError
        If the fit lacks such a component.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> rng = np.random.default_rng(0)
    >>> data = rng.normal(size=(12, 1)) * np.sin(np.arange(30) / 4)
    >>> data += rng.normal(scale=0.1, size=(12, 30))
    >>> fit = bs.laplace(bs.StPCA(1), data, progress=False)
    >>> figure = bs.plots.sparsity(fit)
    """
    shown = chosen_components(fit, components)
    features = fit.observations.features
    canvas = Canvas(features)
    mode = layout.flat_loadings(fit.mode, features)
    page = canvas.sheet(2 * len(shown), columns=2)
    positive = _summary(fit, "sign_probability")
    chances = Scale(0, 1, diverging=True)
    for i in shown:
        title = f"Mode of component {i}, {np.mean(mode[i] == 0):.0%} zero"
        if len(canvas.images) > 1:
            title += " in all"
        values = mode[i] if canvas.is_line else np.where(mode[i] == 0, np.nan, mode[i])
        label = f"loading ({loading_units(fit)})"
        scale = Scale.of(values, signed=True)
        for level in canvas.images:
            canvas.show(page, values, title, label, scale=scale, level=level)
            names = f"Sign of component {i}", "P(loading > 0)"
            (axes,) = canvas.show(page, positive[i], *names, scale=chances, level=level)
            if canvas.is_line:
                axes.set_ylim(-0.04, 1.04)
    canvas.key(page)
    return page.figure


def inclusion(fit: Fit) -> Figure:
    """GsPPCA's probability that each feature is included.

    Parameters
    ----------
    fit
        A fit of `GsPPCA`.

    Returns
    -------
    A matplotlib `Figure`.

    Raises
    ------
    InputError
        If the model is another.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> rng = np.random.default_rng(0)
    >>> data = rng.normal(size=(12, 1)) * np.sin(np.arange(30) / 4)
    >>> data += rng.normal(scale=0.1, size=(12, 30))
    >>> fit = bs.laplace(bs.GsPPCA(1), data, progress=False)
    >>> figure = bs.plots.inclusion(fit)
    """
    selected = int(require_fit(fit).selected().sum())
    canvas = Canvas(fit.observations.features)
    page = canvas.sheet(1)
    values = _summary(fit, "inclusion_probability")
    title = f"Inclusion ({selected:,} of all {len(values):,} selected)"
    scale = Scale(0, 1, diverging=False)
    for axes in canvas.show(page, values, title, "inclusion probability", scale=scale):
        if canvas.is_line:
            axes.axhline(0.5, color=GREY, lw=0.8, ls="--")
            axes.set_ylim(-0.04, 1.04)
    canvas.key(page)
    return page.figure


def chosen_components(fit: Fit, components: ArrayLike | None) -> list[int]:
    """The numbers that a user asked for; all for None."""
    k = require_fit(fit).model.n_components
    if not k:
        raise InputError("A model with no components has no loadings or scores.")
    asked = range(k) if components is None else np.ravel(components).tolist()
    chosen = [require_count("components", i, minimum=0) for i in asked]
    if not chosen or max(chosen) >= k:
        raise InputError(f"components must be numbers from 0 to {k - 1}, not {components!r}.")
    return chosen


def interval(draws: np.ndarray) -> np.ndarray:
    """The two ends of the interval along the first axis."""
    return np.quantile(draws, _ENDS, axis=0)


def kept_draws(fit: Fit) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Enough (B, d) means, (B, N, k) scores and (B, k, d) loadings for a figure."""
    draws = fit.flat_draws(_MOST_DRAWS)
    return draws.means, draws.scores, draws.loadings


def _summary(fit: Fit, name: str) -> np.ndarray:
    features = fit.observations.features
    return features.flatten(
        fit.idata["feature_summary"][name].transpose(..., *features.dims).values
    )


def loading_units(fit: Fit) -> str:
    """Those of the data, unless the model scales or transforms them."""
    return "scaled" if fit.model.scale else transformed_units(fit)


def transformed_units(fit: Fit) -> str:
    """Those of the data after any transformation, and before any scaling."""
    units = fit.observations.data.attrs.get("units")
    name = fit.model.transformation
    if not name:
        return units or "data units"
    return f"{name} of {units}" if units and name != "asinh" else f"{name} scale"
