"""A run as a table: a DataFrame, text or HTML."""

import html
import math
import textwrap
import unicodedata
from typing import TYPE_CHECKING

from fermiac.diagnostics import Statistics, printable
from fermiac.results.diagnosis import Diagnosis, columns_of
from fermiac.results.draws import Draws

if TYPE_CHECKING:
    import pandas as pd

_LOCATIONS = ("mean", "sd", "q5", "q50", "q95")
_COLUMNS = (*_LOCATIONS, "mcse_mean", "ess_bulk", "ess_tail", "r_hat")
_MOST_ROWS = 40  # a longer table shows only the first and last elements of each variable
_GAP = "..."


def summary(draws: Draws, diagnosis: Diagnosis) -> "pd.DataFrame":
    """One row of statistics for each element of each variable."""
    import pandas as pd

    columns = columns_of(draws)
    table = {name: getattr(diagnosis.statistics, name) for name in _COLUMNS}
    return pd.DataFrame(table, index=[columns.name(i) for i in range(len(columns))])


def as_text(draws: Draws, diagnosis: Diagnosis) -> str:
    """The table, the notes and the verdict, for a terminal."""
    rows = [["", *_COLUMNS], *_rows(draws, diagnosis)]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join([name + " " * (widths[0] - _width(name)), *map(str.rjust, cells, widths[1:])]).rstrip()
        for name, *cells in rows
    ]
    problems = [
        textwrap.fill(printable(p), 100, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False)
        for p in diagnosis.problems
    ]
    return "\n".join([*lines, "", *_notes(draws), _headline(diagnosis), *problems])


def as_html(draws: Draws, diagnosis: Diagnosis) -> str:
    """The table, the notes and the verdict, for a notebook."""
    rows = "".join(
        f"<tr>{_tags('th', name)}{_tags('td', *cells)}</tr>" for name, *cells in _rows(draws, diagnosis)
    )
    problems = f"<ul>{_tags('li', *diagnosis.problems)}</ul>" if diagnosis.problems else ""
    # The classes keep MathJax from reading dollar signs in names as mathematics.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<table><thead><tr>{_tags('th', '', *_COLUMNS)}</tr></thead><tbody>{rows}</tbody></table>"
        f"{_tags('p', *_notes(draws))}"
        f"<p>{_tags('strong', _headline(diagnosis))}</p>{problems}</div>"
    )


def _tags(tag: str, *texts: str) -> str:
    escaped = (html.escape(printable(text)) for text in texts)
    return "".join(f"<{tag}>{text}</{tag}>" for text in escaped)


def _width(text: str) -> int:
    """The cells that a terminal gives to the text."""
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") - bool(unicodedata.combining(c)) for c in text)


def _notes(draws: Draws) -> list[str]:
    return [printable(note) for note in draws.notes]


def _headline(diagnosis: Diagnosis) -> str:
    count = len(diagnosis.problems)
    return (
        f"Do not trust this fit yet: {count} problem{'s' * (count > 1)}." if count else "No problems found."
    )


def _rows(draws: Draws, diagnosis: Diagnosis) -> list[list[str]]:
    columns = columns_of(draws)
    share = len(columns) if len(columns) <= _MOST_ROWS else max(3, _MOST_ROWS // len(draws.values))
    shown = [i for name in draws.values for i in _ends(columns.of([name]).tolist(), share)]
    return [
        [_GAP, *[""] * len(_COLUMNS)]
        if i is None
        else [printable(columns.name(i)), *_cells(diagnosis.statistics, i)]
        for i in _ends(shown, 2 * _MOST_ROWS)
    ]


def _ends(items: list[int | None], most: int) -> list[int | None]:
    """At most this many entries: the first and the last items, with None for those between."""
    return items if len(items) <= most else [*items[: most // 2], None, *items[-((most - 1) // 2) :]]


def _cells(statistics: Statistics, row: int) -> list[str]:
    """Locations go to about the third digit of the spread, as far as Monte Carlo error allows."""
    locations = [float(getattr(statistics, name)[row]) for name in _LOCATIONS]
    _, sd, q5, _, q95 = locations
    spread = min(sd, q95 - q5) or sd  # heavy tails inflate the sd
    error = float(statistics.mcse_mean[row])
    return [
        *(_number(value, spread / 300) for value in locations),
        _number(error, error / 10),
        f"{statistics.ess_bulk[row] // 1:.0f}",
        f"{statistics.ess_tail[row] // 1:.0f}",
        f"{statistics.r_hat[row]:.3f}" if statistics.r_hat[row] < 1000 else f"{statistics.r_hat[row]:.0e}",
    ]


def _number(value: float, unit: float) -> str:
    """The value down to the leading digit of `unit`."""
    if not (0 < unit < math.inf and math.isfinite(value)):
        return f"{value:.6g}"
    place = math.floor(math.log10(unit))
    if -8 <= place <= 4 and abs(value) < 1e12:
        return f"{value:z.{max(0, -place)}f}"
    digits = math.floor(math.log10(abs(value))) - place if value else 0
    return f"{value:.{min(max(digits, 0), 15)}e}"
