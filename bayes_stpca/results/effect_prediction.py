"""The averaged predictor of one of a fit's effects, with the fit's own scores as a view."""

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.columns import column_name
from bayes_stpca.models.base import Model
from bayes_stpca.prediction.adjustments import lasting_adjustments
from bayes_stpca.prediction.predictor import AveragedPredictor
from bayes_stpca.results import layout
from bayes_stpca.results.prediction import Predictor

SCORE_DRAWS = 100  # The scores are averaged over about so many.


class EffectPredictor:
    """Learns an effect from a fit's training samples once, and then predicts any new ones."""

    def __init__(self, scorer: Predictor, name: str, rng: np.random.Generator) -> None:
        self._scorer = scorer
        self._training = scorer.observations.data
        self._adjust = lasting_adjustments(self._training, scorer.model.adjust)
        self._average = AveragedPredictor.of(
            self._training,
            name,
            self._scores(self._training),
            rng,
            adjust=self._adjust,
            features=scorer.observations.features,
        )

    def predict(self, new: xr.DataArray) -> xr.Dataset:
        """For samples that are laid out as the training data are."""
        prediction = self._average.predict(new, self._scores(new))
        taken = set(prediction.variables)
        coords = layout.sample_coordinates(new)
        return prediction.assign_coords({key: c for key, c in coords.items() if key not in taken})

    def _scores(self, data: xr.DataArray) -> np.ndarray:
        """(m, k) as `transform` gives them, which reads no effect, not even in training."""
        for name in set(self._scorer.model.adjust) - set(self._adjust):
            # Every sample gets the same group's offset, which is then no adjustment.
            first = self._training[name].values[:1]
            data = data.assign_coords({name: ("sample", first.repeat(len(data)))})
        return self._scorer.mean_scores(data)


def predictable_effect(model: Model, training: xr.DataArray, header: str) -> str:
    """The name of the coordinate that a user asks to have predicted."""
    name = column_name(training, header) if isinstance(header, str) else None
    effects = {column_name(training, effect) or effect for effect in model.effects}
    if name is not None and name in effects:
        return name
    if header in model.effects:
        raise InputError(f"{header} is an interaction, which is not predicted: name one part.")
    if model.drift is not None and model.drift in (header, name):
        raise InputError(f"{header} is the drift, which is not predicted: name one of the effects.")
    known = "it has none"
    if model.effects:
        known = f"its effects are {', '.join(map(repr, model.effects))}"
    raise InputError(
        f"The fit has no effect {header!r} ({known}): refit with that coordinate in effects."
    )
