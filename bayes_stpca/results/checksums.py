"""Checksums of a netCDF file, which reveal damage and are no signature.

One is of all the file's bytes, and follows them as a seal. It is checked first, because HDF5 can
loop for ever on a broken structure. A tool that rewrites the file drops the seal, so each group
also has one of its stored values, before xarray decodes them.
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
_SEAL = b"\nSHA-256 of the bytes above: "
_SEAL_BYTES = len(_SEAL) + 2 * hashlib.sha256().digest_size


def add_checksums(content: io.BytesIO) -> None:
    """Record each group's in a root attribute of a file that is held in memory, and seal it."""
    with h5netcdf.File(content, "r+") as file:
        file.attrs[ATTRIBUTE] = json.dumps(dict(_digests(file)))
    seal = _seal_of(content.getbuffer())
    content.seek(0, io.SEEK_END)
    content.write(seal)  # HDF5 knows where its own part ends, and ignores the rest.


def has_broken_seal(path: Path) -> bool:
    """Whether the file ends in a seal that does not match its bytes."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _SEAL_BYTES, 0))
        seal = file.read()
    if not seal.startswith(_SEAL):
        return False
    return seal != _seal_of(memoryview(path.read_bytes())[:-_SEAL_BYTES])


def changed_groups(path: Path) -> list[str]:
    """The groups that differ from their checksums, or were lost or added; none without any."""
    with h5netcdf.File(path, "r", phony_dims="sort") as file:
        if ATTRIBUTE not in file.attrs:
            return []
        recorded = dict(json.loads(file.attrs[ATTRIBUTE]))
        present = dict(_digests(file))
    return sorted(name for name in recorded | present if recorded.get(name) != present.get(name))


def _seal_of(content: memoryview) -> bytes:
    return _SEAL + hashlib.sha256(content).hexdigest().encode()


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
