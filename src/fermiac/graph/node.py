"""Immutable, interned array expressions that pass for NumPy arrays."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, Protocol, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from fermiac.errors import TraceError
from fermiac.graph.listener import LISTENER
from fermiac.graph.op import Kind, Op, Shape
from fermiac.graph.tracer_errors import refusal, refuse_array

DTYPES: dict[Kind, type] = {"real": np.float64, "int": np.float64, "bool": np.bool_, "index": np.int64}


VARIABLE, DATA, LITERAL = Op("variable"), Op("data", axes=lambda node, axis: []), Op("literal")

#: NumPy's functions and ufuncs, by name, as they apply to nodes.
FUNCTIONS: dict[str, Callable[..., Any]] = {}


def _method(name: str) -> Callable[..., Node]:
    return lambda self, *args, **options: FUNCTIONS["dispatch"](name, (self, *args), options)


def _unary(name: str) -> Callable[[Node], Node]:
    return lambda self: FUNCTIONS[name](self)


def _binary(name: str) -> tuple[Callable[[Node, ArrayLike], Node], Callable[[Node, ArrayLike], Node]]:
    """An operator and its reflection."""
    return lambda self, other: FUNCTIONS[name](self, other), lambda self, other: FUNCTIONS[name](other, self)


class _OnClassOnly:
    """A method that reads as None on instances. NumPy finds it, and masked arrays leave operators to us."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self.method = method

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self.method if instance is None else None


class Node:
    """An array that depends on latents, and so has no value yet. Use it as you would a NumPy array."""

    __slots__ = ("__weakref__", "args", "kind", "op", "param", "shape")
    __array_priority__ = __pandas_priority__ = 10_000
    __hash__ = object.__hash__

    def __init__(self, op: Op, args: tuple[Node, ...], param: Any, shape: Shape, kind: Kind) -> None:
        self.op, self.args, self.param = op, args, param
        self.shape, self.kind = shape, kind

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(DTYPES[self.kind])

    @property
    def T(self) -> Node:
        return self.transpose()

    @property
    def mT(self) -> Node:
        return self.swapaxes(-1, -2)

    __add__, __radd__ = _binary("add")
    __sub__, __rsub__ = _binary("subtract")
    __mul__, __rmul__ = _binary("multiply")
    __truediv__, __rtruediv__ = _binary("divide")
    __floordiv__, __rfloordiv__ = _binary("floor_divide")
    __mod__, __rmod__ = _binary("remainder")
    __pow__, __rpow__ = _binary("power")
    __matmul__, __rmatmul__ = _binary("matmul")
    __and__, __rand__ = _binary("bitwise_and")
    __or__, __ror__ = _binary("bitwise_or")
    __xor__, __rxor__ = _binary("bitwise_xor")
    __lt__, __gt__ = _binary("less")
    __le__, __ge__ = _binary("less_equal")
    __eq__, __ne__ = _binary("equal")[0], _binary("not_equal")[0]  # type: ignore[assignment]
    __neg__, __pos__, __invert__ = map(_unary, ("negative", "positive", "invert"))
    __abs__ = cast("Callable[[Node], Any]", _unary("absolute"))  # or mypy takes abs(an Array) for an object

    sum, mean, prod, var, std = map(_method, ("sum", "mean", "prod", "var", "std"))
    max, min, all, any, cumsum = map(_method, ("max", "min", "all", "any", "cumsum"))
    dot, clip, take, repeat, astype = map(_method, ("dot", "clip", "take", "repeat", "astype"))
    squeeze, swapaxes, diagonal, trace = map(_method, ("squeeze", "swapaxes", "diagonal", "trace"))
    ravel, flatten, copy, cumprod, round = map(_method, ("ravel", "ravel", "copy", "cumprod", "round"))
    argmax, argmin, argsort = map(_method, ("argmax", "argmin", "argsort"))

    def reshape(self, *shape: Any, **options: Any) -> Node:
        return _method("reshape")(self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Node:
        return _method("transpose")(self, axes[0] if len(axes) == 1 else axes or None)

    def __getitem__(self, key: Any) -> Node:
        return cast(Node, FUNCTIONS["getitem"](self, key))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Node]:
        return (self[i] for i in range(len(self)))

    def __deepcopy__(self, memo: Any = None) -> Node:
        return self

    __copy__ = __deepcopy__

    def __repr__(self) -> str:
        return f"<traced {self.op.name} of shape {self.shape}>"

    def __format__(self, spec: str) -> str:
        if spec:
            raise TraceError("a latent has no value yet to print: use fm.track, and read it from the fit")
        return repr(self)

    @_OnClassOnly
    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if options.get("out", (None,))[0] is inputs[0]:  # `a += node` binds a to the result
            LISTENER.get().on_rebinding(options.pop("out")[0])
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return FUNCTIONS["dispatch"](name, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        name = function.__name__
        if function.__module__ == "numpy.linalg" and f"linalg.{name}" in FUNCTIONS:
            name = f"linalg.{name}"  # these differ from their namesakes in the axes that they take
        return FUNCTIONS["dispatch"](name, args, options)

    __array__ = refuse_array
    __bool__ = refusal(
        "`if`, `while`, `and`, `or`, `min` and `max` need the value of a latent, which has none yet: "
        "use np.where(condition, a, b), `&`, `|`, np.minimum or np.maximum"
    )
    __float__ = __int__ = __complex__ = __round__ = item = tolist = refusal(
        "a latent has no value yet, so float(), the math module and `out[i] = latent` cannot take it: "
        "use NumPy (np.exp for math.exp), and np.stack to collect values"
    )
    __index__ = refusal(
        "a latent has no value yet, so it cannot be a length, a slice bound or an index into plain data: "
        "use fm.math.take(data, latent), or np.where(np.arange(n) < latent, a, b)"
    )
    __reduce__ = refusal("a latent has no value yet, so it cannot be pickled: use fm.track to keep it")
    sort = refusal("a value that depends on latents cannot be sorted in place: use x = np.sort(x)")
    __setitem__ = refusal(
        "a value that depends on latents cannot be changed in place: "
        "build a new one with np.where, np.stack or np.concatenate"
    )


class _Convertible(Protocol):
    """Whatever NumPy can read as an array, such as a pandas column."""

    def __array__(self) -> NDArray[Any]: ...


#: A plain or a traced array: most formulas serve both. A protocol cannot say this, as the operators that
#: NumPy declares for an array depend on its dtype.
Array: TypeAlias = NDArray[Any] | Node
#: An array or a Python number: it takes part in arithmetic, but may have no shape or methods.
Operand: TypeAlias = Array | float
_Entry: TypeAlias = _Convertible | float
#: What users may give for an array. The nesting is spelt out, since a recursive type would admit a string.
ArrayLike: TypeAlias = _Entry | Sequence[_Entry | Sequence[_Entry | Sequence[_Entry]]]

_interned: dict[tuple[Any, ...], weakref.ref[Node]] = {}
#: Counts the nodes that a user's function makes, so that an endless loop is stopped while it is traced.
TALLY: ContextVar[Iterator[int]] = ContextVar("tally", default=itertools.repeat(0))  # noqa: B039
MAX_NODES = 300_000


def check_size(nodes: int) -> None:
    if nodes > MAX_NODES:
        raise TraceError(
            f"the model takes more than the {MAX_NODES:,} operations that can be compiled: "
            "replace Python loops over latents with array operations or fm.scan"
        )


def make(op: Op, args: Sequence[Node], param: Any, shape: Shape, kind: Kind = "real") -> Node:
    """The one node with these parts. What depends on data alone is computed now."""
    if 0 in shape:  # so that no later stage meets an empty loop
        return data(np.zeros(shape), kind)
    key = (op, param, shape, kind, *map(id, args))  # a node keeps its arguments, and so their ids, alive
    entry = _interned.get(key)
    if entry and (node := entry()) is not None:
        return node
    node = Node(op, tuple(args), param, shape, kind)
    for arg in args:
        if arg.op is not DATA and arg.op is not LITERAL and 0 not in arg.shape:
            break
    else:
        if op.evaluate and not op.outputs and op.folds(node):
            return _fold(node)
    check_size(next(TALLY.get()))
    # Several times quicker than a WeakValueDictionary. Losing a race only loses some sharing.
    _interned[key] = weakref.ref(node, partial(_interned.pop, key))
    return node


@np.errstate(all="ignore")
def _fold(node: Node) -> Node:
    assert node.op.evaluate
    value = node.op.evaluate(
        node, *[x.param if is_constant(x) else np.zeros(x.shape, x.dtype) for x in node.args]
    )
    if not node.shape and node.kind == "real" and all(x.op is LITERAL for x in node.args) and value == value:
        return literal(value)
    return data(value, node.kind)


def is_constant(node: Node) -> bool:
    return node.op is DATA or node.op is LITERAL


def variable(shape: Shape = (), kind: Kind = "real") -> Node:
    """A new input, equal to no other node."""
    return Node(VARIABLE, (), None, tuple(shape), kind)


def literal(value: float) -> Node:
    return make(LITERAL, (), float(value) + 0.0, ())  # -0.0 would share the key of 0.0


# Any other number is data, so that a model's machine code does not depend on it.
LITERALS = {value: literal(value) for value in (0, 1, -1, 2, 0.5, -0.5, math.inf, -math.inf)}


def data(value: Any, kind: Kind = "real") -> Node:
    """A leaf that takes `value` over. Compiled code sees only its slot."""
    array: Any = np.asarray(value, DTYPES[kind])
    return Node(DATA, (), array, array.shape, kind)


def is_whole(node: Node) -> bool:
    return node.kind != "real" or (node.op is LITERAL and node.param.is_integer())
