"""The three answers that open a report, in plain words."""

from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from bayes_stpca.published.variants import variants
from bayes_stpca.results.fit import Fit


class Answer(NamedTuple):
    """One verdict. `passed` is None where nothing was checked; `details` say why."""

    question: str
    passed: bool | None
    sentence: str
    details: tuple[str, ...] = ()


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


_Finding = tuple[bool | None, str, tuple[str, ...]]


def _sampler(fit: Fit, problems: tuple[str, ...]) -> _Finding:
    if not fit.is_exact:
        opening = f"No sampler ran here: this fit is by {fit.method.replace('laplace', 'Laplace')}"
        if problems:
            return False, f"{opening}, and it failed its own checks.", problems
        return None, f"{opening}, and it passed its own checks.", ()
    if problems:
        return False, "No. Do not rely on these results yet.", problems
    figures = fit.diagnostics
    sentence = (
        f"Yes. R-hat is at most {figures['r_hat']:.3f}, the effective sample size is at least "
        f"{min(figures['ess_bulk'], figures['ess_tail']):,.0f}, and "
        f"{figures['divergences'] or 'none'} of the draws diverged."
    )
    return True, sentence, ()


def _model(checks: pd.DataFrame | None, is_reliable: bool) -> _Finding:
    if checks is None or checks.empty:
        return None, "Not checked.", ()
    failed = checks[~checks["passed"].astype(bool)]
    doubt = () if is_reliable else ("These checks rest on a fit that is not reliable.",)
    if failed.empty:
        return True, f"Yes. It passes all {len(checks)} posterior predictive checks.", doubt
    count = f"fails {len(failed)} of {len(checks)} posterior predictive checks"
    sentence = f"No. It {count}, so its intervals may be too narrow."
    if "matters" in failed:  # A table that an earlier release saved has no sizes.
        failed = failed.sort_values(["matters", "factor"], ascending=False)
        large, factor = int(failed["matters"].sum()), failed["factor"].max()
        sentence = (
            f"No. It {count}, {large} of them by enough to change conclusions: it misstates a "
            f"standard deviation by up to {factor:,.1f} times."
            if large
            else f"Nearly. It {count}, but by too little to change conclusions: it misstates a "
            f"standard deviation by at most {factor - 1:.0%}."
        )
    return False, sentence, (*dict.fromkeys(filter(None, failed["advice"])), *doubt)


def _approximation(fit: Fit, table: pd.DataFrame | None, is_reliable: bool) -> _Finding:
    if table is None:
        if fit.is_exact:
            return None, "Not checked: no approximation was given.", ()
        return None, "Not checked: that takes a fit by nuts to compare with.", ()
    good: list[str] = []
    bad: list[str] = []
    details = []
    for name, rows in table.groupby(level="approximation", sort=False):
        missed = rows.index.get_level_values("quantity")[~rows["adequate"].astype(bool)]
        (bad if len(missed) else good).append(f"“{name}”")
        if len(missed):
            details.append(f"The approximation “{name}” misses {_listed(missed)}.")
        if pd.notna(error := rows["evidence_error"].iloc[0]):
            doubt = "" if rows["exact_reliable"].iloc[0] else ", which is itself not reliable"
            gap = f"{abs(error):,.1f} nats {'above' if error > 0 else 'below'}"
            details.append(f"The log evidence of “{name}” is {gap} the exact one{doubt}.")
    if not is_reliable:
        return None, "Not known: the exact fit is not a reliable standard.", tuple(details)
    if not bad:
        return True, f"Yes. The exact posterior is matched by {_listed(good)}.", tuple(details)
    if good:
        sentence = f"In part. The exact posterior is matched by {_listed(good)}, not by "
        return False, f"{sentence}{_listed(bad)}.", tuple(details)
    return False, "No. Use the exact fit for the quantities that are missed.", tuple(details)


def _listed(items: Iterable[object]) -> str:
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last
