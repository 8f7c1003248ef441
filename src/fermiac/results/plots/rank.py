"""Where each chain's draws rank among all draws. Chains that agree are flat."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fermiac.diagnostics.columns import Floats
from fermiac.results.plots import canvas
from fermiac.results.plots.selection import Elements

_BINS = 20  # 50 draws each in a default chain


def draw(selection: Elements) -> Figure:
    """One histogram of ranks for each chain, stacked, with a line at the height of a flat one."""
    return canvas.panels(selection, _panel, "rank among all draws", "chain")


def _panel(ax: Axes, values: Floats) -> None:
    edges, pooled = np.linspace(0, 1, _BINS + 1), np.sort(values, axis=None)
    cuts = pooled[np.minimum((edges * pooled.size).astype(int), pooled.size - 1)]
    first, last = np.searchsorted(pooled, cuts, "left"), np.searchsorted(pooled, cuts, "right")
    # Tied draws spread evenly over the ranks that they share, so a discrete variable is flat too.
    share = (edges * pooled.size - first) / (last - first)
    below = [
        (1 - share) * np.searchsorted(chain, cuts, "left") + share * np.searchsorted(chain, cuts, "right")
        for chain in np.sort(values)
    ]
    counts = np.diff(below)
    scale = 0.9 / counts.max()
    for chain, heights in enumerate(counts):
        canvas.bars(ax, chain + scale * heights, edges, chain, color=canvas.colour(chain))
    ax.hlines(np.arange(len(values)) + scale * counts.mean(), 0, 1, "black", "dashed", linewidth=0.7)
    ax.set(xlim=(0, 1), xticks=(0, 0.5, 1), yticks=range(0, len(values), 1 + len(values) // 9))
