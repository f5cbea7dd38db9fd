"""A lab's study from start to finish: the design, the choice of model, the fit, and the files.

`analyse` puts the lower packages in order, and returns an `Analysis`, which can save itself. Only
the command line imports this package.
"""
