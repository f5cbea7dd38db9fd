"""The columns that describe the samples: ids, labels, groups, batches and the like."""

import numpy as np
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.censoring import CENSORED
from bayes_stpca.data.formats.cells import Table
from bayes_stpca.data.formats.headers import ANNOTATION_NAME, ID_NAME, INDEX_NAME, column_key
from bayes_stpca.data.formats.options import ROLES, Options, key
from bayes_stpca.data.formats.patterns import counts_rows, is_whole


def find_roles(table: Table, options: Options, *, repeated_ids: bool = False) -> dict[str, int]:
    """The id, label, group and batch columns: as the options say, or else by their names."""
    roles = {role: table.find(name, role) for role, name in options.roles.items()}
    for column, name in enumerate(table.names):
        role = "id" if ID_NAME.fullmatch(key(name)) else column_key(name)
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
    columns = []
    for column in range(len(table.names) - 1):
        if not (_is_unnamed(table, column) and is_whole(table.numbers[:, column])):
            break
        columns.append(column)
    return columns


def free_columns(table: Table, roles: dict[str, int]) -> list[int]:
    """The columns that have no role, and do not just number the rows."""
    taken = {*roles.values(), *(c for c in row_numbers(table) if c == 0 or table.names[c])}
    return [column for column in range(len(table.names)) if column not in taken]


def is_annotation(table: Table, column: int) -> bool:
    """Whether a column's name says that it describes the samples, even if it holds numbers."""
    name = table.names[column]
    # No abbreviates number, but NO is nitric oxide.
    is_serial = name == "No" or (key(name) == "no" and counts_rows(table.numbers[:, column]))
    return is_serial or bool(ANNOTATION_NAME.fullmatch(column_key(name)))


def annotations(table: Table, roles: dict[str, int], others: list[int]) -> dict[str, xr.Variable]:
    """The cells as they were typed, by role or by name, of the columns with a role and `others`."""
    positions = dict(roles)
    table.require_computed(list(roles.values()))
    for column in others:
        if (table.cells[:, column] == "").all():
            continue
        name = column_key(table.names[column] or table.column_places[column]).replace("/", "_")
        while name in (*positions, *ROLES, "sample", "feature", CENSORED, ""):
            name += "_"
        positions[name] = column
    columns = {}
    for name, column in positions.items():
        attrs = {"header": table.names[column] or table.column_places[column]}
        if column in table.level_columns:
            attrs["kind"] = "levels"
        columns[name] = xr.Variable("sample", table.texts(column), attrs)
    return columns


def require_ids(table: Table, column: int) -> None:
    """Refuse a sample without an id. NA may be someone's initials."""
    is_blank = np.isin(np.strings.lower(table.texts(column)), ("", "#n/a"))
    if is_blank.any():
        raise InputError(
            f"{table.place(int(is_blank.argmax()), column)}: the sample has no id; fill it in or "
            "delete the sample."
        )


def _is_unnamed(table: Table, column: int) -> bool:
    return any(table.names) and bool(INDEX_NAME.fullmatch(key(table.names[column])))
