"""`choose_model`, and the quick fits in NumPy that it compares.

A quick fit is StPCA with plug-in scores and hyper-parameters, which needs no compilation. None of
them sees the samples' labels. Everything from `diagnostics` up may import this package.
"""
