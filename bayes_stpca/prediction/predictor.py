"""The averaged predictor for labelled arrays, with their gaps, masks and adjustments."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from bayes_stpca._text import listed
from bayes_stpca.data.design import Design
from bayes_stpca.data.features import Features
from bayes_stpca.data.labellings import level_names
from bayes_stpca.prediction.average import Average
from bayes_stpca.prediction.classes import Classes
from bayes_stpca.prediction.filters import Filters
from bayes_stpca.prediction.gaps import Filler
from bayes_stpca.prediction.numbers import NumberBlend, Numbers
from bayes_stpca.prediction.outcome import PredictedColumn
from bayes_stpca.prediction.views import Inputs

_CELLS_AT_ONCE = 2**23


@dataclass(frozen=True, eq=False)
class AveragedPredictor:
    """What `Fit.predict`, `validate` and the scikit-learn estimators all use."""

    outcome: PredictedColumn
    features: Features
    design: Design
    filler: Filler
    average: Average

    @classmethod
    def of(
        cls,
        data: xr.DataArray,
        name: str,
        scores: np.ndarray,
        rng: np.random.Generator,
        *,
        adjust: tuple[str, ...] = (),
        features: Features | None = None,
        filters: Filters | None = None,
    ) -> "AveragedPredictor":
        """Learn the column `name` of N labelled samples, given their (N, k) scores under a model.

        `features` and their `filters` are by default the data's own. A censored cell counts as its
        limit, which it holds.
        """
        outcome = PredictedColumn.of(data, name)
        features = features or Features.of(data)
        filters = filters or Filters(features.sites)
        values = features.flatten(data.values)
        if len(outcome.known) < len(data):
            values = values[outcome.known]
        filler = Filler.of(values, features.sites)
        # The design reads only the samples' columns, so it need not keep the data alive.
        columns_only = data.isel({dim: slice(0) for dim in features.dims}).copy()
        design = Design(columns_only[outcome.known], True, adjust)
        question = Numbers(outcome.values) if outcome.levels is None else Classes(outcome.values)
        design.require_part_outside(outcome.header, question.design)

        training = Inputs(filler.filled(values), scores[outcome.known], design.columns[:, 1:])
        average = Average.of(training, filters, question, outcome.groups, rng)
        return cls(outcome, features, design, filler, average)

    def predict(self, new: xr.DataArray, scores: np.ndarray) -> xr.Dataset:
        """For m samples on the training data's features, with their (m, k) scores."""
        values = self.features.flatten(new.values)
        samples = Inputs(values, scores, self.design.columns_of(new)[:, 1:])
        rows = self._rows(samples)
        blend = self.average.blend
        if isinstance(blend, NumberBlend):
            summary = blend.summary(rows)
            prediction = xr.Dataset({key: ("sample", column) for key, column in summary.items()})
        else:
            probability = {"probability": (("sample", "level"), rows)}
            prediction = xr.Dataset(probability, {"level": self.outcome.levels})
        weights = self.average.view_weights
        prediction.attrs = {"views": list(weights), "view_weights": list(weights.values())}
        if self.caution:
            prediction.attrs["caution"] = self.caution
        return prediction

    @property
    def caution(self) -> str:
        """Why the stated doubt could not be checked against held-out groups; empty if it could."""
        outcome = self.outcome
        if not self.average.is_tested:
            return (
                f"Training has too few groups to hold any out, so these predictions of "
                f"{outcome.header} are untested: add groups."
            )
        if outcome.levels is None or (outcome.groups_by_level() > 1).all():
            return ""
        lone = level_names(outcome.levels[outcome.groups_by_level() == 1])
        return (
            f"Training has only one group of {listed(lone)}, so the probabilities of "
            f"{'that class' if len(lone) == 1 else 'those classes'} are untested: add groups."
        )

    def _rows(self, samples: Inputs) -> np.ndarray:
        """The average's rows. That of a sample with gaps is the mean over its completions."""
        values, scores, adjusted = samples
        rows: dict[int, np.ndarray] = {}
        has_gaps = np.isnan(values[:, self.filler.sd > 0]).any(1)
        for i in np.flatnonzero(has_gaps).tolist():
            versions = self.filler.completions(values[i])
            repeated = np.full(len(versions), i)
            completed = Inputs(versions, scores[repeated], adjusted[repeated])
            rows[i] = self.average.predict(completed).mean(0)
        whole = np.flatnonzero(~has_gaps)
        at_once = max(_CELLS_AT_ONCE // max(values.shape[1], 4096), 1)
        for start in range(0, len(whole), at_once):
            at = whole[start : start + at_once]
            part = Inputs(self.filler.filled(values[at]), scores[at], adjusted[at])
            rows.update(zip(at, self.average.predict(part), strict=True))
        return np.array([rows[i] for i in range(len(values))])
