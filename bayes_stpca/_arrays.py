"""Types for arrays of several libraries at once, for which none of the libraries has one."""

from typing import Any, TypeAlias

Array: TypeAlias = Any  # A NumPy array or scalar, a JAX array, or a tracer of one.
Namespace: TypeAlias = Any  # `numpy` or `jax.numpy`, as the array API's `xp`.
Data: TypeAlias = Any  # As a user gives them: a DataArray, a DataFrame, or whatever NumPy takes.
