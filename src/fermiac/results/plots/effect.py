"""The expected outcome along a predictor, with its band and the data."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fermiac.results.draws import Curves
from fermiac.results.plots import canvas
from fermiac.results.plots.selection import shortened

_MOST_MARKS = 2000  # more would hide each other
_MOST_COLOURS = 10  # of Matplotlib's cycle
_MOST_NAMES = 8  # that fit side by side, in a legend or along an axis


def draw(curves: Curves) -> Figure:
    """A panel for each entry of an outcome, such as the chance of a class, and a colour for each level."""
    (x, y, by), count = map(shortened, curves.names), curves.draws.shape[3]
    entries = range(count) if curves.entries is None else curves.entries
    titles = [f"expected {y}" + f"[{shortened(str(entry))}]" * (count > 1) for entry in entries]
    shown = titles[: canvas.MOST_PANELS]
    figure, axes = canvas.grid([f"{title}, with 90% band" for title in shown], x, y * (count == 1), (22, 17))
    names = [None] if curves.levels is None else [f"{by} = {shortened(str(v))}" for v in curves.levels]
    for entry, ax in enumerate(axes):
        for level, name in enumerate(names):
            offset = 0 if curves.labels is None else 0.6 * ((level + 0.5) / len(names) - 0.5)
            _data(ax, curves, level, entry, offset, 0.2 / len(names))
            _band(
                ax, curves, level, entry, offset, name if name is None or not level else name[len(by) + 3 :]
            )
        if curves.labels is not None:
            step = -(-len(curves.labels) // _MOST_NAMES)
            texts = [shortened(str(label)) for label in curves.labels[::step]]
            ax.set_xticks(curves.points[::step], texts, parse_math=False)
            ax.set_xlim(-0.5, len(curves.labels) - 0.5)
        if curves.codes is not None:
            ax.set_yticks(range(len(curves.codes)), [str(code) for code in curves.codes], parse_math=False)
        ax.xaxis.label.set_parse_math(False)
        ax.yaxis.label.set_parse_math(False)
    if curves.levels is not None and len(names) <= _MOST_COLOURS:
        canvas.legend(figure)
        for text in figure.legends[0].get_texts():
            text.set_parse_math(False)
    elif curves.levels is not None:
        canvas.heading(figure, f"{len(names):,} levels of {by}, whose colours repeat")
    return figure


def _band(ax: Axes, curves: Curves, level: int, entry: int, offset: float, name: str | None) -> None:
    values, places, colour = curves.draws[:, :, level, entry], curves.points + offset, f"C{level}"
    low, high = np.quantile(values, [0.05, 0.95], axis=0)
    if curves.labels is None:
        ax.fill_between(
            places, low, high, color=colour, alpha=min(0.25, 0.75 / curves.draws.shape[2]), linewidth=0
        )
    else:
        ax.vlines(places, low, high, colour, linewidth=2)
    ax.plot(places, values.mean(0), "-" if curves.labels is None else "D", color=colour, label=name)


def _data(ax: Axes, curves: Curves, level: int, entry: int, offset: float, jitter: float) -> None:
    if curves.data is None:
        return
    x, *ends, codes = curves.data
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(x))[:_MOST_MARKS]
    faint = 0.5 if len(rows) < _MOST_MARKS / 4 else 0.2
    rows = rows[codes[rows] == level]
    places = x[rows] + (0 if curves.labels is None else offset + rng.uniform(-jitter, jitter, len(rows)))
    low, high = (end.reshape(len(x), -1)[rows, entry] for end in ends)
    marks = {"o": (low, low == high), "^": (low, low < high), "v": (high, low < high)}
    for mark, (heights, chosen) in marks.items():
        if (shown := chosen & np.isfinite(heights)).any():
            style: Any = {"ms": 3, "mew": 0} if mark == "o" else {"ms": 4, "fillstyle": "none"}
            ax.plot(places[shown], heights[shown], mark, color=f"C{level}", alpha=faint, zorder=0, **style)
