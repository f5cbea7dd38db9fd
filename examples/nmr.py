"""NMR spectra: which chemical shifts vary together, by gsPPCA's inclusion probabilities.

python examples/nmr.py [FILE] [--bin 1] [--components 3]
"""

import argparse

import numpy as np
import xarray as xr

import bayes_stpca as bs


def simulated_spectra(count: int = 40) -> xr.DataArray:
    """Three metabolites of varying concentration, each with two Lorentzian peaks."""
    rng = np.random.default_rng(0)
    shift = np.linspace(0.5, 4.5, 400)
    peaks = np.array([[1.33, 4.11], [2.54, 2.66], [3.05, 4.05]])
    metabolites = (1 / (1 + ((shift - peaks[..., None]) / 0.015) ** 2)).sum(1)
    spectra = rng.lognormal(0, 0.3, (count, 3)) @ metabolites + rng.normal(0, 0.03, (count, 400))
    coords = {"shift": ("shift", shift, {"units": "ppm"})}
    return xr.DataArray(spectra, coords, ("sample", "shift"), attrs={"source": "Simulated spectra"})


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("file", nargs="?", help="by default, simulated spectra")
parser.add_argument("--bin", type=int, help="points of the file to average")
parser.add_argument("--components", type=int, default=3)
parser.add_argument("--out", default="nmr.html")
options = parser.parse_args()

data = bs.read(options.file, bin=options.bin) if options.file else simulated_spectra()

# Pareto scaling lets small peaks count, and keeps the variance that selection goes by.
fit = bs.nuts(bs.GsPPCA(options.components, scale="pareto"), data)
print(fit)

selected = fit.selected(fdr=0.05).to_series()
print(f"{selected.sum()} of {len(selected)} features are selected, with 5% expected to be false:")
runs = (selected != selected.shift()).cumsum()
for _, run in selected[selected].groupby(runs):
    print(f"  {run.index[0]:.4g} to {run.index[-1]:.4g}")
print("Wrote", bs.write_report(fit, options.out))
