"""Which element of a latent each element of a term depends on, judged from the graph's structure alone.

Every element carries the least and the greatest tag among the source elements that can reach it. An operation
without a rule mixes all that enters it, so a mistake can only be one of caution.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from fermiac.graph import Node, toposort
from fermiac.graph.op import Op
from fermiac.graph.ops.elementwise import WHERE
from fermiac.graph.ops.gaussian import SHORTCUT
from fermiac.graph.ops.linalg import CHOLESKY, MATMUL, SOLVE, SOLVE_TRIANGULAR
from fermiac.graph.ops.structure import GATHER, MAX, PLACE, SCATTER, SLICE, SUM, window_slices
from fermiac.graph.ops.views import VIEW
from fermiac.graph.traverse import constant

NOBODY = -1

# A rule maps the greatest tags of a node's arguments to its own. The least follow from reversed tags.
Rule = Callable[..., Any]


def owners(terms: Sequence[Node], tags: Mapping[Node, Any]) -> list[Any] | None:
    """For each term, the one tag that reaches each element, or NOBODY. None if an element sees two."""
    order = toposort(terms, tags)
    top = max(int(tag.max()) for tag in tags.values())
    greatest, least = _greatest(order, tags), _greatest(order, {x: top - tag for x, tag in tags.items()})
    found = [_tags_of(term, greatest) for term in terms]
    pairs = zip(found, terms, strict=True)
    alone = all(((tag == NOBODY) | (tag + _tags_of(term, least) == top)).all() for tag, term in pairs)
    return found if alone else None


def _tags_of(node: Node, known: Mapping[Node, Any]) -> Any:
    return np.broadcast_to(known.get(node, NOBODY), node.shape)


def _greatest(order: Sequence[Node], tags: Mapping[Node, Any]) -> dict[Node, Any]:
    known = dict(tags)
    for node in order:
        if node in known or not (reached := [known[arg] for arg in node.args if arg in known]):
            continue
        if node.op is WHERE and (condition := constant(node.args[0])) is not None:
            known[node] = np.where(condition, *(known.get(arg, NOBODY) for arg in node.args[1:]))
        elif node.op.elementwise:
            known[node] = reduce(lambda a, b: a if a is b else np.maximum(a, b), reached)
        else:
            rule = _RULES.get(node.op, _mixed)
            known[node] = rule(node, *(_tags_of(arg, known) for arg in node.args))
    return known


def _mixed(node: Node, *args: Any) -> Any:
    return max(arg.max(initial=NOBODY) for arg in args)


def _moved(node: Node, x: Any) -> Any:
    assert node.op.evaluate
    return node.op.evaluate(node, x)


def _place(node: Node, *parts: Any) -> Any:
    total = np.full(node.shape, NOBODY)
    for part, window in zip(parts, node.param, strict=True):
        region = window_slices(window, part.shape)
        total[region] = np.maximum(total[region], part)
    return total


def _gather(node: Node, x: Any, *chosen_by: Any) -> Any:
    """An index that is not data may pick any element along its axis."""
    indices = [constant(index) for index in node.args[1:]]
    x = x.max(tuple(axis for axis, index in enumerate(indices) if index is None), keepdims=True)
    picked = x[tuple(0 if index is None else index for index in indices)]
    return np.maximum(picked, reduce(np.maximum, chosen_by)[(..., *[None] * (x.ndim - len(indices)))])


def _scatter(node: Node, x: Any, *chosen_by: Any) -> Any:
    indices = tuple(constant(index) for index in node.args[1:])
    if any(index is None for index in indices):
        return _mixed(node, x, *chosen_by)
    total = np.full(node.shape, NOBODY)
    np.maximum.at(total, indices, x)
    return total


def _reduced(node: Node, x: Any) -> Any:
    return x.max(node.param)


def _product(node: Node, a: Any, b: Any) -> Any:
    return np.maximum(a.max(-1, keepdims=True), b.max(-2, keepdims=True))


def _factorised(node: Node, a: Any) -> Any:
    return a.max((-2, -1), keepdims=True)


def _solved(node: Node, a: Any, b: Any) -> Any:
    return _product(node, _factorised(node, a), b)


_RULES: dict[Op, Rule] = {
    VIEW: _moved,
    SLICE: _moved,
    PLACE: _place,
    GATHER: _gather,
    SCATTER: _scatter,
    SUM: _reduced,
    MAX: _reduced,
    MATMUL: _product,
    CHOLESKY: _factorised,
    SHORTCUT: lambda node, value, *rest: value,
    SOLVE: _solved,
    SOLVE_TRIANGULAR: _solved,
}
