"""Exact Bayesian PCA with structured priors, beside its Laplace approximations."""

from importlib import import_module

import lazy_loader

from bayes_stpca._fork import watch_forks as _watch_forks

_watch_forks()

# The names in __init__.pyi are imported on first use, so that the command line's help needs no JAX.
_public, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version("bayes-stpca")
    return _public(name)
