"""One case in a process of its own, so that its compilation and its peak memory are its own."""

import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks import release
from benchmarks.cases import Case
from benchmarks.machine import describe


def run(case: Case, latest: Path) -> dict[str, Any]:
    """What the case measured, or why it failed. `latest` is a Python with the newest libraries."""
    python = latest if case.on == "latest" else Path(sys.executable)
    if case.lacks:
        return {"skipped": case.lacks}
    if not python.exists():
        return {"skipped": "the newest libraries are not installed: run `make bench`"}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "result.json"
        if case.on == "release":
            release.install(folder)  # The working folder comes first on Python's path.
        # A cache of the user's would hide the time to compile.
        environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
        environment |= {"TMPDIR": folder, "XDG_CACHE_HOME": folder}
        process = subprocess.Popen(
            [python, "-m", __name__, case.function, json.dumps(case.options), path],
            cwd=folder,
            env=environment | {"PYTHONPATH": str(release.ROOT)},
            start_new_session=True,  # So that its own children can be stopped with it.
        )
        try:
            status = process.wait(case.limit)
        except subprocess.TimeoutExpired:
            return {"failed": f"stopped after {case.limit:.0f} s"}
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        return json.loads(path.read_text()) if path.exists() else {"failed": f"exit {status}"}


def _measure(function: str, options: str, path: str) -> None:
    module, name = function.split(":")
    result = getattr(import_module(f"benchmarks.{module}"), name)(**json.loads(options))
    unit = 1 if sys.platform == "darwin" else 1024
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    result |= {"peak_bytes": unit * max(u.ru_maxrss for u in usages), "machine": describe()}
    Path(path).write_text(json.dumps(result))


if __name__ == "__main__":
    _measure(*sys.argv[1:])
