"""Checks of the model, the approximations and the sampler itself."""
