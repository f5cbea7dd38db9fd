"""The textbook and the expert model in CmdStan, from conda-forge."""

import csv
import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.peers import problem, runs

PREFIX = "~/.cache/bayes-stpca/cmdstan"
_INSTALL = f"micromamba create -y -p {PREFIX} -c conda-forge cmdstan"
# The suffix keeps CmdStan's objects for this processor apart from those of its default build.
_FLAGS = "STANCFLAGS=--O1 STAN_NO_RANGE_CHECKS=true CXXFLAGS_OPTIM=-march=native STAN_FLAGS=_native"


def textbook(cap: float) -> dict[str, Any]:
    inputs = problem.textbook_inputs()
    starts = [{"hyper": np.exp(inputs["prior_loc"])}] * problem.CHAINS
    options = "num_warmup=0 adapt engaged=0 algorithm=hmc "
    options += f"stepsize={runs.TEXTBOOK_STEP} engine=nuts max_depth={runs.TEXTBOOK_DEPTH}"
    return _missing() or runs.timing(*_run("textbook", inputs, starts, options, cap)) | _version()


def expert(cap: float, lengths: int) -> dict[str, Any]:
    inputs, starts = problem.expert_inputs(lengths)
    options = f"num_warmup={runs.EXPERT_WARMUP} save_warmup=1 algorithm=hmc metric=unit_e"
    return _missing() or runs.efficiency(*_run("expert", inputs, starts, options, cap)) | _version()


def _home() -> Path:
    return Path(os.environ.get("CMDSTAN") or f"{PREFIX}/bin/cmdstan").expanduser()


def _missing() -> dict[str, str]:
    if (_home() / "makefile").exists() and shutil.which(_make()[0]):
        return {}
    return {"skipped": f"CmdStan was not found: set CMDSTAN, or run `{_INSTALL}`"}


def _make() -> list[str]:
    """The conda build needs the compilers of its own environment."""
    if os.environ.get("CMDSTAN"):
        return ["make"]
    return ["micromamba", "run", "-p", str(Path(PREFIX).expanduser()), "make"]


def _build(target: str | Path) -> None:
    command = [*_make(), "-s", "-C", _home(), *_FLAGS.split(), target]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def _version() -> dict[str, str]:
    text = subprocess.check_output([_home() / "bin" / "stanc", "--version"], text=True)
    return {"version": text.strip()}


def _run(
    name: str, inputs: dict[str, Any], starts: list[Any], options: str, cap: float
) -> tuple[list[runs.Chain], float]:
    """The chains and the time to compile. CmdStan writes each draw at once, so it can be killed."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        shutil.copy(Path(__file__).with_name(f"{name}.stan"), folder)
        # CmdStan would take a file name that starts with a digit for a radius.
        files = {"data": inputs} | {f"start{i}": start for i, start in enumerate(starts)}
        for stem, values in files.items():
            (folder / f"{stem}.json").write_text(json.dumps(values, default=np.ndarray.tolist))
        _build("src/cmdstan/main_native.o")  # Once for each installation, so it is not timed.
        began = time.perf_counter()
        _build(folder / name)
        compilation = time.perf_counter() - began
        began = time.perf_counter()
        command = f"./{name} sample num_samples=1000000 {options} data file=data.json random seed=1"
        processes = [
            subprocess.Popen(
                f"{command} id={i + 1} init=start{i}.json output file={i}.csv".split(),
                cwd=folder,
                stdout=subprocess.DEVNULL,
            )
            for i in range(len(starts))
        ]
        try:
            time.sleep(cap)
            if any(process.poll() is not None for process in processes):
                raise RuntimeError(f"A chain of {name}.stan ended before its cap.")
        finally:
            for process in processes:
                process.kill()
                process.wait()
        seconds = time.perf_counter() - began
        chains = [_read(folder / f"{i}.csv", seconds, inputs["k"]) for i in range(len(starts))]
    return chains, compilation


def _read(path: Path, seconds: float, k: int) -> runs.Chain:
    with path.open() as file:
        rows = csv.reader(line for line in file if line[0] != "#" and line.endswith("\n"))
        names = np.array([name.split(".")[0] for name in next(rows, [])], dtype=str)
        wanted = ("n_leapfrog__", "divergent__", "hyper", "gram")
        columns = np.flatnonzero(np.isin(names, wanted))
        table = np.array([[row[i] for i in columns] for row in rows], dtype=float)
    table = table.reshape(len(table), len(columns))
    steps, diverging, hyper, gram = (table[:, names[columns] == name] for name in wanted)
    # Stan takes one more gradient at the start of each trajectory.
    return runs.Chain(seconds, steps.ravel() + 1, diverging.ravel(), hyper, gram.reshape(-1, k, k))
