"""The feature extractors that the Bayesian models are compared with."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np
import pywt
import xarray as xr
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.decomposition import DictionaryLearning, FastICA, SparsePCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectKBest, SelectPercentile, f_classif
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.extmath import svd_flip

from bayes_stpca._errors import InputError, require_choice, require_count
from bayes_stpca.models import ppca
from bayes_stpca.studies.traces import fit_lorentzian, peak_height

GENERAL_BASELINES = ("ppca", "sparse_pca", "ica", "dictionary", "wavelet")
TRACE_BASELINES = ("peak_height", "lorentzian")


def baseline(name: str, n_components: int, like: xr.DataArray, seed: int) -> Pipeline:
    """An unfitted transformer of samples shaped as those of `like`, each flattened in C order.

    "wavelet" is supervised, so it needs labels to fit. The `TRACE_BASELINES` need time as the last
    dimension, and give one and four features a sensor, whatever `n_components` is. The sparse
    methods keep scikit-learn's default penalty, on data scaled to unit mean variance.
    """
    require_choice("name", name, GENERAL_BASELINES + TRACE_BASELINES)
    k = require_count("n_components", n_components)
    if like.isnull().any():
        raise InputError("The baselines cannot use masked features: drop or fill them first.")

    if name in TRACE_BASELINES:
        time = like[like.dims[-1]].values
        if not _is_numeric(time) or len(time) < 5 or np.any(np.diff(time) <= 0):
            raise InputError(f"{name!r} needs five or more rising times as the last dimension.")
        summary = peak_height if name == "peak_height" else partial(fit_lorentzian, time=time)
        return make_pipeline(_on_grid(summary, like))
    if name == "wavelet":
        axes = [i for i, dim in enumerate(like.dims) if i and _is_numeric(like[dim].values)]
        if not axes:
            raise InputError("'wavelet' needs a feature dimension with numeric coordinates.")
        # The thesis leaves the threshold on a coefficient's variance open; ours is the median.
        return make_pipeline(
            _on_grid(partial(_wavelet_coefficients, axes=axes), like),
            SelectPercentile(_variance, percentile=50),
            SelectKBest(_rank_statistic, k=k),
        )
    decompositions = {
        "ppca": _PPCA(k),
        "sparse_pca": SparsePCA(k, method="cd", tol=1e-3, random_state=seed),
        "ica": FastICA(k, max_iter=1000, random_state=seed),
        "dictionary": DictionaryLearning(
            k, fit_algorithm="cd", tol=1e-4, transform_algorithm="lasso_lars", random_state=seed
        ),
    }
    # SparsePCA drops the sample axis when it transforms one sample.
    return make_pipeline(_CommonScaler(), decompositions[name], FunctionTransformer(np.atleast_2d))


def converges(pipeline: Pipeline, X: np.ndarray, y: np.ndarray | None = None) -> bool:
    """Fit the pipeline, and say whether it gave no warning about its convergence."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        pipeline.fit(X, y)
    return not any(issubclass(warning.category, ConvergenceWarning) for warning in caught)


class _CommonScaler(TransformerMixin, BaseEstimator):
    """Centre the features and divide all by one number, so that a penalty has no units."""

    def fit(self, X: np.ndarray, y: object = None) -> Self:
        self.mean_ = np.mean(X, axis=0, dtype=float)
        self.scale_ = np.std(X - self.mean_)
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        return (X - self.mean_) / self.scale_


class _PPCA(TransformerMixin, BaseEstimator):
    """The posterior mean scores of maximum-likelihood PPCA, for centred samples."""

    def __init__(self, n_components: int) -> None:
        self.n_components = n_components

    def fit(self, X: np.ndarray, y: object = None) -> Self:
        # Not PCA's noise_variance_, which leaves the zero eigenvalues out of the mean when p > n.
        pca = ppca.principal_axes(X)
        k = self.n_components
        self.noise_ = pca.noise_variance(k)
        self.loadings_ = svd_flip(None, pca.loadings(k, self.noise_), u_based_decision=False)[1]
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        return ppca.scores(X, self.loadings_, self.noise_)


def _is_numeric(coordinate: np.ndarray) -> bool:
    return coordinate.dtype.kind in "iuf"


def _on_grid(function: Callable[[np.ndarray], np.ndarray], like: xr.DataArray) -> BaseEstimator:
    return FunctionTransformer(partial(_apply, function, like.shape[1:]))


def _apply(
    function: Callable[[np.ndarray], np.ndarray], shape: tuple[int, ...], flat: np.ndarray
) -> np.ndarray:
    samples = np.asarray(flat, dtype=float).reshape(len(flat), *shape)
    return function(samples).reshape(len(flat), -1)


def _wavelet_coefficients(samples: np.ndarray, axes: list[int]) -> np.ndarray:
    """All levels of Daubechies' four-tap transform along `axes`."""
    levels = pywt.wavedecn(samples, "db2", axes=axes)
    blocks = [levels[0], *(block for level in levels[1:] for block in level.values())]
    return np.hstack([block.reshape(len(samples), -1) for block in blocks])


def _variance(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return features.var(axis=0)


def _rank_statistic(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Orders features as Wilcoxon's rank-sum test does, or Kruskal and Wallis's for more classes.

    Both statistics are increasing functions of the F statistic of the ranks.
    """
    return f_classif(rankdata(features, axis=0), labels)[0]
