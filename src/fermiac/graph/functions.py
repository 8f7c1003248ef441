"""The NumPy and SciPy calls that work on nodes."""

import difflib
import inspect
import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from fermiac.errors import ModelError, TraceError
from fermiac.graph import indexing, linalg, special
from fermiac.graph.elementwise import ELEMENTWISE, apply, as_bool, as_number, where
from fermiac.graph.node import FUNCTIONS, LITERAL, Node, as_node, asarray, holds_node
from fermiac.graph.recurrence import scan
from fermiac.graph.structure import reduce_max, reduce_sum
from fermiac.graph.views import broadcast_shapes, broadcast_to, move_axes, view

_INSTEAD = {
    "sort": "fm.Ordered for a latent that increases",
    "argmax": "np.max, or np.where on a comparison",
    "argmin": "np.min, or np.where on a comparison",
    "median": "np.mean",
    "nansum": "np.sum with np.where",
    "einsum": "`@`, or `*` with np.sum",
    "tensordot": "`@`, or `*` with np.sum",
    "eig": "np.linalg.cholesky",
    "eigh": "np.linalg.cholesky",
    "svd": "np.linalg.cholesky",
    "pinv": "np.linalg.solve",
    "lstsq": "np.linalg.solve",
    "convolve": "a sum of slices, or fm.scan",
    "add.reduce": "np.sum",
    "add.accumulate": "np.cumsum",
    "add.at": "`@` with a matrix of zeros and ones",
    "bincount": "`@` with a matrix of zeros and ones",
    "logaddexp.reduce": "fm.math.logsumexp",
    "interp": "np.where or np.clip",
}


def dispatch(name: str, args: Any, options: dict[str, Any]) -> Any:
    function = FUNCTIONS.get(name)
    if function is None:
        nearest = _INSTEAD.get(name) or _nearest(name)
        raise TraceError(f"{name} cannot be applied to latents: the nearest that can is {nearest}")
    try:
        return function(*args, **options)
    except TypeError:
        try:
            inspect.signature(function).bind(*args, **options)
        except TypeError as error:
            raise TraceError(f"{name} on latents: {error}; leave out what it does not take") from None
        raise


def _nearest(name: str) -> str:
    public = {f"np.{known}": known for known in FUNCTIONS if hasattr(np, known.split(".")[0])}
    public |= {f"np.linalg.{known}": known for known in FUNCTIONS if hasattr(np.linalg, known)}
    public |= {f"scipy.special.{known}": known for known in special.UFUNCS}
    return max(public, key=lambda call: difflib.SequenceMatcher(None, name, public[call]).ratio())


def _where(condition: Any, *branches: Any) -> Node:
    if len(branches) != 2:
        raise TraceError("np.where(mask) has no fixed length on latents: use np.where(mask, a, b)")
    return apply("where", condition, *branches)


def _on_node(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(a: Any, *args: Any, **options: Any) -> Any:
        return function(as_node(a), *args, **options)

    call.__wrapped__ = function  # type: ignore[attr-defined]
    return call


def _reduction(combine: Callable[..., Any]) -> Callable[..., Any]:
    def call(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        x = as_node(a)
        axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
        result = combine(x, axes)
        return _expand_dims(result, axes) if keepdims else result

    return call


def _count(x: Node, axes: tuple[int, ...]) -> np.float64:
    return np.float64(math.prod(x.shape[axis] for axis in axes))


def _product(x: Node, axes: tuple[int, ...]) -> Any:
    for axis in sorted(axes, reverse=True):
        rows = as_number(move_axes(x, [axis], 0))
        if 0 < len(rows) <= linalg.SHORT:
            x = reduce(operator.mul, rows)
        else:
            x = as_node(scan(lambda product, row: (product * row, None), 1, rows)[0])
    return x


def _var(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    squares = np.sum(np.square(a - np.mean(a, axis, keepdims=True)), axis, keepdims=keepdims)
    return squares / np.float64(max(a.size // max(squares.size, 1) - ddof, 0))


def _running(combine: Callable[[Any, Any], Any], start: int) -> Callable[..., Any]:
    def call(a: Any, axis: int | None = None) -> Any:
        x = as_node(a).ravel() if axis is None else as_node(a)
        axis = normalize_axis_index(axis or 0, x.ndim)
        rows = as_number(move_axes(x, [axis], 0))
        if 0 < len(rows) <= linalg.SHORT:
            return np.stack(list(accumulate(rows, combine)), axis)
        return move_axes(
            as_node(scan(lambda so_far, row: (combine(so_far, row),) * 2, start, rows)[1]), [0], axis
        )

    return call


def _power(base: Any, exponent: Any) -> Any:
    x, y = as_number(as_node(base)), as_node(exponent)
    known: Any = (
        exponent if isinstance(exponent, int | float | np.number) else y.param if y.op is LITERAL else None
    )
    if known == 0.5:
        return np.sqrt(x)
    if known is not None and known and abs(known) <= 8 and known % 1 == 0:
        product = reduce(operator.mul, [x] * int(abs(known)))
        return product if known > 0 else 1 / product
    return apply("power", x, y)


def _expand_dims(x: Node, axis: Any) -> Node:
    ndim = x.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    new, old = normalize_axis_tuple(axis, ndim), iter(range(x.ndim))
    return view(x, [None if i in new else next(old) for i in range(ndim)])


def _rearranged(function: Callable[..., Any]) -> Callable[..., Any]:
    """A NumPy function that permutes axes. An empty array with telling lengths shows how."""

    def call(a: Any, *args: Any, **options: Any) -> Node:
        x = as_node(a)
        return view(x, function(np.empty(range(x.ndim)), *args, **options).shape)

    return call


def _reshaped(function: Callable[..., Any]) -> Callable[..., Any]:
    """A NumPy function that only changes the shape."""

    def call(a: Any, *args: Any, **options: Any) -> Node:
        x = as_node(a)
        return indexing.reshape(x, function(np.broadcast_to(0, x.shape), *args, **options).shape)

    return call


def _copied(function: Callable[..., Any]) -> Callable[..., Any]:
    """A NumPy function that only copies elements. Running it on their positions shows which."""

    def call(a: Any, *args: Any, **options: Any) -> Node:
        if holds_node([*args, *options.values()]):
            raise TraceError(f"the shape of np.{function.__name__} cannot depend on latents: use np.where")
        x = as_node(a)
        picked = function(np.arange(x.size).reshape(x.shape), *args, **options)
        return (
            indexing.getitem(x, np.unravel_index(picked, x.shape))
            if x.ndim
            else broadcast_to(x, picked.shape)
        )

    return call


def _diagonal(x: Node, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    matrices = move_axes(x, normalize_axis_tuple((axis1, axis2), x.ndim), x.ndim)
    rows = np.arange(max(-offset, 0), min(matrices.shape[-2], matrices.shape[-1] - offset))
    columns = rows + offset
    if 0 < len(rows) <= linalg.SHORT:
        return np.stack([matrices[..., i, j] for i, j in zip(rows, columns, strict=True)], -1)
    return matrices[..., rows, columns]


def _diag(x: Node, k: int = 0) -> Any:
    if x.ndim != 1:
        return _diagonal(x, k)
    row = indexing.concatenate([np.zeros(k), x] if k > 0 else [x, np.zeros(-k)]) if k else x
    return where(np.eye(len(row), k=k, dtype=bool), row, 0)


def _norm(x: Node, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    of_vectors = (x.ndim if axis is None else np.size(axis)) == 1
    if ord is None or ord == (2 if of_vectors else "fro"):
        return np.sqrt(_sum(x * x, axis, keepdims=keepdims))
    if of_vectors and ord in (1, math.inf):
        return (_sum if ord == 1 else _max)(abs(x), axis, keepdims=keepdims)
    raise TraceError(f"np.linalg.norm of order {ord} cannot be applied to latents: write it with np.sum")


def _flip(x: Node, axis: Any = None) -> Any:
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    return x[tuple(slice(None, None, -1 if i in axes else 1) for i in range(x.ndim))]


def _diff(x: Node, n: int = 1, axis: int = -1) -> Any:
    before = (slice(None),) * normalize_axis_index(axis, x.ndim)
    for _ in range(n):
        x = x[*before, 1:] - x[*before, :-1]
    return x


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    lower, upper = min if a_min is None else a_min, max if a_max is None else a_max
    raised = a if lower is None else apply("maximum", a, lower)
    return raised if upper is None else apply("minimum", raised, upper)


def _astype(x: Node, dtype: Any) -> Any:
    code = np.dtype(dtype).kind
    if code in "iu" and x.kind == "real":
        return np.trunc(x)
    return as_bool(x) if code == "b" else as_number(x)


def _dot(a: Any, b: Any) -> Any:
    x, y = as_node(a), as_node(b)
    if y.ndim > 2 and x.ndim > 1:
        raise ModelError("np.dot with more than two axes is ambiguous: use `@`")
    return linalg.matmul(x, y) if x.ndim and y.ndim else x * y


def _outer(function: Callable[..., Any], a: Any, b: Any) -> Any:
    x, y = as_node(a), as_node(b)
    return function(x[..., *[None] * y.ndim], y)


def _broadcast_arrays(*arrays: Any) -> tuple[Node, ...]:
    nodes = [as_node(array) for array in arrays]
    shape = broadcast_shapes(*[node.shape for node in nodes])
    return tuple(broadcast_to(node, shape) for node in nodes)


def _hstack(arrays: Any) -> Node:
    parts = [FUNCTIONS["atleast_1d"](part) for part in arrays]
    return indexing.concatenate(parts, min(parts[0].ndim - 1, 1))


def _column_stack(arrays: Any) -> Node:
    parts = [as_node(part) for part in arrays]
    return indexing.concatenate([part if part.ndim > 1 else part.reshape(-1, 1) for part in parts], 1)


def _logical(name: str, a: Any, b: Any) -> Node:
    if any(isinstance(x, Node) and x.kind != "bool" for x in (a, b)):
        raise TraceError(
            "`&`, `|` and `^` join comparisons: put each in brackets, as in (a > 0) & (b > 0). "
            "A power is written a**2"
        )
    return apply(name, a, b)


def _add(a: Any, b: Any) -> Node:
    """As in NumPy, the sum of two booleans is their `or`."""
    both = all(getattr(x, "dtype", None) == np.bool_ or x is True or x is False for x in (a, b))
    return apply("or" if both else "add", a, b)


def _remainder(a: Any, b: Any) -> Any:
    return asarray(a) - asarray(b) * np.floor_divide(a, b)


def _arcsinh(x: Any) -> Any:
    size = where(x < 0, -x, x)
    result = where(
        size > 1e8, np.log(2 * size), np.log1p(size + size * size / (1 + np.sqrt(1 + size * size)))
    )
    return where(x < 0, -result, result)


def _sinh(x: Any) -> Any:
    return 0.5 * (np.expm1(x) - np.expm1(-x))


_sum = _reduction(reduce_sum)
_max = _reduction(reduce_max)
_min = _reduction(lambda x, axes: -reduce_max(-x, axes))
_cumsum, _cumprod = _running(np.add, 0), _running(np.multiply, 1)

FUNCTIONS.update({name: partial(apply, name) for name in ELEMENTWISE if hasattr(np, name)})
FUNCTIONS.update(special.UFUNCS)
FUNCTIONS.update(
    dispatch=dispatch,
    # arithmetic
    add=_add,
    positive=as_node,
    fabs=partial(apply, "absolute"),
    square=lambda x: x * x,
    reciprocal=lambda x: 1 / x,
    power=_power,
    float_power=_power,
    cbrt=lambda x: np.sign(x) * np.abs(x) ** (1 / 3),
    hypot=lambda a, b: np.sqrt(as_node(a) ** 2 + as_node(b) ** 2),
    sign=lambda x: where(x > 0, 1, where(x < 0, -1, np.floor(x))),
    ceil=lambda x: -np.floor(-x),
    trunc=lambda x: np.sign(x) * np.floor(np.abs(x)),
    round=lambda a, decimals=0: np.rint(a * 10.0**decimals) / 10.0**decimals if decimals else np.rint(a),
    floor_divide=lambda a, b: np.floor(apply("divide", a, b)),
    remainder=_remainder,
    clip=_clip,
    exp2=lambda x: np.exp(x * math.log(2)),
    log2=lambda x: np.log(x) / math.log(2),
    log10=lambda x: np.log(x) / math.log(10),
    tan=lambda x: np.sin(x) / np.cos(x),
    arctan=lambda x: apply("arctan2", x, 1),
    arcsin=lambda x: np.arctan2(x, np.sqrt((1 - x) * (1 + x))),
    arccos=lambda x: np.arctan2(np.sqrt((1 - x) * (1 + x)), x),
    sinh=_sinh,
    cosh=lambda x: 0.5 * (np.exp(x) + np.exp(-x)),
    arcsinh=_arcsinh,
    arccosh=lambda x: np.log1p(x - 1 + np.sqrt(x - 1) * np.sqrt(x + 1)),
    arctanh=lambda x: 0.5 * (np.log1p(x) - np.log1p(-x)),
    deg2rad=lambda x: x * (math.pi / 180),
    rad2deg=lambda x: x * (180 / math.pi),
    # logic
    where=_where,
    greater=lambda a, b: apply("less", b, a),
    greater_equal=lambda a, b: apply("less_equal", b, a),
    not_equal=lambda a, b: apply("not", apply("equal", a, b)),
    logical_and=partial(apply, "and"),
    logical_or=partial(apply, "or"),
    logical_not=partial(apply, "not"),
    bitwise_and=partial(_logical, "and"),
    bitwise_or=partial(_logical, "or"),
    logical_xor=lambda a, b: as_bool(as_node(a)) != as_bool(as_node(b)),
    bitwise_xor=lambda a, b: _logical("or", a, b) & ~_logical("and", a, b),
    invert=lambda x: apply("not", _logical("and", x, True)),
    isnan=lambda x: x != x,
    isinf=lambda x: np.abs(x) == math.inf,
    isfinite=lambda x: np.abs(x) < math.inf,
    # reductions
    sum=_sum,
    mean=_reduction(lambda x, axes: reduce_sum(x, axes) / _count(x, axes)),
    prod=_reduction(_product),
    max=_max,
    amax=_max,
    min=_min,
    amin=_min,
    all=_reduction(lambda x, axes: reduce_sum(apply("not", x), axes) == 0),
    any=_reduction(lambda x, axes: reduce_sum(as_bool(x), axes) > 0),
    var=_var,
    std=lambda a, axis=None, *, ddof=0, keepdims=False: np.sqrt(_var(a, axis, ddof=ddof, keepdims=keepdims)),
    cumsum=_cumsum,
    cumprod=_cumprod,
    diff=_on_node(_diff),
    # shapes
    shape=lambda a: a.shape,
    ndim=lambda a: a.ndim,
    size=lambda a, axis=None: a.size if axis is None else a.shape[axis],
    zeros_like=lambda a: np.zeros(a.shape),
    ones_like=lambda a: np.ones(a.shape),
    full_like=lambda a, fill_value: np.broadcast_to(asarray(fill_value), a.shape),
    copy=as_node,
    astype=_astype,
    getitem=indexing.getitem,
    take=indexing.take,
    take_along_axis=indexing.take_along_axis,
    reshape=_on_node(indexing.reshape),
    ravel=lambda a: indexing.reshape(a, -1),
    expand_dims=_on_node(_expand_dims),
    broadcast_to=lambda array, shape: broadcast_to(array, np.broadcast_shapes(shape)),
    broadcast_arrays=_broadcast_arrays,
    flip=_on_node(_flip),
    stack=indexing.stack,
    concatenate=indexing.concatenate,
    append=lambda arr, values, axis=None: indexing.concatenate([arr, values], axis),
    hstack=_hstack,
    vstack=lambda arrays: indexing.concatenate([FUNCTIONS["atleast_2d"](part) for part in arrays]),
    column_stack=_column_stack,
    **{f.__name__: _rearranged(f) for f in (np.transpose, np.swapaxes, np.moveaxis, np.matrix_transpose)},
    **{f.__name__: _reshaped(f) for f in (np.squeeze, np.atleast_1d, np.atleast_2d)},
    **{f.__name__: _copied(f) for f in (np.repeat, np.tile, np.roll, np.delete)},
    # matrices
    matmul=linalg.matmul,
    dot=_dot,
    vecdot=lambda a, b: np.sum(apply("multiply", a, b), -1),
    outer=lambda a, b: _outer(np.multiply, as_node(a).ravel(), as_node(b).ravel()),
    diag=_diag,
    diagonal=_on_node(_diagonal),
    trace=lambda a, offset=0, axis1=0, axis2=1: _diagonal(a, offset, axis1, axis2).sum(-1),
    tril=linalg.tril,
    triu=lambda m, k=0: linalg.tril(m.mT, -k).mT,
    norm=_norm,
    cholesky=linalg.cholesky,
    solve=linalg.solve,
    inv=linalg.inv,
    slogdet=linalg.slogdet,
    det=lambda a: linalg.slogdet(a)[0] * np.exp(linalg.slogdet(a)[1]),
)
FUNCTIONS["linalg.diagonal"] = lambda x, *, offset=0: _diagonal(x, offset, -2, -1)
FUNCTIONS["linalg.trace"] = lambda x, *, offset=0: _diagonal(x, offset, -2, -1).sum(-1)
FUNCTIONS.update({f"{f.__name__}.outer": partial(_outer, f) for f in (np.add, np.subtract, np.multiply)})
