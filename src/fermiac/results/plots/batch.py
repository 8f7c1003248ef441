"""One variable across the data sets of a batch."""

from collections.abc import Hashable, Mapping

import numpy as np
from matplotlib.figure import Figure

from fermiac.errors import ModelError
from fermiac.results.batches import BatchResults, estimates, statistic
from fermiac.results.diagnosis import columns_of
from fermiac.results.plots import canvas, forest
from fermiac.results.plots.selection import drawable, shortened

Estimates = Mapping[str, Mapping[Hashable, int]]

_MOST_FORESTS = 4  # side by side across a page
_MOST_ROWS = 1000  # about one to a pixel
_MOST_LABELS = 50  # that fit down a page


def plot(batch: BatchResults, name: str | None, kind: str) -> Figure:
    """A panel for each element of a variable, or of all."""
    if kind not in _KINDS:
        raise ModelError(f"a batch has no plot of kind {kind!r}: choose from {', '.join(_KINDS)}")
    if not batch.runs:
        raise ModelError("there is nothing to plot, since no data set was fitted: see fits.failed")
    draw, most = _KINDS[kind]
    found = estimates(batch, name)
    figure = draw(batch, dict(list(found.items())[:most]))
    if len(found) > most:
        canvas.heading(figure, f"{most} of {len(found):,} elements; choose others by name")
    return figure


def _histogram(batch: BatchResults, found: Estimates) -> Figure:
    size = (36, 19) if len(found) == 1 else (16, 10)
    figure, axes = canvas.grid(list(map(shortened, found)), "posterior mean", "data sets", size)
    for ax, columns in zip(axes, found.values(), strict=True):
        means = drawable(statistic(batch, columns, "mean"))
        means = means[np.isfinite(means)]
        ax.hist(means, min(60, int(2 * means.size ** (1 / 3)) + 1), edgecolor="white", linewidth=0.5)
        ax.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    return figure


def _forest(batch: BatchResults, found: Estimates) -> Figure:
    """Each panel has its data sets in order of their medians. Of very many it shows evenly spaced ranks."""
    height = 2 + 1.25 * min(max(map(len, found.values())), _MOST_LABELS)
    names = {label: shortened(str(label)) for label in batch.runs}
    longest = sorted(names.values(), key=len)[-_MOST_LABELS:]
    figure, add = canvas.new_figure(1, len(found), (32, height), forest.room_for(longest))
    for place, (name, columns) in enumerate(found.items()):
        ax = add(0, place)
        labels, order = list(columns), np.argsort(statistic(batch, columns, "q50"), kind="stable")
        ranks = np.linspace(0, len(order) - 1, min(len(order), _MOST_ROWS), dtype=int)
        shown, crowding = [labels[i] for i in order[ranks]], -(-len(ranks) // _MOST_LABELS)
        draws = (drawable(columns_of(batch.runs[label][0]).take([columns[label]])) for label in shown)
        rows = np.arange(1, len(shown) + 1)
        forest.intervals(ax, rows, draws, crowding)
        ax.set_yticks(rows[::crowding], [names[x] for x in shown[::crowding]], parse_math=False)
        ax.set_ylim(len(shown) + crowding, 1 - crowding)
        some = f", {len(shown):,} of {len(labels):,} data sets" if len(shown) < len(labels) else ""
        ax.set_title(shortened(name) + some, size="medium", parse_math=False)
    return figure


_KINDS = {"histogram": (_histogram, canvas.MOST_PANELS), "forest": (_forest, _MOST_FORESTS)}
