"""gsHDDA: discriminant analysis in which each class has a subspace of a few variables."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from bayes_stpca._errors import InputError, require_choice, require_count
from bayes_stpca.models import ppca
from bayes_stpca.published.vem.algorithm import NOISE_ESTIMATORS, select_variables


class GsHDDA(ClassifierMixin, BaseEstimator):
    """Globally sparse high-dimensional discriminant analysis.

    Class k is N(μ_k, W_k W_kᵀ + β_k I), where only the variables that gsPPCA selects in that class
    have non-zero rows in W_k. The model is that of Bouveyron, Latouche and Mattei. The estimator
    is ours: W_k comes from PCA of the selected variables, and β_k is the mean variance left over.

    The selected variables are those that vary together *within* a class. The class means use all
    variables, so one that is not selected can still separate the classes.

    Parameters
    ----------
    n_components
        The dimension of each class's subspace. A class with too few samples or variables for it
        gets as many components as leave some noise, and its other columns of W_k are zero.
    noise
        gsPPCA's estimator of the noise variance, used for selection: "bias_corrected",
        "maximum_likelihood" or "median".

    Attributes
    ----------
    classes_ : (classes,)
    priors_ : (classes,)
        The class proportions.
    means_ : (classes, features)
    loadings_ : (classes, features, n_components)
        Each W_k, with orthogonal columns.
    noise_variance_ : (classes,)
        Each β_k.
    selected_ : (classes, features)
        Whether a class selects a variable.
    specific_ : (classes, features)
        Whether a class selects a variable that no other class does.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> data = np.random.default_rng(0).normal(size=(12, 30))
    >>> data[:6] += 3
    >>> labels = ["ill"] * 6 + ["well"] * 6
    >>> classifier = bs.estimators.GsHDDA(1).fit(data, labels)
    >>> classifier.score(data, labels)
    1.0
    """

    def __init__(self, n_components: int = 2, *, noise: str = "bias_corrected") -> None:
        self.n_components = n_components
        self.noise = noise

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Select the variables and estimate the Gaussian of each class.

        Parameters
        ----------
        X
            (samples, features) values, with none missing.
        y
            Each sample's class.

        Returns
        -------
        This estimator.

        Raises
        ------
        InputError
            If a class has no two samples that differ.

        Examples
        --------
        >>> import numpy as np, bayes_stpca as bs
        >>> data = np.random.default_rng(0).normal(size=(12, 30))
        >>> data[:6] += 3
        >>> labels = ["ill"] * 6 + ["well"] * 6
        >>> classifier = bs.estimators.GsHDDA(1).fit(data, labels)
        >>> classifier.classes_.tolist()
        ['ill', 'well']
        """
        require_count("n_components", self.n_components)
        require_choice("noise", self.noise, NOISE_ESTIMATORS)
        data, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        classes, counts = np.unique(labels, return_counts=True)
        members = [data[labels == label] for label in classes]
        for label, samples in zip(classes, members, strict=True):
            if not np.ptp(samples, axis=0).any():
                raise InputError(
                    f"Class {label} has only 1 sample, or only copies of it, so its variance "
                    "cannot be estimated: add samples or drop the class."
                )

        self.classes_ = classes
        self.priors_ = counts / counts.sum()
        self.means_ = np.array([samples.mean(axis=0) for samples in members])
        fits = [self._fit_class(samples - samples.mean(axis=0)) for samples in members]
        self.selected_, self.loadings_, self.noise_variance_ = map(
            np.array, zip(*fits, strict=True)
        )
        self.specific_ = self.selected_ & (self.selected_.sum(axis=0) == 1)
        return self

    def predict_log_proba(self, X: ArrayLike) -> np.ndarray:
        """The log probability of each class (samples x classes), with the estimates plugged in.

        Parameters
        ----------
        X
            (samples, features) values, with none missing.

        Returns
        -------
        A (samples, classes) array, in the order of `classes_`.

        Examples
        --------
        >>> import numpy as np, bayes_stpca as bs
        >>> data = np.random.default_rng(0).normal(size=(12, 30))
        >>> data[:6] += 3
        >>> labels = ["ill"] * 6 + ["well"] * 6
        >>> classifier = bs.estimators.GsHDDA(1).fit(data, labels)
        >>> classifier.predict_log_proba(data[:2]).argmax(1).tolist()
        [0, 0]
        """
        check_is_fitted(self)
        data = validate_data(self, X, dtype=np.float64, reset=False)
        gaussians = zip(self.means_, self.loadings_, self.noise_variance_, strict=True)
        log_densities = [ppca.log_density(data - mean, w.T, noise) for mean, w, noise in gaussians]
        return log_softmax(np.column_stack(log_densities) + np.log(self.priors_), axis=1)

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """The probability of each class, which is no measure of confidence.

        It ignores the error of the estimates, so with many variables it is 0 or 1 even where the
        class is wrong. `sklearn.calibration.CalibratedClassifierCV` can correct it.

        Parameters
        ----------
        X
            (samples, features) values, with none missing.

        Returns
        -------
        A (samples, classes) array, in the order of `classes_`.

        Examples
        --------
        >>> import numpy as np, bayes_stpca as bs
        >>> data = np.random.default_rng(0).normal(size=(12, 30))
        >>> data[:6] += 3
        >>> labels = ["ill"] * 6 + ["well"] * 6
        >>> classifier = bs.estimators.GsHDDA(1).fit(data, labels)
        >>> classifier.predict_proba(data[:2]).round(2).tolist()
        [[1.0, 0.0], [1.0, 0.0]]
        """
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The most probable class of each sample.

        Parameters
        ----------
        X
            (samples, features) values, with none missing.

        Returns
        -------
        A (samples,) array of classes.

        Examples
        --------
        >>> import numpy as np, bayes_stpca as bs
        >>> data = np.random.default_rng(0).normal(size=(12, 30))
        >>> data[:6] += 3
        >>> labels = ["ill"] * 6 + ["well"] * 6
        >>> classifier = bs.estimators.GsHDDA(1).fit(data, labels)
        >>> classifier.predict(data[:2]).tolist()
        ['ill', 'ill']
        """
        best = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _fit_class(self, centred: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        n, p = centred.shape
        total_variance = np.sum(centred**2) / n
        loadings = np.zeros((p, self.n_components))
        rank = len(ppca.principal_axes(centred[:, np.ptp(centred, axis=0) > 0]).variances)
        d = min(self.n_components, rank - 1)
        if d == 0:
            return np.zeros(p, dtype=bool), loadings, total_variance / p

        selected = select_variables(centred, d, noise=self.noise).selected
        pca = ppca.principal_axes(centred[:, selected])
        d = min(d, len(pca.variances))
        noise = (total_variance - pca.variances[:d].sum()) / (p - d)
        loadings[selected, :d] = pca.loadings(d, noise).T
        return selected, loadings, noise
