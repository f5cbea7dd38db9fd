"""Whether the scan finds differences where they are, and only there.

    python -m benchmarks.scan null wine.npz nmr.npz
    python -m benchmarks.scan peaks wine.npz nmr.npz scans masked gaps leak
    python -m benchmarks.scan whole nmr.npz unequal heavy repeats days
    python -m benchmarks.scan cost

A file is read by `bs.read`, and gets the model that `choose_model` picks. Any other name is a
simulation. `null` and `peaks` scan a quick fit's scores, and `whole` fits by Laplace.
"""

import argparse
import math
import time
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.ndimage
import scipy.stats
import xarray as xr

import bayes_stpca as bs
from bayes_stpca._runtime import numerics
from bayes_stpca.analysis.design import study_design
from bayes_stpca.assessment.effects.provisional import quick_scanner
from bayes_stpca.data.faims import simulate_faims
from bayes_stpca.data.folds import sample_groups
from bayes_stpca.data.terms import Roles
from bayes_stpca.results.statistics import INTERVAL
from bayes_stpca.scan.differences import summaries
from bayes_stpca.scan.scanner import FDR, Scanner

WIDTH = 3.0  # A planted peak's sd, in steps.
STRONG = math.log(10)
_NEAR = 3  # The widths from a peak's centre, beyond which a region is false.
_STEPS = np.arange(120.0)


class Planted(NamedTuple):
    """A study with random labels, whose cases have one more peak."""

    data: xr.DataArray
    truth: np.ndarray  # The peak, on the features' dimensions.


def relabelled(data: xr.DataArray, rng: np.random.Generator) -> xr.DataArray:
    """Whole groups trade their labels."""
    groups = sample_groups(data)
    labels = data["label"].values[np.unique(groups, return_index=True)[1]]
    return data.assign_coords(label=("sample", rng.permutation(labels)[groups]))


def plant(data: xr.DataArray, height: float, rng: np.random.Generator) -> Planted:
    """Half of the groups get a peak at a random feature, so many of that feature's sds high."""
    groups = sample_groups(data)
    is_case = (rng.permutation(groups.max() + 1) % 2 == 1)[groups]
    sds = data.std("sample").fillna(0.0).values
    centre = np.unravel_index(rng.choice(np.flatnonzero(sds)), sds.shape)
    truth = np.full(sds.shape, height * sds[centre])
    for dim, at, steps in zip(data.dims[1:], centre, np.indices(sds.shape), strict=True):
        is_axis = data[dim].dtype.kind in "iuf"
        truth *= np.exp(-(((steps - at) / WIDTH) ** 2) / 2) if is_axis else steps == at
    data = data + np.multiply.outer(is_case, truth)
    return Planted(
        data.assign_coords(label=("sample", np.where(is_case, "case", "control"))), truth
    )


def scans(height: float, rng: np.random.Generator) -> Planted:
    """A spot in 40 FAIMS scans."""
    return plant(simulate_faims(40, (48, 24), int(rng.integers(2**31))), height, rng)


def masked(height: float, rng: np.random.Generator) -> Planted:
    """The same with the quieter half of the pixels masked."""
    data = simulate_faims(40, (48, 24), int(rng.integers(2**31)))
    variance = scipy.ndimage.gaussian_filter(data.values.var(0), 2)
    is_kept = xr.Variable(data.dims[1:], variance > np.median(variance))
    return plant(data.where(is_kept), height, rng)


def gaps(height: float, rng: np.random.Generator) -> Planted:
    """The same with a tenth of the cells missing."""
    data, truth = scans(height, rng)
    return Planted(data.where(rng.random(data.shape) > 0.1), truth)


def leak(height: float, rng: np.random.Generator) -> Planted:
    """A peak twice as wide on one background factor, so that it leaks into the only score."""
    is_case = rng.permutation(40) % 2 == 1
    background = np.outer(rng.normal(size=40), 1 + np.sin(_STEPS / 15) / 2)
    truth = height * np.exp(-(((_STEPS - rng.integers(120)) / (2 * WIDTH)) ** 2) / 2)
    values = background + np.outer(is_case, truth) + 0.1 * rng.normal(size=(40, 120))
    return Planted(_study(values, is_case), truth)


def unequal(rng: np.random.Generator) -> xr.DataArray:
    """No difference in the mean, between 6 cases and 34 controls with a third of their sd."""
    is_case = np.arange(40) < 6
    amounts = np.where(is_case, 3, 1)[:, None] * rng.normal(size=(40, 3))
    return _study(_traces(amounts, rng.normal(size=(40, 120))), is_case)


def heavy(rng: np.random.Generator) -> xr.DataArray:
    """No difference, with Student's t on three degrees of freedom in place of the normal."""
    values = _traces(rng.standard_t(3, (40, 3)), rng.standard_t(3, (40, 120)))
    return _study(values, np.arange(40) < 20)


def repeats(rng: np.random.Generator) -> xr.DataArray:
    """No difference, among 8 subjects with 5 repeats each."""
    return _nested(rng, "subject", own_sd=0.3)


def days(rng: np.random.Generator) -> xr.DataArray:
    """No difference, with one class measured on each of 8 days, whose column has no role."""
    return _nested(rng, "measured_on", own_sd=1.0)


PEAKS = {"scans": scans, "masked": masked, "gaps": gaps, "leak": leak}
NULLS = {"unequal": unequal, "heavy": heavy, "repeats": repeats, "days": days}


def false_alarms(data: xr.DataArray, model: bs.StPCA, tries: int) -> dict[str, float]:
    """The true labels' local evidence, and how many random labellings reach 10 or have a region."""
    rng = np.random.default_rng(0)
    counts = {"strong": 0, "with a region": 0}
    with numerics():
        true = quick_scanner(data, _of_label(model))
        for _ in range(tries):  # The quick fit does not see the labels, so it serves them all.
            observations = replace(true.observations, data=relabelled(true.observations.data, rng))
            scanner = Scanner(observations, Roles(("label",)), true.scores, true.noise_scales)
            counts["strong"] += scanner.log_bayes_factor("label") >= STRONG
            counts["with a region"] += bool(scanner.regions("label"))
        return counts | {"true labels, nats": true.log_bayes_factor("label")}


def search(planted: Planted, scanner: Scanner) -> dict[str, float]:
    """What one scan makes of a planted peak, beside t-tests with the same false discovery rate."""
    flatten = scanner.observations.features.flatten
    truth = flatten(planted.truth)
    centre = truth.argmax()
    is_near = truth > truth.max() * math.exp(-(_NEAR**2) / 2)
    extents = [region.extent for region in scanner.regions("label")]
    is_true = [each.is_rise and is_near[each.features].any() for each in extents]
    estimates = scanner.differences("label", scanner.contrasts("label"), measured=True)
    ends = summaries(estimates, INTERVAL)
    is_covered = (ends["low"][0] <= truth) & (truth <= ends["high"][0])

    units = scanner.units("label")
    rows = units.average(flatten(planted.data.values))
    is_case = units.columns[:, 0] > 0.5
    tests = scipy.stats.ttest_ind(rows[is_case], rows[~is_case], nan_policy="omit")
    is_discovery = scipy.stats.false_discovery_control(np.nan_to_num(tests.pvalue, nan=1)) <= FDR
    return {
        "found": any(is_true),
        "top within a width": any(truth[e.top] >= truth.max() * math.exp(-0.501) for e in extents),
        "found by t-tests": (is_discovery & is_near).any(),
        "regions": len(extents),
        "false": len(extents) - sum(is_true),
        "peak covered": is_covered[centre],
        "features covered": is_covered.mean(),
    }


def searches(
    simulate: Callable[[float, np.random.Generator], Planted],
    model: bs.StPCA,
    height: float,
    tries: int,
) -> pd.Series:
    """The totals of `search`, but for the mean share of the features that are covered."""
    rng = np.random.default_rng(0)
    rows = []
    with numerics():
        for _ in range(tries):
            planted = simulate(height, rng)
            rows.append(search(planted, quick_scanner(planted.data, _of_label(model))))
    table = pd.DataFrame(rows, dtype=float)
    totals = table.sum()
    totals["features covered"] /= tries
    return totals


def whole_factors(studies: Iterator[xr.DataArray], model: bs.StPCA) -> pd.DataFrame:
    """The label's row of `compare_effects` for each study, with the roles that `analyse` gives."""
    rows = []
    for data in studies:
        design = study_design(data)
        with_effects = replace(model, effects=design.effects, adjust=design.adjust)
        fit = bs.laplace(with_effects, design.data, draws=240, progress=False)
        rows.append(bs.compare_effects(fit, progress=False).loc["label"])
    return pd.DataFrame(rows)


def cost() -> None:
    """The time and the memory of the scan, on 64 whole FAIMS scans."""
    data = simulate_faims(64, (512, 51))
    with numerics():
        scanner = quick_scanner(data, bs.StPCA(6, effects=["label"]))
        tracemalloc.start()
        start = time.process_time()
        count = len(scanner.regions("label"))
        scanner.differences("label", scanner.contrasts("label"), measured=True)
    peak = tracemalloc.get_traced_memory()[1] / 2**20
    print(f"{count} regions and the map: {time.process_time() - start:.1f} CPU-s, {peak:.0f} MB")


def _of_label(model: bs.StPCA) -> bs.StPCA:
    return replace(model, effects=("label",))


def _traces(amounts: np.ndarray, noise: np.ndarray) -> np.ndarray:
    peaks = np.exp(-(((_STEPS - np.array([[25], [60], [95]])) / 6) ** 2) / 2)
    return amounts @ peaks + 0.2 * noise


def _nested(rng: np.random.Generator, column: str, own_sd: float) -> xr.DataArray:
    level = np.arange(40) // 5
    amounts = rng.normal(size=(8, 3))[level] + own_sd * rng.normal(size=(40, 3))
    data = _study(_traces(amounts, rng.normal(size=(40, 120))), level % 2 == 1)
    return data.assign_coords({column: ("sample", [f"{column} {i}" for i in level])})


def _study(values: np.ndarray, is_case: np.ndarray) -> xr.DataArray:
    coords = {"step": _STEPS, "label": ("sample", np.where(is_case, "case", "control"))}
    return xr.DataArray(values, coords, ("sample", "step"))


def _read(path: str) -> tuple[xr.DataArray, bs.StPCA]:
    data = bs.read(path)
    choice = bs.choose_model(data, effects=["label"], progress=False)
    print(choice.code, flush=True)
    return data, choice.model


def _print_peaks(name: str, tries: int) -> None:
    if name in PEAKS:
        simulate = PEAKS[name]
        model = bs.StPCA(1 if name == "leak" else 3)
    else:
        data, model = _read(name)

        def simulate(height: float, rng: np.random.Generator) -> Planted:
            return plant(data, height, rng)

    by_height = {height: searches(simulate, model, height, tries) for height in (1.0, 2.5)}
    print(pd.DataFrame(by_height).T.round(2).to_string(), flush=True)


def _print_whole(name: str, tries: int) -> None:
    rng = np.random.default_rng(0)
    if name in NULLS:
        studies = (NULLS[name](rng) for _ in range(tries))
        model = bs.StPCA(3, unequal_components=True)
    else:
        data, model = _read(name)
        studies = (relabelled(data, rng) for _ in range(tries))
    factors = whole_factors(studies, model).filter(like="log_bayes_factor")
    print((factors >= STRONG).sum().to_string(), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("check", choices=["null", "peaks", "whole", "cost"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--tries", type=int)
    options = parser.parse_args()
    if options.check == "cost":
        cost()
    for name in options.names:
        print(name, flush=True)
        if options.check == "null":
            print(false_alarms(*_read(name), options.tries or 100), flush=True)
        elif options.check == "peaks":
            _print_peaks(name, options.tries or 20)
        else:
            _print_whole(name, options.tries or 20)


if __name__ == "__main__":
    main()
