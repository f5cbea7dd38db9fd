"""Any of the models as a scikit-learn transformer."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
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
from bayes_stpca.data.features import column_order, labelled
from bayes_stpca.data.observations import MIN_SAMPLES
from bayes_stpca.inference.approximate.laplace import laplace
from bayes_stpca.inference.sampling.nuts import nuts
from bayes_stpca.models.base import Model, require_model
from bayes_stpca.models.stpca.model import StPCA
from bayes_stpca.results.fit import Fit

_METHODS: dict[str, Callable[..., Fit]] = {
    "laplace": laplace,
    "block": partial(laplace, variant="block"),
    "nuts": nuts,
}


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
        "laplace", the thesis's "block" Laplace for StPCA, or "nuts".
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
        of unit length.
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
            ignored.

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
        require_choice("method", self.method, tuple(_METHODS))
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
            X = _on_headers(values, X) if self.locations is None else values
            self._has_axis = X is not values
        X = labelled(X, self.locations)
        if y is not None and len(model.effects) == 1 and model.effects[0] not in X.coords:
            check_consistent_length(X, y)
            X = X.assign_coords({model.effects[0]: ("sample", column_or_1d(y))})
        draws = {} if self.draws is None else {"draws": self.draws}
        self.fit_ = _METHODS[self.method](model, X, seed=self.seed, progress=False, **draws)
        if problems := self.fit_.problems:
            warnings.warn(" ".join(problems), ConvergenceWarning, stacklevel=2)

        observations = self.fit_.observations
        k = model.n_components
        features = observations.features
        rows = observations.offset[None]
        if k:
            loadings = self.fit_.idata["feature_summary"]["loadings_mean"]
            rows = np.vstack([rows, features.flatten(loadings.transpose("component", ...).values)])
        rows = features.expand(rows * observations.scale, "row").values.reshape(k + 1, -1)
        self.mean_ = rows[0]
        self.components_ = rows[1:]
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
        """The (samples, features) signal that scores stand for; NaN where a feature is masked.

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
        return self.fit_.observations.transformation.inverse(self.mean_ + scores @ self.components_)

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
        return _on_headers(values, X) if getattr(self, "_has_axis", False) else values


def _on_headers(values: np.ndarray, frame: object) -> np.ndarray | xr.DataArray:
    """The values in their own order, located by the frame's headers if those are all numbers."""
    headers = list(getattr(frame, "columns", ()))
    if not headers or headers == list(range(len(headers))):
        return values
    try:
        row = labelled(pd.DataFrame(np.nan_to_num(values[:MIN_SAMPLES]), columns=headers))
    except InputError:
        return values
    dim = row.dims[1]
    if row.shape[1:] != values.shape[1:] or row[dim].dtype.kind != "f":
        return values
    return xr.DataArray(values, {dim: row.sel(column_order(row))[dim].variable}, ("sample", dim))
