"""Every call to ArviZ's plots. They draw on our own axes, so that pyplot holds nothing."""

import inspect
from collections.abc import Mapping

import arviz_plots
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpyro.distributions import Distribution, LogNormal

from bayes_stpca._errors import InputError
from bayes_stpca._runtime import generator, numerics, random_key
from bayes_stpca.models import priors
from bayes_stpca.report import sheet
from bayes_stpca.report.components import transformed_units
from bayes_stpca.report.sheet import COLOURS, Sheet
from bayes_stpca.results import layout, statistics
from bayes_stpca.results.fit import Fit, require_fit
from bayes_stpca.results.verdict import MIN_BFMI

_MAX_RANK_PANELS = 9
_MAX_RANK_DRAWS = 250  # A chain. The envelope assumes independent draws, and is slow for many.
_ENVELOPE = 0.99
_PRIOR_DRAWS = 2000
# The sheet has the titles, labels and legends.
_BARE: dict = {"title": False, "remove_axis": False}


def ranks(fit: Fit) -> Figure:
    """Each chain's rank ECDF less the uniform one, for the nine quantities of highest R-hat.

    Parameters
    ----------
    fit
        A fit by `nuts` or `gibbs`.

    Returns
    -------
    A matplotlib `Figure`.

    Raises
    ------
    InputError
        If the fit is an approximation.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> data = np.random.default_rng(0).normal(size=(12, 30))
    >>> fit = bs.nuts(bs.StPCA(0), data, progress=False)
    >>> figure = bs.plots.ranks(fit)
    """
    _require_chains(fit, "lp", least=2)
    traces = layout.invariants(fit.model, fit.idata["posterior"].to_dataset())
    traces["log density"] = fit.idata["sample_stats"].to_dataset()["lp"].values
    r_hat, bulk, _ = statistics.mixing(np.array([*traces.values()]))
    worst = np.sort(np.argsort(-r_hat, kind="stable")[:_MAX_RANK_PANELS])
    chains, length = traces["log density"].shape
    # Thinned to about the smallest ESS, but never so far that a stuck chain would not show.
    count = np.clip(np.nan_to_num(bulk.min() / chains), min(length, 50), _MAX_RANK_DRAWS)
    stride = int(np.ceil(length / count))
    names = [list(traces)[i] for i in worst]
    draws = layout.by_draw({f"v{i}": traces[name][:, ::stride] for i, name in enumerate(names)})
    entries = {f"chain {i}": sheet.swatch(sheet.colour(i)) for i in range(chains)}
    page = Sheet(len(names) + sheet.key_cells([*entries]))
    panels = [page.panel(name, "fractional rank", "ECDF less uniform") for name in names]
    options: sheet.Style = {"ci_prob": _ENVELOPE}
    if "envelope_prob" in inspect.signature(arviz_plots.plot_rank).parameters:
        options = {"envelope_prob": _ENVELOPE, "method": "envelope", "thin": False}
    arviz_plots.plot_rank(
        xr.DataTree.from_dict({"posterior": draws}),
        plot_collection=_collection(page, draws, _by_variable(draws, panels), "chain"),
        sample_dims=list(layout.SAMPLE_DIMS),
        visuals=_BARE | {"xlabel": False, "ecdf_lines": {"width": 1.1}},
        # ArviZ's envelope for several chains can span everything. That of one is a little wide.
        stats={"ecdf_pit": {"n_chains": 1}},
        **options,
    )
    page.key(panels, entries)
    return page.figure


def energy(fit: Fit) -> Figure:
    """Each chain's BFMI, and the densities of the energy and of its changes.

    Parameters
    ----------
    fit
        A fit by `nuts`.

    Returns
    -------
    A matplotlib `Figure`.

    Raises
    ------
    InputError
        If the fit is not by `nuts`.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> data = np.random.default_rng(0).normal(size=(12, 30))
    >>> fit = bs.nuts(bs.StPCA(0), data, progress=False)
    >>> figure = bs.plots.energy(fit)
    """
    _require_chains(fit, "energy", least=1)
    stats = fit.idata["sample_stats"].to_dataset()[["energy"]]
    kinds = ["marginal", "transition"]
    page = Sheet(2)
    panels = [
        page.panel(f"BFMI, which should pass {MIN_BFMI}", "BFMI", "chain"),
        page.panel("Energy", "energy less its mean (nats)", "density"),
    ]
    columns = {"column": ["bfmi", "energy"]}
    places = {"/": xr.Dataset({"plot": ("column", np.array(panels, dtype=object))}, columns)}
    shape = xr.Dataset({"Energy": (("column", "energy"), np.zeros((2, 2)))}, columns)
    arviz_plots.plot_energy(
        xr.DataTree.from_dict({"sample_stats": stats}),
        plot_collection=_collection(page, shape.assign_coords(energy=kinds), places, "energy"),
        sample_dims=list(layout.SAMPLE_DIMS),
        kind="kde",
        threshold=MIN_BFMI,
        visuals=_BARE | {"ylabel": False, "legend": False},
    )
    chains = stats.sizes["chain"]
    panels[0].set(xlim=(0, 1.1 * panels[0].get_xlim()[1]), ylim=(-0.5, chains - 0.5))
    sheet.name_ticks(panels[0].yaxis, [str(i) for i in range(chains)], 8, 4)
    page.key(panels[1:], {kind: sheet.swatch(COLOURS[i]) for i, kind in enumerate(kinds)})
    return page.figure


def prior_posterior(fit: Fit, *, seed: int = 0) -> Figure:
    """The prior and posterior CDFs of each free hyper-parameter that has a proper prior.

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
    >>> figure = bs.plots.prior_posterior(fit)
    """
    posterior = require_fit(fit).idata["posterior"].to_dataset()
    values = layout.hyperparameter_values(fit.model, posterior)
    rng = generator(seed, "prior against posterior")
    groups: dict[str, dict[str, np.ndarray]] = {"prior": {}, "posterior": {}}
    titles: dict[str, str] = {}
    with numerics():
        for name, prior in fit.model.hyperparameters().items():
            if not hasattr(prior, "sample") or priors.is_improper(prior):
                continue
            drawn = _prior_draws(prior, rng)
            is_log = (drawn >= 0).all()  # A custom kernel's parameter may be negative.
            for group, draws in zip(groups.values(), (drawn, values[name]), strict=True):
                shown = np.log10(draws.clip(1e-300)) if is_log else draws
                group[f"v{len(titles)}"] = shown.reshape(1, -1)
            quantity = "log10 of the value" if is_log else "value"
            titles[name] = quantity + _units(fit, name)
    if not titles:
        raise InputError("No hyper-parameter has a proper prior to draw from.")
    page = Sheet(len(titles))
    panels = [page.panel(*names, "cumulative probability") for names in titles.items()]
    for axes, draws in zip(panels, groups["posterior"].values(), strict=True):
        if not np.ptp(draws):  # Fixed at an estimate, of which ArviZ draws nothing.
            axes.vlines(draws[0, 0], 0, 1, color=COLOURS[1], ls="--")
    tree = xr.DataTree.from_dict({name: layout.by_draw(group) for name, group in groups.items()})
    shape = xr.Dataset({v: ("group", np.zeros(2)) for v in groups["prior"]}, {"group": [*groups]})
    # A CDF shows both, where a posterior's density would dwarf its prior's.
    arviz_plots.plot_prior_posterior(
        tree,
        plot_collection=_collection(page, shape, _by_variable(shape, panels), "group"),
        sample_dims=list(layout.SAMPLE_DIMS),
        kind="ecdf",
        visuals=dict(_BARE),
    )
    page.figure.legends.clear()  # ArviZ 1 cannot be told to leave its own out.
    page.key(panels, {name: sheet.swatch(COLOURS[i]) for i, name in enumerate(groups)})
    return page.figure


def _prior_draws(prior: Distribution, rng: np.random.Generator) -> np.ndarray:
    if type(prior) is LogNormal:  # The default, which needs no compilation.
        return rng.lognormal(prior.loc, prior.scale, _PRIOR_DRAWS)
    return np.asarray(prior.sample(random_key(rng), (_PRIOR_DRAWS,)))


def _units(fit: Fit, name: str) -> str:
    """Those of a length or a variance, in brackets."""
    data = fit.observations.data
    sites = fit.observations.sites
    if name.startswith("length"):
        axes = [axis for axis in sites.names if f"[{axis}]" in name] or sites.names
        units = {data[axis].attrs.get("units") for axis in axes}
        return f" ({units.pop()})" if len(units) == 1 and None not in units else ""
    is_variance = name.partition("[")[0].endswith("variance") and not name.startswith("effect")
    if is_variance and "units" in data.attrs and not fit.model.scale:
        return f" ({transformed_units(fit)}, squared)"
    return ""


def _require_chains(fit: Fit, statistic: str, least: int) -> None:
    if not require_fit(fit).is_exact:
        raise InputError("An approximation has no chains of ours: this needs an exact fit.")
    if statistic not in fit.idata["sample_stats"]:
        raise InputError(f"The sampler {fit.method} has no {statistic}: this needs a fit by nuts.")
    traces = fit.idata["sample_stats"].to_dataset()[statistic].values
    if len(traces) < least or traces.shape[1] < 2 * statistics.MIN_DRAWS:
        raise InputError(
            f"This needs {least} or more chains of {2 * statistics.MIN_DRAWS} or more draws."
        )
    if not (np.isfinite(traces).all() and np.ptp(traces)):
        raise InputError("The chains never moved, or have values that are not finite.")


def _by_variable(variables: xr.Dataset, panels: list[Axes]) -> dict[str, xr.Dataset]:
    pairs = zip(variables.data_vars, panels, strict=True)
    return {"plot": xr.Dataset({name: np.array(axes, dtype=object) for name, axes in pairs})}


def _collection(
    page: Sheet, data: xr.Dataset, places: Mapping[str, xr.Dataset], by: str
) -> arviz_plots.PlotCollection:
    """ArviZ's handle on the panels of a sheet, with a colour for each level of `by`."""
    root = places.get("/", xr.Dataset()).assign(figure=np.array(page.figure, dtype=object))
    return arviz_plots.PlotCollection(
        data,
        xr.DataTree.from_dict({**places, "/": root}),
        aes={"color": [by]},
        backend="matplotlib",
        color=[sheet.colour(i) for i in range(data.sizes[by])],
    )
