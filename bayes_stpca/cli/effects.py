"""`analyse` and `predict`: from a file to the study's answer, and on to new samples."""

from pathlib import Path
from typing import Any

import bayes_stpca as bs
from bayes_stpca._files import write_csv
from bayes_stpca.analysis import files
from bayes_stpca.analysis.analyse import conclude
from bayes_stpca.analysis.folder import Folder
from bayes_stpca.analysis.new_samples import predict_samples
from bayes_stpca.analysis.plan import Plan
from bayes_stpca.cli import choices, outcome
from bayes_stpca.cli.console import DONE, UNRELIABLE, complain, say
from bayes_stpca.results.fit import Fit


def analyse(plan: Plan, folder: Folder, unfinished: Fit | None) -> int:
    """Fit, save, and only then check and draw."""
    if unfinished is not None:
        plan = plan.behind(unfinished)
    arguments = plan.posterior, plan.method, plan.settings
    fit = outcome.saved_fit(folder, unfinished, *arguments, make=lambda: plan.fit(progress=True))
    analysis = conclude(plan, fit, progress=True)
    missing = files.write_results(analysis, folder, predictions=analysis.predictions, progress=True)
    return outcome.tell(analysis, folder, missing, in_full=False)


def predict(path: Path, file: str, reading: dict[str, Any], effect: str | None, out: Folder) -> int:
    """Write each new sample's prediction, scores and distances."""
    fit = bs.load(path)
    say(f"Read {path}: {fit.headline}")
    predictions = predict_samples(fit, choices.read_data(file, reading), effect)
    (name,) = out.names
    write_csv(predictions.table.reset_index(), out.path / name)
    say("", *predictions.sentences)
    for problem in fit.problems:
        complain("Warning", f"The fit is not reliable. {problem}")
    say(f"Wrote {out.path / name}")
    return DONE if fit.reliable else UNRELIABLE
