"""Steps of which one may fail without costing the others."""

import warnings
from collections.abc import Callable

from bayes_stpca._errors import InputError
from bayes_stpca._runtime import Result


class Steps:
    """Runs steps, and keeps the reason for each that gave no result."""

    def __init__(self) -> None:
        self.failures: dict[str, str] = {}
        self.omissions: dict[str, str] = {}

    def attempt(
        self, step: str, work: Callable[[], Result], *, optional: bool = False
    ) -> Result | None:
        """The result of `work`, or None. A fault that is no refusal also gives a warning.

        An `optional` step does not suit every fit, so its refusal is an omission and no failure.
        """
        try:
            return work()
        except InputError as refusal:
            reasons = self.omissions if optional else self.failures
            reasons[step] = str(refusal)
        except Exception as error:  # Hours of sampling must not be lost to a later fault.
            self.failures[step] = f"{type(error).__name__}: {error}"
            warnings.warn(f"{step} failed, and is left out. {self.failures[step]}", stacklevel=2)
        return None
