"""`run` and `report`: one fit, its checks and its files."""

import json
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

import bayes_stpca as bs
from bayes_stpca._files import write_csv, write_json
from bayes_stpca._runtime import Progress, generator, numerics
from bayes_stpca.cli import tables
from bayes_stpca.cli.choices import approximation_names
from bayes_stpca.cli.console import DONE, INCOMPLETE, UNRELIABLE, complain, say
from bayes_stpca.cli.inspection import show
from bayes_stpca.cli.output import Folder
from bayes_stpca.data.anomalies import anomalies
from bayes_stpca.data.describe import describe
from bayes_stpca.inference.approximate import laplace
from bayes_stpca.inference.approximations import methods
from bayes_stpca.inference.marginal_likelihood.evidence import estimate_evidence
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.inference.sampling import nuts
from bayes_stpca.models.base import Model
from bayes_stpca.published.variants import variants
from bayes_stpca.report.findings import findings, trust, validation
from bayes_stpca.report.verdicts import verdicts
from bayes_stpca.results.evidence import Evidence
from bayes_stpca.results.fit import Fit
from bayes_stpca.selection.choice.choose import Choice
from bayes_stpca.selection.comparison import Comparison
from bayes_stpca.selection.components import scan_components

FILES = ("fit.nc", "summary.json", "scores.csv", "loadings.csv", "report.html")


def run(
    model: Model,
    data: xr.DataArray,
    settings: nuts.Settings,
    folder: Folder,
    *,
    scan: bool,
    approximations: list[str] | None = None,
) -> int:
    """Fit, save, and only then check and draw. With `scan`, k is chosen first."""
    with numerics():
        observations = model.observe(data)
        comparison = None
        model.check_fits(observations)
        least = model._replace(n_components=1) if scan else model
        names = approximations and approximation_names(approximations, least)
        least.resolve(observations)  # A misspelt effect is refused before the scan.
        nuts.require_feasible(least, observations, settings)
        for caution in anomalies(observations) + model.cautions():
            warnings.warn(caution, stacklevel=1)
        if scan:
            with Progress() as bar:
                comparison = scan_components(model, observations, settings.seed, bar)
            factors = comparison.table["log_bayes_factor"].items()
            listed = ", ".join(f"k = {k}: {factor:,.1f}" for k, factor in factors)
            say("", *comparison.notes, f"Log Bayes factors: {listed}", "")
            model = model._replace(n_components=comparison.best)
        with Progress() as bar:
            fit = nuts.sample(Posterior(model.resolve(observations), observations), settings, bar)
    fit.save(folder.path / "fit.nc")
    folder.keep_only("fit.nc")

    outcome = Outcome(fit, settings.seed, comparison)
    outcome.write(folder.path / "scores.csv", write_csv, lambda: tables.scores(fit))
    outcome.write(folder.path / "loadings.csv", write_csv, lambda: tables.loadings(fit))
    outcome.check(names or _own_variants(fit))
    outcome.draw(folder.path / "report.html")
    outcome.write(folder.path / "summary.json", write_json, outcome.summary)
    return outcome.conclude(folder, FILES)


def report(path: Path, folder: Folder, name: str, *, laplace: bool) -> int:
    """Check and draw a saved fit."""
    fit = bs.load(path)
    say(f"Read {path}: {str(fit).splitlines()[0]}")
    show(fit.observations.data)
    outcome = Outcome(fit, json.loads(fit.idata.attrs["settings"])["seed"])
    outcome.check(_own_variants(fit) if laplace and fit.is_exact else ())
    outcome.draw(folder.path / name)
    return outcome.conclude(folder, (name,))


def _own_variants(fit: Fit) -> list[str]:
    """The Laplace approximations that are measured unasked. The published ones take no gaps."""
    known = variants(fit.model).items()
    return [name for name, published in known if not (published and fit.observations.has_gaps)]


@dataclass
class Outcome:
    """All that follows from a fit. A step that fails is recorded, and the others go on."""

    fit: Fit
    seed: int
    comparison: Comparison | None = None
    choice: Choice | None = None
    checks: pd.DataFrame | None = None
    effects: pd.DataFrame | None = None
    evidence: Evidence | None = None
    approximations: dict[str, Fit] = field(default_factory=dict)
    agreement: pd.DataFrame | None = None
    failures: dict[str, str] = field(default_factory=dict)

    def attempt(self, step: str, work: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        try:
            return work(*arguments, **options)
        except Exception as error:
            self.failures[step] = f"{type(error).__name__}: {error}"
            complain("Warning", f"{step} failed, but the fit is kept. {self.failures[step]}")
            return None

    def write(self, path: Path, writer: Callable[..., None], content: Callable[[], Any]) -> None:
        self.attempt(path.name, lambda: writer(content(), path))

    def check(self, approximations: Iterable[str] | None) -> None:
        """With None, not even the evidence is estimated."""
        fit = self.fit
        seed = self.seed
        if fit.model.score_prior.effects.names:
            self.effects = self.attempt("compare_effects", bs.compare_effects, fit, seed=seed)
        with numerics(), Progress() as bar:
            bar.stage("Checking the model")
            self.checks = self.attempt("check_model", bs.check_model, fit, seed=seed)
            if approximations is None:
                return
            rng = generator(seed, "evidence")
            self.evidence = self.attempt("evidence", estimate_evidence, fit, "auto", rng, bar)
            available = methods(fit.model)  # A scan that ends at no components leaves fewer.
            for name in filter(available.__contains__, approximations):
                step = f"laplace ({name})" if name in variants(fit.model) else name
                bar.prefix = f"{step.capitalize()}: "
                arguments = Posterior.behind(fit), laplace.DRAWS, seed, bar
                if found := self.attempt(step, available[name], *arguments):
                    self.approximations[name] = found
        if self.approximations:
            self.agreement = self.attempt(
                "check_approximation",
                lambda: bs.check_approximation(fit, self.approximations, evidence=self._evidence),
            )

    def draw(self, path: Path) -> None:
        with Progress() as bar:
            bar.stage("Drawing the report")
            options: dict[str, Any] = {
                "approximations": None if self.agreement is None else self.approximations,
                "comparison": self.comparison,
                "checks": self.checks,
                "evidence": self._evidence,
                "effects": self.effects,
            }
            self.attempt(path.name, lambda: bs.write_report(self.fit, path, **options))

    def summary(self) -> dict[str, Any]:
        fit = self.fit
        attrs = self.fit.idata.attrs
        scan = self.comparison
        answers = verdicts(fit, self.checks, self.agreement)
        choice = self.choice
        prediction = self.attempt("prediction", validation, fit)
        return {
            "model": repr(fit.model),
            "n_components": fit.model.n_components,
            "method": fit.method,
            "reliable": fit.reliable,
            "problems": fit.problems,
            "findings": self._findings,
            "trust": trust(fit, self.effects, answers)._asdict(),
            "effects": tables.records(self.effects),
            "prediction": prediction and prediction._asdict(),
            "choice": choice and {"notes": choice.notes, "table": tables.records(choice.table)},
            "verdicts": {name: answer._asdict() for name, answer in answers._asdict().items()},
            "diagnostics": fit.diagnostics,
            "data": describe(fit.observations.data),
            "priors": fit.model.describe(),
            "posterior": tables.records(fit.summary().rename_axis("quantity")),
            "evidence": tables.evidence_record(self.evidence),
            "scan": scan and {"notes": scan.notes, "table": tables.records(scan.table)},
            "approximations": {name: self._approximation(name) for name in self.approximations},
            "checks": tables.records(self.checks),
            "failures": self.failures,
            "settings": json.loads(attrs["settings"]),
            "seconds": attrs["seconds"],
            "versions": json.loads(attrs["versions"]),
        }

    def conclude(self, folder: Folder, names: tuple[str, ...], *, with_fit: bool = True) -> int:
        """Print the findings and the verdicts, and give the exit status."""
        text = str(self.fit).splitlines()
        head = [line for line in text[: text.index("Data:")] if not line.startswith("Problem:")]
        say("", *([*head, *text[text.index("Priors:") :]] if with_fit else head[:1]))
        if self.evidence:  # An unreliable fit's problems are listed once, in its verdict.
            say(*str(self.evidence).splitlines()[: None if self.fit.reliable else 1])
        say("", "Findings:", *(f"  - {finding}" for finding in self._findings))
        answers = verdicts(self.fit, self.checks, self.agreement)
        for answer in (trust(self.fit, self.effects, answers), *answers[: 3 if with_fit else 2]):
            details = (f"  - {detail}" for detail in answer.details)
            say("", f"{answer.question} {answer.sentence}", *details)
        written = [name for name in names if name not in self.failures]
        if written:
            say("", f"Wrote {', '.join(written)} to {folder.path}")
        if not self.fit.reliable:
            return UNRELIABLE
        return DONE if len(written) == len(names) else INCOMPLETE

    @cached_property
    def _findings(self) -> list[str]:
        return self.attempt("findings", findings, self.fit, self.effects) or []

    @property
    def _evidence(self) -> Evidence | None:
        """Not None after a failure, which would have the estimate tried again."""
        if "evidence" not in self.failures:
            return self.evidence
        problem = f"It failed: {self.failures['evidence']}"
        return Evidence(float("nan"), float("nan"), "failed", (problem,))

    def _approximation(self, name: str) -> dict[str, Any]:
        fit = self.approximations[name]
        rows = None if self.agreement is None else self.agreement.xs(name)
        return {
            "reliable": fit.reliable,
            "problems": fit.problems,
            "log_evidence": fit.idata.attrs["log_evidence"],
            "pareto_k": fit.pareto_k,
            "adequate": None if rows is None else rows["adequate"].all(),
            "quantities": tables.records(rows),
        }
