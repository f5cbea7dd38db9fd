"""A fit applied to samples that it has not seen."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca._text import rounded
from bayes_stpca.assessment.effects.maps import located_terms
from bayes_stpca.assessment.validation import score
from bayes_stpca.data.labellings import level_names
from bayes_stpca.data.terms import is_interaction
from bayes_stpca.results.fit import Fit


class Predictions(NamedTuple):
    """A row for each new sample, and sentences on them all."""

    table: pd.DataFrame
    sentences: list[str]


def predict_samples(fit: Fit, new: xr.DataArray, effect: str | None = None) -> Predictions:
    """Each sample's class or number, its scores and its distances.

    `effect` is by default the first that the study asks about. If `new` has its true values, the
    sentences say how right the predictions were.
    """
    effect = effect or _first_predictable(fit)
    columns: dict[str, Any] = {}
    if effect is None:
        sentences = ["The fit has no effect to predict, so there are only scores and distances."]
    else:
        prediction = fit.predict(new, effect)
        columns = _prediction_columns(prediction)
        sentences = [_overview(effect, columns)]
        if "caution" in prediction.attrs:
            sentences.append(prediction.attrs["caution"])
        if validation := score(fit, new, effect, prediction):
            sentences += [*validation.sentences, *validation.notes]

    try:
        scores = fit.transform(new)
    except InputError as refusal:
        if effect is None:
            raise
        # A paired study's new subject has no offset yet. Only the predictor can do without.
        sentences.append(f"The samples have no scores, and were not checked for oddness. {refusal}")
        ids = pd.Index(prediction["sample"].values, name="sample")
        return Predictions(pd.DataFrame(columns, ids), list(dict.fromkeys(sentences)))
    distances = fit.outliers(new)
    columns |= {f"score_{i}": values for i, values in enumerate(scores.values.T)}
    columns |= {str(name): values.to_numpy() for name, values in distances.items()}
    if odd := int(distances["flagged"].sum()):
        sentences.append(
            f"Unlike the training samples, and so flagged as doubtful: {odd} of {len(distances)}."
        )
    return Predictions(pd.DataFrame(columns, distances.index), list(dict.fromkeys(sentences)))


def _first_predictable(fit: Fit) -> str | None:
    data = fit.observations.data
    names = (name for name in located_terms(fit) if name != fit.model.drift)
    return next((name for name in names if not is_interaction(data, name)), None)


def _prediction_columns(prediction: xr.Dataset) -> dict[str, Any]:
    if "probability" not in prediction:
        return {str(name): array.values for name, array in prediction.items()}
    levels = level_names(prediction["level"].values)
    probabilities = prediction["probability"].values
    by_level = zip(levels, probabilities.T, strict=True)
    return {
        "predicted": np.array(levels)[probabilities.argmax(1)],
        **{f"probability_{level}": values for level, values in by_level},
    }


def _overview(effect: str, columns: dict[str, Any]) -> str:
    if "predicted" not in columns:
        means = columns["mean"]
        return f"Predicted {effect}: from {rounded(means.min())} to {rounded(means.max())}."
    counts = pd.Series(columns["predicted"]).value_counts().items()
    return f"Predicted {effect}: {', '.join(f'{level} × {count}' for level, count in counts)}."
