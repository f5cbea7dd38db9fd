"""The options of `read` that say how a file is laid out."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import NamedTuple, Self
from unicodedata import normalize

from bayes_stpca._errors import InputError, require_choice, require_count

ROLES = ("id", "label", "group", "batch")
SWITCHES = ("transpose", "resample", "missing")
TABLE_SYNTAX = ("header", "separator", "decimal", "encoding", "worksheet")
DATE_ORDERS = ("dmy", "mdy", "ymd")
# These apply to every kind of file.
_GENERAL = ("missing", "sheet", "keep", "drop", "dates", "categorical", "sensors", "limits")

Values = tuple[tuple[str, tuple[str, ...]], ...]  # Pairs of a column's header and some values.


class Missing(NamedTuple):
    """The values that mark a missing cell, as an empty one does."""

    numbers: tuple[float, ...] = ()
    texts: tuple[str, ...] = ()  # In lower case.


class SampleSheet(NamedTuple):
    """A sample sheet, and the pairs of a role and the header that the user gave for it."""

    path: Path
    roles: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Options:
    """Each field is the argument of `read` of the same name, but for the roles in `sheet`."""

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
    sheet: SampleSheet | None = None
    keep: Values = ()
    drop: Values = ()
    dates: str | None = None
    categorical: tuple[str, ...] = ()
    sensors: tuple[str, ...] = ()
    limits: tuple[float | None, float | None] | None = None

    def __post_init__(self) -> None:
        if self.dates is not None:
            require_choice("dates", self.dates, DATE_ORDERS)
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

    def with_roles(self, roles: Mapping[str, str]) -> Self:
        """With these roles, and no others."""
        get = roles.get
        return replace(
            self, id=get("id"), label=get("label"), group=get("group"), batch=get("batch")
        )

    def allow_only(self, names: tuple[str, ...], source: str, kind: str) -> None:
        """Refuse an option that would have no effect on this kind of file."""
        for field in fields(self):
            if field.name not in (*names, *_GENERAL) and getattr(self, field.name) != field.default:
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
        f"keep such gaps with {option('missing')}, drop the sample with {option('drop')}, or mask "
        "the feature by leaving it empty in every sample"
    )


def key(name: object) -> str:
    """A name without the letter case, spacing and form of accents in which files differ."""
    return "_".join(normalize("NFC", str(name)).casefold().split())


def listing(names: Iterable[object], limit: int = 8) -> str:
    """The first few of some names, for a message."""
    items = [str(name) for name in names]
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + more
