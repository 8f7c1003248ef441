"""Plain data as bytes and back, without pickle: reading builds values from a fixed table and runs no code.

The bytes are the length of a JSON text, that text, and the memory of the arrays that it points to.
"""

import datetime
import json
import math
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import numpy as np

_WORD = 8  # bytes of the length, and the alignment of each array
_LARGE = 4096  # bytes, below which a copy is cheaper than a view
_JSON_SCALARS = frozenset([type(None), str, int, float, bool])


def pack(value: Any) -> bytes:
    """Numbers, text, dates, arrays, tables and containers of them. Any other object becomes its text."""
    return b"".join(pieces(value))


def pieces(value: Any) -> list[Any]:
    """Buffers that make up `pack(value)`, without a copy of large arrays."""
    writer = _Writer()
    text = json.dumps(writer.tree(value), separators=(",", ":"), check_circular=False).encode()
    text += b" " * (-len(text) % _WORD)
    return [len(text).to_bytes(_WORD, "little"), text, *writer.buffers]


def unpack(content: Any) -> Any:
    """The inverse of `pack`. Arrays are views of `content`."""
    view = memoryview(content)
    start = _WORD + int.from_bytes(view[:_WORD], "little")
    memory = view[start:]

    def array(dtype: str, shape: list[int], offset: int) -> Any:
        return np.frombuffer(memory, dtype, math.prod(shape), offset).reshape(shape)  # never of objects

    readers = _READERS | {"array": array}

    def read(tagged: dict[str, Any]) -> Any:
        ((tag, parts),) = tagged.items()
        return readers[tag](*parts)

    return json.loads(bytes(view[_WORD:start]), object_hook=read)


class _Writer:
    """Turns a value into a JSON tree, with `{tag: parts}` for other types, and collects its arrays."""

    def __init__(self) -> None:
        self.buffers: list[Any] = []
        self._size = 0

    def tree(self, value: Any) -> Any:
        kind = type(value)
        if kind in _JSON_SCALARS:
            return value
        if kind is np.ndarray and not value.dtype.hasobject:
            return {"array": (value.dtype.str, value.shape, self._store(value))}
        tag, parts = (None, value) if kind is list else _parts(value)
        parts = [x if type(x) in _JSON_SCALARS else self.tree(x) for x in parts]
        return {tag: parts} if tag else parts

    def _store(self, array: Any) -> int:
        offset, size = self._size, array.nbytes
        if size < _LARGE:
            self.buffers.append(array.tobytes())
        else:  # a slice of draws is contiguous within each chain, and needs no copy
            split = not array.flags.c_contiguous and array.ndim > 1 and size > _LARGE * len(array)
            self.buffers += [row.ravel().view(np.uint8).data for row in (array if split else [array])]
        if padding := -size % _WORD:
            self.buffers.append(bytes(padding))
        self._size += size + padding
        return offset


def _parts(value: Any) -> tuple[str, Any]:
    for module, name, tag, split in _WRITERS:
        if isinstance(value, getattr(sys.modules.get(module), name, ())):
            return tag, split(value)
    return "text", [str(value)]


def _items(mapping: Mapping[Any, Any]) -> list[Any]:
    return [x for item in mapping.items() for x in item]


def _zone(moment: Any) -> str | None:
    return getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)


def _datetime(text: str, zone: str | None) -> datetime.datetime:
    moment = datetime.datetime.fromisoformat(text)
    return moment.astimezone(import_module("zoneinfo").ZoneInfo(zone)) if zone else moment


def _timestamp(text: str, zone: str | None, unit: str) -> Any:
    moment = import_module("pandas").Timestamp(text).as_unit(unit)
    return moment.tz_convert(zone) if zone else moment


#: A subclass comes before its base. A type whose module is not imported cannot occur.
_WRITERS: list[tuple[str, str, str, Callable[[Any], Any]]] = [
    ("builtins", "dict", "dict", _items),
    ("builtins", "tuple", "tuple", list),
    ("numpy", "generic", "scalar", lambda x: [np.array(x)]),
    ("numpy", "ndarray", "objects", lambda x: [x.shape, *x.ravel().tolist()]),
    ("builtins", "frozenset", "frozenset", lambda x: sorted(x, key=repr)),
    ("builtins", "bytes", "bytes", lambda x: [x.hex()]),
    ("builtins", "complex", "complex", lambda x: [x.real, x.imag]),
    ("builtins", "int", "int", lambda x: [int(x)]),
    ("builtins", "str", "text", lambda x: [str.__str__(x)]),
    ("pandas.api.typing", "NaTType", "nat", lambda x: []),
    ("pandas.api.typing", "NAType", "na", lambda x: []),
    ("pandas", "Timestamp", "timestamp", lambda x: [x.isoformat(), _zone(x), x.unit]),
    ("pandas", "Timedelta", "duration", lambda x: [x.to_timedelta64()]),
    ("pandas", "Period", "period", lambda x: [x.ordinal, x.freqstr]),
    ("pandas", "Interval", "interval", lambda x: [x.left, x.right, x.closed]),
    ("pandas", "Series", "series", lambda x: [x.to_numpy(), x.index.tolist(), None, x.name]),
    ("pandas", "DataFrame", "frame", lambda x: [x.to_dict("tight")]),
    ("xarray", "DataArray", "data array", lambda x: [x.to_dict("array")]),
    ("xarray", "Dataset", "dataset", lambda x: [x.to_dict("array")]),
    ("polars", "Series", "polars series", lambda x: [x.name, x.to_list()]),
    ("polars", "DataFrame", "polars frame", lambda x: [x.to_dict(as_series=False)]),
    ("datetime", "datetime", "datetime", lambda x: [x.isoformat(), _zone(x)]),
    ("datetime", "date", "date", lambda x: [x.isoformat()]),
    ("datetime", "time", "time", lambda x: [x.isoformat()]),
    ("datetime", "timedelta", "timedelta", lambda x: [x.days, x.seconds, x.microseconds]),
    ("collections.abc", "Mapping", "dict", _items),
    ("decimal", "Decimal", "decimal", lambda x: [str(x)]),
    ("fractions", "Fraction", "fraction", lambda x: [x.numerator, x.denominator]),
    ("uuid", "UUID", "uuid", lambda x: [str(x)]),
]
_READERS: dict[str, Callable[..., Any]] = {
    "dict": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "tuple": lambda *items: items,
    "scalar": lambda array: array[()],
    "objects": lambda shape, *items: np.fromiter(items, object).reshape(shape),
    "frozenset": lambda *items: frozenset(items),
    "bytes": bytes.fromhex,
    "complex": complex,
    "int": int,
    "text": str,
    "nat": lambda: import_module("pandas").NaT,
    "na": lambda: import_module("pandas").NA,
    "timestamp": _timestamp,
    "duration": lambda span: import_module("pandas").Timedelta(span),
    "period": lambda ordinal, freq: import_module("pandas").Period(ordinal=ordinal, freq=freq),
    "interval": lambda *ends: import_module("pandas").Interval(*ends),
    "series": lambda *parts: import_module("pandas").Series(*parts),
    "frame": lambda parts: import_module("pandas").DataFrame.from_dict(parts, "tight"),
    "data array": lambda parts: import_module("xarray").DataArray.from_dict(parts),
    "dataset": lambda parts: import_module("xarray").Dataset.from_dict(parts),
    "polars series": lambda *parts: import_module("polars").Series(*parts),
    "polars frame": lambda columns: import_module("polars").DataFrame(columns),
    "datetime": _datetime,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "timedelta": datetime.timedelta,
    "decimal": lambda text: import_module("decimal").Decimal(text),
    "fraction": lambda *terms: import_module("fractions").Fraction(*terms),
    "uuid": lambda text: import_module("uuid").UUID(text),
}
