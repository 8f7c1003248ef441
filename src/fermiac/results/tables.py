"""A run as a table: a DataFrame, text or HTML."""

import difflib
import html
import math
import numbers
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from fermiac.diagnostics import Columns, Statistics, printable, summarize
from fermiac.errors import ModelError
from fermiac.results.diagnosis import Diagnosis, columns_of, summary_columns, unknown_columns
from fermiac.results.draws import Draws

if TYPE_CHECKING:
    import pandas as pd

_LOCATIONS = ("mean", "sd", "q5", "q50", "q95")
COLUMNS = (*_LOCATIONS, "mcse_mean", "ess_bulk", "ess_tail", "r_hat")
_MOST_ROWS = 40  # a longer table shows only the first and last elements of each variable
_INTERVAL = 0.9  # whose ends the diagnosis holds already
_BLOCK = 256  # elements whose draws are copied at a time for other quantiles
_MOST_SEARCHED = 2000  # elements, for those that a misspelt name may mean
GAP = "..."

T = TypeVar("T")


def summary(
    draws: Draws, diagnosis: Diagnosis, variables: Any = None, interval: float = _INTERVAL
) -> "pd.DataFrame":
    """One row of statistics for each element of each variable, but for data that were observed."""
    columns, rows = columns_of(draws), chosen_columns(draws, variables)
    return _table(columns, rows, diagnosis.at(rows), interval)


def summary_of(values: NDArray[Any], interval: float) -> "pd.DataFrame":
    """The same for each element of an array shaped (chain, draw, ...)."""
    columns = Columns({"": values})
    return _table(columns, list(range(len(columns))), summarize(values), interval)


def chosen_columns(draws: Draws, variables: Any) -> list[int]:
    """The summary's rows for these variables or elements, in their order. None stands for all."""
    listed, columns, rows = summary_columns(draws), columns_of(draws), list[int]()
    if variables is None:
        return listed
    for name in as_list(variables):
        if not (isinstance(name, str) and (found := columns.find(name))):
            raise ModelError(unknown_name(draws, name))
        rows += np.intersect1d(found, listed).tolist() if name in draws.gaps else found
    return list(dict.fromkeys(rows))


def as_list(variables: Any) -> list[Any]:
    """The names in a `variables=` argument, which may be just one."""
    return [variables] if isinstance(variables, str) or not isinstance(variables, Iterable) else [*variables]


def element(draws: Draws, name: str) -> NDArray[Any] | None:
    """The draws of the element that the summary calls so, if there is one."""
    columns = columns_of(draws)
    for column in columns.find(name):
        return columns.element(column)
    return None


def unknown_name(draws: Draws, name: Any) -> str:
    """What to say of a name that is neither a variable nor an element."""
    columns, variable = columns_of(draws), str(name).partition("[")[0]
    if variable in draws.unstored:
        return f"keep= left out {variable}: sample again with it in keep=, or without that"
    if variable in draws.values and variable != name:
        known = [columns.name(i) for i in columns.of([variable])[:_MOST_SEARCHED]]
        near = difflib.get_close_matches(str(name), known, 5, 0)
        return f"{variable} has no element {name!r}; the nearest are {', '.join(near)}"
    return f"the fit has no variable {name!r:.60}; it has {', '.join(map(repr, draws.values))}"


def _table(columns: Columns, rows: list[int], statistics: Statistics, interval: float) -> "pd.DataFrame":
    import pandas as pd

    if not (isinstance(interval, numbers.Real) and 0 < interval < 1):
        raise ModelError(
            f"interval must be a probability between 0 and 1, such as 0.95, not {interval!r:.60}"
        )
    table = pd.DataFrame({name: getattr(statistics, name) for name in COLUMNS}, [*map(columns.name, rows)])
    if interval == _INTERVAL:
        return table
    tails = [(1 - interval) / 2, (1 + interval) / 2]
    for start in range(0, len(rows), _BLOCK):
        with np.errstate(invalid="ignore"):
            quantiles = np.quantile(columns.take(rows[start : start + _BLOCK]), tails, axis=(0, 1))
        table.iloc[start : start + _BLOCK, [COLUMNS.index("q5"), COLUMNS.index("q95")]] = quantiles.T
    table.loc[table["q50"].isna(), ["q5", "q95"]] = np.nan  # a draw is not finite
    return table.rename(columns={"q5": f"q{100 * tails[0]:.10g}", "q95": f"q{100 * tails[1]:.10g}"})


class Page(NamedTuple):
    """A table of printable cells, with notes and a verdict on its `subject`."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str]
    subject: str
    problems: Sequence[str]

    @property
    def headline(self) -> str:
        count = len(self.problems)
        doubt = f"Do not trust {self.subject} yet: {count} problem{'s' * (count > 1)}."
        return doubt if count else "No problems found."

    def text(self) -> str:
        rows = [self.header, *self.rows]
        widths = [max(map(width, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([name + " " * (widths[0] - width(name)), *map(str.rjust, cells, widths[1:])]).rstrip()
            for name, *cells in rows
        ]
        bullet = textwrap.TextWrapper(100, "- ", "  ", break_on_hyphens=False)
        problems = [bullet.fill(printable(problem)) for problem in self.problems]
        return "\n".join([*lines, "", *self.notes, self.headline, *problems])

    def html(self) -> str:
        rows = "".join(f"<tr>{_tags('th', name)}{_tags('td', *cells)}</tr>" for name, *cells in self.rows)
        problems = f"<ul>{_tags('li', *self.problems)}</ul>" if self.problems else ""
        # The classes keep MathJax from reading dollar signs in names as mathematics.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<table><thead><tr>{_tags('th', *self.header)}</tr></thead><tbody>{rows}</tbody></table>"
            f"{_tags('p', *self.notes)}<p>{_tags('strong', self.headline)}</p>{problems}</div>"
        )


def page(draws: Draws, diagnosis: Diagnosis, most: int = _MOST_ROWS) -> Page:
    """A table of about `most` rows at most. Of an observed variable it has only the missing entries."""
    notes = [printable(note) for note in draws.notes]
    return Page(("", *COLUMNS), _rows(draws, diagnosis, most), notes, "this fit", diagnosis.problems)


def _tags(tag: str, *texts: str) -> str:
    escaped = (html.escape(printable(text)) for text in texts)
    return "".join(f"<{tag}>{text}</{tag}>" for text in escaped)


def width(text: str) -> int:
    """The cells that a terminal gives to the text."""
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") - bool(unicodedata.combining(c)) for c in text)


def _rows(draws: Draws, diagnosis: Diagnosis, most: int) -> list[list[str]]:
    columns = columns_of(draws)
    unknown = list(map(_without_repeats, unknown_columns(draws), draws.values.values()))
    sizes = sorted(map(len, unknown))
    share = most if sum(sizes) <= most else max(3, most // len(sizes))
    # Short variables are not cut to make room for long ones, nor is the first: a regression's coefficients.
    whole = max(
        (n for n in set(sizes) if n <= most // 2 and sum(x for x in sizes if x <= n) <= most), default=0
    )
    parts = (x if len(x) <= (whole if k else most) else ends(x, share) for k, x in enumerate(unknown))
    shown = ends([i for part in parts for i in part], 2 * most)
    statistics = diagnosis.at([i or 0 for i in shown])
    return [
        [GAP, *[""] * len(COLUMNS)] if i is None else [printable(columns.name(i)), *_cells(statistics, row)]
        for row, i in enumerate(shown)
    ]


def _without_repeats(columns: list[int], values: NDArray[Any]) -> list[int]:
    """Of a correlation matrix, only the entries above the diagonal say anything."""
    size = values.shape[-1]
    if values.shape[2:] != (size, size) or size < 2 or len(columns) != size**2:
        return columns
    if not ((values.diagonal(0, -2, -1) == 1).all() and np.allclose(values[0], values[0].swapaxes(-2, -1))):
        return columns
    return [columns[i] for i in np.flatnonzero(~np.tri(size, dtype=bool))]


def ends(items: Sequence[T], most: int) -> Sequence[T | None]:
    """At most this many entries: the first and the last items, with None for those between."""
    return items if len(items) <= most else [*items[: most // 2], None, *items[-((most - 1) // 2) :]]


def _cells(statistics: Statistics, row: int) -> list[str]:
    """A row as text. Locations go to about the third digit of the sd, as far as Monte Carlo error allows."""
    locations = [float(getattr(statistics, name)[row]) for name in _LOCATIONS]
    _, sd, q5, _, q95 = locations
    spread = min(sd, q95 - q5) or sd  # heavy tails inflate the sd
    error = float(statistics.mcse_mean[row])
    return [
        *(number(value, spread / 300) for value in locations),
        number(error, error / 10),
        f"{statistics.ess_bulk[row] // 1:.0f}",
        f"{statistics.ess_tail[row] // 1:.0f}",
        f"{statistics.r_hat[row]:.3f}" if statistics.r_hat[row] < 1000 else f"{statistics.r_hat[row]:.0e}",
    ]


def number(value: float, unit: float) -> str:
    """The value down to the leading digit of `unit`."""
    if not (0 < unit < math.inf and math.isfinite(value)):
        return f"{value:.6g}"
    place = math.floor(math.log10(unit))
    if -8 <= place <= 4 and abs(value) < 1e12:
        return f"{value:z.{max(0, -place)}f}"
    digits = math.floor(math.log10(abs(value))) - place if value else 0
    return f"{value:.{min(max(digits, 0), 15)}e}"
