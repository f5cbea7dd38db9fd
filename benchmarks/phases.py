"""Where the time of one `nuts` call goes."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import jax.monitoring

from bayes_stpca.inference.posterior import Posterior
from bayes_stpca.inference.sampler import Run
from bayes_stpca.results.collection import Collection

_WATCHED = (
    ("pilot and table", Posterior, "targets"),
    ("pilot and table", Posterior, "modes"),
    ("sampling", Run, "start"),
    ("sampling", Run, "extend"),
    ("drawing W", Collection, "run"),
)
_REST = "diagnostics and the rest"
# An instant counts for the first of these that covers it, so no other phase includes compilation.
_PHASES = ("compilation", "pilot and table", "sampling", "drawing W", _REST)


@contextmanager
def phases() -> Iterator[dict[str, float]]:
    """Seconds by phase, filled in when the block ends. They add up to its wall time."""
    seconds, spans = dict.fromkeys(_PHASES, 0.0), []

    def timed(phase: str, function: Callable[..., Any]) -> Callable[..., Any]:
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
        for phase, owner, name in _WATCHED:
            stack.enter_context(patch.object(owner, name, timed(phase, getattr(owner, name))))
        jax.monitoring.register_event_time_span_listener(on_span)
        stack.callback(jax.monitoring.unregister_event_time_span_listener, on_span)
        began = time.time()
        yield seconds
        spans.append((_REST, began, time.time()))
    for i, phase in enumerate(_PHASES):
        covered = _union([span[1:] for span in spans if span[0] in _PHASES[: i + 1]])
        seconds[phase] = covered - sum(seconds.values())


def _union(spans: list[tuple[float, float]]) -> float:
    total = reached = 0.0
    for began, ended in sorted(spans):
        total += max(ended - max(began, reached), 0.0)
        reached = max(reached, ended)
    return total
