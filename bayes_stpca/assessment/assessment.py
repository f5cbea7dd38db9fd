"""The result of assessing a fit."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from bayes_stpca.assessment.answers import Crossing, Portrait, TermAnswer
from bayes_stpca.assessment.effects.maps import Map
from bayes_stpca.assessment.validation import Validation
from bayes_stpca.assessment.verdicts import Answer, Verdicts
from bayes_stpca.diagnostics.calibration import Calibration
from bayes_stpca.results.evidence import Evidence
from bayes_stpca.results.fit import Fit
from bayes_stpca.selection.choice.choose import Choice
from bayes_stpca.selection.comparison import Comparison


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Assessment:
    """A fit with all that follows from it.

    A result is None or empty where it was not asked for, or where `failures` or `omissions`
    says why its step gave none.
    """

    fit: Fit
    failures: Mapping[str, str]
    omissions: Mapping[str, str]  # The steps that do not suit this fit.

    # The study's question.
    terms: tuple[str, ...]  # Those that are asked about, the main one first.
    effects: pd.DataFrame | None
    regions: pd.DataFrame | None
    maps: Mapping[str, list[Map]]
    validations: Mapping[str, Validation]
    answers: tuple[TermAnswer, ...]
    portrait: Portrait | None  # Of the main term.
    crossings: Mapping[str, Crossing]
    remarks: tuple[str, ...]  # The findings that belong to no term.

    # The checks.
    checks: pd.DataFrame | None
    outliers: pd.DataFrame | None
    leave_one_out: pd.DataFrame | None
    evidence: Evidence | None
    approximations: Mapping[str, Fit]
    agreement: pd.DataFrame | None
    verdicts: Verdicts
    trust: Answer

    # What came before the fit, or beside it.
    design_notes: tuple[str, ...] = ()
    choice: Choice | None = None
    comparison: Comparison | None = None
    calibration: Calibration | None = None

    @property
    def validation(self) -> Validation | None:
        """How well the main term is predicted in held-out samples, if that could be measured."""
        return self.validations.get(self.terms[0]) if self.terms else None

    @property
    def findings(self) -> list[str]:
        """The answer in plain sentences, a term at a time."""
        on_terms = [answer.on_difference + answer.on_prediction for answer in self.answers]
        return [*itertools.chain(*on_terms), *self.remarks]

    @property
    def problems(self) -> list[str]:
        """Each reason not to rely on the findings, as a sentence."""
        if not self.fit.reliable:
            return self.fit.problems
        if self.trust.passed is False and not self.trust.is_minor:
            return list(self.trust.details)
        return []

    @property
    def reliable(self) -> bool:
        """Whether the computation passed its checks, and the design supports each comparison."""
        return not self.problems
