"""Each pair of elements against each other, with divergent draws in red."""

import itertools
import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fermiac.results.plots import canvas
from fermiac.results.plots.selection import Elements, shortened

_MOST_ELEMENTS = 6  # a grid of 6 by 6 is still legible
_MOST_POINTS = 4000  # all draws of a default fit


def draw(selection: Elements) -> Figure:
    """Histograms on the diagonal and scatter plots below it."""
    shown = selection.first(_MOST_ELEMENTS)
    values, count = [selection.values(column) for column in shown], len(shown)
    side = 9.5 + 12 / count
    figure, add = canvas.new_figure(count, count, (side, side), gap=1.6)
    axes: dict[tuple[int, int], Axes] = {}
    for row, column in np.transpose(np.tril_indices(count)).tolist():
        ax = axes[row, column] = add(row, column, sharex=axes.get((column, column)))
        ax.locator_params(nbins=4)
        ax.xaxis.set_visible(row == count - 1)
        ax.yaxis.set_visible(column == 0)
    diverging = np.ravel(selection.draws.stats.get("diverging", np.zeros(values[0].shape))).astype(bool)
    styles = [(~diverging, "C0", 2, 0.3, None), (diverging, "C3", 4, 0.9, "divergent")]
    for column, row in itertools.combinations(range(count), 2):
        ax = axes[row, column]
        for chosen, colour, size, alpha, label in styles:
            points = np.flatnonzero(chosen)[:: math.ceil(chosen.sum() / _MOST_POINTS) or 1]
            x, y = values[column].flat[points], values[row].flat[points]
            ax.plot(x, y, "o", color=colour, markersize=size, markeredgewidth=0, alpha=alpha, label=label)
    for i, column in enumerate(shown):
        canvas.histogram(axes[i, i], values[i], by_chain=False)
        name = shortened(selection.columns.name(column), int(1.7 * side))
        axes[count - 1, i].set_xlabel(name, parse_math=False)
        axes[count - 1, i].xaxis.set_label_coords(0.5, -3.2 / side)  # below any power of ten
        axes[i, 0].set_ylabel(name, parse_math=False)
    if diverging.any() and count > 1:
        figure.legend(*axes[1, 0].get_legend_handles_labels(), loc="upper right", frameon=False)
    canvas.note_omissions(figure, count, selection)
    return figure
