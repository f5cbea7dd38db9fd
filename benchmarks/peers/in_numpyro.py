"""The textbook and the expert model in plain NumPyro."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.linalg import solve_triangular
from numpyro.infer import NUTS, init_to_median, init_to_value
from threadpoolctl import threadpool_limits

from benchmarks import data
from benchmarks.peers import problem, runs

numpyro.enable_x64()


def textbook(cap: float) -> dict[str, Any]:
    """The package's generative definition is the textbook model, so this runs that."""
    kernel = NUTS(
        data.THESIS_MODEL.numpyro_model(data.thesis(data.COMPARED_SEED)),
        step_size=runs.TEXTBOOK_STEP,
        adapt_step_size=False,
        max_tree_depth=runs.TEXTBOOK_DEPTH,
        init_strategy=init_to_median,
    )
    return runs.timing(*_run(kernel, [None] * problem.CHAINS, 0, cap, lambda z: (0, 0)))


def expert(cap: float, lengths: int) -> dict[str, Any]:
    inputs, starts = problem.expert_inputs(lengths)
    kernel = NUTS(
        partial(expert_model, **inputs),
        adapt_mass_matrix=False,
        init_strategy=init_to_value(values=jax.device_put(starts[0])),
    )

    def record(z: Any) -> tuple[Any, Any]:
        values = kernel.postprocess_fn((), {})(z)
        return values["hyper"], values["gram"]

    return runs.efficiency(*_run(kernel, starts, runs.EXPERT_WARMUP, cap, record))


def expert_model(
    *, n, d, k, m, basis, squared_distance, inside, outside, total, precision, unit, **rest
) -> None:
    """The same density as expert.stan."""
    prior = dist.Normal(rest["prior_loc"] / unit, rest["prior_scale"] / unit).to_event()
    hyper = numpyro.deterministic("hyper", jnp.exp(unit * numpyro.sample("scaled", prior)))
    noise, signal, nugget, *lengths = hyper
    raw = numpyro.sample("raw", dist.ImproperUniform(dist.constraints.real, (), (m * m, k)))
    seen = numpyro.sample("seen", dist.Normal().expand([n, k]).to_event())
    unseen = jnp.tril(numpyro.sample("unseen", dist.Normal().expand([k, k]).to_event()))
    numpyro.factor("Bartlett", (d - m * m - n - 1 - np.arange(k)) @ jnp.log(jnp.diag(unseen)))

    values = []
    axes = []
    for length in lengths:
        found = jnp.linalg.eigh(basis.T @ jnp.exp(-0.5 * squared_distance / length**2) @ basis)
        values.append(found[0])
        axes.append(found[1] * jnp.sign(jnp.diag(found[1])))
    variance = signal * jnp.outer(values[0], values[-1]).reshape(-1, 1) + nugget
    shrink = rest["speed"][:, None] * jax.lax.rsqrt(1 + precision * variance)
    white = shrink * raw
    own = jnp.sqrt(variance) * white
    fixed = jnp.einsum("ai,bj,ijk->abk", axes[0], axes[-1], own.reshape(m, m, k)).reshape(-1, k)
    gram = numpyro.deterministic("gram", own.T @ own + nugget * (seen.T @ seen + unseen @ unseen.T))
    projected = inside @ fixed + jnp.sqrt(nugget) * (outside @ seen)
    root = jnp.linalg.cholesky(gram + noise * jnp.eye(k))
    explained = jnp.sum(solve_triangular(root, projected.T, lower=True) ** 2)
    log_volume = 0.5 * n * (d - k) * jnp.log(noise) + n * jnp.log(jnp.diag(root)).sum()
    numpyro.factor("loadings", k * jnp.log(shrink).sum() - 0.5 * jnp.sum(white**2))
    numpyro.factor("X", -log_volume - 0.5 * (total - explained) / noise)


def _run(
    kernel: NUTS, starts: list[Any], warmup: int, cap: float, record: Callable[[Any], Any]
) -> tuple[list[runs.Chain], float]:
    """The chains and the time to set up and compile. `MCMC.run` could not stop at a cap."""

    def advance(state: Any) -> tuple[Any, Any]:
        state = kernel.sample(state, (), {})
        return state, (state.num_steps, state.diverging, *record(state.z))

    def chain(state: Any) -> runs.Chain:
        began = time.perf_counter()
        rows = []
        while not rows or time.perf_counter() - began < cap:
            state, row = compiled(state)
            rows.append(jax.device_get(row))
        return runs.Chain(time.perf_counter() - began, *map(np.array, zip(*rows, strict=True)))

    began = time.perf_counter()
    # One BLAS thread a chain, as the chains fill the cores.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(len(starts)) as pool:
        # Compiled as a whole, as each of its operations would otherwise be compiled on its own.
        init = jax.jit(lambda key, start: kernel.init(key, warmup, start, (), {}))
        states = [init(jax.random.key(i), start) for i, start in enumerate(starts)]
        compiled = jax.jit(advance).lower(states[0]).compile()
        compilation = time.perf_counter() - began
        return list(pool.map(chain, states)), compilation
