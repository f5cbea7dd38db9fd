"""Measure speed and memory beside their targets, the release, NumPyro and Stan."""

import argparse
import json
import os
import sys
import time
from pathlib import Path

from benchmarks import machine, release, report, worker
from benchmarks.cases import cases


def main() -> int:
    names = list(cases(cap=1, smoke=False, nmr=None, scans=None, enoses=None))
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=names, default=names, metavar="CASE", help=", ".join(names))
    add("--cap", type=float, help="seconds that an expert peer samples (90); a textbook one, 1/8")
    add("--out", type=Path, default=Path(__file__).with_name("output"), help="folder for results")
    add("--nmr", type=Path, metavar="FILE", help="real spectra, in place of simulated ones")
    add("--scans", type=Path, metavar="FILE", help="real scans for SpStPCA, likewise")
    add("--enoses", type=Path, metavar="FOLDER", help="the wine, SmellNet and breath e-noses")
    add("--latest", type=Path, default=release.ROOT / ".venv-latest", help="the newest libraries")
    add("--smoke", action="store_true", help="tiny sizes, to check that everything runs")
    options = parser.parse_args()
    files = {name: getattr(options, name) for name in ("nmr", "scans", "enoses")}
    for file in files.values():
        if file and not file.exists():
            parser.error(f"{file} does not exist.")
    if options.cap is not None and not options.cap > 0:
        parser.error("--cap must be above 0.")
    files = {name: file and str(file.resolve()) for name, file in files.items()}
    known = cases(cap=options.cap or (8 if options.smoke else 90), smoke=options.smoke, **files)
    latest = options.latest.absolute() / "bin" / "python"

    options.out.mkdir(parents=True, exist_ok=True)
    path = options.out / ("smoke.json" if options.smoke else "results.json")
    results = json.loads(path.read_text()) if path.exists() else {}
    machine.pin_cores()
    for i, name in enumerate(options.only, 1):
        print(f"[{i}/{len(options.only)}] {name}", end=" ... ", flush=True)
        began = time.perf_counter()
        results[name] = found = {"date": time.strftime("%Y-%m-%d"), "load": os.getloadavg()[0]}
        found |= worker.run(known[name], latest)
        outcome = found.get("failed") or found.get("skipped") or "done"
        print(f"{outcome} ({time.perf_counter() - began:.0f} s)", flush=True)
        path.write_text(json.dumps(results, indent=1))
        page = report.markdown(results, smoke=options.smoke)
        path.with_suffix(".md").write_text(page, encoding="utf-8")
    print(f"\n{page}\nSaved as {path} and {path.with_suffix('.md').name}.")
    return int(any("failed" in results[name] for name in options.only))


if __name__ == "__main__":
    sys.exit(main())
