"""gsHDDA: discriminant analysis in which each class has a subspace of a few variables."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax, logsumexp
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from bayes_stpca._errors import InputError, require_choice, require_count
from bayes_stpca._runtime import generator
from bayes_stpca.data.folds import split
from bayes_stpca.estimators.calibration import Softening
from bayes_stpca.estimators.inputs import group_codes
from bayes_stpca.models import ppca
from bayes_stpca.published.vem.algorithm import NOISE_ESTIMATORS, select_variables

_FOLDS = 5


class _Gaussian(NamedTuple):
    """One class."""

    mean: np.ndarray  # (features,)
    selected: np.ndarray  # (features,)
    loadings: np.ndarray  # (features, n_components)
    noise_variance: float


class GsHDDA(ClassifierMixin, BaseEstimator):
    """Globally sparse high-dimensional discriminant analysis.

    Class k is N(μ_k, W_k W_kᵀ + β_k I), where only the variables that gsPPCA selects in that class
    have non-zero rows in W_k. The model is that of Bouveyron, Latouche and Mattei. The estimator
    is ours: W_k comes from PCA of the selected variables, and β_k is the mean variance left over.

    The selected variables are those that vary together *within* a class. The class means use all
    variables, so one that is not selected can still separate the classes.

    The Gaussians ignore the error of their estimates, so with many variables their probabilities
    are 0 or 1 even where the class is wrong. These are therefore softened as far as five folds of
    the training samples ask. That never changes which class is predicted.

    Parameters
    ----------
    n_components
        The dimension of each class's subspace. A class with too few samples or variables for it
        gets as many components as leave some noise, and its other columns of W_k are zero.
    noise
        gsPPCA's estimator of the noise variance, used for selection: "bias_corrected",
        "maximum_likelihood" or "median".
    calibrated
        Whether to soften the probabilities. Without it, fitting is about five times quicker.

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

    def __init__(
        self, n_components: int = 2, *, noise: str = "bias_corrected", calibrated: bool = True
    ) -> None:
        self.n_components = n_components
        self.noise = noise
        self.calibrated = calibrated

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Select the variables and estimate the Gaussian of each class.

        Parameters
        ----------
        X
            (samples, features) values, with none missing.
        y
            Each sample's class.
        groups
            Each sample's subject, if some are repeats. The folds then keep them together.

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
        require_choice("calibrated", self.calibrated, (True, False))
        data, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        classes, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        members = [data[labels == label] for label in classes]
        for label, samples in zip(classes, members, strict=True):
            if not _varies(samples):
                raise InputError(
                    f"Class {label} has only 1 sample, or only copies of it, so its variance "
                    "cannot be estimated: add samples or drop the class."
                )

        self.classes_ = classes
        self.priors_ = counts / counts.sum()
        gaussians = [self._fit_class(samples) for samples in members]
        self.means_ = np.array([gaussian.mean for gaussian in gaussians])
        self.selected_ = np.array([gaussian.selected for gaussian in gaussians])
        self.loadings_ = np.array([gaussian.loadings for gaussian in gaussians])
        self.noise_variance_ = np.array([gaussian.noise_variance for gaussian in gaussians])
        self.specific_ = self.selected_ & (self.selected_.sum(axis=0) == 1)
        self._softening = None
        if self.calibrated:
            units = np.arange(len(data)) if groups is None else group_codes(groups, data)
            self._softening = Softening.of(*self._held_out(data, codes, units))
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Scores that rank the samples without the ties of probabilities that round to 0 or 1.

        Parameters
        ----------
        X
            (samples, features) values, with none missing.

        Returns
        -------
        With two classes, the (samples,) log odds of the second. Otherwise the (samples, classes)
        log odds of each against the rest.

        Examples
        --------
        >>> import numpy as np, bayes_stpca as bs
        >>> data = np.random.default_rng(0).normal(size=(12, 30))
        >>> data[:6] += 3
        >>> labels = ["ill"] * 6 + ["well"] * 6
        >>> classifier = bs.estimators.GsHDDA(1).fit(data, labels)
        >>> (classifier.decision_function(data[[0, 11]]) > 0).tolist()
        [False, True]
        """
        logs = self.predict_log_proba(X)
        rests = [logsumexp(np.delete(logs, i, axis=1), axis=1) for i in range(logs.shape[1])]
        odds = logs - np.column_stack(rests)
        return odds[:, 1] if len(self.classes_) == 2 else odds

    def predict_log_proba(self, X: ArrayLike) -> np.ndarray:
        """The log probability of each class.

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
        joint = np.column_stack(log_densities) + np.log(self.priors_)
        if self._softening is None:
            return log_softmax(joint, axis=1)
        return self._softening.log_probabilities(joint)

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """The probability of each class.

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
        >>> bool(0.8 < classifier.predict_proba(data[:1])[0, 0] < 1)
        True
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

    def _held_out(
        self, data: np.ndarray, codes: np.ndarray, groups: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Held-out samples' (t, classes) log joint densities, and their (t,) true classes.

        A class that a fold cannot estimate has no density there, and its samples are left out.
        """
        joint = np.full((len(data), len(self.classes_)), -np.inf)
        folds = min(_FOLDS, len(np.unique(groups)))
        splits = split(groups, folds, generator(0, "folds"), strata=codes) if folds > 1 else []
        for training, test in splits:
            for code, prior in enumerate(self.priors_):
                if _varies(samples := data[training[codes[training] == code]]):
                    mean, _, loadings, noise = self._fit_class(samples)
                    density = ppca.log_density(data[test] - mean, loadings.T, noise)
                    joint[test, code] = density + np.log(prior)
        is_finite = np.isfinite(joint)
        is_tested = is_finite[np.arange(len(data)), codes] & (is_finite.sum(1) > 1)
        return joint[is_tested], codes[is_tested]

    def _fit_class(self, samples: np.ndarray) -> _Gaussian:
        mean = samples.mean(axis=0)
        centred = samples - mean
        n, p = centred.shape
        total_variance = np.sum(centred**2) / n
        loadings = np.zeros((p, self.n_components))
        rank = len(ppca.principal_axes(centred[:, np.ptp(centred, axis=0) > 0]).variances)
        d = min(self.n_components, rank - 1)
        if d == 0:
            return _Gaussian(mean, np.zeros(p, dtype=bool), loadings, total_variance / p)

        selected = select_variables(centred, d, noise=self.noise).selected
        pca = ppca.principal_axes(centred[:, selected])
        d = min(d, len(pca.variances))
        noise = (total_variance - pca.variances[:d].sum()) / (p - d)
        loadings[selected, :d] = pca.loadings(d, noise).T
        return _Gaussian(mean, selected, loadings, noise)


def _varies(samples: np.ndarray) -> bool:
    return len(samples) > 1 and bool(np.ptp(samples, axis=0).any())
