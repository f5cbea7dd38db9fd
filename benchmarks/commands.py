"""The command line's cases. Each is timed from the start of its process."""

import json
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.machine import timed

Result = dict[str, Any]
_COMMAND = [sys.executable, "-m", "bayes_stpca"]


def show_help(repeats: int) -> Result:
    call = partial(subprocess.run, [*_COMMAND, "--help"], check=True, stdout=subprocess.DEVNULL)
    return {"seconds": statistics.median(timed(call)[1] for _ in range(repeats))}


def demo() -> Result:
    return _run() | {"second_seconds": _run()["seconds"]}


def sparse_scans(file: str | None, shape: tuple[int, int]) -> Result:
    source = Path(file).name if file else "simulated FAIMS"
    if not file:
        from benchmarks import data

        data.faims(7, shape).to_netcdf(file := "scans.nc")
    return _run(file, "--model", "spstpca", "--components", "3") | {"data": f"{source}, k = 3"}


def _run(*arguments: str) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        command = [*_COMMAND, "run", *arguments, "--out", folder]
        done, seconds = timed(partial(subprocess.run, command, capture_output=True, text=True))
        if not (path := Path(folder, "summary.json")).exists():
            raise RuntimeError(done.stderr)
        summary = json.loads(path.read_text())
    return {
        "seconds": seconds,
        "reliable": summary["reliable"],
        "problems": summary["problems"],
        "evidence_error": summary["evidence"]["error"],
        **summary["diagnostics"],
    }
