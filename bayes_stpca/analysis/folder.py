"""The folder of results: checked and locked before any work, and kept only if it holds some."""

import errno
import itertools
import shutil
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

import filelock

from bayes_stpca._errors import InputError

FIT = "fit.nc"  # A run writes this first,
SUMMARY = "summary.json"  # and this last.


class Folder:
    """A context in which this process alone may write the files `names`.

    Without a `path` the folder is a new one. An earlier result is refused unless `force` is set.
    With `resume`, so is a finished one only: a run that was cut short leaves its fit as
    `unfinished_fit`.
    """

    def __init__(
        self, path: Path | None, names: Sequence[str], *, force: bool = False, resume: bool = False
    ) -> None:
        self.path = path.expanduser() if path else Path()
        self.names = tuple(names)
        self.unfinished_fit: Path | None = None
        self._is_new = path is None
        self._force = force
        self._resume = resume
        self._clean_up = ExitStack()

    def __enter__(self) -> Self:
        require_writable(self.path)
        with ExitStack() as clean_up:
            self._make(clean_up)
            self._lock(clean_up)
            self._check_earlier_result()
            self._clean_up = clean_up.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._clean_up.close()

    def require_room(self, size: int) -> None:
        """Refuse, before the work is done, a file of so many bytes that could not be kept."""
        try:
            if shutil.disk_usage(self.path).free < size:
                raise OSError(errno.ENOSPC, "the disk is too full")
            with tempfile.TemporaryFile(dir=self.path) as trial:
                trial.truncate(size)  # This meets any limit on a file's size.
        except OSError as error:
            raise InputError(
                f"The fit needs up to {size / 1e6:,.1f} MB, which {self.path} cannot take "
                f"({error.strerror}): make room, or choose another folder with --out."
            ) from error

    def keep_only(self, name: str) -> None:
        """Remove the rest of an earlier result, which would pass for part of the new one."""
        for other in reversed(self.names):
            if other != name:
                (self.path / other).unlink(missing_ok=True)

    def _make(self, clean_up: ExitStack) -> None:
        if self._is_new:
            self.path = _new_folder()
            clean_up.callback(_remove_if_empty, self.path)
            return
        for folder in (*reversed(self.path.parents), self.path):
            if not folder.exists():
                folder.mkdir(exist_ok=True)
                clean_up.callback(_remove_if_empty, folder)

    def _lock(self, clean_up: ExitStack) -> None:
        """The system frees these locks however the process ends, so none is ever stale."""
        for name in self.names:
            path = self.path / f".{name[:48]}.lock"
            try:
                clean_up.enter_context(filelock.FileLock(path, blocking=False))
            except filelock.Timeout:
                raise InputError(
                    f"{self.path} is in use by another run, which will write {name}: wait for it, "
                    "or choose another folder with --out."
                ) from None
            clean_up.callback(_remove_lock, path)

    def _check_earlier_result(self) -> None:
        held = [self.path / name for name in self.names if (self.path / name).exists()]
        if blocking := [file for file in held if file.is_dir()]:
            raise InputError(f"{blocking[0]} is a folder, so it cannot be written: change --out.")
        if self._force or not held:
            return
        if self._resume and self.path / FIT in held and self.path / SUMMARY not in held:
            self.unfinished_fit = self.path / FIT
            return
        raise self.occupied(held[0].name)

    def occupied(self, what: str) -> InputError:
        """The refusal to overwrite."""
        return InputError(
            f"{self.path} already holds a result ({what}): choose another folder, or overwrite it "
            "with --force (force=True in Python)."
        )


def file_in_folder(out: Path | None, suffixes: Sequence[str], name: str, force: bool) -> Folder:
    """For a command with one result: `out` is that file, or a folder for one called `name`."""
    if out is not None and out.suffix.lower() in suffixes:
        return Folder(out.parent, (out.name,), force=force)
    return Folder(out, (name,), force=force)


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


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _remove_lock(path: Path) -> None:
    with suppress(OSError):  # Windows keeps an open file, and filelock removes it there.
        path.unlink()
