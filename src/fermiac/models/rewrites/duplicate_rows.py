"""Duplicate rows become one row with a weight."""

from collections import defaultdict

from fermiac.graph import Node, substitute, toposort
from fermiac.graph.node import data
from fermiac.graph.ops.structure import MAX, SUM, reduce_max, reduce_sum
from fermiac.graph.ops.views import view
from fermiac.models.rewrites.row_graphs import row_graph
from fermiac.models.rewrites.unique_rows import FEW_ROWS, KEPT, equal_rows


def merge_duplicate_rows(term: Node) -> Node:
    """The term with each long sum or maximum taken over its distinct rows.

    Those of one length share their cells, so that they still fuse into one loop.
    """
    by_length: defaultdict[int, dict[Node, int]] = defaultdict(dict)
    for node in toposort([term]):
        if node.op is SUM or node.op is MAX:
            length, axis = max((node.args[0].shape[axis], axis) for axis in node.param)
            if length >= FEW_ROWS:
                by_length[length][node] = axis
    replacements: dict[Node, Node] = {}
    for length, reductions in by_length.items():
        rows = row_graph([(node.args[0], axis) for node, axis in reductions.items()])
        if rows and (cells := equal_rows(rows.columns, length, KEPT * length)):
            taken, weights = rows.take(cells.examples), data(cells.totals())
            for node, axis in reductions.items():
                replacements[node] = _weighted(node, taken[node.args[0]], axis, weights)
    return substitute([term], replacements)[0] if replacements else term


def _weighted(reduction: Node, x: Node, axis: int, weights: Node) -> Node:
    if reduction.op is MAX:
        return reduce_max(x, reduction.param)
    return reduce_sum(x * view(weights, [0 if i == axis else None for i in range(x.ndim)]), reduction.param)
