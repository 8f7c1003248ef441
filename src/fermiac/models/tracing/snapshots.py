"""A model's own copy of its arguments, and of the globals and closures that its function reads."""

import collections
import copy
import dis
import enum
import functools
import itertools
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from fermiac.graph import asarray
from fermiac.graph.sparse import is_sparse
from fermiac.models.tracing.foreign import copied, is_foreign

_PACKAGE = Path(__file__).parents[2]
_TEE: type = type(itertools.tee(())[0])
_ATOMS = {type(None), bool, int, float, str, bytes, np.float64, np.int64, np.str_}
# A global may hold the data of a thousand models, so a larger one is not copied for each. A change inside it
# is found when the function runs again.
_MOST_ITEMS, _MOST_ELEMENTS = 100, 10_000


def snapshot(value: Any) -> Any:
    """A copy of the data in an argument. Lists of numbers and gaps become arrays.

    Arrays are frozen, so that every run of the model can share them. Functions and objects stay as they are.
    """
    if type(value) is list and _is_numeric(value):
        value = np.array(value)
        value = asarray(value) if value.dtype == object else value
    if isinstance(value, Iterator) and not hasattr(value, "read"):
        return itertools.tee(value, 1)[0]  # each run gets a copy, which starts at its start
    if is_foreign(value):
        return copied(value)
    if not _is_table(value):
        return _map_items(value, snapshot)
    own = value.copy()
    if isinstance(own, np.ndarray):
        own.flags.writeable = False
    return own


def lend(value: Any, writable: bool) -> Any:
    """An argument for one run, through which that run cannot change the snapshot."""
    if type(value) is np.ndarray:
        return value.copy() if writable else value
    if isinstance(value, _TEE):
        return copy.copy(value)
    if is_foreign(value):
        return copied(value)
    if hasattr(value, "isna"):
        from fermiac.models.tracing.columns import rebinding

        return rebinding(value)
    return value.copy() if _is_table(value) else _map_items(value, lambda item: lend(item, writable))


def same(a: Any, b: Any) -> bool:
    """Whether two arguments hold the same values."""
    if a is b:
        return True
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return list(a) == list(b) and all(same(a[key], b[key]) for key in a)
    if is_sparse(a) or is_sparse(b):
        return is_sparse(a) and is_sparse(b) and a.shape == b.shape and not (a != b).nnz
    if is_foreign(a) or is_foreign(b):
        return type(a) is type(b) and bool(a.equals(b))
    if hasattr(a, "equals") or hasattr(b, "equals"):
        return hasattr(a, "equals") and hasattr(b, "equals") and bool(a.equals(b))
    with suppress(TypeError, ValueError):
        masks = np.array_equal(np.ma.getmask(a), np.ma.getmask(b)) if hasattr(a, "filled") else True
        return masks and bool(np.array_equal(a, b, equal_nan=np.asarray(a).dtype.kind == "f"))
    return False


def is_data(value: Any) -> bool:
    """Whether `snapshot` copies all of a value."""
    if _is_container(value):
        items = value.values() if isinstance(value, Mapping) else value
        return _ATOMS.issuperset(map(type, items)) or all(map(is_data, items))
    return type(value) in _ATOMS or _is_table(value) or is_foreign(value)


def _is_table(value: Any) -> bool:
    """Whether it is an array, a column or a frame, of any library."""
    return (
        hasattr(type(value), "shape") and hasattr(type(value), "copy") and not isinstance(value, np.generic)
    )


def _is_container(value: Any) -> bool:
    return isinstance(value, dict | list | tuple | set | collections.deque | collections.UserDict)


def _map_items(value: Any, function: Callable[[Any], Any]) -> Any:
    """A new container of the same type, with the function applied to its items. Anything else stays."""
    if not _is_container(value):
        return value
    if isinstance(value, set) or (not isinstance(value, Mapping) and _ATOMS.issuperset(map(type, value))):
        return copy.copy(value)
    if isinstance(value, tuple):
        items = list(map(function, value))
        unchanged = all(a is b for a, b in zip(items, value, strict=True))
        return value if unchanged else tuple.__new__(type(value), items)
    own = copy.copy(value)
    for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
        own[key] = function(item)
    return own


def _is_numeric(items: list[Any]) -> bool:
    if items and all(type(item) is list for item in items):
        return len(set(map(len, items))) == 1 and _is_numeric([x for item in items for x in item])
    known = [item for item in items if item is not None and type(item).__name__ != "NAType"]
    return all(isinstance(item, int | float | np.number | np.bool_) for item in known)


@functools.cache
def is_users_file(name: str) -> bool:
    """Whether code is the user's own, and not that of Python, of Fermiac or of an installed library."""
    path = Path(name)
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts) or path.suffix == ".pyx"
    homes = _PACKAGE, Path(sysconfig.get_path("stdlib"))
    return not (installed or name.startswith("<frozen") or any(path.is_relative_to(x) for x in homes))


class _Globals(dict[str, Any]):
    """Copies of some globals. Any other, as `df.query("@x")` may ask for, is the module's own."""

    def __init__(self, live: Mapping[str, Any]) -> None:
        super().__init__(
            {key: live[key] for key in ("__builtins__", "__name__", "__package__") if key in live}
        )
        self.live = live

    def __missing__(self, name: str) -> Any:
        return self.live[name]


class Copier:
    """Copies the user's functions and objects with what they refer to. One object gives one copy.

    `state` lists what it has met, so two of them are equal unless something changed in between. Classes,
    modules and libraries' objects, such as a random generator, are never copied.
    """

    def __init__(self) -> None:
        self.state: list[Any] = []
        self._copies: dict[int, Any] = {}

    def __call__(self, value: Any) -> Any:
        if type(value) in _ATOMS:
            self.state.append(value)
            return value
        if id(value) not in self._copies:
            self._copies[id(value)] = value  # a container that holds itself keeps the original there
            self._copies[id(value)] = self._copy(value)
        return self._copies[id(value)]

    def _copy(self, value: Any) -> Any:
        if isinstance(value, FunctionType) and is_users_file(value.__code__.co_filename):
            return self.function(value)
        if isinstance(value, MethodType):
            return MethodType(self(value.__func__), self(value.__self__))
        if isinstance(value, functools.partial):
            return functools.partial(self(value.func), *self(value.args), **self(value.keywords))
        if _is_container(value):
            self.state.append(len(value))
            if len(value) <= _MOST_ITEMS:
                return _map_items(value, self if isinstance(value, Mapping) else self._element)
        elif _is_table(value) and np.prod(value.shape) <= _MOST_ELEMENTS:
            self.state.append(np.asarray(value.toarray() if is_sparse(value) else value).tobytes())
            return value.copy()
        elif is_record(value):
            own = self._copies[id(value)] = copy.copy(value)
            vars(own).update({name: self(x) for name, x in vars(value).items()})
            return own
        self.state.append(id(value))
        return value

    def _element(self, value: Any) -> Any:
        """An object in a list may be a label, which only equals itself."""
        by_identity = not any("__eq__" in vars(kind) for kind in type(value).__mro__[:-1])
        return value if by_identity and is_record(value) else self(value)

    def function(self, live: FunctionType) -> FunctionType:
        """A copy of a function, with its own globals and closure."""
        names = self._copies.setdefault(id(live.__globals__), _Globals(live.__globals__))
        cells = tuple(self._copies.setdefault(id(cell), CellType()) for cell in live.__closure__ or ())
        own = self._copies[id(live)] = FunctionType(live.__code__, names, live.__name__, None, cells)
        for name in _global_names(live.__code__):
            with suppress(KeyError):  # a built-in
                names[name] = self(live.__globals__[name])
        for cell, original in zip(cells, live.__closure__ or (), strict=True):
            with suppress(ValueError):  # not assigned yet
                cell.cell_contents = self(original.cell_contents)
        own.__defaults__, own.__kwdefaults__ = self(live.__defaults__), self(live.__kwdefaults__)
        own.__qualname__, own.__dict__ = live.__qualname__, dict(vars(live))
        return own


def is_record(value: Any) -> bool:
    """Whether it is an instance of the user's own class, or a namespace, that a shallow copy cannot harm."""
    kind = type(value)
    if isinstance(value, SimpleNamespace) or kind.__name__ == "Namespace":
        return True
    unique = isinstance(value, type | enum.Enum) or hasattr(kind, "__del__")
    if unique or not getattr(value, "__dict__", None):
        return False
    made = kind.__module__ == "types" and hasattr(kind, "__dataclass_fields__")  # by make_dataclass
    return made or _is_users_module(kind.__module__)


def _is_users_module(name: str) -> bool:
    module = sys.modules.get(name)
    file = getattr(module, "__file__", None)
    return is_users_file(file) if file else module is None or module.__name__ == "__main__"


@functools.lru_cache(1000)
def _global_names(code: CodeType) -> list[str]:
    own = [x.argval for x in dis.get_instructions(code) if x.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    inner = [name for x in code.co_consts if isinstance(x, CodeType) for name in _global_names(x)]
    return list(dict.fromkeys(own + inner))


def state_of(value: Any) -> list[Any]:
    """What a function or an object refers to, in a form that compares equal until some of it changes."""
    copier = Copier()
    copier(value)
    return copier.state
