"""A model and its data as log densities in fast coordinates, one for each mode.

`build.targets_of` is the one way in. `charts` removes the rotation of the scores, `search` tells
modes apart, `cells` deals with missing cells, and each model has a folder for its likelihood, its
pilot and its tables. This package imports `models`, `solvers` and `data`. `results`, `published`,
`inference` and the layers above them may import it.
"""
