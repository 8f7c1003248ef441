"""A formula in place of a model file: its options, and the columns that it reads."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fermiac.cli import cells, sheets
from fermiac.cli.dataset import Dataset, ReadOptions, groups_by, require
from fermiac.cli.options import priors_of
from fermiac.errors import ModelError
from fermiac.formula import regression
from fermiac.formula.specification import Specification, specify
from fermiac.formula.spelling import unknown
from fermiac.models import Model, model


def is_formula(source: str) -> bool:
    """Whether the first argument of `fermiac fit` is a formula, and not a path."""
    return "~" in source and not source.endswith(".py")


@dataclass(frozen=True)
class Formula:
    """A formula with its options. Called with columns by name, it gives their model."""

    text: str
    family: str = "normal"
    link: str | None = None
    #: The columns of `trials`, `weights`, `se` and `upper`.
    about: dict[str, str | None] = field(default_factory=dict)
    priors: Sequence[str] = ()
    #: Formulas for other parameters, such as "sigma ~ x".
    others: Sequence[str] = ()

    def _parameters(self) -> dict[str, Any]:
        return {text.partition("~")[0].strip(): text for text in self.others}

    def specification(self, columns: Sequence[str]) -> Specification:
        priors = priors_of(self.priors)
        return specify(self.text, columns, self.family, self.link, priors, self.about, self._parameters())

    def __call__(self, /, **columns: Any) -> Model:
        """As with a model function, an error waits for first use, so that it fails only its own group."""
        options: dict[str, Any] = {"link": self.link, **self.about, **self._parameters()}
        try:
            return regression(self.text, columns, self.family, priors_of(self.priors), **options)
        except ModelError as error:
            return _refused(str(error))

    def read(self, path: Path, options: ReadOptions) -> Dataset:
        """The columns that the formulas name. Groupings and `C()` keep their labels as they are written."""
        if options.columns:
            raise ModelError(
                "--column is for a model file: a formula names its columns, in `backticks` if need be"
            )
        by = [] if options.by is None else [options.by]
        request = sheets.Request(
            path, [*self.specification(()).columns, *by], options.encoding, options.sheet
        )
        try:
            table = sheets.read(request)
            titles = [title.strip() for title, _ in table if title and [title.strip()] != by]
            return _dataset(path, table, self.specification(titles), options)
        except ModelError as error:
            raise ModelError(f"{path}: {error}") from None


@model
def _refused(message: str) -> None:
    raise ModelError(message)


def _dataset(path: Path, table: sheets.Table, specification: Specification, options: ReadOptions) -> Dataset:
    used = {name: _column(table, name) for name in specification.columns}
    verbatim = {require(table, name, "--labels").name for name in options.labels}
    labelled = {name for name, x in used.items() if name in specification.label_columns or x.name in verbatim}
    marks = cells.decimal_marks(column for name, column in used.items() if name not in labelled)
    arguments, notes = {}, []
    for name, column in used.items():
        if len(column.shape) != 1:
            raise ModelError(f"{name} has the shape {column.shape}, but a formula needs columns")
        # Text may have empty cells here, since the rows with gaps are left out.
        filled = [i for i, cell in enumerate(column.cells) if not sheets.is_blank(cell)]
        rows = column.rows and [column.rows[i] for i in filled]
        part = replace(column, cells=[column.cells[i] for i in filled], shape=(len(filled),), rows=rows)
        if name in labelled:
            values = cells.as_labels(part, column.name in verbatim)
        else:
            values = cells.as_values(part, options.decimal, marks)
        notes += cells.notes_on(part, values, name in labelled)
        arguments[name] = _with_gaps(values, filled, len(column.cells))
    groups, remarks = groups_by(table, options.by, verbatim, arguments)
    numbers = [(used[name], x) for name, x in arguments.items() if x.dtype.kind in "if"]
    return Dataset(path, arguments, numbers, groups, [f"{path}: {x}" for x in dict.fromkeys(notes + remarks)])


def _column(table: sheets.Table, name: str) -> sheets.Column:
    if column := sheets.find(table, name):
        return column
    raise unknown("it has no column", name, [title for title, _ in table if title])


def _with_gaps(values: NDArray[Any], filled: list[int], count: int) -> NDArray[Any]:
    if len(filled) == count:
        return values
    whole = np.full(count, np.nan, float if values.dtype.kind in "if" else object)
    whole[filled] = values
    return whole
