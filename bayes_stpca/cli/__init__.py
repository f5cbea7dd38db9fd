"""The command line: its flags, what it prints, and its exit status.

Each command hands its work to a lower package, and imports that only when it runs, so that the
help is quick. Nothing imports this package.
"""

from bayes_stpca.cli.app import main

__all__ = ["main"]
