"""Trace plots: the histogram of each element beside the path of each chain."""

import numpy as np
from matplotlib.figure import Figure

from fermiac.diagnostics.columns import Floats
from fermiac.results.plots import canvas
from fermiac.results.plots.selection import Elements

_MOST_ROWS = 12  # that fit down a page
_STRETCHES = 500  # about one per pixel


def draw(selection: Elements) -> Figure:
    """A row for each element. The warm-up is shaded, at negative draws, and left out of the histogram."""
    shown = selection.first(_MOST_ROWS)
    figure, add = canvas.new_figure(len(shown), 2, (30, 6.5), 1.6, width_ratios=(1, 2))
    figure.subplots_adjust(wspace=0.2)  # on the grid itself, this would defeat `tight_layout`
    for row, column in enumerate(shown):
        left, right = add(row, 0), add(row, 1, sharex=figure.axes[1] if row else None)
        values, burn_in = selection.values(column), selection.burn_in(column)
        canvas.histogram(left, values, by_chain=True)
        for ax in (left, right):
            ax.set_title(selection.name(column), size="medium", pad=3, parse_math=False)
        for chain, path in enumerate(np.hstack([burn_in, values])):
            steps, heights = _outline(path)
            right.plot(
                steps - burn_in.shape[1], heights, color=canvas.colour(chain), linewidth=0.5, alpha=0.7
            )
        if burn_in.size:
            right.axvspan(-burn_in.shape[1], 0, color="0.9", zorder=0)
        right.margins(x=0)
        right.locator_params(axis="y", nbins=4)
        right.xaxis.set_visible(column == shown[-1])
    right.set_xlabel("draw (warm-up shaded)" if right.get_xlim()[0] < -0.5 else "draw")
    right.ticklabel_format(axis="x", style="plain")
    canvas.chain_legend(figure, selection.columns.chains)
    canvas.note_omissions(figure, len(shown), selection)
    return figure


def _outline(path: Floats) -> tuple[Floats, Floats]:
    """A long path as the extremes of each stretch, which unlike thinning hides no excursion."""
    if path.size <= 2 * _STRETCHES:
        return np.arange(path.size, dtype=float), path
    starts = np.linspace(0, path.size, _STRETCHES, endpoint=False, dtype=int)
    extremes = np.column_stack([np.fmin.reduceat(path, starts), np.fmax.reduceat(path, starts)])
    return np.repeat(starts, 2).astype(float), extremes.ravel()
