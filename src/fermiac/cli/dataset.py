"""A model's arguments, picked from a data file by name."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fermiac.cli import cells, sheets
from fermiac.cli.sheets import Column
from fermiac.cli.source import grouped_arguments
from fermiac.errors import ModelError
from fermiac.models.definition import Model, ModelFunction


class Choices(NamedTuple):
    """The options of `fermiac fit` that say how to read the data."""

    columns: Sequence[str] = ()
    labels: Sequence[str] = ()
    by: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"


@dataclass(frozen=True)
class Dataset:
    """The arguments, the columns that they came from, and the positions of the rows of each `--by` group."""

    path: Path
    arguments: dict[str, NDArray[Any]]
    columns: list[tuple[Column, NDArray[Any]]]
    groups: dict[Any, NDArray[np.intp]]
    notes: list[str]

    def model(self, function: ModelFunction, label: Any = None) -> Model:
        """The model of all rows, or of one group's."""
        rows = ... if label is None else self.groups[label]
        return function(**{name: x[rows] if x.ndim else x.item() for name, x in self.arguments.items()})

    def hints(self, message: str, label: Any = None) -> Iterator[str]:
        """What in the file may lie behind an error: a model knows only indices and arrays."""
        tabular = [column for column, _ in self.columns if column.rows is not None]
        if tabular and (match := re.search(r" at index (\d+)", message)):
            positions = range(len(tabular[0].cells)) if label is None else self.groups[label]
            for i in positions[int(match[1]) :][:1]:
                shown = ", ".join(
                    f"column {column.name!r} holds {column.cells[i]!r:.40}" for column in tabular
                )
                row = (tabular[0].rows or ())[i]
                yield f"Index {match[1]} is row {row} of {self.path.name}, where {shown}."
        for column, array in self.columns:
            if column.rows is None and array.dtype.kind == "f" and re.search(r"\b(NaN|inf)\b", message):
                for i in np.flatnonzero(~np.isfinite(array))[:1]:
                    yield f"In {self.path.name}, {column.holds(i)}."
            if array.dtype.kind in "UM":
                kind = "text" if array.dtype.kind == "U" else "dates"
                yield f"In {self.path.name}, {column.holds(0)}, so the model got {kind} and not numbers."


def read_dataset(path: Path, function: ModelFunction, choices: Choices) -> Dataset:
    """Each argument takes the column of its name, or those that `choices.columns` give it."""
    sources = _sources(function, choices.columns)
    try:
        return _read(path, function, sources, choices)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None


def _sources(function: ModelFunction, pairs: Sequence[str]) -> dict[str, list[str]]:
    """The columns of each argument. An argument with a default that the user did not map has none."""
    parameters = function.signature.parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    mapped: dict[str, list[str]] = {}
    for pair in pairs:
        argument, _, column = map(str.strip, pair.partition("="))
        if not column or not (function.keywords or argument in function.signature.parameters):
            raise ModelError(
                f"--column takes ARGUMENT=COLUMN, not {pair!r}: the arguments of {function.name} are "
                + ", ".join(p.name for p in named)
            )
        mapped.setdefault(argument, []).append(column)
    return {p.name: [p.name] if p.default is p.empty else [] for p in named} | mapped


def _read(path: Path, function: ModelFunction, sources: dict[str, list[str]], choices: Choices) -> Dataset:
    by = [] if choices.by is None else [choices.by]
    names = [name for argument, given in sources.items() for name in given or [argument]]
    table = sheets.read(sheets.Request(path, [*names, *by], choices.encoding, choices.sheet))
    picked, notes = _pick(table, sources)
    grouped = grouped_arguments(function)
    labelled = {_need(table, name, "--labels").name for name in choices.labels}
    labelled |= {column.name for argument in grouped & picked.keys() for column in picked[argument]}
    used = {column.name: column for columns in picked.values() for column in columns}
    marks = cells.decimal_marks(column for name, column in used.items() if name not in labelled)
    arrays = {
        name: cells.as_labels(column) if name in labelled else cells.as_values(column, choices.decimal, marks)
        for name, column in used.items()
    }
    notes += [x for name, array in arrays.items() for x in cells.doubts(used[name], array, name in labelled)]
    arguments = {
        argument: _joined(argument, {column.name: arrays[column.name] for column in columns})
        for argument, columns in picked.items()
    }
    groups = {}
    for column in (_need(table, name, "--by") for name in by):
        labels = cells.as_labels(column)
        groups, notes = _split(column.name, labels, arguments), notes + cells.doubts(column, labels, True)
    values = [(used[name], array) for name, array in arrays.items() if name not in labelled]
    return Dataset(path, arguments, values, groups, [f"{path}: {note}" for note in dict.fromkeys(notes)])


def _pick(table: sheets.Table, sources: dict[str, list[str]]) -> tuple[dict[str, list[Column]], list[str]]:
    picked, notes = {}, [] if sources else ["it is not used, since the model has no arguments"]
    for argument, names in sources.items():
        # In Stan's data N and n are two things: a name that is exactly another argument's is not this one's.
        free = [entry for entry in table if entry[0] == argument or entry[0] not in sources]
        if names:
            advice = f"the argument {argument} (rename it, or pass --column {argument}=COLUMN)"
            picked[argument] = [
                _need(table, name, advice, free if name == argument else None) for name in names
            ]
        elif column := sheets.find(free, argument):
            picked[argument] = [column]
        else:
            notes.append(f"it has no column {argument!r}, so that argument keeps its default")
    return picked, notes


def _need(table: sheets.Table, name: str, purpose: str, among: sheets.Table | None = None) -> Column:
    if column := sheets.find(table if among is None else among, name):
        return column
    titles = ", ".join(repr(title) for title, _ in table if title) or "none"
    if not any(sheets.key(title)[:1].isalpha() for title, _ in table):
        titles += ", so it may need a first row of names"
    raise ModelError(f"it has no column {name!r} for {purpose}. Its columns are {titles}")


def _joined(argument: str, arrays: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
    """One column as it is, and several as a matrix."""
    first, *others = arrays.values()
    if others and any(x.dtype.kind not in "if" or x.shape != first.shape for x in arrays.values()):
        raise ModelError(f"{', '.join(arrays)} must be numbers of one length to form the matrix {argument}")
    return np.stack([first, *others], axis=-1) if others else first


def _split(name: str, labels: NDArray[Any], arguments: Mapping[str, NDArray[Any]]) -> dict[Any, Any]:
    for argument, array in arguments.items():
        if labels.ndim != 1 or array.shape[:1] != labels.shape:
            raise ModelError(
                f"{argument} does not have one entry for each of {name}, so --by cannot split it"
            )
    distinct, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(counts)[:-1])
    return dict(zip(distinct.tolist(), rows, strict=True))
