"""What the user sees: plain lines, one sentence for an error, and a prompt end on Ctrl-C.

Nothing here passes through Rich, so a label such as `[bold]` shows as typed. A control character
in a user's text is written as its escape.
"""

import functools
import io
import os
import signal
import socket
import sys
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any

import platformdirs
import typer

from bayes_stpca._errors import InputError
from bayes_stpca._text import printable

DONE = 0
UNRELIABLE = 1
BAD_INPUT = 2
INCOMPLETE = 3
INTERRUPTED = 130
_GRACE = 1.5  # Seconds that an interrupted command has to end by itself.
_CACHE_BYTES = 2**28
_interruption_told = threading.Event()


def say(*lines: str) -> None:
    """Print results."""
    for line in lines:
        print(printable(line), flush=True)


def complain(kind: str, message: object) -> None:
    """Print one line on standard error."""
    print(f"{kind}: {printable(' '.join(str(message).split()))}", file=sys.stderr, flush=True)


def guarded(command: Callable[..., int]) -> Callable[..., None]:
    """Exit with the status that a command returns, and with no traceback for a user's mistake."""

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: complain("Warning", message)
                status = command(**arguments)
        except InputError as error:
            complain("Error", error)
            status = BAD_INPUT
        except BrokenPipeError:  # Typer ends quietly.
            raise
        except OSError as error:
            complain("Error", f"A result could not be written ({error}).")
            status = INCOMPLETE
        except KeyboardInterrupt:
            _tell_interruption()
            status = INTERRUPTED
        raise typer.Exit(status)

    return wrapper


def own_process() -> None:
    """Make the settings that suit a program, but not a library."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    _keep_compiled_programs()
    if threading.current_thread() is threading.main_thread():
        receiver, sender = socket.socketpair()
        sender.setblocking(False)
        signal.set_wakeup_fd(sender.fileno())
        threading.Thread(target=_watch, args=(receiver, sender), daemon=True).start()


def _keep_compiled_programs() -> None:
    """Turn on JAX's cache on disk, unless the user has their own. JAX reads these on import."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    try:
        folder = platformdirs.user_cache_path("bayes-stpca-jax", ensure_exists=True)
    except OSError:  # Without a home to write in, each run compiles for itself.
        return
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_CACHE_BYTES))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def _watch(receiver: socket.socket, _kept_open: socket.socket) -> None:
    """Python handles Ctrl-C only once a compilation has ended, and JAX's callbacks can drop it."""
    while receiver.recv(1) != bytes([signal.SIGINT]):
        pass
    time.sleep(_GRACE)
    if sys.stderr.isatty():
        sys.stderr.write("\x1b[?25h\n")  # A progress bar hides the cursor.
    if not _interruption_told.is_set():
        _tell_interruption()
    os._exit(INTERRUPTED)


def _tell_interruption() -> None:
    _interruption_told.set()
    complain(
        "Interrupted",
        "the files written so far are complete. If fit.nc is among them, the same command "
        "with that folder as --out finishes from it.",
    )
