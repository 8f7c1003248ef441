"""From labels of any type to integer codes."""

import datetime
import re
from collections import defaultdict
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.graph import holds_node
from fermiac.models.tracing.foreign import is_polars, to_pandas
from fermiac.models.tracing.observations import place
from fermiac.models.tracing.positional import own_axes

_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d|$)")


class LabelError(ModelError):
    """Labels that cannot be coded."""


def encode(name: str, labels: Any, levels: Any, known: Any) -> tuple[Any, Any]:
    """The codes of the labels, and the dimension's labels: the `known` ones, and then any that are new."""
    if holds_node(labels):
        raise LabelError(f"the labels of {name} depend on a latent: index with the latent itself")
    labels, levels = (to_pandas(x) if is_polars(x) else x for x in (labels, levels))
    distinct, positions = _distinct(name, labels)
    known = [] if known is None else list(known)
    if levels is not None:
        order = list(_as_labels(levels).ravel())
        if len(set(order)) < len(order):
            raise LabelError(f"the levels of {name} repeat a label: list each once")
        order = matched(name, order, known)
        distinct = matched(name, distinct, allowed := list(dict.fromkeys(known + order)))
        if stray := set(distinct).difference(allowed):
            raise LabelError(
                f"{name} has the label {str(stray.pop())!r}, which is not among its levels: add it to levels="
            )
    else:
        categories = getattr(getattr(labels, "dtype", None), "categories", None)
        distinct = matched(name, distinct, known)
        order = distinct if categories is None else matched(name, _as_labels(categories), known)
    every = list(dict.fromkeys(known + order))
    code = {label: i for i, label in enumerate(every)}
    return np.array([code[label] for label in distinct], np.int64)[positions], _as_labels(every)


def row_labels(labels: Any) -> list[Any]:
    """The axes of pandas or xarray along which these labels lie. An index is its own."""
    return [labels] if hasattr(labels, "get_loc") else [x for x in own_axes(labels) if x is not None]


def matched(name: str, labels: Any, known: list[Any]) -> list[Any]:
    """The labels, with a known one in the place of each that is the same in another type, as "1" is of 1."""
    exact = set(known)
    strangers = [label for label in labels if label not in exact] if known else []
    kinds = {_kind(x) for x in (*strangers, *known)}
    if not strangers or kinds in ({"text"}, {"whole"}):
        return list(labels)
    namesakes, found = defaultdict(list), {}
    for label in known:
        namesakes[_plain_form(label)].append(label)
    for label in strangers:
        twins = [x for x in namesakes.get(_plain_form(label), ()) if _is_conversion(label, x)]
        twins = twins or [x for x in known if "time" in kinds and _may_be_date(label, x)][:2] * 2
        if len(twins) > 1:
            raise LabelError(
                f"{name} has the label {label!r}, which may stand for a known one in another type, such as "
                f"{twins[0]!r}: give it the type of the known labels"
            )
        found[label] = twins[0] if twins else label
    return [found.get(label, label) for label in labels]


def _kind(label: Any) -> str:
    kinds = {
        "text": str,
        "whole": int | np.integer | np.bool_,
        "time": datetime.date | np.datetime64,
        "real": float | np.floating,
    }
    return next((kind for kind, types in kinds.items() if isinstance(label, types)), type(label).__name__)


def _plain_form(label: Any) -> Any:
    """One value for all spellings of a label. Fractions keep the digits of a float32."""
    if isinstance(label, tuple):
        return tuple(map(_plain_form, label))
    if isinstance(label, bytes):
        label = label.decode("utf-8", "replace")
    if _kind(label) in ("time", "Period") or (isinstance(label, str) and _ISO_DATE.match(label)):
        import pandas as pd

        with suppress(ValueError):
            return pd.Timestamp(str(label)).tz_localize(None)
    if isinstance(label, str) and label in ("True", "False"):
        return label == "True"
    with suppress(TypeError, ValueError, ArithmeticError), np.errstate(over="ignore"):
        number = Decimal(label if isinstance(label, str) else str(label + 0))
        return int(number) if number == int(number) else float(np.float32(number))
    return str(label)


def _is_conversion(a: Any, b: Any) -> bool:
    """Whether labels of one plain form differ only by type. "01" and "1" are two labels."""
    if isinstance(a, tuple):
        return all(x == y or _is_conversion(x, y) for x, y in zip(a, b, strict=True))
    if _kind(a) == _kind(b) == "real":
        return any(float(np.float32(x)) == float(x) for x in (a, b))
    kinds = _kind(a), _kind(b)
    return kinds[0] != kinds[1] or kinds[0] == "time"


def _may_be_date(a: Any, b: Any) -> bool:
    """Whether one is a date and the other is text, such as "1/2/2020", that could be read as several."""
    texts = [x for x in (a, b) if isinstance(x, str) and re.search(r"\d", x) and not _ISO_DATE.match(x)]
    return bool(texts) and "time" in (_kind(a), _kind(b))


def _as_labels(labels: Any) -> Any:
    """An array in which each label keeps its type: NumPy would turn [1, "a"] into text."""
    if hasattr(labels, "nlevels"):  # a MultiIndex gives a tuple for each row
        return labels.to_numpy()
    if not isinstance(labels, list | tuple):
        return np.asarray(labels)
    if len({type(label) for label in labels}) == 1 and np.isscalar(labels[0]):
        return np.array(labels)
    return np.array(labels, object) if labels and type(labels[0]) is list else np.fromiter(labels, object)


def _distinct(name: str, labels: Any) -> tuple[Any, Any]:
    """The sorted distinct labels, and the position of each label among them."""
    if str(getattr(labels, "dtype", "")) in ("str", "string") and not labels.isna().any():
        import pandas as pd

        positions, distinct = pd.factorize(labels, sort=True)  # without a Python string for each row
        return np.asarray(distinct), positions
    array = _as_labels(labels)
    missing = np.ma.getmaskarray(labels) if hasattr(labels, "mask") and hasattr(labels, "filled") else False
    if array.dtype != object:
        missing = missing | (array != array)
        distinct, positions = np.unique(array, return_inverse=True)
    else:
        import pandas as pd

        try:
            positions, distinct = pd.factorize(array.ravel(), sort=True)
        except TypeError:  # labels that have no order keep that of their first rows
            positions, distinct = pd.factorize(array.ravel())
        positions = positions.reshape(array.shape)
        missing = missing | (positions < 0)
    if np.any(missing):
        raise LabelError(f"{name} has no label{place(missing)}: drop those rows, or give them a label")
    return distinct, positions
