"""The averaged predictor where there is no posterior, and a quick fit gives the scores."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.columns import find_column, holds_numbers
from bayes_stpca.data.features import Features
from bayes_stpca.data.observations import MIN_SAMPLES
from bayes_stpca.inference.memory import MAX_BYTES
from bayes_stpca.models.base import MAX_SAMPLES, MAX_SMALLER_SIDE, Model, require_model
from bayes_stpca.models.stpca.model import StPCA
from bayes_stpca.prediction.adjustments import lasting_adjustments
from bayes_stpca.prediction.filters import Filters
from bayes_stpca.prediction.predictor import AveragedPredictor
from bayes_stpca.selection.choice.quick import QuickFit

_COMPONENTS = 5
_COPIES = 16  # Of the data, that are held at once at most.


@dataclass(frozen=True, eq=False)
class QuickPredictor:
    """What `validate` fits in each fold, and what the scikit-learn estimators hold."""

    quick_fit: QuickFit | None  # None if the samples are too few for any component.
    average: AveragedPredictor

    @classmethod
    def of(
        cls,
        model: Model,
        data: xr.DataArray,
        name: str,
        rng: np.random.Generator,
        features: Features | None = None,
        filters: Filters | None = None,
    ) -> "QuickPredictor":
        """Learn the column `name` of labelled samples, with a model from `model_for_scores`."""
        # A fold may have only one level of what is adjusted for.
        adjust = tuple(key for key in model.adjust if len(np.unique(find_column(data, key))) > 1)
        quick_fit = None
        if len(data) >= MIN_SAMPLES and model.n_components:
            quick_fit = QuickFit.of(model._replace(adjust=adjust), data)
        scores = _scores(quick_fit, data)
        average = AveragedPredictor.of(
            data, name, scores, rng, adjust=adjust, features=features, filters=filters
        )
        return cls(quick_fit, average)

    def predict(self, new: xr.DataArray) -> xr.Dataset:
        """As `Fit.predict`, for samples on the training data's features."""
        return self.average.predict(new, _scores(self.quick_fit, new))


def _scores(quick_fit: QuickFit | None, data: xr.DataArray) -> np.ndarray:
    return np.zeros((len(data), 0)) if quick_fit is None else quick_fit.scores(data)


def model_for_scores(model: Model | None, data: xr.DataArray, name: str) -> Model:
    """The user's model, less any adjustment for the groups; or else a default for `name`.

    Data that are too large for the predictor are refused here, before any work is done.
    """
    features = Features.of(data)
    d = int(features.active.sum())
    if len(data) > MAX_SAMPLES or min(len(data), d) > MAX_SMALLER_SIDE:
        raise InputError(
            f"{len(data):,} samples of {d:,} features are past the limit of {MAX_SAMPLES:,} "
            f"samples, or {MAX_SMALLER_SIDE:,} if there are more features than that: use a subset "
            "of the samples, or bin the features."
        )
    if _COPIES * data.nbytes > MAX_BYTES:
        raise InputError(
            f"Predicting from {data.size:,} cells would need more than the limit of "
            f"{MAX_BYTES // 2**30} GB: bin or crop the data, or use fewer samples."
        )
    if model is not None:
        adjust = lasting_adjustments(data, require_model(model).adjust)
        return model._replace(adjust=adjust)
    if holds_numbers(find_column(data, name)):
        return StPCA(_COMPONENTS)  # An amount mostly adds to a signal on the scale of measurement.
    has_gaps = np.isnan(features.flatten(data.values)).any()
    categorical = [dim for dim in features.dims if not features.location_names(dim)]
    has_axis = bool(np.ptp(features.sites.points, axis=0).any())
    return StPCA(
        _COMPONENTS,
        transformation="asinh",
        scale="noise",
        robust=len(data) <= MAX_SMALLER_SIDE,
        smooth_noise=has_axis and not has_gaps,  # With it, a model takes only so many gaps.
        by=categorical[0] if categorical and has_axis else None,
    )
