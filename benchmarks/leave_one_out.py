"""What leave-one-out costs beside its fit, how often k-hat passes, and how far Laplace's is off.

python -m benchmarks.leave_one_out thesis faims spectra.npz --laplace
python -m benchmarks.leave_one_out spectra.npz --options
"""

import argparse
import time
from pathlib import Path

import numpy as np
import xarray as xr

import bayes_stpca as bs
from benchmarks import data

_OPTIONS = {"robust": True, "smooth_noise": True, "unequal_components": True}


def case(name: str, with_options: bool) -> tuple["bs.StPCA", xr.DataArray]:
    """A simulated case by its name, or a file with five components, or two for few samples."""
    if name == "thesis":
        return data.THESIS_MODEL, data.thesis(data.COMPARED_SEED)
    if name == "faims":
        return bs.StPCA(6), data.faims(64, (512, 51))
    samples = bs.read(name)
    k = 5 if len(samples) > 20 else 2
    return (
        bs.StPCA(k, transformation="asinh", **_OPTIONS) if with_options else bs.StPCA(k)
    ), samples


def measure(name: str, options: argparse.Namespace) -> None:
    """Print one case's figures. Times are in CPU seconds."""
    model, samples = case(name, options.options)
    began = time.process_time()
    fit = getattr(bs, options.method)(model, samples, progress=False)
    fitted = time.process_time()
    table = fit.leave_one_out()
    passes = table["pareto_k"] < 0.7
    print(
        f"{Path(name).stem}, {fit.headline}: fit {fitted - began:.1f} s, leave-one-out "
        f"{time.process_time() - fitted:.1f} s, k-hat passes for {passes.sum()} of {len(table)}",
        flush=True,
    )
    if options.laplace:
        quick = bs.laplace(model, samples, progress=False).leave_one_out()
        is_trusted = passes & (quick["pareto_k"] < 0.7)
        errors = np.abs(quick["elpd"] - table["elpd"])[is_trusted]
        print(
            f"  Laplace, on the {len(errors)} samples that pass in both: off by "
            f"{errors.median():.2f} nat in the median and {errors.max():.2f} at most. Its total is "
            f"off by {quick['elpd'].sum() - table['elpd'].sum():.1f}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--method", default="nuts")
    parser.add_argument("--options", action="store_true", help="those that real data need")
    parser.add_argument("--laplace", action="store_true")
    arguments = parser.parse_args()
    for each in arguments.cases:
        measure(each, arguments)
