"""The options of `read` that say how a file is laid out."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import NamedTuple
from unicodedata import normalize

from bayes_stpca._errors import InputError, require_choice, require_count

ROLES = ("id", "label", "group", "batch")
SWITCHES = ("transpose", "resample", "missing")
TABLE_SYNTAX = ("header", "separator", "decimal", "encoding", "worksheet")


class Missing(NamedTuple):
    """The values that mark a missing cell, as an empty one does."""

    numbers: tuple[float, ...] = ()
    texts: tuple[str, ...] = ()  # In lower case.


@dataclass(frozen=True)
class Options:
    """Each field is the argument of `read` of the same name."""

    id: str | None = None
    label: str | None = None
    group: str | None = None
    batch: str | None = None
    columns: tuple[str, ...] = ()
    axes: tuple[str, ...] = ()
    value: str | None = None
    transpose: bool = False
    variable: str | None = None
    worksheet: str | None = None
    header: int | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    missing: Missing | None = None

    def __post_init__(self) -> None:
        if self.header is not None:
            require_count("header", self.header, minimum=0)
        if self.decimal is not None:
            require_choice("decimal", self.decimal, (".", ","))
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise InputError(f"separator must be one character or 'tab', not {self.separator!r}.")

    @property
    def roles(self) -> dict[str, str]:
        """The name that the user gave for each of id, label, group and batch."""
        return {role: str(name) for role in ROLES if (name := getattr(self, role)) is not None}

    def allow_only(self, names: tuple[str, ...], source: str, kind: str) -> None:
        """Refuse an option that would have no effect on this kind of file."""
        for field in fields(self):
            if field.name not in (*names, "missing") and getattr(self, field.name) != field.default:
                raise InputError(
                    f"{source} is read as {kind}, to which {option(field.name)} does not apply: "
                    "leave it out."
                )


def option(name: str) -> str:
    """An option as it is spelled in Python and on the command line."""
    return f"{name}={'True' if name in SWITCHES else ''} (--{name.replace('_', '-')})"


def gap_remedy(value: float) -> str:
    """What to do about a cell that is NaN or infinite."""
    if math.isinf(value):
        return "correct it, drop the sample, or mask the feature by making it NaN in every sample"
    return (
        f"keep such gaps with {option('missing')}, drop the sample, or mask the feature by "
        "leaving it empty in every sample"
    )


def key(name: object) -> str:
    """A name without the letter case, spacing and form of accents in which files differ."""
    return "_".join(normalize("NFC", str(name)).casefold().split())


def listing(names: Iterable[object], limit: int = 8) -> str:
    """The first few of some names, for a message."""
    items = [str(name) for name in names]
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + more
