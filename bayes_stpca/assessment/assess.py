"""`assess`: the one place where the steps that follow a fit are put in order."""

import json
import math
from collections.abc import Mapping
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import pandas as pd
import xarray as xr

from bayes_stpca._progress import Progress
from bayes_stpca.assessment import answers, remarks
from bayes_stpca.assessment.answers import Crossing, Portrait, TermAnswer
from bayes_stpca.assessment.assessment import Assessment
from bayes_stpca.assessment.effects.maps import Map, all_regions, effect_maps, located_terms
from bayes_stpca.assessment.effects.table import compare_effects
from bayes_stpca.assessment.effects.wording import effect_findings
from bayes_stpca.assessment.steps import Steps
from bayes_stpca.assessment.validation import Validation, validate
from bayes_stpca.assessment.verdicts import trust, verdicts
from bayes_stpca.data.terms import is_interaction
from bayes_stpca.diagnostics.approximation import check_approximation
from bayes_stpca.diagnostics.model_checks import check_model
from bayes_stpca.inference.marginal_likelihood.evidence import evidence as evidence_of
from bayes_stpca.results.evidence import Evidence
from bayes_stpca.results.fit import Fit


class _Study(NamedTuple):
    """The part of an `Assessment` that concerns the effects."""

    terms: tuple[str, ...] = ()
    effects: pd.DataFrame | None = None
    regions: pd.DataFrame | None = None
    maps: Mapping[str, list[Map]] = MappingProxyType({})
    validations: Mapping[str, Validation] = MappingProxyType({})
    answers: tuple[TermAnswer, ...] = ()
    portrait: Portrait | None = None
    crossings: Mapping[str, Crossing] = MappingProxyType({})


def assess(
    fit: Fit,
    steps: Steps,
    *,
    approximations: Mapping[Any, Fit] = MappingProxyType({}),
    with_evidence: bool = False,
    with_leave_one_out: bool = False,
    checks: pd.DataFrame | None = None,
    evidence: Evidence | None = None,
    effects: pd.DataFrame | None = None,
    samples: xr.DataArray | None = None,
    progress: bool = False,
) -> Assessment:
    """Work out all that follows from a fit, with the fit's own seed.

    Parameters
    ----------
    fit
        By any method.
    steps
        It keeps the failures, and may hold earlier ones.
    approximations
        Fits by name, to measure against this one.
    with_evidence, with_leave_one_out
        Whether to add what sets the model beside others. Approximations bring the evidence anyway.
    checks, evidence, effects
        Results that are at hand, and are not computed again.
    samples
        The fit's data with any columns that the fit does not hold.
    progress
        Whether to show the steps on standard error.
    """
    seed = seed_of(fit)
    study = _Study()
    if fit.model.score_prior.effects.names:
        study = _study(fit, steps, effects, seed, progress)

    with Progress(progress) as bar:
        bar.stage("Checking the model")
        if checks is None:
            checks = steps.attempt("check_model", partial(check_model, fit, seed=seed))
        outliers = steps.attempt("outliers", fit.outliers)
        leave_one_out = None
        if with_leave_one_out:
            bar.stage("Leaving out each sample")
            leave_one_out = steps.attempt("leave_one_out", fit.leave_one_out, optional=True)
    if evidence is None and (with_evidence or approximations):
        estimate = partial(evidence_of, fit, seed=seed, progress=progress)
        evidence = steps.attempt("evidence", estimate)
    agreement = None
    if approximations:
        standard = evidence or Evidence(math.nan, math.nan, "failed", (steps.failures["evidence"],))
        measure = partial(check_approximation, fit, approximations, evidence=standard)
        agreement = steps.attempt("check_approximation", measure)

    sentences = [] if study.terms else remarks.on_components(fit)
    samples = fit.observations.data if samples is None else samples
    sentences += remarks.on_unmodelled_columns(fit, samples)
    if outliers is not None:
        sentences += remarks.on_outliers(outliers)
    judged = verdicts(fit, checks, agreement)
    return Assessment(
        fit=fit,
        failures=MappingProxyType(dict(steps.failures)),
        omissions=MappingProxyType(dict(steps.omissions)),
        **study._asdict(),
        remarks=tuple(sentences),
        checks=checks,
        outliers=outliers,
        leave_one_out=leave_one_out,
        evidence=evidence,
        approximations=MappingProxyType(dict(approximations)),
        agreement=agreement,
        verdicts=judged,
        trust=trust(fit, study.effects, study.terms, judged.model, steps.failures),
    )


def seed_of(fit: Fit) -> int:
    """The seed that a fit was made with, so that a saved one gives the same report."""
    return int(json.loads(fit.idata.attrs["settings"]).get("seed", 0))


def _study(
    fit: Fit, steps: Steps, effects: pd.DataFrame | None, seed: int, progress: bool
) -> _Study:
    terms = located_terms(fit)
    if effects is None:
        compare = partial(compare_effects, fit, seed=seed, progress=progress)
        effects = steps.attempt("compare_effects", compare)
    regions = steps.attempt("regions", partial(all_regions, fit))
    maps = steps.attempt("effect maps", partial(effect_maps, fit)) or {}
    validations, on_prediction = _validated(fit, terms, steps, seed, progress)
    study = _Study(terms, effects, regions, MappingProxyType(maps), MappingProxyType(validations))
    if effects is None:
        return study

    on_effects = steps.attempt("findings", partial(effect_findings, fit, effects)) or {}
    rows = {row["effect"]: row for row in effects.reset_index().to_dict("records")}
    term_answers = []
    crossings = {}
    portrait = None
    for name in dict.fromkeys([*terms, *rows]):
        shown = None if regions is None else answers.shown_regions(regions, rows[name])
        answer = answers.term_answer(fit, rows[name], shown, validations.get(name))._replace(
            on_difference=tuple(on_effects.get(name, ())),
            on_prediction=tuple(on_prediction.get(name, ())),
        )
        term_answers.append(answer)
        if shown is None:
            continue
        if crossing := answers.crossing(fit, name, shown):
            crossings[name] = crossing
        # The main term is drawn, unless only a later one has a place to show.
        if name in terms and (portrait is None or (portrait.regions.empty and len(shown))):
            draw = partial(answers.portrait, fit, name, shown)
            portrait = steps.attempt(f"picture of {name}", draw) or portrait
    return study._replace(
        answers=tuple(term_answers), portrait=portrait, crossings=MappingProxyType(crossings)
    )


def _validated(
    fit: Fit, terms: tuple[str, ...], steps: Steps, seed: int, progress: bool
) -> tuple[dict[str, Validation], dict[str, list[str]]]:
    """The validation of each term that can be predicted, and the sentences on each."""
    data = fit.observations.data
    validations = {}
    sentences = {}
    for name in terms:
        if name == fit.model.drift or is_interaction(data, name):
            continue
        step = f"validation of {name}"
        work = partial(validate, data, name, model=fit.model, seed=seed, progress=progress)
        if validation := steps.attempt(step, work, optional=True):
            validations[name] = validation
            sentences[name] = [*validation.sentences, *validation.notes]
        else:
            reason = steps.omissions.get(step) or steps.failures[step]
            sentences[name] = [f"How well {name} is predicted was not measured. {reason}"]
    return validations, sentences
