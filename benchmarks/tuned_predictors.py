"""The predictors that a lab would otherwise use, each tuned in inner folds of whole groups."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from scipy.signal import savgol_filter
from sklearn.cross_decomposition import PLSRegression
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.preprocessing import StandardScaler

from bayes_stpca.data.folds import split

SCALINGS = ("measured", "standardised", "asinh")
INNER_FOLDS = 4
_INVERSE_PENALTIES = np.logspace(-1, 5, 7)  # For columns whose variances sum to one.
_SHRINKAGES = (1e-4, 1e-3, 0.01, 0.1, 0.5, 0.9, 0.99)
_COMPONENTS = (1, 2, 3, 5, 8, 12, 20)
_LEAST_PROBABILITY = np.finfo(float).eps

Setting = tuple[str, float]  # A peer's name, and the value of what it tunes.


def tuned_classifiers(
    x: np.ndarray, labels: np.ndarray, groups: np.ndarray, new: np.ndarray
) -> dict[str, np.ndarray]:
    """Each peer's (m, classes) probabilities, at its scaling and setting of least log loss.

    Every class needs two groups.
    """
    codes = np.unique(labels, return_inverse=True)[1]
    losses = defaultdict(float)
    for training, test in split(groups, INNER_FOLDS, np.random.default_rng(0), strata=codes):
        for scaling in SCALINGS:
            scaled = _scaled(scaling, x[training], x[test])
            for setting, probability in _every_setting(*scaled, codes[training]):
                given = probability[np.arange(len(test)), codes[test]]
                losses[scaling, setting] -= np.log(given.clip(_LEAST_PROBABILITY)).sum()
    best = {}
    for scaling, setting in sorted(losses, key=losses.get):
        best.setdefault(setting[0], (scaling, setting))
    final = {
        scaling: dict(_every_setting(*_scaled(scaling, x, new), codes))
        for scaling in {scaling for scaling, _ in best.values()}
    }
    return {name: final[scaling][setting] for name, (scaling, setting) in sorted(best.items())}


def tuned_regressions(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> dict[str, np.ndarray]:
    """The (m,) predictions of PLS on the spectra, and on their Savitzky-Golay slopes."""
    grid = {"n_components": range(1, 11)}
    inner = KFold(5, shuffle=True, random_state=0)
    pls = PLSRegression(scale=False)
    search = GridSearchCV(pls, grid, scoring="neg_mean_squared_error", cv=inner)
    slopes, new_slopes = (savgol_filter(rows, 15, 2, deriv=1) for rows in (x, new))
    return {
        "PLS": search.fit(x, y).predict(new),
        "PLS on slopes": search.fit(slopes, y).predict(new_slopes),
    }


def _scaled(scaling: str, x: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scaled, and turned into the training samples' span, which loses nothing for these peers."""
    if scaling == "asinh":
        knee = np.median(np.abs(x))
        x = np.arcsinh(x / knee)
        new = np.arcsinh(new / knee)
    scaler = StandardScaler(with_std=scaling != "measured").fit(x)
    left, sizes, axes = np.linalg.svd(scaler.transform(x), full_matrices=False)
    total = np.linalg.norm(sizes) / np.sqrt(len(x))
    return left * sizes / total, scaler.transform(new) @ axes.T / total


def _every_setting(
    x: np.ndarray, new: np.ndarray, codes: np.ndarray
) -> Iterator[tuple[Setting, np.ndarray]]:
    logistic = LogisticRegression(max_iter=300, warm_start=True)
    for inverse_penalty in _INVERSE_PENALTIES:
        logistic.set_params(C=inverse_penalty).fit(x, codes)
        yield ("Logistic regression", inverse_penalty), logistic.predict_proba(new)
    for shrinkage in _SHRINKAGES:
        lda = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=shrinkage).fit(x, codes)
        yield ("Shrinkage LDA", shrinkage), lda.predict_proba(new)

    # PLS-DA is LDA on the scores of a PLS of the classes' indicators.
    counts = [count for count in _COMPONENTS if count < len(x) - codes.max() - 1]
    pls = PLSRegression(max(counts), scale=False, max_iter=100)
    pls.fit(x, np.eye(codes.max() + 1)[codes])
    scores = pls.transform(x)
    new_scores = pls.transform(new)
    for count in counts:
        lda = LinearDiscriminantAnalysis().fit(scores[:, :count], codes)
        yield ("PLS-DA", count), lda.predict_proba(new_scores[:, :count])
