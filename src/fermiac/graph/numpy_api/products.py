"""NumPy's sums of products, on nodes: `einsum` and its special cases, and convolution."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fermiac.errors import ModelError, TraceError
from fermiac.graph.conversion import as_node, asarray, moveaxis
from fermiac.graph.node import ArrayLike, Node
from fermiac.graph.ops.elementwise import as_bool, as_number
from fermiac.graph.ops.linalg import as_square, inv, matmul
from fermiac.graph.ops.views import view

Labels = Sequence[Any]


class _Operand(NamedTuple):
    """An array with a label for each axis."""

    x: Node
    labels: Labels

    def arranged(self, order: Labels) -> Node:
        """The axes in this order, with one of length 1 for a label that it lacks."""
        return view(self.x, [self.labels.index(i) if i in self.labels else None for i in order])

    def keeping(self, wanted: Labels) -> "_Operand":
        """Summed over the other labels. Axes of length 1 go too, since they may stand against longer ones."""
        kept = [i for i, n in zip(self.labels, self.x.shape, strict=True) if i in wanted and n != 1]
        return _Operand(self.x.sum(tuple(a for a, i in enumerate(self.labels) if i not in kept)), kept)


def _labelled(x: Node, labels: Labels) -> _Operand:
    """A label that repeats takes the diagonal."""
    for first, label in enumerate(labels):
        if label in labels[first + 1 :]:
            second = labels.index(label, first + 1)
            if x.shape[first] != x.shape[second]:
                raise ModelError(f"np.einsum cannot take a diagonal of shape {x.shape} along {label}")
            rest = [i for axis, i in enumerate(labels) if axis not in (first, second)]
            return _labelled(x.diagonal(0, first, second), [*rest, label])
    return _Operand(x, labels)


def _contract(a: _Operand, b: _Operand, wanted: Labels) -> _Operand:
    """One matrix product takes the longest axis of each kind, and the other axes are its batch."""
    a, b = a.keeping([*wanted, *b.labels]), b.keeping([*wanted, *a.labels])
    lengths = dict(zip([*a.labels, *b.labels], a.x.shape + b.x.shape, strict=True))
    shared = set(a.labels) & set(b.labels)
    row, column, inner = (
        max((i for i in lengths if i in kind), key=lengths.__getitem__, default=None)
        for kind in (set(a.labels) - shared, set(b.labels) - shared, shared - set(wanted))
    )
    batch = [i for i in lengths if i not in (row, column, inner)]
    product = matmul(a.arranged([*batch, row, inner]), b.arranged([*batch, inner, column]))
    return _Operand(product, [*batch, row, column]).keeping(wanted)


def _labels(subscripts: str, ndim: int) -> Labels:
    """The axes under `...` are counted from its end, as in broadcasting."""
    before, dots, after = subscripts.partition("...")
    return [*before, *range(len(before + after) - ndim if dots else 0, 0), *after]


def _einsum(subscripts: Any, *operands: Any, optimize: Any = None) -> Node:
    """The order of the products is NumPy's greedy one, whatever `optimize` says."""
    if not isinstance(subscripts, str):
        raise TraceError('np.einsum on latents takes its subscripts as a string, such as "ij,j->i"')
    arrays = [as_number(as_node(x)) for x in operands]
    try:
        np.einsum(subscripts, *[np.zeros([1] * x.ndim) for x in arrays])
        _, *path = np.einsum_path(subscripts, *[np.broadcast_to(0, x.shape) for x in arrays])[0]
    except ValueError as error:
        raise ModelError(f"np.einsum cannot take shapes {[x.shape for x in arrays]}: {error}") from None
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    left = [_labelled(x, _labels(own, x.ndim)) for x, own in zip(arrays, inputs.split(","), strict=True)]
    if not arrow:
        output = "..." + "".join(sorted(i for i in inputs if i.isalpha() and inputs.count(i) == 1))
    unnamed = {i for operand in left for i in operand.labels if isinstance(i, int)}
    result = _labels(output, len(output.replace("...", "")) + len(unnamed))
    for step in path:
        left += [left.pop(i) for i in sorted(step, reverse=True)]
        for _ in step[1:]:
            a, b = left.pop(), left.pop()
            left.append(_contract(a, b, [*result, *(i for operand in left for i in operand.labels)]))
    total = left[0].keeping(result).arranged(result)
    return as_bool(total) if all(as_node(x).kind == "bool" for x in operands) else total


def _dot(a: ArrayLike, b: ArrayLike) -> Node:
    x, y = as_node(a), as_node(b)
    if y.ndim > 2 and x.ndim > 1:
        raise ModelError("np.dot with more than two axes is ambiguous: use `@`")
    return matmul(x, y) if x.ndim and y.ndim else x * y


def _vecdot(a: ArrayLike, b: ArrayLike, *, axis: int = -1) -> Any:
    x, y = (moveaxis(asarray(z), axis, -1) for z in (a, b))
    if x.shape[-1] != y.shape[-1]:
        raise ModelError(f"np.vecdot needs vectors of one length, not {x.shape[-1]} and {y.shape[-1]}")
    return np.sum(x * y, -1)


def _tensordot(a: ArrayLike, b: ArrayLike, axes: Any = 2) -> Node:
    x, y = as_number(as_node(a)), as_number(as_node(b))
    first, second = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    first, second = normalize_axis_tuple(first, x.ndim), normalize_axis_tuple(second, y.ndim)
    if [x.shape[i] for i in first] != [y.shape[i] for i in second]:
        raise ModelError(f"shapes {x.shape} and {y.shape} do not match along the axes {first} and {second}")
    labels = [first[second.index(i)] if i in second else x.ndim + i for i in range(y.ndim)]
    result = [i for i in [*range(x.ndim), *labels] if i not in first]
    return _contract(_Operand(x, range(x.ndim)), _Operand(y, labels), result).arranged(result)


def _kron(a: ArrayLike, b: ArrayLike) -> Node:
    ndim = max(as_node(a).ndim, as_node(b).ndim)
    x, y = (as_node(z)[(None,) * (ndim - as_node(z).ndim)] for z in (a, b))
    pairs = x[(slice(None), None) * ndim] * y[(None, slice(None)) * ndim]
    return pairs.reshape([m * n for m, n in zip(x.shape, y.shape, strict=True)])


def _matrix_power(a: Node, n: int) -> Any:
    x, n = as_square(a, "np.linalg.matrix_power"), operator.index(n)
    if n < 0:
        return _matrix_power(inv(x), -n)
    if n < 2:
        return x if n else np.broadcast_to(np.eye(x.shape[-1]), x.shape)
    even = _matrix_power(x @ x, n // 2)
    return even @ x if n % 2 else even


def _convolve(a: ArrayLike, v: Any, mode: str = "full") -> Any:
    kernel, signal = sorted((np.atleast_1d(asarray(x)) for x in (a, v)), key=len)
    m, n = len(kernel), len(signal)
    spans = {"full": (0, n + m - 1), "same": ((m - 1) // 2, n), "valid": (m - 1, n - m + 1)}
    if mode not in spans or kernel.ndim + signal.ndim > 2 or not m:
        raise ModelError(f"np.convolve and np.correlate take two vectors and a mode among {', '.join(spans)}")
    start, count = spans[mode]
    # A long kernel gives a block of results per window, by a Toeplitz matrix, so that few windows are stored.
    block = 1 if m <= 64 else min(m, math.isqrt(count))
    span = np.arange(m + block - 1)
    windows = np.pad(signal, (m - 1, m + block))[np.arange(start, start + count, block)[:, None] + span]
    toeplitz = np.pad(kernel, block - 1)[span[::-1, None] + np.arange(block)]
    return (windows @ toeplitz).ravel()[:count]


def _correlate(a: ArrayLike, v: ArrayLike, mode: str = "valid") -> Any:
    x, y = (np.atleast_1d(asarray(z)) for z in (a, v))
    return _convolve(x, y[::-1], mode) if len(x) >= len(y) else _convolve(y, x[::-1], mode)[::-1]


CALLS: dict[str, Callable[..., Any]] = {
    "dot": _dot,
    "multi_dot": lambda arrays: reduce(np.matmul, arrays),
    "vecdot": _vecdot,
    "matvec": lambda a, v: matmul(a, as_node(v)[..., None])[..., 0],
    "einsum": _einsum,
    "tensordot": _tensordot,
    "inner": lambda a, b: _tensordot(a, b, (-1, -1) if as_node(a).ndim and as_node(b).ndim else 0),
    "kron": _kron,
    "matrix_power": _matrix_power,
    "convolve": _convolve,
    "correlate": _correlate,
}
