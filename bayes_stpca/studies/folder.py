"""The folder of an experiment: `study.json` says what it holds, and `records/` has each run."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bayes_stpca._errors import InputError
from bayes_stpca._files import atomic, write_json
from bayes_stpca.studies.fingerprint import fingerprint, holds_function
from bayes_stpca.studies.tasks import RunRecord, Task

MANIFEST = "study.json"
Levels = Mapping[str, Mapping[object, object]]  # Each dimension's objects, by label.


@dataclass(frozen=True)
class ExperimentFolder:
    path: Path

    @property
    def records(self) -> Path:
        return self.path / "records"

    def claim(self, settings: dict[str, Any], levels: Levels) -> None:
        """Start an experiment here, or make sure that the one here has these settings and grid."""
        manifest = self.path / MANIFEST
        settings = settings | {"grid": _grid_digests(levels)}
        stored = _load(manifest)
        if manifest.exists() or self.records.exists():
            comparable = _with_name(stored, settings, levels) if "experiment" in stored else stored
            if changed := [name for name in settings if comparable.get(name) != settings[name]]:
                raise InputError(
                    f"{self.path} holds a study with other settings ({', '.join(changed)}): "
                    "restore them to resume, or choose another folder."
                )
        try:
            if stored != settings:
                self.path.mkdir(parents=True, exist_ok=True)
                write_json(settings, manifest)
            self.records.mkdir(exist_ok=True)
        except OSError as error:
            raise InputError(f"A study cannot be kept in {self.path}: {error.strerror}.") from error

    def load(self, task: Task) -> RunRecord:
        """The task's record, which is empty if it has not run."""
        return _load(self._record_path(task))

    def save(self, task: Task, record: RunRecord) -> None:
        with atomic(self._record_path(task)) as temporary:
            temporary.write_text(json.dumps(record), encoding="utf-8")

    def _record_path(self, task: Task) -> Path:
        return self.records / f"{'-'.join(map(str, task.position))}.json"


def _grid_digests(levels: Levels) -> list:
    return [
        [dim, [[str(label), fingerprint(value)] for label, value in level.items()]]
        for dim, level in levels.items()
    ]


def _with_name(stored: dict[str, Any], settings: dict[str, Any], levels: Levels) -> dict[str, Any]:
    """The settings of a folder that version 0.1 began, which is of version 1 and has no name.

    It knew functions by digests of their bytecode, which say nothing now. So it takes the name
    and the functions that it is given, once everything else agrees.
    """
    functions = {
        (dim, str(label)): fingerprint(value)
        for dim, level in levels.items()
        for label, value in level.items()
        if holds_function(value)
    }
    grid = [
        [dim, [[label, functions.get((dim, label), digest)] for label, digest in level]]
        for dim, level in stored.get("grid", [])
    ]
    adopted = {"name": settings["name"], "arguments": settings["arguments"]}
    return stored | adopted | {"version": "1", "grid": grid}


def _load(path: Path) -> dict[str, Any]:
    """The file's content, or nothing if it is absent or was cut short by a power failure."""
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}
