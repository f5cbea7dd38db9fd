"""Cross-validated accuracy of gsHDDA beside PCA + LDA: `python benchmarks/classifier.py FILE`.

FILE needs a `label` for each sample. Samples that share a `group` stay in one fold.
"""

import argparse

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline

from bayes_stpca.data.read import read
from bayes_stpca.estimators import GsHDDA

FOLDS = 5


def accuracy(
    classifier: BaseEstimator, x: np.ndarray, labels: np.ndarray, groups: np.ndarray, seed: int
) -> float:
    folds = StratifiedGroupKFold(FOLDS, shuffle=True, random_state=seed)
    return np.mean(cross_val_predict(classifier, x, labels, groups=groups, cv=folds) == labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--components", type=int, nargs="+", default=[2, 5, 10])
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()

    data = read(options.file)
    if "label" not in data.coords:
        parser.error(f"{options.file} gives its samples no label.")
    x = data.values.reshape(len(data), -1)
    x = x[:, ~np.isnan(x).all(axis=0)]
    labels = np.asarray(data["label"], dtype=str)
    groups = np.asarray(data.coords.get("group", np.arange(len(x))), dtype=str)

    largest = np.unique(labels, return_counts=True)[1].max() / len(x)
    print(f"{len(x)} samples, {x.shape[1]} features; the largest class is {largest:.0%}.")
    print(f"{FOLDS}-fold accuracy in %: mean ± sd over {options.repeats} splits of these samples.")
    print(f"{'components':>10}{'gsHDDA':>14}{'PCA + LDA':>14}")
    for k in options.components:
        baseline = make_pipeline(PCA(k, svd_solver="full"), LinearDiscriminantAnalysis())
        row = f"{k:>10}"
        for classifier in (GsHDDA(k, calibrated=False), baseline):
            scores = [accuracy(classifier, x, labels, groups, s) for s in range(options.repeats)]
            row += f"{100 * np.mean(scores):>8.1f} ±{100 * np.std(scores):>4.1f}"
        print(row, flush=True)


if __name__ == "__main__":
    main()
