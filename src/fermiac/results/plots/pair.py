"""Each pair of elements against each other, with divergent draws in red."""

import itertools
import math

import numpy as np
from matplotlib.figure import Figure

from fermiac.results.plots import canvas
from fermiac.results.plots.selection import Selection

_MOST_ELEMENTS = 6
_MOST_POINTS = 4000


def draw(selection: Selection) -> Figure:
    """Histograms on the diagonal and scatter plots below it."""
    shown = selection.first(_MOST_ELEMENTS)
    values, count = [selection.values(column) for column in shown], len(shown)
    figure, axes = canvas.new_figure(count, count, (1.6 * count + 2.4,) * 2, sharex="col")
    diverging = np.ravel(selection.draws.stats.get("diverging", np.zeros(values[0].shape))).astype(bool)
    styles = [(~diverging, "C0", 2, 0.3, None), (diverging, "C3", 4, 0.9, "divergent")]
    for row, column in itertools.combinations(range(count), 2):
        axes[row, column].remove()
    for column, row in itertools.combinations(range(count), 2):
        ax = axes[row, column]
        for chosen, colour, size, alpha, label in styles:
            points = np.flatnonzero(chosen)[:: math.ceil(chosen.sum() / _MOST_POINTS) or 1]
            x, y = values[column].flat[points], values[row].flat[points]
            ax.plot(x, y, "o", color=colour, markersize=size, markeredgewidth=0, alpha=alpha, label=label)
        ax.tick_params(labelleft=column == 0)
    for i, column in enumerate(shown):
        canvas.histogram(axes[i, i], values[i], by_chain=False)
        axes[-1, i].set_xlabel(selection.name(column), parse_math=False)
        axes[i, 0].set_ylabel(selection.name(column) if i else "", parse_math=False)
    if diverging.any() and count > 1:
        figure.legend(*axes[1, 0].get_legend_handles_labels(), loc="upper right", frameon=False)
    canvas.note_omissions(figure, count, selection)
    return figure
