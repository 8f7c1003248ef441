"""A progress bar that costs a short run nothing, not even an import."""

import sys
import time
from typing import Any, Self

_PATIENCE = 1.5  # seconds before a run counts as long


class Progress:
    """Shows at once if `wanted`, never if not, and for None once a watched run has proved long."""

    def __init__(self, wanted: bool | None) -> None:
        self._wanted, self._began = wanted, time.monotonic()
        self._bar: Any = None
        self.begin("Warming up", None)

    def begin(self, description: str, total: int | None) -> None:
        """Start on the next stage."""
        self._description, self._total, self._done = description, total, 0

    def advance(self, draws: int) -> None:
        """Count draws of each chain."""
        self._done += draws
        if self._wanted is None and time.monotonic() - self._began > _PATIENCE:
            self._wanted = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        if self._wanted:
            self._bar = self._bar or _new_bar()
            task = self._bar.task_ids[0]
            self._bar.update(task, description=self._description, total=self._total, completed=self._done)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.stop()


def _new_bar() -> Any:
    from rich import console, progress

    columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
    bar = progress.Progress(*columns, console=console.Console(stderr=True), redirect_stdout=False)
    bar.add_task("", total=None)
    bar.start()
    return bar
