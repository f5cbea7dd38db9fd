"""The line on standard error that says how far a long call has come."""

import rich.console
import rich.progress


class Progress:
    """One line on standard error: a bar in a terminal or notebook, else a line per stage."""

    def __init__(self, enabled: bool = True) -> None:
        console = rich.console.Console(stderr=True)
        live = console.is_terminal or console.is_jupyter
        self._plain = console if enabled and not live else None
        self._bar = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.TaskProgressColumn(),
            rich.progress.TimeElapsedColumn(),
            console=console,
            transient=True,
            disable=not (enabled and live),
        )
        self._task = self._bar.add_task("", total=None)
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
        description = self.prefix + description
        self._bar.remove_task(self._task)
        self._task = self._bar.add_task(description, total=total)
        if self._plain:
            self._plain.print(f"{description}...", markup=False, highlight=False)

    def advance(self, steps: int = 1) -> None:
        """Count finished steps of the current stage."""
        self._bar.advance(self._task, steps)
