"""The results of fitting one model to many data sets, as tables."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fermiac.diagnostics import printable
from fermiac.errors import ModelError
from fermiac.results import tables
from fermiac.results.diagnosis import Diagnosis, columns_of, summary_columns
from fermiac.results.draws import Draws

if TYPE_CHECKING:
    import pandas as pd

_SPREAD = ("variable", "data sets", "mean of means", "sd of means", "lowest", "highest", "median sd")
_MOST_ROWS = 40  # that fit on a screen
_NAMED = 5  # data sets that a problem lists


@dataclass(frozen=True)
class BatchResults:
    """The runs that finished, the errors of those that failed, and the labels that an interrupt left."""

    runs: Mapping[Hashable, tuple[Draws, Diagnosis]]
    failed: Mapping[Hashable, BaseException] = field(default_factory=dict)
    unfinished: Sequence[Hashable] = ()

    @property
    def flagged(self) -> list[Hashable]:
        """The labels of the runs that have problems."""
        return [label for label, (_, diagnosis) in self.runs.items() if diagnosis.problems]

    @property
    def size(self) -> int:
        return len(self.runs) + len(self.failed) + len(self.unfinished)


def problems(batch: BatchResults) -> list[str]:
    """At most one line each for the data sets that failed, are in doubt and were not fitted."""
    found = []
    if batch.failed:
        label, error = next(iter(batch.failed.items()))
        found.append(
            f"{_some(batch, list(batch.failed))} failed. For {label}: {type(error).__name__}: {error}"
        )
    if flagged := batch.flagged:
        found.append(
            f"{_some(batch, flagged)} should not be trusted. "
            f"For {flagged[0]}: {batch.runs[flagged[0]][1].problems[0]}"
        )
    if batch.unfinished:
        found.append(
            f"An interrupt left the batch incomplete: {_some(batch, batch.unfinished)} had not finished."
        )
    return [printable(line) for line in found]


def _some(batch: BatchResults, labels: Sequence[Hashable]) -> str:
    names = ", ".join([*map(str, labels[:_NAMED]), *["..."] * (len(labels) > _NAMED)])
    return f"{len(labels):,} of {batch.size:,} data sets ({names})"


def _index(labels: Iterable[Hashable]) -> "pd.Index":
    import pandas as pd

    labels = list(labels)
    mixed = len(set(map(type, labels))) > 1  # pandas would make floats of 1 and 2.5, and NaN of None
    return pd.Index(labels, dtype=object if mixed else None, name="label", tupleize_cols=False)


def _elements(batch: BatchResults) -> tuple[list[int], list[str], dict[str, Any]]:
    """For each element of each run: the run's position, the element's name and its statistics."""
    owners, names, kept, start = list[int](), list[str](), list[int](), 0
    for position, (draws, _) in enumerate(batch.runs.values()):
        columns, rows = columns_of(draws), summary_columns(draws)
        owners += [position] * len(rows)
        names += map(columns.name, rows)
        kept += [start + row for row in rows]
        start += len(columns)
    statistics = [diagnosis.statistics for _, diagnosis in batch.runs.values()]
    table = {n: np.concatenate([[], *(getattr(s, n) for s in statistics)])[kept] for n in tables.COLUMNS}
    return owners, names, table


def summary(batch: BatchResults) -> "pd.DataFrame":
    """The summaries of all runs, indexed by label and variable."""
    import pandas as pd

    owners, names, table = _elements(batch)
    # Levels in order of appearance keep the codes sorted, so pandas looks rows up without a warning.
    codes, variables = pd.factorize(pd.Index(names))
    index = pd.MultiIndex([_index(batch.runs), variables], [owners, codes], names=["label", "variable"])
    return pd.DataFrame(table, index=index)


def estimates(batch: BatchResults, name: str | None) -> dict[str, dict[Hashable, int]]:
    """For each element that a name stands for, its column in every run that has it. None is all unknowns."""
    found: dict[str, dict[Hashable, int]] = {}
    for label, (draws, _) in batch.runs.items():
        columns = columns_of(draws)
        for column in summary_columns(draws) if name is None else columns.find(name):
            found.setdefault(columns.name(column), {})[label] = column
    if not found and name is not None:
        known = dict.fromkeys(variable for draws, _ in batch.runs.values() for variable in draws.values)
        choices = f"choose from {', '.join(known)}" if known else "no data set was fitted, so see fits.failed"
        raise ModelError(printable(f"the batch has no variable {name!r}: {choices}"))
    return found


def statistic(batch: BatchResults, columns: Mapping[Hashable, int], name: str) -> NDArray[Any]:
    """One statistic of one element across the runs."""
    return np.array([getattr(batch.runs[label][1].statistics, name)[i] for label, i in columns.items()])


def means(batch: BatchResults, name: str) -> "pd.Series | pd.DataFrame":
    """Posterior means by label: a Series for one element, and a column for each element of an array."""
    import pandas as pd

    places, found = {label: i for i, label in enumerate(batch.runs)}, estimates(batch, name)
    table = np.full((len(places), len(found)), np.nan)
    for values, columns in zip(table.T, found.values(), strict=True):
        values[[places[label] for label in columns]] = statistic(batch, columns, "mean")
    frame = pd.DataFrame(table, _index(batch.runs), list(found))
    return frame[name] if name in found else frame


def page(batch: BatchResults) -> tables.Page:
    """How the estimates vary between data sets, and the verdict."""
    found = estimates(batch, None)
    rows = [
        [tables.GAP, *[""] * (len(_SPREAD) - 1)] if name is None else _spread(batch, name, found[name])
        for name in tables.ends(list(found), _MOST_ROWS)
    ]
    note = f"Fitted {len(batch.runs):,} of {batch.size:,} data sets."
    return tables.Page(_SPREAD, rows, [note], "these fits", problems(batch))


@np.errstate(all="ignore")
def _spread(batch: BatchResults, name: str, columns: Mapping[Hashable, int]) -> list[str]:
    values, sd = statistic(batch, columns, "mean"), float(np.median(statistic(batch, columns, "sd")))
    between = values.std(ddof=1) if len(values) > 1 else np.nan
    cells = values.mean(), between, values.min(), values.max(), sd
    return [printable(name), f"{len(values):,}", *(tables.number(float(x), sd / 100) for x in cells)]
