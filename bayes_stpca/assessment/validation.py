"""How well a class or a number is predicted in samples that the predictor never saw."""

from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from bayes_stpca._arrays import Data
from bayes_stpca._errors import require_count
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import generator, numerics, parallel_map
from bayes_stpca.assessment.validation_folds import outer_splits
from bayes_stpca.assessment.validation_sentences import sentences_of, some_of, unlabelled_note
from bayes_stpca.data.columns import (
    column_name,
    find_column,
    header_of,
    is_unlabelled,
)
from bayes_stpca.data.features import Features, labelled
from bayes_stpca.data.folds import GROUP, has_groups, sample_groups
from bayes_stpca.data.labellings import level_names
from bayes_stpca.models.base import Model
from bayes_stpca.prediction.filters import Filters
from bayes_stpca.prediction.metrics import class_metrics, number_metrics
from bayes_stpca.prediction.outcome import PredictedColumn
from bayes_stpca.results.fit import Fit
from bayes_stpca.selection.quick_predictor import QuickPredictor, model_for_scores

FOLDS = 5
_MOST_CELLS_IN_PARALLEL = 2**23  # Each fold of larger data takes too much memory to have company.


@dataclass(frozen=True, eq=False, repr=False)
class Validation:
    """Predictions of samples that played no part in making them, and how good they were.

    Attributes
    ----------
    name
        What was predicted.
    predictions
        A row for each scored sample, by its id: its `group` if there are groups, its `fold`, the
        `truth`, and what was `predicted`. Then a `probability_<class>` for each class, or a
        number's 90% interval from `low` to `high`.
    metrics
        A `value` with its 90% interval from `low` to `high`, which resamples whole groups. The rows
        are `accuracy`, `balanced_accuracy`, `auc` (the mean of each class against the rest),
        `log_loss` and a `recall[<class>]` for each class; or `rmse`, `r2` and `coverage`.
    confusion
        The samples counted by their true class (rows) and their predicted one; None for a number.
    view_weights
        The weight of each view of the data, as a mean over the folds, heaviest first.
    notes
        A sentence for each thing that could not be measured as asked.

    Examples
    --------
    >>> import bayes_stpca as bs
    >>> validation = bs.validate(bs.datasets.simulated_scans(), "label", progress=False)
    >>> list(validation.metrics.columns)
    ['value', 'low', 'high']
    """

    name: str
    predictions: pd.DataFrame
    metrics: pd.DataFrame
    confusion: pd.DataFrame | None
    view_weights: pd.Series
    notes: list[str]

    @property
    def sentences(self) -> list[str]:
        """The findings in plain words. The notes are not among them."""
        return sentences_of(self.name, self.predictions, self.metrics, self.view_weights)

    def __str__(self) -> str:
        return "\n".join([*self.sentences, *(f"Note: {note}" for note in self.notes)])

    __repr__ = __str__


def validate(
    data: Data,
    name: str,
    *,
    model: Model | None = None,
    folds: int | None = None,
    seed: int = 0,
    progress: bool | Progress = True,
) -> Validation:
    """Cross-validate the predictor that `Fit.predict` uses, in folds of whole groups.

    Everything that the predictor estimates or chooses is done anew within each fold. Samples with
    no value of `name` are left out.

    Parameters
    ----------
    data
        Samples as for `nuts`, with the coordinate `name`, and `group` if some are repeats.
    name
        The class or the number to predict.
    model
        Quick fits of it give the view of the scores, and its `adjust` is applied to every view.
        By default it is `StPCA(5)`: plain for a number, and robust and transformed for a class.
    folds
        Five by default, and never more than there are groups.
    seed
        The same seed gives the same folds and intervals.
    progress
        Whether to show progress on standard error.

    Returns
    -------
    A `Validation`.

    Raises
    ------
    InputError
        If nothing can be measured, as when `name` is constant or no class has two groups; or if
        the data are too large for a fit.

    Examples
    --------
    >>> import bayes_stpca as bs
    >>> validation = bs.validate(bs.datasets.simulated_scans(), "label", progress=False)
    >>> bool(validation.metrics.loc["auc", "value"] > 0.8)
    True
    """
    wanted = FOLDS if folds is None else require_count("folds", folds, minimum=2)
    rng = generator(seed, "validation")
    data = labelled(data)
    outcome = PredictedColumn.of(data, name)
    model = model_for_scores(model, data, outcome.name)
    splits, notes = outer_splits(data, outcome, model.adjust, wanted, rng)
    features = Features.of(data)
    filters = Filters(features.sites)

    def in_fold(fold: int) -> xr.Dataset:
        training, test = splits[fold]
        inner = generator(seed, "inner folds", fold)
        predictor = QuickPredictor.of(model, data[training], outcome.name, inner, features, filters)
        coords = {"position": ("sample", test), "fold": ("sample", np.full(len(test), fold))}
        return predictor.predict(data[test]).assign_coords(coords)

    shown = nullcontext(progress) if isinstance(progress, Progress) else Progress(progress)
    each = parallel_map if data.size <= _MOST_CELLS_IN_PARALLEL else map
    by_fold = []
    with numerics(), shown as bar:
        bar.stage(f"Predicting held-out samples' {outcome.header}", len(splits))
        for prediction in each(in_fold, range(len(splits))):
            by_fold.append(prediction)
            bar.advance()
        weights = pd.concat(map(_view_weights, by_fold), axis=1).fillna(0).mean(axis=1)
        # A class that a fold's training lacks has no probability there.
        whole = xr.concat(by_fold, "sample", join="outer", fill_value=0.0).sortby("position")
        scored = data[outcome.name][whole["position"].values]
        groups = outcome.groups[np.searchsorted(outcome.known, whole["position"].values)]
        return _scored(scored, whole, groups, weights, notes, rng)


def score(fit: Fit, new: Data, name: str, prediction: xr.Dataset) -> Validation | None:
    """How right `prediction = fit.predict(new, name)` was; None if `new` has no true values."""
    training = fit.observations.data
    trained = find_column(training, name)
    matched = fit.matched(new)
    column = column_name(matched, str(trained.name)) or column_name(matched, header_of(trained))
    if column is None:
        return None
    truth = matched[column].assign_attrs(header=header_of(trained))
    if "level" in prediction.dims:
        is_scored = ~is_unlabelled(truth)
    else:
        truth = truth.copy(data=pd.to_numeric(truth.values, errors="coerce").astype(float))
        is_scored = np.isfinite(truth.values)
    if not is_scored.any():
        return None

    notes = [prediction.attrs["caution"]] if "caution" in prediction.attrs else []
    if not is_scored.all():
        notes.append(unlabelled_note(header_of(trained), int((~is_scored).sum())))
    if has_groups(training) and has_groups(matched):
        known = set(level_names(training[GROUP].values[~is_unlabelled(training[GROUP])]))
        if shared := known & set(level_names(matched[GROUP].values[is_scored])):
            notes.append(
                f"Training also had {some_of(sorted(shared))} among its groups. If those are the "
                "same subjects, these figures flatter what a new subject would get."
            )
    prediction = prediction.reset_coords(drop=True)
    if "level" in prediction.dims:
        levels = prediction["level"].values
        strangers = sorted(
            set(_class_names(truth.values[is_scored], levels)) - {*level_names(levels)}
        )
        if strangers:
            notes.append(
                f"Training had no sample of {some_of(strangers)}, so those could only be predicted "
                "wrongly, and count so."
            )
    rng = generator(0, "validation")
    weights = _view_weights(prediction)
    groups = np.arange(len(truth)) if truth.name == GROUP else sample_groups(matched)
    prediction = prediction.isel(sample=is_scored)
    return _scored(truth[is_scored], prediction, groups[is_scored], weights, notes, rng)


def _scored(
    truth: xr.DataArray,
    prediction: xr.Dataset,
    groups: np.ndarray,
    view_weights: pd.Series,
    notes: list[str],
    rng: np.random.Generator,
) -> Validation:
    """From a column of true values, with the samples' other columns, and their predictions."""
    table = pd.DataFrame(index=pd.Index(truth["sample"].values, name="sample"))
    if has_groups(truth):
        table[GROUP] = truth[GROUP].values
    if "fold" in prediction.coords:
        table["fold"] = prediction["fold"].values
    confusion = None
    if "level" in prediction.dims:
        levels = prediction["level"].values
        names = level_names(levels)
        probability = prediction["probability"].values
        table["truth"] = _class_names(truth.values, levels)
        table["predicted"] = np.array(names)[probability.argmax(1)]
        by_class = pd.DataFrame(probability, table.index, names).add_prefix("probability_")
        names += sorted(set(table["truth"]) - set(names))
        probability = np.pad(probability, ((0, 0), (0, len(names) - len(levels))))
        codes = pd.Index(names).get_indexer(table["truth"])
        metrics = class_metrics(codes, probability, names, groups, rng)
        counts = np.zeros((len(names), len(names)), dtype=int)
        np.add.at(counts, (codes, probability.argmax(1)), 1)
        confusion = pd.DataFrame(counts, names, names).rename_axis(
            index="truth", columns="predicted"
        )
        table = pd.concat([table, by_class], axis=1)
    else:
        values = truth.values.astype(float)
        mean, low, high = (prediction[key].values for key in ("mean", "low", "high"))
        table = table.assign(truth=values, predicted=mean, low=low, high=high)
        metrics = number_metrics(values, mean, (low <= values) & (values <= high), groups, rng)
    view_weights = view_weights.sort_values(ascending=False).rename("weight").rename_axis("view")
    return Validation(header_of(truth), table, metrics, confusion, view_weights, notes)


def _class_names(values: np.ndarray, levels: np.ndarray) -> list[str]:
    """The values as the levels are written, so that 1.0 is the class 1."""
    known = dict(zip(levels.tolist(), level_names(levels), strict=True))
    pairs = zip(values.tolist(), level_names(values), strict=True)
    return [known.get(value, name) for value, name in pairs]


def _view_weights(prediction: xr.Dataset) -> pd.Series:
    return pd.Series(prediction.attrs["view_weights"], prediction.attrs["views"])
