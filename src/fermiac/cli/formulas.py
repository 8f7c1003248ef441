"""A formula in place of a model file: its options, and the columns that it reads."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fermiac.cli import sheets
from fermiac.cli.dataset import Dataset, ReadOptions, converted, opened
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
        with opened(path, self.specification(()).columns, options) as table:
            titles = [title.strip() for title, _ in table if title and title.strip() != options.by]
            specification = self.specification(titles)
            picked = {name: [_column(table, name)] for name in specification.columns}
            return converted(path, table, picked, specification.label_columns, options, [], blank_text=True)


@model
def _refused(message: str) -> None:
    raise ModelError(message)


def _column(table: sheets.Table, name: str) -> sheets.RawColumn:
    if not (column := sheets.find(table, name)):
        raise unknown("it has no column", name, [title for title, _ in table if title])
    if len(column.shape) != 1:
        raise ModelError(f"{name} has the shape {column.shape}, but a formula needs columns")
    return column
