"""Every method's error against its time: `python -m benchmarks.approximations [FILES] --out DIR`.

It fits the thesis's benchmark, and StPCA(3) to each file. DIR gets a table and a figure, which are
rewritten as it goes, so that a run may be stopped at any time.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import bayes_stpca as bs
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import numerics
from bayes_stpca.diagnostics.approximation import MAX_SHIFT
from bayes_stpca.inference.methods import approximations
from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.inference.sampling import nuts
from bayes_stpca.published.variants import variants
from bayes_stpca.report import sheet
from benchmarks import machine
from benchmarks.data import COMPARED_SEED, THESIS_MODEL, thesis

DRAWS = 1000
COMPONENTS = 3
Result = TypeVar("Result")


def timed(work: Callable[[], Result]) -> tuple[Result, float]:
    """With the CPU seconds of all threads, which a busy machine changes little."""
    began = time.process_time()
    return work(), time.process_time() - began


def measure(model: bs.Model, data: xr.DataArray) -> Iterator[dict[str, object]]:
    """A row for NUTS and for each approximation. The pilot and the table count towards each."""
    posterior = Posterior.of(model, data)
    quiet = Progress(False)
    modes, set_up = timed(lambda: posterior.modes(quiet))
    exact, seconds = timed(lambda: nuts.sample(posterior, nuts.Settings(), quiet))
    evidence = bs.evidence(exact, progress=False)
    yield {
        "method": "nuts",
        "corrected": False,
        "seconds": set_up + seconds,
        "reliable": evidence.reliable,
        "dimensions": len(modes[0].target.start),
    }
    first_seconds: dict[str, float] = {}
    for key, method in approximations(model).items():
        fit, seconds = timed(partial(method.fit, posterior, nuts.Settings(draws=DRAWS), quiet))
        name = key.partition("-")[0]
        table = bs.check_approximation(exact, fit, evidence=evidence)
        # A correction repeats its method's work, but would here be spared the compilation.
        seconds = max(seconds, first_seconds.setdefault(name, seconds))
        yield {
            "method": name,
            "corrected": key != name,
            "seconds": seconds + (0 if variants(model).get(name) else set_up),
            "reliable": fit.reliable,
            "pareto_k": fit.pareto_k,
            "shift": table["mean_shift"].abs().max(),
            "coverage": table["coverage"].min(),
            "adequate": table["adequate"].all(),
            "evidence_error": table["evidence_error"].iloc[0],
            "problems": " ".join(fit.problems),
        }


def draw(table: pd.DataFrame) -> Figure:
    """Error against time for each data set, and against k-hat for all."""
    page = sheet.Sheet(table["data"].nunique() + 1)
    fitted = table.dropna(subset="shift")
    styles = {
        name: (sheet.COLOURS[i], sheet.marker(i))
        for i, name in enumerate(fitted["method"].unique())
    }
    panels = []
    for name, rows in table.groupby("data", sort=False):
        axes = page.panel(str(name), "CPU seconds (dashed: NUTS)", "largest shift (exact sds)")
        axes.axvline(rows["seconds"].iloc[0], color=sheet.GREY, ls="--", lw=1)
        axes.set_xlim(0, 1.1 * rows["seconds"].max())
        panels.append((axes, rows.dropna(subset="shift"), "seconds"))
    axes = page.panel(
        "All sets; hollow marks are corrected", "Pareto k-hat", "largest shift (exact sds)"
    )
    axes.axvline(0.7, color=sheet.GREY, ls="--", lw=1)
    for each, rows, x in [*panels, (axes, fitted, "pareto_k")]:
        each.axhline(MAX_SHIFT, color=sheet.GREY, lw=0.6)
        each.set_yscale("log")
        for row in rows.to_dict("records"):
            colour, marker = styles[row["method"]]
            face = "none" if row["corrected"] else colour
            each.plot(row[x], row["shift"], marker, color=colour, mfc=face)
    page.key([panels[0][0]], {name: sheet.swatch(*style) for name, style in styles.items()})
    return page.figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    cases = {"Thesis": (THESIS_MODEL, thesis(COMPARED_SEED))}
    cases |= {file.stem: (bs.StPCA(COMPONENTS), bs.read(file)) for file in options.files}
    print(machine.describe())
    rows = []
    with numerics():
        for name, case in cases.items():
            for row in measure(*case):
                rows.append({"data": name} | row)
                print(rows[-1], flush=True)
                pd.DataFrame(rows).to_csv(options.out / "approximations.csv", index=False)
            draw(pd.DataFrame(rows)).savefig(options.out / "approximations.png", dpi=110)


if __name__ == "__main__":
    main()
