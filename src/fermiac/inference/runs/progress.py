"""A progress bar that costs a short run nothing, not even an import."""

import sys
import time
from typing import Any, Self

from fermiac.runtime.cache import is_watched

_PATIENCE = 1.5  # seconds before a run counts as long
_FRAME = 0.1  # seconds between redrawings in a notebook


class Progress:
    """Shows at once if `wanted`, never if not, and for None once a watched run has proved long."""

    def __init__(self, wanted: bool | None) -> None:
        self._wanted, self._began = wanted, time.monotonic()
        self._bar: _Bar | None = None
        self.begin("Warming up", None)

    def begin(self, description: str, total: int | None) -> None:
        """Start on the next stage."""
        self._description, self._total, self._done = description, total, 0

    def advance(self, draws: int) -> None:
        """Count draws of each chain."""
        self._done += draws
        if self._wanted is None and time.monotonic() - self._began > _PATIENCE:
            self._wanted = is_watched()
        if self._wanted:
            self._bar = self._bar or _Bar()
            self._bar.update(description=self._description, total=self._total, completed=self._done)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.stop()


class _Bar:
    """Rich's bar. In a notebook it is an output that gets replaced, since Rich's own way needs ipywidgets."""

    def __init__(self) -> None:
        from rich import console, progress

        columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
        self._rich = progress.Progress(*columns, console=console.Console(stderr=True), redirect_stdout=False)
        self._task = self._rich.add_task("", total=None)
        self._output: Any = None
        self._drawn = 0.0
        if self._rich.console.is_jupyter:
            self._output = sys.modules["IPython.display"].display(self._table(), display_id=True)
        else:
            self._rich.start()

    def update(self, **state: Any) -> None:
        self._rich.update(self._task, **state)
        if self._output is not None and time.monotonic() - self._drawn > _FRAME:
            self._output.update(self._table())
            self._drawn = time.monotonic()

    def stop(self) -> None:
        if self._output is None:
            self._rich.stop()
        else:
            self._output.update(self._table())

    def _table(self) -> Any:
        return self._rich.make_tasks_table(self._rich.tasks)
