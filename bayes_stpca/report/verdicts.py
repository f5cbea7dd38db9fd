"""The three answers on which trust in a report rests, in plain words."""

from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from bayes_stpca.published.variants import variants
from bayes_stpca.results.fit import Fit

# What users interpret, by the quantities' names. The other hyper-parameters are nuisances.
_INTERPRETED = {
    "loadings": "loadings",
    "scores": "scores",
    "component_variance": "component variances",
    "signal": "de-noised signal",
    "effect_variance": "effects' shares",
}
_EVIDENCE_TOLERANCE = 1.0  # Nats, within which a Bayes factor keeps its reading.


class Answer(NamedTuple):
    """One verdict. `passed` is None where nothing was checked; `details` say why."""

    question: str
    passed: bool | None
    sentence: str
    details: tuple[str, ...] = ()
    is_minor: bool = False  # It failed, but in nothing that a user would interpret.


class Verdicts(NamedTuple):
    """Whether the computation, the model and its approximations can be trusted."""

    sampler: Answer
    model: Answer
    approximation: Answer


def verdicts(
    fit: Fit, checks: pd.DataFrame | None, approximation: pd.DataFrame | None = None
) -> Verdicts:
    """Judge a fit, given the tables from `check_model` and `check_approximation`, or None."""
    problems = tuple(fit.problems)
    names = () if approximation is None else approximation.index.unique("approximation")
    subject = "Is Laplace" if set(names) <= set(variants(fit.model)) else "Are the approximations"
    return Verdicts(
        Answer("Did the sampler work?", *_sampler(fit, problems)),
        Answer("Does the model fit?", *_model(checks, not problems)),
        Answer(f"{subject} good enough?", *_approximation(fit, approximation, not problems)),
    )


class _Finding(NamedTuple):
    passed: bool | None
    sentence: str
    details: tuple[str, ...] = ()
    is_minor: bool = False


def is_interpreted(quantity: str) -> bool:
    """Whether a row of `check_approximation` is a result, and no nuisance parameter."""
    return quantity.partition("[")[0] in _INTERPRETED


def listed(items: Iterable[object]) -> str:
    """Such as "a, b and c"."""
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last


def _sampler(fit: Fit, problems: tuple[str, ...]) -> _Finding:
    if not fit.is_exact:
        opening = f"No sampler ran here: this fit is by {fit.method.replace('laplace', 'Laplace')}"
        if problems:
            return _Finding(False, f"{opening}, and it failed its own checks.", problems)
        return _Finding(None, f"{opening}, and it passed its own checks.")
    if problems:
        return _Finding(False, "No. Do not rely on these results yet.", problems)
    figures = fit.diagnostics
    sentence = (
        f"Yes. R-hat is at most {figures['r_hat']:.3f}, the effective sample size is at least "
        f"{min(figures['ess_bulk'], figures['ess_tail']):,.0f}, and "
        f"{figures['divergences'] or 'none'} of the draws diverged."
    )
    return _Finding(True, sentence)


def _model(checks: pd.DataFrame | None, is_reliable: bool) -> _Finding:
    if checks is None or checks.empty:
        return _Finding(None, "Not checked.")
    failed = checks[~checks["passed"].astype(bool)]
    doubt = () if is_reliable else ("These checks rest on a fit that is not reliable.",)
    if failed.empty:
        sentence = f"Yes. It passes all {len(checks)} posterior predictive checks."
        return _Finding(True, sentence, doubt)
    count = f"fails {len(failed)} of {len(checks)} posterior predictive checks"
    sentence = f"No. It {count}, so its intervals may be too narrow."
    large = len(failed)
    if "matters" in failed:  # A table that an earlier release saved has no sizes.
        failed = failed.sort_values(["matters", "factor"], ascending=False)
        large = int(failed["matters"].sum())
        factor = failed["factor"].max()
        sentence = (
            f"No. It {count}, {large} of them by enough to change conclusions: it misstates a "
            f"standard deviation by up to {factor:,.1f} times."
            if large
            else f"Nearly. It {count}, but by too little to change conclusions: it misstates a "
            f"standard deviation by at most {factor - 1:.0%}."
        )
    advice = dict.fromkeys(filter(None, failed["advice"]))
    return _Finding(False, sentence, (*advice, *doubt), not large)


class _Judged(NamedTuple):
    """One approximation."""

    name: str
    matched: list[str]  # Of what users interpret, in words.
    missed: list[str]
    nuisances: list[str]  # Those that it misses, by name.
    evidence: list[str]  # A sentence, if it has one.

    @classmethod
    def of(cls, key: object, rows: pd.DataFrame) -> "_Judged":
        name = f"“{key}”"
        adequate = rows["adequate"].astype(bool).droplevel("approximation")
        kinds = adequate.groupby(lambda quantity: quantity.partition("[")[0]).all()
        results = {words: kinds[kind] for kind, words in _INTERPRETED.items() if kind in kinds}
        evidence = []
        if pd.notna(error := rows["evidence_error"].iloc[0]):
            is_standard = rows["exact_reliable"].iloc[0]
            doubt = "" if is_standard else ", which is itself not reliable"
            gap = f"{abs(error):,.1f} nats {'above' if error > 0 else 'below'}"
            evidence.append(f"The log evidence of {name} is {gap} the exact one{doubt}.")
            results |= {"evidence": abs(error) <= _EVIDENCE_TOLERANCE} if is_standard else {}
        matched, missed = ([w for w, is_so in results.items() if is_so == s] for s in (True, False))
        nuisances = [q for q in adequate.index[~adequate] if not is_interpreted(q)]
        return cls(name, matched, missed, nuisances, evidence)

    @property
    def sentence(self) -> str:
        parts = [f"matches the {listed(self.matched)}"] if self.matched else []
        parts += [f"misses the {listed(self.missed)}"] if self.missed else []
        return f"{self.name} {', but '.join(parts)}." if parts else ""


def _approximation(fit: Fit, table: pd.DataFrame | None, is_reliable: bool) -> _Finding:
    """First by what users interpret. It passes only if every quantity is adequate."""
    if table is None:
        if fit.is_exact:
            return _Finding(None, "Not checked: no approximation was given.")
        return _Finding(None, "Not checked: that takes a fit by nuts to compare with.")
    judged = [_Judged.of(*item) for item in table.groupby(level="approximation", sort=False)]
    details = [sentence for one in judged for sentence in one.evidence]
    details += [
        f"Among the nuisance parameters, {one.name} misses {listed(one.nuisances)}."
        for one in judged
        if one.nuisances
    ]
    if not is_reliable:
        sentence = "Not known: the exact fit is not a reliable standard."
        return _Finding(None, sentence, tuple(details))
    passed = bool(table["adequate"].all())
    good = [one for one in judged if not one.missed]
    if len(good) == len(judged):
        opening = "Yes." if passed else "Yes, but for nuisance parameters."
    else:
        is_close = any(set(one.missed) <= {"evidence"} for one in judged)
        opening = "In part." if is_close else "No. Use the exact fit for what is missed."
    sentence = " ".join(filter(None, (opening, *(one.sentence for one in judged))))
    return _Finding(passed, sentence, tuple(details), not passed and len(good) == len(judged))
