"""The median and the central 50% and 90% intervals of each element."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from fermiac.diagnostics.columns import Floats
from fermiac.results.plots import canvas
from fermiac.results.plots.selection import Elements

_MOST_ROWS = 2000  # about two to a pixel
_MOST_LABELS = 60  # that fit down a page


def draw(selection: Elements) -> Figure:
    """A row for each element. Of very many, only some are labelled, starting with each variable's first."""
    shown = selection.first(_MOST_ROWS)
    crowding = math.ceil(len(shown) / _MOST_LABELS)
    variables = [selection.columns.variable(column) for column in shown]
    # A new variable starts a label's height further down, so that it always has a name.
    rows = np.cumsum([crowding if a != b else 1 for a, b in zip([None, *variables], variables, strict=False)])
    named = _spaced(rows.tolist(), max(crowding, rows[-1] // (2 * _MOST_LABELS)))
    labels = [selection.name(shown[i]) for i in named]
    height = 2 + 1.4 * min(rows[-1] / crowding, 2 * _MOST_LABELS)
    figure, add = canvas.new_figure(1, 1, (40, height), room_for(labels))
    intervals(ax := add(0, 0), rows, map(selection.values, shown), crowding)
    ax.set_yticks(rows[named], labels, parse_math=False)
    ax.set_ylim(rows[-1] + crowding, 0)
    canvas.note_omissions(figure, len(shown), selection)
    return figure


def intervals(ax: Axes, rows: Any, draws: Iterable[Floats], crowding: int) -> None:
    """Draw each set of draws at its row, thinner when `crowding` rows share the height of a label."""
    levels = [0.05, 0.25, 0.5, 0.75, 0.95]
    q5, q25, q50, q75, q95 = np.transpose([np.quantile(np.sort(values, None), levels) for values in draws])
    ax.hlines(rows, q5, q95, linewidth=max(1 / crowding, 0.3))
    ax.hlines(rows, q25, q75, linewidth=max(3.5 / crowding, 0.8))
    ax.plot(q50, rows, "o", color="black", markersize=max(4 / crowding, 0.7))
    ax.set_xlabel("median, with 50% and 90% intervals")
    ax.locator_params(axis="x", nbins=8)
    ax.grid(axis="x", color="0.92")
    ax.set_axisbelow(True)


def room_for(labels: Iterable[str]) -> float:
    """The margin in ems that these labels of rows need."""
    font = FontProperties(size="small")
    points = max(text_to_path.get_text_width_height_descent(label, font, False)[0] for label in labels)
    return 1.5 + 1.1 * points / 72 / canvas.em()  # hinting widens small text


def _spaced(rows: list[int], gap: int) -> list[int]:
    named = [0]
    for i, row in enumerate(rows):
        if row - rows[named[-1]] >= gap:
            named.append(i)
    return named
