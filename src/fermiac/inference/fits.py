"""The result of sampling many data sets."""

import os
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fermiac.inference.fit import Fit
from fermiac.inference.runs.outcome import Outcome
from fermiac.inference.saving import storage
from fermiac.results import batches
from fermiac.results.report import write_batch

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Fits(Mapping[Any, Fit]):
    """A read-only dict from the label of each data set that was fitted to its `Fit`, in the order given."""

    def __init__(
        self,
        outcomes: Mapping[Hashable, Outcome],
        failed: Mapping[Hashable, BaseException] | None = None,
        unfinished: Sequence[Hashable] = (),
    ) -> None:
        self._outcomes = dict(outcomes)
        self._fits = {label: Fit(outcome) for label, outcome in outcomes.items()}
        runs = {label: (outcome.draws, outcome.diagnosis) for label, outcome in outcomes.items()}
        self._batch = batches.BatchResults(runs, dict(failed or {}), tuple(unfinished))

    def __getitem__(self, label: Any) -> Fit:
        if label in self._fits:
            return self._fits[label]
        if error := self._batch.failed.get(label):
            raise KeyError(f"data set {label!r} failed: {error}") from error
        if label in self._batch.unfinished:
            raise KeyError(f"data set {label!r} had not finished when the batch was interrupted")
        raise KeyError(f"the batch has no data set {label!r}; its labels begin {list(self)[:5]}")

    def __iter__(self) -> Iterator[Any]:
        return iter(self._fits)

    def __len__(self) -> int:
        return len(self._fits)

    @property
    def failed(self) -> dict[Any, BaseException]:
        """The error of each data set that could not be fitted."""
        return dict(self._batch.failed)

    @property
    def flagged(self) -> list[Any]:
        """The labels of the fits that have problems."""
        return self._batch.flagged

    @property
    def unfinished(self) -> list[Any]:
        """The labels that Ctrl-C left without a fit."""
        return list(self._batch.unfinished)

    @property
    def problems(self) -> list[str]:
        """A line each for the data sets that failed, are flagged and are unfinished, if there are any."""
        return batches.problems(self._batch)

    @property
    def ok(self) -> bool:
        """Whether every data set was fitted, and without a problem."""
        return not self.problems

    def summary(self) -> "pd.DataFrame":
        """The summaries of all fits in one table, indexed by (label, variable)."""
        return batches.summary(self._batch)

    def means(self, name: str) -> "pd.Series | pd.DataFrame":
        """The posterior means of a scalar, or of one element such as "beta[0]", as a Series by label.

        An array gives a DataFrame with a column for each element, and NaN where a data set lacks one.
        """
        return batches.means(self._batch, name)

    def plot(self, name: str | None = None, kind: str = "histogram") -> "Figure":
        """The histogram of the posterior means of a variable, or of each. "forest" shows their intervals."""
        from fermiac.results.plots.batch import plot

        return plot(self._batch, name, kind)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write an overview as one HTML file that works offline."""
        write_batch(path, self._batch, next((x.origin.outline for x in self._outcomes.values()), ()))

    def save(self, path: Any) -> None:
        """Write one netCDF file for `fm.load`. An earlier file stays whole until this one is."""
        storage.save_many(self._outcomes, self._batch, path)

    def __repr__(self) -> str:
        return batches.page(self._batch).text()

    def _repr_html_(self) -> str:
        return batches.page(self._batch).html()
