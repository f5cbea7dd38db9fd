"""E-nose traces: test whether white noise will do, and report the fit with smooth noise.

python examples/enose.py [FILE] [--columns 3-8] [--bin 8] [--components 3]
"""

import argparse

import bayes_stpca as bs

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("file", nargs="?", help="by default, five foods of the SmellNet set")
parser.add_argument("--columns", default=(), help="the sensors' columns")
parser.add_argument("--bin", type=int, default=8, help="time points to average")
parser.add_argument("--components", type=int, default=3)
parser.add_argument("--out", default="enose.html")
options = parser.parse_args()

if options.file:
    data = bs.read(options.file, columns=options.columns, bin=options.bin)
else:
    data = bs.datasets.smellnet()[:30].coarsen(time=options.bin, boundary="trim").mean()

# Sensors differ in their units, so each gets one scale.
scale = "sensor" if "sensor" in data.dims else None
white = bs.laplace(bs.StPCA(options.components, scale=scale), data)
print("With white noise:", *filter(None, bs.check_model(white)["advice"]), sep="\n  ")

smooth = bs.nuts(bs.StPCA(options.components, scale=scale, smooth_noise=True), data)
print(smooth)
print("Wrote", bs.write_report(smooth, options.out))
