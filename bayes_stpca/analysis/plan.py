"""All that is decided before a study is fitted: its design, its model and its method."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import xarray as xr

from bayes_stpca._arrays import Data
from bayes_stpca._errors import InputError, require_choice, require_count
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import numerics
from bayes_stpca.analysis.design import StudyDesign, study_design
from bayes_stpca.analysis.privacy import with_columns
from bayes_stpca.assessment.effects.provisional import provisional_findings
from bayes_stpca.data.column_notes import column_notes
from bayes_stpca.data.features import labelled
from bayes_stpca.data.observations import Observations
from bayes_stpca.data.saturation import censor_detected, has_detection_zeros
from bayes_stpca.data.terms import used_columns
from bayes_stpca.inference.gibbs import sampler as gibbs
from bayes_stpca.inference.methods import COMPARING, quicker_sampler
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.inference.sampling.sampler import Settings
from bayes_stpca.models.base import Model, require_model
from bayes_stpca.models.stpca.model import StPCA
from bayes_stpca.results.fit import Fit
from bayes_stpca.selection.choice.choose import Choice, choose_model

AUTO = "auto"
_ROLES = ("effects", "drift", "adjust")


@dataclass(frozen=True, eq=False)
class Plan:
    """A study that is ready to be fitted."""

    design: StudyDesign
    notes: tuple[str, ...]  # On what was decided for the user.
    choice: Choice | None  # None if the model was given.
    posterior: Posterior  # Of the labelled samples, with only the columns that may be saved.
    method: str
    settings: Settings
    is_method_free: bool = False  # Whether another sampler may take over if this one fails.
    smaller_ks: tuple[int, ...] = ()  # To fall back on, the largest first.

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
            if self.method == "gibbs":
                return self._fit_by_gibbs(bar)
            return COMPARING[self.method].fit(posterior, self.settings, bar)

    def behind(self, fit: Fit) -> "Plan":
        """This plan, or the one that it fell back on if that is what gave the fit."""
        k = fit.model.n_components
        return self._with_fewer_components(k) if k in self.smaller_ks else self

    def _fit_by_gibbs(self, bar: Progress) -> Fit:
        """Or with fewer components, or by NUTS, if it fails and the user left those open."""
        posterior = self.posterior
        for k in self.smaller_ks:
            try:
                fit = gibbs.sample(posterior, self.settings, bar, may_give_up=True)
                break
            except gibbs.UnweighableModes:
                bar.say(f"The chains stay in different modes, so k is lowered to {k}.")
                posterior = self._with_fewer_components(k).posterior
        else:
            fit = gibbs.sample(posterior, self.settings, bar)
        has_failed = self.is_method_free and not fit.reliable
        if has_failed and gibbs.nuts_may_succeed(fit) and self._is_feasible("nuts"):
            bar.say("That fit is not reliable, so it is repeated by nuts.")
            return COMPARING["nuts"].fit(posterior, self.settings, bar)
        return fit

    def _with_fewer_components(self, k: int) -> "Plan":
        assert self.choice is not None
        note = (
            f"Held-out samples favoured {self.choice.model.n_components} components, but that "
            f"posterior has separate modes whose weights are unknown. So the model has {k}."
        )
        model = replace(self.choice.model, n_components=k)
        with numerics():
            posterior = Posterior(*model.prepare(self.posterior.observations.data))
        return replace(
            self,
            notes=(*self.notes, note),
            choice=replace(self.choice, model=model, notes=[*self.choice.notes, note]),
            posterior=posterior,
            smaller_ks=(),
        )

    def _is_feasible(self, method: str) -> bool:
        try:
            _method_for(self.posterior.model, self.posterior.observations, method, self.settings)
        except InputError:
            return False
        return True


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
    roles = {name: held.pop(name, None) for name in _ROLES}
    if model is not None:
        model = _with_components(require_model(model), components)
        roles = {name: given or getattr(model, name) for name, given in roles.items()}
    transformation = held.get("transformation") if model is None else model.transformation

    def study_of(samples: xr.DataArray, notes: Sequence[str]) -> _Setting:
        design = study_design(samples, carry=carry, **roles)
        training = with_columns(design.data[design.labelled], design.columns, carry)
        of_columns = column_notes(training, used_columns(training, design.asked))
        study = _Setting(design, training, (*design.notes, *notes, *of_columns))
        simplest = replace(model or StPCA(components or 1), **study.roles)
        with numerics():
            _method_for(*simplest.prepare(training), method, settings)
        return study

    def choose(study: _Setting, progress: bool) -> Choice:
        options: dict[str, Any] = {"components": components, "held": held, "seed": settings.seed}
        return choose_model(study.training, progress=progress, **options, **study.roles)

    array = labelled(data)
    study = _censored_study(array, transformation, study_of)
    choice = None
    if model is None and "transformation" not in held and has_detection_zeros(array):
        # The zeros are all that bars a logarithm, so it gets its chance with them censored.
        for_log = _censored_study(array, "log", study_of)
        log_choice = choose(for_log, progress=False)
        if log_choice.model.transformation == "log":
            study = for_log
            choice = log_choice
    Progress(progress).say(
        *(f"Note: {note}" for note in study.notes),
        f"Effects: {', '.join(study.design.effects) or 'none'}",
    )
    if model is None:
        choice = choice or choose(study, progress)
        Progress(progress).say(f"Chose {choice.code}")
        model = choice.model
    else:
        model = replace(model, **study.roles)
    with numerics():
        posterior = Posterior.of(model, study.training)
        name = _method_for(posterior.model, posterior.observations, method, settings)
    smaller_ks = _smaller_ks(choice) if choice and components is None else ()
    return Plan(
        study.design, study.notes, choice, posterior, name, settings, method == AUTO, smaller_ks
    )


def _smaller_ks(choice: Choice) -> tuple[int, ...]:
    """Those that the choice tried."""
    tried = {int(k) for k in choice.table["n_components"]}
    return tuple(sorted((k for k in tried if k < choice.model.n_components), reverse=True))


class _Setting(NamedTuple):
    """A design that the method is known to serve."""

    design: StudyDesign
    training: xr.DataArray
    notes: tuple[str, ...]

    @property
    def roles(self) -> dict[str, Any]:
        return {name: getattr(self.design, name) for name in _ROLES}


def _censored_study(
    data: xr.DataArray,
    transformation: str | None,
    study_of: Callable[[xr.DataArray, Sequence[str]], _Setting],
) -> _Setting:
    """With the cells at a plain limit censored, unless the model or the method cannot take them."""
    try:
        return study_of(*censor_detected(data, transformation))
    except InputError as error:  # If it has another cause, it is raised again.
        note = (
            "The readings pile up at a limit, but are taken as they are, which understates any "
            f"difference there. They could not be censored: {error}"
        )
    return study_of(data, [note])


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
    if not COMPARING[method].is_exact:
        observations.require_uncensored(method)
    COMPARING[method].require_feasible(model, observations, settings)
    return method
