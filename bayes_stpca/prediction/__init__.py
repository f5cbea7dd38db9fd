"""The averaged predictor of a class or a number, in plain NumPy.

Several `views` of the samples are each fitted by a linear rule at several strengths of shrinkage,
for `classes` or for `numbers`. The `average` weights these candidates by how well they predict
held-out groups. `AveragedPredictor` in `predictor` is the way in, from labelled arrays. A model's
scores come in as an array, so nothing here knows how a model is fitted. `results`, `analysis` and
`estimators` may import this package.
"""
