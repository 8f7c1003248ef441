"""A primitive that is a jitted function of whole arrays. The interpreter and machine code both call it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fermiac.graph.autodiff import Guards
from fermiac.graph.conversion import as_node, asarray, holds_node
from fermiac.graph.node import Array, ArrayLike, Node, make
from fermiac.graph.op import Op, Shape
from fermiac.graph.ops.elementwise import as_number
from fermiac.graph.ops.outputs import outputs_of
from fermiac.graph.ops.views import broadcast_shapes
from fermiac.runtime import Jitted


@dataclass(frozen=True, eq=False)
class Kernel:
    """`function(inputs, outputs, work)` takes three named tuples of arrays, and fills the second.

    They hold float64, except that an input node of the kind "index" stays int64.
    """

    function: Jitted[..., None]
    #: The tuple of inputs, holding how many axes each has. Any axes before those are a batch, and broadcast.
    ranks: Any
    #: (shapes of the inputs, option) -> the tuples of outputs and of work, holding their shapes.
    shapes: Callable[[Any, Any], tuple[Any, Any]]
    #: (inputs, option, cotangents of the outputs, wanted positions) -> cotangents for the whole batch.
    pullback: Callable[..., Sequence[Array]] | None = None

    def __call__(self, *inputs: ArrayLike, option: Any = None) -> Any:
        """The tuple of outputs, which are traced if any input is."""
        traced = holds_node(inputs)
        arrays = [_traced(x) if traced else asarray(x) for x in inputs]
        extra = [x.ndim - rank for x, rank in zip(arrays, self.ranks, strict=True)]
        arrays = [x[(None,) * (max(extra) - n)] for x, n in zip(arrays, extra, strict=True)]
        call = KernelCall(self, option)
        outputs = outputs_of(make(KERNEL, [*map(as_node, arrays)], call, ())) if traced else call.run(arrays)
        return call.layout(arrays).outputs._make(outputs)


def _traced(x: ArrayLike) -> Node:
    node = as_node(x)
    return node if node.kind == "index" else as_number(node)


class Layout(NamedTuple):
    """The shape of a batch, and those of the arrays for one case of it."""

    batch: Shape
    inputs: Any
    outputs: Any
    work: Any


class KernelCall(NamedTuple):
    """A kernel, and a constant that the shapes of its outputs depend on."""

    kernel: Kernel
    option: Any

    def layout(self, args: Sequence[Array]) -> Layout:
        ranks = self.kernel.ranks
        split = args[0].ndim - ranks[0]
        inputs = ranks._make(x.shape[split:] for x in args)
        batch = broadcast_shapes(*(x.shape[:split] for x in args))
        return Layout(batch, inputs, *self.kernel.shapes(inputs, self.option))

    def run(self, args: Sequence[Any], indices: Collection[int] = ()) -> list[Any]:
        batch, inputs, outputs, work = self.layout(args)
        given = [
            np.broadcast_to(np.ascontiguousarray(x, np.int64 if i in indices else float), batch + shape)
            for i, (x, shape) in enumerate(zip(args, inputs, strict=True))
        ]
        results, room = [np.empty(batch + shape) for shape in outputs], work._make(map(np.empty, work))
        for case in np.ndindex(batch):
            self.kernel.function(
                inputs._make(x[case] for x in given), outputs._make(x[case] for x in results), room
            )
        return results


def _evaluate(node: Node, *args: Any) -> Any:
    return node.param.run(args, [i for i, x in enumerate(node.args) if x.kind == "index"])


def _outputs(node: Node) -> list[Any]:
    layout = node.param.layout(node.args)
    return [(layout.batch + shape, "real") for shape in layout.outputs]


def _batch(node: Node, size: int, *args: Node) -> list[Node]:
    return list(node.param.kernel(*args, option=node.param.option))


def _pullback(node: Node, cotangents: list[Node], wanted: list[int], guards: Guards) -> list[Node | None]:
    (kernel, option), layout = node.param, node.param.layout(node.args)
    if kernel.pullback is None:
        return [None] * len(wanted)
    parts = kernel.pullback(kernel.ranks._make(node.args), option, layout.outputs._make(cotangents), wanted)
    shared = [
        tuple(axis for axis, n in enumerate(layout.batch) if node.args[i].shape[axis] != n) for i in wanted
    ]
    return [as_node(part).sum(axes, keepdims=True) for part, axes in zip(parts, shared, strict=True)]


KERNEL = Op("kernel", _evaluate, batch=_batch, pullback=_pullback, outputs=_outputs)
