"""Posterior predictive checks: the data against replicates from the posterior."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fermiac.diagnostics.columns import Floats
from fermiac.results.plots import canvas
from fermiac.results.plots.selection import shortened

_FEW = 5  # observations, which are marked on the histogram of all replicates
_BAND = "90% of replicates"


def draw(checks: Mapping[str, Any]) -> Figure:
    """A panel for each observed variable, from its `Replicates`."""
    names = list(checks)[: canvas.MOST_PANELS]
    figure, axes = canvas.grid([shortened(name) for name in names], "", "", (26, 17))
    for ax, name in zip(axes, names, strict=True):
        value, upper, replicates, weights = checks[name]
        weights = np.ones(value.shape) if weights is None else (weights.T * np.ones(value.shape).T).T
        seen = ~np.isnan(value) & (weights > 0)
        if upper is not None and (upper != value)[seen].any():
            _censored(ax, value[seen], upper[seen], replicates[:, seen], weights[seen])
        elif seen.sum() <= _FEW:
            _marks(ax, value[seen], replicates[:, seen])
        else:
            _histograms(ax, value[seen], replicates[:, seen], weights[seen])
    canvas.legend(figure)
    canvas.note_omissions(figure, len(names), checks)
    return figure


def _marks(ax: Axes, data: Floats, replicates: Floats) -> None:
    edges = canvas.bin_edges(replicates)
    canvas.bars(ax, canvas.density(replicates, edges), edges, alpha=0.35, label="replicates")
    ax.vlines(data, 0, 1, "black", transform=ax.get_xaxis_transform(), label="observed")
    ax.set_ylabel("density")


def _histograms(ax: Axes, data: Floats, replicates: Floats, weights: Floats) -> None:
    """Histograms of the data and of the replicates, in bins that suit the size of one data set."""
    mixed = np.concatenate([data, np.resize(replicates.ravel()[:: len(replicates) + 1], data.size)])
    edges = canvas.bin_edges(mixed)
    low, middle, high = np.quantile(
        [canvas.density(row, edges, weights) for row in replicates], [0.05, 0.5, 0.95], axis=0
    )
    canvas.bars(ax, high, edges, low, alpha=0.35, label=_BAND)
    ax.stairs(middle, edges, baseline=None, color="C0", label="their median")
    centres = (edges[1:] + edges[:-1]) / 2
    ax.plot(centres, canvas.density(data, edges, weights), "o", color="black", ms=3.5, label="observed")
    if outside := int(((data < edges[0]) | (data > edges[-1])).sum()):
        ax.set_xlabel(
            f"{outside:,} observed beyond the axis, out to {data[np.abs(data - edges.mean()).argmax()]:.3g}"
        )
    ax.set(ylabel="density", ylim=(0, None))


def _censored(ax: Axes, lower: Floats, upper: Floats, replicates: Floats, weights: Floats) -> None:
    """The cdfs of the uncensored replicates, against the bounds that censored data put on theirs."""
    edges = canvas.bin_edges(np.concatenate([lower, upper]))
    grid = np.linspace(edges[0], edges[-1], 200)

    def share(values: Floats) -> Floats:
        below = np.bincount(np.searchsorted(grid, values), weights, len(grid) + 1)
        return np.asarray(below.cumsum()[:-1] / weights.sum())

    low, high = np.quantile(list(map(share, replicates)), [0.05, 0.95], axis=0)
    ax.fill_between(grid, low, high, alpha=0.35, lw=0, label=_BAND)
    ax.plot(grid, np.c_[share(lower), share(upper)], color="black", lw=1, label="limits from censored data")
    ax.set(ylabel="share at or below", ylim=(0, 1))
