"""How reading grows with the file: `python -m benchmarks.reading [WORD ...]`.

Each layout is written at one size and at ten times that. The time is the best of three readings,
in CPU seconds, and the memory is the peak that Python and NumPy allocate during one more.
With words, only the layouts whose names hold one of them are timed.
"""

import gzip
import sys
import tempfile
import time
import tracemalloc
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import savemat

from bayes_stpca import InputError, read
from benchmarks import machine

Reading = Callable[[], object]


def noise(rows: int, columns: int) -> np.ndarray:
    return np.random.default_rng(0).normal(size=(rows, columns)).round(4)


def table(rows: int, columns: int, header: str = "{}") -> pd.DataFrame:
    names = [header.format(400 + 2 * column) for column in range(columns)]
    ids = pd.Index([f"s{row}" for row in range(rows)], name="id")
    return pd.DataFrame(noise(rows, columns), ids, names)


def wide(path: Path, frame: pd.DataFrame, **options: object) -> Reading:
    frame.to_excel(path) if path.suffix == ".xlsx" else frame.to_csv(path)
    return partial(read, path, **options)


def long(folder: Path, size: int) -> Reading:
    rows = table(40 * size, 500).stack().rename_axis(["id", "nm"]).rename("value").to_frame()
    return wide(folder / "a.csv", rows.assign(sd=noise(len(rows), 1)), value="value")


def spectra(folder: Path, files: int, points: int, **options: object) -> Reading:
    for number, values in enumerate(noise(files, points)):
        pairs = np.c_[np.arange(points) * (1 + number * 1e-6), values]
        np.savetxt(folder / f"{number}.txt", pairs, "%.4f", header="A preamble\nof two lines")
    return partial(read, folder, **options)


def sensors(folder: Path, size: int, *, rows_of_headers: int) -> Reading:
    frame = table(20, 2000 * size)
    names = pd.MultiIndex.from_product([["W1C", "W5S", "W3C", "W6S"], range(500 * size)])
    frame.columns = names if rows_of_headers == 2 else names.map("{0[0]}_{0[1]}".format)
    return wide(folder / "a.csv", frame)


def bins(folder: Path, size: int) -> Reading:
    frame = table(20, 2000 * size)
    frame.columns = [f"{low / 100}...{(low + 1) / 100}" for low in range(frame.shape[1])]
    return wide(folder / "a.csv", frame.T.rename_axis("ppm"), transpose=True)


def rows_above(folder: Path, size: int) -> Reading:
    frame = table(100 * size, 400)
    codes = np.arange(len(frame))
    levels = [codes // 2, codes % 3, frame.index]
    frame.index = pd.MultiIndex.from_arrays(levels, names=["Oil:", "Label:", "Wavenumber"])
    return wide(folder / "a.csv", frame.T, transpose=True)


def sheet(folder: Path, size: int) -> Reading:
    frame = table(1000 * size, 10)
    rows = np.arange(len(frame))
    columns = {
        "order": rows[::-1],
        "label": np.array(["ill", "ILL", "well", "QC", "?"])[rows % 5],
        "patient_id": rows // 2,
        "date": pd.date_range("1990-01-01", periods=len(rows)).strftime("%d/%m/%Y"),
        "age": 50 + 10 * noise(len(rows), 1)[:, 0],
    }
    pd.DataFrame(columns, frame.index).to_csv(folder / "sheet.csv")
    return wide(folder / "a.csv", frame, sample_sheet=folder / "sheet.csv", drop={"label": "QC"})


def subjects(folder: Path, size: int) -> Reading:
    names = [f"p{number}" for number in range(10 * size)]
    for name in names:
        (folder / "runs" / name).mkdir(parents=True)
        spectra(folder / "runs" / name, 2, 100)
    labels = pd.Series(np.arange(len(names)) % 2, pd.Index(names, name="subject"), name="label")
    labels.to_csv(folder / "sheet.csv")
    return partial(read, folder / "runs", sample_sheet=folder / "sheet.csv")


def bounds(folder: Path, size: int) -> Reading:
    frame = table(40 * size, 1000)
    return wide(folder / "a.csv", frame.astype(object).where(frame > -0.8, "<-0.8"))


def jcamp(folder: Path, size: int) -> Reading:
    rows = (1000 * noise(5000 * size, 10)).astype(int)
    labels = f"##TITLE=a\n##FIRSTX=1\n##LASTX={rows.size}\n##NPOINTS={rows.size}\n"
    labels += "##XYDATA=(X++(Y..Y))"
    lines = np.c_[1 + 10 * np.arange(len(rows)), rows]
    np.savetxt(folder / "a.jdx", lines, "%d", header=labels, footer="##END=", comments="")
    return partial(read, folder / "a.jdx")


def mwtab(folder: Path, size: int) -> Reading:
    frame = table(30 * size, 200)
    frame.columns = [f"{low / 100}...{(low + 1) / 100}" for low in range(frame.shape[1])]
    lines = ["#METABOLOMICS WORKBENCH STUDY_ID:ST1", "VERSION\t1", "#SUBJECT_SAMPLE_FACTORS:\tx"]
    for row, name in enumerate(frame.index):
        lines.append(f"SUBJECT_SAMPLE_FACTORS\t-\t{name}\tDiagnosis:{'ab'[row % 2]}\t")
    binned = frame.T.to_csv(sep="\t", index_label="Bin range(ppm)", lineterminator="\n")
    lines += ["#NMR_BINNED_DATA", "NMR_BINNED_DATA_START", f"{binned}NMR_BINNED_DATA_END", "#END\n"]
    (folder / "a.txt").write_text("\n".join(lines))
    return partial(read, folder / "a.txt")


def struct(folder: Path, size: int) -> Reading:
    study = {"X": noise(300 * size, 1000), "wavelength": np.arange(1000.0)}
    savemat(folder / "a.mat", {"study": study}, do_compression=True)
    return partial(read, folder / "a.mat")


def parquet(folder: Path, size: int) -> Reading:
    table(100 * size, 300).to_parquet(folder / "a.parquet")
    return partial(read, folder / "a.parquet")


def mccims(folder: Path, size: int) -> Reading:
    times = ",".join(map(str, range(300)))
    header = f"#,data type,IMS raw data\n\\,tR,{times}\n1/K0,tDcorr,{times}"
    lines = np.c_[np.arange(500 * size), 100 * noise(500 * size, 301)]
    np.savetxt(folder / "a.csv", lines, "%d", ",", header=header, comments="")
    return partial(read, folder / "a.csv")


LAYOUTS: dict[str, Callable[[Path, int], Reading]] = {
    "table, more samples": lambda at, n: wide(at / "a.csv", table(100 * n, 1000)),
    "table, more features": lambda at, n: wide(at / "a.csv", table(20, 5000 * n, "{} nm")),
    "table, samples in columns": lambda at, n: wide(
        at / "a.csv", table(20, 5000 * n).T.rename_axis("nm"), transpose=True
    ),
    "table, compressed": lambda at, n: wide(at / "a.csv.gz", table(100 * n, 1000)),
    "sensors side by side": partial(sensors, rows_of_headers=1),
    "sensors over times": partial(sensors, rows_of_headers=2),
    "sensors end to end": lambda at, n: wide(at / "a.csv", table(20, 2000 * n), sensors=4),
    "bins named by ranges": bins,
    "several header rows": rows_above,
    "sheet of samples": sheet,
    "sheet of folders": subjects,
    "censored cells": bounds,
    "workbook": lambda at, n: wide(at / "a.xlsx", table(20 * n, 500)),
    "long table": long,
    "spectra, more files": lambda at, n: spectra(at, 10 * n, 1000),
    "spectra, more points": lambda at, n: spectra(at, 3, 5000 * n),
    "spectra, resampled, aligned and normalised": lambda at, n: spectra(
        at, 3, 5000 * n, resample=True, align={"time": 50}, normalise="snv"
    ),
    "JCAMP-DX": jcamp,
    "mwTab": mwtab,
    "MATLAB struct": struct,
    "Parquet": parquet,
    "MCC-IMS": mccims,
}


def cost(reading: Reading) -> tuple[float, float]:
    """CPU seconds, and peak megabytes."""
    seconds = []
    for _ in range(3):
        start = time.process_time()
        reading()
        seconds.append(time.process_time() - start)
    tracemalloc.start()
    reading()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(seconds), peak / 1e6


def refusal(path: Path) -> float:
    """The CPU seconds in which a file that unpacks to 3 GiB is refused."""
    block = b"0," * 2**25
    if path.suffix == ".gz":
        path.write_bytes(48 * gzip.compress(block))
    else:
        with (
            zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
            archive.open("a.csv", "w", force_zip64=True) as member,
        ):
            member.writelines([block] * 48)
    start = time.process_time()
    try:
        read(path)
    except InputError:
        return time.process_time() - start
    raise AssertionError(f"{path.name} was read.")


def main(words: list[str]) -> None:
    print(machine.describe())
    print(f"{'':44}{'seconds':>9}{'ratio':>7}{'MB':>7}{'ratio':>7}")
    for name, layout in LAYOUTS.items():
        if words and not any(word in name for word in words):
            continue
        costs = []
        for size in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                costs.append(cost(layout(Path(folder), size)))
        (seconds, memory) = costs[1]
        ratios = np.divide(costs[1], costs[0])
        print(f"{name:44}{seconds:9.2f}{ratios[0]:7.1f}{memory:7.0f}{ratios[1]:7.1f}", flush=True)
    if words:
        return
    with tempfile.TemporaryDirectory() as folder:
        for name in ("a.csv.gz", "a.zip"):
            print(f"{name} of 3 GiB is refused in {refusal(Path(folder, name)):.2f} s")


if __name__ == "__main__":
    main(sys.argv[1:])
