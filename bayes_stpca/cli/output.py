"""The folder of results: checked before any work, and made only once there is something to keep."""

import itertools
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from bayes_stpca._errors import InputError


class Folder:
    """Where a command writes the files `names`. Without a `path`, a new folder."""

    def __init__(self, path: Path | None, names: Sequence[str], force: bool) -> None:
        self._path = path and path.expanduser()
        self._names = names
        require_writable(self._path or Path())
        held = [self._path / n for n in names if self._path and (self._path / n).exists()]
        if blocking := [file for file in held if file.is_dir()]:
            raise InputError(f"{blocking[0]} is a folder, so it cannot be written: change --out.")
        if held and not force:
            raise InputError(
                f"{self._path} already holds a result ({held[0].name}): choose another --out, or "
                "overwrite it with --force."
            )

    @property
    def path(self) -> Path:
        """The folder, which exists from now on."""
        self._path = self._path or _new_folder()
        self._path.mkdir(parents=True, exist_ok=True)
        return self._path

    def keep_only(self, name: str) -> None:
        """Remove the rest of an earlier result, which would pass for part of the new one."""
        for other in set(self._names) - {name}:
            (self.path / other).unlink(missing_ok=True)


def file_in_folder(
    out: Path | None, suffixes: Sequence[str], name: str, force: bool
) -> tuple[Folder, str]:
    """For a command with one result: `out` is that file, or a folder for one called `name`."""
    if out is not None and out.suffix.lower() in suffixes:
        out, name = out.parent, out.name
    return Folder(out, (name,), force), name


def require_writable(folder: Path) -> None:
    """Refuse a folder that cannot be made or written in, and leave nothing behind."""
    try:
        nearest = next(p for p in (folder, *folder.parents) if p.exists() or p.is_symlink())
        with tempfile.TemporaryDirectory(dir=nearest, prefix=".") as trial:
            for part in set(folder.relative_to(nearest).parts) - {".."}:
                Path(trial, part).mkdir()
    except OSError as error:
        raise InputError(
            f"{folder.absolute()} cannot be written ({error.strerror}): choose another folder "
            "with --out."
        ) from error


def _new_folder() -> Path:
    stem = time.strftime("bayes-stpca-%Y%m%d-%H%M%S")
    numbers = itertools.count(2)
    path = Path(stem)
    while True:
        try:
            path.mkdir()
            return path
        except FileExistsError:
            path = Path(f"{stem}-{next(numbers)}")
