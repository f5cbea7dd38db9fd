"""Any of the models as a scikit-learn transformer."""

import warnings
from typing import Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from bayes_stpca._errors import InputError, require_choice
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import numerics
from bayes_stpca.data.features import labelled
from bayes_stpca.data.observations import MIN_SAMPLES
from bayes_stpca.estimators.inputs import on_headers
from bayes_stpca.inference.methods import METHODS
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.inference.sampling.sampler import Settings
from bayes_stpca.models.base import Model, require_model
from bayes_stpca.models.stpca.model import StPCA


class BayesianPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Posterior mean scores under StPCA, SpStPCA or gsPPCA.

    The samples are the rows of an array, or a DataArray with `sample` first, which keeps its own
    dimensions, locations and mask.

    Parameters
    ----------
    n_components
        Replaces the model's own number, so that a search can vary it.
    model
        Such as `GsPPCA(3)`, with any of its options; `StPCA(2)` by default. With an array, `y`
        stands for the model's one effect; a DataArray brings its own coordinates.
    method
        "laplace", the thesis's "block" Laplace for StPCA, "nuts" or "gibbs".
    locations
        (features, q) locations of an array's columns; by default a DataFrame's headers if they
        are all numbers, and else the columns' positions.
    draws, seed
        As for `laplace` and `nuts`.

    Attributes
    ----------
    fit_
        The `Fit`, with its draws and its verdict.
    components_ : (n_components, features)
        The posterior mean loadings in the data's units, after any transformation. They are not
        of unit length. A constant feature has zeros, and one that is all NaN has NaN.
    mean_ : (features,)
        In the same units.
    n_components_

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> rng = np.random.default_rng(0)
    >>> data = rng.normal(size=(12, 1)) * np.sin(np.arange(30) / 4)
    >>> data += rng.normal(scale=0.1, size=(12, 30))
    >>> pca = bs.estimators.BayesianPCA(1)
    >>> pca.fit_transform(data).shape
    (12, 1)
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        model: Model | None = None,
        method: str = "laplace",
        locations: ArrayLike | None = None,
        draws: int | None = None,
        seed: int = 0,
    ) -> None:
        self.n_components = n_components
        self.model = model
        self.method = method
        self.locations = locations
        self.draws = draws
        self.seed = seed

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Find the posterior, and warn if it is not reliable.

        Parameters
        ----------
        X
            (samples, features) values, a DataFrame or a DataArray. NaN marks a missing cell.
        y
            The values of the model's one effect, if `X` does not carry them. Otherwise it is
            ignored. Integers and text are classes, and floats are a quantity.

        Returns
        -------
        This estimator.

        Raises
        ------
        InputError
            If the data do not suit the model.

        Examples
        --------
        >>> import numpy as np, bayes_stpca as bs
        >>> rng = np.random.default_rng(0)
        >>> data = rng.normal(size=(12, 1)) * np.sin(np.arange(30) / 4)
        >>> data += rng.normal(scale=0.1, size=(12, 30))
        >>> pca = bs.estimators.BayesianPCA(1)
        >>> pca.fit(data).fit_.reliable
        True
        """
        require_choice("method", self.method, tuple(METHODS))
        method = METHODS[self.method]
        settings = Settings.checked(Settings().chains, None, self.draws, None, self.seed)
        model = StPCA(2) if self.model is None else require_model(self.model)
        if self.n_components is not None:
            model = model._replace(n_components=self.n_components)
        self._has_axis = False
        if isinstance(X, xr.DataArray):
            self.__dict__.pop("feature_names_in_", None)
        else:
            least = {"ensure_min_samples": MIN_SAMPLES, "ensure_min_features": 2}
            values = validate_data(
                self, X, dtype=np.float64, ensure_all_finite="allow-nan", **least
            )
            X = on_headers(values, X) if self.locations is None else values
            self._has_axis = X is not values
        X = labelled(X, self.locations)
        if y is not None and len(model.effects) == 1 and model.effects[0] not in X.coords:
            check_consistent_length(X, y)
            X = X.assign_coords({model.effects[0]: ("sample", _effect_values(y))})
        method.check(model)
        with numerics():
            posterior = Posterior.of(model, X)
            method.require_feasible(posterior.model, posterior.observations, settings)
            self.fit_ = method.fit(posterior, settings, Progress(False))
        if problems := self.fit_.problems:
            warnings.warn(" ".join(problems), ConvergenceWarning, stacklevel=2)

        observations = self.fit_.observations
        k = model.n_components
        features = observations.features
        is_constant = ~np.isnan(observations.constants).ravel()
        loadings = np.zeros((0, len(observations.scale)))
        if k:
            means = self.fit_.idata["feature_summary"]["loadings_mean"]
            loadings = features.flatten(means.transpose("component", ...).values)
        components = features.expand(loadings * observations.scale, "component").values
        self.components_ = np.where(is_constant, 0.0, components.reshape(k, is_constant.size))
        mean = features.expand(observations.offset * observations.scale).values.ravel()
        with np.errstate(divide="ignore", invalid="ignore"):  # A constant may have no log.
            constants = observations.transformation.forward(observations.constants.ravel())
        self.mean_ = np.where(is_constant, constants, mean)
        self.n_components_, self.n_features_in_ = self.components_.shape
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """The (samples, n_components) posterior mean scores.

        Parameters
        ----------
        X
            (samples, features) values, a DataFrame or a DataArray. NaN marks a missing cell.

        Returns
        -------
        An array with a row for each sample.

        Examples
        --------
        >>> import numpy as np, bayes_stpca as bs
        >>> rng = np.random.default_rng(0)
        >>> data = rng.normal(size=(12, 1)) * np.sin(np.arange(30) / 4)
        >>> data += rng.normal(scale=0.1, size=(12, 30))
        >>> pca = bs.estimators.BayesianPCA(1)
        >>> pca.fit(data).transform(data[:3]).shape
        (3, 1)
        """
        samples = self._checked(X)
        return self.fit_.transform(samples).values

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """The (samples, features) signal that scores stand for; NaN for an unseen feature.

        Parameters
        ----------
        X
            (samples, n_components) scores.

        Returns
        -------
        An array in the data's units.

        Raises
        ------
        InputError
            If `X` has another number of columns.

        Examples
        --------
        >>> import numpy as np, bayes_stpca as bs
        >>> rng = np.random.default_rng(0)
        >>> data = rng.normal(size=(12, 1)) * np.sin(np.arange(30) / 4)
        >>> data += rng.normal(scale=0.1, size=(12, 30))
        >>> pca = bs.estimators.BayesianPCA(1)
        >>> pca.fit(data).inverse_transform([[1.0]]).shape
        (1, 30)
        """
        check_is_fitted(self)
        scores = check_array(X, dtype=np.float64, ensure_min_features=0)
        if scores.shape[1] != self.n_components_:
            raise InputError(
                f"The scores have {scores.shape[1]} columns, but there are {self.n_components_} "
                "components."
            )
        observations = self.fit_.observations
        signal = observations.transformation.inverse(self.mean_ + scores @ self.components_)
        constants = observations.constants.ravel()
        return np.where(np.isnan(constants), signal, constants)

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """The log posterior predictive density of each sample.

        Parameters
        ----------
        X
            (samples, features) values, a DataFrame or a DataArray. NaN marks a missing cell.

        Returns
        -------
        A (samples,) array, in nats.

        Examples
        --------
        >>> import numpy as np, bayes_stpca as bs
        >>> rng = np.random.default_rng(0)
        >>> data = rng.normal(size=(12, 1)) * np.sin(np.arange(30) / 4)
        >>> data += rng.normal(scale=0.1, size=(12, 30))
        >>> pca = bs.estimators.BayesianPCA(1)
        >>> pca.fit(data).score_samples(data[:3]).shape
        (3,)
        """
        samples = self._checked(X)
        return self.fit_.log_predictive(samples).values

    def score(self, X: ArrayLike, y: object = None) -> float:
        """The mean log posterior predictive density.

        Parameters
        ----------
        X
            (samples, features) values, a DataFrame or a DataArray. NaN marks a missing cell.
        y
            Ignored.

        Returns
        -------
        A number, in nats. Higher is better.

        Examples
        --------
        >>> import numpy as np, bayes_stpca as bs
        >>> rng = np.random.default_rng(0)
        >>> data = rng.normal(size=(12, 1)) * np.sin(np.arange(30) / 4)
        >>> data += rng.normal(scale=0.1, size=(12, 30))
        >>> pca = bs.estimators.BayesianPCA(1)
        >>> pca.fit(data).score(data) > pca.score(data + 1)
        True
        """
        return float(self.score_samples(X).mean())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _checked(self, X: ArrayLike) -> ArrayLike:
        check_is_fitted(self, "fit_")
        if isinstance(X, xr.DataArray):
            return X
        values = validate_data(
            self, X, dtype=np.float64, ensure_all_finite="allow-nan", reset=False
        )
        return on_headers(values, X) if self._has_axis else values


def _effect_values(y: object) -> np.ndarray:
    """Integers are classes, as everywhere in scikit-learn, and only floats are a quantity."""
    values = column_or_1d(y)
    return values.astype(str) if values.dtype.kind in "iu" else values
