"""The methods of a fit that apply its draws to samples, new or old."""

import json
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.special
import xarray as xr

from bayes_stpca._arrays import Data
from bayes_stpca._errors import InputError
from bayes_stpca._runtime import generator, numerics
from bayes_stpca.data.matching import match
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.base import Model
from bayes_stpca.results import layout
from bayes_stpca.results.draws import FlatDraws
from bayes_stpca.results.effect_prediction import SCORE_DRAWS, EffectPredictor, predictable_effect
from bayes_stpca.results.imputation import MOST_NUMBERS, hidden_cells, imputed
from bayes_stpca.results.outliers import find_outliers
from bayes_stpca.results.prediction import Predictor

_MAX_RETURNED_BYTES = 2**32


@dataclass(frozen=True, eq=False, repr=False)
class SampleMethods:
    """The base of `Fit`."""

    idata: xr.DataTree
    model: Model

    def transform(self, new: Data, *, draws: bool = False, locations: Data = None) -> xr.DataArray:
        """The scores of one new sample or many: posterior means, or draws.

        Parameters
        ----------
        new
            One sample or many, as they were measured. They get the training data's preparation, and
            may have NaN in missing cells. Censored cells count by their bounds.
        draws
            Whether to return a value for each draw, on the further dimensions `chain` and `draw`.
        locations
            As for `nuts`.

        Returns
        -------
        A DataArray over `sample` and `component`.

        Raises
        ------
        InputError
            If the new samples do not have the training data's features.

        Examples
        --------
        >>> import numpy as np, bayes_stpca as bs
        >>> rng = np.random.default_rng(0)
        >>> data = rng.normal(size=(12, 1)) * np.sin(np.arange(30) / 4)
        >>> data += rng.normal(scale=0.1, size=(12, 30))
        >>> fit = bs.laplace(bs.StPCA(1), data, progress=False)
        >>> fit.transform(data[:3]).shape
        (3, 1)
        """
        with numerics():
            predictor = self.predictor()
            data = self.matched(new, locations)
            scores = self._draw(predictor, data, False) if draws else predictor.mean_scores(data)
        array = xr.DataArray(scores, dims=(*_leading(draws), "component"))
        array = array.assign_coords(component=np.arange(self.model.n_components))
        return labelled_by_sample(array, predictor, data, "scores")

    def denoise(self, new: Data, *, draws: bool = False, locations: Data = None) -> xr.DataArray:
        """Samples without their noise, in the data's units: posterior means, or draws.

        Parameters
        ----------
        new
            One sample or many, as they were measured. They get the training data's preparation, and
            may have NaN in missing cells. Censored cells count by their bounds.
        draws
            Whether to return a value for each draw, on the further dimensions `chain` and `draw`.
        locations
            As for `nuts`.

        Returns
        -------
        A DataArray over `sample` and the features' dimensions.

        Raises
        ------
        InputError
            If the new samples do not have the training data's features, or their draws would take
            over 4 GB.

        Examples
        --------
        >>> import numpy as np, bayes_stpca as bs
        >>> rng = np.random.default_rng(0)
        >>> data = rng.normal(size=(12, 1)) * np.sin(np.arange(30) / 4)
        >>> data += rng.normal(scale=0.1, size=(12, 30))
        >>> fit = bs.laplace(bs.StPCA(1), data, progress=False)
        >>> fit.denoise(data[:3]).shape
        (3, 30)
        """
        with numerics():
            predictor = self.predictor()
            data = self.matched(new, locations)
            if not draws:
                signal = predictor.mean_signal(data)
            elif 8 * len(predictor.draws) * data.size > _MAX_RETURNED_BYTES:
                raise InputError(
                    f"Draws of {len(data)} de-noised samples would take more than "
                    f"{_MAX_RETURNED_BYTES / 2**30:.0f} GB: pass fewer samples at a time."
                )
            else:
                signal = self._draw(predictor, data, True)
        array = self.observations.as_data(signal, *_leading(draws))
        return labelled_by_sample(array, predictor, data, "signal")

    def log_predictive(
        self, new: Data, *, draws: bool = False, locations: Data = None
    ) -> xr.DataArray:
        """The log posterior predictive density of each sample, or its log density by draw.

        Parameters
        ----------
        new
            One sample or many, as they were measured. They get the training data's preparation, and
            may have NaN in missing cells. Censored cells count by their bounds.
        draws
            Whether to return a value for each draw, on the further dimensions `chain` and `draw`.
        locations
            As for `nuts`.

        Returns
        -------
        A DataArray over `sample`, in nats. The density is of the observed cells, in the data's own
        units, times the probability that any censored cells lie beyond their limits.

        Raises
        ------
        InputError
            If the new samples do not have the training data's features.

        Examples
        --------
        >>> import numpy as np, bayes_stpca as bs
        >>> rng = np.random.default_rng(0)
        >>> data = rng.normal(size=(12, 1)) * np.sin(np.arange(30) / 4)
        >>> data += rng.normal(scale=0.1, size=(12, 30))
        >>> fit = bs.laplace(bs.StPCA(1), data, progress=False)
        >>> bool(fit.log_predictive(data[0]) > fit.log_predictive(data[0] + 1))
        True
        """
        with numerics():
            predictor = self.predictor()
            data = self.matched(new, locations)
            density = predictor.log_density(data, own_means=False)
        if not draws:
            density = scipy.special.logsumexp(density, axis=0) - math.log(len(predictor.draws))
        array = xr.DataArray(density, dims=_leading(draws))
        return labelled_by_sample(array, predictor, data, "log_predictive")

    def predict(self, new: Data, name: str, *, locations: Data = None) -> xr.Dataset:
        """The value of an effect in new samples, which are taken to come from new groups.

        It is an average of linear rules in several views of the training samples, of which this
        fit's scores are one. Each rule is weighted by how well it predicts held-out groups.
        `validate` measures how well the average does.

        Parameters
        ----------
        new, locations
            Samples as for `transform`. Of their coordinates, only the adjusted ones are read.
        name
            One of the model's effects.

        Returns
        -------
        For text, the `probability` (sample, level), with the training frequencies as the prior.
        For a number, its `mean`, `sd` and 90% interval `low` and `high`. The attribute `views`
        names the views, heaviest first, and `view_weights` has their weights. An attribute
        `caution` is there if training had too few groups to test the predictions. The new samples'
        own values of the effect are never read, so the result does not say how right it is.

        Raises
        ------
        InputError
            If the model lacks the effect, or a sample has an adjusted level that training lacked.

        Examples
        --------
        >>> import bayes_stpca as bs
        >>> scans = bs.datasets.simulated_scans()
        >>> fit = bs.laplace(bs.StPCA(2, effects=["label"]), scans, progress=False)
        >>> scans = bs.datasets.simulated_scans(3, seed=1)
        >>> fit.predict(scans, "label")["probability"].shape
        (3, 2)
        """
        name = predictable_effect(self.model, self.observations.data, name)
        with numerics():
            data = self.matched(new, locations)
            if name not in self._effect_predictors:
                scorer = self.predictor(SCORE_DRAWS)
                predictor = EffectPredictor(scorer, name, self._stream("inner folds"))
                self._effect_predictors[name] = predictor
            return self._effect_predictors[name].predict(data)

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
        """Fill in missing and censored cells, from the other samples and from their neighbours.

        Parameters
        ----------
        new, locations
            Samples as for `transform`, with NaN where a cell is missing. By default the training
            samples.

        Returns
        -------
        `mean`, `sd`, and the 90% interval from `low` to `high`, shaped like the data and in their
        units. They are of the value that would have been measured, noise included. An observed
        cell keeps its value, with an sd of zero, and so does a constant feature. A censored cell's
        values lie within its bound. Its interval extrapolates the model, and on real data is
        often too narrow. A feature that no training sample measured is NaN.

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
        count = int(hidden_cells(observations, data).sum())
        with numerics():
            if not count:
                cells = np.zeros((1, 0))
            elif new is None:
                cells = self.flat_draws().cells
            else:
                predictor = self.predictor(max(MOST_NUMBERS // count, 100))
                cells = predictor.cells(data, self._stream("prediction"))
        return imputed(observations, data, cells)

    @cached_property
    def observations(self) -> Observations:
        """For the package's own use: the data as the model sees them."""
        data = self.idata["observed_data"].to_dataset()["X"]
        scale = self.idata["constant_data"].to_dataset()["scale"]
        observations = self.model.observe_again(data, scale)
        if not observations.has_gaps:
            return observations
        return observations.completed(
            layout.with_loadings(self.idata)[layout.MISSING].values[0, -1]
        )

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

    @cached_property
    def _effect_predictors(self) -> dict[str, EffectPredictor]:
        """By effect, as learning takes far longer than predicting."""
        return {}

    def _draw(self, predictor: Predictor, data: xr.DataArray, signal: bool) -> np.ndarray:
        return predictor.draw(data, self._stream("prediction"), signal=signal)

    def _stream(self, purpose: str) -> np.random.Generator:
        return generator(json.loads(self.idata.attrs["settings"]).get("seed", 0), purpose)


def _leading(has_draws: bool) -> tuple[str, ...]:
    return ("draws", "sample") if has_draws else ("sample",)


def labelled_by_sample(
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
