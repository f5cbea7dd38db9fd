"""Telling a forked process that JAX would hang in it, as JAX's threads do not survive a fork."""

import os
import sys

_inherits_jax = False


def watch_forks() -> None:
    """Have each forked child record whether its parent had started JAX."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_record)


def require_jax() -> None:
    """Refuse to compute with JAX where that would never return."""
    if _inherits_jax:
        raise RuntimeError(
            "This process was forked after JAX had started, so JAX would hang in it: start the "
            'workers by "spawn", as with multiprocessing.get_context("spawn").'
        )


def _record() -> None:
    global _inherits_jax
    config = getattr(sys.modules.get("jax"), "config", None)
    if config is None:
        return
    # JAX has no public way to ask whether it has started, but refuses this change once it has.
    devices = config.jax_num_cpu_devices
    try:
        config.update("jax_num_cpu_devices", devices + 2)
    except RuntimeError:
        _inherits_jax = True
    else:
        config.update("jax_num_cpu_devices", devices)
