"""The spread of the energy against that of its changes (Betancourt 2016, arXiv 1604.00695)."""

import numpy as np
from matplotlib.figure import Figure

from fermiac.errors import ModelError
from fermiac.results.plots import canvas
from fermiac.results.plots.selection import Elements


def draw(selection: Elements) -> Figure:
    """Histograms of the energy and of its changes. A BFMI under about 0.3 means slowly explored tails."""
    energy = selection.draws.stats.get("energy")
    if energy is None or energy.shape[1] < 2:
        raise ModelError("an energy plot needs two or more draws from NUTS: try kind='trace' or kind='rank'")
    with np.errstate(all="ignore"):
        levels, changes = energy - energy.mean(axis=1, keepdims=True), np.diff(energy)
        bfmi = np.mean(changes**2, axis=1) / np.var(energy, axis=1, ddof=1)
    title = f"BFMI of the chains: {bfmi.min():.2f} to {bfmi.max():.2f}"
    figure, (ax,) = canvas.grid([title], "energy", "density", (38, 19))
    edges = canvas.bin_edges(np.hstack([levels, changes]))
    for values, colour, label in (
        (levels, "C0", "energy about its chain's mean"),
        (changes, "C1", "change between draws"),
    ):
        canvas.bars(ax, canvas.density(values, edges), edges, color=colour, alpha=0.5, label=label)
    canvas.legend(figure)
    return figure
