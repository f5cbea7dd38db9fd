"""The command line."""

from bayes_stpca.cli.app import main

__all__ = ["main"]
