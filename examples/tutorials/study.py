"""Analyse a study with groups and batches. It saves its figures in the current folder."""

import bayes_stpca as bs

# 1. Get the data, and keep the last measuring day aside.
scans = bs.datasets.simulated_scans(60, batches=5)
is_new = (scans["batch"] == "day 5").values
training = scans[~is_new]
new = scans[is_new]

# 2. Choose a model.
choice = bs.choose_model(training, effects=["label", "batch"])
print(choice)

# 3. Fit it, and check it.
fit = bs.nuts(choice.model, training)
print(fit)
print(bs.check_model(fit)[["passed", "factor", "option"]])

# 4. Do the groups differ?
effects = bs.compare_effects(fit, candidates=choice.candidates)
print(effects[["share", "low", "high", "log_bayes_factor", "reliable"]].round(2))

# 5. Where?
bs.plots.effect(fit, "label", between=("case", "control")).savefig("study-effect.png")

# 6. What are the new samples?
probability = fit.predict(new, "label")["probability"]
is_right = probability.idxmax("level") == new["label"]
print(f"{int(is_right.sum())} of {len(new)} new scans are classified rightly.")
print(f"{fit.outliers(new)['flagged'].sum()} are unlike the training scans.")
