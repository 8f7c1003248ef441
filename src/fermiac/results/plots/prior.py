"""The prior of each element against its posterior."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fermiac.diagnostics.columns import Floats
from fermiac.results.plots import canvas
from fermiac.results.plots.selection import Elements

_WIDEST = 12  # times the posterior's range, so that it stays visible beside a vague prior


def draw(selection: Elements) -> Figure:
    """A panel for each element: its posterior and any simulated prior, each scaled to its own peak."""
    shown = selection.first(canvas.MOST_PANELS)
    figure, axes = canvas.grid([selection.name(column) for column in shown], "", "", (18, 10), left=1.6)
    for ax, column in zip(axes, shown, strict=True):
        _panel(ax, selection.values(column), selection.element(selection.simulated, column))
        ax.set_ylim(0, 1.15)
    canvas.legend(figure)
    canvas.note_omissions(figure, len(shown), selection)
    return figure


def _panel(ax: Axes, posterior: Floats, prior: Floats) -> None:
    edges = canvas.bin_edges(posterior)
    _scaled(ax, posterior, edges, "C0", alpha=0.8, label="posterior", zorder=2)
    canvas.bare(ax)
    if not prior.size:
        ax.text(0.02, 0.98, "the prior has no draws", transform=ax.transAxes, size="small", va="top")
        return
    reach = (edges[-1] - edges[0]) * (_WIDEST - 1) / 2
    near = prior[(prior > edges[0] - reach) & (prior < edges[-1] + reach)]
    visible = near if near.size >= 200 else prior
    _scaled(ax, visible, canvas.bin_edges(visible), "0.8", label="prior")
    if (share := visible.size / prior.size) < 0.9:
        ax.text(
            0.02, 0.98, f"{share:.0%} of the prior is in view", transform=ax.transAxes, size="small", va="top"
        )


def _scaled(ax: Axes, values: Floats, edges: Floats, colour: str, **style: Any) -> None:
    heights = canvas.density(values, edges)
    canvas.bars(ax, heights / (np.max(heights) or 1), edges, color=colour, linewidth=0.8, **style)
