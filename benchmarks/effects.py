"""How well effects are predicted beside tuned peers, and whether any is found in noise.

python -m benchmarks.effects classes olive.npz
python -m benchmarks.effects numbers chemotools/datasets/data
python -m benchmarks.effects peak nmr.npz
python -m benchmarks.effects random nmr.npz
python -m benchmarks.effects calibration
python -m benchmarks.effects size
python -m benchmarks.effects null wine.npz --bin 10
"""

import argparse
import math
import resource
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss

import bayes_stpca as bs
from bayes_stpca._runtime import numerics
from bayes_stpca.assessment.validation import Validation, validate
from bayes_stpca.data.folds import sample_groups
from bayes_stpca.estimators import AveragedClassifier, AveragedRegressor
from benchmarks.tuned_predictors import tuned_classifiers, tuned_regressions


def classes(data: xr.DataArray, options: argparse.Namespace) -> None:
    """Accuracy and log loss in the same folds of whole groups, with every choice inside them."""
    validation = _timed(data, "label", options)
    print(validation)
    x = _flat(data)
    labels = data["label"].values
    levels = np.unique(labels)
    groups = sample_groups(data)
    probabilities = defaultdict(lambda: np.empty((len(data), len(levels))))
    probabilities["Ours"] = validation.predictions.filter(like="probability_").to_numpy()
    for is_test in _folds(validation):
        training = ~is_test
        by_peer = tuned_classifiers(x[training], labels[training], groups[training], x[is_test])
        for name, probability in by_peer.items():
            probabilities[name][is_test] = probability
    for name, probability in probabilities.items():
        accuracy = np.mean(levels[probability.argmax(1)] == labels)
        print(f"{name}: accuracy {accuracy:.1%}, log loss {log_loss(labels, probability):.3f}")


def numbers(options: argparse.Namespace) -> None:
    """Glucose from the 21 calibration spectra of `chemotools`."""
    spectra = pd.read_csv(options.file / "train_spectra.csv").rename(columns=float).loc[:, 950:1550]
    glucose = pd.read_csv(options.file / "train_hplc.csv")["glucose"].to_numpy()
    x = spectra.to_numpy()
    coords = {"wavenumber": spectra.columns.to_numpy(), "glucose": ("sample", glucose)}
    validation = _timed(xr.DataArray(x, coords, ("sample", "wavenumber")), "glucose", options)
    print(validation)
    guesses = defaultdict(lambda: np.empty(len(x)))
    guesses["Ours"] = validation.predictions["predicted"].to_numpy()
    for is_test in _folds(validation):
        by_peer = tuned_regressions(x[~is_test], glucose[~is_test], x[is_test])
        for name, guess in by_peer.items():
            guesses[name][is_test] = guess
    for name, guess in guesses.items():
        print(f"{name}: error {np.sqrt(np.mean((guess - glucose) ** 2)):.3f} g/L")


def peak(data: xr.DataArray, options: argparse.Namespace) -> None:
    """Random labels of a trace, and one peak 3 steps wide and 2.5 sds high at a random place."""
    steps = np.arange(data.shape[1])
    accuracies = []
    for seed in range(options.replicates):
        rng = np.random.default_rng(seed)
        relabelled = _traded(data, rng)
        place = rng.integers(10, len(steps) - 10)
        shape = 2.5 * data.values[:, place].std() * np.exp(-(((steps - place) / 3) ** 2) / 2)
        is_case = relabelled["label"].values == data["label"].values[0]
        planted = relabelled.copy(data=data.values + np.outer(is_case, shape))
        metrics = validate(planted, "label", progress=False).metrics["value"]
        accuracies.append(metrics["accuracy"])
        print(f"At {place}: {metrics['accuracy']:.0%}, {metrics['log_loss']:.2f}", flush=True)
    print(f"Mean accuracy {np.mean(accuracies):.1%}; the least {min(accuracies):.0%}")


def random(data: xr.DataArray, options: argparse.Namespace) -> None:
    """Labels that whole groups have traded, which nothing should predict."""
    rows = []
    for seed in range(options.replicates):
        relabelled = _traded(data, np.random.default_rng(seed))
        shares = relabelled["label"].to_series().value_counts(normalize=True)
        metrics = validate(relabelled, "label", progress=False).metrics
        auc, loss = metrics.loc[["auc", "log_loss"], "value"]
        rows.append([auc, loss, -shares @ np.log(shares), metrics.loc["auc", "low"] > 0.5])
    print(pd.DataFrame(rows, columns=["AUC", "log loss", "of guessing", "AUC's low > 0.5"]).mean())


def calibration(options: argparse.Namespace) -> None:
    """Whether probabilities come true, and intervals cover, in simulated studies of 40 samples."""
    for repeats, batch_sd in [(1, 0.0), (4, 0.0), (1, 0.7)]:
        stated = []
        is_right = []
        is_covered = []
        for seed in range(options.replicates):
            data = _simulated(np.random.default_rng(seed), repeats, batch_sd)
            training = data[:40]
            new = data[40:]
            classifier = AveragedClassifier().fit(training, training["label"].values)
            probability = classifier.predict_proba(new)
            stated += list(probability.max(1))
            is_right += list(classifier.classes_[probability.argmax(1)] == new["label"].values)
            regressor = AveragedRegressor().fit(training, training["dose"].values)
            low, high = regressor.predict_interval(new).T
            is_covered += list((low <= new["dose"].values) & (new["dose"].values <= high))
        print(
            f"{repeats} samples a subject, batch sd {batch_sd}: coverage {np.mean(is_covered):.3f}"
        )
        table = pd.DataFrame({"stated": stated, "came true": is_right})
        bins = pd.cut(table["stated"], [0.65, 0.75, 0.85, 0.95, 1])
        print(table.groupby(bins, observed=True).agg(["mean", "size"]).round(3), flush=True)


def size(options: argparse.Namespace) -> None:
    """Time and memory for `--samples` of a trace, or with `--scan` of whole FAIMS scans."""
    shape = (2, 51, 512) if options.scan else (2000,)
    rng = np.random.default_rng(0)
    values = rng.normal(size=(options.samples, *shape))
    values += rng.normal(size=(options.samples, *[1] * len(shape))) * np.sin(np.arange(shape[-1]))
    is_case = np.arange(options.samples) % 2 == 0
    values[is_case, ..., 100:104] += 1
    data = xr.DataArray(values, dims=("sample", "polarity", "field", "voltage")[: values.ndim])
    if options.scan:
        data = data.assign_coords(polarity=["positive", "negative"])
    print(_timed(data.assign_coords(label=("sample", is_case)), "label", options))
    print(f"Peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB")


def null(data: xr.DataArray, options: argparse.Namespace) -> None:
    """The Bayes factor of the true labels, and of labels that whole groups have traded."""
    has_repeats = len(np.unique(sample_groups(data))) < len(data)
    effects = ["label", "group"] if has_repeats else ["label"]
    model = bs.choose_model(data, effects=effects, progress=False).model
    logs = []
    for i in range(options.replicates + 1):
        relabelled = _traded(data, np.random.default_rng(i)) if i else data
        fit = bs.laplace(model, relabelled, draws=400, progress=False)
        logs.append(bs.compare_effects(fit, progress=False).loc["label", "log_bayes_factor"])
        print(f"{i}: {logs[-1]:.1f}", flush=True)
    passed = np.sum(np.array(logs[1:]) >= math.log(10))
    print(f"True labels: {logs[0]:.1f} nats. {passed} of {len(logs) - 1} others reach 10.")


def _timed(data: xr.DataArray, name: str, options: argparse.Namespace) -> Validation:
    model = bs.choose_model(data, progress=False).model if options.choose else None
    start = time.process_time()
    validation = validate(
        data, name, model=model, folds=options.folds, seed=options.seed, progress=False
    )
    print(f"Validation took {time.process_time() - start:.1f} CPU seconds.")
    return validation


def _folds(validation: Validation) -> Iterator[np.ndarray]:
    fold = validation.predictions["fold"].to_numpy()
    return (fold == number for number in np.unique(fold))


def _flat(data: xr.DataArray) -> np.ndarray:
    return data.values.reshape(len(data), -1).astype(float)


def _traded(data: xr.DataArray, rng: np.random.Generator) -> xr.DataArray:
    groups = sample_groups(data)
    labels = data["label"].values[np.unique(groups, return_index=True)[1]]
    return data.assign_coords(label=("sample", rng.permutation(labels)[groups]))


def _simulated(rng: np.random.Generator, repeats: int, batch_sd: float) -> xr.DataArray:
    """200 traces in batches of ten. A class and a dose each shift three broad peaks."""
    time_axis = np.linspace(0, 10, 60)
    loadings = np.exp(-((time_axis - rng.uniform(1, 9, (3, 1))) ** 2) / 4) * [[3], [2], [1]]
    group = np.arange(200) // repeats
    batch = np.arange(200) // 10
    is_case = group % 2 == 0
    dose = rng.normal(size=200)[group]
    scores = 0.9 * rng.normal(size=(200, 3))[group] + 0.45 * rng.normal(size=(200, 3))
    scores += np.outer(is_case, rng.normal(size=3)) + np.outer(dose, rng.normal(size=3))
    scores += batch_sd * rng.normal(size=(20, 3))[batch]
    columns = {"label": np.where(is_case, "case", "control"), "dose": dose, "group": group}
    if batch_sd:
        columns["batch"] = batch
    coords = {name: ("sample", column) for name, column in columns.items()} | {"time": time_axis}
    values = scores @ loadings + 0.3 * rng.normal(size=(200, 60))
    return xr.DataArray(values, coords, ("sample", "time"))


def main() -> None:
    """Run one of the measurements."""
    on_a_file = {step.__name__: step for step in (classes, peak, random, null)}
    others = {step.__name__: step for step in (numbers, calibration, size)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("step", choices=[*on_a_file, *others])
    parser.add_argument("file", type=Path, nargs="?")
    parser.add_argument("--bin", type=int)
    parser.add_argument("--choose", action="store_true", help="choose the model as analyse does")
    parser.add_argument("--replicates", type=int, default=20)
    parser.add_argument("--folds", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--samples", type=int, default=1500)
    parser.add_argument("--scan", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)  # Of the peers' weakest penalties.
    with numerics():
        if options.step in others:
            others[options.step](options)
        else:
            on_a_file[options.step](bs.read(options.file, bin=options.bin), options)


if __name__ == "__main__":
    main()
