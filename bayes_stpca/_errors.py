"""The one exception that means "the input is at fault", and failures kept as values."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import TypeVar

_Result = TypeVar("_Result")


class InputError(ValueError):
    """Data, a file or an option cannot be used. The message names the cause and the remedy.

    Examples
    --------
    >>> import bayes_stpca as bs
    >>> try:
    ...     bs.StPCA(-1)
    ... except bs.InputError as error:
    ...     "n_components" in str(error)
    True
    """


@dataclass(frozen=True)
class Failure:
    """An exception as text, which keeps none of the failed work's arrays alive."""

    kind: str
    message: str
    traceback: str


def attempt(work: Callable[[], _Result], errors: tuple[type[Exception], ...]) -> _Result | Failure:
    """The result of one of many runs, or which of the expected `errors` ended it."""
    try:
        return work()
    except errors as error:
        return Failure(type(error).__name__, str(error), traceback.format_exc())


def require_count(name: str, value: object, minimum: int = 1) -> int:
    """Return `value` as an int, or refuse it if it is no whole number of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)


def require_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    """Refuse `value` unless it is one of `choices`."""
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
