"""A fitted model."""

import json
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_stpca._errors import InputError, require_count
from bayes_stpca._runtime import generator, numerics
from bayes_stpca.data.anomalies import anomalies, constant_features
from bayes_stpca.data.artefacts import artefacts
from bayes_stpca.data.censoring import has_censoring
from bayes_stpca.data.describe import describe
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.base import Model
from bayes_stpca.models.specification import decode, encode
from bayes_stpca.results import export, layout, statistics
from bayes_stpca.results.draws import FlatDraws
from bayes_stpca.results.effect_methods import EffectMethods
from bayes_stpca.results.generative import site_values
from bayes_stpca.results.leave_one_out import densities
from bayes_stpca.results.migration import migrated
from bayes_stpca.results.storage import read_tree, stamp, write_tree
from bayes_stpca.results.variances import BY_RANK
from bayes_stpca.results.verdict import Verdict, judge, table_problems
from bayes_stpca.results.workflow import with_workflow_groups


@dataclass(frozen=True, eq=False, repr=False)
class Fit(EffectMethods):
    """Draws from a posterior or from an approximation of it, with their verdict.

    Attributes
    ----------
    idata
        An `xarray.DataTree` for ArviZ. It holds all that the fit knows.
    model
        The model, with its default priors resolved.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> rng = np.random.default_rng(0)
    >>> data = rng.normal(size=(12, 1)) * np.sin(np.arange(30) / 4)
    >>> data += rng.normal(scale=0.1, size=(12, 30))
    >>> fit = bs.laplace(bs.StPCA(1), data, progress=False)
    >>> fit.method, fit.reliable
    ('laplace (collapsed)', True)
    """

    @property
    def method(self) -> str:
        """Such as "nuts", "laplace (block)", or the name given to draws from outside."""
        return str(self.idata.attrs["method"])

    @property
    def reliable(self) -> bool:
        """Whether the computation passed its checks. It says nothing of whether the model fits."""
        return not self.problems

    @property
    def problems(self) -> list[str]:
        """Each reason for distrust, as a sentence with its remedy."""
        return self._problems(self.verdict())

    @property
    def diagnostics(self) -> dict[str, float]:
        """The worst value of each figure that the verdict is based on."""
        figures = self.verdict().figures | {"table_error": self.idata.attrs["table_error"]}
        return {name: np.asarray(value).item() for name, value in figures.items()}

    @property
    def pareto_k(self) -> float | None:
        """The importance ratios' k-hat, which is good up to 0.7; None without a density."""
        return float(self.idata.attrs["pareto_k"]) if "pareto_k" in self.idata.attrs else None

    @property
    def mode(self) -> xr.Dataset:
        """The point estimate, aligned like the draws. Exact zeros are kept."""
        return self.idata["mode"].to_dataset()

    @property
    def kernel(self) -> Any:
        """The kernel fixed at its posterior medians (NUTS) or mode (Laplace); None for gsPPCA."""
        group = self.idata["posterior"].to_dataset() if self.is_exact else self.mode
        values = layout.hyperparameter_values(self.model, group)
        fixed = self.model.with_values({name: float(np.median(v)) for name, v in values.items()})
        return getattr(fixed, "kernel", None)

    def summary(self) -> pd.DataFrame:
        """Means, sds and 90% intervals of the hyper-parameters and the components' variances.

        Returns
        -------
        A DataFrame with a row for each quantity. A fit by `nuts` also has their R-hat and ESS.

        Examples
        --------
        >>> import numpy as np, bayes_stpca as bs
        >>> rng = np.random.default_rng(0)
        >>> data = rng.normal(size=(12, 1)) * np.sin(np.arange(30) / 4)
        >>> data += rng.normal(scale=0.1, size=(12, 30))
        >>> fit = bs.laplace(bs.StPCA(1), data, progress=False)
        >>> round(float(fit.summary().loc["noise_variance", "mean"]), 2)
        0.01
        """
        posterior = self.idata["posterior"].to_dataset()
        names = [variable.name for variable in self.model.variables() if variable.is_small]
        names += [*BY_RANK, "explained_variance"]
        small = posterior[[name for name in names if name in posterior]]
        if self.model.by and self.model.by in small.dims:  # A masked level has no values.
            small = small.isel(
                {self.model.by: ~self.observations.features.is_masked(self.model.by)}
            )
        if not small.data_vars:
            return pd.DataFrame(columns=["mean", "sd"])
        return statistics.summary(small, with_diagnostics=self.is_exact)

    def selected(self, *, fdr: float | None = None) -> xr.DataArray:
        """Whether gsPPCA includes each feature.

        Parameters
        ----------
        fdr
            A false discovery rate. With it, the most probable features are taken for as long as
            their expected share of false discoveries is at most this. Without it, those with a
            probability over one half are.

        Returns
        -------
        A boolean DataArray on the features' dimensions.

        Raises
        ------
        InputError
            If the model is not `GsPPCA`, or `fdr` is not between 0 and 1.

        Examples
        --------
        >>> import numpy as np, bayes_stpca as bs
        >>> rng = np.random.default_rng(0)
        >>> data = rng.normal(size=(12, 1)) * np.sin(np.arange(30) / 4)
        >>> data += rng.normal(scale=0.1, size=(12, 30))
        >>> data[:, 10:] = rng.normal(scale=0.1, size=(12, 20))
        >>> selected = bs.laplace(bs.GsPPCA(1), data, progress=False).selected(fdr=0.05)
        >>> bool(selected[6]), bool(selected[20])
        (True, False)
        """
        summary = self.idata["feature_summary"]
        if "inclusion_probability" not in summary:
            raise InputError("Only GsPPCA selects features.")
        probability = summary["inclusion_probability"].fillna(0.0).rename("selected")
        if fdr is None:
            return probability > 0.5
        if not 0 < fdr < 1:
            raise InputError(f"fdr must be between 0 and 1, not {fdr!r}.")
        flat = probability.values.ravel()
        order = np.argsort(-flat, kind="stable")
        is_chosen = np.empty(flat.size, dtype=bool)
        is_chosen[order] = np.cumsum(1 - flat[order]) <= fdr * np.arange(1, flat.size + 1)
        return probability.copy(data=(is_chosen & (flat > 0)).reshape(probability.shape))

    def generative_draws(self) -> dict[str, np.ndarray]:
        """The draws as the sites of `model.numpyro_model`, for NumPyro's `Predictive`.

        Returns
        -------
        An array for each site but `X`, with the chains end to end along its first axis. Only draws
        that kept their loadings are given. Use them in float64.

        Raises
        ------
        InputError
            If a StPCA kernel spans more than 5,000 features.

        Examples
        --------
        >>> import jax, numpy as np, bayes_stpca as bs
        >>> from numpyro.infer import Predictive
        >>> data = np.random.default_rng(0).normal(size=(12, 30))
        >>> fit = bs.laplace(bs.StPCA(0), data, draws=10, progress=False)
        >>> predict = Predictive(fit.model.numpyro_model(data), fit.generative_draws())
        >>> with jax.enable_x64(True):
        ...     predict(jax.random.key(0), X=None)["X"].shape
        (10, 11, 30)
        """
        with numerics():
            return site_values(self.flat_draws(), generator(0, "generative"))

    def leave_one_out(self) -> pd.DataFrame:
        """How well each sample is predicted by the others, without refitting.

        The loadings, the mean, and the sample's own scores and noise scale are integrated out, and
        the rest is reweighted. The sample's effects are taken as known, and its repeats stay in: to
        leave out whole groups, use `compare_models(folds=)`.

        Returns
        -------
        A row for each sample: `elpd`, its log density in nats and in the data's own units; and
        `pareto_k`, over 0.7 where that estimate cannot be trusted.

        Raises
        ------
        InputError
            For SpStPCA, and for data with missing or censored cells.

        Examples
        --------
        >>> import numpy as np, bayes_stpca as bs
        >>> data = np.random.default_rng(0).normal(size=(12, 30))
        >>> data[4] *= 2
        >>> table = bs.laplace(bs.StPCA(0), data, progress=False).leave_one_out()
        >>> int(table["elpd"].idxmin())
        4
        """
        return densities.by_sample(self._left_out_densities, self.observations)

    def to_arviz(self, *, draws: int | None = None) -> Any:
        """The fit as the installed `arviz` takes it, ready for `loo`, `compare` and its plots.

        ArviZ needs the names `sample`, `component` and `group` for itself, so here they are
        `observation`, `principal_component` and `sample_group`.

        Parameters
        ----------
        draws
            How many to take, evenly from the chains: 1,000 by default, and at most all.

        Returns
        -------
        A DataTree for ArviZ 1, and an InferenceData before that. Its `log_likelihood` holds the
        integrated densities of `leave_one_out`. Where there are none, a warning says what to use.

        Examples
        --------
        >>> import arviz as az, numpy as np, bayes_stpca as bs
        >>> data = np.random.default_rng(0).normal(size=(12, 30))
        >>> fit = bs.laplace(bs.StPCA(0), data, progress=False)
        >>> az.loo(fit.to_arviz(), pointwise=True).pareto_k.shape
        (12,)
        """
        count = densities.DRAWS if draws is None else require_count("draws", draws)
        taken = self._spread_draws(count)
        groups = export.groups_at(self.idata, taken)
        try:
            is_usual = count == densities.DRAWS
            by_draw = self._left_out_densities if is_usual else densities.log_densities(taken)
        except InputError as error:
            cautions = [str(error)]
        else:
            groups["log_likelihood"] = export.by_draw(taken, {"X": by_draw})
            cautions = densities.repeats_note(self.observations.data)
        for caution in cautions:
            warnings.warn(caution, stacklevel=2)
        return export.for_installed_arviz(export.as_tree(groups, self.idata.attrs))

    def workflow(self, *, draws: int | None = None, seed: int = 0) -> xr.DataTree:
        """A copy of `idata` for ArviZ's predictive, prior and sensitivity functions.

        Its names are those of `to_arviz`. The posterior is thinned to the draws that have
        predictive data, unless those are fewer than 20.

        Parameters
        ----------
        draws
            Of the prior and the two predictive groups: 1,000, or fewer if they would pass 128 MB.
        seed
            The same seed gives the same draws.

        Returns
        -------
        The tree, with `prior`, `prior_predictive`, `posterior_predictive`, `log_prior` and
        `log_likelihood`. The prior's data lie about the samples' own mean, and the posterior's are
        the same samples with new noise. `log_prior` holds the free hyper-parameters. In
        `log_likelihood`, `X` is as in `to_arviz`, and all the variables sum to the joint log
        likelihood, which power scaling needs.

        Raises
        ------
        InputError
            If a prior is improper.

        Examples
        --------
        >>> import numpy as np, bayes_stpca as bs
        >>> data = np.random.default_rng(0).normal(size=(12, 30))
        >>> fit = bs.laplace(bs.StPCA(0), data, progress=False)
        >>> fit.workflow(draws=20)["posterior_predictive"]["X"].shape
        (1, 20, 12, 30)
        """
        return with_workflow_groups(self.idata, self.flat_draws(), draws, seed)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file that `load`, ArviZ and xarray open.

        Parameters
        ----------
        path
            The file. An older one is replaced only once the new one is complete.

        Raises
        ------
        OSError
            If the file cannot be written.

        Examples
        --------
        >>> import numpy as np, bayes_stpca as bs
        >>> rng = np.random.default_rng(0)
        >>> data = rng.normal(size=(12, 1)) * np.sin(np.arange(30) / 4)
        >>> data += rng.normal(scale=0.1, size=(12, 30))
        >>> fit = bs.laplace(bs.StPCA(1), data, progress=False)
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     fit.save(f"{folder}/fit.nc")
        ...     bs.load(f"{folder}/fit.nc").model == fit.model
        True
        """
        write_tree(self.idata, path)

    def __str__(self) -> str:
        verdict = self.verdict()
        sizes = self.idata["posterior"].sizes
        problems = self._problems(verdict)
        lines = [self._headline(problems)]
        if self.is_exact:
            line = f"{sizes['chain']} chains of {sizes['draw']} draws; {verdict.summary()}"
            if "lattice_error" not in verdict.figures:  # A sampler has one or the other.
                line += f", table error {self.idata.attrs['table_error']:.1g} nat"
            lines.append(line)
        else:
            lines.append("An approximation: check_approximation measures it against NUTS.")
        if self.pareto_k is not None:
            size = self.idata.attrs["importance_ess"]
            lines.append(f"Pareto k-hat {self.pareto_k:.2f}, importance ESS {size:.0f}")
        lines += [f"Problem: {problem}" for problem in problems]
        lines += [f"Note: {note}" for note in self.notes(verdict)]
        lines += ["Data:", *(f"  {line}" for line in describe(self.observations.data))]
        return "\n".join([*lines, "Priors:", *(f"  {line}" for line in self.model.describe())])

    __repr__ = __str__

    @property
    def headline(self) -> str:
        """For the package's own use: the model, the method and the verdict in one line."""
        return self._headline(self.problems)

    def _headline(self, problems: list[str]) -> str:
        k = self.model.n_components
        noun = "component" if k == 1 else "components"
        verdict = "NOT RELIABLE" if problems else "reliable"
        return f"{type(self.model).__name__} with {k} {noun}, by {self.method}: {verdict}"

    @property
    def is_exact(self) -> bool:
        """Whether the draws are the posterior's own, by `nuts`, and not an approximation's."""
        return "sample_stats" in self.idata.children

    @cached_property
    def _artefacts(self) -> list[str]:
        return artefacts(self.observations.data, has_kernel=hasattr(self.model, "kernel"))

    @cached_property
    def _anomalies(self) -> list[str]:
        return anomalies(self.observations)

    @cached_property
    def workspace(self) -> dict[type, Any]:
        """For the package's own use: dear work that this fit came from, by its class."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        """Without the workspace, whose tables are large and can be made again."""
        return {name: value for name, value in vars(self).items() if name != "workspace"}

    @cached_property
    def _left_out_densities(self) -> np.ndarray:
        return densities.log_densities(self._spread_draws(densities.DRAWS))

    def _spread_draws(self, count: int) -> FlatDraws:
        spread = export.spread_over(self.flat_draws(with_loadings=False), count)
        return export.without_strays(spread, self.idata)

    def verdict(self) -> Verdict:
        """For the package's own use: the sampler's diagnostics."""
        return judge(self.model, self.idata) if self.is_exact else Verdict({}, [], [], [])

    def _problems(self, verdict: Verdict) -> list[str]:
        attrs = self.idata.attrs
        problems = verdict.faults + verdict.slow_mixing + json.loads(attrs["problems"])
        problems += table_problems(attrs["table_error"])
        return self._anomalies + problems if problems else []  # The likeliest cause comes first.

    def notes(self, verdict: Verdict) -> list[str]:
        """For the package's own use: what is worth knowing, but no reason for distrust."""
        notes = [] if self._problems(verdict) else list(self._anomalies)
        notes += json.loads(self.idata.attrs.get("notes", "[]"))
        notes += self._artefacts
        notes += constant_features(self.observations) + verdict.notes + self.model.cautions()
        if has_censoring(self.observations.data):
            notes.append(
                "The values filled in for censored cells extrapolate the model, so their intervals "
                "are too narrow wherever it misfits: rely on their bounds."
            )
        return notes


def assemble(
    model: Model, observations: Observations, groups: Mapping[str, xr.Dataset], **attrs: object
) -> Fit:
    """A fit from its groups. Attributes that netCDF cannot hold become JSON."""
    attrs = stamp() | {"model": encode(model)} | attrs
    attrs = {k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in attrs.items()}
    fit = Fit(xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **groups}), model)
    if not observations.has_gaps:  # Else its fill comes from the draws, as a loaded fit's does.
        vars(fit)["observations"] = observations
    return fit


def require_fit(fit: object) -> Fit:
    """Refuse what is not a fit."""
    if not isinstance(fit, Fit):
        raise InputError(f"A fit from nuts, laplace or load is needed, not {type(fit).__name__}.")
    return fit


def load(path: str | os.PathLike[str], *, custom: Mapping[str, Any] | None = None) -> Fit:
    """Open a saved fit.

    Parameters
    ----------
    path
        A file that `Fit.save` wrote, in this release or an earlier one.
    custom
        A file holds no code. Where a `Custom` kernel's function is needed, as for the evidence,
        give it by its name: `custom={"my_kernel": my_kernel}`.

    Returns
    -------
    The `Fit`.

    Raises
    ------
    InputError
        If the file is missing, damaged, not a fit, or in a newer format.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> rng = np.random.default_rng(0)
    >>> data = rng.normal(size=(12, 1)) * np.sin(np.arange(30) / 4)
    >>> data += rng.normal(scale=0.1, size=(12, 30))
    >>> fit = bs.laplace(bs.StPCA(1), data, progress=False)
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fit.save(f"{folder}/fit.nc")
    ...     bs.load(f"{folder}/fit.nc").model == fit.model
    True
    """
    tree = read_tree(path)
    try:
        model = decode(json.loads(tree.attrs["model"]), custom)
    except (AttributeError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path} has a damaged description of its model: refit.") from error
    return Fit(migrated(tree, model), model)
