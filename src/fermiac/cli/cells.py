"""From the cells of a column to an array of numbers, dates or labels."""

import datetime
import math
import numbers
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fermiac.cli.sheets import RawColumn, is_blank
from fermiac.errors import ModelError

_WORDS: dict[str, float] = {
    **dict.fromkeys(("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>"), math.nan),
    **{sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("inf", "infinity")},
    "true": 1,
    "false": 0,
}
#: A number with each decimal mark. The other mark, a space or an apostrophe may set thousands apart.
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)(\d*|[1-9]\d?\d?([{other} '])\d{{3}}(\2\d{{3}})*)([{mark}]\d*)?(e[+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_TO_PYTHON = {mark: str.maketrans(mark, ".", f"{other} '") for mark, other in (".,", ",.")}
_INTEGER_DIGITS = 18  # that always fit in 64 bits
_QUANTITY = re.compile(r"\W*\d[\d.,]*\D*")  # such as $12 or 1.5 mg
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?")


def _number(cell: Any, mark: str) -> float | None:
    """A cell's value with this decimal mark: NaN if it is missing, and None if it is not a number."""
    if not isinstance(cell, str):
        if isinstance(cell, numbers.Number):
            return int(cell) if isinstance(cell, int) else float(cell)  # type: ignore[arg-type]
        return math.nan if cell is None else None
    text = unicodedata.normalize("NFKC", cell) if not cell.isascii() and not _has_superscript(cell) else cell
    text = text.strip().lower().replace("\N{MINUS SIGN}", "-")
    if not _NUMBERS[mark].fullmatch(text):
        return _WORDS.get(text)
    text = text.translate(_TO_PYTHON[mark])
    return int(text) if len(text) <= _INTEGER_DIGITS and text.lstrip("+-").isdigit() else float(text)


def _has_superscript(text: str) -> bool:
    """Whether there is a raised digit (a power or a footnote), which normalising would join to the number."""
    return any(unicodedata.category(c) == "No" for c in text)


def decimal_marks(columns: Iterable[RawColumn]) -> set[str]:
    """The marks that some cell proves to be decimal marks: "1,5" and "0.125" do, and "1,234" does not."""
    shown = set[str]()
    for column in columns:
        marked = (x for x in column.cells if isinstance(x, str) and ("." in x or "," in x))
        possible = ([mark for mark in _NUMBERS if _number(cell, mark) is not None] for cell in marked)
        shown.update(next((marks for marks in possible if len(marks) == 1), ()))
    return shown


def as_values(column: RawColumn, chosen: str | None, in_file: set[str]) -> NDArray[Any]:
    """Numbers if any cell is one, and otherwise dates or text."""
    mark = chosen or _decimal_mark(column, in_file)
    values = [_number(cell, mark) for cell in column.cells]
    if None not in values:
        return np.array(values).reshape(column.shape)
    if any(x is not None and x == x for x in values):
        wrong = values.index(None)
        other = _number(column.cells[wrong], "." if mark == "," else ",") is not None
        raise ModelError(
            f"{column.holds(wrong)}, which is not a number{f' with the decimal mark {mark!r}' * other}: "
            f"correct it, leave it empty if it is missing, or pass --labels {column.name!r} for labels"
        )
    texts = list(map(_label, column.cells))
    if all(_ISO_DATE.fullmatch(text) for text in texts):
        return np.array([_date(column, i, text) for i, text in enumerate(texts)]).reshape(column.shape)
    return as_labels(column)


def _date(column: RawColumn, i: int, text: str) -> np.datetime64:
    try:
        return np.datetime64(text)
    except ValueError:
        raise ModelError(f"{column.holds(i)}, which is not a date: write year-month-day") from None


def _decimal_mark(column: RawColumn, in_file: set[str]) -> str:
    """The column's own mark, else that of the other columns, else the one that goes with the separator."""
    for marks in (decimal_marks([column]), in_file):
        if len(marks) == 1:
            return min(marks)
    usual, unusual = ",." if column.separator == ";" else ".,"
    for i, cell in enumerate(column.cells):
        if isinstance(cell, str) and unusual in cell and _number(cell, usual) is not None:
            raise ModelError(
                f"{column.holds(i)}, which may be {_number(cell, unusual)} or {_number(cell, usual)}: "
                f"name the decimal mark, with --decimal {unusual} or --decimal {usual}"
            )
    return usual


def as_labels(column: RawColumn, verbatim: bool = False) -> NDArray[Any]:
    """Each cell as it is written. Labels become numbers only if all of them read the same that way.

    A word for a missing value, such as NA, may also be a name: it is refused unless `verbatim`.
    """
    missing = {cell for cell in set(column.cells) if (x := _number(cell, ".")) != x}
    for i, cell in enumerate(column.cells):
        if is_blank(cell) or cell != cell:
            raise ModelError(f"{column.place(i)} has no label: fill it in, or drop it")
        if cell in missing and not verbatim:
            raise ModelError(
                f"{column.holds(i)}, which may be a missing value or a name: fill it in or drop the row, "
                f"or pass --labels {column.name!r} to keep it as a name"
            )
    texts = list(map(_label, column.cells))
    values = {text: _number(text, ".") for text in set(texts)}
    plain = all(x is not None and math.isfinite(x) and str(x) == text for text, x in values.items())
    if plain and len(set(values.values())) == len(values):
        return np.array([values[text] for text in texts]).reshape(column.shape)
    return np.array(texts).reshape(column.shape)


def _label(cell: Any) -> str:
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    return unicodedata.normalize("NFC", str(cell)).strip()


def notes_on(column: RawColumn, array: NDArray[Any], labelled: bool) -> list[str]:
    """A note on any cell that could be read in two ways, and was read in the likelier."""
    if array.dtype.kind == "U":
        if not labelled and all(map(_QUANTITY.fullmatch, array.flat)):
            return [f"{column.holds(0)}, so it is read as text; for numbers, leave only the digits"]
        first: dict[str, int] = {}
        for i in np.sort(np.unique(array, return_index=True)[1]):
            folded = unicodedata.normalize("NFKC", array.flat[i]).casefold()
            j = first.setdefault(" ".join(folded.rstrip(".").split()), i)
            if j != i:
                return [f"{column.holds(j)} and {column.holds(i)}; they count as two labels"]
    elif not labelled and array.dtype.kind == "i":
        for i, cell in enumerate(column.cells):
            if isinstance(cell, str) and cell[:1] == "0" and cell[1:2].isdigit():
                return [f"{column.holds(i)}, read as a number; --labels {column.name!r} keeps it as a label"]
    return []
