"""What the report of a fit and the report of a batch hold."""

import functools
import itertools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fermiac.diagnostics import printable
from fermiac.io.files import replacing, writable_path
from fermiac.results import batches, tables
from fermiac.results.diagnosis import Diagnosis, columns_of
from fermiac.results.draws import Draws
from fermiac.results.report.diagram import Outline, lay_out
from fermiac.results.report.pictures import Section, section

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: (kind, variables) -> the figure
Plot = Callable[[str, list[str] | None], "Figure"]

_MOST_ROWS = 5000  # keeps the page quick to open
_MOST_TRACES = 12  # as in a trace plot
_MOST_LISTED = 200  # data sets with their problems or errors


def write_fit(
    path: str | os.PathLike[str],
    draws: Draws,
    diagnosis: Diagnosis,
    outline: Outline,
    plot: Plot,
    absent: str,
    effects: Mapping[str, Callable[[], "Figure"]],
) -> None:
    """Write the report of a fit, with the plot of each of the `effects`.

    `absent` says why there is no model to simulate from, if there is none.
    """

    def simulated(title: str, caption: str, kind: str, variables: list[str] | None = None) -> Section:
        if absent:
            return Section(title, f"Left out: {absent}")
        return section(title, caption, lambda: plot(kind, variables))

    path = writable_path(path)
    slowest = _slowest(draws, diagnosis)
    sections = [
        *(
            section(
                f"Effect of {name}",
                f"The expected outcome with {name} set to each value, averaged over the fitted rows.",
                draw,
            )
            for name, draw in effects.items()
        ),
        simulated(
            "Prior and posterior",
            "Each density is scaled to its own peak. Where the two are alike, the data say little.",
            "prior",
            [name for name in draws.values if name not in draws.gaps] if draws.gaps else None,
        ),
        section(
            "Traces",
            "The chains should overlap, with no trend and no long pause."
            + " These elements have the fewest effective draws." * bool(slowest),
            lambda: plot("trace", slowest),
        ),
        simulated(
            "Predictive check",
            "Data simulated from the fit should look like the observed data.",
            "predictive",
        ),
    ]
    columns = columns_of(draws)
    size = f"{columns.chains} chain{'s' * (columns.chains > 1)} of {columns.draws:,} draws."
    page = tables.page(draws, diagnosis, _MOST_ROWS)
    _write(path, "fit.html", outline, page=page, size=size, sections=sections, most=_MOST_ROWS)


def write_batch(path: str | os.PathLike[str], batch: batches.BatchResults, outline: Outline) -> None:
    """An overview: which data sets are in doubt, how the estimates vary, and the rows of each."""
    from fermiac.results.plots.batch import plot

    path = writable_path(path)
    doubts = [
        *((label, "failed", [f"{type(error).__name__}: {error}"]) for label, error in batch.failed.items()),
        *((label, "in doubt", batch.runs[label][1].problems) for label in batch.flagged),
        *((label, "unfinished", ["The batch was interrupted."]) for label in batch.unfinished),
    ]
    rows = ((label, *row) for label, run in batch.runs.items() for row in tables.page(*run, _MOST_ROWS).rows)
    captions = {
        "histogram": ("Spread of the estimates", "The posterior mean of each data set."),
        "forest": ("Intervals", "The data sets in the order of their medians."),
    }
    _write(
        path,
        "batch.html",
        outline,
        batch=batch,
        page=batches.page(batch),
        doubts=doubts[:_MOST_LISTED],
        doubtful=len(doubts),
        header=("data set", "variable", *tables.COLUMNS),
        rows=list(itertools.islice(rows, _MOST_ROWS)),
        more=next(rows, None) is not None,
        sections=[
            section(*text, functools.partial(plot, batch, None, kind)) for kind, text in captions.items()
        ],
    )


def _slowest(draws: Draws, diagnosis: Diagnosis) -> list[str] | None:
    """The elements that mix worst, to plot when a fit has problems and not every trace has room."""
    columns, statistics = columns_of(draws), diagnosis.statistics
    varying = np.flatnonzero(statistics.sd != 0)
    if not diagnosis.problems or len(varying) <= _MOST_TRACES:
        return None
    ess = np.fmin(statistics.ess_bulk, statistics.ess_tail)[varying]
    order = np.argsort(np.nan_to_num(ess), kind="stable")
    return [columns.name(i) for i in varying[order[:_MOST_TRACES]]]


def _write(path: Path, template: str, outline: Outline, **content: Any) -> None:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["text"] = lambda value: "\n".join(map(printable, str(value).split("\n")))
    html = environment.get_template(template).render(title=path.stem, picture=lay_out(outline), **content)
    with replacing(path) as file:
        file.write(html.encode())
