"""Graphs that treat each row of their data alone, and the same graphs on other rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fermiac.graph import Array, Node, as_node, substitute, toposort, variable
from fermiac.graph.node import DATA, data, make
from fermiac.graph.op import Axes
from fermiac.graph.ops.structure import GATHER
from fermiac.graph.rewriter import Rewriter
from fermiac.models.rewrites.unique_rows import FEW_ROWS


@dataclass
class RowGraph:
    """The nodes that run along the rows. Row i of each depends on the rows only through row i of the data."""

    axis: dict[Node, int] = field(default_factory=dict)
    arguments: dict[Node, Axes] = field(default_factory=dict)

    @property
    def leaves(self) -> list[Node]:
        return [node for node in self.axis if node.op is DATA]

    @property
    def columns(self) -> list[NDArray[Any]]:
        """The data, each array with its rows first."""
        return [leaf.param.swapaxes(0, self.axis[leaf]) for leaf in self.leaves]

    def take(self, index: NDArray[Any]) -> dict[Node, Node]:
        """Each node on the rows at `index`."""
        new = {leaf: data(leaf.param.take(index, self.axis[leaf]), leaf.kind) for leaf in self.leaves}
        shared = {arg for node in self.axis for arg in node.args if arg not in self.axis}
        for node in toposort(self.axis, shared):
            if node in new or node not in self.axis:
                continue
            pairs = zip(node.args, self.arguments[node], strict=True)
            args = [arg if axis is None else new[arg] for arg, axis in pairs]
            shape = tuple(len(index) if i == self.axis[node] else n for i, n in enumerate(node.shape))
            new[node] = make(node.op, args, node.param, shape, node.kind)
        return new


def row_graph(roots: Sequence[tuple[Node, int]]) -> RowGraph | None:
    """The rows along one axis of each root; None if a latent runs along them, or if rows mix."""
    rows, stack = RowGraph(), list(roots)
    while stack:
        node, axis = stack.pop()
        if node in rows.axis:
            if rows.axis[node] != axis:
                return None
            continue
        if (axes := node.op.axes(node, axis)) is None:
            return None
        rows.axis[node], rows.arguments[node] = axis, axes
        stack += [(arg, i) for arg, i in zip(node.args, axes, strict=True) if i is not None]
    return rows


def select_rows_early(outputs: Sequence[Node]) -> Rewriter:
    """Turns `f(x)[some]` into `f(x[some])`, so that leaving out missing or censored rows hides nothing."""
    rewrite = Rewriter()
    for node in toposort(outputs):
        if node.op is GATHER and len(node.args) == 2 and node.args[1].op is DATA and node.args[1].ndim == 1:
            table, index = node.args
            if len(table) >= max(FEW_ROWS, len(index)) and (
                rows := row_graph([(table := rewrite(table), 0)])
            ):
                rewrite[node] = rows.take(index.param)[table]
    return rewrite


def with_placeholders(build: Callable[..., Array], *arrays: Array) -> Node:
    """`build(*arrays)`, traced without their values, so that the graph is the same for all data."""
    slots: Mapping[Node, Node] = {variable(np.shape(array)): data(array) for array in arrays}
    return substitute([as_node(build(*slots))], slots)[0]
