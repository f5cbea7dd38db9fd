"""Fitting rival models alike: with their evidences, or in folds."""

import math
import warnings
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import xarray as xr

from bayes_stpca._errors import Failure, InputError
from bayes_stpca._runtime import Progress, generator
from bayes_stpca.data.observations import Observations
from bayes_stpca.diagnostics import held_out
from bayes_stpca.diagnostics.batch import run_fits
from bayes_stpca.inference import nuts
from bayes_stpca.inference.evidence import estimate_evidence
from bayes_stpca.inference.methods import Method
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.models.base import Model
from bayes_stpca.results.evidence import Evidence
from bayes_stpca.results.fit import Fit

_MANY_MODELS = 4  # Fewer would leave cores idle that their chains could fill.
_FEW_CELLS = 20_000  # Of the data. Beyond these, compiling is a small part of a fit.


@dataclass(frozen=True)
class Fitter:
    """One way of fitting, for many models."""

    method: Method
    settings: nuts.Settings
    progress: Progress

    def with_evidence(self, model: Model, observations: Observations) -> tuple[Fit, Evidence]:
        """A fit and its evidence, from one target."""
        model.check_fits(observations)
        fit = self.fit(model.resolve(observations), observations)
        rng = generator(self.settings.seed, "evidence")
        return fit, estimate_evidence(fit, "auto", rng, self.progress)

    def with_evidences(
        self, models: dict[Hashable, Model], observations: Observations
    ) -> dict[Hashable, tuple[Fit, Evidence] | Failure]:
        """Of each model. Many small fits run side by side, so one compiles as another samples."""
        fitter, keys, prefix = self, [*models], "{}: "
        is_even = len({type(model) for model in models.values()}) == 1
        if is_even and len(models) >= _MANY_MODELS and observations.data.size <= _FEW_CELLS:
            self.progress.stage("Fitting the models", len(models))
            fitter, prefix = replace(self, progress=Progress(False)), ""
            # The quickest runs alone, and then the slowest go first, so no core idles at the end.
            keys.sort(key=lambda key: models[key].n_components)
            keys[1:] = keys[:0:-1]
        outcomes = run_fits(
            lambda key: fitter.with_evidence(models[key], observations), keys, self.progress, prefix
        )
        return {key: outcomes[key] for key in models}

    def held_out_columns(
        self, models: dict[Hashable, Model], data: xr.DataArray, splits: list
    ) -> dict[str, object]:
        densities, reliable = np.full((len(models), len(data)), np.nan), [False] * len(models)

        @cache
        def tuned(fold: int) -> dict[Hashable, Model]:
            """Shared shapes must not have seen the samples that they are judged by."""
            return made_comparable(models, data[splits[fold][0]])[0]

        def fit_to(key: Hashable, fold: int) -> Fit:
            return self.fit(*tuned(fold)[key].prepare(data[splits[fold][0]]))

        def density(key: Hashable) -> tuple[np.ndarray, bool]:
            return held_out.held_out_density(partial(fit_to, key), data, splits)

        outcomes = run_fits(density, [*models], self.progress, "{}, in folds: ")
        for i, (key, outcome) in enumerate(outcomes.items()):
            if isinstance(outcome, Failure):
                warnings.warn(f"{key} has no held-out density. {outcome.message}", stacklevel=3)
            else:
                densities[i], reliable[i] = outcome
        totals = densities.sum(1)
        differences = densities - densities[np.nan_to_num(totals, nan=-np.inf).argmax()]
        errors = differences.std(1) * math.sqrt(len(data))
        return {"held_out": totals, "held_out_error": errors, "held_out_reliable": reliable}

    def fit(self, model: Model, observations: Observations) -> Fit:
        """Of a resolved model."""
        return self.method.fit(Posterior(model, observations), self.settings, self.progress)


def made_comparable(
    models: dict[Hashable, Model], data: xr.DataArray
) -> tuple[dict[Hashable, Model], dict[Hashable, str]]:
    """Let each model adjust its rivals in the same units, and note which were adjusted and how."""
    notes: dict[Hashable, str] = {}
    for rivals in by_units(models):
        observed = cache(partial(next(iter(rivals.values())).observe, data))
        for key in list(rivals):
            try:
                changed, note = rivals[key].comparable(rivals, observed())
            except InputError:  # Its own fit will fail too, and say why.
                continue
            rivals |= changed
            notes |= dict.fromkeys(changed, note)
        models = models | rivals
    return models, notes


def by_units(models: dict[Hashable, Model]) -> list[dict[Hashable, Model]]:
    """Sets of models that see the data alike."""
    sets: dict[Hashable, dict[Hashable, Model]] = {}
    for key, m in models.items():
        sets.setdefault((m.scale, m.transformation, m.knee, frozenset(m.adjust)), {})[key] = m
    return list(sets.values())
