"""Writing files so that nothing is lost and text stays text."""

import json
import math
import os
import signal
import threading
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only once the block has succeeded."""
    final = Path(path)
    temporary = final.with_name(f".{final.name[:48]}.{uuid.uuid4().hex}.tmp")
    with _removed_on_termination(temporary):
        try:
            yield temporary
            temporary.replace(final)
        finally:
            temporary.unlink(missing_ok=True)


def write_bytes(content: memoryview, path: str | os.PathLike[str]) -> None:
    """Write a whole file. A full disk may show only on syncing, so that precedes the renaming."""
    with atomic(path) as temporary, temporary.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_json(content: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    """Write strict JSON: a number that is not finite becomes null."""
    text = json.dumps(_plain(content), indent=2, allow_nan=False, ensure_ascii=False)
    with atomic(path) as temporary:
        temporary.write_text(text + "\n", encoding="utf-8")


def write_csv(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write the columns of a table, with no text that a spreadsheet would run as a formula."""
    safe = table.rename(columns=_inert)
    for position, dtype in enumerate(safe.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            safe.isetitem(position, safe.iloc[:, position].map(_inert))
    with atomic(path) as temporary:
        safe.to_csv(temporary, index=False, encoding="utf-8")


@contextmanager
def _removed_on_termination(path: Path) -> Iterator[None]:
    """By default these signals end Python with no clean-up. A program's own handlers are left."""

    def terminate(number: int, _frame: object) -> None:
        path.unlink(missing_ok=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    ending = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
    is_main = threading.current_thread() is threading.main_thread()
    unhandled = [n for n in ending if is_main and signal.getsignal(n) is signal.SIG_DFL]
    for number in unhandled:
        signal.signal(number, terminate)
    try:
        yield
    finally:
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)


def _inert(cell: Any) -> Any:
    runs = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if runs else cell


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
