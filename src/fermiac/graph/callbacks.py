"""Python functions as opaque nodes, which compiled code calls back."""

import ctypes
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from fermiac.errors import ModelError, ParameterError
from fermiac.graph.elementwise import as_number
from fermiac.graph.node import Array, Node, Op, Shape, as_node, asarray, data, holds_node, make
from fermiac.graph.traverse import dependents, toposort
from fermiac.graph.views import batched


class Callback:
    """A function of arrays with fixed shapes, and a C entry point `(status, result, *arguments)` for it.

    ctypes would swallow an exception, so the entry point keeps it and sets the status.
    """

    def __init__(self, function: Callable[..., Any], shapes: Sequence[Shape], shape: Shape) -> None:
        self.function, self.shapes, self.shape = function, shapes, shape
        self.jacobians: Callback | None = None
        self.failure: BaseException | None = None
        self._entry = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * (2 + len(shapes)))(self._serve)
        self.address = data(ctypes.cast(self._entry, ctypes.c_void_p).value, "index")

    def __call__(self, *values: Any) -> Any:
        try:
            result = self.function(*(np.array(value)[()] for value in values))
        except ParameterError:
            return np.full(self.shape, np.nan)
        if np.shape(result) != self.shape:
            raise ModelError(f"the function returned shape {np.shape(result)}, not {self.shape}: set shape=")
        return result

    def _serve(self, status: int, result: int, *arguments: int) -> None:
        try:
            if self.failure is None:
                _at(result, self.shape)[...] = self(*map(_at, arguments, self.shapes))
                return
        except BaseException as error:
            self.failure = error
        ctypes.c_int64.from_address(status).value = 1

    def raise_failure(self) -> None:
        for callback in filter(None, (self, self.jacobians)):
            failure, callback.failure = callback.failure, None
            if failure is not None:
                raise failure


def _at(address: int, shape: Shape) -> Any:
    return np.ndarray(shape, np.float64, memoryview((ctypes.c_double * math.prod(shape)).from_address(address)))


def external(
    f: Callable[..., Any], *args: Any, shape: int | Shape = (), grad: Callable[..., Any] | None = None
) -> Array:
    """The result of any deterministic Python function of NumPy values, such as an ODE solver.

    `grad` takes the same arguments and returns one Jacobian for each, of shape `(*shape, *arg.shape)`.
    """
    traced = [i for i, arg in enumerate(args) if holds_node(arg)]
    if not traced:
        return f(*args)
    nodes = [as_number(as_node(args[i])) for i in traced]
    shape, shapes = np.broadcast_shapes(shape), [node.shape for node in nodes]

    def filled(values: Sequence[Any]) -> list[Any]:
        given = dict(zip(traced, values, strict=True))
        return [given.get(i, arg) for i, arg in enumerate(args)]

    def jacobians(*values: Any) -> Any:
        assert grad
        found = grad(*filled(values))
        found = [found] if len(args) == 1 and not isinstance(found, list | tuple) else found
        wanted = [shape + own for own in shapes]
        if len(found) != len(args) or [np.shape(found[i]) for i in traced] != wanted:
            raise ModelError(
                f"grad must return one Jacobian per argument, with the shapes {wanted} for latents"
            )
        return np.concatenate([np.reshape(asarray(found[i]), (*shape, -1)) for i in traced], -1)

    callback = Callback(lambda *values: f(*filled(values)), shapes, shape)
    if grad:
        callback.jacobians = Callback(jacobians, shapes, (*shape, sum(node.size for node in nodes)))
    return _call(callback, [(callback.jacobians or callback).address, callback.address], nodes)


def _call(callback: Callback, addresses: Sequence[Node], args: Sequence[Node]) -> Node:
    """The addresses, of the Jacobians and of the function, are data: machine code does not depend on them."""
    batch = args[0].shape[: args[0].ndim - len(callback.shapes[0])]
    return make(EXTERNAL, [*addresses, *args], callback, batch + callback.shape)


def _evaluate(node: Node, jacobians: Any, function: Any, *args: Any) -> Any:
    batch = node.shape[: node.ndim - len(node.param.shape)]
    results = [node.param(*(arg[index] for arg in args)) for index in np.ndindex(batch)]
    return np.array(results, np.float64).reshape(node.shape)


def _derivative(node: Node, g: Node, position: int) -> Any:
    callback, (address, _, *args) = node.param, node.args
    if callback.jacobians is None:
        raise ModelError("fm.external has no gradient here: pass grad=, or use a sampler that needs none")
    start = sum(map(math.prod, callback.shapes[: position - 2]))
    columns = slice(start, start + math.prod(callback.shapes[position - 2]))
    jacobian = _call(callback.jacobians, [address, address], args)[..., columns]
    axes = tuple(range(node.ndim - len(callback.shape), node.ndim))
    return np.sum(g[..., None] * jacobian, axes).reshape(node.args[position].shape)


def _batch(node: Node, size: int, *args: Node) -> Node:
    pairs = zip(args[2:], node.args[2:], strict=True)
    return _call(node.param, args[:2], [batched(new, old, size) for new, old in pairs])


EXTERNAL = Op("external", _evaluate, _derivative, _batch)


def _walk(outputs: Iterable[Node]) -> list[Node]:
    order = toposort(outputs)
    return order + [x for node in order if node.op.name == "recur" for x in _walk(node.param.results)]


def callbacks(outputs: Iterable[Node]) -> list[Callback]:
    return [node.param for node in _walk(outputs) if node.op is EXTERNAL]


def differentiable(outputs: Sequence[Node], inputs: Iterable[Node]) -> bool:
    """Whether every Python function between the inputs and the outputs has a gradient."""
    order = toposort(outputs)
    constant = set(order) - dependents(order, inputs)
    return all(x.param.jacobians or x in constant for x in _walk(outputs) if x.op is EXTERNAL)
