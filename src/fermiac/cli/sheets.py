"""Data files as named columns of cells, before any cell is read as a number or a label."""

import csv
import functools
import io
import itertools
import json
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fermiac.errors import ModelError

Row = Sequence[Any]

_SEPARATORS = ";,\t|"  # in a tie the first wins, so that a lone column keeps its decimal commas
_SEARCHED = 100  # rows in which the header may stand
_TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)


@dataclass(frozen=True)
class RawColumn:
    """Cells in a flat list, with the row of each in a table, or else the shape of their array."""

    name: str
    cells: Sequence[Any]
    shape: tuple[int, ...]
    rows: Sequence[int] | None = None
    separator: str = ""

    def place(self, i: int) -> str:
        """Where a cell is, for a message."""
        if self.rows is not None:
            return f"column {self.name!r}, row {self.rows[i]}"
        return f"{self.name!r}" + "".join(f"[{k}]" for k in np.unravel_index(i, self.shape))

    def holds(self, i: int) -> str:
        """A cell and its place, for a message."""
        return f"{self.place(i)} holds {self.cells[i]!r:.60}"


#: Each name with a function that gives its column, so that columns nobody uses cost and break nothing.
Table = list[tuple[str, Callable[[], RawColumn]]]


class DataFile(NamedTuple):
    """A file, the names by which to recognise its header, and the user's choices."""

    path: Path
    names: Sequence[str]
    encoding: str
    sheet: str | None


def read(file: DataFile) -> Table:
    """The columns of a file, in the format that its suffix names."""
    reader = _READERS.get(file.path.suffix.lower())
    if reader is None:
        raise ModelError(f"its suffix names no format that can be read: save it as {', '.join(_READERS)}")
    return reader(file)


def key(name: Any) -> str:
    """A name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", str(name)).casefold())


def find(table: Table, name: str) -> RawColumn | None:
    """The column of this name, or failing that the one that differs only in how it is written."""
    for form in (str.strip, key):
        found = [(title, column) for title, column in table if title and form(title) == form(name)]
        if len(found) > 1:
            titles = " and ".join(repr(title) for title, _ in found)
            raise ModelError(f"the columns {titles} could each be {name}: rename one")
        if found:
            return found[0][1]()
    return None


def _text(file: DataFile) -> str:
    try:
        return file.path.read_text(file.encoding)
    except UnicodeError as error:
        line = error.object[: error.start].count(b"\n") + 1 if isinstance(error, UnicodeDecodeError) else 1
        raise ModelError(
            f"row {line} is not {file.encoding.removesuffix('-sig')} text: save it as UTF-8, or name "
            "its encoding, as in --encoding cp1252 or --encoding utf-16"
        ) from None
    except LookupError:
        raise ModelError(f"there is no encoding {file.encoding!r}: try cp1252 or utf-16") from None


def _delimited(file: DataFile) -> Table:
    text = _text(file)

    def split(separator: str, strict: bool) -> Any:
        return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)

    def score(separator: str) -> tuple[int, int]:
        try:
            return _header(split(separator, False), file.names)[0]
        except csv.Error:
            return 0, 0

    separator = max(_SEPARATORS, key=score)
    rows: list[Row] = []
    try:
        rows.extend(split(separator, True))
    except csv.Error as error:
        raise ModelError(f"row {len(rows) + 1} cannot be read ({error}): check its quotation marks") from None
    return _table(rows, file.names, separator)


def _sheets(path: Path) -> dict[str, list[Row]]:
    """The values on each sheet. A formula that was never calculated stays a formula, and is not a gap."""
    import openpyxl

    @functools.cache
    def book(values: bool) -> Any:
        try:
            with warnings.catch_warnings(action="ignore"):  # about styles and extensions
                return openpyxl.load_workbook(path, data_only=values)
        except Exception as error:  # whatever zipfile, the XML parser or openpyxl makes of a damaged file
            raise ModelError(f"it is not an Excel workbook ({error}): save it again as .xlsx") from None

    def value(cell: Any) -> Any:
        unknown = cell.value is None and cell.data_type == "n"
        return book(False)[cell.parent.title].cell(cell.row, cell.column).value if unknown else cell.value

    return {sheet.title: [list(map(value, row)) for row in sheet.rows] for sheet in book(True).worksheets}


def _workbook(file: DataFile) -> Table:
    sheets = _sheets(file.path)
    if file.sheet is not None:
        if file.sheet not in sheets:
            raise ModelError(f"it has no sheet {file.sheet!r}: choose from {', '.join(sheets)}")
        return _table(sheets[file.sheet], file.names)
    scores = {title: _header(rows, file.names)[0] for title, rows in sheets.items()}
    best = max(scores, key=scores.__getitem__)
    rivals = [title for title, (matches, _) in scores.items() if matches == scores[best][0] > 0]
    if len(rivals) > 1:
        raise ModelError(
            f"the sheets {', '.join(rivals)} each have the model's columns: name one with --sheet"
        )
    return _table(sheets[best], file.names)


def _parquet(file: DataFile) -> Table:
    try:
        import pyarrow as pa
        from pyarrow import parquet
    except ImportError:
        raise ModelError("reading Parquet needs pyarrow: pip install pyarrow") from None

    try:
        table = parquet.ParquetFile(file.path).read()
    except (pa.ArrowException, OSError) as error:
        raise ModelError(f"it is not a Parquet file ({error}): save it again") from None

    def column(i: int) -> RawColumn:
        name, cells = table.column_names[i], table[i].to_pylist()
        if cells and isinstance(cells[0], list):
            return _array(name, cells)
        return RawColumn(name, cells, (len(cells),), range(1, len(cells) + 1))

    return _lazily(table.column_names, column)


def _stan_json(file: DataFile) -> Table:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if twice := [name for name, count in Counter(name for name, _ in pairs).items() if count > 1]:
            raise ModelError(f"the name {twice[0]!r} is given twice: keep one")
        return dict(pairs)

    try:
        content = json.loads(_text(file), object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        raise ModelError(
            f"line {error.lineno}, column {error.colno} is not valid JSON: {error.msg}"
        ) from None
    if not isinstance(content, dict):
        raise ModelError('it is not in Stan\'s layout: write one object, as in {"N": 2, "y": [1.5, 2.5]}')
    items = list(content.items())
    return _lazily(content, lambda i: _array(*items[i]))


_READERS: dict[str, Callable[[DataFile], Table]] = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), _delimited),
    **dict.fromkeys((".xlsx", ".xlsm"), _workbook),
    ".parquet": _parquet,
    ".json": _stan_json,
}


def _lazily(names: Iterable[str], column: Callable[[int], RawColumn]) -> Table:
    return [(name, functools.partial(column, i)) for i, name in enumerate(names)]


def _array(name: str, value: Any) -> RawColumn:
    array = np.array(value, object)
    cells = array.ravel().tolist()
    if any(isinstance(cell, list | dict) for cell in cells):
        raise ModelError(f"{name!r} is not a number or a rectangular array: give its rows one length")
    return RawColumn(name, cells, array.shape)


def is_blank(cell: Any) -> bool:
    """Whether a cell shows nothing."""
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _header(rows: Iterable[Row], names: Sequence[str]) -> tuple[tuple[int, int], int]:
    """The score and position of the header: the first row with most of these names, then most words."""
    keys = set(map(key, names))
    filled = [[x for x in row if not is_blank(x)] for row in itertools.islice(rows, _SEARCHED)]
    scores = [
        (len(keys.intersection(map(key, row))), sum(isinstance(x, str) and key(x)[:1].isalpha() for x in row))
        for row in filled
    ]
    best = max(scores, default=(0, 0))
    return best, next((i for i, score in enumerate(scores) if score == best and filled[i]), 0)


def _table(rows: Sequence[Row], names: Sequence[str], separator: str = "") -> Table:
    """The columns below the header, without empty rows. Rows count from 1, as in a spreadsheet."""
    _, top = _header(rows, names)
    body = {n: row for n, row in enumerate(rows[top + 1 :], top + 2) if not all(map(is_blank, row))}
    if not body:
        raise ModelError("it has no rows of data: it needs a header, and a row for each observation below it")
    header = ["" if cell is None else str(cell).strip() for cell in rows[top]]
    width = max((i + 1 for i, title in enumerate(header) if title), default=0)
    if separator:
        _check_widths(body, width, len(header), top + 1, separator)
    _check_total(body)
    numbers = list(body)
    return _lazily(
        header[:width],
        lambda i: RawColumn(header[i], [row[i] for row in body.values()], (len(body),), numbers, separator),
    )


def _check_widths(body: dict[int, Row], least: int, most: int, top: int, separator: str) -> None:
    """Refuse a row with a cell too many or too few, since nothing says which cells have moved."""
    for number, row in body.items():
        if len(row) < least or (len(row) > most and not all(map(is_blank, row[most:]))):
            raise ModelError(
                f"row {number} has {len(row)} cell{'s' * (len(row) > 1)}, but the header in row {top} has "
                f"{least}: give each column a cell, and put one that holds {separator!r} in quotation marks"
            )


def _check_total(body: dict[int, Row]) -> None:
    *earlier, last = body
    for i, cell in enumerate(body[last]):
        named = isinstance(cell, str) and _TOTAL.fullmatch(cell.strip())
        if named and earlier and all(cell not in body[number][i : i + 1] for number in earlier):
            raise ModelError(
                f"row {last}, the last, holds {cell!r} in column {i + 1}, so it seems to sum up the others: "
                "delete it, or move it up if it is an observation"
            )
