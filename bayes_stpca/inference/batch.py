"""Running many fits in this process, of which some may fail."""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import numpy as np

from bayes_stpca._errors import Failure, InputError, attempt
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import Item, Result, parallel_map

# What the data, the arithmetic or the machine can do to a fit. Anything else is a bug.
FIT_ERRORS = (
    InputError,
    ArithmeticError,
    np.linalg.LinAlgError,
    MemoryError,
    jax.errors.JaxRuntimeError,  # As when a device is out of memory.
)


def run_fits(
    fit: Callable[[Item], Result],
    keys: Sequence[Item],
    progress: Progress,
    prefix: str = "",
    *,
    threads: bool = True,
) -> dict[Item, Result | Failure]:
    """Each key's result or failure, from threads that count as steps of the current stage.

    With a `prefix` such as "{}: " they run in turn, and each shows its own stages under its key.
    """

    def run(key: Item) -> Result | Failure:
        if prefix:
            progress.prefix = prefix.format(key)
        outcome = attempt(partial(fit, key), FIT_ERRORS)
        if not prefix:
            progress.advance()
        return outcome

    # The first always runs alone, so that the threads do not each compile.
    alone = 1 if threads and not prefix else len(keys)
    outcomes = [*map(run, keys[:alone]), *parallel_map(run, keys[alone:])]
    return dict(zip(keys, outcomes, strict=True))
