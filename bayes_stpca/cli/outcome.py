"""What `analyse`, `run` and `report` share: keeping the fit, and printing what followed from it."""

from collections.abc import Callable, Mapping

from bayes_stpca.analysis import files
from bayes_stpca.analysis.folder import Folder
from bayes_stpca.assessment.assessment import Assessment
from bayes_stpca.cli.console import DONE, INCOMPLETE, UNRELIABLE, complain, say
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.inference.sampling.sampler import Settings
from bayes_stpca.results.fit import Fit


def saved_fit(
    folder: Folder,
    unfinished: Fit | None,
    posterior: Posterior,
    method: str,
    settings: Settings,
    *,
    make: Callable[[], Fit],
) -> Fit:
    """The folder's fit: that of the same command if it was cut short, or else a new one."""
    if unfinished is not None:
        files.require_same_run(folder, unfinished, posterior, method, settings)
        say(f"Finishing an earlier run from {folder.unfinished_fit}")
        return unfinished
    files.require_room(folder, posterior, method, settings)
    fit = make()
    files.keep_fit(fit, folder)
    return fit


def tell(
    assessment: Assessment, folder: Folder, missing: Mapping[str, str], *, in_full: bool
) -> int:
    """Print the findings and the verdicts, and give the exit status.

    `in_full` adds the priors, the evidence and the verdict on the approximations.
    """
    fit = assessment.fit
    say("", fit.headline, *(f"Note: {note}" for note in fit.notes(fit.verdict())))
    if in_full:
        say("Priors:", *(f"  {line}" for line in fit.model.describe()))
    if evidence := assessment.evidence:
        say(evidence.headline)
        if fit.reliable:  # Else its problems are the fit's, which the verdict lists.
            say(*(f"Problem: {problem}" for problem in evidence.problems))
    say("", "Findings:", *(f"  - {finding}" for finding in assessment.findings))

    verdicts = assessment.verdicts
    answers = [assessment.trust, verdicts.sampler, verdicts.model]
    if in_full:
        answers.append(verdicts.approximation)
    for answer in answers:
        details = (f"  - {detail}" for detail in answer.details)
        say("", f"{answer.question} {answer.sentence}", *details)

    for step, reason in {**assessment.failures, **missing}.items():
        complain("Warning", f"{step} gave no result, but the fit is kept. {reason}")
    written = [name for name in folder.names if name not in missing]
    if written := [name for name in written if (folder.path / name).exists()]:
        say("", f"Wrote {', '.join(written)} to {folder.path}")
    if not fit.reliable:
        return UNRELIABLE
    return INCOMPLETE if missing else DONE
