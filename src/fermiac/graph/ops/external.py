"""Python functions as opaque nodes, which compiled code calls back."""

import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from fermiac.errors import ModelError
from fermiac.graph.conversion import as_node, asarray, holds_node
from fermiac.graph.finite_differences import check_jacobians
from fermiac.graph.host_callback import Callback
from fermiac.graph.node import Array, Node, make
from fermiac.graph.op import Op, Shape
from fermiac.graph.ops.elementwise import as_number
from fermiac.graph.ops.views import batched
from fermiac.graph.traverse import dependents, toposort, with_bodies

_CHECKS = 3  # of a supplied gradient, at its first calls


def external(
    f: Callable[..., Any], *args: Any, shape: int | Shape = (), grad: Callable[..., Any] | None = None
) -> Array:
    """The result of any deterministic Python function of NumPy values, such as a simulator.

    `grad` takes the same arguments and returns one Jacobian for each, of shape `(*shape, *arg.shape)`. It is
    checked against finite differences at its first calls.
    """
    if not callable(f) or not (grad is None or callable(grad)):
        raise ModelError("fm.external takes a function and then its arguments: pass f and grad uncalled")
    return opaque(f, args, np.broadcast_shapes(shape), grad, _argument_names(f, len(args)))


def opaque(
    f: Callable[..., Any],
    args: Sequence[Any],
    shape: Shape,
    grad: Callable[..., Any] | None,
    names: list[str],
) -> Array:
    """`external`, with the names that messages give to the arguments."""
    traced = [i for i, arg in enumerate(args) if holds_node(arg)]
    if not traced:
        return cast(Array, f(*args))
    nodes = [as_number(as_node(args[i])) for i in traced]
    shapes, names = [node.shape for node in nodes], [names[i] for i in traced]
    count, fixed = len(args), [(i, arg) for i, arg in enumerate(args) if i not in traced]
    function, name = _given(f, fixed), str(getattr(f, "__name__", type(f).__name__))
    callback = Callback(function, name, names, shapes, shape)

    def jacobians(*values: Any) -> Array:
        assert grad
        found = _given(grad, fixed)(*values)
        found = [found] if count == 1 and not isinstance(found, list | tuple) else found
        wanted = [shape + own for own in shapes]
        if np.isscalar(found) or len(found) != count or [np.shape(found[i]) for i in traced] != wanted:
            raise ModelError(
                f"grad must return one Jacobian per argument, with the shapes {wanted} for latents"
            )
        if len(checked) < _CHECKS:
            check_jacobians(function, values, [found[i] for i in traced], names)
            checked.append(values)
        return np.concatenate([np.reshape(asarray(found[i]), (*shape, -1)) for i in traced], -1)

    if grad:
        checked, width = list[Any](), sum(node.size for node in nodes)
        callback.jacobians = Callback(jacobians, f"the gradient of {name}", names, shapes, (*shape, width))
    return _call(callback, [(callback.jacobians or callback).address, callback.address], nodes)


def _given(f: Callable[..., Any], fixed: Sequence[tuple[int, Any]]) -> Callable[..., Any]:
    """The function of the other arguments."""

    def partial(*values: Any) -> Any:
        args = list(values)
        for position, arg in fixed:
            args.insert(position, arg)
        return f(*args)

    return partial if fixed else f


def _argument_names(f: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(f).parameters.values())
    except ValueError:  # some built-in functions have none
        parameters = []
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return [names[i] if i < len(names) else f"argument {i + 1}" for i in range(count)]


def _call(callback: Callback, addresses: Sequence[Node], args: Sequence[Node]) -> Node:
    """The addresses, of the Jacobians and of the function, are data: machine code does not depend on them."""
    batch = args[0].shape[: args[0].ndim - len(callback.shapes[0])]
    return make(EXTERNAL, [*addresses, *args], callback, batch + callback.shape)


def _evaluate(node: Node, jacobians: NDArray[Any], function: NDArray[Any], *args: Any) -> NDArray[Any]:
    batch = node.shape[: node.ndim - len(node.param.shape)]
    results = [node.param(*(np.asarray(arg)[(*index, ...)] for arg in args)) for index in np.ndindex(batch)]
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


EXTERNAL = Op(
    "external",
    _evaluate,
    _derivative,
    _batch,
    calls_python=True,
    signature=lambda node: (tuple(node.param.shapes), node.param.shape, node.param.jacobians is None),
)


def callbacks(outputs: Iterable[Node]) -> list[Callback]:
    return [node.param for node in with_bodies(outputs) if node.op.calls_python]


def notes_on(functions: Iterable[Callback]) -> list[str]:
    """Lines for the printed fit of a model that calls these functions."""
    kinds = {x.name: "with its gradient" if x.jacobians else "without a gradient" for x in functions}
    return [
        f"The model was compiled, but fm.external has {name} called as it is, {kind}."
        for name, kind in kinds.items()
    ]


def differentiable(outputs: Sequence[Node], inputs: Iterable[Node]) -> bool:
    """Whether every Python function between the inputs and the outputs has a gradient."""
    order = toposort(outputs)
    constant = set(order) - dependents(order, inputs)
    return all(x.param.jacobians or x in constant for x in with_bodies(outputs) if x.op.calls_python)
