"""Compiled programs are released, and worker threads compute as their caller does."""

import gc
import subprocess
import sys

import jax.extend.backend
import numpy as np

from bayes_stpca._runtime import KEPT_PROGRAMS, compiled


def live_programs():
    gc.collect()
    return len(jax.extend.backend.get_backend().live_executables())


def test_only_the_last_programs_are_kept():
    traced = []

    def scaled(x, factor):
        traced.append((len(x), factor))
        return factor * x

    function = compiled(scaled, ("factor",))
    for size in range(1, KEPT_PROGRAMS + 1):
        function(np.ones(size), 2)
    full = live_programs()
    for size in range(1, 6):
        function(np.ones(1), 2)
        np.testing.assert_array_equal(function(np.ones(size), 3), np.full(size, 3))
    assert live_programs() <= full
    assert traced.count((1, 2)) == 1


def test_workers_use_the_callers_default_device():
    script = """
import jax
from bayes_stpca._runtime import parallel_map
jax.config.update("jax_num_cpu_devices", 2)
with jax.default_device(jax.devices("cpu")[1]):
    print(*parallel_map(lambda x: jax.device_put(x).device.id, [1.0, 2.0]))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["1", "1"]
