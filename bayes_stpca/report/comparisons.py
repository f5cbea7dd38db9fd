"""Figures that set methods or models side by side."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bayes_stpca._errors import InputError
from bayes_stpca.diagnostics.approximation import on_one_scale
from bayes_stpca.diagnostics.calibration import Calibration
from bayes_stpca.diagnostics.ranks import band
from bayes_stpca.report import sheet
from bayes_stpca.report.components import interval, loading_units
from bayes_stpca.report.sheet import COLOURS, GREY, Sheet
from bayes_stpca.results import layout
from bayes_stpca.results.fit import Fit, require_fit
from bayes_stpca.selection.comparison import Comparison

_MAX_ROWS = 10  # Of intervals in a panel.
_MAX_POINTS = 1500

Fits = Mapping[Any, Fit]  # By any names.


def approximation(exact: Fit, approximations: Fits | Fit) -> Figure:
    """Each approximation against the exact fit: its intervals, and the sd of its loadings.

    Parameters
    ----------
    exact
        A fit by `nuts` or `gibbs`.
    approximations
        Fits of the same model and data, by name.

    Returns
    -------
    A matplotlib `Figure`.

    Raises
    ------
    InputError
        If an argument is not a fit.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> data = np.random.default_rng(0).normal(size=(12, 30))
    >>> fit = bs.nuts(bs.StPCA(0), data, progress=False)
    >>> quick = bs.laplace(bs.StPCA(0), data, progress=False)
    >>> figure = bs.plots.approximation(fit, {"Laplace": quick})
    """
    fits = named_fits(approximations)
    if not fits or not all(
        fit.observations.equals(require_fit(exact).observations) for fit in fits.values()
    ):
        raise InputError("This needs at least one approximation, fitted to the same data.")
    truth = {name: draws for name, draws in _invariants(exact).items() if draws.std() > 0}
    names = list(truth)[:_MAX_ROWS]
    k = exact.model.n_components
    if not (names or k):
        raise InputError("The model has neither components nor free hyper-parameters.")
    page = Sheet(len(fits) * (bool(names) + bool(k)), columns=2)
    for key, fit in fits.items():
        if names:
            axes = page.panel(f"{key}: 90% intervals", "exact sds from the exact mean", left=1.65)
            fitted = truth, _invariants(fit)
            for row, name in enumerate(names):
                both = on_one_scale(name, *(one[name].ravel() for one in fitted if name in one))
                for side, values in enumerate(both):
                    draws = (values - both[0].mean()) / both[0].std()
                    at = row + 0.3 * side - 0.15
                    axes.plot(interval(draws), [at, at], color=COLOURS[side], lw=1.8)
                    axes.plot(draws.mean(), at, sheet.marker(side), color=COLOURS[side], ms=4)
            sheet.name_ticks(axes.yaxis, names, _MAX_ROWS, 22)
            axes.invert_yaxis()
            sides = enumerate(("exact", "approximate"))
            page.key([axes], {n: sheet.swatch(COLOURS[i], sheet.marker(i)) for i, n in sides})
        if k:
            labels = (f"{side} sd ({loading_units(exact)})" for side in ("exact", "approximate"))
            axes = page.panel(f"{key}: each feature's loadings", *labels)
            x = _spread(exact)
            y = _spread(fit)
            stride = -(-len(x) // _MAX_POINTS)
            top = 1.05 * max(x.max(), y.max()) or 1.0
            axes.plot(x[::stride], y[::stride], ".", color=COLOURS[1], ms=6, alpha=0.7, mew=0)
            axes.plot([0, top], [0, top], color=GREY, lw=0.8, zorder=0)
            axes.set(xlim=(0, top), ylim=(0, top))
    return page.figure


def evidence(comparison: Comparison) -> Figure:
    """Log Bayes factors against the best model, and any held-out densities, with two errors.

    Parameters
    ----------
    comparison
        From `compare_models`.

    Returns
    -------
    A matplotlib `Figure`.

    Raises
    ------
    InputError
        If `comparison` is not a `Comparison`.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> rng = np.random.default_rng(0)
    >>> data = rng.normal(size=(12, 1)) * np.sin(np.arange(30) / 4)
    >>> data += rng.normal(scale=0.1, size=(12, 30))
    >>> models = {k: bs.StPCA(k) for k in (0, 1)}
    >>> found = bs.compare_models(models, data, method="laplace", progress=False)
    >>> figure = bs.plots.evidence(found)
    """
    if not isinstance(comparison, Comparison):
        raise InputError("This needs the result of compare_models.")
    table = comparison.table
    columns = [("Log evidence", "log_evidence", "error", "reliable")]
    if "held_out" in table:
        columns.append(("Held-out log density", "held_out", "held_out_error", "held_out_reliable"))
    columns = [column for column in columns if table[column[1]].notna().any()]
    is_k = table.index.dtype.kind == "i" and all(
        key == fit.model.n_components for key, fit in comparison.fits.items()
    )
    page = Sheet(len(columns))
    names = [str(key) for key in table.index]
    for title, *parts in columns:
        values, errors, trusted = (table[part].to_numpy(float) for part in parts)
        values = values - table[parts[0]].max()
        label = "less the highest (nats)"
        if is_k:
            axes = page.panel(title, "number of components", label)
            places = table.index.to_numpy()
            axes.plot(np.sort(places), values[np.argsort(places)], color=GREY, lw=0.8)
            axes.locator_params(axis="x", integer=True, nbins=10)
        else:
            axes = page.panel(title, label, left=1.65)
            places = np.arange(len(table))
            sheet.name_ticks(axes.yaxis, names, 16, 22)
            axes.set_ylim(len(table) - 0.5, -0.5)
        entries = {}
        for name, rows, look in (("reliable", trusted > 0, 0), ("not reliable", trusted == 0, 5)):
            if rows.any():
                x, y = (places[rows], values[rows]) if is_k else (values[rows], places[rows])
                bars: sheet.Style = {"yerr" if is_k else "xerr": 2 * errors[rows]}
                axes.errorbar(x, y, fmt=sheet.marker(look), color=COLOURS[look], ms=5, **bars)
                entries[name] = sheet.swatch(COLOURS[look], sheet.marker(look))
        page.key([axes], {} if trusted.all() else entries)
    return page.figure


def calibration(result: Calibration) -> Figure:
    """The ECDF of the truth's ranks less the uniform one, in the band outside which it fails.

    Parameters
    ----------
    result
        From `calibrate`.

    Returns
    -------
    A matplotlib `Figure`.

    Raises
    ------
    InputError
        If `result` is not a `Calibration`.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> found = bs.calibrate(
    ...     bs.StPCA(0), like=np.zeros((6, 8)), method="laplace", replicates=10, progress=False
    ... )
    >>> figure = bs.plots.calibration(found)
    """
    if not hasattr(result, "ranks"):
        raise InputError("This needs the result of calibrate.")
    page = Sheet(result.ranks.shape[1])
    uniform = np.arange(result.draws + 2) / (result.draws + 1)
    low, high = band(*result.ranks.shape) - uniform
    for name, column in result.ranks.items():
        ranks = column.to_numpy(int)
        passed = bool(result.table["passed"].get(name, True))
        ecdf = np.r_[0, np.bincount(ranks, minlength=result.draws + 1).cumsum()] / len(ranks)
        title = f"{name}: {'passed' if passed else 'FAILED'}"
        axes = page.panel(title, "fractional rank of the truth", "ECDF less uniform")
        axes.fill_between(uniform, low, high, color=GREY, alpha=0.25, lw=0)
        axes.plot(uniform, ecdf - uniform, color=COLOURS[0 if passed else 5], lw=1.3)
    return page.figure


def named_fits(approximations: Fits | Fit) -> Fits:
    """Fits by name; a lone one is named by its method."""
    if isinstance(approximations, Mapping):
        return {key: require_fit(fit) for key, fit in approximations.items()}
    return {require_fit(approximations).method: approximations}


def _invariants(fit: Fit) -> dict[str, np.ndarray]:
    return layout.invariants(fit.model, fit.idata["posterior"].to_dataset())


def _spread(fit: Fit) -> np.ndarray:
    """(d,) sds, pooled over the components so that their alignment does not matter."""
    sds = fit.idata["feature_summary"].to_dataset()["loadings_sd"]
    return fit.observations.features.flatten(np.sqrt((sds**2).mean("component").values))
