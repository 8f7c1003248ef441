"""Histograms of the ranks of true values."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import binom

from fermiac.diagnostics import Columns
from fermiac.results.plots import canvas
from fermiac.results.plots.selection import shortened

_BINS = 10  # which divides the 100 ranks evenly


def draw(columns: Columns, order: Sequence[int], top: int) -> Figure:
    """A panel for each of the first columns in `order`, whose ranks run from 0 to `top`."""
    shown, edges = sorted(order[: canvas.MOST_PANELS]), np.linspace(0, top + 1, _BINS + 1)
    figure, axes = canvas.grid(
        [shortened(columns.name(i)) for i in shown], "rank of the true value", "simulations"
    )
    for ax, column in zip(axes, shown, strict=True):
        ax.axhspan(*binom.interval(0.99, columns.draws, 1 / _BINS), color="0.88", label="99% of uniform bars")
        canvas.bars(ax, np.histogram(columns.take([column]), edges)[0], edges, alpha=0.7, zorder=2)
        ax.margins(x=0)
    canvas.legend(figure)
    if len(shown) < len(order):
        canvas.heading(figure, f"The {len(shown)} least uniform of {len(order):,} elements")
    return figure
