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

from benchmarks.cases import Case


def run(case: Case) -> dict[str, Any]:
    """What the case measured, or why it failed."""
    # A cache of the user's would hide the time to compile.
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "result.json"
        process = subprocess.Popen(
            [sys.executable, "-m", __name__, case.function, json.dumps(case.options), path],
            cwd=Path(__file__).parent.parent,
            env=environment | {"TMPDIR": folder},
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
    result["peak_bytes"] = unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    Path(path).write_text(json.dumps(result))


if __name__ == "__main__":
    _measure(*sys.argv[1:])
