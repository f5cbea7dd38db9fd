"""Sections 4.2 and 5.3 of Skinner's thesis: how well each method's features tell classes apart."""

import math
import time
import warnings
from collections.abc import Iterable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import BaseEstimator
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bayes_stpca import GsPPCA, InputError, SpStPCA, StPCA, laplace, sparsity_path
from bayes_stpca.data.columns import is_unlabelled
from bayes_stpca.data.faims import simulate_faims
from bayes_stpca.data.folds import Split, sample_groups
from bayes_stpca.data.preparation import prepare
from bayes_stpca.models import ppca
from bayes_stpca.studies.baselines import GENERAL_BASELINES, TRACE_BASELINES, baseline, converges
from bayes_stpca.studies.summaries import (
    ExperimentPlan,
    Panel,
    Summary,
    by,
    draw,
    mean_and_sd,
    tally,
    wide,
)

_MODELS = {"StPCA": StPCA, "gsPPCA": GsPPCA}
_LONGEST_AXIS = 1200  # SpStPCA decomposes a matrix of this side in every fold.
_DRAWS = 50
_CAUTION = (
    "**The classes may be confounded with measuring conditions**, such as the day, temperature or "
    "humidity, so an AUC here need not measure the difference that the labels name."
)


class Partition(NamedTuple):
    """The samples that features are learnt on, and the splits on which a classifier is tested."""

    learning: np.ndarray
    splits: list[Split]


def plan(full: bool, sets: Mapping[str, xr.DataArray]) -> ExperimentPlan:
    """Every method on every fold of the data sets given, or of simulated scans."""
    folds = 4 if full else 2
    k = 6 if full else 2
    transfers = 2 if full else 1
    notes = [
        f"Each method learns {k} features without seeing the test samples, and each group of "
        "replicates stays on one side. StPCA (Matérn kernel) and gsPPCA are fitted by Laplace, and "
        "SpStPCA by its MAP along a path of falling b. `wavelet` ranks coefficients by Wilcoxon's "
        "test. `peak_height` and `lorentzian` give one and four features a sensor, where the last "
        "dimension is `time`. Training sets are cut at random to the size of the smallest. With "
        "more than two classes, the AUC is the mean of each against the rest."
    ]
    if not sets:
        notes.append("**The data are simulated FAIMS scans, not measurements.**")
        scans = simulate_faims(64, (32, 12)) if full else simulate_faims(32, (12, 6))
        sets = {"simulated": scans}
    binned = {}
    for name, data in sets.items():
        if "label" not in data.coords:
            raise InputError(f"{name} has no labels: name their column with label= (--label).")
        if (has_no_label := is_unlabelled(data["label"])).any():
            data = data[~has_no_label]
            notes.append(f"{name} is used without its {has_no_label.sum()} unlabelled samples.")
        _require_classes(name, data, folds)
        if bins := _bins(data):
            data = prepare(data.drop_attrs(), bin=bins)
            notes += [f"{name} is binned by {size} along {dim}." for dim, size in bins.items()]
        binned[name] = data
    grid: dict[str, Iterable] = {
        "data": binned,
        "technique": [*_MODELS, "SpStPCA", *GENERAL_BASELINES, *TRACE_BASELINES],
        "split": [f"fold {i}" for i in range(folds)] + [f"transfer {i}" for i in range(transfers)],
    }
    return ExperimentPlan(partial(_classify, folds=folds, k=k), grid, 1, " ".join(notes), _summary)


def partitions(data: xr.DataArray, folds: int, seed: int) -> dict[str, Partition]:
    """The folds, and two transfers: from either half of the groups to the other."""
    labels = data["label"].values
    groups = sample_groups(data)
    rng = np.random.default_rng(seed)

    def divide(samples: np.ndarray, count: int) -> list[Split]:
        # Not `folds.split`, which evens out the groups: training sets are cut to the smallest
        # here, so that a model is compiled once, and it is the samples that must be even.
        divider = StratifiedGroupKFold(count, shuffle=True, random_state=seed)
        parts = list(divider.split(samples, labels[samples], groups[samples]))
        size = min(len(training) for training, _ in parts)
        return [
            Split(np.sort(rng.permutation(samples[training])[:size]), samples[test])
            for training, test in parts
        ]

    everything = np.arange(len(data))
    named = {}
    for number, fold in enumerate(divide(everything, folds)):
        named[f"fold {number}"] = Partition(fold.training, [fold])
    for number, halves in enumerate(divide(everything, 2)):
        named[f"transfer {number}"] = Partition(halves.training, divide(halves.test, 2))
    return named


def _require_classes(name: str, data: xr.DataArray, folds: int) -> None:
    counts = pd.Series(sample_groups(data)).groupby(data["label"].values).nunique()
    if len(counts) < 2 or counts.min() < 2 or counts.max() < max(folds, 4):
        raise InputError(
            f"{name} has too few independent samples to cross-validate ({counts.to_dict()} groups "
            "by class): it needs two or more classes of two groups each, and one of four."
        )


def _bins(data: xr.DataArray) -> dict[str, int]:
    return {
        str(dim): math.ceil(data.sizes[dim] / _LONGEST_AXIS)
        for dim in data.dims[1:]
        if data.sizes[dim] > _LONGEST_AXIS
        and list(data[dim].coords) == [dim]
        and data[dim].dtype.kind in "iuf"
    }


def _classify(
    seed: int, data: xr.DataArray, technique: str, split: str, folds: int, k: int
) -> dict[str, object]:
    if technique in TRACE_BASELINES and data.dims[-1] != "time":
        return {}
    learning, splits = partitions(data, folds, seed)[split]
    began = time.perf_counter()
    if technique == "SpStPCA":
        features, results = _sparse_scores(data, learning, k)
    else:
        scores, reliable = _scores(technique, data, learning, k, seed)
        features = {0: scores}
        results = {"reliable": reliable}
    results["seconds"] = time.perf_counter() - began
    labels = data["label"].values
    aucs = {step: _aucs(scores, labels, splits, seed) for step, scores in features.items()}
    return results | {"auc": xr.DataArray(pd.DataFrame(aucs), dims=("classifier", "step"))}


def _scores(
    technique: str, data: xr.DataArray, learning: np.ndarray, k: int, seed: int
) -> tuple[np.ndarray, bool]:
    """Every sample's features, and whether the fit that gave them is reliable."""
    if technique in _MODELS:
        fit = laplace(
            _MODELS[technique](k), data[learning], draws=_DRAWS, seed=seed, progress=False
        )
        return fit.transform(data).values, fit.reliable
    filled = data.fillna(0)  # A masked feature becomes a constant one.
    flat = filled.values.reshape(len(data), -1)
    pipeline = baseline(technique, k, filled, seed)
    reliable = converges(pipeline, flat[learning], data["label"].values[learning])
    return pipeline.transform(flat), reliable


def _sparse_scores(
    data: xr.DataArray, learning: np.ndarray, k: int
) -> tuple[dict[int, np.ndarray], dict[str, object]]:
    """Posterior mean scores given the MAP, at every other step of the path."""
    path = sparsity_path(SpStPCA(k), data[learning]).isel(l1_scale=slice(None, None, 2))
    centred = (data - data[learning].mean("sample")).fillna(0).values.reshape(len(data), -1)
    loadings = path["loadings"].fillna(0).values.reshape(path.sizes["l1_scale"], -1, k)
    scores = ppca.scores(centred, loadings.mT, path["noise_variance"].values)
    by_step = {
        "l1_scale": path["l1_scale"],
        "zero_share": path["zeros"] / int(path["loadings"][0].count()),
        "effective_components": path["effective_components"],
    }
    results = {name: xr.DataArray(x.values, dims="step") for name, x in by_step.items()}
    return dict(enumerate(scores)), {**results, "reliable": path["converged"].values.all()}


def _aucs(
    scores: np.ndarray, labels: np.ndarray, splits: list[Split], seed: int
) -> dict[str, float]:
    process = GaussianProcessClassifier(1.0 * RBF(math.sqrt(scores.shape[1])))
    classifiers = {
        "random forest": RandomForestClassifier(random_state=seed),
        "Gaussian process": make_pipeline(StandardScaler(), process),
    }
    with warnings.catch_warnings():
        # Where the classes are separable, the process's amplitude rightly runs to its bound.
        warnings.simplefilter("ignore", ConvergenceWarning)
        return {
            name: float(np.mean([_auc(classifier, scores, labels, *split) for split in splits]))
            for name, classifier in classifiers.items()
        }


def _auc(
    classifier: BaseEstimator,
    scores: np.ndarray,
    labels: np.ndarray,
    training: np.ndarray,
    test: np.ndarray,
) -> float:
    probabilities = classifier.fit(scores[training], labels[training]).predict_proba(scores[test])
    members = labels[test] == classifier.classes_[:, None]
    aucs = [
        roc_auc_score(is_member, probability)
        for is_member, probability in zip(members, probabilities.T, strict=True)
        if is_member.any() and not is_member.all()
    ]
    if not aucs:
        raise InputError("A test fold has only one class: the data have too few groups.")
    return float(np.mean(aucs))


def _summary(results: xr.Dataset) -> Summary:
    protocols = {
        "fold": "Cross-validation: AUC as mean ± sd over the folds.",
        "transfer": "Transfer: features are learnt on half of the groups, and the classifier is "
        "cross-validated in two folds within the other half.",
    }
    for i, name in enumerate(results["data"].values):
        of_set = results.isel(data=i)
        panels = []
        yield f"## {name}"
        for protocol, text in protocols.items():
            auc = of_set["auc"].sel(split=of_set["split"].str.startswith(protocol))
            if auc.isnull().all():
                continue
            groups = by(auc, "technique", "step", "classifier")
            yield f"{text} {_CAUTION}"
            yield _named(wide(mean_and_sd(groups, 3)))
            means = _named(wide(groups.mean())).rename_axis(
                "classes may be confounded with conditions"
            )
            panels.append(Panel(f"{name}, by {protocol}", "mean AUC", means, 0.5))
        if panels:
            yield f"auc_{i}", draw(panels, joined=False)
        if "zero_share" in of_set:
            yield (
                "SpStPCA's path, as medians over the splits. Every step is shown; the best of "
                "them, if picked from the tables above, flatters the method."
            )
            names = ("l1_scale", "zero_share", "effective_components")
            yield pd.DataFrame({name: by(of_set[name], "step").median() for name in names})
        yield tally(of_set, "technique").assign(seconds=by(of_set["seconds"], "technique").median())


def _named(table: pd.DataFrame) -> pd.DataFrame:
    names = [f"{name}, step {step}" if name == "SpStPCA" else name for name, step in table.index]
    return table.set_axis(pd.Index(names, name="technique"))
