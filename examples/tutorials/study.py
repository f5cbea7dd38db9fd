"""Analyse a study with groups and batches. It saves its results in the current folder."""

import bayes_stpca as bs

# 1. Get the data, and keep the last measuring day aside.
scans = bs.datasets.simulated_scans(60, batches=5)
is_new = (scans["batch"] == "day 5").values
training = scans[~is_new]
new = scans[is_new]

# 2. Analyse it.
analysis = bs.analyse(training)
print(analysis)

# 3. Do the groups differ?
print(analysis.effects[["share", "log_bayes_factor", "reliable"]].round(2))

# 4. Where?
print(analysis.regions.head(3).round(2).T)
bs.plots.effect(analysis.fit, "label").savefig("study-effect.png")

# 5. What are the new samples?
print(analysis.validation.metrics.round(2))
probability = analysis.fit.predict(new, "label")["probability"]
is_right = probability.idxmax("level") == new["label"]
print(f"{int(is_right.sum())} of {len(new)} new scans are classified rightly.")
print(f"{analysis.fit.outliers(new)['flagged'].sum()} are unlike the training scans.")

# 6. Keep it.
analysis.save("study")
