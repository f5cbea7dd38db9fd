"""Checksums inside a netCDF file, of what each group stores.

They are taken of the stored values, before xarray decodes them, so they depend on no library's
version. They reveal damage, and are no signature.
"""

import hashlib
import io
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5netcdf
import numpy as np

ATTRIBUTE = "checksums"


def add_checksums(content: io.BytesIO) -> None:
    """Record each group's SHA-256 in a root attribute of a file that is held in memory."""
    with h5netcdf.File(content, "r+") as file:
        file.attrs[ATTRIBUTE] = json.dumps(dict(_digests(file)))


def changed_groups(path: Path) -> list[str]:
    """The groups that differ from their checksums, or were lost or added; none without any."""
    with h5netcdf.File(path, "r", phony_dims="sort") as file:
        if ATTRIBUTE not in file.attrs:
            return []
        recorded = dict(json.loads(file.attrs[ATTRIBUTE]))
        present = dict(_digests(file))
    return sorted(name for name in recorded | present if recorded.get(name) != present.get(name))


def _digests(group: h5netcdf.Group) -> Iterator[tuple[str, str]]:
    """By path, for this group and those below: of its attributes, variables and coordinates."""
    digest = hashlib.sha256(_attribute_bytes(group.attrs))
    for name, variable in sorted(group.variables.items()):
        digest.update(json.dumps([name, variable.dimensions, variable.shape]).encode())
        digest.update(_attribute_bytes(variable.attrs))
        digest.update(_value_bytes(variable[...]))
    yield group.name, digest.hexdigest()
    for child in group.groups.values():
        yield from _digests(child)


def _attribute_bytes(attrs: Mapping[str, Any]) -> bytes:
    texts = {name: _value_bytes(attrs[name]).hex() for name in attrs if name != ATTRIBUTE}
    return json.dumps(texts, sort_keys=True).encode()


def _value_bytes(value: Any) -> bytes:
    """Numbers as they are stored but little-endian, and text as JSON."""
    array = np.asarray(value)
    if array.dtype.kind in "biufc":
        array = array.astype(array.dtype.newbyteorder("<"), copy=False)
        return array.dtype.str.encode() + array.tobytes()
    items = array.ravel().tolist()
    texts = [item.decode(errors="replace") if isinstance(item, bytes) else item for item in items]
    return json.dumps(texts, default=str).encode()
