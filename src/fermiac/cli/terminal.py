"""What the commands print, and the status that they end with."""

import contextlib
import json
import math
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from fermiac.cli.source import explain
from fermiac.diagnostics import printable
from fermiac.errors import FitWarning
from fermiac.inference.fit import Fit
from fermiac.inference.fits import Fits

WRONG_INPUT, DOUBTFUL = 2, 3
_MOST_TABLES = 20  # of a batch's own fits; a larger batch prints only its overview


def say(text: str) -> None:
    """Print to standard error, with control characters spelt out."""
    print(*map(printable, text.split("\n")), sep="\n", file=sys.stderr)


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Send standard output to standard error, for worker processes and C libraries too."""
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(original, 1)
        os.close(original)


@contextlib.contextmanager
def user_errors(model: Path | None = None) -> Iterator[None]:
    """Turn a user's mistake into a message and status 2. What their code prints goes to standard error."""
    try:
        with _stdout_to_stderr(), warnings.catch_warnings():
            warnings.simplefilter("ignore", FitWarning)  # the verdict says the same
            yield
    except Exception as error:
        message = explain(error, model)
        if message is None:
            raise
        say(f"error: {message}")
        raise typer.Exit(WRONG_INPUT) from None


def show(result: Fit | Fits, as_json: bool) -> None:
    """Print the summary and the verdict. With `as_json` the verdict goes to standard error."""
    if as_json:
        print(json.dumps(_rows(result), indent=2, allow_nan=False))
        warn(result)
        return
    few = isinstance(result, Fits) and len(result) <= _MOST_TABLES
    each = [f"{printable(str(label))}\n{fit}\n" for label, fit in dict(result).items()] if few else []
    text, encoding = "\n".join([*each, str(result)]), sys.stdout.encoding or "utf-8"
    if isinstance(result, Fits) and not few:
        text += "\n--json prints the rows of each group, and a report lists those in doubt."
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def warn(result: Fit | Fits) -> None:
    """Print any problems to standard error."""
    for problem in result.problems:
        say(f"problem: {problem}")


def exit_with_verdict(result: Fit | Fits) -> None:
    """End with the status for this result."""
    raise typer.Exit(0 if result.ok else DOUBTFUL)


def _rows(result: Fit | Fits) -> dict[str, dict[str, Any]]:
    """A batch's rows are named label/row. JSON has no NaN or infinity, so those are null."""
    table = result.summary()
    names = ("/".join(map(str, row)) if isinstance(row, tuple) else row for row in table.index)
    return {
        name: {column: x if math.isfinite(x) else None for column, x in zip(table.columns, row, strict=True)}
        for name, row in zip(names, table.to_numpy().tolist(), strict=True)
    }
