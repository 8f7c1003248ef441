"""Moves work out of a broadcast axis, so that it is done once and then repeated."""

from collections.abc import Callable, Container

from fermiac.graph.conversion import as_node
from fermiac.graph.node import Node, data
from fermiac.graph.op import Op
from fermiac.graph.ops.linalg import CHOLESKY, cholesky
from fermiac.graph.ops.structure import (
    GATHER,
    MAX,
    SLICE,
    SUM,
    WHOLE,
    gather,
    reduce_max,
    reduce_sum,
    take_window,
)
from fermiac.graph.ops.views import VIEW, broadcast_to, view
from fermiac.graph.rewriter import Rewriter


class Hoister(Rewriter):
    """Once a label is the same in all rows, `log(sigma[label])` becomes one logarithm and a broadcast."""

    @staticmethod
    def _rebuilt(node: Node, args: list[Node]) -> Node:
        if node.op in _RULES and any(arg.op is VIEW for arg in args):
            return broadcast_to(_RULES[node.op](node, *args), node.shape)
        return Rewriter._rebuilt(node, args)


def _once(x: Node, whole: Container[int] = ()) -> Node:
    """x with length 1 along the axes on which it repeats, but for those that must stay whole."""
    if x.op is not VIEW:
        return x
    shape = tuple(1 if x.param[i] is None and i not in whole else n for i, n in enumerate(x.shape))
    return view(x.args[0], x.param, shape)


def _gather(node: Node, x: Node, *indices: Node) -> Node:
    x = _once(x)
    return gather(
        x, [data(0, "index") if n == 1 else _once(i) for i, n in zip(indices, x.shape, strict=False)]
    )


def _slice(node: Node, x: Node) -> Node:
    x = _once(x)
    window = tuple(WHOLE if n == 1 else part for n, part in zip(x.shape, node.param, strict=True))
    return take_window(x, window, tuple(map(min, x.shape, node.shape)))


_RULES: dict[Op, Callable[..., Node]] = {
    VIEW: lambda node, x: view(x, node.param, node.shape),
    GATHER: _gather,
    SLICE: _slice,
    SUM: lambda node, x: reduce_sum(_once(x, node.param), node.param),
    MAX: lambda node, x: reduce_max(_once(x), node.param),
    CHOLESKY: lambda node, x: as_node(cholesky(_once(x, (x.ndim - 2, x.ndim - 1)))),
}
