"""Decide whether Laplace is good enough. It saves its figure in the current folder."""

import bayes_stpca as bs

# 1. Get the exact answer.
scans = bs.datasets.simulated_scans()
model = bs.StPCA(2)
exact = bs.nuts(model, scans)
print(exact.reliable)

# 2. Fit the approximations.
quick = {
    "published": bs.laplace(model, scans, variant="block"),
    "collapsed": bs.laplace(model, scans),
    "corrected": bs.laplace(model, scans, corrected=True, draws=4000),
}

# 3. Measure them.
table = bs.check_approximation(exact, quick)
shown = table[["mean_shift", "sd_ratio", "coverage", "adequate"]].round(2)
print(shown.query("quantity in ['loadings', 'noise_variance']"))
bs.plots.approximation(exact, quick).savefig("laplace-intervals.png")

# 4. Compare the evidences.
for name, fit in {"exact": exact, **quick}.items():
    print(f"{name}: {bs.evidence(fit).log_evidence:.1f}")

# 5. Judge an approximation without the exact answer.
print(f"Pareto k-hat: {quick['corrected'].pareto_k:.2f}")
