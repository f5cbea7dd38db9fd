"""Measurements from the file to the model: reading, preparing, the features and the design.

Here are also the study's terms and units, and the one splitter of folds. Nothing here imports JAX
or knows of a model, and every other package may import it.
"""
