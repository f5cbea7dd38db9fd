"""The columns that describe the samples: ids, labels, groups, batches and the like."""

import numpy as np

from bayes_stpca._errors import InputError
from bayes_stpca.data.formats.cells import Table
from bayes_stpca.data.formats.headers import ANNOTATION_NAME, ID_NAME, INDEX_NAME
from bayes_stpca.data.formats.options import ROLES, Options, key
from bayes_stpca.data.formats.patterns import counts_rows, is_whole
from bayes_stpca.data.formats.text import MISSING

# NA may be someone's initials or a region, but is no label.
_ABSENT = {"id": {"", "#n/a"}, "label": MISSING} | dict.fromkeys(ROLES[2:], MISSING - {"na"})


def find_roles(table: Table, options: Options, *, repeated_ids: bool = False) -> dict[str, int]:
    """The id, label, group and batch columns: as the options say, or else by their names."""
    roles = {role: table.find(name, role) for role, name in options.roles.items()}
    for column, name in enumerate(map(key, table.names)):
        role = "id" if ID_NAME.fullmatch(name) else name
        if role in ROLES and column not in roles.values():
            roles.setdefault(role, column)

    # Fractions below a blank corner are measurements that lack a header, not an index.
    is_index = _is_unnamed(table, 0) and not (np.modf(table.numbers[:, 0])[0] ** 2 > 0).any()
    if is_index and 0 not in roles.values() and "id" not in options.roles:
        has_named_ids = "id" in roles and (
            repeated_ids or len(set(table.texts(roles["id"]))) == len(table.cells)
        )
        if not (has_named_ids and row_numbers(table)):
            roles["id"] = 0
    return roles


def row_numbers(table: Table) -> list[int]:
    """The leading columns of whole numbers without a name, in which pandas and R number rows."""
    found = []
    for column in range(len(table.names) - 1):
        if not (_is_unnamed(table, column) and is_whole(table.numbers[:, column])):
            break
        found.append(column)
    return found


def free_columns(table: Table, roles: dict[str, int]) -> list[int]:
    """The columns that have no role, and do not just number the rows."""
    taken = {*roles.values(), *(c for c in row_numbers(table) if c == 0 or table.names[c])}
    return [column for column in range(len(table.names)) if column not in taken]


def is_annotation(table: Table, column: int) -> bool:
    """Whether a column's name says that it describes the samples, even if it holds numbers."""
    name = table.names[column]
    # No abbreviates number, but NO is nitric oxide.
    is_serial = name == "No" or (key(name) == "no" and counts_rows(table.numbers[:, column]))
    return is_serial or bool(ANNOTATION_NAME.fullmatch(key(name)))


def annotations(table: Table, roles: dict[str, int], others: list[int]) -> dict[str, np.ndarray]:
    """Per-sample coordinates, from the columns that have a role and from `others`."""
    found = {}
    for role, column in roles.items():
        table.require_computed([column])
        found[role] = table.texts(column)
        absent = _ABSENT[role]
        if blank := [row for row, text in enumerate(found[role]) if text.casefold() in absent]:
            raise InputError(
                f"{table.place(blank[0], column)}: the sample has no {role}; fill it in or drop "
                "the sample."
            )
    for column in others:
        if (table.cells[:, column] == "").all():
            continue
        name = key(table.names[column] or table.column_places[column]).replace("/", "_")
        is_measurement = not (table.is_text[:, column].any() or is_annotation(table, column))
        while name in (*found, *ROLES, "sample", "feature"):
            name += "_"
        found[name] = table.numbers[:, column] if is_measurement else table.texts(column)
    return found


def _is_unnamed(table: Table, column: int) -> bool:
    return any(table.names) and bool(INDEX_NAME.fullmatch(key(table.names[column])))
