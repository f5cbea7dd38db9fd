"""Choose the number of components and the kernel, and plot exact against Laplace evidence.

python examples/choose_model.py [FILE] [--bin 4] [--most 4]
"""

import argparse

from matplotlib.figure import Figure

import bayes_stpca as bs
from bayes_stpca import kernels
from bayes_stpca.data.faims import simulate_faims

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("file", nargs="?", help="by default, simulated FAIMS scans")
parser.add_argument("--bin", type=int, help="points of the file to average along each axis")
parser.add_argument("--most", type=int, default=4, help="the largest number of components")
parser.add_argument("--out", default="evidence.png")
options = parser.parse_args()

data = bs.read(options.file, bin=options.bin) if options.file else simulate_faims()
shapes = {"Matérn 3/2": kernels.Matern(), "squared exponential": kernels.SquaredExponential()}
counts = range(1, options.most + 1)
models = {(name, k): bs.StPCA(k, kernel) for k in counts for name, kernel in shapes.items()}

exact = bs.compare_models(models, data)
laplace = bs.compare_models(models, data, method="laplace")
print(data.attrs["source"], exact, f"Laplace would choose {laplace.best}.", sep="\n")

figure = Figure(figsize=(9, 3.6), layout="constrained")
left, right = figure.subplots(1, 2, sharex=True)
top = exact.table["log_evidence"].max()
for name, colour in zip(shapes, ("#0072B2", "#D55E00"), strict=True):
    keys = [(name, k) for k in counts]
    rows = exact.table.loc[keys]
    approximate = laplace.table.loc[keys, "log_evidence"]
    left.plot(counts, rows["log_evidence"] - top, "o-", color=colour, label=f"{name}, exact")
    left.plot(counts, approximate - top, "x--", color=colour, label=f"{name}, Laplace")
    right.errorbar(
        counts, approximate - rows["log_evidence"], 2 * rows["error"], fmt="o-", c=colour
    )
left.set(xlabel="components", ylabel="log evidence less the best (nats)", xticks=counts)
right.set(xlabel="components", ylabel="Laplace less exact (nats)")
right.axhline(0, color="grey", linewidth=0.5)
left.legend()
figure.savefig(options.out, dpi=150)
print("Wrote", options.out)
