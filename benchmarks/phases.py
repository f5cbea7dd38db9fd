"""Where the time of one `nuts` call goes."""

import pkgutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import jax.monitoring

from benchmarks.machine import CORES, timed

# By name, as the release has them elsewhere.
_WATCHED = (
    ("pilot and table", "inference.posterior.Posterior.targets"),
    ("pilot and table", "inference.posterior.Posterior.modes"),
    ("sampling", "inference.sampling.sampler.Run.start"),
    ("sampling", "inference.sampling.sampler.Run.extend"),
    ("drawing W", "results.collection.Collection.run"),
)
_TIMED_GRADIENTS = 200
_REST = "diagnostics and the rest"
# An instant counts for the first of these that covers it, so no other phase includes compilation.
_PHASES = ("compilation", "pilot and table", "sampling", "drawing W", _REST)


@contextmanager
def phases() -> Iterator[dict[str, float]]:
    """Seconds by phase, filled in when the block ends. They add up to its wall time."""
    seconds = dict.fromkeys(_PHASES, 0.0)
    spans = []

    def watched(phase: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            began = time.time()  # The clock of JAX's own spans.
            result = function(*arguments, **options)
            spans.append((phase, began, time.time()))
            return result

        return call

    def on_span(event: str, began: float, ended: float, **_: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            spans.append(("compilation", began, ended))

    with ExitStack() as stack:
        for phase, name in _WATCHED:
            target = f"bayes_stpca.{name}"
            stack.enter_context(patch(target, watched(phase, pkgutil.resolve_name(target))))
        jax.monitoring.register_event_time_span_listener(on_span)
        stack.callback(jax.monitoring.unregister_event_time_span_listener, on_span)
        began = time.time()
        yield seconds
        spans.append((_REST, began, time.time()))
    for i, phase in enumerate(_PHASES):
        covered = _union([span[1:] for span in spans if span[0] in _PHASES[: i + 1]])
        seconds[phase] = covered - sum(seconds.values())


def gradients_alone(fit: Any) -> float:
    """The seconds that the gradients of a fit's kept draws would take, with nothing else to do."""
    from bayes_stpca._progress import Progress
    from bayes_stpca._runtime import compiled, numerics
    from bayes_stpca.inference.posterior import Posterior

    def loop(density: Any, start: Any) -> Any:
        def step(_: int, x: Any) -> Any:
            return x + 1e-30 * jax.grad(density)(x)  # So that no step can be left out.

        return jax.lax.fori_loop(0, _TIMED_GRADIENTS, step, start)

    with numerics():
        target, mode, _, _ = Posterior.behind(fit).modes(Progress(False))[0]
        run = compiled(loop)
        times = [timed(lambda: run(target.density, mode.point).tolist())[1] for _ in range(3)]
    steps = float(fit.idata["sample_stats"]["n_steps"].sum())
    return steps * min(times) / _TIMED_GRADIENTS / CORES


def _union(spans: list[tuple[float, float]]) -> float:
    total = reached = 0.0
    for began, ended in sorted(spans):
        total += max(ended - max(began, reached), 0.0)
        reached = max(reached, ended)
    return total
