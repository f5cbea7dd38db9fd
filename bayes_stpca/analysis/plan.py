"""All that is decided before a study is fitted: its design, its model and its method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import xarray as xr

from bayes_stpca._arrays import Data
from bayes_stpca._errors import InputError, require_choice, require_count
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import numerics
from bayes_stpca.analysis.design import StudyDesign, study_design
from bayes_stpca.analysis.effects.provisional import provisional_findings
from bayes_stpca.analysis.privacy import with_columns
from bayes_stpca.data.column_notes import column_notes
from bayes_stpca.data.observations import Observations
from bayes_stpca.data.terms import used_columns
from bayes_stpca.inference.methods import COMPARING, quicker_sampler
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.inference.sampling.sampler import Settings
from bayes_stpca.models.base import Model, require_model
from bayes_stpca.models.stpca.model import StPCA
from bayes_stpca.results.fit import Fit
from bayes_stpca.selection.choice.choose import Choice, choose_model

AUTO = "auto"


@dataclass(frozen=True, eq=False)
class Plan:
    """A study that is ready to be fitted."""

    design: StudyDesign
    notes: tuple[str, ...]  # On what was decided for the user.
    choice: Choice | None  # None if the model was given.
    posterior: Posterior  # Of the labelled samples, with only the columns that may be saved.
    method: str
    settings: Settings

    @property
    def labelled(self) -> xr.DataArray:
        """The samples that train the model, with all their columns."""
        return self.design.data[self.design.labelled]

    @property
    def unlabelled(self) -> xr.DataArray:
        """The others."""
        return self.design.data[~self.design.labelled]

    def fit(self, progress: bool) -> Fit:
        """Fit the model. With `progress`, a first answer is shown before the wait."""
        posterior = self.posterior
        with numerics(), Progress(progress) as bar:
            if progress and self.design.asked:
                first = provisional_findings(posterior.observations.data, posterior.model)
                bar.say("Provisional findings, from a quick fit:", *(f"  - {s}" for s in first))
            bar.say(f"Fitting by {self.method}.")
            return COMPARING[self.method].fit(posterior, self.settings, bar)


def plan_study(
    data: Data,
    arguments: Mapping[str, Any],
    *,
    model: Model | None,
    components: int | None,
    method: str,
    carry: Sequence[str],
    settings: Settings,
    progress: bool,
) -> Plan:
    """Refuse bad input at once, and only then choose the model.

    `arguments` are a model's. `effects`, `drift` and `adjust` set the design, and the others are
    held in the choice. A given `model` replaces the choice, and its own design is the default.
    """
    require_choice("method", method, (AUTO, *COMPARING))
    if components is not None:
        require_count("components", components)
    held = dict(arguments)
    roles = {name: held.pop(name, None) for name in ("effects", "drift", "adjust")}
    if model is not None:
        model = _with_components(require_model(model), components)
        roles = {name: given or getattr(model, name) for name, given in roles.items()}
    design = study_design(data, carry=carry, **roles)
    roles = {name: getattr(design, name) for name in roles}
    training = with_columns(design.data[design.labelled], design.columns, carry)
    notes = (*design.notes, *column_notes(training, used_columns(training, design.asked)))
    with numerics():
        simplest = StPCA(components or 1, **roles) if model is None else replace(model, **roles)
        _method_for(*simplest.prepare(training), method, settings)
    Progress(progress).say(
        *(f"Note: {note}" for note in notes), f"Effects: {', '.join(design.effects) or 'none'}"
    )

    choice = None
    if model is None:
        choice = choose_model(
            training,
            components=components,
            held=held,
            seed=settings.seed,
            progress=progress,
            **roles,
        )
        Progress(progress).say(f"Chose {choice.code}")
        model = choice.model
    else:
        model = replace(model, **roles)
    with numerics():
        posterior = Posterior.of(model, training)
        method = _method_for(posterior.model, posterior.observations, method, settings)
    return Plan(design, notes, choice, posterior, method, settings)


def _with_components(model: Model, components: int | None) -> Model:
    if components not in (None, model.n_components):
        raise InputError(
            f"components is {components}, but the model has {model.n_components}: give only one."
        )
    if not model.n_components:
        raise InputError("A study's model needs at least 1 component, for its effects to act on.")
    return model


def _method_for(model: Model, observations: Observations, method: str, settings: Settings) -> str:
    """The name of the method, once it is known that it can finish this fit."""
    if method == AUTO:
        # Only NUTS has an acceptance rate to aim at.
        method = "nuts" if settings.target_accept else quicker_sampler(model, observations)
    COMPARING[method].require_feasible(model, observations, settings)
    return method
