"""A file's bytes and text, unpacked if need be, and the formats that are known but not read."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import IO
from zipfile import BadZipFile, ZipFile, ZipInfo

from bayes_stpca._errors import InputError
from bayes_stpca.data.formats.options import option

MOST_UNPACKED = 2 * 2**30  # Bytes.
_CHUNK = 2**20
_AS_TEXT = "export it as text or JCAMP-DX from the instrument's software"
_UNPACK = "unpack it, and give the file or folder that it holds"
_OPUS = ("a Bruker OPUS file", "save it from OPUS as a data point table (.dpt) or as JCAMP-DX")
# What a file is, and the way to convert it: by its ending, and by its first bytes.
_UNREAD = {
    ".spc": ("an SPC file", f"{_AS_TEXT}, or convert it with the Python package spc-io"),
    ".spa": ("a Thermo OMNIC file", _AS_TEXT),
    ".wdf": ("a Renishaw WiRE file", _AS_TEXT),
    **{suffix: (f"a {suffix} file", "save it as .xlsx or .csv") for suffix in (".xls", ".ods")},
    **dict.fromkeys((".pkl", ".pickle"), ("a pickle", "save it as .csv or .npz")),
    **{
        suffix: (f"compressed or packed as {suffix}", _UNPACK)
        for suffix in (".bz2", ".xz", ".zst", ".7z", ".rar", ".tar", ".tgz")
    },
}
_SIGNATURES = {
    b"\n\n\xfe\xfe": _OPUS,
    b"\x1f\x8b": ("compressed with gzip under another ending", "add .gz to its name"),
}


def plain_name(path: Path) -> PurePath:
    """The name that a file has once it is unpacked."""
    if path.suffix.lower() == ".zip":
        with _unpacking(path), ZipFile(path) as archive:
            return PurePath(_only_member(archive, path).filename)
    return PurePath(path.stem if path.suffix.lower() == ".gz" else path.name)


def ending(path: Path) -> str:
    """The ending that says what a file holds, in lower case."""
    return plain_name(path).suffix.lower()


def first_bytes(path: Path) -> bytes:
    """Enough of a file to tell its format."""
    with _open(path) as file:
        return file.read(4096)


def open_bytes(path: Path) -> IO[bytes]:
    """A file's content, to be read in any order."""
    if path.suffix.lower() not in (".gz", ".zip"):
        return path.open("rb")
    with _open(path) as file:
        # Counted before it is kept, so that a refusal costs no memory.
        while file.read(_CHUNK):
            require_unpackable(path, file.tell())
        file.seek(0)
        return io.BytesIO(file.read())


def read_bytes(path: Path) -> bytes:
    with open_bytes(path) as file:
        return file.read()


def read_text(path: Path, encoding: str | None) -> str:
    """The text of a file, in UTF-8 unless another encoding is given."""
    remedy = f"name its encoding, such as cp1252 or utf-16, with {option('encoding')}"
    try:
        with open_bytes(path) as file, io.TextIOWrapper(file, encoding or "utf-8") as decoded:
            text = decoded.read()
    except UnicodeError as error:
        raise InputError(f"{path.name} is not {encoding or 'UTF-8'} text: {remedy}.") from error
    except LookupError as error:
        raise InputError(f"{path.name}: the encoding {encoding!r} is unknown; {remedy}.") from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"{path.name} is not {encoding or 'UTF-8'} text, as line {line} holds a NUL byte: "
            f"remove such bytes, or {remedy}."
        )
    return text.removeprefix("\ufeff")


def require_known_format(path: Path) -> None:
    """Refuse by its name a format that is not read."""
    unread = _UNREAD.get(ending(path))
    if unread is None:
        start = first_bytes(path)
        unread = next((kind for sign, kind in _SIGNATURES.items() if start.startswith(sign)), None)
    if unread is not None:
        kind, remedy = unread
        raise InputError(f"{path.name} is {kind}, which is not read: {remedy}.")


def require_unpackable(path: Path, size: int) -> None:
    """Refuse a file that grows to `size` bytes, if that is past the limit."""
    if size > MOST_UNPACKED and size > path.stat().st_size:
        raise InputError(
            f"{path.name} is compressed, and unpacks past the limit of 2 GiB: store the data "
            "uncompressed, or split them."
        )


def require_small_parts(file: IO[bytes], path: Path) -> None:
    """Refuse a workbook or an .npz file, which are ZIP archives, if it unpacks past the limit."""
    with ZipFile(file) as archive:
        require_unpackable(path, sum(part.file_size for part in archive.infolist()))
    file.seek(0)


def damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path.name} is truncated or damaged ({cause}): copy or export it again.")


@contextmanager
def _open(path: Path) -> Iterator[IO[bytes] | gzip.GzipFile]:
    if path.suffix.lower() == ".zip":
        with _unpacking(path), ZipFile(path) as archive:
            member = _only_member(archive, path)
            require_unpackable(path, member.file_size)
            with archive.open(member) as file:
                yield file
    else:
        is_packed = path.suffix.lower() == ".gz"
        with _unpacking(path), gzip.open(path) if is_packed else path.open("rb") as stream:
            yield stream


@contextmanager
def _unpacking(path: Path) -> Iterator[None]:
    try:
        yield
    # zipfile raises a RuntimeError for a password or for a method that it lacks.
    except (BadZipFile, gzip.BadGzipFile, EOFError, RuntimeError, zlib.error) as error:
        raise InputError(
            f"{path.name} is compressed, but is truncated, damaged or encrypted: copy it again, "
            "or unpack it yourself."
        ) from error


def _only_member(archive: ZipFile, path: Path) -> ZipInfo:
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not PurePath(member.filename).name.startswith(".")
    ]
    if len(members) != 1:
        raise InputError(f"{path.name} is a compressed archive of {len(members)} files: {_UNPACK}.")
    return members[0]
