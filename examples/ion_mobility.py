"""Ion-mobility images: the exact posterior beside both Laplace approximations.

python examples/ion_mobility.py [FILE] [--bin 2] [--components 2]
"""

import argparse

import bayes_stpca as bs

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("file", nargs="?", help="by default, the IonVision scans")
parser.add_argument("--bin", type=int, default=2, help="points to average along each axis")
parser.add_argument("--components", type=int, default=2)
parser.add_argument("--out", default="ion_mobility.html")
options = parser.parse_args()

if options.file:
    data = bs.read(options.file, bin=options.bin)
else:
    scans = bs.datasets.ionvision()
    data = scans.coarsen(dict.fromkeys(scans.dims[-2:], options.bin), boundary="trim").mean()

model = bs.StPCA(options.components)
exact = bs.nuts(model, data)
evidence = bs.evidence(exact)
print(exact, evidence, sep="\n")

approximations = {name: bs.laplace(model, data, variant=name) for name in ("collapsed", "block")}
table = bs.check_approximation(exact, approximations, evidence=evidence)
print(table[["mean_shift", "sd_ratio", "coverage", "adequate"]].round(2).to_string())
path = bs.write_report(exact, options.out, approximations=approximations, evidence=evidence)
print("Wrote", path)
