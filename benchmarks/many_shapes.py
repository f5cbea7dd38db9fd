"""The memory of one process over fits of many shapes, on Linux.

python -m benchmarks.many_shapes [nuts | laplace] [fits]
"""

import sys
from pathlib import Path

import numpy as np

import bayes_stpca as bs

SETTLED = 20  # The fit after which nothing should grow.


def usage() -> tuple[float, int]:
    """The resident memory in MB, and the number of memory mappings."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    mappings = Path("/proc/self/maps").read_text().count("\n")
    return int(status["VmRSS"].split()[0]) / 1024, mappings


def main(method: str = "nuts", fits: str = "60") -> None:
    """Fit 8, 9, 10 and more samples of 30 features, and print what the process holds."""
    rng = np.random.default_rng(0)
    wave = np.sin(np.arange(30) / 4)
    history = []
    for count in range(8, 8 + int(fits)):
        data = rng.normal(size=(count, 1)) * wave + 0.2 * rng.normal(size=(count, 30))
        getattr(bs, method)(bs.StPCA(1), data, draws=200, progress=False)
        history.append(usage())
        if len(history) % 5 == 0:
            memory, mappings = history[-1]
            print(f"After {len(history)} fits: {memory:.0f} MB, {mappings} mappings", flush=True)
    if len(history) > SETTLED:
        memory, mappings = np.divide(history[-1], history[SETTLED - 1])
        print(f"Growth since fit {SETTLED}: memory x {memory:.2f}, mappings x {mappings:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
