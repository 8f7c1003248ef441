"""Plots of a run. Matplotlib is imported when the first one is drawn."""

import importlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fermiac.errors import ModelError
from fermiac.results.draws import Draws

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: Each kind is a module here with a function `draw(selection) -> Figure`.
KINDS = ("trace", "forest", "pair", "rank", "autocorr", "energy")


def plot(
    draws: Draws, kind: str = "trace", *, variables: str | Sequence[str] | None = None, warmup: bool = False
) -> "Figure":
    """A figure of one of the `KINDS`.

    `variables` names variables, or single elements as the summary does. `warmup` adds the burn-in to a trace.
    """
    from fermiac.results.plots.selection import select

    if kind not in KINDS:
        raise ModelError(f"there is no plot of kind {kind!r}: choose from {', '.join(KINDS)}")
    if warmup and kind != "trace":
        raise ModelError(f"a {kind} plot cannot show the warm-up: use kind='trace', or leave out warmup=True")
    figure: Figure = importlib.import_module(f"{__name__}.{kind}").draw(select(draws, variables, warmup))
    return figure
