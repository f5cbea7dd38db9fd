"""What `choose_model` gains on real data, and what its pick costs.

    python -m benchmarks.real_data density wine.npz --group label
    python -m benchmarks.real_data fit wine.npz --out fits
    python -m benchmarks.real_data smooth wine.npz --components 5
    python -m benchmarks.real_data laplace fits/wine.nc

`smooth` needs nothing that release 0.1.0 lacks, so it can time that release for comparison.
"""

import argparse
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import xarray as xr
from sklearn.model_selection import GroupKFold

import bayes_stpca as bs


@contextmanager
def timed(name: str) -> Iterator[None]:
    """Print the time that a step takes."""
    wall = time.perf_counter()
    cpu = time.process_time()
    yield
    wall = time.perf_counter() - wall
    cpu = time.process_time() - cpu
    print(f"{name}: {wall:.1f} s, {cpu:.1f} CPU-s", flush=True)


def held_out(model: "bs.StPCA", data: xr.DataArray, split: tuple, method: str) -> np.ndarray:
    """The test samples' log densities per feature."""
    if method == "laplace":
        fit = bs.laplace(model, data[split[0]], draws=100, progress=False)
        return fit.log_predictive(data[split[1]]).values / int(data[0].count())
    from bayes_stpca.selection.choice.held_out_density import Candidate, Evaluator

    candidate = Candidate(*(getattr(model, name) for name in Candidate._fields))
    evaluator = Evaluator.of(model, model.observe(data), [split], np.random.default_rng(0))
    return evaluator.densities([candidate])[0, split[1]]


def density(data: xr.DataArray, options: argparse.Namespace) -> None:
    """The pick against the published model, in folds that the choice never saw."""
    groups = data["group"].values if "group" in data.coords else np.arange(len(data))
    splits = list(
        GroupKFold(options.folds, shuffle=True, random_state=0).split(groups, None, groups)
    )
    found = []
    for split in splits[: options.first]:
        choice = bs.choose_model(data[split[0]], progress=False)
        print(choice.code, flush=True)
        models = bs.StPCA(options.components), choice.model
        found.append([held_out(model, data, split, options.method) for model in models])
    published, pick = np.hstack(found)
    print(
        f"Median {np.median(pick):.2f} against {np.median(published):.2f}, a gain of "
        f"{np.median(pick) - np.median(published):.2f}; the worst of {len(pick)} samples is "
        f"{np.median(pick) - pick.min():.2f} below the median."
    )


def fit(data: xr.DataArray, options: argparse.Namespace) -> None:
    """Choose, sample, save and check."""
    with timed("choose_model"):
        choice = bs.choose_model(data, progress=False)
    print(choice, flush=True)
    with timed("nuts"):
        exact = bs.nuts(choice.model, data)
    options.out.mkdir(parents=True, exist_ok=True)
    exact.save(options.out / f"{options.file.stem}.nc")
    print(*str(exact).splitlines()[:2], *exact.problems, sep="\n")


def smooth(data: xr.DataArray, options: argparse.Namespace) -> None:
    """Time the published model with smooth noise."""
    with timed("nuts with smooth noise"):
        exact = bs.nuts(bs.StPCA(options.components, smooth_noise=True), data, progress=False)
    print(*str(exact).splitlines()[:2], sep="\n")


def laplace(path: Path) -> None:
    """Check a saved fit, and measure Laplace against it."""
    exact = bs.load(path)
    print(bs.check_model(exact).drop(columns="advice").round(3).to_string())
    print(f"{exact.outliers()['flagged'].sum()} samples are flagged.", flush=True)
    with timed("laplace"):
        quick = bs.laplace(exact.model, exact.observations.data, draws=400, progress=False)
    print(*quick.problems, sep="\n")
    unknown = bs.Evidence(np.nan, np.nan, "failed", ("It was not estimated.",))
    table = bs.check_approximation(exact, {"collapsed": quick}, evidence=unknown).droplevel(0)
    columns = ["mean_shift", "sd_ratio", "coverage", "adequate", "principal_angle"]
    print(table[columns].round(2).to_string())


def main() -> None:
    """Run one of the measurements."""
    steps = {step.__name__: step for step in (density, fit, smooth)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("step", choices=[*steps, "laplace"])
    parser.add_argument("file", type=Path)
    parser.add_argument("--group", help="a coordinate to hold out whole, in place of the group")
    parser.add_argument("--folds", type=int, default=4)
    parser.add_argument("--first", type=int, help="stop after this many folds")
    parser.add_argument("--method", choices=["plug-in", "laplace"], default="plug-in")
    parser.add_argument("--components", type=int, default=5, help="for the published model")
    parser.add_argument("--out", type=Path, default=Path("fits"))
    options = parser.parse_args()
    if options.step == "laplace":
        return laplace(options.file)
    data = bs.read(options.file)
    if options.group:
        data = data.assign_coords(group=data[options.group].variable)
    return steps[options.step](data, options)


if __name__ == "__main__":
    main()
