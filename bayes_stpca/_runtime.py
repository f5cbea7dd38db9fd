"""Precision, compilation, threads and random streams."""

import inspect
import os
import threading
import zlib
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, lru_cache, wraps
from typing import Any, TypeVar

import jax
import numpy as np
import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the controller looks for it)
from threadpoolctl import ThreadpoolController

from bayes_stpca._errors import require_count
from bayes_stpca._fork import require_jax

Item = TypeVar("Item")
Result = TypeVar("Result")

KEPT_PROGRAMS = 12  # For each compiled function: enough for a comparison of models to reuse them.

_programs_lock = threading.Lock()
_blas = cache(ThreadpoolController)
_blas_lock = threading.Lock()
_blas_limit = ExitStack()
_blas_users = 0
_worker = threading.local()


@contextmanager
def numerics() -> Iterator[None]:
    """Compute in float64 with one BLAS thread, and restore both afterwards.

    Our own threads fill the cores. The BLAS limit is process-wide, so overlapping calls share it.
    """
    global _blas_users
    with _blas_lock:
        if _blas_users == 0:
            _blas_limit.enter_context(_blas().limit(limits=1, user_api="blas"))
        _blas_users += 1
    try:
        with _precise():
            yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if _blas_users == 0:
                _blas_limit.close()


@contextmanager
def _precise() -> Iterator[None]:
    # On a GPU, a float32 product would otherwise keep only three digits.
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        yield


def compiled(
    function: Callable[..., Result],
    static: tuple[str, ...] = (),
    *,
    small: bool = False,
    nested: bool = False,
) -> Callable[..., Result]:
    """`jax.jit` with `static` arguments, which keeps only the programs that it used last.

    JAX keeps a program for every shape that a function has ever had, at some 30 MB a fit. Say if
    the function's products are `small`, or if it may be `nested` in another `jit`, which allows no
    options for the compiler.
    """
    names = list(inspect.signature(function).parameters)

    @lru_cache(KEPT_PROGRAMS)
    def program(key: Hashable) -> Callable[..., Result]:
        # JAX's caches refer weakly to the function, so what is compiled for this copy goes with it.
        copy = wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))
        options = None if nested else _options(small)
        return jax.jit(copy, static_argnames=static, compiler_options=options)

    @wraps(function)
    def call(*args: object, **kwargs: object) -> Result:
        require_jax()
        arguments = dict(zip(names, args, strict=False)) | kwargs
        constants = tuple(arguments.pop(name, None) for name in static)
        leaves, structure = jax.tree.flatten(arguments)
        shapes = tuple([getattr(leaf, "shape", ()) for leaf in leaves])
        with _programs_lock:  # Or two threads would each make a copy, and each compile it.
            jitted = program((constants, structure, shapes))
        return jitted(*args, **kwargs)

    return call


@cache
def _options(small: bool) -> dict[str, Any]:
    """Those of our switches that this version of XLA has."""
    wanted = {
        "xla_cpu_use_fusion_emitters": False,  # Halves the time to compile the sampler.
        # XLA's kernel library is good at large products, and slow at small ones and at long sums.
        "xla_cpu_experimental_ynn_fusion_type": ""
        if small
        else "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    }
    known = {}
    for name, value in wanted.items():
        with suppress(jax.errors.JaxRuntimeError):
            jax.jit(lambda: 0, compiler_options={name: value}).lower().compile()
            known[name] = value
    return known


def cores() -> int:
    """The number of threads worth starting."""
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(available or 1, 8)


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Map over threads, in order and only a few items ahead. A nested call runs serially."""
    if hasattr(_worker, "stop"):
        for item in items:
            checkpoint()
            yield function(item)
        return
    stop = threading.Event()
    device = jax.config.jax_default_device  # type: ignore[attr-defined]

    def call(item: Item) -> Result:
        _worker.stop = stop
        with _precise(), jax.default_device(device):  # Threads inherit neither.
            return function(item)

    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(cores())
    try:
        for item in items:
            pending.append(pool.submit(call, item))
            if len(pending) > 4 * cores():
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


def checkpoint() -> None:
    """End a worker thread's long loop once its caller has been interrupted."""
    if hasattr(_worker, "stop") and _worker.stop.is_set():
        raise KeyboardInterrupt


def generator(seed: int, purpose: str, *indices: int) -> np.random.Generator:
    """The random stream that a user's seed gives to one purpose."""
    entropy = [require_count("seed", seed, minimum=0), zlib.crc32(purpose.encode()), *indices]
    return np.random.Generator(np.random.SFC64(entropy))


def random_key(rng: np.random.Generator) -> jax.Array:
    """A JAX key from a NumPy stream."""
    require_jax()
    words: Any = rng.integers(2**32, size=2, dtype=np.uint32)
    return jax.random.wrap_key_data(words, impl="threefry2x32")
