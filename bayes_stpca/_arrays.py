"""Types for the code that serves NumPy and JAX alike, and for which neither library has one."""

from typing import Any, TypeAlias

Array: TypeAlias = Any  # A NumPy array or scalar, a JAX array, or a tracer of one.
Namespace: TypeAlias = Any  # `numpy` or `jax.numpy`, as the array API's `xp`.
