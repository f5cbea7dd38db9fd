"""Tell foods apart with a public e-nose. It saves its results in the current folder."""

import bayes_stpca as bs

# 1. Get the recordings.
recordings = bs.prepare(bs.datasets.smellnet(), bin={"time": 8})
is_spice = recordings["label"].isin(["cinnamon", "cloves", "nutmeg"]).values
spices = recordings[is_spice]

# 2. Do three spices differ, and where?
analysis = bs.analyse(spices)
print(analysis)
analysis.save("spices")

# 3. How well are all fifty foods told apart?
validation = bs.validate(recordings, "label")
print(validation)
bs.plots.validation(validation).savefig("foods-validation.png")
