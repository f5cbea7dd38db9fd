"""Text for people to read: lists, numbers, and users' words made safe for a terminal."""

import math
import re
from collections.abc import Iterable

# The control characters but for tab and newline, and those that reverse the direction of writing.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """The text with each character that would steer a terminal written as its escape."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def listed(items: Iterable[object]) -> str:
    """Such as "a, b and c"."""
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last


def rounded(value: float, digits: int = 3) -> str:
    """To so many significant digits, such as 0.0123 or 45,600."""
    if not math.isfinite(value):
        return str(value)
    shortened = float(f"{value:.{digits}g}")
    return f"{shortened:z,.0f}" if 1000 <= abs(shortened) < 1e7 else f"{shortened:z.{digits}g}"


def bayes_factor(log_value: float) -> str:
    """From its logarithm, as it may be beyond a float."""
    if log_value > math.log(1e6) or log_value < math.log(1e-4):
        return f"10^{log_value / math.log(10):.0f}"
    value = float(f"{math.exp(log_value):.2g}")
    return rounded(value)
