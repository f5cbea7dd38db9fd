"""`analyse`: from a lab's data to the answer to its question."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path

import pandas as pd

from bayes_stpca._arrays import Data
from bayes_stpca._text import printable
from bayes_stpca.analysis import files
from bayes_stpca.analysis.folder import Folder
from bayes_stpca.analysis.new_samples import predict_samples
from bayes_stpca.analysis.plan import AUTO, Plan, plan_study
from bayes_stpca.assessment.assess import assess
from bayes_stpca.assessment.assessment import Assessment
from bayes_stpca.assessment.steps import Steps
from bayes_stpca.inference.sampling.sampler import Settings
from bayes_stpca.models.base import Model
from bayes_stpca.results.fit import Fit


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Analysis(Assessment):
    """The answer to a study's question, which `analyse` returns. Print it for the findings.

    Attributes
    ----------
    fit
        The `Fit` of the labelled samples.
    choice
        The `Choice` of the model, or None if the model was given.
    effects
        The table of `compare_effects`, or None if there is no effect.
    regions
        `Fit.regions` of each term in turn, after a column `effect`; or None.
    validation
        The `Validation` of the main term, or None if it could not be measured.
    predictions
        A row for each unlabelled sample, with its prediction; or None if there is none.
    checks
        The table of `check_model`.
    findings
        The answer in plain sentences.
    reliable, problems
        Whether the computation passed its checks and the design supports each comparison, and a
        sentence on each reason why not.
    failures
        The reason for each step that gave no result.

    Examples
    --------
    >>> import bayes_stpca as bs
    >>> scans = bs.datasets.simulated_scans(40)
    >>> analysis = bs.analyse(scans, components=2, method="laplace", progress=False)
    >>> list(analysis.effects.index)
    ['label']
    """

    predictions: pd.DataFrame | None = None

    def save(self, folder: str | os.PathLike[str], *, force: bool = False) -> Path:
        """Write what `bayes-stpca analyse` writes: the fit, its tables, the report and a summary.

        Parameters
        ----------
        folder
            It is made if need be.
        force
            Whether to replace an earlier result.

        Returns
        -------
        The folder's path.

        Raises
        ------
        InputError
            If the folder cannot be written, is in use, or holds a result.
        OSError
            If a file could not be written. The others are there.

        Examples
        --------
        >>> import tempfile, bayes_stpca as bs
        >>> scans = bs.datasets.simulated_scans(40)
        >>> analysis = bs.analyse(scans, components=2, method="laplace", progress=False)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     (analysis.save(folder) / "report.html").exists()
        True
        """
        with Folder(Path(folder), files.ANALYSIS_FILES, force=force) as out:
            self.fit.save(out.path / files.FIT)
            out.keep_only(files.FIT)
            missing = files.write_results(self, out, predictions=self.predictions)
        if missing:
            raise OSError(" ".join(f"{name} is missing. {why}" for name, why in missing.items()))
        return out.path

    def __str__(self) -> str:
        lines = ["Findings:", *(f"  - {finding}" for finding in self.findings)]
        lines += ["", f"{self.trust.question} {self.trust.sentence}"]
        lines += [f"  - {detail}" for detail in self.problems or self.trust.details]
        return printable("\n".join(lines))

    __repr__ = __str__


def analyse(
    data: Data,
    *,
    effects: Sequence[str] = (),
    drift: str | None = None,
    adjust: Sequence[str] = (),
    components: int | None = None,
    model: Model | None = None,
    method: str = AUTO,
    carry: Sequence[str] = (),
    seed: int = 0,
    progress: bool = True,
) -> Analysis:
    """Find whether the samples differ by their label, where, and how well it is predicted.

    It gives each column of the design a role, chooses a model without looking at the labels, fits
    it, checks it, and predicts any samples that have no label.

    Parameters
    ----------
    data
        Samples from `read`, or a DataArray or DataFrame with the samples' columns.
    effects
        The terms to ask about, such as `["diet", "week", "diet:week"]`; by default the label. The
        group and the batch are always allowed for.
    drift, adjust
        As for `StPCA`.
    components
        The number of components. By default held-out samples choose it, and it is lowered if
        the chains then stay in modes that cannot be weighed.
    model
        A model to use in place of the choice. Its own effects, drift and adjust are the default.
    method
        `"nuts"`, `"gibbs"` or `"laplace"`. By default the quicker of the two exact samplers.
    carry
        Further columns of the samples to keep in the fit and the files. Those that the analysis
        does not use are otherwise left out, as they may hold names.
    seed
        The same seed gives the same result.
    progress
        Whether to show the steps, and provisional findings, on standard error.

    Returns
    -------
    An `Analysis`.

    Raises
    ------
    InputError
        If the data do not suit the model, or a column that fixes the label needs a role.

    Examples
    --------
    >>> import bayes_stpca as bs
    >>> scans = bs.datasets.simulated_scans(40)
    >>> analysis = bs.analyse(scans, components=2, method="laplace", progress=False)
    >>> bool(analysis.validation.metrics.loc["auc", "value"] > 0.7)
    True
    """
    plan = plan_study(
        data,
        {"effects": effects, "drift": drift, "adjust": adjust},
        model=model,
        components=components,
        method=method,
        carry=[carry] if isinstance(carry, str) else carry,
        settings=Settings.checked(Settings().chains, None, None, None, seed),
        progress=progress,
    )
    return conclude(plan, plan.fit(progress), progress)


def conclude(plan: Plan, fit: Fit, progress: bool) -> Analysis:
    """All that follows from a plan's fit, which may have been saved and loaded in between."""
    plan = plan.behind(fit)
    steps = Steps()
    predicted = None
    if len(plan.unlabelled):
        predicted = steps.attempt("prediction", partial(predict_samples, fit, plan.unlabelled))
    assessment = assess(fit, steps, samples=plan.labelled, progress=progress)
    results = {field.name: getattr(assessment, field.name) for field in fields(assessment)}
    results |= {"design_notes": plan.notes, "choice": plan.choice}
    if predicted is not None:
        count = len(predicted.table)
        opening = "1 sample is" if count == 1 else f"{count:,} samples are"
        remark = f"{opening} unlabelled, and did not train the model. "
        results["remarks"] = (remark + " ".join(predicted.sentences), *assessment.remarks)
        results["predictions"] = predicted.table
    return Analysis(**results)
