"""The answers on which trust in a result rests, in plain words."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from bayes_stpca._text import listed, rounded
from bayes_stpca.data.folds import sample_groups
from bayes_stpca.published.variants import variants
from bayes_stpca.results.fit import Fit

# What users interpret, by the quantities' names. The other hyper-parameters are nuisances.
_INTERPRETED = {
    "loadings": "loadings",
    "scores": "scores",
    "component_variance": "component variances",
    "loading_eigenvalue": "loadings' eigenvalues",
    "signal": "de-noised signal",
    "effect_variance": "effects' shares",
}
_EVIDENCE_TOLERANCE = 1.0  # Nats, within which a Bayes factor keeps its reading.
_TELLING_FACTOR = 10  # Beyond it, the size of a misfit says only that a check failed badly.


class Answer(NamedTuple):
    """One verdict. `passed` is None where nothing was checked; `details` say why."""

    question: str
    passed: bool | None
    sentence: str
    details: tuple[str, ...] = ()
    is_minor: bool = False  # It did not pass, but the findings stand.


class Verdicts(NamedTuple):
    """Whether the computation, the model and its approximations can be trusted."""

    sampler: Answer
    model: Answer
    approximation: Answer


def verdicts(
    fit: Fit, checks: pd.DataFrame | None, agreement: pd.DataFrame | None = None
) -> Verdicts:
    """Judge a fit, given the tables from `check_model` and `check_approximation`, or None."""
    problems = tuple(fit.problems)
    return Verdicts(
        _sampler(fit, problems),
        _model(checks, is_reliable=not problems),
        _approximation(fit, agreement, is_reliable=not problems),
    )


def trust(
    fit: Fit,
    effects: pd.DataFrame | None,
    terms: Sequence[str],
    model_verdict: Answer,
    failures: Mapping[str, str],
) -> Answer:
    """One answer from the computation, the design of the asked `terms` and the model's checks."""
    question = "Can they be trusted?"
    if not fit.reliable:
        return Answer(question, False, "No. The computation failed its checks.")
    if "compare_effects" in failures:
        cause = f"The effects could not be compared. {failures['compare_effects']}"
        return Answer(question, False, "No. There is no evidence to judge by.", (cause,))

    passed = "The computation passed its checks"
    details: tuple[str, ...] = ()
    doubts = []
    if effects is not None:
        doubted = [str(name) for name in effects.index[~effects["reliable"].astype(bool)]]
        if asked := [name for name in doubted if name in terms]:
            causes = tuple(f"{name}: {effects.loc[name, 'note']}" for name in asked)
            return Answer(question, False, f"Not those on {listed(asked)}.", causes)
        details = _design_details(fit, effects)
        if terms:
            passed += ", and the design supports the comparison"
        if doubted:
            doubts.append(f"the evidence on {listed(doubted)} is not reliable")
    if not fit.is_exact:
        doubts.append("it is an approximation")
    if model_verdict.passed is None:
        doubts.append("the model was not checked")
    elif not (model_verdict.passed or model_verdict.is_minor):
        doubts.append("the model does not fit in every respect, so its intervals may be too narrow")
    if doubts:
        sentence = f"With care. {passed}, but {listed(doubts)}."
        return Answer(question, False, sentence, details, is_minor=True)
    return Answer(question, True, f"Yes. {passed}.", details)


def is_interpreted(quantity: str) -> bool:
    """Whether a row of `check_approximation` is a result, and no nuisance parameter."""
    return quantity.partition("[")[0] in _INTERPRETED


def _design_details(fit: Fit, effects: pd.DataFrame) -> tuple[str, ...]:
    details = [f"{name}: {note}" for name, note in effects["note"].items() if note]
    groups = sample_groups(fit.observations.data)
    if len(set(groups)) == len(groups):
        details.append("No two samples share a group, so each counts as independent evidence.")
    return tuple(details)


def _sampler(fit: Fit, problems: tuple[str, ...]) -> Answer:
    question = "Did the sampler work?"
    if not fit.is_exact:
        opening = f"No sampler ran here: this fit is by {fit.method.replace('laplace', 'Laplace')}"
        if problems:
            return Answer(question, False, f"{opening}, and it failed its own checks.", problems)
        return Answer(question, None, f"{opening}, and it passed its own checks.")
    if problems:
        return Answer(question, False, "No. Do not rely on these results yet.", problems)
    figures = fit.diagnostics
    smallest_ess = min(figures["ess_bulk"], figures["ess_tail"])
    clauses = [
        f"R-hat is {figures['r_hat']:.2f} at its largest",
        f"the effective sample size is {rounded(smallest_ess)} at its smallest",
    ]
    if "divergences" in figures:
        clauses.append(f"{figures['divergences'] or 'none'} of the draws diverged")
    return Answer(question, True, f"Yes. {listed(clauses)}.")


def _model(checks: pd.DataFrame | None, *, is_reliable: bool) -> Answer:
    question = "Does the model fit?"
    if checks is None or checks.empty:
        return Answer(question, None, "Not checked.")
    failed = checks[~checks["passed"].astype(bool)]
    doubt = () if is_reliable else ("These checks rest on a fit that is not reliable.",)
    if failed.empty:
        sentence = f"Yes. It passes all {len(checks)} posterior predictive checks."
        return Answer(question, True, sentence, doubt)

    failed = failed.sort_values(["matters", "factor"], ascending=False)
    mattering = int(failed["matters"].sum())
    count = f"fails {len(failed)} of {len(checks)} posterior predictive checks"
    if mattering:
        factor = failed["factor"].iloc[0]
        size = f"over {_TELLING_FACTOR}" if factor > _TELLING_FACTOR else f"up to {factor:.1f}"
        sentence = (
            f"No. It {count}, {mattering} of them by enough to change conclusions: it misstates a "
            f"standard deviation by {size} times."
        )
    else:
        sentence = f"Nearly. It {count}, but in nothing that would change conclusions."
    advice = dict.fromkeys(filter(None, failed["advice"]))
    return Answer(question, False, sentence, (*advice, *doubt), is_minor=not mattering)


class _Match(NamedTuple):
    """What one approximation gets right and wrong."""

    name: str
    matched: list[str]  # Of what users interpret, in words.
    missed: list[str]
    nuisances: list[str]  # Those that it misses, by name.
    on_evidence: list[str]  # A sentence, if it has an evidence.

    @classmethod
    def of(cls, key: object, rows: pd.DataFrame) -> "_Match":
        name = f"“{key}”"
        adequate = rows["adequate"].astype(bool).droplevel("approximation")
        kinds = adequate.groupby(lambda quantity: quantity.partition("[")[0]).all()
        results = {words: kinds[kind] for kind, words in _INTERPRETED.items() if kind in kinds}
        on_evidence = []
        error = rows["evidence_error"].iloc[0]
        if pd.notna(error):
            is_standard = rows["exact_reliable"].iloc[0]
            doubt = "" if is_standard else ", which is itself not reliable"
            gap = f"{rounded(round(abs(error), 1))} nats {'above' if error > 0 else 'below'}"
            if abs(error) < 0.1:
                gap = "within 0.1 nat of"
            on_evidence.append(f"The log evidence of {name} is {gap} the exact one{doubt}.")
            if is_standard:
                results["evidence"] = abs(error) <= _EVIDENCE_TOLERANCE
        matched = [words for words, is_matched in results.items() if is_matched]
        missed = [words for words, is_matched in results.items() if not is_matched]
        nuisances = [name for name in adequate.index[~adequate] if not is_interpreted(name)]
        return cls(name, matched, missed, nuisances, on_evidence)

    @property
    def sentence(self) -> str:
        parts = []
        if self.matched:
            parts.append(f"matches the {listed(self.matched)}")
        if self.missed:
            parts.append(f"misses the {listed(self.missed)}")
        return f"{self.name} {', but '.join(parts)}." if parts else ""


def _approximation(fit: Fit, table: pd.DataFrame | None, *, is_reliable: bool) -> Answer:
    """First by what users interpret. It passes only if every quantity is adequate."""
    question = "Is Laplace good enough?"
    if table is None:
        if fit.is_exact:
            return Answer(question, None, "Not checked: no approximation was given.")
        return Answer(question, None, "Not checked: that takes an exact fit to compare with.")
    if not set(table.index.unique("approximation")) <= set(variants(fit.model)):
        question = "Are the approximations good enough?"

    matches = [_Match.of(*item) for item in table.groupby(level="approximation", sort=False)]
    details = [sentence for match in matches for sentence in match.on_evidence]
    details += [
        f"Among the nuisance parameters, {match.name} misses {listed(match.nuisances)}."
        for match in matches
        if match.nuisances
    ]
    if not is_reliable:
        sentence = "Not known: the exact fit is not a reliable standard."
        return Answer(question, None, sentence, tuple(details))

    passed = bool(table["adequate"].all())
    misses_a_result = any(match.missed for match in matches)
    if not misses_a_result:
        opening = "Yes." if passed else "Yes, but for nuisance parameters."
    elif any(set(match.missed) <= {"evidence"} for match in matches):
        opening = "In part."
    else:
        opening = "No. Use the exact fit for what is missed."
    sentence = " ".join(filter(None, (opening, *(match.sentence for match in matches))))
    is_minor = not (passed or misses_a_result)
    return Answer(question, passed, sentence, tuple(details), is_minor)
