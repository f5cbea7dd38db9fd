"""The averaged predictor as a scikit-learn classifier and regressor."""

import warnings
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from bayes_stpca._errors import InputError
from bayes_stpca._runtime import generator, numerics
from bayes_stpca.data.features import Features, check_cells, labelled
from bayes_stpca.data.folds import GROUP
from bayes_stpca.data.matching import match
from bayes_stpca.data.observations import Observations
from bayes_stpca.estimators.inputs import group_codes, on_headers
from bayes_stpca.models.base import Model
from bayes_stpca.selection.quick_predictor import QuickPredictor, model_for_scores

_OUTCOME = "y_"  # A coordinate's name. An image may have an axis called y.


class _Averaged(BaseEstimator):
    """What the classifier and the regressor share."""

    def __init__(
        self, *, model: Model | None = None, locations: ArrayLike | None = None, seed: int = 0
    ) -> None:
        self.model = model
        self.locations = locations
        self.seed = seed

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _training_data(self, X: ArrayLike, y: ArrayLike) -> tuple[xr.DataArray, np.ndarray]:
        """The samples as a labelled array, and y as a vector."""
        self._has_axis = False
        if y is None:
            raise InputError("Fitting requires y to be passed, but the target y is None.")
        if isinstance(X, xr.DataArray):
            self.__dict__.pop("feature_names_in_", None)
        else:
            values = validate_data(
                self, X, dtype=np.float64, ensure_all_finite="allow-nan", ensure_min_samples=2
            )
            X = on_headers(values, X) if self.locations is None else values
            self._has_axis = X is not values
        data = labelled(X, self.locations)
        self.n_features_in_ = data[0].size
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
        check_consistent_length(data, y)
        return data, np.asarray(y)

    def _learn(self, data: xr.DataArray, y: np.ndarray, groups: ArrayLike | None) -> None:
        """From classes as text, or from floats."""
        features = Features.of(data)
        check_cells(data, features.active)
        data = data.assign_coords({_OUTCOME: ("sample", y, {"header": "y"})})
        if groups is not None:
            data = data.assign_coords({GROUP: ("sample", group_codes(groups, data))})
        model = model_for_scores(self.model, data, _OUTCOME)
        with numerics():
            rng = generator(self.seed, "inner folds")
            self._predictor = QuickPredictor.of(model, data, _OUTCOME, rng, features)
        self._training = Observations(data, features, np.ones(len(features.sites)), center=True)
        self.view_weights_ = pd.Series(self._predictor.average.average.view_weights, name="weight")
        if caution := self._predictor.average.caution:
            warnings.warn(caution, stacklevel=3)

    def _prediction(self, X: ArrayLike) -> xr.Dataset:
        check_is_fitted(self, "view_weights_")
        if not isinstance(X, xr.DataArray):
            values = validate_data(
                self, X, dtype=np.float64, ensure_all_finite="allow-nan", reset=False
            )
            X = on_headers(values, X) if self._has_axis else values
        with numerics():
            return self._predictor.predict(match(X, self._training, self.locations))


class AveragedClassifier(ClassifierMixin, _Averaged):
    """Shrunk linear discriminants in several views of the data, averaged as in `Fit.predict`.

    Parameters
    ----------
    model
        A quick fit of it gives the view of the scores. By default it is as for `validate`.
        Its `adjust` is read from a DataArray's coordinates.
    locations
        (features, q) locations of an array's columns; by default a DataFrame's headers if they
        are all numbers, and else the columns' positions.
    seed
        The same seed gives the same inner folds.

    Attributes
    ----------
    classes_ : (classes,)
    view_weights_
        A Series with the weight of each view, heaviest first.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> data = np.random.default_rng(0).normal(size=(20, 30))
    >>> data[:10, 12:15] += 4
    >>> labels = ["ill"] * 10 + ["well"] * 10
    >>> classifier = bs.estimators.AveragedClassifier().fit(data, labels)
    >>> classifier.score(data, labels)
    1.0
    """

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Weigh the views in inner folds, and fit them to all the samples.

        Parameters
        ----------
        X
            (samples, features) values, a DataFrame or a DataArray. NaN marks a missing cell.
        y
            Each sample's class.
        groups
            Each sample's subject, if some are repeats; by default a DataArray's `group`. Without
            it, repeats vouch for each other, and the predictions are too sure.

        Returns
        -------
        This estimator.

        Raises
        ------
        InputError
            If there is only one class.

        Examples
        --------
        >>> import numpy as np, bayes_stpca as bs
        >>> data = np.random.default_rng(0).normal(size=(20, 30))
        >>> data[:10, 12:15] += 4
        >>> labels = ["ill"] * 10 + ["well"] * 10
        >>> classifier = bs.estimators.AveragedClassifier().fit(data, labels)
        >>> classifier.classes_.tolist()
        ['ill', 'well']
        """
        data, labels = self._training_data(X, y)
        check_classification_targets(labels)
        self.classes_ = np.unique(labels)
        if len(self.classes_) == 1:
            raise InputError("y has only one class, so there is nothing to predict.")
        self._learn(data, labels.astype(str), groups)
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """The probability of each class, with the training frequencies as the prior.

        Parameters
        ----------
        X
            (samples, features) values, a DataFrame or a DataArray. NaN marks a missing cell.

        Returns
        -------
        A (samples, classes) array, in the order of `classes_`.

        Examples
        --------
        >>> import numpy as np, bayes_stpca as bs
        >>> data = np.random.default_rng(0).normal(size=(20, 30))
        >>> data[:10, 12:15] += 4
        >>> labels = ["ill"] * 10 + ["well"] * 10
        >>> classifier = bs.estimators.AveragedClassifier().fit(data, labels)
        >>> classifier.predict_proba(data[:3]).shape
        (3, 2)
        """
        probability = self._prediction(X)["probability"]
        return probability.sel(level=self.classes_.astype(str)).values

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The most probable class of each sample.

        Parameters
        ----------
        X
            (samples, features) values, a DataFrame or a DataArray. NaN marks a missing cell.

        Returns
        -------
        A (samples,) array of classes.

        Examples
        --------
        >>> import numpy as np, bayes_stpca as bs
        >>> data = np.random.default_rng(0).normal(size=(20, 30))
        >>> data[:10, 12:15] += 4
        >>> labels = ["ill"] * 10 + ["well"] * 10
        >>> classifier = bs.estimators.AveragedClassifier().fit(data, labels)
        >>> classifier.predict(data[[0, 19]]).tolist()
        ['ill', 'well']
        """
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]


class AveragedRegressor(RegressorMixin, _Averaged):
    """Ridge regressions in several views of the data, averaged as in `Fit.predict`.

    Parameters
    ----------
    model
        A quick fit of it gives the view of the scores. By default it is as for `validate`.
        Its `adjust` is read from a DataArray's coordinates.
    locations
        (features, q) locations of an array's columns; by default a DataFrame's headers if they
        are all numbers, and else the columns' positions.
    seed
        The same seed gives the same inner folds.

    Attributes
    ----------
    view_weights_
        A Series with the weight of each view, heaviest first.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> dose = np.linspace(0, 10, 20)
    >>> data = np.random.default_rng(0).normal(size=(20, 30))
    >>> data[:, 12:15] += dose[:, None]
    >>> regressor = bs.estimators.AveragedRegressor().fit(data, dose)
    >>> regressor.score(data, dose) > 0.9
    True
    """

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Weigh the views in inner folds, and fit them to all the samples.

        Parameters
        ----------
        X
            (samples, features) values, a DataFrame or a DataArray. NaN marks a missing cell.
        y
            Each sample's number.
        groups
            Each sample's subject, if some are repeats; by default a DataArray's `group`. Without
            it, repeats vouch for each other, and the predictions are too sure.

        Returns
        -------
        This estimator.

        Raises
        ------
        InputError
            If `y` is constant.

        Examples
        --------
        >>> import numpy as np, bayes_stpca as bs
        >>> dose = np.linspace(0, 10, 20)
        >>> data = np.random.default_rng(0).normal(size=(20, 30))
        >>> data[:, 12:15] += dose[:, None]
        >>> regressor = bs.estimators.AveragedRegressor().fit(data, dose)
        >>> round(float(regressor.view_weights_.sum()), 6)
        1.0
        """
        data, numbers = self._training_data(X, y)
        self._learn(data, check_array(numbers, ensure_2d=False, dtype=np.float64), groups)
        return self

    def predict(
        self, X: ArrayLike, return_std: bool = False
    ) -> np.ndarray | tuple[np.ndarray, ...]:
        """The expected number of each sample.

        Parameters
        ----------
        X
            (samples, features) values, a DataFrame or a DataArray. NaN marks a missing cell.
        return_std
            Whether to return each prediction's sd too.

        Returns
        -------
        A (samples,) array, or two.

        Examples
        --------
        >>> import numpy as np, bayes_stpca as bs
        >>> dose = np.linspace(0, 10, 20)
        >>> data = np.random.default_rng(0).normal(size=(20, 30))
        >>> data[:, 12:15] += dose[:, None]
        >>> regressor = bs.estimators.AveragedRegressor().fit(data, dose)
        >>> regressor.predict(data[:3]).shape
        (3,)
        """
        prediction = self._prediction(X)
        mean = prediction["mean"].values
        return (mean, prediction["sd"].values) if return_std else mean

    def predict_interval(self, X: ArrayLike) -> np.ndarray:
        """The 90% interval of each sample's number.

        Parameters
        ----------
        X
            (samples, features) values, a DataFrame or a DataArray. NaN marks a missing cell.

        Returns
        -------
        A (samples, 2) array of the lower and upper ends.

        Examples
        --------
        >>> import numpy as np, bayes_stpca as bs
        >>> dose = np.linspace(0, 10, 20)
        >>> data = np.random.default_rng(0).normal(size=(20, 30))
        >>> data[:, 12:15] += dose[:, None]
        >>> regressor = bs.estimators.AveragedRegressor().fit(data, dose)
        >>> regressor.predict_interval(data[:3]).shape
        (3, 2)
        """
        prediction = self._prediction(X)
        return np.column_stack([prediction["low"], prediction["high"]])
