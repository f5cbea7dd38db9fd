"""The quick choice of a model's options, by held-out density."""
