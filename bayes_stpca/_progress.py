"""The line on standard error that says how far a long call has come, and how long it has left."""

import math
import re
import threading
import time
from collections.abc import Callable

import rich.console
import rich.progress
import rich.text

from bayes_stpca._text import printable

_SETTLING = 3.0  # Seconds of steps, after which their rate is worth extrapolating.
_WORTH_SAYING = 10.0  # Seconds. A log has no line for a shorter wait.
_BETWEEN_ESTIMATES = 60.0  # Seconds, in a log.


class Progress:
    """A bar in a terminal or notebook. Elsewhere each step is a line, which is printed once.

    Parameters
    ----------
    enabled
        Whether anything is shown.
    clock
        Gives the time in seconds.
    """

    def __init__(self, enabled: bool = True, clock: Callable[[], float] = time.monotonic) -> None:
        self._console = rich.console.Console(stderr=True)
        is_live = self._console.is_terminal or self._console.is_jupyter
        self._enabled = enabled
        self._is_log = enabled and not is_live
        self._bar = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.TaskProgressColumn(),
            rich.progress.TimeElapsedColumn(),
            rich.progress.TextColumn("{task.fields[left]}", markup=False),
            console=self._console,
            transient=True,
            disable=not (enabled and is_live),
        )
        self._task = self._bar.add_task("", total=None, left="")
        self._clock = clock
        self._lock = threading.Lock()
        self._countdown = _Countdown("", None)
        self._printed: set[str] = set()
        self._last_line = -math.inf
        self.prefix = ""  # Says which of several fits the stages belong to.

    def __enter__(self) -> "Progress":
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def stage(self, description: str, total: int | None = None) -> None:
        """Begin a stage of `total` steps, or of unknown length."""
        whole = printable(self.prefix + description)
        with self._lock:
            self._bar.remove_task(self._task)
            self._task = self._bar.add_task(whole, total=total, left="")
            self._countdown = _Countdown(whole, total)
            if self._is_log:
                self._log(printable(self.prefix).rstrip(": ") or whole)

    def advance(self, steps: int = 1) -> None:
        """Count finished steps of the current stage."""
        if not self._enabled:
            return
        with self._lock:
            now = self._clock()
            countdown = self._countdown
            seconds = countdown.advance(steps, now)
            left = "" if seconds is None else f"about {_duration(seconds)} left"
            self._bar.update(self._task, advance=steps, left=left)
            is_due = now - countdown.announced >= _BETWEEN_ESTIMATES
            if self._is_log and is_due and seconds is not None and seconds >= _WORTH_SAYING:
                countdown.announced = now
                self.say(f"{countdown.description}: {left}")

    def say(self, *lines: str) -> None:
        """Print lines that stay, above any bar."""
        if not self._enabled:
            return
        for line in lines:
            self._console.print(rich.text.Text(printable(line)), soft_wrap=True)
        self._last_line = self._clock()

    def _log(self, step: str) -> None:
        """Steps that differ only in a number get one line, unless the log has long been silent."""
        family = re.sub(r"\d+", "#", step)
        is_silent = self._clock() - self._last_line >= _WORTH_SAYING
        if step not in self._printed and (family not in self._printed or is_silent):
            self._printed |= {step, family}
            self.say(f"{step}...")


class _Countdown:
    """One stage's rate. It is timed from its first step, which may have had to compile."""

    def __init__(self, description: str, total: int | None) -> None:
        self.description = description
        self.announced = -math.inf
        self._left = total
        self._began: float | None = None
        self._timed = 0

    def advance(self, steps: int, now: float) -> float | None:
        """The seconds that are left, once that can be told."""
        if self._left is None:
            return None
        self._left = max(self._left - steps, 0)
        if self._began is None:
            self._began = now
            return None
        self._timed += steps
        if now - self._began < _SETTLING or not self._timed:
            return None
        return (now - self._began) * self._left / self._timed


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{5 * math.ceil(seconds / 5)} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"
