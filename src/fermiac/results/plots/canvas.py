"""What the plots share: the figure, its panels and the histogram."""

import math
from collections.abc import Callable, Sequence, Sized
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fermiac.diagnostics.columns import Floats
from fermiac.results.plots.selection import Selection

MOST_PANELS = 16
_MOST_BINS = 60


class _ShownOnce(Figure):
    """A notebook shows a cell's value, and then every open figure. So being shown closes this one."""

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        if "inline" in plt.get_backend():
            plt.close(self)
        return {}


def new_figure(rows: int, columns: int, size: tuple[float, float], **options: Any) -> tuple[Figure, Any]:
    """A figure of this size in inches, known to pyplot, and its table of axes."""
    figure = plt.figure(figsize=size, layout="constrained", FigureClass=_ShownOnce)
    axes = figure.subplots(rows, columns, squeeze=False, gridspec_kw={"hspace": 0.08}, **options)
    for ax in axes.flat:
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(labelsize="small")
    return figure, axes


def colour(chain: int) -> str:
    """The colour of a chain in every plot."""
    return f"C{chain}"


def chain_legend(figure: Figure, chains: int) -> None:
    """Name the colours, while each chain has its own."""
    if 1 < chains <= 10:
        lines = [Line2D([], [], color=colour(chain), label=f"chain {chain}") for chain in range(chains)]
        figure.legend(handles=lines, loc="outside lower center", ncols=5, frameon=False, fontsize="small")


def note_omissions(figure: Figure, shown: int, selection: Sized) -> None:
    """Say so when elements were left out."""
    if shown < len(selection):
        figure.suptitle(
            f"{shown} of {len(selection):,} elements; choose others with variables=", size="small"
        )


def shared_legend(figure: Figure) -> None:
    """One legend for what the panels have labelled."""
    handles = {
        label: x for ax in figure.axes for x, label in zip(*ax.get_legend_handles_labels(), strict=True)
    }
    figure.legend(
        handles.values(), handles, loc="outside lower center", ncols=3, frameon=False, fontsize="small"
    )


def grid(
    titles: Sequence[str], xlabel: str, ylabel: str, size: tuple[float, float] = (3, 2.1)
) -> tuple[Figure, list[Axes]]:
    """A figure with a panel of this size for each title."""
    across = math.ceil(math.sqrt(len(titles)))
    down = math.ceil(len(titles) / across)
    figure, axes = new_figure(down, across, (max(5.5, size[0] * across), size[1] * down + 0.9))
    for i, (ax, title) in enumerate(zip(axes.flat, titles, strict=False)):
        ax.set_title(title, size="medium", parse_math=False)
        ax.set(xlabel=xlabel if i + across >= len(titles) else "", ylabel="" if i % across else ylabel)
    for ax in axes.flat[len(titles) :]:
        ax.remove()
    return figure, list(axes.flat[: len(titles)])


def panels(selection: Selection, draw: Callable[[Axes, Floats], None], xlabel: str, ylabel: str) -> Figure:
    """A grid with a panel for each element, in which each chain has a colour."""
    shown = selection.first(MOST_PANELS)
    figure, axes = grid([selection.name(column) for column in shown], xlabel, ylabel)
    for ax, column in zip(axes, shown, strict=True):
        draw(ax, selection.values(column))
    chain_legend(figure, selection.columns.chains)
    note_omissions(figure, len(shown), selection)
    return figure


def bin_edges(values: Floats) -> Floats:
    """Edges that give each whole number a bin, and leave out the far ends of heavy tails."""
    values = values[np.isfinite(values)]
    if not values.size:
        return np.array([0.0, 1.0])
    least, low, high, most = np.quantile(values, [0, 0.025, 0.975, 1], method="nearest")
    if high > low:
        least, most = max(least, low - (high - low)), min(most, high + (high - low))
    if max(-least, most) < 1e12 and (values == np.round(values)).all():
        step = math.ceil((most - least + 1) / _MOST_BINS)
        return np.arange(least - 0.5, most + step, step, dtype=float)
    margin = 0.0 if most - least > 1e-12 * abs(most) else 1e-3 * (abs(most) or 1)
    return np.linspace(
        least - margin, most + margin, min(_MOST_BINS, math.ceil(2 * values.size ** (1 / 3))) + 1
    )


def density(values: Floats, edges: Floats) -> Floats:
    """The height of each bin, as a share of all the values."""
    counts, _ = np.histogram(values, len(edges) - 1, (edges[0], edges[-1]))
    return np.asarray(counts / values.size / np.diff(edges), dtype=float)


def histogram(ax: Axes, values: Floats, by_chain: bool) -> None:
    """The histogram of draws shaped (chain, draw), with an outline for each chain if asked."""
    edges = bin_edges(values)
    ax.stairs(density(values, edges), edges, fill=True, color="0.8" if by_chain else "C0")
    for chain, draws in enumerate(values if by_chain else ()):
        ax.stairs(density(draws, edges), edges, color=colour(chain), linewidth=0.7)
    ax.set_yticks([])
    ax.spines["left"].set_visible(False)
