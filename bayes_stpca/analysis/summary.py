"""The content of summary.json."""

import json
from collections.abc import Mapping
from typing import Any

from bayes_stpca.analysis.tables import evidence_record, records
from bayes_stpca.assessment.assessment import Assessment
from bayes_stpca.assessment.methods_paragraph import methods_paragraph
from bayes_stpca.assessment.validation import Validation
from bayes_stpca.data.columns import column_names
from bayes_stpca.data.describe import describe


def summary(assessment: Assessment, failures: Mapping[str, str]) -> dict[str, Any]:
    """All that a program may want to know of a run. `failures` has those of its files too."""
    fit = assessment.fit
    attrs = fit.idata.attrs
    data = fit.observations.data
    choice = assessment.choice
    scan = assessment.comparison
    return {
        "model": repr(fit.model),
        "n_components": fit.model.n_components,
        "method": fit.method,
        "reliable": fit.reliable,
        "problems": fit.problems,
        "findings": assessment.findings,
        "trust": assessment.trust._asdict(),
        "design": assessment.design_notes,
        "effects": records(assessment.effects),
        "regions": None if assessment.regions is None else assessment.regions.to_dict("records"),
        "prediction": _validation(assessment.validation),
        "choice": choice and {"notes": choice.notes, "table": records(choice.table)},
        "verdicts": {name: each._asdict() for name, each in assessment.verdicts._asdict().items()},
        "diagnostics": fit.diagnostics,
        "data": describe(data, column_names(data)),
        "priors": fit.model.describe(),
        "posterior": records(fit.summary().rename_axis("quantity")),
        "evidence": evidence_record(assessment.evidence),
        "leave_one_out": records(assessment.leave_one_out),
        "scan": scan and {"notes": scan.notes, "table": records(scan.table)},
        "approximations": {
            name: _approximation(assessment, name) for name in assessment.approximations
        },
        "checks": records(assessment.checks),
        "methods": methods_paragraph(assessment),
        "failures": failures,
        "settings": json.loads(attrs["settings"]),
        "seconds": attrs.get("seconds"),
        "versions": json.loads(attrs["versions"]),
    }


def _validation(validation: Validation | None) -> dict[str, Any] | None:
    if validation is None:
        return None
    confusion = validation.confusion
    return {
        "name": validation.name,
        "metrics": validation.metrics.to_dict("index"),
        "confusion": None if confusion is None else confusion.to_dict("index"),
        "view_weights": validation.view_weights.to_dict(),
        "notes": validation.notes,
    }


def _approximation(assessment: Assessment, name: str) -> dict[str, Any]:
    fit = assessment.approximations[name]
    rows = None if assessment.agreement is None else assessment.agreement.xs(name)
    return {
        "reliable": fit.reliable,
        "problems": fit.problems,
        "log_evidence": fit.idata.attrs["log_evidence"],
        "pareto_k": fit.pareto_k,
        "adequate": None if rows is None else rows["adequate"].all(),
        "quantities": records(rows),
    }
