"""A model's arguments, picked from a data file by name."""

import bisect
import contextlib
import functools
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fermiac.cli import cells, sheets
from fermiac.cli.sheets import RawColumn
from fermiac.cli.source import grouped_arguments
from fermiac.errors import ModelError
from fermiac.models.definition import Model, ModelFunction

#: A model function or a formula, which gives a model when it is called with columns by name.
ModelMaker = Callable[..., Model]

_INDEX = re.compile(r" at index (\d+)(?:, \d+)*(?: \(and ([\d,]+) more\))?")
_NOT_FINITE = re.compile(r"\b(nan|inf)\b", re.IGNORECASE)


class ReadOptions(NamedTuple):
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
    columns: list[tuple[RawColumn, NDArray[Any]]]
    groups: dict[Any, NDArray[np.intp]]
    notes: list[str]

    def model(self, function: ModelMaker, label: Any = None) -> Model:
        """The model of all rows, or of one group's."""
        return function(**self._arguments(label))

    def _arguments(self, label: Any) -> dict[str, Any]:
        rows = ... if label is None else self.groups[label]
        return {name: x[rows] if x.ndim else x.item() for name, x in self.arguments.items()}

    def located(self, message: str, function: ModelMaker, label: Any = None) -> str:
        """An error's message with the cells that may lie behind it: a model knows only indices and arrays."""
        tabular = [column for column, _ in self.columns if column.rows is not None]
        hints = []
        if tabular:
            rows = range(len(tabular[0].cells)) if label is None else self.groups[label]
            match, index = _INDEX.search(message), None
            if _NOT_FINITE.search(message):
                index = _first_fatal_gap(function, self._arguments(label), len(rows))
            if index is not None:  # the model's own index is of an array that the gap may have spread over
                message, subject = _INDEX.sub("", message), "The cause is"
            elif match and not (match[2] and int(match[2].replace(",", "")) + 1 == len(rows)):
                index, subject = int(match[1]), f"Index {match[1]} is"
            if index is not None and index < len(rows):
                shown = ", ".join(f"column {x.name!r} holds {x.cells[rows[index]]!r:.40}" for x in tabular)
                row = (tabular[0].rows or ())[rows[index]]
                hints.append(f"{subject} row {row} of {self.path.name}, where {shown}.")
        return "\n".join([message, *hints, *self._column_hints(message)])

    def _column_hints(self, message: str) -> Iterator[str]:
        for column, array in self.columns:
            if column.rows is None and array.dtype.kind == "f" and _NOT_FINITE.search(message):
                for i in np.flatnonzero(~np.isfinite(array))[:1]:
                    yield f"In {self.path.name}, {column.holds(i)}."
            if array.dtype.kind in "UM":
                kind = "text" if array.dtype.kind == "U" else "dates"
                yield f"In {self.path.name}, {column.holds(0)}, so the model got {kind} and not numbers."


def _first_fatal_gap(function: ModelMaker, arguments: Mapping[str, Any], count: int) -> int | None:
    """The first of `count` rows whose missing or infinite value makes the model fail, if any does.

    A gap may be harmless, as in an observation, or spread to all rows, as in `x - x.mean()`. So the model is
    run with the gaps filled from some row on, and that row is found by bisection.
    """
    gaps = {name: ~np.isfinite(x) for name, x in arguments.items() if np.asarray(x).dtype.kind == "f"}
    rows = sorted({row for mask in gaps.values() for row in np.nonzero(mask)[0].tolist()})

    def fails(first_filled: int) -> bool:
        filled = {name: arguments[name].copy() for name in gaps}
        for name, mask in gaps.items():
            later = filled[name][first_filled:]
            later[mask[first_filled:]] = next(iter(arguments[name][~mask]), 1.0)
        try:
            with warnings.catch_warnings(action="ignore"):
                _ = function(**{**arguments, **filled}).trace
        except Exception as error:
            return bool(_NOT_FINITE.search(str(error)))
        return False

    kept = bisect.bisect_left([*rows, count], True, key=fails) if rows else 0
    return rows[kept - 1] if 0 < kept <= len(rows) else None


def read_dataset(path: Path, function: ModelFunction, options: ReadOptions) -> Dataset:
    """Read the arguments of a model. Each takes the column of its name, or those of `options.columns`."""
    sources = _sources(function, options.columns)
    names = [name for argument, given in sources.items() for name in given or [argument]]
    with opened(path, names, options) as table:
        picked, notes = _pick(table, sources)
        return converted(path, table, picked, grouped_arguments(function), options, notes)


@contextlib.contextmanager
def opened(path: Path, names: Sequence[str], options: ReadOptions) -> Iterator[sheets.Table]:
    """The table whose header has these names. Any error within gains the name of the file."""
    by = [] if options.by is None else [options.by]
    try:
        yield sheets.read(sheets.DataFile(path, [*names, *by], options.encoding, options.sheet))
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None


def converted(
    path: Path,
    table: sheets.Table,
    picked: Mapping[str, list[RawColumn]],
    grouped: Collection[str],
    options: ReadOptions,
    notes: list[str],
    blank_text: bool = False,
) -> Dataset:
    """The columns of each argument as an array. Those of the `grouped` ones are labels.

    With `blank_text`, text may have empty cells too, which become NaN.
    """
    verbatim = {_require(table, name, "--labels").name for name in options.labels}
    labelled = verbatim | {column.name for name in grouped for column in picked.get(name, ())}
    used = {column.name: column for columns in picked.values() for column in columns}
    marks = cells.decimal_marks(column for name, column in used.items() if name not in labelled)

    def read(column: RawColumn, as_labels: bool) -> NDArray[Any]:
        if as_labels:
            array = cells.as_labels(column, column.name in verbatim)
        else:
            array = cells.as_values(column, options.decimal, marks)
        notes.extend(cells.notes_on(column, array, as_labels))
        return array

    convert = functools.partial(_around_blanks, read) if blank_text else read
    arrays = {name: convert(column, name in labelled) for name, column in used.items()}
    arguments = {name: _joined(name, {x.name: arrays[x.name] for x in own}) for name, own in picked.items()}
    by = None if options.by is None else _require(table, options.by, "--by")
    groups = _groups(by, read(by, True), arguments) if by else {}
    text = {name for name, x in arrays.items() if x.dtype.kind not in "if"} if blank_text else labelled
    values = [(used[name], x) for name, x in arrays.items() if name not in text]  # that were meant as numbers
    return Dataset(path, arguments, values, groups, [f"{path}: {note}" for note in dict.fromkeys(notes)])


def _around_blanks(read: Callable[..., NDArray[Any]], column: RawColumn, as_labels: bool) -> NDArray[Any]:
    filled = [i for i, cell in enumerate(column.cells) if not sheets.is_blank(cell)]
    if len(filled) == len(column.cells):
        return read(column, as_labels)
    rows = column.rows and [column.rows[i] for i in filled]
    part = replace(column, cells=[column.cells[i] for i in filled], shape=(len(filled),), rows=rows)
    values = read(part, as_labels)
    whole = np.full(column.shape, np.nan, float if values.dtype.kind in "if" else object)
    whole[filled] = values
    return whole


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


def _pick(table: sheets.Table, sources: dict[str, list[str]]) -> tuple[dict[str, list[RawColumn]], list[str]]:
    picked, notes = {}, [] if sources else ["it is not used, since the model has no arguments"]
    for argument, names in sources.items():
        # In Stan's data N and n are two things: a name that is exactly another argument's is not this one's.
        free = [entry for entry in table if entry[0] == argument or entry[0] not in sources]
        if names:
            advice = f"the argument {argument} (rename it, or pass --column {argument}=COLUMN)"
            picked[argument] = [
                _require(table, name, advice, free if name == argument else None) for name in names
            ]
        elif column := sheets.find(free, argument):
            picked[argument] = [column]
        else:
            notes.append(f"it has no column {argument!r}, so that argument keeps its default")
    return picked, notes


def _require(table: sheets.Table, name: str, purpose: str, among: sheets.Table | None = None) -> RawColumn:
    """The column of this name, which is needed for a `purpose`."""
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


def _groups(column: RawColumn, labels: NDArray[Any], arguments: Mapping[str, NDArray[Any]]) -> dict[Any, Any]:
    """The positions of the rows of each `--by` group."""
    for argument, array in arguments.items():
        if labels.ndim != 1 or array.shape[:1] != labels.shape:
            raise ModelError(
                f"{argument} does not have one entry for each of {column.name}, so --by cannot split it"
            )
    distinct, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(counts)[:-1])
    return dict(zip(distinct.tolist(), rows, strict=True))
