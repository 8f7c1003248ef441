"""Plots of a run. Matplotlib is imported when the first one is drawn."""

import importlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fermiac.errors import ModelError
from fermiac.results.draws import Draws
from fermiac.results.tables import as_list

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: Each kind is a module here with a function `draw(selection) -> Figure`.
KINDS = ("trace", "forest", "pair", "rank", "autocorr", "energy", "prior", "predictive")


def plot(
    draws: Draws,
    kind: str = "trace",
    *,
    variables: str | Sequence[str] | None = None,
    warmup: bool = False,
    simulated: Mapping[str, Any] | None = None,
) -> "Figure":
    """A figure of one of the `KINDS`.

    `variables` names variables, or single elements as the summary does. `warmup` adds the burn-in to a trace.
    `simulated` has prior draws, shaped like the others, for "prior", and `Replicates` for "predictive".
    """
    from fermiac.results.plots.selection import select, select_checks

    if kind not in KINDS:
        raise ModelError(
            f"there is no plot of kind {kind!r}: choose from {', '.join(KINDS)} and effect, "
            "and pass names as variables="
        )
    if warmup and kind != "trace":
        raise ModelError(f"a {kind} plot cannot show the warm-up: use kind='trace', or leave out warmup=True")
    simulated = simulated or {}
    names = None if variables is None else list(map(str, as_list(variables)))
    predictive = kind == "predictive"
    chosen = select_checks(simulated, names) if predictive else select(draws, names, warmup, simulated)
    figure: Figure = importlib.import_module(f"{__name__}.{kind}").draw(chosen)
    return figure
