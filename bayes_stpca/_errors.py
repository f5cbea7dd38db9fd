"""The one exception that means "the input is at fault"."""

from numbers import Integral


class InputError(ValueError):
    """Data, a file or an option cannot be used. The message names the cause and the remedy."""


def require_count(name: str, value: object, minimum: int = 1) -> int:
    """Return `value` as an int, or refuse it if it is no whole number of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)


def require_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    """Refuse `value` unless it is one of `choices`."""
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
