"""Exact Bayesian PCA with structured priors, beside its Laplace approximations."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bayes_stpca import datasets, estimators, kernels, plots
    from bayes_stpca._errors import InputError
    from bayes_stpca.data.read import read
    from bayes_stpca.diagnostics.approximation import check_approximation
    from bayes_stpca.diagnostics.calibration import calibrate
    from bayes_stpca.diagnostics.comparison import compare_models
    from bayes_stpca.diagnostics.model_checks import check_model
    from bayes_stpca.inference.evidence import evidence
    from bayes_stpca.inference.laplace import laplace
    from bayes_stpca.inference.nuts import nuts
    from bayes_stpca.inference.simulation import simulate
    from bayes_stpca.models.gsppca.model import GsPPCA
    from bayes_stpca.models.gsppca.selection import vem
    from bayes_stpca.models.spstpca.model import SpStPCA
    from bayes_stpca.models.spstpca.path import sparsity_path
    from bayes_stpca.models.stpca.model import StPCA
    from bayes_stpca.report.page import write_report
    from bayes_stpca.results.evidence import Evidence
    from bayes_stpca.results.fit import Fit, load
    from bayes_stpca.studies.runner import run_study

# Each is imported on first use, so that the command line's help needs no JAX.
_HOMES = {
    "Evidence": "results.evidence",
    "Fit": "results.fit",
    "GsPPCA": "models.gsppca.model",
    "InputError": "_errors",
    "SpStPCA": "models.spstpca.model",
    "StPCA": "models.stpca.model",
    "calibrate": "diagnostics.calibration",
    "check_approximation": "diagnostics.approximation",
    "check_model": "diagnostics.model_checks",
    "compare_models": "diagnostics.comparison",
    "evidence": "inference.evidence",
    "laplace": "inference.laplace",
    "load": "results.fit",
    "nuts": "inference.nuts",
    "read": "data.read",
    "run_study": "studies.runner",
    "simulate": "inference.simulation",
    "sparsity_path": "models.spstpca.path",
    "vem": "models.gsppca.selection",
    "write_report": "report.page",
}
_MODULES = ("datasets", "estimators", "kernels", "plots")

__all__ = [
    "Evidence",
    "Fit",
    "GsPPCA",
    "InputError",
    "SpStPCA",
    "StPCA",
    "calibrate",
    "check_approximation",
    "check_model",
    "compare_models",
    "datasets",
    "estimators",
    "evidence",
    "kernels",
    "laplace",
    "load",
    "nuts",
    "plots",
    "read",
    "run_study",
    "simulate",
    "sparsity_path",
    "vem",
    "write_report",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("bayes-stpca")
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
