"""A fitted model."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.special
import xarray as xr

from bayes_stpca._arrays import Data
from bayes_stpca._errors import InputError
from bayes_stpca._runtime import generator, numerics
from bayes_stpca.data.anomalies import anomalies, constant_features
from bayes_stpca.data.artefacts import artefacts
from bayes_stpca.data.describe import describe
from bayes_stpca.data.matching import match
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.base import Model
from bayes_stpca.models.specification import decode, encode
from bayes_stpca.results import layout, statistics
from bayes_stpca.results.draws import FlatDraws
from bayes_stpca.results.effects import MAP_DRAWS, effect_map
from bayes_stpca.results.generative import site_values
from bayes_stpca.results.imputation import MOST_NUMBERS, imputed
from bayes_stpca.results.inversion import predict
from bayes_stpca.results.outliers import find_outliers
from bayes_stpca.results.prediction import Predictor
from bayes_stpca.results.spread import score_spread
from bayes_stpca.results.storage import read_tree, stamp, write_tree
from bayes_stpca.results.verdict import Verdict, judge, table_problems
from bayes_stpca.results.workflow import with_workflow_groups

_MAX_RETURNED_BYTES = 2**32


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """Draws from a posterior or from an approximation of it, with their verdict.

    Attributes
    ----------
    idata
        An `xarray.DataTree` for ArviZ. It holds all that the fit knows.
    model
        The model, with its default priors resolved.
    """

    idata: xr.DataTree
    model: Model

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
        """Means, sds and 90% intervals of the hyper-parameters and the components' variances."""
        posterior = self.idata["posterior"].to_dataset()
        names = [variable.name for variable in self.model.variables() if variable.is_small]
        names += ["component_variance", "explained_variance"]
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

        By default, those with a probability over one half; else the most probable ones whose
        expected share of false discoveries is at most `fdr`.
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

    def transform(self, new: Data, *, draws: bool = False, locations: Data = None) -> xr.DataArray:
        """The scores of one new sample or many: posterior means, or draws."""
        with numerics():
            predictor, data = self.predictor(), self.matched(new, locations)
            scores = self._draw(predictor, data, False) if draws else predictor.mean_scores(data)
        array = xr.DataArray(scores, dims=("draws", "sample", "component")[not draws :])
        array = array.assign_coords(component=np.arange(self.model.n_components))
        return _labelled(array, predictor, data, "scores")

    def denoise(self, new: Data, *, draws: bool = False, locations: Data = None) -> xr.DataArray:
        """Samples without their noise, in the data's units: posterior means, or draws."""
        with numerics():
            predictor, data = self.predictor(), self.matched(new, locations)
            if not draws:
                signal = predictor.mean_signal(data)
            elif 8 * len(predictor.draws) * data.size > _MAX_RETURNED_BYTES:
                raise InputError(
                    f"Draws of {len(data)} de-noised samples would take more than "
                    f"{_MAX_RETURNED_BYTES / 2**30:.0f} GB: pass fewer samples at a time."
                )
            else:
                signal = self._draw(predictor, data, True)
        signal = self.observations.to_data_units(signal)
        array = self.observations.features.expand(signal, *("draws", "sample")[not draws :])
        return _labelled(array, predictor, data, "signal")

    def log_predictive(
        self, new: Data, *, draws: bool = False, locations: Data = None
    ) -> xr.DataArray:
        """The log posterior predictive density of each sample, or its log density by draw."""
        with numerics():
            predictor, data = self.predictor(), self.matched(new, locations)
            density = predictor.log_density(data, own_means=False)
        if not draws:
            density = scipy.special.logsumexp(density, axis=0) - math.log(len(predictor.draws))
        array = xr.DataArray(density, dims=("draws", "sample")[not draws :])
        return _labelled(array, predictor, data, "log_predictive")

    def effect(self, name: str, between: Sequence[object] | None = None) -> xr.Dataset:
        """Where an effect moves the features, as far as the components hold it.

        Parameters
        ----------
        name
            One of the model's effects, or its drift.
        between
            Two values (a, b), for a less b. Without it, each `level` less the levels' average, or
            a number's slope per unit.

        Returns
        -------
        `mean`, `sd`, the 90% interval `low` and `high`, and the `sign_probability` of being
        positive, on the features' dimensions and in the data's units after any transformation.

        Raises
        ------
        InputError
            If the model lacks the effect, or the effect lacks a level.

        Examples
        --------
        >>> import bayes_stpca as bs
        >>> from bayes_stpca.data.faims import simulate_faims
        >>> fit = bs.laplace(bs.StPCA(2, effects=["label"]), simulate_faims(), progress=False)
        >>> fit.effect("label", between=("case", "control"))["mean"].dims
        ('compensation_voltage', 'dispersion_field')
        """
        with numerics():
            return effect_map(self.flat_draws(MAP_DRAWS), name, between, self._stream("effect"))

    def predict(self, new: Data, name: str, *, locations: Data = None) -> xr.Dataset:
        """The value of an effect in new samples, whose subjects and batches are taken as unseen.

        Parameters
        ----------
        new, locations
            Samples as for `transform`. Of their coordinates, only the adjusted ones are read.
        name
            One of the model's effects.

        Returns
        -------
        For text, the `probability` (sample, level), with the training frequencies as the prior.
        For a number, its `mean`, `sd` and 90% interval `low` and `high`, under a normal prior with
        the training mean and sd.

        Raises
        ------
        InputError
            If the model lacks the effect, or a sample has an adjusted level that training lacked.

        Examples
        --------
        >>> import bayes_stpca as bs
        >>> from bayes_stpca.data.faims import simulate_faims
        >>> fit = bs.laplace(bs.StPCA(2, effects=["label"]), simulate_faims(), progress=False)
        >>> fit.predict(simulate_faims(3, seed=1), "label")["probability"].shape
        (3, 2)
        """
        with numerics():
            data = self.matched(new, locations)
            return predict(self.predictor(), data, name, self._stream("effect"))

    def outliers(self, new: Data = None, *, locations: Data = None) -> pd.DataFrame:
        """Flag samples that lie far out along the components, or far away from them.

        Parameters
        ----------
        new, locations
            Samples as for `transform`. By default the training samples, each of which is
            measured against the others, so that it cannot hide by taking a component for itself.

        Returns
        -------
        A row for each sample: `score_distance` (the root of Hotelling's T²), `residual_distance`
        (in noise sds, so about one), `score_limit`, `residual_limit`, and whether it is `flagged`
        for passing either, as about 1% of ordinary samples are.

        Raises
        ------
        InputError
            If the new samples do not have the training data's features.

        Examples
        --------
        >>> import numpy as np, bayes_stpca as bs
        >>> data = np.random.default_rng(0).normal(size=(12, 30))
        >>> data[4] *= 3
        >>> table = bs.laplace(bs.StPCA(0), data, progress=False).outliers()
        >>> table.index[table["flagged"]].tolist()
        [4]
        """
        with numerics():
            data = None if new is None else self.matched(new, locations)
            return find_outliers(self.predictor(), data)

    def impute(self, new: Data = None, *, locations: Data = None) -> xr.Dataset:
        """Fill in missing cells, from the other samples and from each cell's own neighbours.

        Parameters
        ----------
        new, locations
            Samples as for `transform`, with NaN where a cell is missing. By default the training
            samples.

        Returns
        -------
        `mean`, `sd`, and the 90% interval from `low` to `high`, shaped like the data and in their
        units. They are of the value that would have been measured, noise included. An observed
        cell keeps its value, with an sd of zero, and a masked feature stays NaN.

        Raises
        ------
        InputError
            If the new samples do not have the training data's features, or one is all NaN.

        Examples
        --------
        >>> import numpy as np, bayes_stpca as bs
        >>> data = np.random.default_rng(0).normal(size=(12, 30))
        >>> data[4, 7] = np.nan
        >>> filled = bs.laplace(bs.StPCA(0), data, progress=False).impute()
        >>> bool(filled["low"][4, 7] < 0 < filled["high"][4, 7])
        True
        """
        observations = self.observations
        data = observations.data if new is None else self.matched(new, locations)
        count = int(np.isnan(observations.features.flatten(data.values)).sum())
        with numerics():
            if not count:
                cells = np.zeros((1, 0))
            elif new is None:
                cells = self.flat_draws().cells
            else:
                predictor = self.predictor(max(MOST_NUMBERS // count, 100))
                cells = predictor.cells(data, self._stream("prediction"))
        return imputed(observations, data, cells)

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

    def workflow(self, *, draws: int | None = None, seed: int = 0) -> xr.DataTree:
        """A copy of `idata` for ArviZ's predictive, prior and sensitivity functions.

        ArviZ needs the names `sample`, `component` and `group` for itself, so here they are
        `observation`, `principal_component` and `sample_group`. Where `log_likelihood` is thinned,
        the posterior is thinned to match.

        Parameters
        ----------
        draws
            Of the prior and the two predictive groups: 500, or fewer if they would pass 128 MB.
        seed
            The same seed gives the same draws.

        Returns
        -------
        The tree, with `prior`, `prior_predictive`, `posterior_predictive` and `log_prior`. The
        prior's data lie about the samples' own mean, and the posterior's are the same samples with
        new noise. `log_prior` holds the free hyper-parameters.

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
        """Write a netCDF file that `load`, ArviZ and xarray open."""
        write_tree(self.idata, path)

    def __str__(self) -> str:
        verdict, sizes = self.verdict(), self.idata["posterior"].sizes
        problems = self._problems(verdict)
        lines = [
            f"{type(self.model).__name__} with {self.model.n_components} components, by "
            f"{self.method}: {'NOT RELIABLE' if problems else 'reliable'}"
        ]
        if self.is_exact:
            figures: dict[Any, Any] = {**sizes, **self.idata.attrs}
            lines.append(
                "{chain} chains of {draw} draws; R-hat {r_hat:.3f}, bulk ESS {ess_bulk:.0f}, tail "
                "ESS {ess_tail:.0f}, {divergences} divergences, BFMI {bfmi:.2f}, table error "
                "{table_error:.1g} nat".format_map(figures | verdict.figures)
            )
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
    def is_exact(self) -> bool:
        """Whether the draws are the posterior's own, by `nuts`, and not an approximation's."""
        return "sample_stats" in self.idata.children

    @cached_property
    def observations(self) -> Observations:
        """For the package's own use: the data as the model sees them."""
        data = self.idata["observed_data"].to_dataset()["X"]
        observations = self.model.observe(data)
        observations.data.attrs.update(data.attrs)  # With the order of a DataFrame's columns.
        scale = observations.features.flatten(
            self.idata["constant_data"].to_dataset()["scale"].values
        )
        observations = replace(observations, scale=scale)  # As it was estimated then.
        if not observations.has_gaps:
            return observations
        return observations.completed(
            layout.with_loadings(self.idata)[layout.MISSING].values[0, -1]
        )

    @cached_property
    def _artefacts(self) -> list[str]:
        return artefacts(self.observations.data, has_kernel=hasattr(self.model, "kernel"))

    @cached_property
    def _anomalies(self) -> list[str]:
        return anomalies(self.observations)

    def verdict(self) -> Verdict:
        """For the package's own use: the sampler's diagnostics."""
        return judge(self.model, self.idata) if self.is_exact else Verdict({}, [], [], [])

    def _problems(self, verdict: Verdict) -> list[str]:
        attrs = self.idata.attrs
        found = json.loads(attrs["problems"]) + table_problems(attrs["table_error"])
        found = verdict.faults + verdict.slow_mixing + found
        return self._anomalies + found if found else []  # The likeliest cause comes first.

    def notes(self, verdict: Verdict) -> list[str]:
        """For the package's own use: what is worth knowing, but no reason for distrust."""
        notes = [] if self._problems(verdict) else list(self._anomalies)
        notes += json.loads(self.idata.attrs.get("notes", "[]"))
        notes += self._artefacts
        notes += constant_features(self.observations) + verdict.notes + self.model.cautions()
        spread = score_spread(self.model, self.idata["posterior"].to_dataset())
        if spread and spread.advice:
            notes.append(spread.advice)
        terms = np.transpose(self.idata["log_likelihood"].to_dataset()["X"].values)
        influential = sum(statistics.pareto_k(-term) > statistics.MAX_PARETO_K for term in terms)
        if influential:
            notes.append(
                f"PSIS-LOO is ruled out: its Pareto k-hat is over {statistics.MAX_PARETO_K} for "
                f"{influential} of {len(terms)} samples. Use compare_models(folds=) instead."
            )
        return notes

    def predictor(self, most: float = math.inf) -> Predictor:
        """For the package's own use: what applies about `most` draws to samples."""
        return Predictor(self.model, self.observations, self.idata, most)

    def flat_draws(self, most: float = math.inf, *, with_loadings: bool = True) -> FlatDraws:
        """For the package's own use: the draws as flat arrays, thinned to about `most`."""
        return FlatDraws.of(
            self.model, self.observations, self.idata, most, with_loadings=with_loadings
        )

    def matched(self, new: Data, locations: Data = None) -> xr.DataArray:
        """For the package's own use: new samples, checked and laid out as the training data are."""
        data = match(new, self.observations, locations)
        self.observations.transformation.check(data, self.observations.features)
        return data

    def _draw(self, predictor: Predictor, data: xr.DataArray, signal: bool) -> np.ndarray:
        return predictor.draw(data, self._stream("prediction"), signal=signal)

    def _stream(self, purpose: str) -> np.random.Generator:
        return generator(json.loads(self.idata.attrs["settings"]).get("seed", 0), purpose)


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


def add_log_likelihood(fit: Fit) -> None:
    """Add the group that ArviZ's `loo` needs: each sample's density, its scores integrated out."""
    predictor, observations = fit.predictor(), fit.observations
    density = predictor.log_density(observations.data, own_means=True)
    array = _labelled(
        xr.DataArray(density, dims=("draws", "sample")), predictor, observations.data, "X"
    )
    fit.idata["log_likelihood"] = xr.DataTree(array.transpose(..., "sample").to_dataset())


def require_fit(fit: object) -> Fit:
    """Refuse what is not a fit."""
    if not isinstance(fit, Fit):
        raise InputError(f"A fit from nuts, laplace or load is needed, not {type(fit).__name__}.")
    return fit


def load(path: str | os.PathLike[str], *, custom: Mapping[str, Any] | None = None) -> Fit:
    """Open a saved fit.

    A file holds no code. Where a `Custom` kernel's function is needed, as for the evidence, give it
    by its name: `custom={"my_kernel": my_kernel}`.
    """
    tree = read_tree(path)
    try:
        model = decode(json.loads(tree.attrs["model"]), custom)
    except (AttributeError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path} has a damaged description of its model: refit.") from error
    return Fit(tree, model)


def _labelled(
    array: xr.DataArray, predictor: Predictor, data: xr.DataArray, name: str
) -> xr.DataArray:
    """With the samples first and labelled, and any flat draws as chains again."""
    if "draws" in array.dims:
        coords: dict[Any, Any] = {
            **array.coords,
            **{dim: predictor.draws.group[dim].values for dim in layout.SAMPLE_DIMS},
        }
        values = array.values.reshape(*predictor.draws.shape, *array.shape[1:])
        array = xr.DataArray(values, coords, (*layout.SAMPLE_DIMS, *array.dims[1:]))
    return (
        array.assign_coords(layout.sample_coordinates(data)).transpose("sample", ...).rename(name)
    )
