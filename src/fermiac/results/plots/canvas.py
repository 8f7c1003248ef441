"""What the plots share: the figure, its panels and the histogram."""

import math
from collections.abc import Callable, Sequence, Sized
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import StepPatch
from matplotlib.transforms import offset_copy

from fermiac.diagnostics.columns import Floats
from fermiac.results.plots.selection import Elements

MOST_PANELS = 16  # a grid of 4 by 4 is still legible
_MOST_BINS = 60  # more would be noise at 4,000 draws
#: The room around a panel, in ems, for numbers of up to seven characters and a title or a label.
_LEFT, _RIGHT, _ABOVE, _BELOW = 6.0, 1.6, 2.2, 2.2
_LINE = 1.6
_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titley": 1.0,
    "xtick.labelsize": "small",
    "ytick.labelsize": "small",
    "axes.formatter.limits": (-3, 5),
}


class _ShownOnce(Figure):
    """A figure that closes when a notebook displays it, which would otherwise show it twice."""

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        if "inline" in plt.get_backend():
            plt.close(self)
        return {}


def em() -> float:
    """The size of the font in inches."""
    return float(plt.rcParams["font.size"]) / 72


def new_figure(
    rows: int,
    columns: int,
    panel: tuple[float, float],
    left: float = _LEFT,
    gap: float | None = None,
    **options: Any,
) -> tuple[Figure, Callable[..., Axes]]:
    """A figure, known to pyplot, and a function that adds the axes at a row and a column.

    In ems, `panel` is their mean size, `left` the room before each, and `gap` that between panels without
    labels. Margins and labels have fixed places, since Matplotlib's layout engines measure every tick several
    times, which takes longer than drawing.
    """
    across, down = (left + _RIGHT, _ABOVE + _BELOW) if gap is None else (gap, gap)
    width = columns * (panel[0] + across) - across + left + _RIGHT
    height = rows * (panel[1] + down) - down + _ABOVE + _BELOW + 3 * _LINE
    figure = plt.figure(figsize=(width * em(), height * em()), layout="none", FigureClass=_ShownOnce)
    figure.subplots_adjust(
        left / width,
        (_BELOW + 2 * _LINE) / height,
        1 - _RIGHT / width,
        1 - (_ABOVE + _LINE) / height,
        across / panel[0],
        down / panel[1],
    )
    cells = figure.add_gridspec(rows, columns, **options)

    def add(row: int, column: int, **sharing: Any) -> Axes:
        with plt.rc_context(_STYLE):
            ax: Axes = figure.add_subplot(cells[row, column], **sharing)
        ax.tick_params(labelsize="small")  # for the ticks that drawing adds
        ax.locator_params(nbins=5, steps=[1, 2, 5, 10])
        ax.xaxis.set_label_coords(0.5, 0, offset_copy(ax.transAxes, figure, y=-2 * em()))
        ax.yaxis.set_label_coords(0, 0.5, offset_copy(ax.transAxes, figure, x=(1.3 - left) * em()))
        return ax

    return figure, add


def colour(chain: int) -> str:
    """The colour of a chain in every plot."""
    return f"C{chain}"


def heading(figure: Figure, text: str) -> None:
    """A note above the panels."""
    figure.suptitle(text, y=1 - 0.5 * em() / figure.get_figheight(), size="small")


def note_omissions(figure: Figure, shown: int, selection: Sized) -> None:
    """Add a heading that says how many elements were left out, if any were."""
    if shown < len(selection):
        heading(figure, f"{shown} of {len(selection):,} elements; choose others with variables=")


def legend(figure: Figure, handles: Sequence[Any] = ()) -> None:
    """One line below the panels: by default, for what they have labelled."""
    handles = handles or [x for ax in figure.axes for x in ax.get_legend_handles_labels()[0]]
    named = list({x.get_label(): x for x in handles}.values())
    style = {"frameon": False, "fontsize": "small", "borderaxespad": 0, "columnspacing": 1.2}
    figure.legend(handles=named, loc="lower center", ncols=len(named), handlelength=1.2, **style)


def chain_legend(figure: Figure, chains: int) -> None:
    """A legend of the chains, if there are few enough for each to have its own colour."""
    if 1 < chains <= 10:
        names = [f"chain {chain}" if chains <= 6 or not chain else str(chain) for chain in range(chains)]
        legend(figure, [Line2D([], [], color=colour(i), label=name) for i, name in enumerate(names)])


def grid(
    titles: Sequence[str], xlabel: str, ylabel: str, panel: tuple[float, float] = (16, 10), **options: Any
) -> tuple[Figure, list[Axes]]:
    """A figure with a panel for each title."""
    across = math.ceil(math.sqrt(len(titles)))
    size = max(panel[0], 32 / across), panel[1]
    figure, add = new_figure(math.ceil(len(titles) / across), across, size, **options)
    for i, title in enumerate(titles):
        ax = add(*divmod(i, across))
        ax.set_title(title, size="medium", parse_math=False)
        ax.set(xlabel=xlabel if i + across >= len(titles) else "", ylabel="" if i % across else ylabel)
    return figure, figure.axes


def panels(selection: Elements, draw: Callable[[Axes, Floats], None], xlabel: str, ylabel: str) -> Figure:
    """A grid with a panel for each element, in which each chain has a colour."""
    shown = selection.first(MOST_PANELS)
    figure, axes = grid([selection.name(column) for column in shown], xlabel, ylabel, left=5)
    for ax, column in zip(axes, shown, strict=True):
        draw(ax, selection.values(column))
    chain_legend(figure, selection.columns.chains)
    note_omissions(figure, len(shown), selection)
    return figure


def bars(ax: Axes, heights: Floats, edges: Floats, baseline: Any = 0, **style: Any) -> None:
    """Filled histogram bars, like `ax.stairs` but without its slow search for limits."""
    style = {"color": "C0", "linewidth": 0, **style}
    patch = StepPatch(heights, edges, baseline=baseline, **style)
    patch.sticky_edges.y.append(np.min(baseline))
    ax.add_artist(patch)
    ax.update_datalim(patch.get_path().vertices)
    ax.autoscale()


def bare(ax: Axes) -> None:
    """Hide a vertical axis whose numbers would say nothing."""
    ax.yaxis.set_visible(False)
    ax.spines["left"].set_visible(False)


def bin_edges(values: Floats) -> Floats:
    """Edges that give each whole number a bin, and leave out the far ends of heavy tails."""
    values = np.sort(values[np.isfinite(values)])  # which is quicker than np.quantile's partition
    if not values.size:
        return np.array([0.0, 1.0])
    least, low, high, most = values[[0, values.size // 40, ~(values.size // 40), -1]]
    if high > low:
        least, most = max(least, low - (high - low)), min(most, high + (high - low))
    if max(-least, most) < 1e12 and (values == np.round(values)).all():
        step = math.ceil((most - least + 1) / _MOST_BINS)
        return np.arange(least - 0.5, most + step, step, dtype=float)
    margin = 0.0 if most - least > 1e-12 * abs(most) else 1e-3 * (abs(most) or 1)
    return np.linspace(
        least - margin, most + margin, min(_MOST_BINS, math.ceil(2 * values.size ** (1 / 3))) + 1
    )


def density(values: Floats, edges: Floats, weights: Floats | None = None) -> Floats:
    """The height of each bin, as a share of all the values."""
    total = values.size if weights is None else weights.sum()
    return np.asarray(np.histogram(values, edges, weights=weights)[0] / total / np.diff(edges), dtype=float)


def histogram(ax: Axes, values: Floats, by_chain: bool) -> None:
    """The histogram of draws shaped (chain, draw), with an outline for each chain if asked."""
    edges = bin_edges(values)
    heights = np.array([density(draws, edges) for draws in values])
    bars(ax, heights.mean(axis=0), edges, color="0.8" if by_chain else "C0")
    for chain, own in enumerate(heights if by_chain else ()):
        bars(ax, own, edges, fill=False, color=colour(chain), linewidth=0.7)
    bare(ax)
