"""A peer's chains, stopped at a time cap, and the figures that are taken from them."""

from typing import Any, NamedTuple

import numpy as np

from benchmarks.efficiency import summarise

# A textbook draw would outlast its cap, so its gradients are timed on short, safe trajectories.
TEXTBOOK_DEPTH = 3
TEXTBOOK_STEP = 1e-4
EXPERT_WARMUP = 100  # Only the step size is adapted.
_LEAST_DRAWS = 20


class Chain(NamedTuple):
    """Every finished iteration, warm-up included."""

    seconds: float
    gradients: np.ndarray
    diverging: np.ndarray
    hyper: np.ndarray  # (iteration, h) and the Gram matrices of W: the expert model's only.
    gram: np.ndarray


def timing(chains: list[Chain], compilation: float) -> dict[str, Any]:
    """The time of one gradient on one core, while every core runs a chain."""
    gradients = sum(int(chain.gradients.sum()) for chain in chains)
    if not gradients:
        return {"skipped": "it finished no iteration within the cap"}
    return {
        "compilation_seconds": compilation,
        "run_seconds": max(chain.seconds for chain in chains),
        "gradients": gradients,
        "gradient_seconds": sum(chain.seconds for chain in chains) / gradients,
    }


def efficiency(chains: list[Chain], compilation: float) -> dict[str, Any]:
    """Cut the chains to the shortest, and charge the peer only for the gradients that are kept."""
    warmup = EXPERT_WARMUP
    found = timing(chains, compilation)
    end = min(len(chain.gradients) for chain in chains)
    if end < warmup + _LEAST_DRAWS:
        return found | {"skipped": f"the cap ended it after {end} iterations, {warmup} of warm-up"}
    gradients, diverging, hyper, gram = (
        np.array([getattr(chain, name)[:end] for chain in chains]) for name in Chain._fields[1:]
    )
    variances = np.linalg.eigvalsh(gram[:, warmup:])[..., ::-1]
    each = found["gradient_seconds"] / len(chains)
    return found | {
        **summarise(hyper[:, warmup:], variances),
        "warmup": warmup,
        "seconds": float(each * gradients.sum()),
        "sampling_seconds": float(each * gradients[:, warmup:].sum()),
        "gradients_per_draw": float(gradients[:, warmup:].mean()),
        "divergences": int(diverging[:, warmup:].sum()),
    }
